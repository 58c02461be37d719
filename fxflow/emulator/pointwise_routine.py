"""Compiles a tree of elementwise integer operations into one loop, without intermediate arrays.

Shifts, bounds and tables are arguments, so one routine serves every tree of the same structure.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from llvmlite import ir

from fxflow.emulator.function_builder import I8, I32, I64, FunctionBuilder

LANE_COUNT = 16
SHUFFLE_ENTRIES = 16  # of a byte table, that one x86 shuffle selects from

_BYTES = ir.VectorType(I8, LANE_COUNT)

Operator = Literal["add", "sub", "mul", "max", "min", "shl", "ashr"]


@dataclass(frozen=True)
class Array:
    """The elements of `dtype` at the address in the argument at `index`."""

    index: int
    dtype: np.dtype


@dataclass(frozen=True)
class Scalar:
    """The argument at `index`."""

    index: int


@dataclass(frozen=True)
class Binary:
    operator: Operator
    left: "Expression"
    right: "Expression"


@dataclass(frozen=True)
class Lookup:
    """The entry of `table` at the low bits of `position`. `entry_count` is a power of two.

    A table of bytes is padded to at least SHUFFLE_ENTRIES.
    """

    table: Array
    entry_count: int
    position: "Expression"


Expression = Array | Scalar | Binary | Lookup


class PointwiseVariant(NamedTuple):
    """All intermediate values fit signed integers of `bits` bits."""

    expression: Expression
    argument_count: int
    bits: int
    output_bits: int
    use_avx2: bool


@lru_cache(maxsize=256)
def compile_routine(variant: PointwiseVariant) -> Callable[..., None]:
    """Return a function of the expression's arguments, the output address and the vector count."""
    return _RoutineBuilder(variant).build_routine()


class _RoutineBuilder(FunctionBuilder):
    def __init__(self, variant: PointwiseVariant) -> None:
        super().__init__(variant.argument_count + 2)
        self.variant, self.type = variant, ir.VectorType(ir.IntType(variant.bits), LANE_COUNT)
        self.scalars = [
            self.broadcast_scalar(self.builder.trunc(argument, self.type.element), LANE_COUNT)
            for argument in self.function.args
        ]

    def build_routine(self) -> Callable[..., None]:
        *_, output, vector_count = self.function.args
        bits = self.variant.output_bits

        def emit_vector(index: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
            result = self._emit_expression(self.variant.expression, index)
            result = self.builder.trunc(result, ir.VectorType(ir.IntType(bits), LANE_COUNT))
            self.store_value(result, self.offset_address(output, index, LANE_COUNT * bits // 8))
            return []

        self.emit_loop(vector_count, [], emit_vector)
        return self.compile_function()

    def _emit_expression(self, expression: Expression, index: ir.Value) -> ir.Value:
        builder = self.builder
        match expression:
            case Scalar():
                return self.scalars[expression.index]
            case Array(dtype=dtype):
                address = self.function.args[expression.index]
                address = self.offset_address(address, index, LANE_COUNT * dtype.itemsize)
                stored_type = ir.VectorType(ir.IntType(8 * dtype.itemsize), LANE_COUNT)
                return self._extend_lanes(self.load_value(stored_type, address), dtype)
            case Lookup(table, entry_count, position):
                mask = self.type([entry_count - 1] * LANE_COUNT)
                positions = builder.and_(self._emit_expression(position, index), mask)
                is_shuffled = self.variant.use_avx2 and table.dtype.itemsize == 1
                if is_shuffled and entry_count <= 256:
                    entries = self._shuffle_entries(table, entry_count, positions)
                else:
                    entries = self._gather_entries(table, positions)
                return self._extend_lanes(entries, table.dtype)
            case Binary(operator, left, right):
                a, b = self._emit_expression(left, index), self._emit_expression(right, index)
                if operator in ("max", "min"):
                    comparison = ">" if operator == "max" else "<"
                    return builder.select(builder.icmp_signed(comparison, a, b), a, b)
                return getattr(builder, operator)(a, b)

    def _shuffle_entries(self, table: Array, entry_count: int, positions: ir.Value) -> ir.Value:
        """Select from each group of entries in turn. A selector with bit 7 set gives zero."""
        builder, entries = self.builder, _BYTES(None)
        positions = builder.trunc(positions, _BYTES)
        for first in range(0, entry_count, SHUFFLE_ENTRIES):
            offsets = builder.sub(positions, _BYTES([first] * LANE_COUNT))
            selectors = self.call_intrinsic(
                "llvm.uadd.sat.v16i8", _BYTES, offsets, _BYTES([128 - SHUFFLE_ENTRIES] * LANE_COUNT)
            )
            group = self.load_value(
                _BYTES, builder.add(self.function.args[table.index], I64(first))
            )
            selected = self.call_intrinsic("llvm.x86.ssse3.pshuf.b.128", _BYTES, group, selectors)
            entries = builder.or_(entries, selected)
        return entries

    def _gather_entries(self, table: Array, positions: ir.Value) -> ir.Value:
        builder, entry_type = self.builder, ir.IntType(8 * table.dtype.itemsize)
        entries = ir.VectorType(entry_type, LANE_COUNT)(ir.Undefined)
        for lane in map(I32, range(LANE_COUNT)):
            position = builder.zext(builder.extract_element(positions, lane), I64)
            address = self.function.args[table.index]
            address = self.offset_address(address, position, table.dtype.itemsize)
            entries = builder.insert_element(entries, self.load_value(entry_type, address), lane)
        return entries

    def _extend_lanes(self, x: ir.Value, dtype: np.dtype) -> ir.Value:
        return (self.builder.sext if dtype.kind == "i" else self.builder.zext)(x, self.type)
