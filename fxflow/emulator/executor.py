"""The bit-exact emulator that serves the search, `run` and the golden vectors."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from threading import Lock
from typing import overload

import numpy as np
from numpy.typing import NDArray

from fxflow.emulator.fusion import fuse_operations
from fxflow.emulator.loops import execute_with_state
from fxflow.ir.feedback import StreamState
from fxflow.ir.netlist.netlist import Netlist
from fxflow.ir.netlist.operations import IntegerOp
from fxflow.ir.netlist.recurrent import Delay, History

# Just under the 32 MiB limit of glibc's dynamic M_MMAP_THRESHOLD; see mallopt(3).
MMAP_THRESHOLD_BYTES = 30 << 20
# Results per batch. NumPy computes fewer in less time than compiling a kernel takes (about 20 ms).
MIN_COMPILED_ELEMENTS = 1 << 17

_compilation_lock = Lock()  # so that concurrent batches compile their kernels once


@overload
def run_netlist(
    netlist: Netlist, raw_values: Mapping[str, NDArray], state: StreamState | None = None
) -> dict[str, NDArray]: ...
@overload
def run_netlist(
    netlist: Netlist, raw_values: NDArray, state: StreamState | None = None
) -> NDArray: ...
def run_netlist(
    netlist: Netlist, raw_values: NDArray | Mapping[str, NDArray], state: StreamState | None = None
) -> NDArray | dict[str, NDArray]:
    """Return the raw outputs for one batch of raw inputs.

    Both are mappings by port name, or plain arrays for a netlist with one input and one output.
    The batch continues the stream of `state`, which is updated; by default it starts one.
    """
    names = {port.tensor.name for port in netlist.outputs}
    tensors = execute_operations(
        netlist.operations, _bind_inputs(netlist, raw_values), names, state
    )
    if isinstance(raw_values, Mapping):
        return {port.name: tensors[port.tensor.name] for port in netlist.outputs}
    return tensors[netlist.single_output.name]


def trace_netlist(
    netlist: Netlist, raw_values: NDArray | Mapping[str, NDArray], state: StreamState | None = None
) -> dict[str, NDArray]:
    """Return every tensor's raw values, by tensor name, for inputs as for `run_netlist`."""
    return execute_operations(netlist.operations, _bind_inputs(netlist, raw_values), state=state)


def _bind_inputs(
    netlist: Netlist, raw_values: NDArray | Mapping[str, NDArray]
) -> dict[str, NDArray]:
    if isinstance(raw_values, Mapping):
        return {port.tensor.name: raw_values[port.name] for port in netlist.inputs}
    return {netlist.single_input.name: raw_values}


@cache
def _raise_mmap_threshold() -> None:
    """Allocate and free one large block, after which glibc reuses smaller blocks from its heap.

    Otherwise it unmaps each batch's arrays, and page faults take a quarter of the run time.
    """
    np.empty(MMAP_THRESHOLD_BYTES, np.uint8)


def execute_operations(
    operations: Sequence[IntegerOp],
    raw_values: dict[str, NDArray],
    requested_names: Collection[str] | None = None,
    state: StreamState | None = None,
) -> dict[str, NDArray]:
    """Run `operations` on the tensors in `raw_values`, and add their results to it.

    Limiting the results to `requested_names` allows operations to be fused.
    """
    _raise_mmap_threshold()
    requested_names = {p.name for p in operations} if requested_names is None else requested_names
    sample_count = max(map(len, raw_values.values()))
    if sample_count * sum(p.output.size for p in operations) >= MIN_COMPILED_ELEMENTS:
        with _compilation_lock:
            operations = fuse_operations(tuple(operations), frozenset(requested_names))
    if any(isinstance(operation, Delay | History) for operation in operations):
        state = {} if state is None else state
        return execute_with_state(operations, raw_values, requested_names, state, _execute_in_order)
    return _execute_in_order(operations, raw_values, requested_names)


def _execute_in_order(
    operations: Sequence[IntegerOp],
    raw_values: dict[str, NDArray],
    requested_names: Collection[str],
) -> dict[str, NDArray]:
    use_counts = Counter(tensor.name for p in operations for tensor in p.inputs)
    live = dict(raw_values)
    for operation in operations:
        output, operands = operation.output, [live[tensor.name] for tensor in operation.inputs]
        for tensor in operation.inputs:
            use_counts[tensor.name] -= 1
            if not use_counts[tensor.name]:
                del live[tensor.name]  # so that its memory is reused while it is cached
        live[output.name] = operation.run(*operands)
        if output.name in requested_names:
            raw_values[output.name] = live[output.name].astype(output.dtype, copy=False)
    return raw_values
