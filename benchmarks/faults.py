"""Mutation testing of `verify` on emitted RTL and C++. Each survivor must be shown equivalent.

python -m benchmarks.faults
"""

import random
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import count, product
from math import prod
from pathlib import Path

import numpy as np

import fxflow
from benchmarks.common import publish_table
from benchmarks.mutants import enumerate_mutants
from fxflow.design import save_design
from fxflow.design.store import read_emitted_metadata
from fxflow.hardware import make_random_schedule
from fxflow.ir.netlist.operations import Cast, Elementwise, LookupTable
from fxflow.support.parallel import map_tasks
from fxflow.verification.hls.cpp_build import DEFAULT_FLAGS
from fxflow.verification.hls.harness import build_harness
from fxflow.verification.rtl.cosim import THOROUGH_EFFORT
from fxflow.verification.stimulus import generate_directed_inputs
from tests.random_graphs import make_random_case
from tests.verification.designs import make_branching_design
from tests.verification.rtl.proofs import prove_outputs_low

SEED = 0
DESIGN_COUNT = 6
MUTANTS_PER_KIND = {"rtl": 18, "hls": 12}
RTL_HANDSHAKE_MUTANTS = 50  # a testbench is most likely to miss this kind
MAX_EXHAUSTIVE_INPUTS = 1 << 22

DETECTED, BUILD_FAILED, UNEXPLAINED = "detected", "does not build", "unexplained"

MITER = """
module top(input clk, reset, last, valid, ready, input [{in_bits}-1:0] data, output bad);
  logic started = 1'b0;
  always_ff @(posedge clk) started <= 1'b1;
  {cores}
  assign bad = started && fxflow_seen != mutant_seen;
endmodule
"""
CORE = """
  wire [{out_bits}+2:0] {name}_port;
  wire [{out_bits}+2:0] {name}_seen = {name}_port[1] ? {name}_port : {name}_port[1:0];
  {name}_top {name} (
      .ap_clk(clk), .ap_rst_n(started && !reset), .s_axis_TDATA(data), .s_axis_TLAST(last),
      .s_axis_TVALID(valid), .s_axis_TKEEP('1), .s_axis_TSTRB('1), .m_axis_TREADY(ready),
      .s_axis_TREADY({name}_port[0]), .m_axis_TVALID({name}_port[1]),
      .m_axis_TLAST({name}_port[2]), .m_axis_TDATA({name}_port[3+:{out_bits}]));
"""


def build_reference_designs(root):
    """A branching network folded two ways, and random graphs that bring new kernels or casts."""
    first = make_branching_design(root / "branching")
    schedules_by_directory = {first.folder: fxflow.emit_rtl(first, interval=40).core.schedule}
    second = make_branching_design(root / "branching_dsps")
    schedules = (make_random_schedule(second.netlist, seed) for seed in count())
    schedules_by_directory[second.folder] = next(
        s for s in schedules if s.resources.dsp > 1 and is_small(s)
    )
    fxflow.emit_rtl(second, schedule=schedules_by_directory[second.folder])
    seen = set().union(*map(list_features, schedules_by_directory.values()))
    for seed in count():
        case = make_random_case(seed)
        schedule = make_random_schedule(case.design.netlist, seed)
        if (
            is_small(schedule)
            and len(schedule.instances) < 16
            and len(list_features(schedule) - seen) > 2
        ):
            design = save_design(
                case.design, root / f"random{seed}", case.design.encode(case.x[:8])
            )
            schedules_by_directory[design.folder], seen = schedule, seen | list_features(schedule)
            fxflow.emit_rtl(design, schedule=schedule)
        if len(schedules_by_directory) == DESIGN_COUNT:
            break
    for directory, schedule in schedules_by_directory.items():
        fxflow.emit_hls(directory, schedule=schedule)
        if not (result := fxflow.verify(directory)).passed:
            sys.exit(f"{directory} fails without any mutation:\n{result}")
    return schedules_by_directory


