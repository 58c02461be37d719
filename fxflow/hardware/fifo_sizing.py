"""Static timing of every stream transfer, and the FIFO depths that follow from it.

A forward pass schedules each step as soon as possible (ASAP), assuming unbounded FIFOs. A backward
pass then delays each producer as late as possible (ALAP) for its consumers, which minimizes FIFO
occupancy. The result is one valid execution with those depths. The hardware transfers whenever it
can, so it is never later than a valid execution: it meets these times and cannot deadlock.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fxflow.hardware.feedback_timing import FeedbackSolver, PeriodTooShortError
from fxflow.hardware.free_running import FreeRunningSegment, fuse_segments
from fxflow.hardware.kernels import KernelInstance
from fxflow.hardware.kernels.stream_utilities import DownsizerKernel, ForkKernel

INFINITE_CYCLES = 1 << 60
RAM_FIFO_LATENCY = 2  # without an output register
CREDIT_RETURN_CYCLES = 2  # from the read of a group's last beat to the reuse of its credit
DEEP_MAX_READY_CHAIN = 3  # replaces the family's `max_ready_chain` in a deeply pipelined core


@dataclass(frozen=True)
class Timing:
    """`fifo_depths` is indexed by stream name. A depth of 0 is a wire, and 1 a register.

    `segments` has each free-running segment by the name of its output stream. The FIFOs of
    `registered_streams` have an output register. Those of `delayed_streams` release a beat in the
    cycle after its transfer, so that their consumer's `ready` ends at a register.
    """

    fifo_depths: dict[str, int]
    latency: int
    interval: int
    segments: dict[str, FreeRunningSegment]
    registered_streams: frozenset[str]
    delayed_streams: frozenset[str]

    @property
    def gated_streams(self) -> dict[str, str]:
        """The name of each segment's output stream, by the name of its input stream."""
        return {segment.input.name: name for name, segment in self.segments.items()}


class _TransferSteps:
    """The steps of an instance that transfer a beat.

    The cycle of a step is its index plus its stall offset: the stall cycles that precede it.
    """

    def __init__(self, instance: KernelInstance) -> None:
        self.instance, self.cycles = instance, instance.cycles
        ports = [instance.get_read_steps(port) for port in range(len(instance.inputs))]
        ports += [instance.get_write_steps()] if instance.outputs else []
        is_transfer = np.zeros(self.cycles, bool)
        for steps in ports:
            is_transfer[steps] = True
        self.index = np.flatnonzero(is_transfer)
        transfer_count = len(self.index)
        self.port_indices = [
            slice(None) if len(p) == transfer_count else self.index.searchsorted(p) for p in ports
        ]

    def get_transfer_cycles(self, offsets: NDArray, port: int) -> NDArray:
        return offsets[self.port_indices[port]] + self.index[self.port_indices[port]]

    def schedule_asap(self, offsets: NDArray, period: int | None) -> NDArray:
        offsets = np.maximum.accumulate(offsets)
        return (
            offsets if period is None else np.maximum(offsets, offsets[-1] + self.cycles - period)
        )

    def schedule_alap(self, offsets: NDArray, period: int | None) -> NDArray:
        offsets = np.minimum.accumulate(offsets[::-1])[::-1]
        return offsets if period is None else np.minimum(offsets, offsets[0] - self.cycles + period)

    def apply_bound(self, offsets: NDArray, port: int, times: NDArray, combine: np.ufunc) -> None:
        offsets[self.port_indices[port]] = combine(
            offsets[self.port_indices[port]], times - self.index[self.port_indices[port]]
        )


