"""The Vivado project for an AMD board: a block design with AXI DMAs, or the UART top level."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

from fxflow.codegen.board import BoardTop, get_core_name, resolve_request
from fxflow.codegen.dma import STREAM_WIDTHS
from fxflow.codegen.integration import render_host_files, render_integration_template
from fxflow.codegen.rtl import render_rtl_files
from fxflow.codegen.scheduling import ResourceBudget, ScheduledCore
from fxflow.design import Design
from fxflow.design.board_store import compute_bitstream_hash
from fxflow.design.interface import AXIS_SIGNALS
from fxflow.design.schema.board import BoardMetadata
from fxflow.design.weight_images import describe_loadable_weights
from fxflow.hardware import find_schedule, get_resource_limits
from fxflow.support.errors import CheckFailed, InputError
from fxflow.targets.boards import Board

SCRIPT_FILE = "build.tcl"
MAX_SMARTCONNECT_PORTS = 16  # PG247
# Resources reserved for one DMA channel and its share of the interconnects; not measured in Vivado.
CHANNEL_RESERVE = {"lut": 3000, "ff": 4000, "bram": 4}


@dataclass(frozen=True)
class BlockDesign:
    """A scheduled `core`, whose ports connect to the memory of the board's processor."""

    board: Board
    core: ScheduledCore

    @property
    def module(self) -> str:
        return f"{self.core.name}_board"

    @cached_property
    def files(self) -> dict[str, str]:
        """The sources and the host drivers, by name."""
        core, variables = self.core, {"signals": AXIS_SIGNALS}
        wrapper = render_integration_template("wrapper.v", core.interface, variables)
        files = render_rtl_files(core) | {f"{core.name}_wrapper.v": wrapper}
        return files | render_host_files(core.design, core.interface)

    def build_metadata(self) -> BoardMetadata:
        sources = repr([self.board.to_json(), sorted(self.files.items())])
        return BoardMetadata(
            design=compute_bitstream_hash(self.core.design),
            board=self.board.to_json(),
            top=self.module,
            clock_mhz=self.core.constraints.clock_mhz,
            baud_rate=self.board.baud_rate,
            latency=self.core.schedule.latency,
            interval=self.core.schedule.timing.interval,
            source_hash=hashlib.sha256(sources.encode()).hexdigest(),
            loadable=describe_loadable_weights(self.core.design, self.core.schedule),
        )


def schedule_block_design(
    design: Design,
    board: Board,
    budget: ResourceBudget | None,
    interval: int | None,
    fps: float | None,
    clock: float | None,
) -> BlockDesign:
    """Schedule `design` to fit beside one DMA channel for each of its ports."""
    request, _ = resolve_request(design, board, budget, interval, fps, clock)
    request = replace(request, input_lanes=None, output_lanes=None)
    part, netlist = board.part, design.netlist
    port_count = len(netlist.inputs) + len(netlist.outputs)
    if port_count > MAX_SMARTCONNECT_PORTS:
        raise InputError(
            f"the design has {port_count} ports, and the block design connects at most"
            f" {MAX_SMARTCONNECT_PORTS}; select fewer outputs with `fxflow quantize --output`"
        )
    capacity = part.capacity.to_rounded_dict()
    limits = dict(get_resource_limits(part, request.budget, request.max_interval))
    for name, count in CHANNEL_RESERVE.items():
        limits[name] = max(min(limits[name], capacity[name] - port_count * count), 0)
    try:
        schedule = find_schedule(netlist, part, limits, request.max_interval)
    except CheckFailed as error:
        raise CheckFailed(f"the core does not fit {board.name} beside its DMA: {error}") from None
    core = ScheduledCore(design, get_core_name(design), request, schedule)
    for port in core.interface.ports:
        if port.bits not in STREAM_WIDTHS:
            raise CheckFailed(
                f"{port.prefix} needs {port.bits} bits at this interval, and the AXI DMA has at"
                f" most {STREAM_WIDTHS[-1]}; raise --interval or lower --budget"
            )
    return BlockDesign(board, core)


def list_output_files(top: BoardTop | BlockDesign) -> list[str]:
    """Return the bitstream's name, and for a block design that of PYNQ's hardware handoff."""
    return [f"{top.module}.bit"] + [f"{top.module}.hwh"] * bool(top.board.processor)


def render_project_files(top: BoardTop | BlockDesign) -> dict[str, str]:
    """Return the sources of `top`, and the script that builds them."""
    interface = top.core.interface
    variables = {
        "board": top.board,
        "project_top": "system_wrapper" if top.board.processor else top.module,
        "outputs": list_output_files(top),
        "has_images": any(name.endswith(".mem") for name in top.files),
        "clock_mhz": top.core.constraints.clock_mhz,
        "dma": top.core.dma,
        "dmas": list(zip_longest(interface.inputs, interface.outputs)),
    }
    return top.files | {SCRIPT_FILE: render_integration_template(SCRIPT_FILE, interface, variables)}
