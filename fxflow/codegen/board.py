"""A board's top level: the core, scheduled to fit beside the UART link, its clock and its pins."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, inf
from typing import NamedTuple

from fxflow.codegen.rendering import get_template_environment
from fxflow.codegen.rtl import copy_kernels, render_rtl_files
from fxflow.codegen.scheduling import DEFAULT_NAME, ResourceBudget, ScheduledCore
from fxflow.design import Design
from fxflow.design.board_session import get_port_layouts, validate_baud_rate
from fxflow.design.board_store import compute_bitstream_hash
from fxflow.design.constraints import ScheduleConstraints
from fxflow.design.interface import PortInterface
from fxflow.design.schedule_store import read_schedule
from fxflow.design.schema.board import BoardMetadata
from fxflow.design.weight_images import describe_loadable_weights
from fxflow.hardware import Schedule, find_schedule
from fxflow.hardware.cost_model import MemoryMapper, MemoryMapping, clog2
from fxflow.ir.netlist import Netlist
from fxflow.link import protocol
from fxflow.link.protocol import Command, PortLayout, Status
from fxflow.support.errors import CheckFailed, InputError
from fxflow.support.progress import logger
from fxflow.targets.boards import Board
from fxflow.targets.clocks import ClockSource, select_clock
from fxflow.targets.parts import Part, find_part
from fxflow.targets.resources import Resources, parse_budget
from fxflow.tools.bitstream import BITSTREAM_FLOWS

# Yosys's counts for the link on 4-input LUTs, rounded up, without the buffers' memories.
LINK_COST = Resources(lut=380, ff=240)
BUFFER_COST = Resources(lut=40, ff=25)
BUFFER_BRAM_COST = 100  # a buffer takes a block RAM if that saves this many LUTs

# The UART limits the throughput, and place-and-route time grows with the size. The default budget
# therefore starts at these limits, and doubles until the core fits.
INITIAL_BUDGET = {"lut": 5000, "dsp": 16}

MIN_CYCLES_PER_BIT = 8
STANDARD_BAUD_RATES = (3_000_000, 2_000_000, 1_000_000, 230_400, 115_200, 38_400, 9600, 1200, 300)
PHASE_FRACTION_BITS = 8  # bounds the baud rate error at 0.2%
RESET_MICROSECONDS = 15

_LINK_KERNELS = {"input_buffer", "output_buffer"} | {
    f"{layer}_{side}" for layer in ("uart", "frame") for side in ("receiver", "transmitter")
}


class PayloadLengths(NamedTuple):
    """The bytes in the payloads of a command."""

    request: int
    reply: int


@dataclass(frozen=True)
class BoardTop:
    """A scheduled `core` with one lane per port, behind a UART at `baud_rate`."""

    board: Board
    core: ScheduledCore
    clock: ClockSource
    baud_rate: int

    @property
    def module(self) -> str:
        return f"{self.core.name}_board"

    @cached_property
    def files(self) -> dict[str, str]:
        """Every source of the top level, by name."""
        core, family = self.core, self.board.part.family
        kernels = _LINK_KERNELS | ({"weight_bridge"} if core.interface.has_weight_port else set())
        files = render_rtl_files(core) | copy_kernels(kernels, core.name, family)
        files[f"{self.module}.sv"] = self._render_top()
        files[f"{core.name}_clock.sv"] = render_clock_module(core.name, self.board, self.clock)
        if flow := BITSTREAM_FLOWS.get(family.name):
            files[flow.pins_file] = _render_template(flow.pins_file, board=self.board)
        elif family.is_amd:
            files["pins.xdc"] = _render_template("pins.xdc", board=self.board)
        return files

    def build_metadata(self) -> BoardMetadata:
        sources = repr([self.board.to_json(), sorted(self.files.items())])
        return BoardMetadata(
            design=compute_bitstream_hash(self.core.design),
            board=self.board.to_json(),
            top=self.module,
            clock_mhz=self.clock.mhz,
            baud_rate=self.baud_rate,
            latency=self.core.schedule.latency,
            interval=self.core.schedule.timing.interval,
            source_hash=hashlib.sha256(sources.encode()).hexdigest(),
            loadable=describe_loadable_weights(self.core.design, self.core.schedule),
        )

    def _list_commands(self) -> dict[Command, PayloadLengths]:
        netlist = self.core.design.netlist
        input_bytes = protocol.count_payload_bytes(get_port_layouts(netlist.inputs))
        output_bytes = protocol.count_payload_bytes(get_port_layouts(netlist.outputs))
        commands = {
            Command.IDENTIFY: PayloadLengths(0, protocol.IDENTITY_BYTES),
            Command.INFER: PayloadLengths(input_bytes, protocol.LATENCY_BYTES + output_bytes),
            Command.CLEAR_STATE: PayloadLengths(0, 0),
        }
        if self.core.interface.has_weight_port:
            request_bytes = protocol.WEIGHT_WRITE_COUNT * protocol.WEIGHT_WRITE.itemsize
            commands[Command.LOAD_WEIGHTS] = PayloadLengths(request_bytes, 1)
        return commands

    def _render_top(self) -> str:
        commands, cycles_per_bit = self._list_commands(), self.clock.mhz * 1e6 / self.baud_rate
        phase_width = clog2(ceil(cycles_per_bit)) + PHASE_FRACTION_BITS
        return _render_template(
            "board_top.sv",
            board=self.board,
            core=self.core,
            clock=self.clock,
            baud_rate=self.baud_rate,
            phase_width=phase_width,
            phase_step=round((1 << phase_width) / cycles_per_bit),
            commands=commands,
            statuses=Status,
            identity=protocol.encode_identity(compute_bitstream_hash(self.core.design)),
            length_width=max(map(max, commands.values())).bit_length(),
            latency_width=min(self.core.schedule.latency.bit_length() + 2, 32),
            reset_width=clog2(ceil(RESET_MICROSECONDS * self.clock.mhz)),
            map_buffer=lambda port: _map_buffer(self.board.part, port),
        )


def render_clock_module(core_name: str, board: Board, clock: ClockSource) -> str:
    return _render_template("board_clock.sv", name=core_name, board=board, clock=clock)


def schedule_board(
    design: Design,
    board: Board,
    budget: ResourceBudget | None = None,
    interval: int | None = None,
    fps: float | None = None,
    clock: float | None = None,
    baud: int | None = None,
    max_cells: float = inf,
) -> BoardTop:
    """Schedule `design` to fit beside the link, in at most `max_cells` logic cells.

    Without `budget`, `interval` and `fps`, those of the last emit command or of `quantize` apply,
    if they were for the board's part.
    """
    if board.processor:
        raise InputError(
            f"{board.name} reaches the core through a DMA, so it has no UART top level; `fxflow"
            " cosim` without --board simulates the core"
        )
    request, source = resolve_request(design, board, budget, interval, fps, clock)
    baud_rate = _select_baud_rate(board, source.mhz, baud)
    schedule = _find_fitting_schedule(design, board, request, max_cells)
    core = ScheduledCore(design, get_core_name(design), request, schedule)
    return BoardTop(board, core, source, baud_rate)


def get_core_name(design: Design) -> str:
    return stored.name if (stored := read_schedule(design)) else DEFAULT_NAME


def resolve_request(
    design: Design,
    board: Board,
    budget: ResourceBudget | None,
    interval: int | None,
    fps: float | None,
    clock: float | None,
) -> tuple[ScheduleConstraints, ClockSource]:
    """Return the constraints for the options of `build`, with one lane per port, and the clock."""
    if design.plan.graph.has_float_head:
        raise InputError(
            f"{design.folder} ends in a float softmax, which only HLS can build; quantize with"
            " --head softmax or --head logits for a board"
        )
    if isinstance(budget, Mapping):
        budget = ",".join(f"{resource}={count}" for resource, count in budget.items())
    limits = None if budget is None else parse_budget(budget)
    stored = read_schedule(design)
    target = design.summary.get("target")
    previous = stored.constraints if stored and stored.target == target else None
    previous = previous or (ScheduleConstraints(**target) if target else ScheduleConstraints())
    if (budget, interval, fps) == (None, None, None) and find_part(previous.part) == board.part:
        limits, interval, fps = previous.budget, previous.interval, previous.fps

    requested_mhz = (board.clock_mhz or board.oscillator_mhz) if clock is None else clock
    request = ScheduleConstraints(board.part.reference, limits, interval, 1, 1, requested_mhz, fps)
    request.validate_ranges()
    source = select_clock(board, requested_mhz)
    if requested_mhz - source.mhz > 1e-3:
        logger.info(f"The nearest clock below {requested_mhz:g} MHz is {source.mhz:g} MHz.")
    request = replace(request, clock_mhz=source.mhz)
    if request.max_interval == 0:
        raise CheckFailed(
            f"--fps {fps:,.0f} is more than one sample per cycle at {source.mhz:g} MHz; lower it"
        )
    return request, source


def _select_baud_rate(board: Board, clock_mhz: float, requested: int | None) -> int:
    validate_baud_rate(requested)
    max_rate = int(clock_mhz * 1e6 / MIN_CYCLES_PER_BIT)
    if requested is None:
        return next(rate for rate in (board.baud_rate, *STANDARD_BAUD_RATES) if rate <= max_rate)
    if requested > max_rate:
        raise InputError(
            f"--baud {requested} is too high for a clock of {clock_mhz:g} MHz; specify at most"
            f" {max_rate}, or raise --clock"
        )
    return requested


def _map_buffer(part: Part, port: PortInterface | PortLayout) -> MemoryMapping:
    return MemoryMapper(part.family, BUFFER_BRAM_COST).map_ram(port.width, port.elements)


def count_logic_cells(part: Part, resources: Resources) -> float:
    """Estimate the LUTs that `resources` occupy, including those that only feed a flip-flop."""
    return resources.lut + part.family.route_through_fraction * resources.ff


def _find_fitting_schedule(
    design: Design, board: Board, request: ScheduleConstraints, max_cells: float
) -> Schedule:
    netlist, part = design.netlist, board.part.configure_for_clock(request.clock_mhz)
    family = part.family
    layouts = get_port_layouts([*netlist.inputs, *netlist.outputs])
    link = sum((_map_buffer(part, port).cost + BUFFER_COST for port in layouts), LINK_COST)
    available = replace(
        part.capacity,
        lut=family.max_utilization * part.capacity.lut - count_logic_cells(part, link),
        ff=family.max_utilization * part.capacity.ff - link.ff,
        bram=part.capacity.bram - link.bram,
    ).to_rounded_dict()
    if exceeded := [name.upper() for name, count in available.items() if count < 0]:
        raise CheckFailed(
            f"the UART link and its sample buffers alone exceed the {exceeded[0]}s of {part.name};"
            " quantize the input to fewer bits, or choose a larger board"
        )
    available["lut"] = int(min(available["lut"], max_cells))
    budget, interval = request.budget or {}, request.max_interval
    limits = {name: min(count, budget.get(name, count)) for name, count in available.items()}
    # The `lut` estimates of this part are logic cells. Those of a user's budget are only LUTs.
    # It needs no margin, since `build` tries a smaller core if the part is full.
    cell_part = replace(part, family=replace(family, counts_route_throughs=True, lut_margin=0))
    try:
        if "lut" in budget:
            schedule = find_schedule(netlist, part, limits, interval, 1, 1)
            if count_logic_cells(part, schedule.worst_case_resources) <= available["lut"]:
                return schedule
            limits["lut"] = available["lut"]
        caps = {} if budget or interval else INITIAL_BUDGET
        return replace(
            _search_growing_budget(netlist, cell_part, limits, caps, interval), part=part
        )
    except CheckFailed as error:
        raise CheckFailed(f"the core does not fit {board.name} beside the link: {error}") from None


def _search_growing_budget(
    netlist: Netlist, part: Part, limits: dict[str, int], caps: dict[str, int], interval: int | None
) -> Schedule:
    """Find a schedule within `limits` and `caps`, doubling the caps until there is one."""
    while True:
        budget = {name: min(count, caps.get(name, count)) for name, count in limits.items()}
        try:
            return find_schedule(netlist, part, budget, interval, 1, 1)
        except CheckFailed:
            if budget == limits:
                raise
        caps = {name: 2 * count for name, count in caps.items()}


def _render_template(template_name: str, **variables: object) -> str:
    environment = get_template_environment("fxflow.rtl_sim")
    return environment.get_template(f"{template_name}.j2").render(variables)