class _FifoSizes:
    """The FIFOs that the executions analyzed so far require. They only grow.

    The FIFO of a free-running segment is sized in credits, which also cover the beats in the
    segment's pipeline. Its entry in `depths` only bounds the execution that they are counted in.
    """

    def __init__(self, instances: Sequence[KernelInstance]) -> None:
        self.memory_mapper = instances[0].memory_mapper
        self.streams = [stream for instance in instances for stream in instance.outputs]
        self.segments = {i.output.name: i for i in instances if isinstance(i, FreeRunningSegment)}
        self.depths = {y.name: 2 * (y.name in self.segments) for y in self.streams}
        self.credit_depths = {
            name: max(s.group_output_beats, 2) for name, s in self.segments.items()
        }
        self.registered_streams: set[str] = set()
        # A downsizer's narrow side may be far from its wide FIFO. It reads at most every other
        # cycle, so the FIFO has a cycle to spare.
        self._downsized_streams = [
            instance.input.name
            for instance in instances
            if isinstance(instance, DownsizerKernel) and self.memory_mapper.family.deep_pipelining
        ]

    def get_delayed_streams(self) -> frozenset[str]:
        return frozenset(name for name in self._downsized_streams if self.depths[name] >= 2)

    def get_latencies(self) -> dict[str, int]:
        return {
            name: min(depth, RAM_FIFO_LATENCY) + (name in self.registered_streams)
            for name, depth in self.depths.items()
        }

    def reserve_credits(
        self, segment: FreeRunningSegment, issues: NDArray, reads: NDArray, period: int | None
    ) -> None:
        """Provide credits for inputs in the cycles `issues`, if outputs are read in `reads`."""
        name, beats = segment.output.name, segment.group_output_beats
        returns = reads[beats - 1 :: beats] + CREDIT_RETURN_CYCLES
        count = _compute_max_occupancy(issues[:: segment.group_input_beats], returns, period)
        self.credit_depths[name] = max(self.credit_depths[name], count * beats)

    def register_bram_outputs(self) -> None:
        depths = self.depths | self.credit_depths
        self.registered_streams.update(
            y.name
            for y in self.streams
            if self.memory_mapper.map_fifo(y.bits, depths[y.name]).bram_depth
        )


def solve_timing(instances: Sequence[KernelInstance]) -> Timing:
    """Return the FIFO depths at which `instances` reach their minimum latency and interval."""
    wires = {stream.name: 0 for instance in instances for stream in instance.outputs}
    is_deep = instances[0].memory_mapper.family.deep_pipelining
    if is_deep:
        instances = fuse_segments(instances)
    steps = [_TransferSteps(instance) for instance in instances]
    interval = max(step.cycles for step in steps)
    feedback, fifos = FeedbackSolver(instances), _FifoSizes(instances)
    fifos.depths |= feedback.get_min_depths()
    if any(isinstance(instance, ForkKernel) for instance in instances):
        # A stalled pipeline stores fewer beats than a running one. Assuming none prevents deadlock.
        _size_fifos(steps, feedback, fifos, None, pipelined=False)
    while True:
        # A FIFO adds latency, so iterate until no stream's latency changes.
        previous_latencies = fifos.get_latencies()
        try:
            _size_fifos(steps, feedback, fifos, interval)
        except PeriodTooShortError as error:
            interval = error.min_period
            continue
        latency = _size_fifos(steps, feedback, fifos, None)
        _cut_ready_chains(instances, fifos.depths)
        if is_deep:
            fifos.register_bram_outputs()
        if fifos.get_latencies() == previous_latencies:
            depths = wires | fifos.depths | fifos.credit_depths
            registered, delayed = frozenset(fifos.registered_streams), fifos.get_delayed_streams()
            return Timing(depths, latency, interval, fifos.segments, registered, delayed)


