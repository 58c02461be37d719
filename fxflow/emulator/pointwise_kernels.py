"""Maps trees of casts, tables and elementwise operations onto the pointwise routine."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fxflow.emulator import function_builder
from fxflow.emulator.buffers import allocate_array, ensure_overrun, get_address, select_dtype
from fxflow.emulator.pointwise_routine import (
    LANE_COUNT,
    SHUFFLE_ENTRIES,
    Array,
    Binary,
    Expression,
    Lookup,
    Operator,
    PointwiseVariant,
    Scalar,
    compile_routine,
)
from fxflow.emulator.sums_kernels import MAX_SHIFT, plan_requantization
from fxflow.ir.netlist.operations import Cast, Elementwise, IntegerOp, IntegerTensor, LookupTable
from fxflow.ir.netlist.piecewise import PiecewiseLinear

MAX_TABLE_ENTRIES = 1 << 16  # of an interpolated function, which is tabulated


def get_required_bits(operation: IntegerOp) -> int | None:
    """Return the lane width at which the routine computes `operation`; None if it cannot."""
    magnitudes = [x.max_magnitude for x in (*operation.inputs, operation.output)]
    if isinstance(operation, Cast) and plan_requantization(operation.inputs[0], operation):
        shift = operation.right_shift
        magnitudes.append((magnitudes[0] << max(-shift, 0)) + (1 << abs(shift)))
    elif isinstance(operation, Elementwise) and max(operation.shifts) <= MAX_SHIFT:
        pairs = zip(operation.inputs, operation.shifts, strict=True)
        magnitudes += [max(x.max_magnitude, 1) << shift for x, shift in pairs]
    elif isinstance(operation, LookupTable):
        magnitudes.append(len(operation.entries))
    elif isinstance(operation, PiecewiseLinear) and _count_entries(operation) <= MAX_TABLE_ENTRIES:
        magnitudes.append(_count_entries(operation))
    else:
        return None
    return next((bits for bits in (16, 32) if max(magnitudes) < 1 << (bits - 1)), None)


class PointwiseKernel:
    """Computes the last of `members` from `inputs`. Each other member has one use among them."""

    def __init__(self, members: Sequence[IntegerOp], inputs: Sequence[IntegerTensor]) -> None:
        self._input_dtypes = [_get_dtype(x) for x in inputs]
        self._output_dtype = _get_dtype(members[-1].output)
        self._constants: list[int] = []
        self._tables: list[NDArray] = []  # the routine only has their addresses
        values: dict[str, Expression] = {
            x.name: Array(index, self._input_dtypes[index]) for index, x in enumerate(inputs)
        }
        for member in members:
            values[member.name] = self._translate_operation(
                member, [values[x.name] for x in member.inputs]
            )
        self._routine = compile_routine(
            PointwiseVariant(
                values[members[-1].name],
                argument_count=len(inputs) + len(self._constants),
                bits=max(get_required_bits(member) or 0 for member in members),
                output_bits=8 * self._output_dtype.itemsize,
                use_avx2=function_builder.has_avx2(),
            )
        )

    def __call__(self, *operands: NDArray) -> NDArray:
        arrays = list(map(ensure_overrun, operands, self._input_dtypes))
        output = allocate_array(operands[0].shape, self._output_dtype)
        if vector_count := -(-output.size // LANE_COUNT):
            addresses = [array.address for array in arrays]
            self._routine(*addresses, *self._constants, get_address(output), vector_count)
        return output

    def _translate_operation(self, operation: IntegerOp, operands: list[Expression]) -> Expression:
        if isinstance(operation, Elementwise):
            left, right = (
                self._apply_constant("shl", operand, shift) if shift else operand
                for operand, shift in zip(operands, operation.shifts, strict=True)
            )
            return Binary(operation.mode, left, right)
        (value,) = operands
        if isinstance(operation, LookupTable | PiecewiseLinear):
            entries = _tabulate_function(operation)
            self._tables.append(
                np.pad(entries, (0, SHUFFLE_ENTRIES)).astype(_get_dtype(operation.output))
            )
            table = Array(self._add_constant(get_address(self._tables[-1])), self._tables[-1].dtype)
            return Lookup(table, len(entries), value)
        assert isinstance(operation, Cast)
        steps = plan_requantization(operation.inputs[0], operation)
        assert steps
        if steps.left_shifts:
            value = self._apply_constant("shl", value, int(steps.left_shifts))
        value = self._apply_constant("add", value, int(steps.biases))
        value = self._apply_constant("ashr", value, steps.right_shift)
        return self._apply_constant(
            "min", self._apply_constant("max", value, steps.low), steps.high
        )

    def _apply_constant(self, operator: Operator, operand: Expression, value: int) -> Expression:
        return Binary(operator, operand, Scalar(self._add_constant(value)))

    def _add_constant(self, value: int) -> int:
        """Return the index of a new argument with `value`."""
        self._constants.append(value)
        return len(self._input_dtypes) + len(self._constants) - 1


def _count_entries(function: PiecewiseLinear) -> int:
    """Return the least power of two that covers the range of the input."""
    (x,) = function.inputs
    return 1 << (x.high - x.low).bit_length()


def _tabulate_function(function: LookupTable | PiecewiseLinear) -> NDArray:
    """Return the results, indexed by the low bits of the input."""
    if isinstance(function, LookupTable):
        return function.entries
    (x,) = function.inputs
    values, entries = np.arange(x.low, x.high + 1), np.zeros(_count_entries(function), np.int64)
    entries[values % len(entries)] = function.run(values)
    return entries


def _get_dtype(x: IntegerTensor) -> np.dtype:
    dtype = select_dtype(x)
    assert dtype is not None  # `get_required_bits` bounds every tensor
    return dtype
