"""The compiled routine of linear layers and pools: weighted sums with rounding and saturation.

It is generated as LLVM IR for the host processor. Offset tables describe the geometry, so a few
variants serve every layer, and each is compiled once per process. For row r and channel c:

    sum = Σ over steps s of weights[c, s] · input[row_offsets[r] + step_offsets[s]]
    output[r, c] = clip(((sum << left_shifts[c]) + biases[c]) >> right_shift, low, high)

All arithmetic wraps, which is harmless where range analysis shows that the result fits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from llvmlite import ir

from fxflow.emulator.function_builder import I8, I16, I32, I64, LANES, VECTOR_BYTES, FunctionBuilder

# "bytes": a step multiplies four bytes plus `input_offset`, as uint8, by int8 weights, into two
#     int16 sums per channel.
# "words": a step multiplies two int16 inputs by int16 weights, into one int32 sum per channel.
# "channels": each channel multiplies its own input by an int32 weight.
# "word channels": the same in int16, for two vectors of channels whose sums fit that.
# "channel pairs": the same for two int16 inputs and weights, with two step offsets.
ProductMode = Literal["bytes", "words", "channels", "word channels", "channel pairs"]

ARGUMENT_NAMES = ("input", "row_offsets", "row_tile_count", "output", "constants")

# x86 unpacks and packs within each half of a vector. Two vectors of sums with their channels in
# this order need no permutation across the halves. The order is its own inverse.
PACK_ORDER = (*range(0, 4), *range(8, 12), *range(4, 8), *range(12, 16))

_SUMS = ir.VectorType(I32, LANES)
_WORDS = ir.VectorType(I16, 2 * LANES)
_BYTES = ir.VectorType(I8, 4 * LANES)


class SumsConstants(NamedTuple):
    """The int64 values at the argument `constants`. The first four are addresses."""

    step_offsets: int
    weights: int
    left_shifts: int
    biases: int
    chunk_count: int
    chunk_steps: int
    channel_tile_count: int
    right_shift: int
    low: int
    high: int
    input_offset: int
    output_stride: int


@dataclass(frozen=True)
class RoutineVariant:
    """A tile of `row_count` rows by `vector_count` vectors of channels is kept in registers.

    `input_bits` and `is_input_signed` apply to the channel modes. Without `use_avx2`, portable IR
    replaces the x86 intrinsics.
    """

    mode: ProductMode
    vector_count: int
    output_bits: int
    has_left_shifts: bool
    is_chunked: bool
    use_avx2: bool
    has_input_offset: bool = False
    input_bits: int = 0
    is_input_signed: bool = True

    @property
    def offsets_per_step(self) -> int:
        return 2 if self.mode == "channel pairs" else 1

    @property
    def row_count(self) -> int:
        """With the weights and two temporaries, the sums fill the 16 vector registers of AVX2."""
        return 8 if self.vector_count == 1 else 6

    @property
    def channel_count(self) -> int:
        return self.vector_count * LANES

    @property
    def channel_order(self) -> tuple[int, ...]:
        """The channel of each sum of a row, which is also the layout of its weights and biases."""
        if self.vector_count == 2 and self.mode not in ("channels", "word channels"):
            return PACK_ORDER
        return tuple(range(self.channel_count))


@cache
def compile_routine(variant: RoutineVariant) -> Callable[..., None]:
    """Return a function of ARGUMENT_NAMES."""
    return _RoutineBuilder(variant).build_routine()


class _RoutineBuilder(FunctionBuilder):
    def __init__(self, variant: RoutineVariant) -> None:
        super().__init__(len(ARGUMENT_NAMES))
        self.variant = variant
        self.arguments = dict(zip(ARGUMENT_NAMES, self.function.args, strict=True))
        self.arguments |= self.load_constants(SumsConstants._fields, self.arguments["constants"])
        self.sum_count = variant.row_count * variant.vector_count

    def build_routine(self) -> Callable[..., None]:
        self.emit_loop(self.arguments["row_tile_count"], [], self._emit_row_tile)
        return self.compile_function()

    def _emit_row_tile(self, tile: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        builder, arguments = self.builder, self.arguments
        first_row = builder.mul(tile, I64(self.variant.row_count))
        rows = [builder.add(first_row, I64(index)) for index in range(self.variant.row_count)]
        offsets = [
            self.load_value(I64, self.offset_address(arguments["row_offsets"], r, 8)) for r in rows
        ]
        inputs = [builder.add(arguments["input"], offset) for offset in offsets]

        def emit_channel_tile(index: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
            # Stores of the last tile overrun into the next row, so that tile goes first.
            channel_tile = builder.sub(builder.sub(arguments["channel_tile_count"], I64(1)), index)
            self._emit_stores(channel_tile, rows, self._emit_sums(channel_tile, inputs))
            return []

        return self.emit_loop(arguments["channel_tile_count"], [], emit_channel_tile)

    def _emit_sums(self, channel_tile: ir.Value, inputs: list[ir.Value]) -> list[ir.Value]:
        builder, arguments, variant = self.builder, self.arguments, self.variant
        has_word_sums = variant.mode == "word channels"
        step_bytes = VECTOR_BYTES * (1 if has_word_sums else variant.vector_count)
        step_count = builder.mul(arguments["chunk_count"], arguments["chunk_steps"])
        weights = self.offset_address(
            arguments["weights"], builder.mul(channel_tile, step_count), step_bytes
        )
        tile_bytes = variant.channel_count * variant.input_bits // 8
        zeros = [(_WORDS if variant.mode == "bytes" else _SUMS)(None)] * self.sum_count
        zeros = [_WORDS(None)] * variant.row_count if has_word_sums else zeros

        def emit_chunk(chunk: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
            first_step = builder.mul(chunk, arguments["chunk_steps"])

            def emit_step(index: ir.Value, partials: list[ir.Value]) -> list[ir.Value]:
                step = builder.add(first_step, index)
                table = self.offset_address(
                    arguments["step_offsets"], step, 8 * variant.offsets_per_step
                )
                offsets = [
                    self.load_value(I64, builder.add(table, I64(8 * i)))
                    for i in range(variant.offsets_per_step)
                ]
                offsets = [self.offset_address(x, channel_tile, tile_bytes) for x in offsets]
                products = self._emit_products(
                    [[builder.add(row, offset) for offset in offsets] for row in inputs],
                    self.offset_address(weights, step, step_bytes),
                )
                return [builder.add(*pair) for pair in zip(partials, products, strict=True)]

            partials = self.emit_loop(arguments["chunk_steps"], zeros, emit_step)
            if variant.mode == "bytes":
                partials = [self._multiply_pairs(p, _WORDS([1] * _WORDS.count)) for p in partials]
            elif has_word_sums:
                halves = range(LANES), range(LANES, 2 * LANES)
                partials = [
                    builder.sext(self.shuffle_lanes(p, p, half), _SUMS)
                    for p in partials
                    for half in halves
                ]
            return list(map(builder.add, totals, partials)) if totals else partials

        if not variant.is_chunked:
            return emit_chunk(I64(0), [])
        return self.emit_loop(arguments["chunk_count"], [_SUMS(None)] * self.sum_count, emit_chunk)

    def _emit_products(self, rows: list[list[ir.Value]], weights: ir.Value) -> list[ir.Value]:
        """`rows` has the address of each row's inputs, at each of the step's offsets."""
        builder, variant = self.builder, self.variant
        operand_type = {"bytes": _BYTES, "channels": _SUMS}.get(variant.mode, _WORDS)
        vectors = [
            self.load_value(operand_type, builder.add(weights, I64(index * VECTOR_BYTES)))
            for index in range(1 if variant.mode == "word channels" else variant.vector_count)
        ]
        multiply = (
            builder.mul if variant.mode in ("channels", "word channels") else self._multiply_pairs
        )
        products: list[ir.Value] = []
        for addresses in rows:
            if variant.mode in ("bytes", "words"):
                operands = [self._load_shared_inputs(addresses[0], operand_type)] * len(vectors)
            else:
                operands = self._load_channels(addresses, operand_type)
            products += map(multiply, operands, vectors)
        return products

    def _load_shared_inputs(self, address: ir.Value, operand_type: ir.VectorType) -> ir.Value:
        """Return the four bytes at `address` in the lanes of every channel."""
        builder = self.builder
        x = builder.bitcast(self.broadcast_scalar(self.load_value(I32, address)), operand_type)
        if not self.variant.has_input_offset:
            return x
        offset = builder.trunc(self.arguments["input_offset"], I8)
        return builder.add(x, self.broadcast_scalar(offset, operand_type.count))

    def _load_channels(
        self, addresses: list[ir.Value], operand_type: ir.VectorType
    ) -> list[ir.Value]:
        """Return a tile's channels as vectors. Those at two `addresses` are interleaved."""
        builder, variant, count = self.builder, self.variant, operand_type.count
        extend = builder.sext if variant.is_input_signed else builder.zext
        input_type = ir.VectorType(ir.IntType(variant.input_bits), count)
        vectors = [
            extend(self.load_value(input_type, builder.add(address, I64(offset))), operand_type)
            for address in addresses
            for offset in (
                i * variant.input_bits // 8 for i in range(0, variant.channel_count, count)
            )
        ]
        if variant.mode != "channel pairs":
            return vectors
        indices = [i for channel in PACK_ORDER for i in (channel, count + channel)]
        return [
            self.shuffle_lanes(vectors[0], vectors[1], indices[i : i + count]) for i in (0, count)
        ]

    def _emit_stores(
        self, channel_tile: ir.Value, rows: list[ir.Value], sums: list[ir.Value]
    ) -> None:
        builder, arguments, variant = self.builder, self.arguments, self.variant
        count, right_shift = variant.channel_count, builder.trunc(arguments["right_shift"], I32)
        # Narrow results are clipped as int16, after a saturating pack.
        element = I32 if variant.output_bits == 32 else I16
        low, high = (
            self.broadcast_scalar(builder.trunc(arguments[name], element), count)
            for name in ("low", "high")
        )
        output_type = ir.VectorType(ir.IntType(variant.output_bits), count)
        first_vector = builder.mul(channel_tile, I64(variant.vector_count))
        vectors = [builder.add(first_vector, I64(i)) for i in range(variant.vector_count)]
        left_shifts, biases = (
            [
                self.load_value(_SUMS, self.offset_address(arguments[name], v, VECTOR_BYTES))
                for v in vectors
            ]
            for name in ("left_shifts", "biases")
        )
        output = self.offset_address(
            arguments["output"], channel_tile, count * variant.output_bits // 8
        )
        remaining_sums = iter(sums)
        for row in rows:
            parts = []
            for left_shift, bias in zip(left_shifts, biases, strict=True):
                y = next(remaining_sums)
                y = builder.add(builder.shl(y, left_shift) if variant.has_left_shifts else y, bias)
                if variant.use_avx2:  # LLVM would emit a slower shift by lane
                    parts.append(
                        self.call_intrinsic("llvm.x86.avx2.psrai.d", _SUMS, y, right_shift)
                    )
                else:
                    parts.append(builder.ashr(y, self.broadcast_scalar(right_shift)))
            y = self.clip_lanes(self._pack_channels(parts, element), low, high)
            y = y if y.type == output_type else builder.trunc(y, output_type)
            address = builder.add(output, builder.mul(row, arguments["output_stride"]))
            self.store_value(y, address)

    def _pack_channels(self, vectors: list[ir.Value], element: ir.IntType) -> ir.Value:
        """Return one vector of `element`, saturated and in ascending order of channels."""
        order = self.variant.channel_order
        if element == I16 and order == PACK_ORDER and self.variant.use_avx2:
            return self.call_intrinsic("llvm.x86.avx2.packssdw", _WORDS, *vectors)
        y = self.shuffle_lanes(vectors[0], vectors[-1], order)
        if element == I32:
            return y
        low, high = (y.type([bound] * len(order)) for bound in (-(1 << 15), (1 << 15) - 1))
        return self.builder.trunc(self.clip_lanes(y, low, high), ir.VectorType(I16, len(order)))

    def _multiply_pairs(self, x: ir.Value, weights: ir.Value) -> ir.Value:
        """Multiply lanes and add adjacent products, into lanes of twice the width.

        Bytes of `x` are unsigned. The caller ensures that x86's 16-bit sums do not saturate.
        """
        builder, is_bytes = self.builder, x.type == _BYTES
        result_type = _WORDS if is_bytes else _SUMS
        if self.variant.use_avx2:
            name = "llvm.x86.avx2.pmadd." + ("ub.sw" if is_bytes else "wd")
            return self.call_intrinsic(name, result_type, x, weights)
        wide_type = ir.VectorType(result_type.element, x.type.count)
        wide_x = (builder.zext if is_bytes else builder.sext)(x, wide_type)
        products = builder.mul(wide_x, builder.sext(weights, wide_type))
        even, odd = (
            self.shuffle_lanes(products, products, range(i, x.type.count, 2)) for i in (0, 1)
        )
        return builder.add(even, odd)
