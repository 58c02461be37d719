"""Error curves: the output distortion that each width or channel count causes on its own.

The local error of a variable at every value follows from calibration statistics. The gain from
local error to output distortion is measured once, by perturbing only that variable in the float
network.
"""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fxflow.fixed_point import Format, quantize_values
from fxflow.ir.graph.graph import split_batches
from fxflow.quantization.cost_model import Variable
from fxflow.quantization.distortion import DistortionMeter
from fxflow.quantization.gptq import SCALE_STEPS_PER_BIT, GptqSolver
from fxflow.quantization.layerwise import MIN_RANGE_WIDTH, LayerwiseQuantizer
from fxflow.quantization.perturbation import (
    Perturbation,
    perturb_nodes,
    perturb_tensor,
    run_perturbed,
)
from fxflow.quantization.points import QuantizationPoint
from fxflow.quantization.second_order_pruning import ChannelCount, ChannelPruner
from fxflow.support.progress import track_progress
from fxflow.support.threads import map_in_threads

# The mean of n squared errors has a relative standard error of sqrt(2 / n): 9% for 256 samples,
# and 25% for 32. One bit changes the error by 300%.
MAX_PROBE_SAMPLES, MIN_PROBE_SAMPLES = 256, 32
MAX_PROBE_RUNS = 4096  # samples times variables, which bounds the time for a deep network
# The local error of a probe, relative to the variance: -30 dB is in the linear regime, yet large
# enough to cross the steps of a QAT format downstream.
PROBE_ERROR = 0.001
PROBE_SCALE = 2**0.37  # irrational, so that rounding also perturbs values that are on a grid
REFERENCE_WIDTH = 10  # about 55 dB per tensor, so that each layer receives nearly its float inputs
MAX_MEASURED_WIDTH = 5  # wider weights are extrapolated: each bit divides the error by four

Curves = dict[Variable, dict[int, float]]


@dataclass(frozen=True, eq=False)
class _Probe:
    """The `local_errors` of a variable by value, and a `perturbation` with `probe_error`."""

    local_errors: dict[int, float]
    probe_error: float
    perturbation: Perturbation


def measure_error_curves(pruner: ChannelPruner, meter: DistortionMeter) -> Curves:
    """Return the distortion that each variable causes alone, for its values in ascending order."""
    quantizer = pruner.quantizer
    graph, points = quantizer.calibration.graph, quantizer.points
    probes: dict[Variable, _Probe] = {
        point: _probe_tensor(quantizer, point)
        for point in (*points.free, *points.fixed)
        if not point.weights
    }

    def add_weight_probe(solver: GptqSolver) -> None:
        probes[QuantizationPoint(solver.node.name, True)] = _probe_weights(quantizer, solver)

    quantizer.build_plan(points.get_uniform_widths(REFERENCE_WIDTH), add_weight_probe)
    sample_count = MAX_PROBE_RUNS // (len(probes) + 1)
    x = quantizer.calibration.x[: min(max(sample_count, MIN_PROBE_SAMPLES), MAX_PROBE_SAMPLES)]
    for group in pruner.free_groups:
        if probe := _probe_channels(pruner, group.name):
            probes[ChannelCount(group.name)] = probe

    meters = meter.compute_output_weights()

    def probe_batch(batch: NDArray) -> list[list[NDArray]]:
        """Return the metered tensors of the float network, and then those of each probe."""
        tensors = graph.trace(batch)
        perturbed = (run_perturbed(graph, tensors, p.perturbation) for p in probes.values())
        return [[trace[m.tensor_name] for m in meters] for trace in chain([tensors], perturbed)]

    batches = list(split_batches(x, graph.batch_size))
    results = map_in_threads(probe_batch, batches, graph.max_threads)
    expected, *outputs = (
        [np.concatenate(parts) for parts in zip(*by_batch, strict=True)]
        for by_batch in zip(*track_progress(results, "Probing layers", len(batches)), strict=True)
    )
    curves = {}
    for (variable, probe), actual in zip(probes.items(), outputs, strict=True):
        rows = zip(meters.items(), actual, expected, strict=True)
        distortion = sum(weight * m.measure_distortion(*pair) for (m, weight), *pair in rows)
        gain = distortion / probe.probe_error if probe.probe_error else 0.0
        curves[variable] = {value: gain * error for value, error in probe.local_errors.items()}
    return curves


