"""The schedule: the dataflow graph of kernel instances that both back ends emit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fxflow.hardware.cost_model import BRAM_READ_PS, MemoryMapper, MemoryMapping
from fxflow.hardware.cost_terms import apply_coefficients
from fxflow.hardware.fifo_sizing import Timing, solve_timing
from fxflow.hardware.handshake_simulation import simulate_latency
from fxflow.hardware.kernels import KernelInstance
from fxflow.hardware.loops import list_feedback_streams
from fxflow.hardware.streams import Stream
from fxflow.hardware.wiring import FoldingConfig, connect_instances
from fxflow.ir.netlist import IntegerTensor, Netlist
from fxflow.support.display import NotebookReprMixin
from fxflow.targets.parts import Part, Resources

# ABC9 adds either all of `estimate_timing_driven_luts` or none, depending on the delay of other
# paths. The estimate is the midpoint.
TIMING_DRIVEN_PROBABILITY = 0.5
MAX_SIMULATED_UPDATES = 2_000_000  # cycles times kernel instances: under a second
WEIGHT_LOADER_COST = Resources(lut=90, ff=70)  # fx_weight_loader, from Yosys for a 7-series part


@dataclass(frozen=True)
class SchedulePort:
    """The AXI-Stream port for the model's input or output `name`.

    The kernel instance `instance` connects it to `stream`, which may be padded beyond `tensor`.
    """

    name: str
    tensor: IntegerTensor
    instance: str
    stream: Stream


@dataclass(frozen=True, eq=False)
class Schedule(NotebookReprMixin):
    """Kernel instances in topological order, with their FIFOs. Resources are estimates."""

    netlist: Netlist
    part: Part
    folding: FoldingConfig

    @property
    def memory_mapper(self) -> MemoryMapper:
        return MemoryMapper(self.part.family, self.folding.bram_cost)

    @cached_property
    def instances(self) -> tuple[KernelInstance, ...]:
        return connect_instances(self.netlist, self.folding, self.memory_mapper)

    @property
    def has_loadable_weights(self) -> bool:
        return any(operation.is_loadable for operation in self.netlist.operations)

    @cached_property
    def timing(self) -> Timing:
        return solve_timing(self.instances)

    @cached_property
    def latency(self) -> int:
        """The latency to report: simulated where that is possible and quick, or else `timing`'s."""
        is_quick = self.timing.latency * len(self.instances) <= MAX_SIMULATED_UPDATES
        if is_quick and not list_feedback_streams(self.instances):
            return simulate_latency(self.instances, self.timing)
        return self.timing.latency

    @property
    def streams(self) -> list[Stream]:
        return [stream for instance in self.instances for stream in instance.outputs]

    @property
    def inputs(self) -> list[SchedulePort]:
        sources = (instance for instance in self.instances if not instance.inputs)
        return [
            SchedulePort(port.name, port.tensor, instance.name, instance.output)
            for port, instance in zip(self.netlist.inputs, sources, strict=True)
        ]

    @property
    def outputs(self) -> list[SchedulePort]:
        sinks = (instance for instance in self.instances if not instance.outputs)
        return [
            SchedulePort(port.name, port.tensor, instance.name, instance.input)
            for port, instance in zip(self.netlist.outputs, sinks, strict=True)
        ]

    def map_fifo(self, stream: Stream) -> MemoryMapping:
        return self.memory_mapper.map_fifo(stream.bits, self.timing.fifo_depths[stream.name])

    def estimate_instance_cost(self, instance: KernelInstance) -> Resources:
        """Estimate `instance` and its output FIFOs, in the LUTs of the part's family."""
        return sum(
            (
                apply_coefficients(cost, kernel, self.part.family)
                for kernel, cost in self.itemize_instance_cost(instance).items()
            ),
            Resources(),
        )

    def itemize_instance_cost(self, instance: KernelInstance) -> dict[str, Resources]:
        """Return the components of `estimate_instance_cost`, before the family's coefficients."""
        luts = instance.estimate_timing_driven_luts(self._critical_path_ps) * (
            TIMING_DRIVEN_PROBABILITY - self.part.family.always_timing_driven
        )
        return self._costs[instance.name] | {"timing_driven": Resources(lut=luts)}

    def _estimate_fifo(self, stream: Stream) -> Resources:
        segment = self.timing.segments.get(stream.name)
        if segment is None:
            return self.map_fifo(stream).cost
        if self.timing.fifo_depths[stream.name] == 2:  # two registers in series
            return segment.estimate_cost() + self.memory_mapper.map_fifo(stream.bits, 1).cost * 2
        return segment.estimate_cost() + self.map_fifo(stream).cost

    @cached_property
    def _costs(self) -> dict[str, dict[str, Resources]]:
        return {
            instance.name: {
                instance.kernel: instance.estimate_cost(),
                "fifo": sum((self._estimate_fifo(y) for y in instance.outputs), Resources()),
            }
            for instance in self.instances
        }

    @cached_property
    def _critical_path_ps(self) -> int:
        """A lower bound on the critical-path delay. ABC9 adds no LUTs to speed up shorter paths."""
        if self.part.family.always_timing_driven or not any(
            cost.bram for costs in self._costs.values() for cost in costs.values()
        ):
            return 0
        return max(
            BRAM_READ_PS, *(instance.estimate_critical_path_ps() for instance in self.instances)
        )

    @cached_property
    def resources(self) -> Resources:
        loader = WEIGHT_LOADER_COST if self.has_loadable_weights else Resources()
        return sum((self.estimate_instance_cost(instance) for instance in self.instances), loader)

    @cached_property
    def worst_case_resources(self) -> Resources:
        """The estimate for budget checks: with all timing-driven LUTs and the family's margin."""
        luts = (1 - TIMING_DRIVEN_PROBABILITY) * sum(
            instance.estimate_timing_driven_luts(self._critical_path_ps)
            for instance in self.instances
        )
        family = self.part.family
        luts *= family.get_lut_coefficient("timing_driven")
        return self.resources + Resources(lut=luts + family.lut_margin * self.resources.lut)

    def summarize_layers(self) -> list[dict[str, Any]]:
        """Return the cycles and the resources of each layer."""
        groups: dict[str, list[KernelInstance]] = {}
        for instance in self.instances:
            groups.setdefault(instance.layer, []).append(instance)
        return [
            {
                "layer": layer,
                "method": "; ".join(
                    dict.fromkeys(
                        instance.description for instance in group if instance.description
                    )
                ),
                "cycles": max(instance.cycles for instance in group),
                **sum(
                    (self.estimate_instance_cost(instance) for instance in group), Resources()
                ).to_rounded_dict(),
            }
            for layer, group in groups.items()
        ]

    def __str__(self) -> str:
        return "\n".join(
            f"{instance.name} = {instance.kernel}({', '.join(x.name for x in instance.inputs)}):"
            f" {instance.cycles} cycles"
            + "".join(
                f", {y.lanes} lanes into depth {self.timing.fifo_depths[y.name]}"
                for y in instance.outputs
            )
            for instance in self.instances
        )
