"""The exact latency of a schedule, from a cycle-by-cycle simulation of `valid` and `ready`.

The static timing assumes that a beat takes a fixed time through a pipeline. But a stall also holds
the bubbles in a pipeline, so a beat that has to wait for another branch delays those behind it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from fxflow.hardware.fifo_sizing import Timing
from fxflow.hardware.free_running import FreeRunningSegment
from fxflow.hardware.kernels import KernelInstance
from fxflow.hardware.kernels.stream_utilities import ForkKernel

# From the reset to the first input beat, as in `cosim`. Padding and states flow in the meantime.
IDLE_CYCLES = 1


@dataclass(slots=True, eq=False)
class _Channel:
    valid: bool = False
    ready: bool = True


# The channels that a step reads, and whether it writes a beat.
_Step = tuple[list[_Channel], bool]


class _Pipeline:
    """`latency` registers with a common enable, that execute `steps` in order."""

    def __init__(
        self, inputs: list[_Channel], output: _Channel, latency: int, steps: Iterator[_Step]
    ) -> None:
        self.inputs, self.output, self.steps = inputs, output, steps
        self.step, self.valid_bits, self.first_bit = next(steps, None), 0, 1 << latency - 1

    def advance_cycle(self) -> None:
        for channel in self.inputs:
            channel.ready = False
        if self.output.valid and not self.output.ready:
            return
        self.valid_bits >>= 1
        if self.step:
            sources, is_write = self.step
            for channel in sources:
                if not channel.valid:
                    break
            else:
                for channel in sources:
                    channel.ready = True
                self.valid_bits |= self.first_bit * is_write
                self.step = next(self.steps, None)
        self.output.valid = bool(self.valid_bits & 1)


@dataclass(slots=True)
class _Fifo:
    """A RAM of `depth` beats, and its read register."""

    input: _Channel
    output: _Channel
    depth: int
    level: int = 0

    def advance_cycle(self) -> None:
        self.input.ready = self.level < self.depth
        if self.output.ready or not self.output.valid:
            self.output.valid = self.level > 0
            self.level -= self.output.valid
        self.level += self.input.ready and self.input.valid


class _Fork:
    def __init__(self, input: _Channel, outputs: list[_Channel]) -> None:
        self.input, self.outputs, self.pending = input, outputs, outputs

    def propagate_valid(self) -> None:
        for channel in self.outputs:
            channel.valid = self.input.valid and channel in self.pending

    def advance_cycle(self) -> None:
        stalled = [channel for channel in self.pending if not channel.ready]
        self.input.ready = not stalled
        if self.input.valid:
            self.pending = stalled or self.outputs


@dataclass(slots=True)
class _DelayedRelease:
    """Releases a beat of the FIFO at `input` in the cycle after its transfer."""

    input: _Channel
    output: _Channel
    was_read: bool = False

    def propagate_valid(self) -> None:
        self.output.valid = self.input.valid and not self.was_read

    def advance_cycle(self) -> None:
        self.input.ready, self.was_read = self.was_read, self.output.valid and self.output.ready


@dataclass(slots=True)
class _CreditGate:
    """The input of `segment`, which is open while fewer than `credit_count` groups are in it."""

    input: _Channel
    output: _Channel
    segment: FreeRunningSegment
    credit_count: int
    issued_beats: int = 0
    returned_beats: int = 0

    def propagate_valid(self) -> None:
        group_count = self.issued_beats // self.segment.group_input_beats
        group_count -= self.returned_beats // self.segment.group_output_beats
        self.output.valid = self.input.valid and group_count < self.credit_count

    def advance_cycle(self) -> None:
        self.input.ready = self.output.valid and self.output.ready
        self.issued_beats += self.input.ready


@dataclass(slots=True)
class _CreditReturn:
    """Reports each transfer on `channel` to `gate`, through one register."""

    channel: _Channel
    gate: _CreditGate
    was_read: bool = False

    def advance_cycle(self) -> None:
        self.gate.returned_beats += self.was_read
        self.was_read = self.channel.valid and self.channel.ready


class _Circuit:
    """`nodes` are in topological order. `remaining_beats` has the channel of each output port."""

    def __init__(self, instances: Sequence[KernelInstance], timing: Timing) -> None:
        self.timing, self.gated_streams = timing, timing.gated_streams
        self.nodes: list[
            _Pipeline | _Fifo | _Fork | _DelayedRelease | _CreditGate | _CreditReturn
        ] = []
        self.remaining_beats: dict[_Channel, int] = {}
        self.gates: dict[str, _CreditGate] = {}  # by the segment's output stream
        channels: dict[str, _Channel] = {}  # by stream, at its consumer
        for instance in instances:
            inputs = [channels[x.name] for x in instance.inputs]
            outputs = [_Channel() for _ in instance.outputs]
            if not outputs:
                self.remaining_beats[inputs[0]] = instance.input.beats
            elif isinstance(instance, ForkKernel):
                self.nodes.append(_Fork(inputs[0], outputs))
            elif instance.latency:
                steps = _iterate_steps(instance, inputs)
                self.nodes.append(_Pipeline(inputs, outputs[0], instance.latency, steps))
            else:
                outputs = inputs  # only wiring
            for y, channel in zip(instance.outputs, outputs, strict=True):
                channels[y.name] = self._connect_stream(y.name, channel)

    def _connect_stream(self, name: str, channel: _Channel) -> _Channel:
        """Append the nodes of `stream_fifo.sv.j2` after `channel`; return their last channel."""
        timing, depth = self.timing, self.timing.fifo_depths[name]
        if depth > 1:
            self.nodes.append(_Fifo(channel, channel := _Channel(), depth))
        if depth == 1 or name in timing.registered_streams:
            steps = repeat(([channel], True))
            self.nodes.append(_Pipeline([channel], channel := _Channel(), 1, steps))
        if name in self.gates:
            self.nodes.append(_CreditReturn(channel, self.gates[name]))
        if output_name := self.gated_streams.get(name):
            segment = timing.segments[output_name]
            credit_count = timing.fifo_depths[output_name] // segment.group_output_beats
            gate = _CreditGate(channel, channel := _Channel(), segment, credit_count)
            self.gates[output_name] = gate
            self.nodes.append(gate)
        elif name in timing.delayed_streams:
            self.nodes.append(_DelayedRelease(channel, channel := _Channel()))
        return channel


def simulate_latency(instances: Sequence[KernelInstance], timing: Timing) -> int:
    """Return the cycles of one sample, for `instances` without feedback."""
    circuit = _Circuit(instances, timing)
    nodes, remaining_beats = circuit.nodes, circuit.remaining_beats
    combinational = [x for x in nodes if isinstance(x, _Fork | _DelayedRelease | _CreditGate)]
    # Consumers go first, so each node sees this cycle's `ready` and sets the next cycle's `valid`.
    updates = [node.advance_cycle for node in reversed(nodes)]
    cycle_count = 0
    while any(remaining_beats.values()):
        for node in combinational:
            node.propagate_valid()
        for channel in remaining_beats:
            remaining_beats[channel] -= channel.valid
        for update in updates:
            update()
        cycle_count += 1
    return cycle_count - IDLE_CYCLES


def _iterate_steps(instance: KernelInstance, inputs: list[_Channel]) -> Iterator[_Step]:
    """Yield the steps of one sample."""
    ports = [instance.get_write_steps(), *map(instance.get_read_steps, range(len(inputs)))]
    masks = np.zeros(instance.cycles, np.int64)
    for bit, steps in enumerate(ports):
        masks[steps] |= 1 << bit
    steps_by_mask = [
        ([channel for bit, channel in enumerate(inputs, 1) if mask >> bit & 1], bool(mask & 1))
        for mask in range(1 << len(ports))
    ]
    idle_masks = [] if inputs else [0] * IDLE_CYCLES
    return map(steps_by_mask.__getitem__, idle_masks + masks.tolist())
