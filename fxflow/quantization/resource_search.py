"""Finds the most accurate design that the scheduler can fit into a part or a resource budget.

The cost model only orders the allocations. Whether one fits is decided by scheduling its netlist.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt

from fxflow.design.constraints import ScheduleConstraints
from fxflow.design.summary import HardwareEstimate, TargetRecord
from fxflow.hardware.cost_model import NOMINAL_INTERVAL
from fxflow.hardware.feasibility import FEWER_BITS_REMEDY
from fxflow.hardware.schedule import Schedule
from fxflow.hardware.search import find_schedule, fits_with_margin
from fxflow.ir.netlist import Netlist
from fxflow.quantization.bit_allocation import BitAllocator
from fxflow.quantization.constraint import (
    DEFAULT_MAX_DROP,
    DEFAULT_MIN_SNR,
    AccuracyConstraint,
    Metric,
)
from fxflow.quantization.cost_model import compute_throughput_scale
from fxflow.quantization.search import (
    MAX_STEP_RATIO,
    MIN_STEP_RATIO,
    SWEEP_FACTORS,
    Candidate,
    Trial,
    WidthSearch,
)
from fxflow.quantization.second_order_pruning import ChannelCount
from fxflow.support.errors import CheckFailed
from fxflow.support.progress import show_status
from fxflow.targets.parts import DEFAULT_PART, PartLike, PartReference, find_part
from fxflow.targets.resources import parse_budget

# Accuracy counts as saturated at this fraction of the constraint: by default 0.06 points or 48 dB.
# No test set of under 50,000 samples resolves that, and more bits would only slow the design.
SATURATION_FACTOR = 1 / 8
# Error curves predict the ratio of two nearby designs' errors to within about a factor of two. So
# the designs within that factor of the best prediction are evaluated, up to this number.
MAX_PREDICTION_ERROR, MAX_FINALISTS = 2.0, 4
MAX_SWEEP_COST_RATIO = 2.0  # a folding's parallelism is mostly within a factor of two of the ideal
MEMORY_BOUND_SLOWDOWN = 100  # at this multiple of the assumed interval, weight memory dominates


@dataclass(frozen=True)
class HardwareTarget:
    """The options of `quantize` that limit the hardware; they mean the same as for `emit-rtl`."""

    part: PartReference = DEFAULT_PART
    budget: dict[str, int] | None = None
    interval: int | None = None
    output_lanes: int | None = None

    @classmethod
    def from_options(
        cls, part: PartLike | None, budget: str | Mapping[str, int] | None, interval: int | None
    ) -> "HardwareTarget | None":
        """Validate the options. Return None if none is given."""
        if part is None and budget is None and interval is None:
            return None
        reference = find_part(DEFAULT_PART if part is None else part).reference
        ScheduleConstraints(reference, interval=interval).validate_ranges()
        budget = format_budget(budget) if isinstance(budget, Mapping) else budget
        return cls(reference, None if budget is None else parse_budget(budget), interval)

    def to_record(self) -> TargetRecord:
        return TargetRecord(part=self.part, budget=self.budget, interval=self.interval)

    def with_capacity_budget(self) -> "HardwareTarget":
        """Return this target with the part's capacity as its budget."""
        return replace(self, budget=find_part(self.part).capacity.to_rounded_dict())

    def fits_netlist(self, netlist: Netlist) -> bool:
        """Return whether `netlist` fits, with a margin for the error of the resource estimates."""
        part = find_part(self.part)
        return fits_with_margin(netlist, part, self.budget, self.interval, self.output_lanes)

    def find_schedule(self, netlist: Netlist) -> Schedule:
        """Return the schedule that `emit-rtl` would use. Raises CheckFailed if nothing fits."""
        return find_schedule(
            netlist, find_part(self.part), self.budget, self.interval, None, self.output_lanes
        )

    def estimate_hardware(self, netlist: Netlist) -> HardwareEstimate:
        """Return the estimates of `find_schedule`."""
        schedule = self.find_schedule(netlist)
        return HardwareEstimate(
            resources=schedule.resources.to_rounded_dict(),
            latency=schedule.latency,
            interval=schedule.timing.interval,
        )

    def __str__(self) -> str:
        options = self.to_record() | {"budget": self.budget and format_budget(self.budget)}
        return " ".join(f"--{name} {value}" for name, value in options.items() if value)


def format_budget(budget: Mapping[str, int]) -> str:
    """Return `budget` in the syntax of `--budget`."""
    return ",".join(f"{resource}={count}" for resource, count in budget.items())


