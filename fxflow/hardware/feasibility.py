"""Lists the schedules that meet given cycle targets within the resource limits."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

import numpy as np

from fxflow.hardware.adder_graph import AdderGraph
from fxflow.hardware.cost_model import MemoryMapper
from fxflow.hardware.design_space import (
    INFEASIBLE_COST,
    DesignSpace,
    PortLanes,
)
from fxflow.hardware.kernels.adder_graph import AdderGraphKernel
from fxflow.hardware.schedule import Schedule
from fxflow.hardware.tight_fit import MARGINS, estimate_timing_work
from fxflow.hardware.wiring import FoldingConfig
from fxflow.ir.netlist import Netlist
from fxflow.support.errors import CheckFailed
from fxflow.targets.parts import Part, Resources
from fxflow.targets.resources import get_resource_label

DSP_COSTS = (3, 20, 35, 50, 100, 1e6)  # in LUTs; the best one depends on the scarcest resource
MIN_BRAM_COST = 40
UNCONSTRAINED_BRAM_COST = 12
RETRY_BRAM_COSTS = (UNCONSTRAINED_BRAM_COST, 26, MIN_BRAM_COST)
# Carry cells cost this many LUTs each where a design of adders would exhaust them before the LUTs.
SCARCE_CARRY_COST = 2
MAX_CARRY_CELLS_PER_LUT = 0.4
SELECTION_WORK = 3000  # the time to select candidates, per operation, in beats analyzed
# Consecutive intervals that are tried differ by at least these ratios, which bounds their number.
MIN_INTERVAL_RATIO = 1.04
LOOP_TARGET_RATIO = 1.1
ADDER_GRAPH_WORK = 300  # the time to build an adder graph, per LUT, in beats analyzed
FEWER_BITS_REMEDY = ", or quantize to fewer bits"

Targets = Mapping[str, int]


@dataclass(frozen=True)
class _ScheduleCandidate:
    """A folding configuration with a preliminary estimate, without FIFOs or timing analysis."""

    folding: FoldingConfig
    cycles: Targets
    cost: Resources


class FeasibilitySearch:
    """`work_counter` measures the effort so far, independently of the machine."""

    def __init__(
        self,
        netlist: Netlist,
        part: Part,
        limits: dict[str, int],
        lanes: tuple[PortLanes, PortLanes],
    ) -> None:
        self.netlist, self.part, self.limits = netlist, part, limits
        is_carry_scarce = limits["carry"] < MAX_CARRY_CELLS_PER_LUT * limits["lut"]
        carry_cost = SCARCE_CARRY_COST * is_carry_scarce
        self.design_space = cache(
            lambda bram_cost, **options: DesignSpace(
                netlist,
                MemoryMapper(part.family, bram_cost),
                *lanes,
                carry_cost=carry_cost,
                **options,
            )
        )
        luts_per_bram = max(MIN_BRAM_COST, limits["lut"] / max(limits["bram"], 1))
        self.bram_costs = (
            (luts_per_bram, 3 * luts_per_bram, 10 * luts_per_bram, INFEASIBLE_COST)
            if limits["bram"]
            else (INFEASIBLE_COST,)
        )
        self.cycles = self.design_space(self.bram_costs[0]).cycles
        self.min_interval = max(int(cycles.min()) for cycles in self.cycles.values())
        steps = np.unique(np.concatenate(list(self.cycles.values())))
        self.intervals: list[int] = steps[steps >= self.min_interval].tolist()
        self.work_counter = 0
        self._built_graphs: set[AdderGraph] = set()
        self._schedules: dict[object, Schedule] = {}

    def is_feasible(self, interval: int | None) -> bool:
        """Return whether a schedule fits at `interval`, or for None at any interval."""
        if interval is not None and interval < self.min_interval:
            return False
        if interval is not None:
            return bool(self._find_within_interval(interval))
        if any(self.list_feasible(self.make_uniform_targets(self.intervals[-1]))):
            return True
        with suppress(CheckFailed):  # the slowest schedule is not always the smallest
            return bool(self.find_min_interval())
        return False

    def _find_within_interval(self, interval: int) -> Schedule | None:
        """A feedback loop may exceed its estimated cycles, and then needs tighter targets."""
        target = interval
        while True:
            is_too_slow = False
            for schedule, cycles in self.list_feasible(self.make_uniform_targets(target)):
                if schedule.timing.interval <= interval:
                    return schedule
                is_too_slow, slowest = True, max(cycles.values())
            if not is_too_slow or target < self.min_interval:
                return None
            target = int(min(target, slowest) / LOOP_TARGET_RATIO)

    def find_smallest(self, interval: int) -> Schedule:
        if interval < self.min_interval:
            slowest = max(self.cycles, key=lambda name: self.cycles[name].min())
            is_port = all(slowest != operation.name for operation in self.netlist.operations)
            hint = ", or increase its lane count" if is_port else ""
            raise CheckFailed(
                f"no design reaches an interval of {interval:,} cycles: {slowest} needs"
                f" {self.min_interval:,}; request at least that interval{hint}"
            )
        if schedule := self._find_within_interval(interval):
            return schedule
        required = self._describe_shortfall(interval)
        try:
            remedy = f"--interval {self.find_min_interval()[0].timing.interval} fits"
        except CheckFailed:
            remedy = "no interval fits; raise the budget, or choose a larger part"
        raise CheckFailed(f"an interval of {interval:,} cycles needs {required}; {remedy}")

    @cached_property
    def promising_intervals(self) -> list[int]:
        """The intervals from the first at which a preliminary estimate is within the limits."""

        def has_feasible_estimate(interval: int) -> bool:
            return any(
                not self._find_exceeded_limits(candidate.cost)
                for candidate in self.list_candidates(self.make_uniform_targets(interval))
            )

        return self.intervals[bisect_left(self.intervals, True, key=has_feasible_estimate) :]

    def find_min_interval(self) -> tuple[Schedule, Targets, Targets]:
        last_interval = 0
        for interval in self.promising_intervals:
            if interval > MIN_INTERVAL_RATIO * last_interval or interval == self.intervals[-1]:
                last_interval = interval
                if found := next(self.list_feasible(self.make_uniform_targets(interval)), None):
                    return *found, self.make_uniform_targets(interval)
        raise CheckFailed(
            f"nothing fits: the smallest design needs"
            f" {self._describe_shortfall(self.intervals[-1])};"
            f" raise the budget, choose a larger part{FEWER_BITS_REMEDY}"
        )

    def make_uniform_targets(self, interval: int) -> Targets:
        return dict.fromkeys(self.cycles, interval)

    def list_candidates(self, targets: Targets) -> Iterator[_ScheduleCandidate]:
        """Yield the best candidates that meet `targets`, at increasing costs of block RAM."""
        for bram_cost in self.bram_costs:
            candidates = list(self.list_candidates_in(targets, self.design_space(bram_cost)))
            feasible = [
                candidate
                for candidate in candidates
                if not self._find_exceeded_limits(candidate.cost)
            ] or candidates
            yield min(
                feasible, key=lambda candidate: self._compute_utilization_cost(candidate.cost)
            )
            yield (smallest := min(feasible, key=lambda candidate: candidate.cost.lut))
            if smallest.cost.bram < 0.8 * self.limits["bram"]:
                break
        if bram_cost == self.bram_costs[0] and self.limits["bram"]:
            # Block RAM is underused, so mapping shallow memories to it may save LUTs.
            candidates = list(
                self.list_candidates_in(targets, self.design_space(UNCONSTRAINED_BRAM_COST))
            )
            yield min(candidates, key=lambda candidate: candidate.cost.lut)

    def list_candidates_in(
        self, targets: Targets, design_space: DesignSpace
    ) -> Iterator[_ScheduleCandidate]:
        seen = set()
        dsp_limits = sorted({self.limits["dsp"] >> halvings for halvings in (0, 1, 2, 3, 5, 20)})
        for dsp_cost, dsp_limit in product(DSP_COSTS, dsp_limits[:-3:-1]):
            selection, converter_luts = design_space.select_candidates(targets, dsp_cost, dsp_limit)
            if (selected := tuple(selection.items())) in seen:
                continue
            seen.add(selected)
            cycles = {name: candidate.cycles for name, candidate in selection.items()}
            for folding, cost in design_space.allocate_dsps(selected, tuple(dsp_limits)):
                yield _ScheduleCandidate(
                    folding, cycles, replace(cost, lut=cost.lut + converter_luts)
                )

    def _compute_utilization_cost(self, cost: Resources) -> float:
        """Return the sum of squared utilizations, which weights the scarcest resource most."""
        return sum(
            (used / (self.limits[name] + 1)) ** 2 for name, used in cost.to_rounded_dict().items()
        )

    def list_feasible(self, targets: Targets) -> Iterator[tuple[Schedule, Targets]]:
        """Yield the schedules that meet `targets` within the limits, smallest first."""
        self.work_counter += SELECTION_WORK * len(targets)
        for candidate in self.list_candidates(targets):
            if self._find_exceeded_limits(candidate.cost):
                continue
            # The FIFOs may overflow the block RAM. A higher cost returns small memories to LUTs.
            folding = candidate.folding
            for bram_cost in sorted({max(folding.bram_cost, cost) for cost in RETRY_BRAM_COSTS}):
                schedule = self._build_schedule(replace(folding, bram_cost=bram_cost))
                exceeded = self._find_exceeded_limits(schedule.worst_case_resources)
                if not exceeded:
                    yield schedule, candidate.cycles
                if exceeded.keys() != {"bram"}:
                    break

    def _build_schedule(self, folding: FoldingConfig) -> Schedule:
        key = (*folding.folds.values(), repr(replace(folding, folds={})))
        if key not in self._schedules:
            self._schedules[key] = Schedule(self.netlist, self.part, folding)
            self.work_counter += estimate_timing_work(self._schedules[key])
            for instance in self._schedules[key].instances:
                if (
                    isinstance(instance, AdderGraphKernel)
                    and instance.adder_graph not in self._built_graphs
                ):
                    self._built_graphs.add(instance.adder_graph)
                    self.work_counter += ADDER_GRAPH_WORK * instance.adder_graph.luts
        return self._schedules[key]

    def _find_exceeded_limits(self, cost: Resources) -> dict[str, int]:
        """Return the amount, including `MARGINS`, of each resource that exceeds its limit."""
        required = {
            name: int(np.ceil(n * MARGINS[name])) for name, n in cost.to_rounded_dict().items()
        }
        return {name: amount for name, amount in required.items() if amount > self.limits[name]}

    def _describe_shortfall(self, interval: int) -> str:
        def compute_total_excess(cost: Resources) -> float:
            return sum(
                amount / (self.limits[name] + 1)
                for name, amount in self._find_exceeded_limits(cost).items()
            )

        candidate = min(
            self.list_candidates(self.make_uniform_targets(interval)),
            key=lambda candidate: compute_total_excess(candidate.cost),
        )
        # Skip the slow timing analysis for a design that is far above the budget.
        exceeded = (
            self._find_exceeded_limits(candidate.cost)
            if compute_total_excess(candidate.cost) > 2
            else {}
        )
        exceeded = (
            exceeded
            or self._find_exceeded_limits(
                self._build_schedule(candidate.folding).worst_case_resources
            )
            or self._find_exceeded_limits(candidate.cost)
        )
        return " and ".join(
            f"about {amount:,} {get_resource_label(name)}s, where {self.limits[name]:,} are allowed"
            for name, amount in exceeded.items()
        )
