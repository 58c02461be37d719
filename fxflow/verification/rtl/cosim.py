"""RTL simulation under cocotb and Verilator, against the emulator or the golden vectors."""

import io
import mmap
import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, overload

import numpy as np

from fxflow import tools
from fxflow.datasets import DataLike
from fxflow.design import Design, DesignLike, load
from fxflow.design.sources import EXTERNAL_SOURCES_KEY, digest_sources
from fxflow.design.store import (
    get_design_directory,
    read_emitted_metadata,
    read_golden,
    remove_result,
    save_result,
)
from fxflow.hardware.clock import convert_cycles, format_times
from fxflow.support.display import NotebookReprMixin
from fxflow.support.errors import InputError
from fxflow.support.files import PathLike, remove_file, write_file
from fxflow.support.parallel import map_tasks
from fxflow.support.scope import command_scope
from fxflow.targets.boards import BoardLike
from fxflow.verification.board.cosim import BoardCosimResult, cosim_board
from fxflow.verification.comparison import Mismatch
from fxflow.verification.reference import (
    Reference,
    compute_batch_size,
    select_samples,
    stream_reference,
    validate_options,
)
from fxflow.verification.rtl.dut import DutInterface, build_dut_interface, connect_weight_port
from fxflow.verification.rtl.job import Failure, ScenarioResult, SimulationJob
from fxflow.verification.rtl.sources import insert_override_muxes, read_images, read_sources
from fxflow.verification.rtl.testbench import Testbench
from fxflow.verification.rtl.vitis_dut import build_vitis_interface
from fxflow.verification.rtl.weight_sets import build_weight_sets
from fxflow.verification.vectors import read_interface

# A shard is a few seconds of work, in cycles times estimated LUTs and flip-flops. The shard count
# depends only on the job, so every machine or cluster produces the same stalls and results.
SHARD_WORK = 20_000_000_000
TESTBENCH_CELLS = 2_000  # the harness's own cost per cycle, in equivalent cells
# From this size, the many resets of a thorough run outlast the start of a second simulator.
MIN_SHARDED_CELLS = 10_000
CLOCK_PERIOD_NS = 10  # in main.cpp
THOROUGH_EFFORT = 4
# The length of the scenarios other than `bit_exact`, in units of latency + interval.
SCENARIO_SPANS, THOROUGH_SCENARIO_SPANS = 7, 35


@dataclass(frozen=True)
class CosimResult(NotebookReprMixin):
    """`latency` and `interval` are measured, in cycles. `signals` counts the compared tensors.

    `rtl` is the directory of a core that fxflow did not write. After a failure, `waveform` is the
    path of a VCD file, and `command` reproduces the failure.
    """

    scenarios: tuple[ScenarioResult, ...]
    samples: int
    signals: int
    latency: int | None
    interval: int | None
    rtl: str | None = None
    waveform: str | None = None
    command: str | None = None
    clock_mhz: float | None = None  # of the emit command; converts cycles to times

    @property
    def failure(self) -> Failure | None:
        return next((result.failure for result in self.scenarios if result.failure), None)

    @property
    def passed(self) -> bool:
        return self.failure is None

    @property
    def mismatch(self) -> Mismatch | None:
        return self.failure.mismatch if self.failure else None

    def as_dict(self) -> dict[str, Any]:
        mismatch = self.mismatch and asdict(self.mismatch)
        failure = self.failure and self.failure.message
        fields = {"passed": self.passed, "failure": failure, "mismatch": mismatch, **asdict(self)}
        if self.latency and self.interval and self.clock_mhz:
            fields |= convert_cycles(self.latency, self.interval, self.clock_mhz)
        return fields

    @property
    def time_summary(self) -> str | None:
        """The measured cycles in µs and samples per second, if the clock is known."""
        if self.latency and self.interval and self.clock_mhz:
            return format_times(self.latency, self.interval, self.clock_mhz)
        return None

    def __str__(self) -> str:
        subject = f"The RTL in {self.rtl}" if self.rtl else "fxflow's RTL"
        if failure := self.failure:
            scenario = next(result.scenario for result in self.scenarios if result.failure)
            lines = [f"FAIL  {subject}, in the {scenario} test: {failure.message}"]
            if self.waveform:
                time_ns = failure.cycle * CLOCK_PERIOD_NS
                lines.append(f"      Waveform: {self.waveform}, near {time_ns} ns")
            return "\n".join([*lines, f"      Repeat:   {self.command}"])
        scope = "at its output" if self.rtl else f"in all {self.signals} signals"
        return (
            f"PASS  {subject} matches bit for bit {scope}, on {self.samples:,} samples.\n"
            f"      Latency {self.latency:,} cycles; interval {self.interval:,} cycles."
        ) + (f" That is {self.time_summary}." if self.time_summary else "")


