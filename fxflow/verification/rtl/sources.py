"""Reads a DUT's Verilog and memory images from disk, and instruments a copy for isolation."""

import re
from collections.abc import Mapping
from pathlib import Path

from fxflow.support.errors import CheckFailed, InputError
from fxflow.verification.rtl.dut import DutInterface

# Vitis writes `#0` delays and triggers lint warnings; neither affects a cycle-based testbench.
VERILATOR_FLAGS = (
    *("--no-timing", "-Wno-fatal", "-Wno-lint", "-Wno-style"),
    *("--timescale-override", "1ns/1ns"),
)

# It replaces one line, so that the line numbers in Verilator's messages stay valid.
_ISOLATED_READY = (
    b"int fx_level; assign in_ready = !fx_harness.isolated || fx_level < DEPTH;"
    b" always_ff @(posedge clk)"
    b" fx_level <= rst ? 0 : fx_level + int'(in_valid) - int'(out_valid && out_ready);"
)

_MODULE_SUFFIXES = (".v", ".sv")
_HEADER_SUFFIXES = (".vh", ".svh")
_IMAGE_SUFFIXES = (".mem", ".hex", ".dat")  # fxflow's, release 0.1.0's and Vitis's


def is_module_file(name: str) -> bool:
    return name.endswith(_MODULE_SUFFIXES)


def read_sources(directory: Path) -> dict[str, bytes]:
    """Return the Verilog modules and headers in `directory`, by file name."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    sources = _read_files(directory, _MODULE_SUFFIXES + _HEADER_SUFFIXES)
    if not any(map(is_module_file, sources)):
        raise InputError(
            f"{directory} contains no .v or .sv file; Vitis writes them to syn/verilog"
        )
    return sources


def read_images(directory: Path) -> dict[str, bytes]:
    """Return the memory images in `directory`, by file name."""
    return _read_files(directory, _IMAGE_SUFFIXES)


def insert_override_muxes(dut: DutInterface, sources: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return `sources` with the nets around each block routed through the harness's multiplexers.

    This replaces `force`, which Verilator applies incorrectly to some wide nets. It instruments
    the text on disk, which the user may have edited, so the top cannot be rendered again instead.
    """
    nets = [f"{port.stream}_ready" for block in dut.blocks for port in block.sinks]
    sourced = [port.stream for block in dut.blocks for port in block.sources]
    nets += [f"{stream}_q_{signal}" for stream in sourced for signal in ("data", "valid")]
    file = f"{dut.top}.sv"
    top = sources.get(file, b"").decode(errors="replace")
    for net in nets:
        # The driver is a continuous assignment, or a port of the stream's FIFO.
        driver = rf"(\bassign\s+|\.(?:out_data|out_valid|in_ready)\s*\(\s*){net}\b"
        top, driver_count = re.subn(driver, rf"\1fx_harness.original_{net}", top)
        if not driver_count:
            raise CheckFailed(
                f"nothing in {file} drives {net}, which the testbench requires; restore it with"
                " `fxflow emit-rtl --force`, or test only the ports with `fxflow cosim --rtl`"
            )
    # An isolated block has its own source and sink, so credits cannot account for its beats.
    # A credit FIFO inside it stalls its producer instead.
    top = re.sub(r"&& (\w+_q_credit);", r"&& (\1 || fx_harness.isolated);", top)
    top = re.sub(r"(\.has_credit[^;]*?\.in_valid\((\w+)_valid)\)", r"\1 && \2_ready)", top)
    credit_fifos = {
        name: text.replace(b"assign in_ready = 1'b1;", _ISOLATED_READY)
        for name, text in sources.items()
        if name.endswith("_credit_fifo.sv")
    }
    return {**sources, **credit_fifos, file: top.encode()}


def _read_files(directory: Path, suffixes: tuple[str, ...]) -> dict[str, bytes]:
    paths = (path for path in sorted(directory.iterdir()) if not path.name.startswith("."))
    return {path.name: path.read_bytes() for path in paths if path.suffix in suffixes}
