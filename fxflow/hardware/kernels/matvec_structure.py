"""The lanes, memories and parameters of a matrix-vector unit with a weight ROM."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fxflow.fixed_point import Format
from fxflow.hardware.cost_model import (
    MemoryMapping,
    clog2,
)
from fxflow.hardware.hls_call import (
    KernelCall,
    Parameters,
    make_stream_ram,
)
from fxflow.hardware.kernels.base import (
    KernelInstance,
    Rom,
    get_last_fold_steps,
    make_format_parameters,
    make_unused_hls_rom,
)
from fxflow.hardware.kernels.dsp_packing import Packing, ProductBounds, enumerate_packings
from fxflow.hardware.kernels.lut_multipliers import LutMultipliers, select_lut_multipliers
from fxflow.hardware.kernels.matvec_operands import (
    OperandRanges,
    compute_operand_ranges,
    order_weights_by_arrival,
)
from fxflow.ir.netlist.operations import MatVec


class FoldCounts(NamedTuple):
    """The trip counts of the kernel's loops, outermost first."""

    group: int
    input: int
    output: int

    @property
    def total(self) -> int:
        return self.group * self.input * self.output


class Memories(NamedTuple):
    weights: MemoryMapping
    acc_init: MemoryMapping
    partial_sums: MemoryMapping


