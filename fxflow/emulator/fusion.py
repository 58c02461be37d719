"""Replaces operations by compiled kernels, wherever range analysis proves those exact.

Each operation's own `run` defines its result, and serves for all other cases.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakKeyDictionary

from numpy.typing import NDArray

from fxflow.emulator.pointwise_kernels import PointwiseKernel, get_required_bits
from fxflow.emulator.sums_kernels import FastKernel, build_sums_kernel
from fxflow.ir.netlist.operations import Cast, IntegerOp, IntegerTensor, MatVec
from fxflow.ir.netlist.recurrent import make_step_operation

MAX_TREE_OPERATIONS = 24  # bounds the arguments and the recursion depth of one routine

_Members = tuple[IntegerOp, ...]
# By first member, then by the others and the step count. Operations must remain picklable for
# worker processes, so they cannot hold their kernels.
_kernels: "WeakKeyDictionary[IntegerOp, dict[tuple[_Members, int], FastKernel | None]]"
_kernels = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, kw_only=True)
class _FusedOperation(IntegerOp):
    """A sum and its cast, or a tree of pointwise operations. The last of `members` is the root."""

    members: _Members

    def run(self, *inputs: NDArray) -> NDArray:
        return get_step_function(self, 1)(*inputs)


def get_step_function(operation: IntegerOp, steps: int) -> FastKernel:
    """Return the function for one of `steps` steps of `operation`, which may be fused."""
    if not isinstance(operation, _FusedOperation):
        return make_step_operation(operation, steps).run
    kernel = get_fast_kernel(operation.members, steps)
    assert kernel  # whether a kernel is exact does not depend on `steps`
    return kernel


def is_step_projection(operation: IntegerOp, steps: int) -> bool:
    """Return whether `operation` is a matrix product that widens each of `steps` steps alone."""
    first = operation.members[0] if isinstance(operation, _FusedOperation) else operation
    if not isinstance(first, MatVec) or first.output.size <= first.inputs[0].size:
        return False
    window = first.window
    return window.is_identity and window.taps == 1 and window.positions % steps == 0


@lru_cache(maxsize=8)
def fuse_operations(operations: _Members, requested_names: frozenset[str]) -> list[IntegerOp]:
    """Return equivalent operations. They omit each unrequested tensor that has a single use."""
    use_counts = Counter(x.name for operation in operations for x in operation.inputs)
    groups: dict[str, _Members] = {}  # by the name of the result, in execution order
    for operation in operations:
        members: _Members = (operation,)
        for x in operation.inputs if get_required_bits(operation) else ():
            producers = groups.get(x.name)
            if not producers or use_counts[x.name] > 1 or x.name in requested_names:
                continue
            if get_required_bits(producers[0]):
                is_fused = len(producers + members) <= MAX_TREE_OPERATIONS
            else:
                is_cast = len(producers) == 1 and isinstance(operation, Cast)
                is_fused = is_cast and bool(get_fast_kernel(producers + members))
            if is_fused:
                members = groups.pop(x.name) + members
        groups[operation.name] = members
    return [_make_fused_operation(members) for members in groups.values()]


def get_fast_kernel(members: _Members, steps: int = 1) -> FastKernel | None:
    """Return a kernel for one of `steps` steps of `members`; None if none is exact."""
    kernels, key = _kernels.setdefault(members[0], {}), (members[1:], steps)
    if key not in kernels:
        first, *others = members = tuple(make_step_operation(member, steps) for member in members)
        if get_required_bits(first):
            kernels[key] = PointwiseKernel(members, _list_inputs(members))
        else:
            cast = next((other for other in others if isinstance(other, Cast)), None)
            kernels[key] = build_sums_kernel(first, cast)
    return kernels[key]


def _make_fused_operation(members: _Members) -> IntegerOp:
    root = members[-1]
    if not get_required_bits(members[0]) and not get_fast_kernel(members):
        return root
    inputs = _list_inputs(members)
    return _FusedOperation(layer=root.layer, inputs=inputs, output=root.output, members=members)


def _list_inputs(members: Sequence[IntegerOp]) -> tuple[IntegerTensor, ...]:
    names = {member.name for member in members}
    inputs = {x.name: x for member in members for x in member.inputs if x.name not in names}
    return tuple(inputs.values())