@overload
def cosim(
    design: DesignLike,
    data: DataLike | None = None,
    samples: int | None = None,
    *,
    board: BoardLike,
    routed: bool = False,
) -> BoardCosimResult: ...
@overload
def cosim(
    design: DesignLike,
    data: DataLike | None = None,
    samples: int | None = None,
    rtl: PathLike | None = None,
    seed: int = 0,
    *,
    thorough: bool = False,
    swap_with: DesignLike | None = None,
    waveform: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> CosimResult: ...
@command_scope()
def cosim(
    design: DesignLike,
    data: DataLike | None = None,
    samples: int | None = None,
    rtl: PathLike | None = None,
    seed: int = 0,
    *,
    thorough: bool = False,
    swap_with: DesignLike | None = None,
    waveform: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
    board: BoardLike | None = None,
    routed: bool = False,
) -> CosimResult | BoardCosimResult:
    """Simulate the design's existing RTL files, and compare every layer's stream.

    The first `samples` of `data` are compared with the emulator; without `data`, the stored golden
    vectors are used. Every port stalls at random, from `seed`. Each operation also runs in
    isolation on directed vectors. `thorough` adds more of those, boundary values, sustained
    backpressure, resets and malformed frames.

    Loadable weights are also swapped between samples with random ones, or with those of
    `swap_with`, a copy of the design on which `update_weights` was run.
    `rtl` is a directory of Verilog that Vitis generated from the C++, to test instead of fxflow's.
    Long runs are sharded over `jobs` processes, or over the Dask cluster at `scheduler`.
    A failing core sets `passed` to false instead of raising an exception.

    With `board`, the samples instead pass through the UART of that board's simulated top level, or
    with `routed` through that of an iCE40's routed netlist.
    """
    if board is not None:
        unsupported = {"rtl": rtl, "seed": seed, "thorough": thorough, "swap-with": swap_with}
        for option, value in (unsupported | {"jobs": jobs, "scheduler": scheduler}).items():
            if value:
                raise InputError(f"--{option} does not apply with --board; omit one of them")
        return cosim_board(design, board, data, samples, routed=routed)
    if routed:
        raise InputError("--routed needs --board; add it, as in --board icebreaker")
    design = load(design)
    validate_options(samples, seed)
    if design.plan.graph.has_float_head:
        raise InputError(
            f"{design.folder} ends in a float softmax, whose operators only Vivado can simulate;"
            " run `fxflow csim`, or quantize with --head softmax or --head logits"
        )
    if not scheduler:
        tools.require_program("verilator")
    netlist, design_directory = design.netlist, get_design_directory(design)
    if rtl is None:
        directory, metadata = design_directory / "rtl", read_emitted_metadata(design, "rtl")
        dut = build_dut_interface(netlist, metadata)
        sources = insert_override_muxes(dut, read_sources(directory))
        cell_count = metadata["resources"]["lut"] + metadata["resources"]["ff"]
        result_name, clock_mhz = "cosim", metadata.get("clock_mhz")
    else:
        directory, cell_count, result_name, clock_mhz = Path(rtl), 0, "cosim-vitis", None
        digest_sources(directory)
        dut, sources = build_vitis_interface(netlist, read_interface(design, "hls"), directory)
    if design.has_loadable_weights:
        if rtl is not None and "s_axi_WDATA" not in dut.connections:
            raise InputError(
                f"{rtl} has Vitis's own register map for the loadable weights, which cosim cannot"
                " drive; use the cosim step of hls/run.tcl, or emit with --fixed-weights"
            )
        dut = connect_weight_port(dut)
    other = swap_with if isinstance(swap_with, Design | None) else load(swap_with)
    weight_sets = build_weight_sets(design, other, seed)

    waveform_path = design_directory / "results" / f"{result_name}.vcd"
    remove_result(design, result_name)
    remove_file(waveform_path)
    job = SimulationJob(
        dut=dut,
        netlist=netlist,
        scenarios=_select_scenarios(dut, thorough),
        reference=_load_reference(design, data, samples),
        start=0,
        batch_size=compute_batch_size(netlist),
        seed=seed,
        effort=THOROUGH_EFFORT if thorough else 1,
        weight_sets=weight_sets,
    )
    spans = THOROUGH_SCENARIO_SPANS if thorough else SCENARIO_SPANS
    cycles = job.sample_count * dut.interval + spans * (dut.latency + dut.interval)
    min_shard_count = 2 if thorough and cell_count >= MIN_SHARDED_CELLS else 1
    shards = _split_into_shards(job, cycles * (cell_count + TESTBENCH_CELLS), min_shard_count)
    testbench = Testbench(dut, sources, read_images(directory), str(directory), cycles)
    if not scheduler:
        testbench.build_program()  # once, with all CPUs
    shard_results = map_tasks(
        testbench.run_job, shards, scheduler, jobs=jobs, description="Simulating", threads=True
    )

    scenarios = {name: _merge_results(name, shard_results) for name in job.scenarios}
    performance = scenarios["performance"].metrics
    result = CosimResult(
        tuple(scenarios.values()),
        samples=job.sample_count,
        signals=len(dut.monitors or dut.outputs),
        latency=performance.get("latency"),
        interval=performance.get("interval"),
        rtl=None if rtl is None else str(rtl),
        clock_mhz=clock_mhz,
    )
    if failure := result.failure:
        data_argument = _get_data_argument(design, data, job.sample_count)
        options = {"data": data_argument, "samples": samples, "rtl": rtl, "seed": seed or None}
        options["swap-with"] = other and other.folder
        result = replace(result, command=_format_command(design, options, thorough))
        if waveform:
            failed = [any(r.failure is failure for r in results) for results in shard_results]
            testbench.record_waveform(shards[failed.index(True)], failure.cycle, waveform_path)
            result = replace(result, waveform=str(waveform_path))
    external = {EXTERNAL_SOURCES_KEY: str(directory.absolute())} if rtl is not None else {}
    save_result(design, result_name, result.as_dict() | external)
    return result


def _select_scenarios(dut: DutInterface, thorough: bool) -> list[str]:
    scenarios = ["bit_exact", "performance"]
    if "clear_state" in dut.connections:
        scenarios.append("clear_state")
    if thorough:
        scenarios += ["boundary_values", "backpressure", "reset"]
    if dut.blocks:
        scenarios += ["malformed_frames", "directed"] if thorough else ["directed"]
    return scenarios + ["weight_swap"] * bool(dut.weight_port)


def _load_reference(design: Design, data: DataLike | None, samples: int | None) -> Reference:
    """Return the golden vectors, or the raw inputs of `data`, memory-mapped from a file."""
    if data is None:
        return select_samples(read_golden(design), slice(samples))
    tensors = [port.tensor for port in design.netlist.inputs]
    fields = {x.name: (np.min_scalar_type(-x.max_magnitude - 1), (x.size,)) for x in tensors}
    record = np.dtype([(name, *layout) for name, layout in fields.items()])
    with TemporaryFile() as file:
        for batch in stream_reference(design, data, samples).batches:
            file.write(np.rec.fromarrays([batch[name] for name in fields], record).tobytes())
        file.flush()
        records = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), record)
    return {name: records[name] for name in fields}


