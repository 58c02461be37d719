"""An HLS project built as a program that reads raw inputs and writes every layer's stream."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fxflow import tools
from fxflow.codegen.hls import PACKAGE, TESTBENCH_SAMPLES
from fxflow.codegen.rendering import get_template_environment
from fxflow.design.interface import Interface
from fxflow.design.schema.emitted import HlsMetadata
from fxflow.ir.netlist import IntegerOp, IntegerTensor, Netlist
from fxflow.ir.netlist.operations import Cast
from fxflow.ir.netlist.recurrent import find_step_loops
from fxflow.support.errors import CheckFailed
from fxflow.support.processes import run_process
from fxflow.tools.programs import find_first_error
from fxflow.verification.hls.cpp_build import build_program, read_project
from fxflow.verification.reference import count_products

MIN_TIMEOUT_SECONDS = 60
TIMEOUT_FACTOR = 100  # of the estimated run time
# Approximate run times in an unoptimized build, which only select the flags and scale the timeout.
PRODUCT_SECONDS, STREAM_ELEMENT_SECONDS, CAST_SECONDS = 12e-9, 100e-9, 700e-9
# Below this many simulated cycles, optimizing an adder graph costs more time than it saves.
MIN_OPTIMIZED_ADDER_CYCLES = 300_000


@dataclass(frozen=True)
class Harness:
    """`sample_seconds` is the estimated run time of a sample. A failed run raises `CheckFailed`."""

    program: Path
    directory: Path
    netlist: Netlist
    interface: Interface
    sample_seconds: float

    def run_network(
        self, samples: Iterable[Sequence[NDArray]], clear_index: int | None = None
    ) -> tuple[dict[str, NDArray], list[NDArray]]:
        """Return every tensor by name, and the values at each output port.

        Each of `samples` has one frame per input port, of any length. The state is cleared before
        the sample of index `clear_index`.
        """
        frames = [frame for sample in samples for frame in sample]
        parts = [part for frame in frames for part in ([len(frame)], frame)]
        tensors, ports = self.netlist.tensors, self.interface.outputs
        fields = [(_select_dtype(tensor), tensor.size) for tensor in tensors.values()]
        fields += [(np.dtype(np.int64), port.elements) for port in ports]
        raw_values = np.concatenate(parts, dtype=np.int64, casting="unsafe")
        sample_count = len(frames) // len(self.interface.inputs)
        columns = self._read_records(
            "--network" if clear_index is None else f"--network={clear_index}",
            raw_values,
            fields,
            sample_count,
        )
        return dict(zip(tensors, columns, strict=False)), columns[len(tensors) :]

    def run_isolated(self, operation: IntegerOp, inputs: Sequence[NDArray]) -> NDArray:
        raw_values = np.concatenate(inputs, axis=1, dtype=np.int64)
        fields = [(_select_dtype(operation.output), operation.output.size)]
        return self._read_records(operation.name, raw_values, fields, len(raw_values))[0]

    def run_testbench(self) -> None:
        self._run_program("--testbench", b"", TESTBENCH_SAMPLES)

    def _read_records(
        self, mode: str, raw_values: NDArray, fields: list[tuple[np.dtype, int]], sample_count: int
    ) -> list[NDArray]:
        """Return the output's columns, each (`sample_count`, size) for a (dtype, size) field."""
        record = np.dtype([(f"f{i}", dtype, (size,)) for i, (dtype, size) in enumerate(fields)])
        output = self._run_program(mode, raw_values.tobytes(), sample_count)
        if len(output) != sample_count * record.itemsize:
            raise CheckFailed(
                "not every stream of the core was recorded once per sample; keep each FXFLOW_WATCH"
                " line, and print only to standard error"
            )
        records = np.frombuffer(output, record)
        return [records[f"f{index}"] for index in range(len(fields))]

    def _run_program(self, mode: str, input: bytes, sample_count: int) -> bytes:
        timeout_seconds = MIN_TIMEOUT_SECONDS + TIMEOUT_FACTOR * sample_count * self.sample_seconds
        try:
            process = run_process(
                [self.program, mode],
                input=input,
                capture_output=True,
                cwd=self.directory,
                env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"},  # fails in containers
                timeout=timeout_seconds,
            )
        except subprocess.TimeoutExpired:
            raise CheckFailed(f"the core has not finished after {timeout_seconds:.0f} s") from None
        # AMD's headers shift negative numbers, so the sanitizer's reports on them are ignored.
        ap_headers = str(tools.require_ap_headers())
        lines = process.stderr.decode(errors="replace").splitlines()
        lines = [line for line in lines if not line.startswith(ap_headers)]
        log = "\n".join(line for line in lines if "(feedback)' contains leftover" not in line)
        # Neither undefined behavior nor unread beats in Vitis's streams change the exit status.
        if process.returncode or "runtime error:" in log or "leftover data" in log:
            cause = find_first_error(log, process.returncode)
            # The address sanitizer reports the source location only in its stack trace.
            frames = (f for f in re.findall(r"#\d+ .* (\S+:\d+)", log) if ap_headers not in f)
            location = next((f"{Path(frame).name}: " for frame in frames), "")
            raise CheckFailed(location + re.sub(r"^(==\d+==)?ERROR: | on address .*", "", cause))
        return process.stdout