def _size_fifos(
    instances: Sequence[_TransferSteps],
    feedback: FeedbackSolver,
    fifos: _FifoSizes,
    period: int | None,
    pipelined: bool = True,
) -> int:
    """Enlarge `fifos` for one sample, or for one every `period` cycles. Return the latency."""
    depths, delayed_streams = fifos.depths, fifos.get_delayed_streams()
    fifo_latencies = {name: latency * pipelined for name, latency in fifos.get_latencies().items()}
    steps_by_instance = {steps.instance: steps for steps in instances}
    asap_offsets: dict[KernelInstance, NDArray] = {}

    def run_forward(
        members: Sequence[KernelInstance], assumed: Mapping[str, NDArray], period: int | None
    ) -> dict[str, NDArray]:
        writes = dict(assumed)
        for instance in members:
            steps = steps_by_instance[instance]
            offsets = np.zeros(len(steps.index), np.int64)
            for port, x in enumerate(instance.inputs):
                steps.apply_bound(
                    offsets, port, writes[x.name] + fifo_latencies[x.name], np.maximum
                )
            offsets = asap_offsets[instance] = steps.schedule_asap(offsets, period)
            for y in instance.outputs:
                writes[y.name] = (
                    steps.get_transfer_cycles(offsets, -1) + instance.latency * pipelined
                )
        return writes

    writes = feedback.solve_arrivals(run_forward, period, fifo_latencies)
    all_offsets = [asap_offsets[steps.instance] for steps in instances]
    last_output_cycle = max(
        int(steps.get_transfer_cycles(offsets, 0)[-1])
        for steps, offsets in zip(instances, all_offsets, strict=True)
        if not steps.instance.outputs
    )
    latency = last_output_cycle + 1  # every input starts in cycle 0, and both cycles count

    # A state kernel follows its feedback in the backward pass, so its earliest reads are deadlines.
    read_cycles = {
        name: feedback.get_deadlines(
            name,
            steps_by_instance[kernel].get_transfer_cycles(asap_offsets[kernel], -1),
            writes[name] + fifo_latencies[name],
            period,
        )
        for name, kernel in feedback.kernels.items()
    }
    for steps, offsets in zip(instances[::-1], all_offsets[::-1], strict=True):
        instance = steps.instance
        if instance.outputs:
            delay, deadline = instance.latency * pipelined, np.full(len(offsets), INFINITE_CYCLES)
            for stream in instance.outputs:
                steps.apply_bound(
                    deadline,
                    -1,
                    read_cycles[stream.name] - fifo_latencies[stream.name] - delay,
                    np.minimum,
                )
            write_cycles = (
                steps.get_transfer_cycles(steps.schedule_alap(deadline, period), -1) + delay
            )
            for stream in instance.outputs:
                times = read_cycles.pop(stream.name) + (stream.name in delayed_streams)
                depths[stream.name] = max(
                    depths[stream.name], _compute_max_occupancy(write_cycles, times, period)
                )
                steps.apply_bound(
                    offsets,
                    -1,
                    _compute_ready_cycles(times, depths[stream.name], period) - delay,
                    np.maximum,
                )
            offsets = steps.schedule_asap(offsets, period)
            if isinstance(instance, FreeRunningSegment):
                fifos.reserve_credits(
                    instance, steps.get_transfer_cycles(offsets, 0), times, period
                )
        for port, stream in enumerate(instance.inputs):
            read_cycles[stream.name] = steps.get_transfer_cycles(offsets, port)
    for name in feedback.kernels:
        stored = feedback.list_stored_beats(name, writes[name], period)
        depths[name] = max(depths[name], _compute_max_occupancy(stored, read_cycles[name], period))
    return latency


def _compute_max_occupancy(write_cycles: NDArray, read_cycles: NDArray, period: int | None) -> int:
    """Return the maximum number of beats that have been written and not yet read."""
    samples = 0 if period is None else (write_cycles - read_cycles[0]) // period
    read_counts = samples * len(read_cycles) + read_cycles.searchsorted(
        write_cycles - samples * (period or 0), "right"
    )
    return int((np.arange(1, len(write_cycles) + 1) - read_counts).max())


def _compute_ready_cycles(read_cycles: NDArray, depth: int, period: int | None) -> NDArray:
    """Return the first cycle at which a FIFO of `depth` can accept each beat."""
    if depth == 0:
        return read_cycles
    samples, freeing_beats = np.divmod(np.arange(len(read_cycles)) - depth, len(read_cycles))
    return (
        read_cycles[freeing_beats] + samples * period
        if period
        else np.where(samples < 0, 0, read_cycles[freeing_beats])
    )


def _cut_ready_chains(instances: Sequence[KernelInstance], depths: dict[str, int]) -> None:
    """Limit the combinational paths of `ready` by a FIFO on the narrowest stream of each.

    An instance with more cycles than beats on a stream has extra control logic, and counts twice.
    """
    family = instances[0].memory_mapper.family
    max_length = DEEP_MAX_READY_CHAIN if family.deep_pipelining else family.max_ready_chain
    chains: dict[str, list[tuple[int, str]]] = {}
    for instance in instances[::-1]:
        unregistered = [stream for stream in instance.outputs if depths[stream.name] < 2]
        is_pass_through = instance.cycles == min(
            stream.beats for stream in instance.inputs + instance.outputs
        )
        chain: list[tuple[int, str]] = []
        for stream in unregistered:
            path = chains[stream.name] + [(stream.bits, stream.name)] * (
                1 if is_pass_through else 2
            )
            if len(path) > max_length:
                narrowest = min(path[len(path) // 3 :])
                depths[narrowest[1]] = max(depths[narrowest[1]], 2)
                path = path[len(path) - path[::-1].index(narrowest) :]
            chain = max(chain, path, key=len)
        chains.update({stream.name: chain for stream in instance.inputs})
