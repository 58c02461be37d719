"""Synthesis with Yosys: cell counts, logic delay and the gate-level netlist."""

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fxflow.support.errors import CheckFailed
from fxflow.targets.families import Family
from fxflow.targets.resources import RESOURCE_NAMES
from fxflow.tools.programs import run_program

NETLIST_FILE = "netlist.json"

# Yosys's block RAM templates take half a second each to expand these macros, even without contents.
# They include `brams_defs.vh`, and find one in the working directory before their own.
_INIT_MACROS = ("INIT_18", "INITP_18", "INIT_36", "INITP_36", "INIT_36_U")
_BRAM_DEFINITIONS = '`include "yosys_brams_defs.vh"\n' + "".join(
    f"`undef PARAMS_{name}\n`define PARAMS_{name}\n" for name in _INIT_MACROS
)


@dataclass(frozen=True)
class MappingResult:
    """Technology mapping result. `logic_delay_ns` excludes routing.

    It is None if the family has no `timing_library`.
    """

    resources: dict[str, int]
    cells: dict[str, int]
    logic_delay_ns: float | None


def synthesize_rtl(
    rtl_directory: Path, top: str, family: Family, work_directory: Path
) -> MappingResult:
    """Synthesize a copy of `rtl_directory` in `work_directory`.

    If nextpnr supports `family`, also write `NETLIST_FILE` there.
    """
    copy_sources(rtl_directory, work_directory)
    if family.is_amd:
        (work_directory / "brams_defs.vh").write_text(_BRAM_DEFINITIONS, "utf-8")
    run_program("yosys", ["-q", "-q", "-p", build_script(top, family)], cwd=work_directory)

    statistics = json.loads((work_directory / "stat.json").read_text("utf-8"))
    cells = statistics["design"]["num_cells_by_type"]
    cells.pop("$scopeinfo", None)
    logic_delay_ns = None
    if family.timing_library:
        logic_delay_ns = _parse_logic_delay((work_directory / "sta.txt").read_text("utf-8"))
    return MappingResult(_count_resources(cells, family), cells, logic_delay_ns)


def build_script(top: str, family: Family) -> str:
    """Return the Yosys commands of `synthesize_rtl`."""
    mapping = get_mapping_command(family, top)
    script = _list_counting_steps(mapping) if family.is_amd else ["read_verilog -sv *.sv", mapping]
    script.append("tee -o stat.json stat -json")
    if family.nextpnr_architecture:
        script.append(f"write_json {NETLIST_FILE}")
    if family.timing_library:
        script.append(f"read_verilog -lib -specify -overwrite {family.timing_library}")
        script.append("tee -o sta.txt sta")
    return "; ".join(script)


def _list_counting_steps(synth_xilinx: str) -> list[str]:
    """Return every step of the command `synth_xilinx`, on a netlist that is only fit for counting.

    Each pass takes time for every wire and cell, so internal names are removed early. Adder graphs
    have no word-level operations, so they are hidden from the passes that optimize those. Block
    RAMs lose their contents. Memories are mapped in a module of their own, since `memory_libmap`
    indexes the whole module again after each one.
    """
    flatten = ["flatten -noscopeinfo", "opt_clean -purge"]
    return [
        "write_file yosys_brams_defs.vh +/xilinx/brams_defs.vh",
        "read_verilog -sv -defer *.sv",
        f"{synth_xilinx} -run begin:prepare",
        *("proc", "opt_clean -purge"),
        *("flatten -noscopeinfo *_adders", "opt_merge *_adders", "opt_clean -purge *_adders"),
        "setattr -mod -set blackbox 1 -set adder_graph 1 *_adders",
        *flatten,
        f"{synth_xilinx} -run prepare:map_memory",
        "setparam -set INIT 1'bx a:rom_style=block a:ram_style=block",
        "submod -name memories t:$mem_v2",
        f"{synth_xilinx} -run map_memory:map_ffram",
        "flatten -noscopeinfo",
        f"{synth_xilinx} -run map_ffram:fine",
        "setattr -mod -unset blackbox =A:adder_graph",
        *flatten,
        f"{synth_xilinx} -run fine:",
    ]


def list_source_files(rtl_directory: Path) -> list[Path]:
    return sorted(p for p in rtl_directory.iterdir() if p.suffix in (".sv", ".mem", ".hex"))


def copy_sources(rtl_directory: Path, work_directory: Path) -> None:
    for path in list_source_files(rtl_directory):
        shutil.copy(path, work_directory)


def get_mapping_command(family: Family, top: str) -> str:
    return family.synthesis_command.format(top=top)


def _count_resources(cells: Mapping[str, int], family: Family) -> dict[str, int]:
    totals = dict.fromkeys(family.cells, 0)
    for cell, count in cells.items():
        matches = [
            (resource, cost)
            for resource, patterns in family.cells.items()
            for pattern, cost in patterns.items()
            if re.fullmatch(pattern, cell)
        ]
        if not matches:
            raise CheckFailed(f"Yosys used cell type {cell}, whose resource cost is unknown")
        resource, cost = matches[0]
        totals[resource] += cost * count
    return {resource: totals.get(resource, 0) for resource in RESOURCE_NAMES}


def _parse_logic_delay(report: str) -> float:
    match = re.search(r"Latest arrival time in '.*' is (\d+)", report)
    if not match:
        raise CheckFailed("Yosys's timing report contains no critical path")
    return int(match[1]) / 1000
