"""Runs a simulation job in a simulator process, locally or on a cluster's worker."""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cocotb_tools.config
import find_libpython

from fxflow.support.errors import CheckFailed, ToolMissing
from fxflow.support.files import atomic_write
from fxflow.support.processes import run_process
from fxflow.tools.programs import find_first_error
from fxflow.verification.build_cache import write_sources
from fxflow.verification.rtl.build import build_simulator
from fxflow.verification.rtl.dut import DutInterface
from fxflow.verification.rtl.job import ScenarioResult, SimulationJob

WAVEFORM_CYCLES_BEFORE, WAVEFORM_CYCLES_AFTER = 1_000, 50  # relative to the failing cycle


@dataclass(frozen=True, eq=False)
class Testbench:
    """The files that all jobs share, by value, since workers may have no shared file system.

    `sources` and the memory `images` were read from the directory `origin`. `estimated_cycles` is
    for all jobs together.
    """

    dut: DutInterface
    sources: Mapping[str, bytes]
    images: Mapping[str, bytes]
    origin: str
    estimated_cycles: int

    def build_program(self) -> Path:
        return build_simulator(self.dut, self.sources, self.estimated_cycles)

    def run_job(self, job: SimulationJob) -> list[ScenarioResult]:
        """Return the result of each of `job.scenarios`."""
        with TemporaryDirectory(prefix="fxflow-") as work:
            log = self._run_program(self.build_program(), job, Path(work))
            # Verilator only warns about a missing image, and continues with random contents.
            if missing := [line for line in log.splitlines() if "$readmem file not found" in line]:
                name = missing[0].removeprefix("%Warning: ").partition(":")[0]
                raise CheckFailed(f"the core loads {name}, which is not in {self.origin}")
            # The exit status does not reflect failed tests, so only a result file counts.
            try:
                return [ScenarioResult.read_json(Path(work), name) for name in job.scenarios]
            except FileNotFoundError:
                cause = find_first_error(log, 1)
                raise CheckFailed(f"the simulation of {self.origin} stopped: {cause}") from None

    def record_waveform(self, job: SimulationJob, cycle: int, path: Path) -> None:
        """Rerun `job` with tracing, and write the cycles around `cycle` to the VCD file `path`."""
        program = build_simulator(self.dut, self.sources, cycle, waveform=True)
        first, last = max(cycle - WAVEFORM_CYCLES_BEFORE, 0), cycle + WAVEFORM_CYCLES_AFTER
        with atomic_write(path.absolute()) as vcd, TemporaryDirectory(prefix="fxflow-") as work:
            options = f"+waveform={vcd}", f"+first={first}", f"+last={last}"
            self._run_program(program, job, Path(work), *options)

    def _run_program(
        self, program: Path, job: SimulationJob, directory: Path, *options: str
    ) -> str:
        """Run `job` in `directory`, and return the output of `program`."""
        write_sources(directory, self.images)
        job.write_files(directory)
        # Registers without a reset start with random values.
        randomization = ["+verilator+rand+reset+2", f"+verilator+seed+{job.seed % (1 << 30) + 1}"]
        return run_process(
            [program, *randomization, *options],
            cwd=directory,
            env=get_cocotb_environment("fx_harness", "fxflow.rtl_sim.bench.scenarios", directory),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ).stdout


def get_cocotb_environment(top: str, module: str, directory: Path) -> dict[str, str]:
    """Return the environment that cocotb's runner would set; it cannot run a custom simulator."""
    library = os.environ.get("LIBPYTHON_LOC") or find_libpython.find_libpython()
    if library is None:
        raise ToolMissing(
            f"cocotb needs the shared library of {sys.executable}; install your system's"
            " libpython package, or set LIBPYTHON_LOC to its path"
        )
    # The user's cocotb settings, such as a test filter, do not apply to this testbench.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("COCOTB_", "GPI_"))}
    # A `code.py` beside the user's script must not shadow the module that cocotb imports.
    search_path = [sysconfig.get_path("stdlib"), *sys.path]
    return inherited | {
        "GPI_USERS": f"{library};{cocotb_tools.config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in search_path),
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TOPLEVEL": top,
        "COCOTB_TEST_MODULES": module,
        "COCOTB_RESULTS_FILE": str(directory / "results.xml"),
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_TRUST_INERTIAL_WRITES": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
