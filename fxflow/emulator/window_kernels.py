"""Runs packed sums at every position of a window, on a batch of samples."""

from collections.abc import Callable
from functools import lru_cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from fxflow.emulator import padding_routine
from fxflow.emulator.buffers import OVERRUN_BYTES, allocate_array, ensure_overrun, get_address
from fxflow.emulator.function_builder import get_routine_address
from fxflow.emulator.packed_sums import PackedSums, pad_axis
from fxflow.ir.window import Window

PADDED_BLOCK_BYTES = 1 << 16  # of the samples that are padded at once


def bind_window(
    sums: PackedSums, window: Window, dtype: np.dtype, pixels: int = 1
) -> Callable[[NDArray], NDArray]:
    """Return a kernel for inputs of `dtype`, with one row for every `pixels` window positions."""
    return (_PaddedKernel if window.is_padded else _Kernel)(sums, window, dtype, pixels)


class _Kernel:
    def __init__(self, sums: PackedSums, window: Window, dtype: np.dtype, pixels: int) -> None:
        self.sums, self.dtype, self.rows_per_tile = sums, dtype, sums.variant.row_count
        self.rows_per_sample = window.positions // pixels

        @lru_cache(maxsize=2)
        def get_row_offsets(sample_count: int) -> NDArray:
            offsets = _list_position_offsets(window, sample_count)[::pixels] * dtype.itemsize
            return pad_axis(offsets, 0, sums.variant.row_count)

        self.get_row_offsets = get_row_offsets

    def __call__(self, x: NDArray) -> NDArray:
        size = self.rows_per_sample * self.sums.channel_count
        spare_size = self.rows_per_tile * self.sums.channel_count  # for the last tile of rows
        output = allocate_array((len(x), size), self.sums.output_dtype, spare_size)
        image = ensure_overrun(x, self.dtype)
        self.run_routine(image.address, len(x), get_address(output))
        return output

    def run_routine(self, input: int, sample_count: int, output: int) -> None:
        offsets = self.get_row_offsets(sample_count)
        tile_count = len(offsets) // self.rows_per_tile
        self.sums.routine(input, get_address(offsets), tile_count, output, self.sums.constants)


class _PaddedKernel(_Kernel):
    def __init__(self, sums: PackedSums, window: Window, dtype: np.dtype, pixels: int) -> None:
        super().__init__(sums, window, dtype, pixels)
        height, width, channels = window.shape
        padded_height, padded_width, _ = shape = _get_padded_shape(window)
        sample_bytes, pixel_bytes = prod(shape) * dtype.itemsize, channels * dtype.itemsize
        block_samples = -(-PADDED_BLOCK_BYTES // sample_bytes)
        self._block_bytes = block_samples * sample_bytes + OVERRUN_BYTES

        top, left = (max(pad, 0) for pad in window.pads_begin)
        lines = np.arange(block_samples)[:, None] * padded_height + np.arange(top, top + height)
        # The routine receives addresses, so these attributes keep the arrays alive.
        self._line_offsets = (lines * padded_width + left) * pixel_bytes
        self._row_offsets = self.get_row_offsets(block_samples)
        self._constants = np.array(
            padding_routine.PaddingConstants(
                routine=get_routine_address(sums.routine),
                routine_constants=sums.constants,
                block_samples=block_samples,
                line_offsets=get_address(self._line_offsets),
                lines_per_sample=height,
                line_bytes=width * pixel_bytes,
                row_offsets=get_address(self._row_offsets),
                rows_per_sample=self.rows_per_sample,
                rows_per_tile=self.rows_per_tile,
                row_bytes=sums.channel_count * sums.output_dtype.itemsize,
            ),
            np.int64,
        )
        self._routine = padding_routine.compile_routine()

    def run_routine(self, input: int, sample_count: int, output: int) -> None:
        block = np.zeros(self._block_bytes, np.uint8)
        self._routine(input, sample_count, get_address(block), output, get_address(self._constants))


def _get_padded_shape(window: Window) -> tuple[int, int, int]:
    height, width = (
        size + max(begin, 0) + max(end, 0)
        for size, begin, end in zip(window.shape, window.pads_begin, window.pads_end, strict=False)
    )
    return height, width, window.channels


def list_tap_offsets(window: Window) -> NDArray:
    """Return each tap's distance in elements from the first, in the padded image."""
    _, width, channels = _get_padded_shape(window)
    rows, columns = (np.arange(k) * d for k, d in zip(window.kernel, window.dilation, strict=True))
    return (rows[:, None] * width + columns).ravel() * channels


def _list_position_offsets(window: Window, sample_count: int) -> NDArray:
    """Return the offset in elements of the first tap at each window position of a padded batch."""
    height, width, channels = _get_padded_shape(window)
    rows, columns = (
        np.arange(count) * stride + max(-pad, 0)
        for count, stride, pad in zip(
            window.output_shape, window.stride, window.pads_begin, strict=True
        )
    )
    pixels = (np.arange(sample_count)[:, None, None] * height + rows[:, None]) * width + columns
    return pixels.ravel() * channels
