"""Maps linear layers and pools onto the routine of weighted sums."""

from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch
from math import gcd

import numpy as np
from numpy.typing import NDArray

from fxflow.emulator import packed_sums
from fxflow.emulator.buffers import select_dtype
from fxflow.emulator.packed_sums import STEP_BYTES, PackedSums, Requantization, pad_axis
from fxflow.emulator.sums_routine import ProductMode
from fxflow.emulator.window_kernels import bind_window, list_tap_offsets
from fxflow.fixed_point import Overflow, Rounding
from fxflow.ir.netlist.operations import Cast, IntegerOp, IntegerTensor, MatVec, Reduce
from fxflow.ir.window import Window

FastKernel = Callable[..., NDArray]

ROW_ELEMENTS = 64  # the most channels to which adjacent pixels of a depthwise layer are aligned
MAX_SHIFT = 30


@singledispatch
def build_sums_kernel(operation: IntegerOp, cast: Cast | None) -> FastKernel | None:
    """Return a kernel for `operation`, fused with `cast` if given; None if none is exact."""
    return None


@build_sums_kernel.register
def _build_matvec(matvec: MatVec, cast: Cast | None) -> FastKernel | None:
    window, weights, (x,) = matvec.window, matvec.weights, matvec.inputs
    if matvec.groups == 1:
        return _build_convolution(matvec, cast)
    if not matvec.groups == len(weights) == window.channels:
        return None
    requantization = plan_requantization(matvec.output, cast, matvec.bias, matvec.shifts)
    return _build_depthwise(window, x, weights.reshape(len(weights), -1), requantization)


@build_sums_kernel.register
def _build_reduce(reduce: Reduce, cast: Cast | None) -> FastKernel | None:
    if reduce.mode != "sum":
        return None
    window, requantization = reduce.window, plan_requantization(reduce.output, cast)
    weights = np.ones((window.channels, window.taps), np.int64)
    return _build_depthwise(window, reduce.inputs[0], weights, requantization)


def plan_requantization(
    sums: IntegerTensor, cast: Cast | None, biases: NDArray | int = 0, shifts: NDArray | int = 0
) -> Requantization | None:
    """Return the steps from a raw sum to `(sum + biases) << shifts`, and then through `cast`."""
    result, shift, half = (cast.output, cast.right_shift, 0) if cast else (sums, 0, 0)
    if cast:
        if result.format.overflow not in (Overflow.SATURATE, Overflow.SYMMETRIC):
            return None
        if shift > 0 and result.format.rounding not in (Rounding.TIES_UP, Rounding.FLOOR):
            return None
        half = 1 << (shift - 1) if shift > 0 and result.format.rounding is Rounding.TIES_UP else 0
    left_shifts = np.add(shifts, max(-shift, 0))
    max_magnitude = max((sums.max_magnitude << max(-shift, 0)) + half, result.max_magnitude)
    if max_magnitude >= 1 << 31 or max(shift, left_shifts.max()) > MAX_SHIFT:
        return None
    offsets = np.left_shift(biases, left_shifts) + half
    return Requantization(left_shifts, offsets, max(shift, 0), result.low, result.high)


def _build_convolution(matvec: MatVec, cast: Cast | None) -> FastKernel | None:
    window, weights, (x,) = matvec.window, matvec.weights, matvec.inputs
    # The taps of one kernel row are adjacent in memory, unless they are dilated.
    run_count = window.taps if window.dilation[1] > 1 else window.kernel[0]
    runs = weights.reshape(len(weights), run_count, -1)

    def split_steps(step_size: int) -> NDArray:
        padded = np.pad(runs, ((0, 0), (0, 0), (0, -runs.shape[2] % step_size)))
        return padded.reshape(len(weights), -1, step_size)

    # Bytes are unsigned, so a signed input is offset, and the bias compensates.
    offset, steps = -min(x.low, 0), split_steps(STEP_BYTES)
    dtype: np.dtype = np.dtype(np.int8 if offset else np.uint8)
    chunk_steps = packed_sums.find_chunk_steps(steps, max(x.high, 0) + offset)
    if chunk_steps is None:
        offset, dtype, steps = 0, np.dtype(np.int16), split_steps(STEP_BYTES // 2)
        if max(x.max_magnitude - 1, x.high, np.abs(weights).max()) > packed_sums.INT16_MAX:
            return None
    biases = matvec.bias - offset * weights.sum(axis=(1, 2, 3))
    if not (requantization := plan_requantization(matvec.output, cast, biases, matvec.shifts)):
        return None
    run_offsets = list_tap_offsets(window)[:: window.taps // run_count] * dtype.itemsize
    step_offsets = run_offsets[:, None] + STEP_BYTES * np.arange(steps.shape[1] // run_count)
    sums = PackedSums(
        "bytes" if chunk_steps else "words",
        dtype,
        steps,
        step_offsets.ravel(),
        requantization,
        chunk_steps,
        offset,
    )
    return bind_window(sums, window, dtype)


def _build_depthwise(
    window: Window, x: IntegerTensor, weights: NDArray, requantization: Requantization | None
) -> FastKernel | None:
    """`weights` is (channels, taps)."""
    if not requantization or not (dtype := select_dtype(x)):
        return None
    if window.is_identity and window.taps == 1:  # a scale
        window = Window((1, window.positions, window.channels))
    pixels = 1
    if window.stride[1] == 1:  # adjacent pixels fill the vectors, as one row with more channels
        pixels = gcd(window.output_shape[1], ROW_ELEMENTS // gcd(window.channels, ROW_ELEMENTS))
    left_shifts, biases = (
        np.tile(np.broadcast_to(values, window.channels), pixels)
        for values in (requantization.left_shifts, requantization.biases)
    )
    requantization = replace(requantization, left_shifts=left_shifts, biases=biases)
    weights = np.tile(weights, (pixels, 1))
    products = weights.astype(np.float64)[..., None] * [min(x.low, 0), max(x.high, 0)]
    max_sum = max(products.max(axis=2).sum(axis=1).max(), -products.min(axis=2).sum(axis=1).min())
    mode: ProductMode = "channels"
    steps = weights[..., None]
    if dtype.itemsize <= 2 and max_sum <= packed_sums.INT16_MAX:
        mode = "word channels"
    elif dtype.itemsize <= 2 and np.abs(weights).max() <= packed_sums.INT16_MAX:
        mode, steps = "channel pairs", pad_axis(weights, 1, 2).reshape(len(weights), -1, 2)
    step_offsets = list_tap_offsets(window) * dtype.itemsize
    sums = PackedSums(mode, dtype, steps, step_offsets, requantization)
    return bind_window(sums, window, dtype, pixels)