def _split_into_shards(job: SimulationJob, work: int, min_count: int) -> list[SimulationJob]:
    """Divide the samples among shards of about SHARD_WORK, and the other scenarios round-robin."""
    pair_count = round(work / SHARD_WORK / 2 + 0.25)  # an even count keeps two CPUs busy
    shard_count = min(job.sample_count, max(min_count, 2 * pair_count))
    if job.netlist.has_persistent_state:
        shard_count = 1  # the samples are one stream
    bounds = [job.sample_count * index // shard_count for index in range(shard_count + 1)]
    bit_exact, *others = job.scenarios
    return [
        replace(
            job,
            scenarios=[bit_exact, *others[index::shard_count]],
            reference=select_samples(job.reference, slice(start, stop)),
            start=start,
        )
        for index, (start, stop) in enumerate(pairwise(bounds))
    ]


def _merge_results(scenario: str, shards: Sequence[Sequence[ScenarioResult]]) -> ScenarioResult:
    """Return the first failure of `scenario` in any shard, or else the sums of its metrics."""
    results = [result for shard in shards for result in shard if result.scenario == scenario]
    if failed := next((result for result in results if result.failure), None):
        return failed
    totals = {key: sum(result.metrics[key] for result in results) for key in results[0].metrics}
    return ScenarioResult(scenario, totals)


def _get_data_argument(design: Design, data: DataLike | None, sample_count: int) -> Any:
    """Return `data` as a command-line argument. In-memory samples are first saved to a file."""
    if data is None or isinstance(data, str | os.PathLike):
        return data
    samples, content = design.load_samples(data, sample_count).x, io.BytesIO()
    if len(design.netlist.inputs) == 1:
        np.save(content, samples)
        name = "cosim-samples.npy"
    else:
        np.savez(content, allow_pickle=False, **design.model.split_inputs(samples))
        name = "cosim-samples.npz"
    path = get_design_directory(design) / "results" / name
    write_file(path, content.getvalue())
    return path


def _format_command(design: Design, options: dict[str, Any], thorough: bool) -> str:
    words = ["fxflow", "cosim", str(design.folder), *["--thorough"] * thorough]
    for option, value in options.items():
        words += [] if value is None else [f"--{option}", str(value)]
    return shlex.join(words)
