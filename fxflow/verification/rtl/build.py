"""Builds the harness and a DUT into a cached simulator executable.

Verilator's makefile would compile its runtime and parse its headers for every DUT. Here both
happen once per toolchain, and a small DUT is one translation unit.
"""

import shutil
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cocotb_tools.config

from fxflow import tools
from fxflow.codegen.rendering import get_template_environment
from fxflow.rtl_sim import bench
from fxflow.support.parallel import get_cpu_count
from fxflow.support.progress import show_status
from fxflow.verification.build_cache import BuildCache, write_sources
from fxflow.verification.rtl.dut import DutInterface
from fxflow.verification.rtl.sources import VERILATOR_FLAGS, is_module_file

TESTBENCH_DIRECTORY = Path(bench.__file__).parent
SIMULATOR_CACHE = BuildCache("simulators", max_entries=64)
RUNTIME_CACHE = BuildCache("runtimes", max_entries=16)  # four entries per toolchain

# -O1 saves more than its compile time from this many cycles. -O2 is no faster on these models.
MIN_OPTIMIZED_CYCLES = 150_000
_MAX_UNIT_BYTES = 1_000_000  # above this much C++, a second compiler process saves time

# Only verilated.cpp runs in every cycle, so only it is optimized.
_RUNTIME_LEVELS = {"verilated": "-O1"}
_RUNTIME_LEVELS |= {f"verilated_{part}": "-O0" for part in ("vpi", "vcd_c", "dpi", "threads")}
_HEADERS = ["verilated.h", "verilated_dpi.h", "verilated_vpi.h", "verilated_syms.h"]
_MODEL_FLAGS = [
    *("--cc", "-O3", "--x-assign", "unique", "--x-initial", "unique"),
    *("--output-split", "20000", "--output-split-cfuncs", "2000"),
    "-fno-table",  # its search of adder graphs takes a third of Verilator's time, and finds nothing
]
_HARNESS_FLAGS = [*_MODEL_FLAGS, "--vpi", "--top-module", "fx_harness", "--prefix", "Vharness"]


def build_simulator(
    dut: DutInterface, sources: Mapping[str, bytes], cycles: int, *, waveform: bool = False
) -> Path:
    """Return an executable suited to a run of about `cycles`. It loads memory images at start."""
    template = get_template_environment("fxflow.rtl_sim", "bench").get_template("harness.sv.j2")
    files = {
        **sources,
        "fx_harness.sv": template.render(dut=dut).encode(),
        "fx_bench.sv": (TESTBENCH_DIRECTORY / "fx_bench.sv").read_bytes(),
        "fx_main.cpp": (TESTBENCH_DIRECTORY / "main.cpp").read_bytes(),
    }
    flags = [*VERILATOR_FLAGS, *_HARNESS_FLAGS, *(["--trace"] if waveform else [])]
    return _ensure_simulator(files, flags, cycles)


def build_standalone_simulator(
    sources: Mapping[str, bytes], top: str, class_name: str, main: Path, cycles: int
) -> Path:
    """As `build_simulator`, but `main` drives the model of `top`, the C++ class `class_name`."""
    flags = [*VERILATOR_FLAGS, *_MODEL_FLAGS, "--top-module", top, "--prefix", class_name]
    return _ensure_simulator({**sources, "fx_main.cpp": main.read_bytes()}, flags, cycles)


def _ensure_simulator(files: Mapping[str, bytes], flags: list[str], cycles: int) -> Path:
    linked = cocotb_tools.config.libs_dir, (TESTBENCH_DIRECTORY / "channels.cpp").read_bytes()
    key = [_get_toolchain_id(), linked, flags, sorted(files.items())]
    optimize = cycles >= MIN_OPTIMIZED_CYCLES or SIMULATOR_CACHE.contains_build([*key, "-O1"])
    level = "-O1" if optimize else "-O0"

    def build_entry(entry: Path) -> None:
        runtime = _build_runtime()
        with show_status("Building the simulator" + " with tracing" * ("--trace" in flags)):
            _compile_simulator(entry, files, flags, level, runtime)

    return SIMULATOR_CACHE.ensure_build([*key, level], build_entry) / "simulator"


