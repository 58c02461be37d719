"""`Cast`: rounding, clipping and overflow handling."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fxflow.fixed_point import Format, Overflow, Rounding, apply_overflow, shift_and_round
from fxflow.hardware.cost_model import count_carry_cells, count_comparator_carry_cells
from fxflow.hardware.directed_vectors import (
    StimulusOptions,
    clip_to_range,
    tile_to_samples,
)
from fxflow.hardware.folding import Fold
from fxflow.hardware.hls_call import KernelCall, Parameters, render_ap_type
from fxflow.hardware.kernels.base import (
    KernelInstance,
    make_format_parameters,
)
from fxflow.hardware.kernels.chain import KernelChain
from fxflow.hardware.kernels.registry import OperationMapping, register_mapping
from fxflow.hardware.streams import Stream
from fxflow.ir.netlist.operations import Cast
from fxflow.targets.resources import Resources

MAX_EXHAUSTIVE_VALUES = 1 << 12  # per unit of effort; a smaller range is tested exhaustively


@register_mapping(Cast)
class CastMapping(OperationMapping[Cast]):
    def enumerate_foldings(self) -> Iterable[Fold]:
        return self.enumerate_lane_foldings()

    def add_kernels(self, chain: KernelChain, fold: Fold, inputs: Sequence[Stream]) -> None:
        chain.add_kernel(CastKernel, inputs, self.make_output_stream(fold.lanes))

    def generate_directed_vectors(self, options: StimulusOptions) -> Iterable[Sequence[NDArray]]:
        raw_values = options.rng.permutation(self._list_corner_values(options.effort))
        yield [tile_to_samples(raw_values, self.operation.inputs[0])]

    def _list_corner_values(self, effort: int) -> NDArray:
        """Return rounding ties and their neighbors at zero, each bound and each power of two."""
        cast = self.operation
        x, format, right_shift = cast.inputs[0], cast.output.format, cast.right_shift
        if x.high - x.low < effort * MAX_EXHAUSTIVE_VALUES:
            return np.arange(x.low, x.high + 1)
        bounds = {0, format.raw_min, format.raw_max, cast.low or 0, cast.high or 0}
        powers = [sign << bit for sign in (1, -1) for bit in range(x.format.width)]
        results = {bound + offset for bound in bounds for offset in range(-2, 3)}
        if right_shift <= 0:
            values = [(result >> -right_shift) + offset for result in results for offset in (0, 1)]
        else:
            half = 1 << (right_shift - 1)
            sticky_bits = range(min(right_shift - 1, 63))
            fractions = {0, half - 1, half, -1}
            fractions |= {guard + (1 << bit) for guard in (0, half) for bit in sticky_bits}
            values = [(y << right_shift) + fraction for y in results for fraction in fractions]
            values += [power + offset for power in powers for offset in (-half - 1, -half, half)]
        return clip_to_range([*values, *powers, *(power - 1 for power in powers)], x)


@dataclass(frozen=True, eq=False, kw_only=True)
class CastKernel(KernelInstance):
    """Rounds in the first pipeline stage, and clips in the second."""

    kernel = "cast"
    checks_latency = True
    applies_output_modes = True

    operation: Cast

    @property
    def latency(self) -> int:
        return 2

    def get_parameters(self) -> Parameters:
        return {"LANES": self.input.lanes, **get_cast_parameters(self.operation)}

    def build_hls_call(self) -> KernelCall:
        parameters, source = get_cast_conversion(self.operation)
        source_t = f"{self.input.name}_t" if source is None else render_ap_type(source, modes=False)
        return replace(
            super().build_hls_call(),
            parameters={"LANES": self.input.lanes, **parameters},
            types={"source_t": source_t},
        )

    def estimate_cost(self) -> Resources:
        right_shift, (low, high) = self.operation.right_shift, _get_clip_bounds(self.operation)
        x, y = self.input.format, self.output.format
        rounded_width = max(x.width - max(right_shift, 0), 1)
        luts = 0.0
        if right_shift > 0 and y.rounding is not Rounding.FLOOR:
            luts += 1 if y.rounding is Rounding.TIES_UP else 2 + right_shift / 5
        # A comparison with zero reads only the sign bit; one with a power of two, the high bits.
        limits = [abs(low)] if low else []
        limits += [] if high is None else [abs(high + 1)]
        high_bits = max(rounded_width - y.width, 0)
        for limit in limits:
            luts += 1 + high_bits / 5 if limit.bit_count() == 1 else rounded_width / 2
        luts += (low == 0) + y.width * (len(limits) == 2) + 2 * (y.overflow is Overflow.ZERO)
        carry = count_carry_cells(rounded_width) * (
            right_shift > 0 and y.rounding is not Rounding.FLOOR
        )
        carry += len(limits) * count_comparator_carry_cells(rounded_width)
        return Resources(luts, rounded_width + y.width, carry=carry) * self.input.lanes + Resources(
            lut=2, ff=2
        )


def get_cast_parameters(cast: Cast) -> Parameters:
    """Return the RTL parameters of one lane."""
    x, y, (low, high) = cast.inputs[0], cast.output, _get_clip_bounds(cast)
    return {
        **make_format_parameters("IN", x.format),
        **make_format_parameters("OUT", y.format),
        "RIGHT_SHIFT": min(cast.right_shift, x.format.width + 1),
        "ROUNDING": y.format.rounding.name,
        "CLIP_LOW": int(low is not None),
        "LOW": low or 0,
        "CLIP_HIGH": int(high is not None),
        "HIGH": high or 0,
        "OVERFLOW_TO_ZERO": int(y.format.overflow is Overflow.ZERO),
    }


def get_cast_conversion(cast: Cast) -> tuple[Parameters, Format | None]:
    """Return the C++ parameters of one lane, and the source format if it is not the input's.

    Unlike the RTL's, these bounds exclude saturation, which `ap_fixed` performs.
    """
    x, y = cast.inputs[0].format, cast.output.format
    ceiling = y.rounding is Rounding.CEILING and cast.right_shift > 0
    right_shift = min(cast.right_shift, x.width + (not ceiling))  # longer shifts are equivalent
    width = x.width + 1 + x.signed if ceiling else max(x.width, right_shift)
    source = Format(width, width - y.fraction_bits - right_shift, x.signed)
    parameters: Parameters = {"RIGHT_SHIFT": right_shift, "CEILING": int(ceiling)}
    low = cast.low if cast.low is None or cast.high is None else min(cast.low, cast.high)
    for name, bound in (("LOW", low), ("HIGH", cast.high)):
        parameters |= {
            f"CLIP_{name}": int(bound is not None),
            name: bound or 0,
            f"{name}_RESULT": int(apply_overflow(np.array([bound or 0], object), y)[0]),
        }
    return parameters, None if (width, right_shift) == (x.width, cast.right_shift) else source


@lru_cache(maxsize=1024)
def _get_clip_bounds(cast: Cast) -> tuple[int | None, int | None]:
    """Return the clip bounds, including saturation. A bound that no input exceeds is None."""
    x, y = cast.inputs[0], cast.output
    if y.format.overflow not in (Overflow.SATURATE, Overflow.SYMMETRIC):
        return cast.low, cast.high
    min_value, max_value = shift_and_round(
        np.array([x.low, x.high]), cast.right_shift, y.format.rounding, x.max_magnitude
    )
    return y.low if int(min_value) < y.low else None, y.high if int(max_value) > y.high else None