def is_small(schedule):
    return schedule.resources.lut < 700 and schedule.timing.interval < 300


def list_features(schedule):
    parameter_names = (
        "MODE",
        "ROUNDING",
        "CLIP_LOW",
        "CLIP_HIGH",
        "OVERFLOW_TO_ZERO",
        "WEIGHTS_PER_DSP",
        "IN_SIGNED",
    )
    return {
        (instance.kernel, *item)
        for instance in schedule.instances
        for item in [
            (),
            *(pair for pair in instance.get_parameters().items() if pair[0] in parameter_names),
        ]
    }


def evaluate_mutant(case):
    """Return DETECTED, BUILD_FAILED, UNEXPLAINED, or the reason that the mutant is equivalent."""
    original, instance, mutant = case
    operation = instance and instance.operation
    with tempfile.TemporaryDirectory() as temporary_directory:
        other_target = "hls" if mutant.target == "rtl" else "rtl"
        directory = Path(temporary_directory, "design")
        shutil.copytree(original, directory, ignore=shutil.ignore_patterns(other_target))
        mutant.apply_to(directory)
        checks = fxflow.verify(directory, waveform=False).checks
        if any(check.detail.startswith(("verilator fail", "c++ fail")) for check in checks):
            return BUILD_FAILED
        # Only simulation counts, and a wrong weight must fail a plain `cosim` too.
        if any(check.status == "failed" and check.name != "cpp rules" for check in checks):
            is_rtl_weight = (mutant.target, mutant.kind) == ("rtl", "weight bit")
            return (
                UNEXPLAINED
                if is_rtl_weight and fxflow.cosim(directory, waveform=False).passed
                else DETECTED
            )
        if mutant.new == "AP_WRAP" and not can_overflow(operation):
            return "it changes the overflow mode of a cast whose input range cannot overflow"
        if (mutant.target, mutant.kind) == ("hls", "sign") and truncates_weights(instance):
            return "it changes a weight's extension, which the multiplier's operand width removes"
        explain = explain_rtl if mutant.target == "rtl" else explain_cpp
        return explain(original, fxflow.load(directory), operation) or UNEXPLAINED


def can_overflow(cast):
    """Return whether an input that `cast` does not clip could round to outside its format."""
    x, format, step = cast.inputs[0], cast.output.format, Fraction(2) ** cast.right_shift
    is_too_low = cast.low is None and x.low / step < format.raw_min
    return is_too_low or (cast.high is None and x.high / step > format.raw_max)


def truncates_weights(instance):
    """Return whether each weight has a DSP multiplier of its own, no wider than the weight."""
    parameters = instance.get_parameters()
    return (
        instance.kernel == "matvec"
        and instance.dsp_lane_count == instance.output.lanes
        and parameters["WEIGHTS_PER_DSP"] == 1
        and parameters["PACKED_WIDTH"] <= parameters["WEIGHT_WIDTH"]
    )


def explain_rtl(original, design, operation):
    if isinstance(operation, Cast | LookupTable):
        x = operation.inputs[0]
        tested_values = generate_directed_inputs(operation, effort=THOROUGH_EFFORT)
        if len(np.unique(tested_values)) == x.high - x.low + 1:
            return "its kernel is correct for every reachable input value"
    directory, ports = design.folder / "rtl", read_emitted_metadata(design, "rtl")["interface"]
    for path in list(directory.glob("fxflow_*")):
        renamed = path.with_name(path.name.replace("fxflow_", "mutant_"))
        renamed.write_text(path.read_text().replace("fxflow_", "mutant_"))
        shutil.copy(original / "rtl" / path.name, path)
    input_bits, output_bits = (
        ports[end]["lanes"] * ports[end]["lane_bits"] for end in ("input", "output")
    )
    cores = "".join(CORE.format(name=name, out_bits=output_bits) for name in ("fxflow", "mutant"))
    (directory / "miter.sv").write_text(MITER.format(in_bits=input_bits, cores=cores))
    read_command = "read_verilog -sv -defer -nosynthesis *.sv"  # with the models of vendor cells
    if prove_outputs_low(directory, read_command, "dprove -T 30", zeroed=True):
        return "proved equivalent to the reference core at its ports, in every cycle"
    return None


