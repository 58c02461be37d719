"""Finds or restores the schedule that both emit commands share, and writes their output."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fxflow.codegen.dma import DmaSettings
from fxflow.codegen.integration import write_integration
from fxflow.codegen.rendering import format_resource_counts
from fxflow.design import Design
from fxflow.design.constraints import ScheduleConstraints
from fxflow.design.interface import Interface, PortInterface, build_interface
from fxflow.design.loadable import convert_weight_storage
from fxflow.design.schedule_store import (
    StoredSchedule,
    compute_folding_hash,
    get_schedule_path,
    read_schedule,
    save_schedule,
)
from fxflow.design.schema.design import compute_core_hash
from fxflow.design.store import get_design_directory, replace_design, save_result
from fxflow.design.weight_images import describe_loadable_weights
from fxflow.hardware import Schedule, find_schedule, get_resource_limits
from fxflow.hardware.clock import convert_cycles, format_times
from fxflow.hardware.kernels import enumerate_foldings
from fxflow.hardware.tight_fit import has_margin
from fxflow.hardware.weight_image import WeightImage
from fxflow.support.display import NotebookReprMixin
from fxflow.support.errors import CheckFailed, InputError
from fxflow.support.files import write_directory
from fxflow.support.progress import logger
from fxflow.support.scope import check_not_input, hold_lock
from fxflow.targets.parts import Part, PartLike, find_part
from fxflow.targets.resources import parse_budget

DEFAULT_NAME = "fxflow"
MAX_NAME_LENGTH = 40

ResourceBudget = str | Mapping[str, int]


@dataclass(frozen=True)
class ScheduledCore:
    """A scheduled design. `name` prefixes every module, file and namespace of the core.

    With `is_converted`, the storage of the design's weights differs from the stored design's.
    """

    design: Design
    name: str
    constraints: ScheduleConstraints
    schedule: Schedule
    is_converted: bool = False

    @cached_property
    def weight_image(self) -> WeightImage:
        """Valid only for loadable weights."""
        return WeightImage(self.schedule, compute_core_hash(self.design))

    @property
    def top(self) -> str:
        return f"{self.name}_top"

    @cached_property
    def interface(self) -> Interface:
        interface = build_interface(self.schedule, self.top)
        outputs = zip(interface.outputs, self.design.plan.core_graph.outputs, strict=True)
        return replace(
            interface,
            outputs=tuple(port.to_float() if y.spec.float_head else port for port, y in outputs),
        )

    @property
    def ports_by_instance(self) -> dict[str, PortInterface]:
        """Each AXI-Stream port, by the name of the kernel instance that implements it."""
        names = (port.instance for port in self.schedule.inputs + self.schedule.outputs)
        return dict(zip(names, self.interface.ports, strict=True))

    @property
    def dma(self) -> DmaSettings:
        return DmaSettings.from_interface(self.interface)

    def figures(self) -> dict[str, Any]:
        """Return the scheduler's estimates of timing and resources, as a `ScheduleRecord`."""
        schedule, request = self.schedule, self.constraints
        layers = schedule.summarize_layers()
        return {
            "top": self.top,
            "part": schedule.part.name,
            "latency": schedule.latency,
            "interval": schedule.timing.interval,
            **convert_cycles(schedule.latency, schedule.timing.interval, request.clock_mhz),
            "dma": self.dma.to_json(),
            "bottleneck": max(layers, key=lambda layer: layer["cycles"])["layer"],
            "resources": schedule.resources.to_rounded_dict(),
            "budget": get_resource_limits(schedule.part, request.budget, request.max_interval),
            "layers": layers,
        }


@dataclass(frozen=True)
class EmitResult(NotebookReprMixin):
    """The directory that an emit command wrote, and the scheduled core in it."""

    folder: Path
    core: ScheduledCore

    def __str__(self) -> str:
        estimates = self.core.figures()
        latency, interval = estimates["latency"], estimates["interval"]
        times = format_times(latency, interval, self.core.constraints.clock_mhz)
        return (
            f"Wrote {self.folder}. Estimated for {estimates['part']}: latency {latency:,} cycles,"
            f" interval {interval:,} (set by {estimates['bottleneck']});"
            f" {format_resource_counts(estimates['resources'])}. That is {times}."
        ) + " Its weights are loadable." * self.core.design.has_loadable_weights


