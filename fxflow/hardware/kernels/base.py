"""The base class of kernel instances: the nodes of the dataflow graph that both back ends emit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fxflow.fixed_point import Format
from fxflow.hardware.cost_model import MemoryMapper
from fxflow.hardware.hls_call import KernelCall, Parameters
from fxflow.hardware.hls_memories import HlsRom
from fxflow.hardware.streams import Stream
from fxflow.ir.netlist import IntegerOp
from fxflow.targets.resources import Resources


@dataclass(frozen=True)
class Rom:
    """Integer `values` of shape (words, elements), each element stored in `width` bits."""

    values: NDArray
    width: int

    def count_varying_bits(self) -> int:
        """Return the number of bits of a word that are not the same in all words."""
        changes = np.bitwise_or.reduce(self.values ^ self.values[0]).tolist()
        return sum((change % (1 << self.width)).bit_count() for change in changes)


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelInstance(ABC):
    """An instance of `fx_<kernel>.sv` and `<kernel>.h`. It executes `cycles` steps per sample.

    A step lasts one cycle. It may read a beat from each input, and may write a beat to the outputs
    `latency` cycles later. Backpressure stalls the entire pipeline. Stream utilities have no
    `operation`.
    """

    kernel: ClassVar[str]
    # Whether the SystemVerilog module has a LATENCY parameter, which it checks at elaboration.
    checks_latency: ClassVar[bool] = False
    # Whether the kernel applies the rounding and overflow modes of its output format.
    applies_output_modes: ClassVar[bool] = False
    # Whether the module has a `load` port and a LOAD_ID, for its `fx_weight_memory` instances.
    has_load_port: ClassVar[bool] = False
    # The template in `rtl_sim/templates` that instantiates the kernel in the top module.
    rtl_instance_template: ClassVar[str] = "instance.sv.j2"

    name: str
    layer: str
    operation: IntegerOp | None = None
    inputs: tuple[Stream, ...]
    outputs: tuple[Stream, ...]
    memory_mapper: MemoryMapper

    @property
    def input(self) -> Stream:
        return self.inputs[0]

    @property
    def output(self) -> Stream:
        return self.outputs[0]

    @property
    def description(self) -> str:
        """A short summary for reports and generated comments; empty for stream utilities."""
        return ""

    @property
    def is_loadable(self) -> bool:
        """Whether the host writes the tables of `get_roms`, whose LOAD_IDs follow their order.

        The parameters and the cost must then be independent of the tables' values.
        """
        return self.has_load_port and self.operation is not None and self.operation.is_loadable

    # Timing

    @property
    def cycles(self) -> int:
        return max(stream.beats for stream in self.inputs + self.outputs)

    @property
    def latency(self) -> int:
        return 1

    @property
    def burst_beats(self) -> int:
        """The output beats that are written consecutively, between idle periods."""
        return 1

    def get_read_steps(self, port: int) -> NDArray:
        """Return the indices of the steps that read a beat from input `port`."""
        return np.arange(0, self.cycles, self.cycles // self.inputs[port].beats)

    def get_write_steps(self) -> NDArray:
        """Return the indices of the steps that write a beat."""
        period = self.cycles // self.output.beats
        return np.arange(period - 1, self.cycles, period)

    # Code generation

    @abstractmethod
    def get_parameters(self) -> Parameters:
        """Return the parameters that the C++ template and the SystemVerilog module share."""

    def get_roms(self) -> dict[str, Rom]:
        """Return the constant tables, by parameter name."""
        return {}

    def get_rtl_parameters(self) -> Parameters:
        """Return the parameters of the SystemVerilog module, other than its ROM files."""
        latency: Parameters = {"LATENCY": self.latency} if self.checks_latency else {}
        return latency | self.get_parameters()

    def get_rtl_templates(self) -> dict[str, dict[str, Any]]:
        """Return the modules to generate for this instance, as template variables by template."""
        return {}

    def build_hls_call(self) -> KernelCall:
        """Return the C++ call. By default it passes `get_parameters` and `get_roms`."""
        parameters = self.get_parameters()
        roms = {
            name.lower(): HlsRom(rom.values, bool(parameters.get(f"{name}_BRAM_DEPTH")))
            for name, rom in self.get_roms().items()
        }
        return KernelCall(
            self.kernel, parameters, roms=roms, is_pipelined_function=self.cycles == 1
        )

    def build_packed_hls_rom(self, name: str) -> HlsRom:
        """Return the ROM `name` of `get_roms` for the C++, bit-packed at its element width."""
        rom, in_bram = self.get_roms()[name], self.get_parameters().get(f"{name}_BRAM_DEPTH")
        return HlsRom(rom.values, bool(in_bram), width=rom.width)

    # Cost model

    @abstractmethod
    def estimate_cost(self) -> Resources:
        """Estimate the resources, before the LUT coefficients of the family are applied.

        The formulas count the kernel's registers and logic. Their fractional factors and constant
        terms are empirical, from Yosys's results for 7-series parts.
        """

    def estimate_critical_path_ps(self) -> int:
        """Return a lower bound on the critical-path delay, or 0 if none is known."""
        return 0

    def estimate_timing_driven_luts(self, critical_path_ps: int = 0) -> float:
        """Estimate the LUTs that ABC9 adds for speed, if another path has `critical_path_ps`."""
        return 0

    def estimate_hls_interval(self) -> int:
        """Estimate the initiation interval of the C++. A single rewound loop has no overhead."""
        return self.cycles

    # Design-space exploration

    def to_approximate(self) -> "KernelInstance":
        """Return an equivalent instance with a fast, approximate `estimate_cost`."""
        return self

    def list_dsp_packings(self) -> list[int]:
        """Return the supported values of `products_per_dsp`; empty if no DSP can be used."""
        return []

    def has_narrow_dsp_group(self, products_per_dsp: int) -> bool:
        """Return whether that packing leaves a last group of lanes too narrow for a DSP."""
        return False

    def move_to_dsps(self, products_per_dsp: int) -> "KernelInstance":
        """Return this instance with every multiplier in DSPs, for one of `list_dsp_packings`."""
        raise NotImplementedError(f"the {self.kernel} kernel has no DSP implementation")


def make_format_parameters(prefix: str, format: Format) -> Parameters:
    return {f"{prefix}_WIDTH": format.width, f"{prefix}_SIGNED": int(format.signed)}


def make_alignment_parameters(instance: KernelInstance, shifts: tuple[int, ...]) -> Parameters:
    """Return the parameters that align two inputs, by `shifts`, to the output's binary point."""
    a, b = (stream.format for stream in instance.inputs)
    return {
        **make_format_parameters("A", a),
        "A_SHIFT": shifts[0],
        **make_format_parameters("B", b),
        "B_SHIFT": shifts[1],
        "OUT_WIDTH": instance.output.format.width,
    }


def make_unused_hls_rom(width: int | None = None) -> HlsRom:
    """Return a one-word ROM, for a C++ argument that the instance never reads."""
    return HlsRom(np.zeros((1, 1), np.int64), width=width, is_placeholder=True)


def get_last_fold_steps(cycles: int, fold_count: int, interleave: int) -> NDArray:
    """Return the steps that complete a sum, for `interleave` sums over `fold_count` passes."""
    first_steps = np.arange((fold_count - 1) * interleave, cycles, fold_count * interleave)
    return (first_steps[:, None] + np.arange(interleave)).ravel()