@dataclass(frozen=True, eq=False, kw_only=True)
class MatVecStructure(KernelInstance):
    """A matrix-vector unit: `parallel_groups` × `pe_count` × `simd_width` multiply-adds per cycle.

    An input beat is registered and reused for every output fold, so no input buffer is needed and
    the results are written in a burst. Each weight serves `pixel_count` pixels at once. Input
    beats are laid out [pixel][input][group], and output beats [pixel][group][output].
    `dsp_lane_count` output lanes, the first of every pixel, multiply in DSPs, with
    `products_per_dsp` products each, and the others in LUTs.
    """

    kernel = "matvec"
    checks_latency = True
    has_load_port = True

    operation: MatVec
    channel_lanes: int | None
    parallel_groups: int
    pixel_count: int = 1
    products_per_dsp: int = 1
    dsp_lane_count: int = 0
    is_approximate: bool = False  # assume that every weight bit is used, without reading weights

    @property
    def simd_width(self) -> int:
        return self.input.lanes // (self.pixel_count * self.parallel_groups)

    @property
    def pe_count(self) -> int:
        return self._pixel_lane_count // self.parallel_groups

    @cached_property
    def folds(self) -> FoldCounts:
        matvec, output_count = self.operation, len(self.operation.bias)
        return FoldCounts(
            group=matvec.groups // self.parallel_groups,
            input=matvec.weights.size // output_count // self.simd_width,
            output=output_count // matvec.groups // self.pe_count,
        )

    @property
    def operands(self) -> OperandRanges:
        return compute_operand_ranges(self.operation)

    @property
    def weight_format(self) -> Format:
        return self.operands.weight_format

    @cached_property
    def packings(self) -> dict[int, Packing]:
        return enumerate_packings(
            self.memory_mapper.family,
            _compute_product_bounds(self.operation, self.channel_lanes),
            self.input.format,
            self.simd_width,
            self.pixel_count,
        )

    @property
    def packing(self) -> Packing:
        return self.packings[self.products_per_dsp] if self.dsp_lane_count else Packing()

    @cached_property
    def lut_multipliers(self) -> LutMultipliers:
        widths = self.input.format.width, self.weight_format.width, self.simd_width
        return select_lut_multipliers(self.memory_mapper.family, *widths)

    @property
    def description(self) -> str:
        shape = f"{self.output.lanes}×{self.simd_width}"
        if not self.dsp_lane_count:
            return f"{shape} in LUTs"
        outputs = f"{self.dsp_lane_count} outputs " if self._lut_lane_count else ""
        packing = f" {self.products_per_dsp} to each" if self.products_per_dsp > 1 else ""
        return f"{shape}, {outputs}in DSPs{packing}"

    @property
    def cycles(self) -> int:
        return self.input.beats * self.folds.output

    @property
    def latency(self) -> int:
        return 2 + max(self._get_product_latencies()) + bool(self.operands.shift_width)

    @property
    def burst_beats(self) -> int:
        return self.folds.output if self.folds.input > 1 else 1

    def get_write_steps(self) -> NDArray:
        return get_last_fold_steps(self.cycles, self.folds.input, self.folds.output)

    def get_parameters(self) -> Parameters:
        memories = self._map_memories()
        return {
            **make_format_parameters("IN", self.input.format),
            **make_format_parameters("WEIGHT", self.weight_format),
            "OUT_WIDTH": self.output.format.width,
            "SHIFT_WIDTH": self.operands.shift_width,
            "PIXEL_COUNT": self.pixel_count,
            "PARALLEL_GROUPS": self.parallel_groups,
            "SIMD_WIDTH": self.simd_width,
            "PE_COUNT": self.pe_count,
            "GROUP_FOLDS": self.folds.group,
            "INPUT_FOLDS": self.folds.input,
            "OUTPUT_FOLDS": self.folds.output,
            "DSP_LANE_COUNT": self._dsp_pe_count,
            "WEIGHTS_PER_DSP": self.packing.weights_per_dsp,
            "PACKED_WIDTH": self.packing.packed_width,
            "FIELD_WIDTH": self.packing.field_width,
            "CHAIN": self.packing.chain_length,
            "FIELD_OFFSET": self.packing.offset,
            "WEIGHTS_BRAM_DEPTH": memories.weights.bram_depth,
            "ACC_INIT_BRAM_DEPTH": memories.acc_init.bram_depth,
            "SUMS_BRAM_DEPTH": memories.partial_sums.bram_depth,
        }

    def get_rtl_parameters(self) -> Parameters:
        return super().get_rtl_parameters() | {
            "LUT_CHAIN_PAIRS": self.lut_multipliers.chain_pairs,
            "LUT_CYCLE_ADDERS": self.lut_multipliers.adders_per_cycle,
        }

    def get_roms(self) -> dict[str, Rom]:
        """WEIGHTS has one word per step. The other ROMs have one word per output beat."""
        matvec = self.operation
        weights = _arrange_weight_words(
            matvec, self.channel_lanes, self.parallel_groups, self.folds
        )
        acc_init = (
            self._arrange_beats(matvec.bias.astype(object)) - self.compute_offset_correction()
        )
        roms = {
            "WEIGHTS": Rom(weights, self.weight_format.width),
            "ACC_INIT": Rom(acc_init, self.output.format.width),
        }
        if self.operands.shift_width:
            roms["SHIFTS"] = Rom(self._arrange_beats(matvec.shifts), self.operands.shift_width)
        return roms

    def compute_offset_correction(self) -> NDArray:
        """Return the offset that the RTL's unsigned arithmetic adds to each sum, as (beats, lanes).

        Each DSP cascade starts at the packing's offset. LUT multipliers convert a signed input to
        offset binary, and replace the row of the weights' sign bit by its one's complement.
        """
        x, weight, input_folds = self.input.format, self.weight_format, self.folds.input
        weights = self.operation.weights.reshape(len(self.operation.bias), -1)
        input_offsets = weights.sum(axis=1).astype(object) * (x.signed << (x.width - 1))
        complement = self.lut_multipliers.complement_offset * (weight.signed << (weight.width - 1))
        offsets = input_offsets + input_folds * complement
        offsets = offsets.reshape(-1, self._pixel_lane_count)
        offsets[:, : self._dsp_pe_count] = input_folds * self._chain_count * self.packing.offset
        return self._arrange_beats(offsets)

    def build_hls_call(self) -> KernelCall:
        call, y = super().build_hls_call(), self.output
        # The C++ uses signed arithmetic, so it starts from the bias without an offset correction.
        bias = self._arrange_beats(self.operation.bias)
        bias_width = Format.from_integer_range(min(int(bias.min()), -1), int(bias.max()), 0).width
        bram_depth = self._map_memories().partial_sums.bram_depth
        shifts = call.roms.get("shifts", make_unused_hls_rom())
        if self.is_loadable:
            bias_width = y.format.width + (not y.format.signed)
        return replace(
            call,
            parameters={**call.parameters, "WORDS": self.folds.total, "BIAS_WIDTH": bias_width},
            memories={"partial_sums": make_stream_ram(y, self.folds.output, y.lanes, bram_depth)},
            roms={
                "weights": replace(call.roms["weights"], width=self.weight_format.width),
                "biases": replace(call.roms["acc_init"], values=bias, width=bias_width),
                "shifts": replace(shifts, width=max(self.operands.shift_width, 1)),
            },
        )

    def _arrange_beats(self, channel_values: NDArray) -> NDArray:
        """Return one value per output channel as (output beats, lanes), repeated for each pixel."""
        return np.tile(channel_values.reshape(-1, self._pixel_lane_count), self.pixel_count)

    @property
    def _lut_lane_count(self) -> int:
        return self.output.lanes - self.dsp_lane_count

    @property
    def _pixel_lane_count(self) -> int:
        """The output lanes of one pixel."""
        return self.output.lanes // self.pixel_count

    @property
    def _dsp_pe_count(self) -> int:
        """The output lanes of one pixel that multiply in DSPs."""
        return self.dsp_lane_count // self.pixel_count

    @property
    def _chain_count(self) -> int:
        return ceil(self.simd_width / self.packing.chain_length)

    @cached_property
    def _used_bit_counts(self) -> NDArray:
        """The number of weight bits that are set in any step, as (lanes of a pixel, inputs).

        Synthesis removes the logic of the other bits, such as those for an image's empty border.
        """
        shape = self._pixel_lane_count, self.simd_width
        if self.is_approximate or self.is_loadable:
            return np.broadcast_to(self.weight_format.width, shape)
        counts = _count_used_bits(
            self.operation, self.channel_lanes, self.parallel_groups, self.folds
        )
        return counts.reshape(shape)

    def _get_product_latencies(self) -> tuple[int, int]:
        """Return the latencies of the LUT and the DSP multipliers, or 0 where there are none."""
        lut_latency = self.lut_multipliers.latency
        dsp_latency = 3 + self.packing.chain_length + clog2(self._chain_count)
        return lut_latency * (self._lut_lane_count > 0), dsp_latency * (self.dsp_lane_count > 0)

    def _map_memories(self) -> Memories:
        folds, mapper = self.folds, self.memory_mapper
        acc_init_depth = 1 if self.operands.has_uniform_acc_init else folds.group * folds.output
        partial_sum_depth = folds.output if folds.input > 1 and folds.output > 1 else 0
        map_table = mapper.map_ram if self.is_loadable else mapper.map_rom
        acc_init = map_table(self.output.bits, acc_init_depth)
        if not (acc_init.bram_depth or self.is_loadable):  # synthesis merges the pixels' columns
            acc_init = replace(acc_init, cost=acc_init.cost * (1 / self.pixel_count))
        return Memories(
            map_table(int(self._used_bit_counts.sum()), folds.total),
            acc_init,
            mapper.map_delay_line(self.output.bits, partial_sum_depth),
        )


