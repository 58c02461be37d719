"""C simulation of the HLS project against AMD's headers, layer by layer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fxflow.codegen.hls import FLOAT_TOLERANCE, compute_port_values
from fxflow.datasets import DataLike
from fxflow.design import Design, DesignLike, load
from fxflow.design.store import (
    get_design_directory,
    read_emitted_metadata,
    read_golden,
    save_result,
)
from fxflow.ir.netlist import IntegerOp
from fxflow.support.display import NotebookReprMixin
from fxflow.support.errors import CheckFailed
from fxflow.support.parallel import get_cpu_count
from fxflow.support.progress import show_status, track_progress
from fxflow.support.scope import command_scope
from fxflow.support.threads import map_in_threads
from fxflow.verification.comparison import Mismatch, find_first_mismatch
from fxflow.verification.hls.cpp_build import select_flags
from fxflow.verification.hls.harness import Harness, build_harness, estimate_unoptimized_seconds
from fxflow.verification.reference import (
    Reference,
    complete_reference,
    count_samples,
    select_samples,
    stream_reference,
    validate_options,
)
from fxflow.verification.stimulus import generate_directed_inputs

CLEAR_STATE_SAMPLES = 3
EXTRA_SAMPLES = 20  # the approximate cost of the scenarios other than `bit_exact`

Check = tuple[str, Callable[[], Mismatch | None]]  # a scenario's name, and one part of it


@dataclass(frozen=True)
class CsimResult(NotebookReprMixin):
    """`signals` counts the compared tensors. `failure` is the first failure, in `scenario`."""

    samples: int
    signals: int
    sanitized: bool = False
    scenario: str | None = None
    failure: str | None = None
    mismatch: Mismatch | None = None

    @property
    def passed(self) -> bool:
        return self.failure is None

    def as_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self)}

    def __str__(self) -> str:
        subject = "The C++" + ", under the sanitizers," * self.sanitized
        if self.failure:
            return f"FAIL  {subject.rstrip(',')}, in the {self.scenario} test: {self.failure}"
        return (
            f"PASS  {subject} matches bit for bit in all {self.signals} signals,"
            f" on {self.samples:,} samples."
        )


@command_scope()
def csim(
    design: DesignLike,
    data: DataLike | None = None,
    samples: int | None = None,
    *,
    sanitize: bool = False,
    seed: int = 0,
    jobs: int | None = None,
) -> CsimResult:
    """Build the design's existing C++ files, and compare every layer's stream.

    The first `samples` of `data` are compared with the emulator; without `data`, the stored golden
    vectors are used. Each operation then runs in isolation on directed vectors from `seed`,
    followed by malformed frames and the project's own testbench. `sanitize` builds with the
    address and undefined-behavior sanitizers.

    A failing core sets `passed` to false. C++ that does not compile raises `CheckFailed`.
    """
    design = load(design)
    netlist, metadata = design.netlist, read_emitted_metadata(design, "hls")
    validate_options(samples, seed)
    jobs = jobs or get_cpu_count()
    reference = stream_reference(design, data, samples, min_batch_count=jobs)
    sample_seconds = estimate_unoptimized_seconds(netlist, metadata)
    directory, run_count = get_design_directory(design), reference.sample_count + EXTRA_SAMPLES
    flags = select_flags(run_count * sample_seconds, sanitize)
    with show_status("Building the C++"):
        harness = build_harness(directory / "hls", netlist, metadata, flags, run_count)

    def generate_checks() -> Iterator[Check]:
        start = 0
        for batch in track_progress(reference.batches, "Simulating", reference.batch_count):
            yield "bit_exact", partial(_check_bit_exact, design, harness, batch, start)
            start += count_samples(batch)
        for operation in netlist.operations:
            yield "directed", partial(_check_directed, harness, operation, seed)
        if netlist.has_persistent_state:
            yield "clear_state", partial(_check_clear_state, design, harness)
        yield "malformed_frames", partial(_check_malformed_frames, design, harness, seed)
        yield "testbench", harness.run_testbench

    result = CsimResult(reference.sample_count, len(netlist.tensors), sanitize)
    result = _run_checks(generate_checks(), jobs, result)
    save_result(design, "csim-sanitized" if sanitize else "csim", result.as_dict())
    return result


def _run_checks(checks: Iterable[Check], jobs: int, result: CsimResult) -> CsimResult:
    """Return `result` with the first failure of `checks`, of which `jobs` run concurrently."""

    def run_check(check: Check) -> CsimResult:
        scenario, find_mismatch = check
        try:
            mismatch = find_mismatch()
        except CheckFailed as error:
            return replace(result, scenario=scenario, failure=str(error))
        if mismatch:
            return replace(result, scenario=scenario, failure=str(mismatch), mismatch=mismatch)
        return result

    with closing(map_in_threads(run_check, checks, jobs)) as results:
        return next((failed for failed in results if not failed.passed), result)


def _check_bit_exact(
    design: Design, harness: Harness, reference: Reference, start: int
) -> Mismatch | None:
    frames = [reference[port.tensor.name] for port in design.netlist.inputs]
    return _check_network(design, harness, frames, reference, start)


def _check_malformed_frames(design: Design, harness: Harness, seed: int) -> Mismatch | None:
    """A long frame is truncated and a short one zero-padded, without affecting the next."""
    rng, frames, reference = np.random.default_rng(seed), [], {}
    for port, layout in zip(design.netlist.inputs, harness.interface.inputs, strict=True):
        x, lanes = port.tensor, layout.lanes
        lengths = 2 * x.size + lanes, max(x.size - lanes, lanes), lanes, x.size
        frames.append([rng.integers(x.low, x.high, length, endpoint=True) for length in lengths])
        reference[x.name] = np.array([np.pad(frame, (0, x.size))[: x.size] for frame in frames[-1]])
    return _check_network(design, harness, frames, reference, 0)


def _check_clear_state(design: Design, harness: Harness) -> Mismatch | None:
    """After the state is cleared, the same samples give the same results again."""
    golden = select_samples(read_golden(design), slice(CLEAR_STATE_SAMPLES))
    twice = {name: np.concatenate([values, values]) for name, values in golden.items()}
    frames = [twice[port.tensor.name] for port in design.netlist.inputs]
    actual, _ = harness.run_network(zip(*frames, strict=True), count_samples(golden))
    return find_first_mismatch(design.netlist, twice, actual)


def _check_directed(harness: Harness, operation: IntegerOp, seed: int) -> Mismatch | None:
    inputs, name = generate_directed_inputs(operation, seed), operation.name
    expected, actual = operation.run(*inputs), harness.run_isolated(operation, inputs)
    return find_first_mismatch(harness.netlist, {name: expected}, {name: actual})


def _check_network(
    design: Design,
    harness: Harness,
    frames: Sequence[Iterable[NDArray]],
    reference: Reference,
    start: int,
) -> Mismatch | None:
    """Send `frames`, by input port; compare every tensor and output port with `reference`."""
    netlist, interface = design.netlist, harness.interface
    expected_tensors = complete_reference(netlist, reference)
    actual_tensors, actual_outputs = harness.run_network(zip(*frames, strict=True))
    if mismatch := find_first_mismatch(netlist, expected_tensors, actual_tensors, start):
        return mismatch
    expected_outputs = compute_port_values(design, expected_tensors)[len(interface.inputs) :]
    for index, port in enumerate(interface.outputs):
        name = netlist.outputs[index].tensor.name
        expected, actual = expected_outputs[index], actual_outputs[index]
        if port.is_float:
            floats = [bits.astype(np.uint32).view(np.float32) for bits in (expected, actual)]
            if not (error := np.abs(floats[0] - floats[1]).max()) <= FLOAT_TOLERANCE:
                raise CheckFailed(
                    f"the float softmax at {port.prefix} has an error of {error:.3g}, above"
                    f" {FLOAT_TOLERANCE:g}"
                )
        elif mismatch := find_first_mismatch(netlist, {name: expected}, {name: actual}, start):
            return replace(mismatch, signal=port.prefix)
    return None
