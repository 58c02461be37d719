"""Arrays for the compiled routines, which read and write whole vectors."""

import ctypes
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fxflow.emulator.function_builder import VECTOR_BYTES
from fxflow.ir.netlist.operations import IntegerTensor

OVERRUN_BYTES = 2 * VECTOR_BYTES  # how far a routine may access past the end of an array

_LIMITS = [np.iinfo(dtype) for dtype in (np.int8, np.uint8, np.int16, np.int32)]


def select_dtype(x: IntegerTensor) -> np.dtype | None:
    """Return the narrowest type that the routines support for `x`, if any."""
    return next((info.dtype for info in _LIMITS if info.min <= x.low and x.high <= info.max), None)


def get_address(x: NDArray) -> int:
    """`x` must be contiguous, writable and not empty. This is four times as fast as `x.ctypes`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(x))  # type: ignore[arg-type]


def allocate_array(shape: tuple[int, ...], dtype: np.dtype, spare_size: int = 0) -> NDArray:
    """Return an uninitialized array. Its allocation has `spare_size` and OVERRUN_BYTES to spare."""
    size = prod(shape) + spare_size + OVERRUN_BYTES // dtype.itemsize
    return np.ndarray(shape, dtype, np.empty(size, dtype))


class Operand(NamedTuple):
    """`address` is valid while `array` is referenced."""

    array: NDArray
    address: int


def ensure_overrun(x: NDArray, dtype: np.dtype) -> Operand:
    """Return `x` as a contiguous array of `dtype` with room to overrun; a copy only if needed."""
    base = x.base
    if (
        x.dtype.kind in "iu"
        and x.itemsize == dtype.itemsize
        and x.flags.carray  # contiguous and writable
        and isinstance(base, np.ndarray)
        and base.flags.carray
    ):
        address = get_address(x)
        if address + x.nbytes + OVERRUN_BYTES <= get_address(base) + base.nbytes:
            return Operand(x, address)
    result = allocate_array(x.shape, dtype)
    np.copyto(result, x, casting="unsafe")
    return Operand(result, get_address(result))