def explain_cpp(original, design, operation):
    metadata = read_emitted_metadata(design, "hls")
    reference, mutated = (
        build_harness(directory / "hls", design.netlist, metadata, DEFAULT_FLAGS)
        for directory in (original, design.folder)
    )
    if reference.program.read_bytes() == mutated.program.read_bytes():
        return "it compiles to the same program, byte for byte"
    if isinstance(operation, Cast | LookupTable | Elementwise):
        ranges = [range(x.low, x.high + 1) for x in operation.inputs]
        if (total := prod(map(len, ranges))) <= MAX_EXHAUSTIVE_INPUTS:
            shape = (-(-total // operation.output.size), operation.output.size)
            raw_values = [np.resize(part, shape) for part in np.array(list(product(*ranges))).T]
            if (mutated.run_isolated(operation, raw_values) == operation.run(*raw_values)).all():
                return "its kernel is correct for every reachable input value"
    return None


def select_mutants(designs):
    """Select a fixed number of mutants of each kind, round-robin over `designs`."""
    rng, pools = random.Random(SEED), defaultdict(lambda: defaultdict(list))
    for directory, schedule in designs.items():
        instances = {instance.name: instance for instance in schedule.instances}
        for mutant in enumerate_mutants(directory, schedule):
            case = directory, instances.get(mutant.instance), mutant
            pools[mutant.target, mutant.kind][directory].append(case)
    selected = []
    for group, by_design in sorted(pools.items()):
        shuffled = [rng.sample(cases, len(cases)) for cases in by_design.values()]
        interleaved = sorted(
            (pair for cases in shuffled for pair in enumerate(cases)), key=lambda p: p[0]
        )
        mutant_count = (
            RTL_HANDSHAKE_MUTANTS if group == ("rtl", "handshake") else MUTANTS_PER_KIND[group[0]]
        )
        selected += [case for _, case in interleaved[:mutant_count]]
    return selected


def main():
    with tempfile.TemporaryDirectory() as root:
        cases = select_mutants(build_reference_designs(Path(root)))
        outcomes = map_tasks(evaluate_mutant, cases, description="Testing mutants")
        counts_by_group, reasons = defaultdict(Counter), Counter()
        for (directory, _, mutant), outcome in zip(cases, outcomes, strict=True):
            if outcome == BUILD_FAILED:
                continue
            language = {"rtl": "RTL", "hls": "C++"}[mutant.target]
            for group in ((language, mutant.kind), ("All", "")):
                counts_by_group[group][
                    outcome if outcome in (DETECTED, UNEXPLAINED) else "equivalent"
                ] += 1
            if outcome != DETECTED:
                reasons[language, outcome] += 1
                location = (
                    f"{directory.name}/{mutant.target}/{mutant.file}:{mutant.get_line(directory)}"
                )
                print(f"{location}: {mutant.old!r} to {mutant.new!r}: {outcome}")
    rows = [
        (*group, counts.total(), counts[DETECTED], counts["equivalent"], counts[UNEXPLAINED])
        for group, counts in sorted(counts_by_group.items(), key=lambda item: item[0][0] == "All")
    ]
    headings = ["Code", "Fault", "Mutants", "Detected", "Equivalent", "Unexplained"]
    publish_table("faults", headings, rows)
    survivors = [
        (language, number, reason) for (language, reason), number in sorted(reasons.items())
    ]
    publish_table("survivors", ["Code", "Survivors", "Explanation"], survivors)
    sys.exit(UNEXPLAINED in outcomes)


if __name__ == "__main__":
    main()
