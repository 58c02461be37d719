"""Seeded random designs: a random model with random formats and foldings, and checks on them."""

import copy
from dataclasses import dataclass, replace

import numpy as np

import fxflow
from fxflow import tools
from fxflow.design import Design, save_design
from fxflow.fixed_point import Format, Overflow, Rounding, quantize_values
from fxflow.hardware import make_random_schedule
from fxflow.hardware.loops import list_feedback_streams
from fxflow.importer import open_model
from fxflow.ir.graph import Activation, Argmax, Delay, FakeQuantize, Linear, Softmax
from fxflow.ir.lowering import lower_plan
from fxflow.ir.plan import QuantizationPlan, QuantizedWeights
from fxflow.quantization import choose_covering_format, measure_tensor_ranges
from fxflow.support.errors import InputError
from fxflow.verification.hls.cpp_rules import check_cpp
from tests.onnx_nets import run_reference
from tests.random_extended_models import make_extended_model
from tests.random_models import make_random_model
from tests.random_recurrent_models import make_recurrent_model
from tests.sqnr import measure_pooled_sqnr

HARDWARE_SAMPLES = 4
FLOAT_TOLERANCE = 1e-3
MIN_FUNCTION_FRACTION_BITS = 6
MIN_SQNR = 40  # decibels, for the emulator at 12 bits or more


@dataclass(frozen=True)
class Case:
    """`expected` is onnxruntime's output for the samples `x`, before any softmax.

    In an extended case, both are dictionaries by port name.
    """

    seed: int
    x: np.ndarray | dict
    expected: np.ndarray | dict
    accurate: Design
    coarse: Design

    @property
    def design(self):
        """The design to build. Two in three have formats that overflow and round heavily."""
        return self.coarse if self.seed % 3 else self.accurate


def make_random_case(seed):
    rng = np.random.default_rng([seed, 2])
    model, x = make_random_model(seed)
    graph, _ = open_model(model, x)
    logits = copy.deepcopy(model)
    if graph.single_output.spec.host_postprocess:
        logits.graph.output[0].name = model.graph.node[-1].input[0]
    expected = run_reference(logits, x)
    accurate = make_random_design(graph, x, rng, coarse=False)
    if expected.shape[1] > 1 and rng.random() < 0.3:
        graph, _ = open_model(model, x, head=str(rng.choice(["class", "softmax"])))
    return Case(seed, x, expected, accurate, make_random_design(graph, x, rng, coarse=True))


def make_extended_case(seed):
    """Return a case with transformer and upsampling layers, and often several ports."""
    rng = np.random.default_rng([seed, 2])
    model, x = make_extended_model(seed)
    graph, samples = open_model(model, x if len(x) > 1 else x["x"])
    designs = (make_random_design(graph, samples.x, rng, coarse) for coarse in (False, True))
    return Case(seed, x, run_reference(model, x), *designs)


def make_recurrent_case(seed):
    """Return a case with feedback: over the steps of a sample, between samples, or both."""
    rng = np.random.default_rng([seed, 2])
    model, options, x, expected = make_recurrent_model(seed)
    graph, _ = open_model(model, x, **options)
    return Case(seed, x, expected, *(make_random_design(graph, x, rng, c) for c in (False, True)))


def make_random_design(graph, x, rng, coarse):
    ranges, (width_rng,) = measure_tensor_ranges(graph, x), rng.spawn(1)
    for attempt in range(20):
        formats, weights = {}, {}
        for node in graph.nodes:
            if isinstance(node, Delay):  # it has the format of its feedback
                continue
            required = not node.traits.has_exact_result
            feeds_function = any(
                isinstance(n, Activation | Softmax) for n in graph.get_consumers(node.name)
            )
            optional = (
                not isinstance(node, Argmax | FakeQuantize) and rng.random() < 0.6 + attempt / 20
            )
            if required or feeds_function or optional:
                formats[node.name] = make_random_format(
                    *ranges[node.name], rng, coarse, 12 if feeds_function else 24
                )
            if feeds_function and (format := formats[node.name]).width >= 8:
                # Up to 12 bits a function is a table, and above that it is piecewise linear.
                width = format.width + int(width_rng.integers(13))
                if not coarse:  # an attention mask takes most of the integer bits
                    width = max(width, min(format.integer + MIN_FUNCTION_FRACTION_BITS, 24))
                formats[node.name] = replace(format, width=width)
            if isinstance(node, Linear):
                weights[node.name] = make_random_weights(node, rng, coarse)
        plan = QuantizationPlan(graph, formats, weights)
        try:
            return Design(graph, plan, lower_plan(plan))
        except InputError:  # too many exact tensors in a row
            continue
    raise AssertionError("no formats were found that fit the emulator")


