"""The scheduler: finds the fastest design within a budget, or the smallest for an interval."""

from collections.abc import Iterator, Mapping

from fxflow.hardware.design_space import (
    MAX_STREAM_BITS,
    PortLanes,
    assign_port_lanes,
)
from fxflow.hardware.feasibility import MIN_BRAM_COST, UNCONSTRAINED_BRAM_COST, FeasibilitySearch
from fxflow.hardware.latency_tuning import find_fastest
from fxflow.hardware.schedule import Schedule
from fxflow.hardware.streams import get_lane_bits
from fxflow.hardware.tight_fit import TightFitSearch, compute_excess
from fxflow.hardware.wiring import FoldingConfig
from fxflow.ir.netlist import IntegerTensor, Netlist
from fxflow.support.errors import CheckFailed, InputError
from fxflow.targets.parts import Part

MAX_START_EXCESS = 0.5  # no local search starts from an estimate further above the limits
STARTS_PER_INTERVAL = 16
START_FLIP_FLOP_COSTS = (0.5, 5)  # in LUTs, for a budget that limits flip-flops
START_BRAM_COSTS = (UNCONSTRAINED_BRAM_COST, MIN_BRAM_COST, 120, 400)
TIGHT_FIT_INTERVAL_RATIO = 1.3


def find_schedule(
    netlist: Netlist,
    part: Part,
    budget: Mapping[str, int] | None = None,
    interval: int | None = None,
    input_lanes: PortLanes = None,
    output_lanes: PortLanes = None,
) -> Schedule:
    """Return the smallest schedule that meets `interval`, or else the fastest within `budget`.

    With neither, the budget is a quarter of the part's LUTs and DSPs.
    """
    for tensor, lanes in assign_port_lanes(netlist.inputs, input_lanes):
        _check_lanes(tensor, lanes, "--input-lanes")
    for tensor, lanes in assign_port_lanes(netlist.outputs, output_lanes):
        _check_lanes(tensor, lanes, "--output-lanes")
    search = FeasibilitySearch(
        netlist, part, get_resource_limits(part, budget, interval), (input_lanes, output_lanes)
    )
    try:
        return search.find_smallest(interval) if interval else find_fastest(search)
    except CheckFailed:
        if schedule := _find_tight_fit(search, interval):
            return schedule
        raise


def fits_with_margin(
    netlist: Netlist,
    part: Part,
    budget: Mapping[str, int] | None = None,
    interval: int | None = None,
    output_lanes: PortLanes = None,
) -> bool:
    """Return whether `find_schedule` succeeds within `MARGINS`, without optimizing a schedule."""
    limits = get_resource_limits(part, budget, interval)
    return FeasibilitySearch(netlist, part, limits, (None, output_lanes)).is_feasible(interval)


def get_resource_limits(
    part: Part, budget: Mapping[str, int] | None, interval: int | None
) -> dict[str, int]:
    """Return the limit for each resource: that of `budget`, or else the part's capacity."""
    limits = part.capacity.to_rounded_dict()
    if not budget and not interval:
        budget = {name: limits[name] // 4 for name in ("lut", "dsp")}
    return {name: min(limit, (budget or {}).get(name, limit)) for name, limit in limits.items()}


def _find_tight_fit(search: FeasibilitySearch, interval: int | None) -> Schedule | None:
    """Return a schedule whose reported resources are within the limits, without `MARGINS`."""
    max_interval = interval or search.intervals[-1]
    if max_interval < search.min_interval:
        return None
    bram_costs = sorted({*search.bram_costs, *START_BRAM_COSTS})
    # With the cheapest block RAM, the LUT count is near its lower bound.
    candidates = search.list_candidates_in(
        search.make_uniform_targets(max_interval), search.design_space(bram_costs[0])
    )
    if (
        min(candidate.cost.lut for candidate in candidates)
        > (1 + MAX_START_EXCESS) * search.limits["lut"]
    ):
        return None
    design_spaces = [search.design_space(bram_cost) for bram_cost in bram_costs]
    if search.limits["ff"] < search.part.capacity.ff:
        design_spaces += [
            search.design_space(search.bram_costs[0], flip_flop_cost=cost)
            for cost in START_FLIP_FLOP_COSTS
        ]
    targets = [max_interval]
    for target in reversed(search.intervals):
        if target < targets[-1] / TIGHT_FIT_INTERVAL_RATIO:
            targets.append(target)

    def generate_candidates() -> Iterator[FoldingConfig]:
        for target in targets:
            candidates = [
                candidate
                for design_space in design_spaces
                for candidate in search.list_candidates_in(
                    search.make_uniform_targets(target), design_space
                )
            ]
            candidates.sort(key=lambda candidate: compute_excess(candidate.cost, search.limits))
            unique = {repr(candidate.folding): candidate.folding for candidate in candidates}
            yield from list(unique.values())[:STARTS_PER_INTERVAL]
            if compute_excess(candidates[0].cost, search.limits) > MAX_START_EXCESS:
                return

    design_space = search.design_space(search.bram_costs[0])
    local_search = TightFitSearch(design_space, search.part, search.limits, max_interval)
    return local_search.find_schedule(generate_candidates())


def _check_lanes(tensor: IntegerTensor, lanes: int | None, option: str) -> None:
    max_lanes = MAX_STREAM_BITS // get_lane_bits(tensor.format)
    if lanes is not None and not 1 <= lanes <= max_lanes:
        raise InputError(
            f"{option} {lanes} is out of range: a port has at most {MAX_STREAM_BITS} bits, and each"
            f" lane has {get_lane_bits(tensor.format)}; specify 1 to {max_lanes}"
        )