def _compile_simulator(
    entry: Path, files: Mapping[str, bytes], flags: list[str], level: str, runtime: Path
) -> None:
    work = entry / "work"
    write_sources(work, files)
    modules = [f"./{name}" for name in files if is_module_file(name)]
    tools.run_program("verilator", [*flags, "--Mdir", "model", *modules], cwd=work)

    model = sorted((work / "model").glob("*.cpp"), key=_get_file_size, reverse=True)
    cold_paths = [path for path in model if "Slow" in path.name or "Syms" in path.name]
    hot_paths = [path for path in model if path not in cold_paths or level == "-O0"]
    unit_count = min(get_cpu_count(), 1 + sum(map(_get_file_size, hot_paths)) // _MAX_UNIT_BYTES)
    units = [(level, hot_paths[index::unit_count]) for index in range(unit_count)]
    units[-1][1].append(work / "fx_main.cpp")
    if level != "-O0":
        units.append(("-O0", cold_paths))
    commands = []
    for index, (unit_level, paths) in enumerate(units):
        lines = ["#define FX_WAVEFORM"] * ("--trace" in flags)
        lines += [f'#include "{path.relative_to(work).as_posix()}"' for path in paths]
        (work / f"fx_unit{index}.cpp").write_text("\n".join(lines) + "\n", "utf-8")
        header = _build_precompiled_header(runtime, unit_level)
        commands.append([unit_level, "-include", str(header), "-Imodel", f"fx_unit{index}.cpp"])
    _compile_units(commands, runtime, work)

    libraries = cocotb_tools.config.libs_dir
    objects = [*sorted(work.glob("*.o")), *sorted(runtime.glob("*.o"))]
    link_flags = ["-pthread"]
    if "--vpi" in flags:
        objects.append(_build_channels(runtime))
        link_flags += ["-rdynamic", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
        link_flags.append("-lcocotbvpi_verilator")
    if sys.platform == "darwin":  # Verilator's runtime has weak references to these symbols
        link_flags.append("-Wl,-U,__Z15vl_time_stamp64v,-U,__Z13sc_time_stampv")
    tools.run_program("c++", [*objects, *link_flags, "-o", entry / "simulator"])
    shutil.rmtree(work)


def _build_runtime() -> Path:
    """Return the directory of Verilator's headers and its compiled runtime."""

    def build_entry(entry: Path) -> None:
        root = tools.run_program("verilator", ["--getenv", "VERILATOR_ROOT"]).stdout.strip()
        shutil.copytree(Path(root) / "include", entry / "include")
        with show_status("Compiling Verilator's runtime (first run only)"):
            commands = [[level, f"include/{name}.cpp"] for name, level in _RUNTIME_LEVELS.items()]
            _compile_units(commands, entry, entry)

    return RUNTIME_CACHE.ensure_build(_get_toolchain_id(), build_entry)


def _build_channels(runtime: Path) -> Path:
    source = TESTBENCH_DIRECTORY / "channels.cpp"

    def build_entry(entry: Path) -> None:
        _compile_units([["-O2", str(source)]], runtime, entry)

    key = [runtime.name, source.read_bytes()]
    return RUNTIME_CACHE.ensure_build(key, build_entry) / "channels.o"


def _build_precompiled_header(runtime: Path, level: str) -> Path:
    def build_entry(entry: Path) -> None:
        (entry / "all.h").write_text("".join(f'#include "{name}"\n' for name in _HEADERS), "utf-8")
        _compile_units([[level, "-x", "c++-header", "all.h", "-o", "all.h.gch"]], runtime, entry)

    return RUNTIME_CACHE.ensure_build([runtime.name, level], build_entry) / "all.h"


def _compile_units(commands: Sequence[Sequence[str]], runtime: Path, directory: Path) -> None:
    include = runtime / "include"
    flags = ["-c", "-std=c++17", "-w", "-pipe", f"-I{include}", f"-I{include / 'vltstd'}"]
    flags += ["-DVL_TIME_CONTEXT", "-DVERILATOR=1"]

    def compile_unit(command: Sequence[str]) -> None:
        tools.run_program("c++", [*flags, *command], cwd=directory)

    with ThreadPoolExecutor(get_cpu_count()) as pool:
        list(pool.map(compile_unit, commands))


def _get_toolchain_id() -> list[object]:
    return [(tools.require_program(name), tools.get_version(name)) for name in ("verilator", "c++")]


def _get_file_size(path: Path) -> int:
    return path.stat().st_size
