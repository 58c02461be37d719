"""Emulates a netlist on the calibration samples while its layers are still being quantized."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fxflow.emulator.executor import execute_operations
from fxflow.fixed_point import quantize_values
from fxflow.ir.feedback import StreamState, find_reachable, reverse_edges
from fxflow.ir.netlist import IntegerOp
from fxflow.support.threads import map_in_threads


@dataclass
class PartialEmulator:
    """The live tensors of all calibration samples, and the operations that have not run yet.

    `float_states` has the float network's tensor for each delay.
    """

    raw_values: dict[str, NDArray]
    batch_size: int
    max_threads: int | None
    float_states: Mapping[str, NDArray]
    pending: list[IntegerOp] = field(default_factory=list)

    def compute_tensor(self, name: str, live_names: set[str]) -> NDArray:
        """Return the raw values of the tensor `name`, and keep only those in `live_names`.

        A loop cannot run until its last layer is quantized. Until then, its delays output the float
        network's states, rounded to their formats (teacher forcing).
        """
        edges = {op.name: [x.name for x in op.inputs] for op in self.pending}
        consumers = reverse_edges(edges)
        blocked = find_reachable(consumers, consumers.keys() - edges.keys() - {*self.raw_values})
        deferred = [op for op in self.pending if op.name in blocked]
        self._run_operations(
            [op for op in self.pending if op.name not in blocked],
            live_names | {x.name for op in deferred for x in op.inputs},
        )
        self.pending = deferred
        if name in self.raw_values:
            return self.raw_values[name]
        required = find_reachable(edges | dict.fromkeys(self.float_states, ()), [name])
        operations = [op for op in deferred if op.name in required]
        states = {
            op.name: quantize_values(self.float_states[op.name], op.output.format)
            for op in operations
            if op.name in self.float_states
        }
        operations = [op for op in operations if op.name not in states]
        return execute_operations(operations, self.raw_values | states, [name])[name]

    def _run_operations(self, operations: list[IntegerOp], live_names: set[str]) -> None:
        sample_count = len(next(iter(self.raw_values.values())))
        results, state = {}, StreamState()
        for operation in operations:
            if operation.name in live_names:
                dtype = np.min_scalar_type(-operation.output.max_magnitude - 1)
                results[operation.name] = np.empty((sample_count, operation.output.size), dtype)

        def run_batch(start: int) -> None:
            rows = slice(start, start + self.batch_size)
            batch = {name: values[rows] for name, values in self.raw_values.items()}
            outputs = execute_operations(operations, batch, results, state)
            for name, values in results.items():
                values[rows] = outputs[name]

        list(map_in_threads(run_batch, range(0, sample_count, self.batch_size), self.max_threads))
        retained = {name: values for name, values in self.raw_values.items() if name in live_names}
        self.raw_values = retained | results
