"""Builds a QuantizationPlan from widths, fitting each layer to its emulated quantized inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import log2

import numpy as np
from numpy.typing import NDArray

from fxflow.fixed_point import MAX_WIDTH, Format, Overflow, Rounding, quantize_values
from fxflow.ir.graph import Delay, Linear
from fxflow.ir.graph.recurrent import list_dependencies
from fxflow.ir.lowering import lower_node, make_input_tensor
from fxflow.ir.plan import QuantizationPlan, QuantizedWeights, StatefulFormats
from fxflow.quantization.calibration import Calibration
from fxflow.quantization.channels import EqualizationGroup, rescale_groups
from fxflow.quantization.gptq import SCALE_STEPS_PER_BIT, GptqSolver
from fxflow.quantization.methods import Method, Methods
from fxflow.quantization.partial_emulator import PartialEmulator
from fxflow.quantization.points import (
    NARROWED_SUFFIX,
    QuantizationPoint,
    QuantizationPoints,
    choose_output_format,
)
from fxflow.quantization.ports import remove_identity_narrowing
from fxflow.quantization.ranges import find_unmixed_layers
from fxflow.quantization.uniform import round_weights_to_nearest

Widths = Mapping[QuantizationPoint, int]

GUARD_BITS = 2  # below a normalization's step, so that double rounding adds 6% to the noise
MIN_RANGE_WIDTH = 12  # a format chosen at this width does not clip the calibration samples
INTEGER_BATCH_RATIO = 4  # raw values are mostly bytes, so four times as many fit the cache

# These trade error in small sums for error in large ones, which a log or a division amplifies.
_ABSOLUTE_ERROR_METHODS = {Method.REFIT, Method.BIAS, Method.FEEDBACK}
_SATURATING = Overflow.SATURATE, Overflow.SYMMETRIC


@dataclass(frozen=True, eq=False)
class LayerwiseResult:
    """`scales` are those of the equalization groups in `plan`, by group name."""

    plan: QuantizationPlan
    scales: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class LayerwiseQuantizer:
    """`groups` may be rescaled, and `scales` fixes the scale of some of them.

    The weights in `protected` have a format override for their own values, and so get no shifts.
    """

    calibration: Calibration
    points: QuantizationPoints
    methods: Methods
    groups: Sequence[EqualizationGroup] = ()
    scales: Mapping[EqualizationGroup, float] = field(default_factory=dict)
    protected: frozenset[QuantizationPoint] = frozenset()
    stateful_formats: Mapping[str, StatefulFormats] = field(default_factory=dict)

    def build_plan(
        self, widths: Widths, on_solver: Callable[[GptqSolver], None] | None = None
    ) -> LayerwiseResult:
        """Quantize every node. `on_solver` receives the solver of each layer with float weights."""
        graph, scales = self.calibration.graph, dict(self.scales)
        nodes = graph.layer_nodes
        formats = {n.name: self.choose_tensor_format(n.name, widths) for n in graph.input_nodes}
        tensors = {n.name: make_input_tensor(n, formats[n.name]) for n in graph.input_nodes}
        weights: dict[str, QuantizedWeights] = {}
        streams = graph.to_streams(self.calibration.x)
        inputs = {name: quantize_values(x, formats[name]) for name, x in streams.items()}
        state = PartialEmulator(
            inputs,
            INTEGER_BATCH_RATIO * graph.batch_size,
            graph.max_threads,
            self.calibration.states,
        )
        for index, node in enumerate(nodes):
            name, point = node.name, QuantizationPoint(node.name)
            operands = [tensors[input_name] for input_name in node.inputs]
            if isinstance(node, Linear) and node.weight_format:
                format = self.points.fixed[QuantizationPoint(name, True)]
                weights[name] = round_weights_to_nearest(node, format)
            elif isinstance(node, Linear):
                (operand,) = operands
                live_names = {x for later in nodes[index:] for x in list_dependencies(later)}
                raw_values = state.compute_tensor(operand.name, live_names)
                step = operand.format.resolution / _get_scale(scales, operand.name)
                solver = self._build_solver(node, raw_values, step, operand.format.width)
                if on_solver:
                    on_solver(solver)
                weights[name] = self.quantize_weights(solver, widths, scales)
            parameters = weights.get(name) or self.stateful_formats.get(name)
            if point in widths or point in self.points.fixed:
                formats[name] = self.choose_tensor_format(name, widths, _get_scale(scales, name))
            elif node in graph.output_nodes and point not in self.points.exact:
                min_range = self.calibration.min_output_ranges[name]
                formats.update(choose_output_format(node, operands, parameters, min_range))
            output_format = formats.get(name)
            if (
                isinstance(node, Delay)
                and QuantizationPoint(node.feedback) not in self.points.exact
            ):
                output_format = self.choose_tensor_format(node.feedback, widths)
            state.pending += lower_node(node, operands, output_format, parameters)
            tensors[name] = state.pending[-1].output
        plan = QuantizationPlan(
            rescale_groups(graph, scales), formats, weights, self.stateful_formats
        )
        scales_by_name = {group.name: scale for group, scale in scales.items() if scale != 1}
        return LayerwiseResult(remove_identity_narrowing(plan), scales_by_name)

    def choose_tensor_format(self, name: str, widths: Widths, scale: float = 1.0) -> Format:
        """Return the format of the tensor `name`, whose values are multiplied by `scale`."""
        point = QuantizationPoint(name)
        if point in self.points.fixed:
            return self._trim_fixed_format(point, widths)
        sketch, width = self.calibration.sketches[name].scale_values(scale), widths[point]
        port_format = self.points.fixed.get(QuantizationPoint(name.removesuffix(NARROWED_SUFFIX)))
        if port_format and width >= port_format.width:
            return port_format
        format = sketch.choose_covering_format(width)
        if Method.CLIP in self.methods:
            # Extra bits refine the step, so the range is chosen without them.
            extra_bits = self.points.extra_bits.get(point, 0)
            range_width = max(width - extra_bits, MIN_RANGE_WIDTH) if extra_bits else width
            format = replace(sketch.choose_best_format(range_width)[0], width=width)
        if (fraction_bits := self.points.min_fraction_bits.get(point)) is not None:
            min_width = min(format.integer + fraction_bits, self.points.free[point][-1])
            format = replace(format, width=max(width, min_width))
        if port_format and format.fraction_bits > port_format.fraction_bits:
            # The extra fraction bits would always be zero.
            return replace(format, width=max(format.integer + port_format.fraction_bits, 1))
        return format

    def _trim_fixed_format(self, point: QuantizationPoint, widths: Widths) -> Format:
        """Return the format of a fixed `point`, less any fraction bits that no consumer needs."""
        format, guards = self.points.fixed[point], self.points.guards.get(point)
        if not guards:
            return format
        fraction_bits = max(
            self.choose_tensor_format(s.name, widths).fraction_bits + shift
            for s, shift in guards.items()
        )
        return replace(
            format, width=min(max(format.integer + fraction_bits + GUARD_BITS, 2), format.width)
        )

    def find_free_group(self, name: str) -> EqualizationGroup | None:
        """Return the group of the tensor `name`, if the quantizer may choose its scale."""
        for group in self.groups if Method.GAIN in self.methods else ():
            if name in group.tensors and group not in self.scales:
                is_free = group.points.isdisjoint({*self.points.fixed, *self.points.exact})
                return group if is_free else None
        return None

    def get_fixed_scale(self, name: str) -> float:
        return _get_scale(self.scales, name)

    def choose_shifts(self, solver: GptqSolver) -> NDArray:
        is_protected = QuantizationPoint(solver.node.name, True) in self.protected
        return solver.choose_shifts() * (not is_protected)

    def _build_solver(
        self, node: Linear, raw_values: NDArray, step: float, input_bits: int
    ) -> GptqSolver:
        """Return the solver of `node`, whose input is `raw_values` times `step`."""
        patches = self.calibration.patches[node.name]
        raw_patches = patches.gather_patches(node, raw_values)
        inputs = np.multiply(raw_patches, step, dtype=np.float32, casting="unsafe")
        unmixed = node.name in find_unmixed_layers(self.calibration.graph)
        methods = self.methods
        if self.points.extra_bits.get(QuantizationPoint(node.inputs[0])):
            methods -= _ABSOLUTE_ERROR_METHODS
        return GptqSolver(node, inputs, patches.outputs, methods, input_bits, unmixed=unmixed)

    def quantize_weights(
        self, solver: GptqSolver, widths: Widths, scales: dict[EqualizationGroup, float]
    ) -> QuantizedWeights:
        """Round a layer's weights. If its group has no scale yet, add one to `scales`."""
        node, shifts = solver.node, self.choose_shifts(solver)
        point = QuantizationPoint(node.name, True)
        format = self.points.fixed.get(point)
        # The largest shift is limited so that the shifted sum fits the emulator.
        sum_bits = solver.sum_bits + (format.width if format else widths[point])
        shifts = np.maximum(shifts - max(shifts.max() - max(MAX_WIDTH - sum_bits, 0), 0), 0)
        format = format or self._choose_weight_format(solver, widths, shifts, scales)
        input_scale, output_scale = (_get_scale(scales, n) for n in (node.inputs[0], node.name))
        if format.rounding is Rounding.TIES_UP and format.overflow in _SATURATING:
            step = format.resolution * input_scale / output_scale
            return solver.round_weights(format, step, shifts, output_scale)
        # An override has other rounding or overflow modes, so each weight is cast with them.
        weights = node.weights * (output_scale / input_scale)
        scaled = replace(node, weights=weights, bias=node.bias * output_scale)
        return round_weights_to_nearest(scaled, format)

    def _choose_weight_format(
        self,
        solver: GptqSolver,
        widths: Widths,
        shifts: NDArray,
        scales: dict[EqualizationGroup, float],
    ) -> Format:
        """Select the step with the least error. A free output scale makes it a power of two."""
        node, per_bit = solver.node, SCALE_STEPS_PER_BIT
        input_scale, output_scale = (_get_scale(scales, n) for n in (node.inputs[0], node.name))
        width = widths[QuantizationPoint(node.name, True)]
        format, exponents = solver.list_step_candidates(width, shifts)
        # The distance of each stored step from a power of two, in 1 / per_bit of a bit.
        remainders = (exponents - round(log2(input_scale / output_scale) * per_bit)) % per_bit
        group = self.find_free_group(node.name)
        if group is None or group in scales:
            exponents = exponents[remainders == 0]
        steps = 2.0 ** (exponents / per_bit)
        errors = solver.compute_errors(format, steps, shifts)
        if group and group not in scales:
            candidates = 2.0 ** (((per_bit // 2 - remainders) % per_bit - per_bit // 2) / per_bit)
            errors += [self._compute_group_error(group, widths, scale) for scale in candidates]
            scales[group] = output_scale = float(candidates[errors.argmin()])
        fraction_bits = -round(log2(steps[errors.argmin()] * output_scale / input_scale))
        return replace(format, integer=format.width - fraction_bits)

    def _compute_group_error(self, group: EqualizationGroup, widths: Widths, scale: float) -> float:
        """Return the sum of the relative errors of the group's tensors, at `scale`."""
        total = 0.0
        for name in group.tensors:
            if QuantizationPoint(name) in widths:
                sketch = self.calibration.sketches[name].scale_values(scale)
                total += sketch.compute_error(self.choose_tensor_format(name, widths, scale))
        return total


def _get_scale(scales: Mapping[EqualizationGroup, float], name: str) -> float:
    return next((scale for group, scale in scales.items() if name in group.tensors), 1.0)