@lru_cache(maxsize=1024)
def _compute_product_bounds(matvec: MatVec, channel_lanes: int | None) -> ProductBounds:
    operands = compute_operand_ranges(matvec)
    if matvec.is_loadable:
        weight_range = operands.weight_format.raw_min, operands.weight_format.raw_max
        return ProductBounds.from_ranges(weight_range, operands.input_range)
    weights = order_weights_by_arrival(matvec.weights, channel_lanes)
    return ProductBounds.from_weights(weights, operands.input_range)


def _arrange_weight_words(
    matvec: MatVec, channel_lanes: int | None, parallel_groups: int, folds: FoldCounts
) -> NDArray:
    """Return one word of weights per step, laid out [group][output][input]."""
    pe_count = len(matvec.bias) // matvec.groups // folds.output
    shape = (folds.group, parallel_groups, folds.output, pe_count, folds.input, -1)
    weights = order_weights_by_arrival(matvec.weights, channel_lanes).reshape(shape)
    return weights.transpose(0, 4, 2, 1, 3, 5).reshape(folds.total, -1)


@lru_cache(maxsize=1024)
def _count_used_bits(
    matvec: MatVec, channel_lanes: int | None, parallel_groups: int, folds: FoldCounts
) -> NDArray:
    words = _arrange_weight_words(matvec, channel_lanes, parallel_groups, folds)
    mask = (1 << compute_operand_ranges(matvec).weight_format.width) - 1
    return np.bitwise_count(np.bitwise_or.reduce(words) & mask).astype(np.int64)
