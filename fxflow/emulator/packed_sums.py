"""Lays out weights and offset tables for the compiled routine."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fxflow.emulator import function_builder, sums_routine
from fxflow.emulator.buffers import get_address
from fxflow.emulator.function_builder import LANES

STEP_BYTES = 4  # of the input, in the modes "bytes" and "words"
INT16_MAX = (1 << 15) - 1


@dataclass(frozen=True, eq=False)
class Requantization:
    """Computes `clip(((sum << left_shifts) + biases) >> right_shift, low, high)` per channel."""

    left_shifts: NDArray
    biases: NDArray
    right_shift: int
    low: int
    high: int

    @property
    def dtype(self) -> np.dtype:
        """The narrowest result type; unsigned only where that saves a byte."""
        if self.low >= 0 and 127 < self.high < 256:
            return np.dtype(np.uint8)
        return np.min_scalar_type(-max(-self.low, self.high) - 1)


class PackedSums:
    """Weighted sums of the input elements at `step_offsets` bytes from the start of each row.

    `weights` is (channels, steps, elements per step). `chunk_steps` limits the steps between
    widenings of the int16 sums of the mode "bytes", which adds `input_offset` to every input.
    `constants` is the last argument of `routine`.
    """

    def __init__(
        self,
        mode: sums_routine.ProductMode,
        input_dtype: np.dtype,
        weights: NDArray,
        step_offsets: NDArray,
        requantization: Requantization,
        chunk_steps: int | None = None,
        input_offset: int = 0,
    ) -> None:
        self.channel_count, self.step_count, step_size = weights.shape
        self.output_dtype = requantization.dtype
        vector_count = -(-self.channel_count // LANES)
        self.chunk_steps = chunk_steps or self.step_count
        self.variant = sums_routine.RoutineVariant(
            mode,
            vector_count=1 if vector_count in (1, 3) else 2,
            output_bits=8 * requantization.dtype.itemsize,
            has_left_shifts=bool(requantization.left_shifts.any()),
            is_chunked=self.chunk_steps < self.step_count,
            use_avx2=function_builder.has_avx2(),
            has_input_offset=bool(input_offset),
        )
        if mode not in ("bytes", "words"):
            self.variant = replace(
                self.variant,
                vector_count=self.variant.vector_count if mode == "channels" else 2,
                input_bits=8 * input_dtype.itemsize,
                is_input_signed=input_dtype.kind == "i",
            )
        padded = pad_axis(weights, 1, self.chunk_steps)
        tiles = self._split_into_tiles(padded).swapaxes(1, 2)
        weight_bytes = 2 if mode == "word channels" else STEP_BYTES // step_size
        # The routine receives addresses, so these attributes keep the arrays alive.
        self.weights = np.ascontiguousarray(tiles, f"i{weight_bytes}")
        self.step_offsets = pad_axis(
            step_offsets, 0, self.chunk_steps * self.variant.offsets_per_step
        )
        self.left_shifts, self.biases = (
            self._split_into_tiles(np.broadcast_to(values, self.channel_count)).astype(
                np.int32, "C"
            )
            for values in (requantization.left_shifts, requantization.biases)
        )
        self.routine = sums_routine.compile_routine(self.variant)
        self._constant_values = np.array(
            sums_routine.SumsConstants(
                step_offsets=get_address(self.step_offsets),
                weights=get_address(self.weights),
                left_shifts=get_address(self.left_shifts),
                biases=get_address(self.biases),
                chunk_count=padded.shape[1] // self.chunk_steps,
                chunk_steps=self.chunk_steps,
                channel_tile_count=len(self.weights),
                right_shift=requantization.right_shift,
                low=requantization.low,
                high=requantization.high,
                input_offset=input_offset,
                output_stride=self.channel_count * self.output_dtype.itemsize,
            ),
            np.int64,
        )
        self.constants = get_address(self._constant_values)

    def _split_into_tiles(self, values: NDArray) -> NDArray:
        """Split the first axis of `values`, the channels, into (tiles, channels of a tile)."""
        order = self.variant.channel_order
        return pad_axis(values, 0, len(order)).reshape(-1, len(order), *values.shape[1:])[:, order]


def find_chunk_steps(weights: NDArray, max_input: int) -> int | None:
    """Return the most steps whose int16 sums cannot overflow in the mode "bytes", if any."""
    if max_input > 255 or weights.min() < -128 or weights.max() > 127:
        return None
    # Each channel has two sums, of the first and of the second pair of bytes in every step.
    pairs = weights.reshape(*weights.shape[:2], 2, 2)
    extremes = np.stack([np.maximum(sign * pairs, 0).sum(axis=3) for sign in (1, -1)]) * max_input
    step_count, chunk_count = weights.shape[1], 1
    while True:
        steps = -(-step_count // chunk_count)
        if np.add.reduceat(extremes, range(0, step_count, steps), axis=2).max() <= INT16_MAX:
            return steps
        if steps <= 2:  # widening after every step is slower than the mode "words"
            return None
        chunk_count += max(chunk_count // 2, 1)


def pad_axis(array: NDArray, axis: int, multiple: int) -> NDArray:
    """Append zeros along `axis`, up to a multiple of `multiple`."""
    if not (missing := -array.shape[axis] % multiple):
        return array
    shape = (*array.shape[:axis], missing, *array.shape[axis + 1 :])
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis)