@dataclass(frozen=True)
class _IsolatedBlock:
    """The kernel `calls` of `operation`, each (instance, stream arguments)."""

    operation: IntegerOp
    calls: list[tuple[str, list[str]]]
    operands: list[str]
    streams: list[str]


def build_harness(
    directory: Path,
    netlist: Netlist,
    metadata: HlsMetadata,
    flags: Sequence[str],
    sample_count: float = inf,
) -> Harness:
    """Build the project in `directory`, for which `emit-hls` recorded `metadata`.

    `sample_count` is the approximate number of samples in all runs, and selects the optimization.
    """
    sources = read_project(directory)
    adder_headers = {f"weights/{instance['name']}_adders.h" for instance in metadata["instances"]}
    is_short_run = sample_count * metadata["interval"] < MIN_OPTIMIZED_ADDER_CYCLES
    interface, tensors = Interface.from_json(metadata["interface"]), netlist.tensors.values()
    max_frame = max(2 * port.elements + port.lanes for port in interface.inputs)
    template = get_template_environment(PACKAGE).get_template("harness.cpp.j2")
    main = template.render(
        unoptimized_headers=sorted(adder_headers & sources.keys()) if is_short_run else [],
        name=metadata["name"],
        namespace=metadata["namespace"],
        interface=interface,
        weight_arguments=metadata.get("weight_arguments", {}),
        # Release 0.1.0 records no `elements`, and its `put_frame` accepts a beat count.
        frame_length_in_beats=not interface.has_named_ports
        and "elements" not in metadata["interface"]["input"],
        tensors=[
            {"name": x.name, "size": x.size, "element_bytes": _select_dtype(x).itemsize}
            for x in tensors
        ],
        call_counts={
            operation.name: steps
            for steps, members in find_step_loops(netlist.operations)
            for operation in members
        },
        max_elements=max(max_frame, *(tensor.size for tensor in tensors)),
        blocks=[_find_block(operation, metadata) for operation in netlist.operations],
    )
    program = build_program(sources, main, flags)
    sample_seconds = estimate_unoptimized_seconds(netlist, metadata)
    return Harness(program, directory, netlist, interface, sample_seconds)


def estimate_unoptimized_seconds(netlist: Netlist, metadata: HlsMetadata) -> float:
    """Return the approximate run time of one sample in an unoptimized build."""
    cast_count = sum(op.output.size for op in netlist.operations if isinstance(op, Cast))
    return (
        PRODUCT_SECONDS * count_products(netlist)
        + STREAM_ELEMENT_SECONDS * metadata["elements"]
        + CAST_SECONDS * cast_count
    )


def _select_dtype(tensor: IntegerTensor) -> np.dtype:
    """Return a type for every raw value of the format, so that an incorrect one is not altered."""
    signed_width = tensor.format.width + (not tensor.format.signed)
    return np.min_scalar_type(-(1 << (signed_width - 1)))


def _find_block(operation: IntegerOp, metadata: HlsMetadata) -> _IsolatedBlock:
    members = [i for i in metadata["instances"] if i["operation"] == operation.name]
    internal = [name for instance in members for name in instance["outputs"]]
    operands = [name for instance in members for name in instance["inputs"] if name not in internal]
    calls = [(instance["name"], instance["inputs"] + instance["outputs"]) for instance in members]
    return _IsolatedBlock(operation, calls, operands, operands + internal)
