"""The integer operations. Each `run` method defines what the C++ and the RTL must compute.

`run` accepts and returns arrays of (samples, elements) with integer values, in any exact dtype. Its
result may be as narrow as int8; the emulator widens the tensors that it returns.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fxflow.fixed_point import (
    Format,
    Overflow,
    apply_overflow,
    select_exact_dtype,
    select_integer_dtype,
    shift_and_round,
)
from fxflow.ir import array_ops
from fxflow.ir.convolution import Convolution
from fxflow.ir.plan import WeightStorage
from fxflow.ir.window import Window


@dataclass(frozen=True)
class IntegerTensor:
    """`size` raw values per sample, which interval analysis bounds by `low` and `high`."""

    name: str
    size: int
    format: Format
    low: int
    high: int

    @classmethod
    def from_range(
        cls, name: str, size: int, low: int, high: int, fraction_bits: int
    ) -> "IntegerTensor":
        return cls(name, size, Format.from_integer_range(low, high, fraction_bits), low, high)

    @property
    def fraction_bits(self) -> int:
        return self.format.fraction_bits

    @property
    def max_magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def dtype(self) -> type[np.number]:
        return select_exact_dtype(self.max_magnitude)


@dataclass(frozen=True, eq=False, kw_only=True)
class IntegerOp:
    """An operation on integer tensors, lowered from the graph node named `layer`."""

    layer: str
    inputs: tuple[IntegerTensor, ...]
    output: IntegerTensor

    @property
    def name(self) -> str:
        return self.output.name

    @property
    def is_loadable(self) -> bool:
        """Whether the host can replace the operation's weights at run time."""
        return False

    def run(self, *inputs: NDArray) -> NDArray:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class MatVec(IntegerOp):
    """Computes `(weights · patch + bias) << shifts` for each zero-padded patch of `window`.

    With loadable `storage`, `output` is sized for any weights of `weight_format`, and for shifts of
    up to `max_shift`.
    """

    window: Window
    weights: NDArray
    weight_format: Format
    bias: NDArray
    shifts: NDArray
    groups: int
    storage: WeightStorage | None = None
    max_shift: int = 0

    @property
    def is_loadable(self) -> bool:
        return self.storage is WeightStorage.LOADABLE

    @cached_property
    def constants(self) -> tuple[Convolution, NDArray]:
        """Shifted weights and bias, in a dtype that keeps sums exact in any order."""
        weights, bias = self.weights << self.shifts.reshape(-1, 1, 1, 1), self.bias << self.shifts
        max_abs = np.abs(weights).reshape(len(bias), -1).sum(axis=1, dtype=object).max()
        dtype = select_exact_dtype(max_abs * self.inputs[0].max_magnitude + int(np.abs(bias).max()))
        return Convolution(self.window, weights.astype(dtype), self.groups), bias.astype(dtype)

    def run(self, *inputs: NDArray) -> NDArray:
        (x,) = inputs
        convolution, bias = self.constants
        return convolution.run(x.astype(bias.dtype, copy=False), bias)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduce(IntegerOp):
    """Reduces each patch of `window` per channel. Argmax returns the first maximum."""

    window: Window
    mode: Literal["sum", "max", "argmax"]

    @property
    def pad_value(self) -> int:
        """The reduction's identity element."""
        return 0 if self.mode == "sum" else self.inputs[0].low

    def run(self, *inputs: NDArray) -> NDArray:
        (x,) = inputs
        if self.mode == "sum" or x.dtype.kind == "f" or self.window.is_padded:
            magnitude = max(self.output.max_magnitude, self.inputs[0].max_magnitude)
            x = x.astype(select_integer_dtype(magnitude), copy=False)
        patches = self.window.extract_patches(x, self.pad_value)
        if self.mode == "argmax":
            result = patches.reshape(-1, self.window.taps, self.window.channels).argmax(axis=1)
        else:
            result = array_ops.reduce_patches(patches, np.add if self.mode == "sum" else np.maximum)
        return result.reshape(len(patches), -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(IntegerOp):
    """Pads with the raw value `pad_value`, by a window with a 1×1 kernel. Keeps the format."""

    window: Window
    pad_value: int

    def run(self, *inputs: NDArray) -> NDArray:
        x = inputs[0].astype(select_integer_dtype(self.output.max_magnitude), copy=False)
        return self.window.extract_patches(x, self.pad_value).reshape(len(x), -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reorder(IntegerOp):
    """Selects the indices `order` from each `block_size` elements, `repeat_count` times."""

    block_size: int
    order: NDArray
    repeat_count: int

    def run(self, *inputs: NDArray) -> NDArray:
        return array_ops.reorder_blocks(inputs[0], self.block_size, self.order, self.repeat_count)


@dataclass(frozen=True, eq=False, kw_only=True)
class _AligningOp(IntegerOp):
    @property
    def shifts(self) -> tuple[int, ...]:
        """The left shift that aligns each input with the output's binary point."""
        return tuple(self.output.fraction_bits - tensor.fraction_bits for tensor in self.inputs)

    def _align_inputs(self, inputs: tuple[NDArray, ...]) -> list[NDArray]:
        max_abs = [
            max(s.max_magnitude, 1) << shift
            for s, shift in zip(self.inputs, self.shifts, strict=True)
        ]
        dtype = select_integer_dtype(max(*max_abs, self.output.max_magnitude))
        pairs = zip((x.astype(dtype, copy=False) for x in inputs), self.shifts, strict=True)
        return [x * (1 << shift) if shift else x for x, shift in pairs]  # `<<` is slower


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(_AligningOp):
    """Combines two tensors elementwise, without rounding."""

    mode: array_ops.ElementwiseMode

    @property
    def shifts(self) -> tuple[int, ...]:
        return (0, 0) if self.mode == "mul" else super().shifts

    def run(self, *inputs: NDArray) -> NDArray:
        return array_ops.ELEMENTWISE_FUNCTIONS[self.mode](*self._align_inputs(inputs))


@dataclass(frozen=True, eq=False, kw_only=True)
class Concat(_AligningOp):
    """Interleaves chunks of `chunks[i]` elements from input i."""

    chunks: tuple[int, ...]

    def run(self, *inputs: NDArray) -> NDArray:
        return array_ops.interleave_chunks(self._align_inputs(inputs), self.chunks)


@dataclass(frozen=True, eq=False, kw_only=True)
class Cast(IntegerOp):
    """Rounds, clips to the raw values `low` and `high`, then applies the overflow mode."""

    low: int | None = None
    high: int | None = None

    @property
    def right_shift(self) -> int:
        return self.inputs[0].fraction_bits - self.output.fraction_bits

    def run(self, *inputs: NDArray) -> NDArray:
        format, magnitude = self.output.format, self.inputs[0].max_magnitude
        x = inputs[0].astype(select_integer_dtype(magnitude), copy=False)
        raw_values = shift_and_round(x, self.right_shift, format.rounding, magnitude)
        max_abs = max((1 << format.width) - 1, abs(self.low or 0), abs(self.high or 0))
        raw_values = raw_values.astype(
            np.promote_types(raw_values.dtype, select_integer_dtype(max_abs)), copy=False
        )
        if format.overflow in (Overflow.SATURATE, Overflow.SYMMETRIC):
            low, high = np.array([self.output.low, self.output.high], raw_values.dtype)
            return raw_values.clip(low, high, out=raw_values)
        if (self.low, self.high) != (None, None):
            raw_values = np.clip(raw_values, self.low, self.high)
        return apply_overflow(raw_values, format)


@dataclass(frozen=True, eq=False, kw_only=True)
class LookupTable(IntegerOp):
    """A lookup table. `entries` is indexed by the input's bits as an unsigned integer."""

    entries: NDArray

    @cached_property
    def _narrow_entries(self) -> NDArray:
        return self.entries.astype(select_integer_dtype(self.output.max_magnitude))

    def run(self, *inputs: NDArray) -> NDArray:
        # A negative index counts from the end, just as two's complement does.
        return self._narrow_entries.take(inputs[0].astype(np.intp))
