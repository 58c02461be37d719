"""The `synth` command: resource utilization and timing from the installed tools."""

import tempfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from fxflow import tools
from fxflow.codegen.rendering import format_resource_counts
from fxflow.design import Design, DesignLike, load
from fxflow.design.store import get_design_directory, read_emitted_metadata, save_result
from fxflow.support.display import NotebookReprMixin
from fxflow.support.errors import InputError
from fxflow.support.progress import show_status
from fxflow.support.scope import command_scope
from fxflow.synthesis.gate_simulation import simulate_gates
from fxflow.synthesis.mapping import map_rtl
from fxflow.synthesis.vendor import format_vendor_reports, run_vendor_tools
from fxflow.targets.families import FAMILIES
from fxflow.targets.parts import find_manifest_part
from fxflow.targets.resources import get_resource_label
from fxflow.tools.nextpnr import RoutingResult, place_and_route
from fxflow.tools.yosys import MappingResult
from fxflow.verification.rtl.cosim import CosimResult


@dataclass(frozen=True)
class SynthResult(NotebookReprMixin):
    """Resource utilization from Yosys, with the scheduler's `estimate` and the `budget`.

    `vendor` contains the Vitis and Vivado reports. `mapped` is None for a design without RTL.
    """

    part: str
    mapped: MappingResult | None
    estimate: dict[str, int]
    budget: dict[str, int]
    routed: RoutingResult | None = None
    gates: CosimResult | None = None
    vendor: dict[str, Any] = field(default_factory=dict)
    bram_kilobits: int = 18

    @property
    def resources(self) -> dict[str, int]:
        """The resource utilization reported by Yosys."""
        return self.mapped.resources if self.mapped else {}

    @property
    def failures(self) -> list[str]:
        messages = [
            f"{used:,} {get_resource_label(name)}s exceed the budget of {self.budget[name]:,}"
            for name, used in self.resources.items()
            if used > self.budget[name]
        ]
        if self.routed and self.routed.mhz < self.routed.target_mhz:
            messages.append(f"it routes at {self.routed.mhz} MHz, under {self.routed.target_mhz:g}")
        if self.gates and self.gates.failure:
            messages.append(f"the synthesized netlist fails: {self.gates.failure.message}")
        if "vivado" in self.vendor and not self.vendor["vivado"]["timing"]["met"]:
            messages.append("it misses timing in Vivado")
        return messages

    @property
    def passed(self) -> bool:
        return not self.failures

    def as_dict(self) -> dict[str, Any]:
        mapped = self.mapped
        return {
            "passed": self.passed,
            "failures": self.failures,
            "part": self.part,
            "tool": mapped and f"Yosys {tools.get_version('yosys')}",
            **self.resources,
            "logic_delay_ns": mapped and mapped.logic_delay_ns,
            "estimate": self.estimate,
            "budget": self.budget,
            "cells": mapped and mapped.cells,
            "routed": self.routed and asdict(self.routed),
            "gates": self.gates and {"passed": self.gates.passed, "samples": self.gates.samples},
            "vendor": self.vendor,
        }

    def __str__(self) -> str:
        lines = self._format_open_source_results(self.mapped) if self.mapped else []
        lines += format_vendor_reports(self.vendor)
        return "\n".join([*lines, *(f"FAIL  {failure}" for failure in self.failures)])

    def _format_open_source_results(self, mapped: MappingResult) -> list[str]:
        used = format_resource_counts(mapped.resources)
        unit = f"{self.bram_kilobits} Kb blocks"
        lines = [f"Yosys for {self.part}: {used}. BRAM is in {unit} and holds all weights."]
        if mapped.logic_delay_ns is not None:
            lines.append(f"Logic delay {mapped.logic_delay_ns:.2f} ns, without routing.")
        if self.routed:
            lines.append(
                f"nextpnr: {self.routed.mhz} MHz at speed grade {self.routed.speed_grade}."
            )
        if self.gates and self.gates.passed:
            lines.append(f"The synthesized netlist matches on {self.gates.samples} golden samples.")
        return [*lines, "These are open tools' results, not Vivado's."]


@command_scope()
def synth(
    design: DesignLike, *, route: float | None = None, simulate: bool = False, vendor: bool = True
) -> SynthResult:
    """Synthesize the design's existing RTL files for the part that they were scheduled for.

    `route` is a clock in MHz at which to place and route on an ECP5. `simulate` runs the
    synthesized 7-series netlist on the golden vectors. With `vendor`, Vitis then builds the C++
    and Vivado the RTL, if they are on PATH. A missed budget or clock, or a mismatch, sets
    `passed` to false instead of raising an exception.
    """
    design = load(design)
    is_hls_only = not (get_design_directory(design) / "rtl").exists()
    if is_hls_only and vendor and not (route or simulate) and (reports := run_vendor_tools(design)):
        manifest = read_emitted_metadata(design, "hls")
        return SynthResult(
            manifest["part"], None, manifest["resources"], manifest["budget"], vendor=reports
        )
    result = _run_open_source_flow(design, route, simulate)
    return replace(result, vendor=run_vendor_tools(design)) if vendor else result


def _run_open_source_flow(design: Design, route: float | None, simulate: bool) -> SynthResult:
    manifest, rtl = read_emitted_metadata(design, "rtl"), get_design_directory(design) / "rtl"
    part, top = find_manifest_part(manifest), manifest["top"]
    for requested, option, supported in (
        (route, "--route", [f for f in FAMILIES.values() if f.nextpnr_architecture]),
        (simulate, "--simulate", [f for f in FAMILIES.values() if f.simulation_library]),
    ):
        if requested and part.family not in supported:
            example = supported[0].example_part
            raise InputError(
                f"{option} needs a part like {example}, and {rtl} is for {part.name}; run"
                f" `fxflow emit-rtl {design.folder} --part {example}`"
            )
    if route and not part.nextpnr_device:
        raise InputError(
            f"--route needs nextpnr_device in the TOML file of {part.name}; add it, and run"
            f" `fxflow emit-rtl {design.folder} --part FILE.toml` again"
        )
    for name in ("yosys", "verilator") if simulate else ("yosys",):
        tools.require_program(name)

    routed = gates = None
    with tempfile.TemporaryDirectory(prefix="fxflow-") as temporary_directory:
        work = Path(temporary_directory)
        with show_status("Synthesizing with Yosys"):
            mapped = map_rtl(rtl, top, part.family, work if route else None)
        if route:
            with show_status("Placing and routing with nextpnr"):
                routed = place_and_route(part, work, route)
        if simulate:
            gates = simulate_gates(design, rtl, top, part.family, work)
    # A manifest of format 1 has no limit for carry cells.
    budget = part.capacity.to_rounded_dict() | manifest["budget"]
    result = SynthResult(part.name, mapped, manifest["resources"], budget, routed, gates)
    result = replace(result, bram_kilobits=part.family.bram_kilobits)
    save_result(design, "synth", result.as_dict())
    return result
