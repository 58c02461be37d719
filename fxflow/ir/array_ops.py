"""Array operations shared by the float graph and the integer netlist."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np
from numpy.typing import NDArray

ElementwiseMode = Literal["add", "sub", "mul", "max", "min"]

ELEMENTWISE_FUNCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def reduce_patches(patches: NDArray, combine: np.ufunc) -> NDArray:
    """Reduce the taps of each patch from `Window.extract_patches`, per channel."""
    rows, columns, channels = patches.shape[3:]
    if rows * columns > 9:
        return combine.reduce(patches, axis=(3, 4), dtype=patches.dtype)
    # Kernel rows are reduced first, because they are the longer contiguous runs.
    strips = reduce(combine, (patches[:, :, :, i] for i in range(rows)))
    # Reduce shifted views of the flat array, then discard results that span two patches.
    flat = strips.ravel()
    length = len(flat) - (columns - 1) * channels
    runs = reduce(combine, (flat[j * channels :][:length] for j in range(columns)))
    steps = (columns * channels * runs.itemsize, runs.itemsize)
    firsts = np.ndarray((len(flat) // (columns * channels), channels), runs.dtype, runs, 0, steps)
    return make_contiguous(firsts).reshape(*patches.shape[:3], channels)


def make_contiguous(x: NDArray) -> NDArray:
    """Return a contiguous copy of `x`. Short runs are copied as single wide elements, for speed."""
    if x.strides[-1] != x.itemsize or x.shape[-1] == 1:
        return np.ascontiguousarray(x)
    return np.ascontiguousarray(x.view(f"V{x.shape[-1] * x.itemsize}")).view(x.dtype)


def interleave_chunks(tensors: Sequence[NDArray], chunks: Sequence[int]) -> NDArray:
    """Interleave the tensors in chunks of `chunks[i]` elements from tensor i."""
    parts = [x.reshape(len(x), -1, chunk) for x, chunk in zip(tensors, chunks, strict=True)]
    return np.concatenate(parts, axis=2).reshape(len(parts[0]), -1)


def reorder_blocks(x: NDArray, block_size: int, order: NDArray, repeat_count: int) -> NDArray:
    """Select the indices `order` from each `block_size` elements, `repeat_count` times."""
    # Runs of consecutive indices are copied whole, and `take` is faster than an index expression.
    run_starts = np.flatnonzero(np.diff(order) != 1) + 1
    boundaries = np.r_[block_size, len(order), order[0], run_starts, order[run_starts]]
    run_length = int(np.gcd.reduce(boundaries))
    runs = x.reshape(-1, block_size // run_length, run_length)
    selected = runs.take(order[::run_length] // run_length, axis=1).reshape(len(runs), 1, -1)
    return (selected.repeat(repeat_count, axis=1) if repeat_count > 1 else selected).reshape(
        len(x), -1
    )
