"""The baseline quantizer: a uniform width, min-max calibration and rounding to nearest."""

from collections.abc import Mapping
from dataclasses import replace
from math import frexp

import numpy as np
from numpy.typing import NDArray

from fxflow.fixed_point import Format, quantize_values
from fxflow.ir.graph import Graph, Linear
from fxflow.ir.lowering import lower_plan
from fxflow.ir.plan import QuantizationPlan, QuantizedWeights, StatefulFormats
from fxflow.quantization.dynamic_range import add_extra_bits
from fxflow.quantization.exact_input import choose_exact_input_format
from fxflow.quantization.points import (
    QuantizationPoint,
    choose_output_format,
    find_quantization_points,
)
from fxflow.quantization.ranges import compute_finite_range, include_initial_states

Range = tuple[float, float]

MIN_INTEGER_BITS = -64  # for a tensor of negligible values, whose exponent has no lower bound


def build_uniform_plan(
    graph: Graph,
    x: NDArray,
    bits: int,
    *,
    ranges: Mapping[str, Range] | None = None,
    stateful_formats: Mapping[str, StatefulFormats] | None = None,
) -> QuantizationPlan:
    """Return a plan with `bits` bits for all weights and activations, calibrated on `x`.

    An input that feeds a QAT activation gets the format that keeps the activation exact.
    Pass the result of `measure_tensor_ranges` as `ranges` to reuse it for several widths.
    """
    ranges = ranges or measure_tensor_ranges(graph, x)
    exact_inputs = {
        QuantizationPoint(port.name): format
        for port, samples in zip(graph.input_nodes, graph.split_inputs(x).values(), strict=True)
        if (format := choose_exact_input_format(graph, port, samples))
    }
    points = add_extra_bits(find_quantization_points(graph, exact_inputs), graph, x)
    widths = points.get_uniform_widths(bits)
    formats, weights = {}, {}
    for node in graph.nodes:
        if (point := QuantizationPoint(node.name)) in widths or point in points.fixed:
            formats[node.name] = points.fixed.get(point) or choose_covering_format(
                *ranges[node.name], widths[point]
            )
        if isinstance(node, Linear):
            weight_range = float(node.weights.min()), float(node.weights.max())
            format = node.weight_format or choose_covering_format(
                *weight_range, widths[QuantizationPoint(node.name, True)]
            )
            weights[node.name] = round_weights_to_nearest(node, format)

    plan = QuantizationPlan(graph, formats, weights, stateful_formats or {})
    for node in graph.output_nodes:
        if node.name not in formats:
            tensors = lower_plan(plan).tensors
            inputs = [tensors[name] for name in node.inputs]
            output_format = choose_output_format(node, inputs, plan.get_parameters(node.name))
            plan = replace(plan, formats={**plan.formats, **output_format})
    return plan


def measure_tensor_ranges(graph: Graph, x: NDArray) -> dict[str, Range]:
    """Return the minimum and maximum of every tensor on the samples `x`."""
    ranges: dict[str, Range] = {}
    for tensors in graph.trace_batches(x):
        for name, tensor in include_initial_states(graph, tensors).items():
            low, high = compute_finite_range(name, tensor)
            previous = ranges.get(name, (low, high))
            ranges[name] = min(low, previous[0]), max(high, previous[1])
    return ranges


def choose_covering_format(low: float, high: float, width: int) -> Format:
    """Return the `width`-bit format with the fewest integer bits that covers `low` to `high`."""
    integer_bits = max(frexp(max(-low, high))[1] - 1, MIN_INTEGER_BITS)
    while True:
        format = Format(width, integer_bits, signed=bool(low < 0))
        if (
            format.raw_min - 0.5 <= low / format.resolution
            and high / format.resolution < format.raw_max + 0.5
        ):
            return format
        integer_bits += 1


def round_weights_to_nearest(node: Linear, format: Format) -> QuantizedWeights:
    """Cast each weight of `node` to `format` independently."""
    raw_values = quantize_values(node.weights, format).astype(np.int64)
    return QuantizedWeights(format, raw_values, node.bias, np.zeros(len(raw_values), np.int64))