def make_random_format(low, high, rng, coarse, max_width):
    rounding, overflow = Rounding(rng.choice(Rounding)), Overflow(rng.choice(Overflow))
    if not coarse:
        # The margin keeps rounding errors from causing a wraparound.
        margin = 0.1 * (high - low)
        covering = choose_covering_format(
            low - margin, high + margin, int(rng.integers(min(14, max_width), max_width + 1))
        )
        return replace(covering, rounding=rounding, overflow=overflow)
    width = min(int(rng.choice([1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 11, 13, 17, 20, 24])), max_width)
    covering = choose_covering_format(low, high, width)
    signed = covering.signed ^ bool(rng.random() < 0.15)
    return Format(
        width, covering.integer + int(rng.choice([-2, -1, 0, 0, 0, 1])), signed, rounding, overflow
    )


def make_random_weights(node, rng, coarse):
    """Some layers shift their larger outputs, so that all use the format's range."""
    sizes = np.abs(node.weights).reshape(len(node.bias), -1).max(axis=1)
    shifts = np.zeros(len(sizes), np.int64)
    if rng.random() < 0.4:
        exponents = np.frexp(sizes)[1]
        shifts += np.minimum(exponents - exponents.min(), 3) + rng.integers(0, 2, len(sizes))
    values = np.ldexp(node.weights.astype(np.float64), -shifts.reshape(-1, 1, 1, 1))
    format = make_random_format(values.min(), values.max(), rng, coarse, 20)
    return QuantizedWeights(
        format, quantize_values(values, format).astype(np.int64), node.bias, shifts
    )


def find_float_mismatch(case):
    """Describe how onnxruntime, the graph and the emulator differ; None if they agree."""
    design, x = case.accurate, case.accurate.load_samples((case.x, None)).x
    float_outputs, fixed_outputs = design.model.run_outputs(x), design.run_ports(x)
    for name, actual in float_outputs.items():
        expected = case.expected[name] if isinstance(case.expected, dict) else case.expected
        error = np.abs(actual - expected).max()
        if not error <= FLOAT_TOLERANCE * max(1, np.abs(expected).max()):
            return f"the graph is {error:.3g} from onnxruntime"
        if (sqnr := measure_pooled_sqnr(fixed_outputs[name], expected)) < MIN_SQNR:
            return f"the emulator is only {sqnr:.1f} dB from onnxruntime"
    return None


def lint_rtl(directory):
    """Return Verilator's lint warnings for the RTL in `directory`, or None."""
    sources = sorted(path.name for path in directory.glob("*.sv"))
    process = tools.run_program(
        "verilator", ["--lint-only", "-Wall", *sources], cwd=directory, check=False
    )
    return process.stdout if process.returncode or "%" in process.stdout else None


def find_hardware_mismatch(case, directory, quick=False):
    """Return the lint warnings or `verify` failures of a random folding; None if there are none.

    `quick` runs only `csim` and `cosim` in place of `verify`.
    """
    x = case.design.load_samples((case.x, None), HARDWARE_SAMPLES).x
    design = save_design(case.design, directory, case.design.encode_ports(x))
    schedule = make_random_schedule(design.netlist, case.seed)
    fxflow.emit_hls(design, schedule=schedule)
    if warnings := lint_rtl(fxflow.emit_rtl(design, schedule=schedule).folder):
        return warnings
    if (rules := check_cpp(design)).warnings or not rules.passed:
        return str(rules)
    if quick:
        result = fxflow.csim(design, seed=case.seed, jobs=1)
        if result.passed:
            result = fxflow.cosim(design, seed=case.seed, waveform=False, jobs=1)
            has_feedback = list_feedback_streams(schedule.instances)
            if result.passed and not has_feedback and result.latency != schedule.latency:
                return f"the latency is {result.latency}, and its estimate {schedule.latency}"
        return None if result.passed else str(result)
    result = fxflow.verify(design, strict=True, seed=case.seed, waveform=False)
    return None if result.passed else str(result)