def schedule_core(
    design: Design,
    part: PartLike | None = None,
    budget: ResourceBudget | None = None,
    interval: int | None = None,
    input_lanes: int | None = None,
    output_lanes: int | None = None,
    clock: float | None = None,
    fps: float | None = None,
    name: str | None = None,
    schedule: Schedule | None = None,
    *,
    loadable_weights: bool | None = None,
) -> ScheduledCore:
    """Schedule `design` for the given options. Without options, restore the stored schedule.

    If the design has been requantized since, the stored options are scheduled again. The stored
    `part`, `clock`, `name` and `loadable_weights` persist until they are given again. A new `clock`
    alone keeps the other stored options. A target given to `quantize` replaces the options that
    were stored before it, and lane counts alone then keep the budget and the interval.
    """
    hold_lock(get_design_directory(design), exclusive=True)
    stored_design, design = design, convert_weight_storage(design, loadable_weights)
    stored = None
    with suppress(InputError):  # `write_core` reports a corrupt file, unless it may replace it
        stored = read_schedule(design)
    name = _validate_name(name or (stored.name if stored else DEFAULT_NAME))
    previous = stored.constraints if stored else ScheduleConstraints()
    clock = previous.clock_mhz if clock is None else clock
    target = design.summary.get("target")
    if target and (stored is None or stored.target != target):
        previous, stored = ScheduleConstraints(**target), None
    options = part, budget, interval, input_lanes, output_lanes, fps
    if any(option is not None for option in options):
        if isinstance(budget, Mapping):
            budget = ",".join(f"{resource}={count}" for resource, count in budget.items())
        limits = None if budget is None else parse_budget(budget)
        if target and all(option is None for option in (part, budget, interval, fps)):
            limits, interval, fps = previous.budget, previous.interval, previous.fps
        reference = find_part(part).reference if part else previous.part
        request = ScheduleConstraints(
            reference, limits, interval, input_lanes, output_lanes, clock, fps
        )
        stored = None
    else:
        request = replace(previous, clock_mhz=clock)
    request.validate_ranges()
    if schedule is not None:
        if design is not stored_design:
            raise InputError(
                "`schedule` is for the design's present weight storage; emit once with"
                " `loadable_weights` and without it"
            )
        request = ScheduleConstraints(schedule.part.reference, interval=1, clock_mhz=clock)
        return ScheduledCore(design, name, request, schedule)
    if (
        stored
        and design is stored_design
        and stored.design_hash == compute_core_hash(design)
        and request.max_interval == previous.max_interval
        and _configure_part(request) == _configure_part(previous)
    ):
        return ScheduledCore(design, name, request, _restore_schedule(design, stored))
    schedule = _find_requested_schedule(design, request)
    return ScheduledCore(design, name, request, schedule, design is not stored_design)


def _configure_part(constraints: ScheduleConstraints) -> Part:
    return find_part(constraints.part).configure_for_clock(constraints.clock_mhz)


def _find_requested_schedule(design: Design, request: ScheduleConstraints) -> Schedule:
    graph, interval = design.plan.core_graph, request.max_interval
    if all(port.spec.float_head for port in graph.outputs) and request.output_lanes not in (
        None,
        1,
    ):
        raise InputError(
            f"--output-lanes {request.output_lanes} does not apply to a float softmax, which"
            " outputs one float per beat; omit it"
        )
    output_lanes = [1 if port.spec.float_head else request.output_lanes for port in graph.outputs]
    if interval == 0:
        raise CheckFailed(
            f"--fps {request.fps:,.0f} is more than one sample per cycle at {request.clock_mhz:g}"
            " MHz; lower it, or raise --clock"
        )
    if request.fps:
        logger.info(
            f"--fps {request.fps:,g} at {request.clock_mhz:g} MHz allows an"
            f" interval of {interval:,} cycles."
        )
    part = _configure_part(request)
    schedule = find_schedule(
        design.netlist, part, request.budget, interval, request.input_lanes, output_lanes
    )
    if not has_margin(schedule, get_resource_limits(part, request.budget, interval)):
        logger.info("The estimate leaves no margin under the budget; check it with `fxflow synth`.")
    return schedule


def write_core(
    core: ScheduledCore,
    target: str,
    files: Mapping[str, str],
    metadata: Mapping[str, Any],
    force: bool,
) -> EmitResult:
    """Write the directory `target`, "hls" or "rtl", and then store the schedule of `core`."""
    design, part, estimates = core.design, core.schedule.part, core.figures()
    directory = get_design_directory(design) / target
    provenance: dict[str, Any] = {
        "design": compute_core_hash(design),
        "schedule": compute_folding_hash(core.schedule.folding),
        "interface": core.interface.to_json(),
        "device": part.device,
    }
    if not part.is_builtin:
        provenance["part_record"] = part.reference
    if loadable := describe_loadable_weights(design, core.schedule):
        provenance["loadable"] = loadable
    check_not_input(get_schedule_path(design))
    if not force:
        read_schedule(design)  # raises InputError if the file is corrupt or foreign
    write_directory(directory, files, {**estimates, **provenance, **metadata}, force=force)
    if core.is_converted:
        replace_design(design, force)
    save_schedule(design, core.name, core.constraints, core.schedule.folding)
    save_result(design, "schedule", estimates)
    write_integration(design, core.interface, core.constraints.period_ns, force)
    return EmitResult(directory, core)


def _restore_schedule(design: Design, stored: StoredSchedule) -> Schedule:
    for operation in design.netlist.operations:
        fold = stored.folding.folds.get(operation.name)
        if not fold or replace(
            fold, products_per_dsp=1, dsp_lane_count=0
        ) not in enumerate_foldings(operation):
            raise _make_corruption_error(design, f"{operation.name} has an invalid folding")
    lane_counts = stored.folding.input_lanes, stored.folding.output_lanes
    if list(map(len, lane_counts)) != [len(design.netlist.inputs), len(design.netlist.outputs)]:
        raise _make_corruption_error(design, "it does not have one lane count per port")
    return Schedule(design.netlist, _configure_part(stored.constraints), stored.folding)


def _make_corruption_error(design: Design, cause: str) -> InputError:
    return InputError(
        f"{get_schedule_path(design)} is corrupt ({cause}); specify --budget or --interval again"
    )


def _validate_name(name: str) -> str:
    if (
        not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name)
        or len(name) > MAX_NAME_LENGTH
    ):
        raise InputError(
            f"--name {name!r} is not a valid module name prefix; use up to {MAX_NAME_LENGTH}"
            " letters, digits and single underscores, beginning with a letter"
        )
    return name
