"""The compiled loop that pads a few samples at a time, and runs the routine of sums on them.

The padded samples stay in cache, and their borders are cleared only once for a batch.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from llvmlite import ir

from fxflow.emulator.function_builder import I8, I64, FunctionBuilder


class PaddingConstants(NamedTuple):
    """A block is `block_samples` padded samples. A line is one row of pixels, without padding.

    `routine` and `routine_constants` are addresses, as are the tables of a block's byte offsets:
    `line_offsets` and `row_offsets`. Rows are those of the routine's output.
    """

    routine: int
    routine_constants: int
    block_samples: int
    line_offsets: int
    lines_per_sample: int
    line_bytes: int
    row_offsets: int
    rows_per_sample: int
    rows_per_tile: int
    row_bytes: int


@cache
def compile_routine() -> Callable[..., None]:
    """Return a function of (input, sample_count, zeroed block, output, constants)."""
    return _RoutineBuilder(5).build_routine()


class _RoutineBuilder(FunctionBuilder):
    def build_routine(self) -> Callable[..., None]:
        builder = self.builder
        input, sample_count, block, output, constants_address = self.function.args
        constants = self.load_constants(PaddingConstants._fields, constants_address)
        block_samples, line_bytes = constants["block_samples"], constants["line_bytes"]

        def emit_block(index: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
            first = builder.mul(index, block_samples)
            count = self.clip_lanes(builder.sub(sample_count, first), I64(0), block_samples)
            first_line = builder.mul(first, constants["lines_per_sample"])

            def emit_line(line: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
                entry = self.offset_address(constants["line_offsets"], line, 8)
                target = builder.add(block, self.load_value(I64, entry))
                source = builder.add(input, builder.mul(builder.add(first_line, line), line_bytes))
                self._copy_bytes(target, source, line_bytes)
                return []

            self.emit_loop(builder.mul(count, constants["lines_per_sample"]), [], emit_line)
            first_row, rows = (builder.mul(x, constants["rows_per_sample"]) for x in (first, count))
            arguments = [
                block,
                constants["row_offsets"],
                self._divide_ceiling(rows, constants["rows_per_tile"]),
                builder.add(output, builder.mul(first_row, constants["row_bytes"])),
                constants["routine_constants"],
            ]
            signature = ir.FunctionType(ir.VoidType(), [I64] * len(arguments))
            builder.call(builder.inttoptr(constants["routine"], signature.as_pointer()), arguments)
            return []

        self.emit_loop(self._divide_ceiling(sample_count, block_samples), [], emit_block)
        return self.compile_function()

    def _copy_bytes(self, target: ir.Value, source: ir.Value, size: ir.Value) -> None:
        pointers = [self.builder.inttoptr(address, I8.as_pointer()) for address in (target, source)]
        is_volatile = ir.IntType(1)(0)
        self.call_intrinsic("llvm.memcpy.p0.p0.i64", ir.VoidType(), *pointers, size, is_volatile)

    def _divide_ceiling(self, dividend: ir.Value, divisor: ir.Value) -> ir.Value:
        builder = self.builder
        return builder.udiv(builder.sub(builder.add(dividend, divisor), I64(1)), divisor)
