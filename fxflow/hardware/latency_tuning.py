"""Finds the fastest schedule within the resource limits, by tightening cycle targets."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from fxflow.hardware.critical_paths import LatencyModel
from fxflow.hardware.cycle_allocation import CycleAllocator
from fxflow.hardware.feasibility import FeasibilitySearch, Targets
from fxflow.hardware.loops import LoopModel, list_loop_speedups
from fxflow.hardware.schedule import Schedule
from fxflow.hardware.tight_fit import MARGINS
from fxflow.support.errors import CheckFailed
from fxflow.targets.parts import Resources

MIN_IMPROVEMENT = 0.003  # the minimum relative gain that justifies more hardware
SIZE_WEIGHT = 0.03  # halving the LUTs offsets 2% more cycles, as 2 ** 0.03 = 1.02
MOVES_PER_ROUND = 8
MAX_TUNING_WORK = 9_000_000  # in beats analyzed, so that the result is independent of the machine
# Smaller designs are analyzed so quickly that single moves suffice to reduce their latency.
MIN_BALANCED_LUTS = 8000
LOGIC_RESOURCES = ("lut", "ff", "carry")
BALANCING_ROUNDS = 4
SHARE_BACKOFF = 0.85
INITIAL_LOGIC_SHARE = 0.72  # of the limits, for the operations without converters and FIFOs
MIN_UTILIZATION = 0.93  # of the scarcest resource; below it, balancing tries a larger share
MAX_BALANCED_SLOWDOWN = 3  # the slowest operation considered, relative to the minimum interval


def find_fastest(search: FeasibilitySearch) -> Schedule:
    """Minimize latency plus interval: find a start, then spend the remaining resources."""
    starts = list(_list_balanced(search))
    if not starts:
        starts = [search.find_min_interval()]
        search.work_counter = 0
    elif search.work_counter < MAX_TUNING_WORK / 2:
        with suppress(CheckFailed):
            starts.append(search.find_min_interval())
    best, cycles, targets = min(starts, key=lambda start: _compute_objective(start[0]))
    while search.work_counter < MAX_TUNING_WORK:
        # Rank the moves by gain per LUT, then apply each that still fits and improves.
        start, ranked_moves = best, []
        models = search.design_space(search.bram_costs[0]).loop_models
        acyclic = {name: n for name, n in cycles.items() if models.get(name) in (None, LoopModel())}
        for move in chain(
            list_loop_speedups(search.netlist, models, cycles),
            _list_speedups(acyclic, MIN_IMPROVEMENT * _compute_delay(best)),
        ):
            if search.work_counter < MAX_TUNING_WORK and (
                found := _try_improvement(search, best, targets, move)
            ):
                added_luts = max(found[0].resources.lut - best.resources.lut, 0) + 20
                gain = _compute_objective(best) - _compute_objective(found[0])
                ranked_moves.append((gain / added_luts, move))
        for _, move in sorted(ranked_moves, key=lambda ranked: -ranked[0])[:MOVES_PER_ROUND]:
            if found := _try_improvement(search, best, targets, move):
                best, cycles, targets = found
        if best is start:
            break
    return best


def _try_improvement(
    search: FeasibilitySearch, best: Schedule, targets: Targets, move: Targets
) -> tuple[Schedule, Targets, Targets] | None:
    """Return the schedule for the tighter targets of `move`, if it fits and improves enough."""
    tighter = {name: min(target, move.get(name, target)) for name, target in targets.items()}
    feasible = search.list_feasible(tighter) if tighter != targets else ()
    found = min(feasible, key=lambda fit: _compute_objective(fit[0]), default=None)
    if found and _compute_objective(found[0]) <= (1 - MIN_IMPROVEMENT) * _compute_objective(best):
        return *found, tighter
    return None


def _list_balanced(search: FeasibilitySearch) -> Iterator[tuple[Schedule, Targets, Targets]]:
    """Yield schedules whose operations are each as fast as their effect on latency warrants."""
    design_space = search.design_space(search.bram_costs[0])
    has_loop = any(model != LoopModel() for model in design_space.loop_models.values())
    if has_loop or not search.promising_intervals:
        return
    interval = search.promising_intervals[0]
    reference = next(search.list_candidates(search.make_uniform_targets(interval)))
    if reference.cost.lut < MIN_BALANCED_LUTS:
        return
    allocator = CycleAllocator(
        design_space,
        LatencyModel(design_space, reference.folding.folds),
        search.limits["dsp"],
        MAX_BALANCED_SLOWDOWN * interval,
        SIZE_WEIGHT * 2 * interval / reference.cost.lut,
    )
    share, low, high = INITIAL_LOGIC_SHARE, 0.0, np.inf
    for _ in range(BALANCING_ROUNDS):
        limits = {name: share * search.limits[name] for name in LOGIC_RESOURCES}
        if not (targets := allocator.allocate_cycles(limits | {"dsp": search.limits["dsp"]})):
            return
        feasible = search.list_feasible(targets)
        if found := min(feasible, key=lambda x: _compute_objective(x[0]), default=None):
            yield *found, targets
            utilization = _compute_logic_utilization(search, found[0].worst_case_resources)
            if utilization > MIN_UTILIZATION or search.work_counter > MAX_TUNING_WORK:
                return
            low, share = share, share / utilization
        else:
            high, share = share, share * SHARE_BACKOFF
        share = share if low < share < high else (low + high) / 2


def _compute_logic_utilization(search: FeasibilitySearch, cost: Resources) -> float:
    return max(
        getattr(cost, name) * MARGINS[name] / (search.limits[name] + 1) for name in LOGIC_RESOURCES
    )


def _compute_objective(schedule: Schedule) -> float:
    """Return the delay, weighted by the LUT count to break near-ties."""
    return _compute_delay(schedule) * schedule.resources.lut**SIZE_WEIGHT


def _list_speedups(cycles: Targets, min_cycles: float) -> Iterator[Targets]:
    """Yield tighter targets for one operation, or for it and all later ones.

    The last operations come first, because they contribute most to the latency.
    """
    names = list(cycles)
    for i in reversed(range(len(names))):
        if (current_cycles := cycles[names[i]]) > max(min_cycles, 1):
            yield {names[i]: current_cycles - 1}
            yield dict.fromkeys(names[i:], current_cycles // 2)


def _compute_delay(schedule: Schedule) -> int:
    return schedule.timing.latency + schedule.timing.interval
