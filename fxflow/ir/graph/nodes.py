"""The nodes of the float graph.

A tensor is an array of (samples, elements), in the channels-last order of the hardware stream. Each
node views its input in the shape that it needs, so a reshape needs no node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf, log2, prod
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fxflow.fixed_point import Format, quantize_values, to_real
from fxflow.ir import array_ops
from fxflow.ir.convolution import Convolution
from fxflow.ir.graph.functions import Expression, evaluate_expression
from fxflow.ir.window import Window

FLOAT32_BITS = 24  # significand width; an error below this precision is a floating-point tie


@dataclass(frozen=True, kw_only=True)
class NodeTraits:
    """What the quantizer may assume about a node. Each default disables an optimization."""

    # Fixed-point inputs produce a fixed-point result, so the output needs no format of its own.
    has_exact_result: bool
    # The node itself limits its output to a narrow format.
    is_quantized: bool = False
    # Every output element is an input element or zero.
    is_selection: bool = False
    # f(c * x) == c * f(x) for a positive scale c on each channel.
    commutes_with_scaling: bool = False
    # The output is in the units of the inputs.
    preserves_scale: bool = False
    # The node rounds or compares its input, so that an earlier cast would only round twice.
    accepts_exact_input: bool = False
    # Arithmetic within each channel, which may stay exact on its way to a QAT format.
    is_channelwise: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """A layer and its output tensor.

    `name` is generated from a kind and a number, such as `conv1`, and is a valid C++ and
    SystemVerilog identifier. `source` is the layer's name in the model, and is arbitrary text.
    """

    name: str
    inputs: tuple[str, ...] = ()
    shape: tuple[int, int, int]
    source: str = ""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def traits(self) -> NodeTraits:
        raise NotImplementedError

    def estimate_exact_width(self, input_widths: Sequence[int]) -> int | None:
        """Return the approximate width of the exact result; None if the model does not fix it."""
        return None

    def run(self, *inputs: NDArray) -> NDArray:
        """Return the float result, as (samples, elements)."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Input(Node):
    """The tensor of an input port."""

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits(has_exact_result=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Node):
    """A convolution. Dense layers and per-channel scales are the cases with a 1×1 kernel.

    `weights` is (outputs, kernel rows, kernel columns, channels per group). `weight_format` is set
    when the model was trained with its weights on that format.
    """

    window: Window
    weights: NDArray
    bias: NDArray
    groups: int = 1
    weight_format: Format | None = None

    @property
    def multiply_adds(self) -> int:
        return self.window.positions * self.weights.size

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits(has_exact_result=True, is_channelwise=self.weights[0].size == 1)

    def estimate_exact_width(self, input_widths: Sequence[int]) -> int | None:
        if not self.weight_format:
            return None
        return input_widths[0] + self.weight_format.width + ceil(log2(self.weights[0].size))

    def run(self, *inputs: NDArray) -> NDArray:
        (x,) = inputs
        weights = self.weights.astype(x.dtype, copy=False)
        return Convolution(self.window, weights, self.groups).run(x, self.bias.astype(x.dtype))


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(Node):
    """Max or mean pooling. `counts` has per-position divisors that differ from the kernel size."""

    window: Window
    mode: Literal["max", "mean"]
    counts: NDArray | None = None

    @property
    def divisors(self) -> NDArray:
        """The mean's divisors: a single one, or one per position."""
        return np.array([self.window.taps]) if self.counts is None else self.counts.ravel()

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits(
            has_exact_result=True,
            is_selection=self.mode == "max",
            commutes_with_scaling=True,
            preserves_scale=True,
            is_channelwise=True,
        )

    def estimate_exact_width(self, input_widths: Sequence[int]) -> int | None:
        if self.mode == "max":
            return input_widths[0]
        needs_reciprocal = any(int(divisor).bit_count() > 1 for divisor in self.divisors)
        return input_widths[0] + ceil(log2(self.window.taps)) + FLOAT32_BITS * needs_reciprocal

    def run(self, *inputs: NDArray) -> NDArray:
        (x,) = inputs
        if self.mode == "max":
            return array_ops.reduce_patches(
                self.window.extract_patches(x, -inf), np.maximum
            ).reshape(len(x), -1)
        sums = array_ops.reduce_patches(self.window.extract_patches(x), np.add).reshape(
            len(x), self.window.positions, -1
        )
        return (sums / self.divisors[:, None].astype(x.dtype)).reshape(len(x), -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(Node):
    """Pads, crops or subsamples an image: its window has a 1×1 kernel."""

    window: Window
    value: float = 0.0

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits(
            has_exact_result=True,
            is_selection=self.value == 0,
            commutes_with_scaling=self.value == 0,
            preserves_scale=True,
        )

    def estimate_exact_width(self, input_widths: Sequence[int]) -> int | None:
        return input_widths[0]

    def run(self, *inputs: NDArray) -> NDArray:
        (x,) = inputs
        return self.window.extract_patches(x, self.value).reshape(len(x), -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reorder(Node):
    """Selects the indices `order` from each `block_size` elements, `repeat_count` times.

    It implements broadcasting and any permutation that cannot be folded into weights. Hardware
    buffers one block.
    """

    block_size: int
    order: NDArray
    repeat_count: int = 1

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits(has_exact_result=True, is_selection=True, preserves_scale=True)

    def estimate_exact_width(self, input_widths: Sequence[int]) -> int | None:
        return input_widths[0]

    def run(self, *inputs: NDArray) -> NDArray:
        return array_ops.reorder_blocks(inputs[0], self.block_size, self.order, self.repeat_count)


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(Node):
    """Combines two tensors of one size, element by element."""

    mode: array_ops.ElementwiseMode

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits(
            has_exact_result=True,
            commutes_with_scaling=self.mode != "mul",
            preserves_scale=self.mode != "mul",
            is_channelwise=True,
        )

    def estimate_exact_width(self, input_widths: Sequence[int]) -> int | None:
        # Two more bits allow for a carry and for aligning the binary points.
        return sum(input_widths) if self.mode == "mul" else max(input_widths) + 2

    def run(self, *inputs: NDArray) -> NDArray:
        return array_ops.ELEMENTWISE_FUNCTIONS[self.mode](*inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class Concat(Node):
    """Interleaves chunks of `chunks[i]` elements from input i, such as its channels."""

    chunks: tuple[int, ...]

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits(has_exact_result=True, preserves_scale=True)

    def estimate_exact_width(self, input_widths: Sequence[int]) -> int | None:
        return max(input_widths) + 2  # as for a sum

    def run(self, *inputs: NDArray) -> NDArray:
        return array_ops.interleave_chunks(inputs, self.chunks)


@dataclass(frozen=True, eq=False, kw_only=True)
class Clip(Node):
    """Clamps to [`low`, `high`], where None is unbounded. The default is a ReLU."""

    low: float | None = 0.0
    high: float | None = None

    @property
    def traits(self) -> NodeTraits:
        is_relu = self.low == 0 and self.high is None
        return NodeTraits(
            has_exact_result=True,
            is_selection=is_relu,
            commutes_with_scaling=is_relu,
            preserves_scale=True,
            accepts_exact_input=True,
            is_channelwise=True,
        )

    def estimate_exact_width(self, input_widths: Sequence[int]) -> int | None:
        return input_widths[0]

    def run(self, *inputs: NDArray) -> NDArray:
        return np.clip(inputs[0], self.low, self.high)


@dataclass(frozen=True, eq=False, kw_only=True)
class Activation(Node):
    """An arbitrary elementwise function."""

    expression: Expression

    @property
    def slope(self) -> float | None:
        """The negative slope of a leaky ReLU, which needs no table; otherwise None."""
        match self.expression:
            case ("leaky_relu", "x", slope):
                return slope
        return None

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits(has_exact_result=False)

    def run(self, *inputs: NDArray) -> NDArray:
        with np.errstate(all="ignore"):
            return evaluate_expression(self.expression, inputs[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class FakeQuantize(Node):
    """Quantizes to the `output_format` of quantization-aware training, and dequantizes."""

    output_format: Format

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits(has_exact_result=True, is_quantized=True, accepts_exact_input=True)

    def run(self, *inputs: NDArray) -> NDArray:
        return to_real(
            quantize_values(inputs[0], self.output_format), self.output_format.fraction_bits
        ).astype(inputs[0].dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(Node):
    """Softmax over each group of `shape[2]` consecutive elements."""

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits(has_exact_result=False)

    def run(self, *inputs: NDArray) -> NDArray:
        x = inputs[0].reshape(-1, self.shape[2])
        exponentials = np.exp(x - x.max(axis=1, keepdims=True))
        return (exponentials / exponentials.sum(axis=1, keepdims=True)).reshape(-1, self.size)


@dataclass(frozen=True, eq=False, kw_only=True)
class Argmax(Node):
    """The index of the maximum in each `count` elements; the lowest index wins a tie."""

    count: int

    @property
    def traits(self) -> NodeTraits:
        return NodeTraits(has_exact_result=True, is_quantized=True, accepts_exact_input=True)

    def run(self, *inputs: NDArray) -> NDArray:
        (x,) = inputs
        return x.reshape(len(x), -1, self.count).argmax(axis=2).astype(x.dtype)
