"""Builds functions as LLVM IR, and compiles them for the host processor."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from llvmlite import binding, ir

LANES = 8  # int32 lanes of a 256-bit vector
VECTOR_BYTES = 32

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


@cache
def has_avx2() -> bool:
    return bool(binding.get_host_cpu_features().get("avx2"))


def get_routine_address(routine: Any) -> int:
    """Return the address of a result of `compile_function`, for another routine to call."""
    return routine.engine.get_function_address("routine")


class FunctionBuilder:
    """A function without a result, whose `argument_count` arguments are integers or addresses."""

    def __init__(self, argument_count: int) -> None:
        self.module = ir.Module()
        signature = ir.FunctionType(ir.VoidType(), [I64] * argument_count)
        self.function = ir.Function(self.module, signature, "routine")
        self.builder = ir.IRBuilder(self.function.append_basic_block())

    def compile_function(self) -> Callable[..., None]:
        """End the function, and return its machine code. A call releases the GIL."""
        self.builder.ret_void()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
        )
        engine = binding.create_mcjit_compiler(binding.parse_assembly(str(self.module)), machine)
        engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(self.function.args))
        routine: Any = signature(engine.get_function_address("routine"))
        routine.engine = engine  # owns the machine code
        return routine

    def emit_loop(
        self,
        count: ir.Value,
        initial_values: Sequence[ir.Value],
        emit_body: Callable[[ir.Value, list[ir.Value]], list[ir.Value]],
    ) -> list[ir.Value]:
        """Emit a loop of `count` ≥ 1 iterations, and return its final loop-carried values."""
        builder, entry = self.builder, self.builder.block
        body, end = (builder.function.append_basic_block() for _ in range(2))
        builder.branch(body)
        builder.position_at_end(body)
        initial_values = [I64(0), *initial_values]
        index, *carried = phis = [builder.phi(value.type) for value in initial_values]
        results = emit_body(index, carried)
        next_index = builder.add(index, I64(1))
        for phi, initial, updated in zip(phis, initial_values, [next_index, *results], strict=True):
            phi.add_incoming(initial, entry)
            phi.add_incoming(updated, builder.block)
        builder.cbranch(builder.icmp_signed("<", next_index, count), body, end)
        builder.position_at_end(end)
        return results

    def offset_address(self, address: ir.Value, index: ir.Value, stride: int) -> ir.Value:
        return self.builder.add(address, self.builder.mul(index, I64(stride)))

    def load_value(self, type: ir.Type, address: ir.Value) -> ir.Value:
        return self.builder.load(self.builder.inttoptr(address, type.as_pointer()), align=1)

    def load_constants(self, names: Sequence[str], address: ir.Value) -> dict[str, ir.Value]:
        """Return the int64 values at `address`, by name. As arguments they would slow a call."""
        return {
            name: self.load_value(I64, self.builder.add(address, I64(8 * index)))
            for index, name in enumerate(names)
        }

    def broadcast_scalar(self, value: ir.Value, count: int = LANES) -> ir.Value:
        undefined = ir.VectorType(value.type, count)(ir.Undefined)
        vector = self.builder.insert_element(undefined, value, I32(0))
        return self.shuffle_lanes(vector, vector, [0] * count)

    def shuffle_lanes(self, first: ir.Value, second: ir.Value, indices: Sequence[int]) -> ir.Value:
        mask = ir.VectorType(I32, len(indices))(list(indices))
        return self.builder.shuffle_vector(first, second, mask)

    def clip_lanes(self, x: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
        x = self.builder.select(self.builder.icmp_signed("<", x, low), low, x)
        return self.builder.select(self.builder.icmp_signed(">", x, high), high, x)

    def call_intrinsic(self, name: str, result_type: ir.Type, *operands: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result_type, [operand.type for operand in operands])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.builder.call(function, operands)

    def store_value(self, value: ir.Value, address: ir.Value) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)
