"""Builds an HLS project's C++ into a cached program, with AMD's headers precompiled."""

import sys
from collections.abc import Mapping, Sequence
from importlib.resources import files as package_files
from pathlib import Path

from fxflow import tools
from fxflow.codegen.hls import PACKAGE
from fxflow.support.errors import InputError
from fxflow.verification.build_cache import BuildCache, write_sources

PROGRAM_CACHE = BuildCache("csim", max_entries=64)
HEADER_CACHE = BuildCache("csim-headers", max_entries=8)  # each entry is about 100 MB

DEFAULT_FLAGS = ("-Og",)  # compiles as fast as -O0, and runs about six times as fast
SANITIZER_FLAGS = ("-g1", "-fsanitize=address,undefined")
# The run times with DEFAULT_FLAGS above which a higher level saves more than its compile time.
MIN_OPTIMIZED_SECONDS, MIN_OPTIMIZED_SANITIZER_SECONDS = 5.0, 1.2

# AMD's hls_stream.h starts a thread, and needs RTTI and exceptions. Without HLS_NO_XIL_FPO_LIB its
# `half` type, which fxflow never uses, needs MPFR and a library that only Vitis installs.
_COMMON_FLAGS = ("-std=c++14", "-w", "-pipe", "-pthread", "-DHLS_NO_XIL_FPO_LIB")
_PORTABLE_HEADERS = ("hls_stream.h", "ap_axi_sdata.h")
VITIS_OUTPUT_DIRECTORIES = ("project", "work")


def select_flags(run_seconds: float, sanitize: bool) -> tuple[str, ...]:
    """Return the flags that minimize the time to build and run, for an estimate of the latter."""
    if sanitize:
        return ("-Og" if run_seconds > MIN_OPTIMIZED_SANITIZER_SECONDS else "-O0", *SANITIZER_FLAGS)
    if run_seconds <= MIN_OPTIMIZED_SECONDS:
        return DEFAULT_FLAGS
    # On an adder graph, this pass of GCC takes longer than all the others, and gains nothing.
    is_gcc = tools.require_program("c++").name == "g++" and sys.platform != "darwin"
    return ("-O1", "-fdisable-rtl-combine") if is_gcc else ("-O1",)


def read_project(directory: Path) -> dict[str, bytes]:
    """Return the C++ files under `directory`, by relative path."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    roots = [
        path
        for path in directory.iterdir()
        if path.name not in VITIS_OUTPUT_DIRECTORIES and not path.name.startswith(".")
    ]
    paths = sorted(path for root in roots for path in (root, *root.rglob("*")))
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in paths
        if path.suffix in (".h", ".hpp", ".cpp", ".inc") and path.is_file()
    }


def build_program(
    sources: Mapping[str, bytes], main: str, flags: Sequence[str] = DEFAULT_FLAGS
) -> Path:
    """Return the executable for the C++ text `main`, which may include any of `sources`."""
    prelude = _build_prelude(sources, flags)
    files = {**sources, "fxflow-main.cpp": main.encode()}

    def build_entry(entry: Path) -> None:
        write_sources(entry, files)
        options = [*_get_compiler_options(flags, prelude), "-include", prelude / "prelude.h"]
        tools.run_program("c++", [*options, "fxflow-main.cpp", "-o", "program"], cwd=entry)

    return PROGRAM_CACHE.ensure_build([prelude.name, *files.items()], build_entry) / "program"


def _build_prelude(sources: Mapping[str, bytes], flags: Sequence[str]) -> Path:
    """Return the directory of the precompiled header, and of any portable headers it needs."""
    package, ap_headers = package_files(PACKAGE), tools.require_ap_headers()
    files = {"prelude.h": package.joinpath("templates/prelude.h").read_bytes()}
    for name in _PORTABLE_HEADERS:
        if not (ap_headers / name).is_file():
            path = f"portable/{name}"
            files[name] = sources.get(path) or package.joinpath(path).read_bytes()

    def build_entry(entry: Path) -> None:
        write_sources(entry, files)
        options = [*_get_compiler_options(flags, entry), "-x", "c++-header"]
        tools.run_program("c++", [*options, entry / "prelude.h", "-o", entry / "prelude.h.gch"])

    toolchain = tools.require_program("c++"), ap_headers / "ap_fixed.h"
    timestamps = [(str(path), path.stat().st_mtime_ns) for path in toolchain]
    key = [*timestamps, *_COMMON_FLAGS, *flags, *files.items()]
    return HEADER_CACHE.ensure_build(key, build_entry)


def _get_compiler_options(flags: Sequence[str], prelude: Path) -> list[str | Path]:
    return [*_COMMON_FLAGS, *flags, "-isystem", tools.require_ap_headers(), "-I", prelude]