@show_status("Searching for the most accurate design that fits")
def find_most_accurate_trial(search: WidthSearch, target: HardwareTarget) -> Trial:
    """Return the most accurate trial that fits `target`. Raises CheckFailed if none does."""
    allocator = search.build_allocator(search.cost_model)
    if not allocator.curves:
        return search.run_trial({})
    saturation = _compute_saturation_constraint(search.constraint)
    bisection = _FitBisection(search, target)
    low = min(search.meter.estimate_error_budget(saturation), allocator.max_error)
    if bisection.try_error_budget(allocator, low):
        trial = search.find_cheapest_trial(saturation)
        if target.fits_netlist(trial.netlist):
            return trial
        low /= MAX_STEP_RATIO
    while not bisection.errors:
        high = min(max(low, allocator.max_error * 1e-15) * MAX_STEP_RATIO, allocator.max_error)
        if bisection.try_error_budget(allocator, high):
            break
        if high == allocator.max_error:
            return _check_smallest_trial(search.run_trial(allocator.allocate_widths(high)), target)
        low = high
    bisection.minimize_error(allocator, low)

    # The binding resource depends on the target, so other cost models may fit a smaller error.
    scales = [compute_throughput_scale(search.evaluator.model) / MEMORY_BOUND_SLOWDOWN]
    scales += [NOMINAL_INTERVAL / target.interval] if target.interval else []
    for scale in scales:
        allocator = search.build_allocator(search.build_cost_model(scale))
        if bisection.try_error_budget(allocator, bisection.min_error / MIN_STEP_RATIO):
            bisection.minimize_error(allocator, bisection.min_error / MAX_STEP_RATIO)

    finalists = map(search.evaluate_candidate, bisection.list_finalists())
    return _compare_sweep_trials(search, target, min(finalists, key=partial(_rank_trial, search)))


def _rank_trial(search: WidthSearch, trial: Trial) -> tuple[bool, float]:
    """Return a key that sorts by accuracy. The bound is noisy, so the SQNR has equal weight."""
    ratio = trial.evaluation.compute_constraint_ratio(search.constraint)
    return ratio > 1, ratio * 10 ** (-trial.evaluation.comparison["snr"] / 10)


def _compare_sweep_trials(search: WidthSearch, target: HardwareTarget, best: Trial) -> Trial:
    """Return `best`, or a more accurate design of `--sweep` that `emit-rtl` would accept.

    Foldings are discrete, so a design can fit although one of lower cost does not.
    """
    allocator = search.build_allocator(search.cost_model)
    counts = [(ChannelCount(name), count) for name, count in best.channel_counts.items()]
    max_cost = MAX_SWEEP_COST_RATIO * search.cost_model(dict([*best.widths.items(), *counts]))
    for factor in sorted(SWEEP_FACTORS, reverse=True):
        constraint = search.constraint.scale_limits(factor)
        if best.evaluation.compute_constraint_ratio(constraint) < 1 / MAX_PREDICTION_ERROR:
            continue
        error_budget = search.meter.estimate_error_budget(constraint)
        if search.cost_model(allocator.allocate_widths(error_budget)) > max_cost:
            break
        trial = search.find_cheapest_trial(constraint)
        if _rank_trial(search, trial) < _rank_trial(search, best):
            with suppress(CheckFailed), show_status("Scheduling"):
                target.find_schedule(trial.netlist)
                best = trial
    return best


class _FitBisection:
    """Bisects on the error budget. `errors` has the predicted error of each fitting candidate."""

    def __init__(self, search: WidthSearch, target: HardwareTarget) -> None:
        self.search, self.target = search, target
        self.errors: dict[Candidate, float] = {}
        self.rejected: set[Candidate] = set()

    @property
    def min_error(self) -> float:
        return min(self.errors.values())

    def try_error_budget(self, allocator: BitAllocator, error_budget: float) -> bool:
        """Return whether the lowest-cost allocation of `error_budget` fits the target."""
        allocation = allocator.allocate_widths(error_budget)
        candidate = self.search.build_candidate(allocation)
        if candidate not in self.errors and candidate not in self.rejected:
            if self.target.fits_netlist(candidate.netlist):
                self.errors[candidate] = allocator.estimate_error(allocation)
            else:
                self.rejected.add(candidate)
        return candidate in self.errors

    def minimize_error(self, allocator: BitAllocator, low: float) -> None:
        """Bisect between the error budget `low` and the smallest error that is known to fit."""
        high = self.min_error
        while high > low * MIN_STEP_RATIO > 0:
            middle = sqrt(low * high)
            if self.try_error_budget(allocator, middle):
                high = min(middle, self.min_error)
            else:
                low = middle

    def list_finalists(self) -> list[Candidate]:
        limit = MAX_PREDICTION_ERROR * self.min_error
        ranked = sorted(self.errors, key=self.errors.__getitem__)[:MAX_FINALISTS]
        return [candidate for candidate in ranked if self.errors[candidate] <= limit]


def _compute_saturation_constraint(constraint: AccuracyConstraint) -> AccuracyConstraint:
    """Return SATURATION_FACTOR times `constraint`, or times the default if that is tighter."""
    if constraint.max_drop is not None and constraint.metric is not Metric.ABSOLUTE_ERROR:
        constraint = replace(constraint, max_drop=min(constraint.max_drop, DEFAULT_MAX_DROP))
    if constraint.min_snr is not None:
        constraint = replace(constraint, min_snr=max(constraint.min_snr, DEFAULT_MIN_SNR))
    return constraint.scale_limits(SATURATION_FACTOR)


def _check_smallest_trial(trial: Trial, target: HardwareTarget) -> Trial:
    """Return `trial`, which has the smallest formats, if it fits `target` without a margin."""
    try:
        target.estimate_hardware(trial.netlist)
    except CheckFailed as error:
        reason = str(error).removesuffix(FEWER_BITS_REMEDY)
        raise CheckFailed(f"even the narrowest formats do not fit {target}: {reason}") from None
    return trial