def _probe_tensor(quantizer: LayerwiseQuantizer, point: QuantizationPoint) -> _Probe:
    sketch = quantizer.calibration.sketches[point.name]
    if format := quantizer.points.fixed.get(point):
        cast = _make_cast(point, format, quantizer.get_fixed_scale(point.name))
        return _Probe({format.width: 1.0}, 1.0, cast)
    if quantizer.points.extra_bits.get(point):
        return _probe_wide_range_tensor(quantizer, point)

    def compute_error(width: int, scale: float) -> float:
        format = quantizer.choose_tensor_format(point.name, {point: width}, scale)
        return sketch.scale_values(scale).compute_error(format)

    # A free scale is a compromise with the weights, so the better half of its values is averaged.
    scale_count = SCALE_STEPS_PER_BIT if quantizer.find_free_group(point.name) else 1
    scales = 2.0 ** (np.arange(scale_count) / SCALE_STEPS_PER_BIT)
    local_errors = {}
    for width in quantizer.points.free[point]:
        errors = sorted(compute_error(width, scale) for scale in scales)
        local_errors[width] = float(np.mean(errors[: SCALE_STEPS_PER_BIT // 2]))
    scaled = replace(sketch, regressed=False).scale_values(PROBE_SCALE)
    candidates = [scaled.choose_best_format(width) for width in range(1, REFERENCE_WIDTH)]
    format, error = next(
        (pair for pair in reversed(candidates) if pair[1] > PROBE_ERROR), candidates[0]
    )
    return _Probe(local_errors, error, _make_cast(point, format, PROBE_SCALE))


def _probe_wide_range_tensor(quantizer: LayerwiseQuantizer, point: QuantizationPoint) -> _Probe:
    """Probe with a fine step: a coarse one would round the input of a log or division to zero."""
    sketch = replace(quantizer.calibration.sketches[point.name], regressed=False)
    extra_bits, local_errors = quantizer.points.extra_bits[point], {}
    for width in quantizer.points.free[point]:
        # The network amplifies rounding error by about 4 ** extra_bits, but not clipping error.
        range_width = max(width - extra_bits, MIN_RANGE_WIDTH)
        _, error = sketch.choose_best_format(range_width)
        local_errors[width] = error * 4.0 ** (range_width - width)
    format, error = sketch.scale_values(PROBE_SCALE).choose_best_format(MIN_RANGE_WIDTH)
    format = replace(format, width=MIN_RANGE_WIDTH + extra_bits)
    return _Probe(local_errors, error / 4.0**extra_bits, _make_cast(point, format, PROBE_SCALE))


def _make_cast(point: QuantizationPoint, format: Format, scale: float) -> Perturbation:
    def cast_values(values: NDArray) -> NDArray:
        raw_values = quantize_values(values * scale, format)
        return (raw_values * (format.resolution / scale)).astype(values.dtype)

    return perturb_tensor(point.name, cast_values)


def _probe_weights(quantizer: LayerwiseQuantizer, solver: GptqSolver) -> _Probe:
    node, point = solver.node, QuantizationPoint(solver.node.name, True)
    if point in quantizer.points.fixed:
        weights = quantizer.quantize_weights(solver, {}, dict(quantizer.scales))
        input_scale, output_scale = map(quantizer.get_fixed_scale, (node.inputs[0], node.name))
        values = weights.values * input_scale / output_scale
        rounded = replace(node, weights=values, bias=weights.bias / output_scale)
        return _Probe({weights.format.width: 1.0}, 1.0, perturb_nodes(rounded))

    shifts = quantizer.choose_shifts(solver)
    # Without a free scale, the step may be half a bit from the best one.
    averaged_count = SCALE_STEPS_PER_BIT // (2 if quantizer.find_free_group(node.name) else 1)
    local_errors: dict[int, float] = {}
    for width in quantizer.points.free[point]:
        if local_errors and width > MAX_MEASURED_WIDTH:
            local_errors[width] = local_errors[width - 1] / 4
            continue
        format, exponents = solver.list_step_candidates(width, shifts)
        steps = 2.0 ** (exponents / SCALE_STEPS_PER_BIT)
        step_errors = solver.compute_errors(format, steps, shifts)
        local_errors[width] = float(np.sort(step_errors)[:averaged_count].mean())
    median_index = np.argsort(step_errors)[len(step_errors) // 2]
    step = float(steps[median_index])
    weights = solver.round_weights(format, step, shifts)
    rounded = replace(node, weights=weights.values * step / format.resolution, bias=weights.bias)
    return _Probe(local_errors, float(step_errors[median_index]), perturb_nodes(rounded))


def _probe_channels(pruner: ChannelPruner, name: str) -> _Probe | None:
    """Return None if even the largest foldable count has too much local error."""
    ranking = pruner.rankings[name]
    errors = ranking.compute_local_errors()
    if len(errors) == 1:
        return None
    count = max((count for count in errors if errors[count] > PROBE_ERROR), default=min(errors))
    sinks = ranking.compensate_sinks(pruner.quantizer.calibration.graph, count)
    return _Probe(errors, errors[count], perturb_nodes(*sinks.values()))
