"""Convolution as one matrix product, shared by the float graph and the integer netlist."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fxflow.ir import array_ops
from fxflow.ir.window import Window

VECTOR_LENGTH = 16  # matrix kernels work on about this many columns at a time
ROW_COST = 2000  # gathering one row takes about as long as this many multiply-adds
MAX_TILE = 8


@dataclass(frozen=True, eq=False)
class Convolution:
    """`weights` is (outputs, kernel rows, kernel columns, channels per group).

    Without groups, the result is `gather_rows(x) @ matrix`. Each row covers `tile` adjacent kernel
    positions, and the matrix is banded accordingly, which is much faster for few channels.
    """

    window: Window
    weights: NDArray
    groups: int = 1

    @cached_property
    def tile(self) -> int:
        window, outputs = self.window, len(self.weights)
        if window.dilation[1] > 1 or window.is_identity:
            return 1

        def estimate_tile_cost(tile: int) -> float:
            depth = window.kernel[0] * self._count_columns(tile) * window.channels
            return (-(-tile * outputs // VECTOR_LENGTH) * VECTOR_LENGTH * depth + ROW_COST) / tile

        return min(
            (t for t in range(1, MAX_TILE + 1) if window.output_shape[1] % t == 0),
            key=estimate_tile_cost,
        )

    @cached_property
    def matrix(self) -> NDArray:
        outputs, rows, columns, channels = self.weights.shape
        if self.tile == 1:
            return np.ascontiguousarray(self.weights).reshape(outputs, -1).T
        shape = (self.tile, outputs, rows, self._count_columns(self.tile), channels)
        banded = np.zeros(shape, self.weights.dtype)
        for position in range(self.tile):
            start = position * self.window.stride[1]
            banded[position, :, :, start : start + columns] = self.weights
        return banded.reshape(self.tile * outputs, -1).T

    def gather_rows(self, x: NDArray, fill: float = 0) -> NDArray:
        """Gather columns and then rows, so that each pass copies long contiguous runs."""
        if self.window.is_identity:
            return x.reshape(-1, len(self.matrix))
        column_view, row_view = self._steps
        strips = column_view.extract_patches(x, fill)
        samples, height, tiles = strips.shape[:3]
        strips = array_ops.make_contiguous(
            strips.reshape(samples, height, tiles, -1).swapaxes(1, 2)
        )
        patches = row_view.extract_patches(strips.reshape(samples * tiles, -1))
        patches = patches.reshape(samples, tiles, -1, len(self.matrix))
        return array_ops.make_contiguous(patches.swapaxes(1, 2)).reshape(-1, len(self.matrix))

    def run(self, x: NDArray, bias: NDArray) -> NDArray:
        """Return the convolution of each sample of `x`."""
        sums = self._run_grouped(x) if self.groups > 1 else self.gather_rows(x) @ self.matrix
        sums = sums.reshape(len(x), -1)
        sums += np.tile(bias, self.window.positions)
        return sums

    def _run_grouped(self, x: NDArray) -> NDArray:
        patches, weights, groups = self.window.extract_patches(x), self.weights, self.groups
        if groups == len(weights) == self.window.channels:
            by_tap = np.ascontiguousarray(np.moveaxis(weights[..., 0], 0, -1))
            return np.einsum("nyxijc,ijc->nyxc", patches, by_tap)
        by_group = np.moveaxis(patches.reshape(*patches.shape[:-1], groups, -1), -2, 0)
        kernels = weights.reshape(groups, len(weights) // groups, -1).swapaxes(1, 2)
        return (by_group.reshape(groups, -1, weights[0].size) @ kernels).swapaxes(0, 1)

    def _count_columns(self, tile: int) -> int:
        return (tile - 1) * self.window.stride[1] + self.window.kernel[1]

    @cached_property
    def _steps(self) -> tuple[Window, Window]:
        window, columns = self.window, self._count_columns(self.tile)
        column_view = replace(window, kernel=(1, columns), stride=(1, self.tile * window.stride[1]))
        shape = (column_view.output_shape[0], 1, columns * window.channels)
        return column_view, Window(shape, (window.kernel[0], 1), window.stride, window.dilation)
