"""The kernel of a folded `MatVec`: the cost of a matrix-vector unit, and its choice of DSPs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from fxflow.hardware.cost_model import (
    BRAM_READ_AND_LUT_PS,
    clog2,
    count_carry_cells,
    estimate_adder_tree,
    estimate_counter,
    estimate_multiplexer_luts,
)
from fxflow.hardware.kernels.base import (
    KernelInstance,
)
from fxflow.hardware.kernels.matvec_structure import MatVecStructure, Memories
from fxflow.targets.resources import Resources

# Yosys's 7-series delays: of a partial-product row with its adder, and of each further CARRY4.
SHARED_ROW_PS = 2454
CARRY4_PS = 114


@dataclass(frozen=True, eq=False, kw_only=True)
class MatVecKernel(MatVecStructure):
    def estimate_cost(self) -> Resources:
        folds, out_width = self.folds, self.output.format.width
        total = sum((memory.cost for memory in self._synthesized_memories), Resources())
        total += estimate_counter(folds.input) + estimate_counter(folds.output)
        total += estimate_counter(folds.total)
        total += estimate_counter(folds.group * folds.output)
        total += Resources(lut=8, ff=self.input.bits + self.output.bits + 3 * self.latency)
        if shift_width := self.operands.shift_width:
            shifter_luts = out_width * estimate_multiplexer_luts(1 << shift_width)
            total += Resources(lut=shifter_luts, ff=out_width + shift_width) * self.output.lanes
        lut_latency, dsp_latency = self._get_product_latencies()
        if self._lut_lane_count:
            total = sum(self._itemize_lut_lanes(max(dsp_latency - lut_latency, 0)), total)
        if self.dsp_lane_count:
            total = sum(self._itemize_dsp_lanes(max(lut_latency - dsp_latency, 0)), total)
        if self.memory_mapper.family.always_timing_driven:
            total += Resources(lut=self.estimate_timing_driven_luts())
        return total

    def estimate_critical_path_ps(self) -> int:
        weights, _, partial_sums = self._map_memories()
        has_lut_after_bram = partial_sums.bram_depth or (weights.bram_depth and weights.cost.lut)
        return BRAM_READ_AND_LUT_PS if has_lut_after_bram else 0

    def estimate_timing_driven_luts(self, critical_path_ps: int = 0) -> float:
        if critical_path_ps >= SHARED_ROW_PS + self.input.format.width // 4 * CARRY4_PS:
            return 0
        return self.lut_multipliers.timing_driven_luts * self._lut_lane_count

    def to_approximate(self) -> KernelInstance:
        return replace(self, is_approximate=True)

    def list_dsp_packings(self) -> list[int]:
        return [count for count in self.packings if count <= self.pe_count * self.pixel_count]

    def has_narrow_dsp_group(self, products_per_dsp: int) -> bool:
        packing = self.packings[products_per_dsp]
        return 0 < self.pe_count % packing.weights_per_dsp < packing.min_weights

    def move_to_dsps(self, products_per_dsp: int) -> KernelInstance:
        return replace(self, products_per_dsp=products_per_dsp, dsp_lane_count=self.output.lanes)

    def _itemize_lut_lanes(self, alignment_cycles: int) -> Iterator[Resources]:
        """Yield the multipliers, accumulators and input pre-adders of the LUT lanes."""
        multipliers, used_bits = self.lut_multipliers, self._used_bit_counts[self._dsp_pe_count :]
        used_fraction = float(used_bits.mean()) / self.weight_format.width
        lane_cost = multipliers.estimate_lane_cost(used_fraction, self._weight_register_count)
        lane_cost += self._estimate_accumulator(multipliers.sum_width, alignment_cycles)
        yield lane_cost * self._lut_lane_count
        group_count = ceil(len(used_bits) / self.pe_count)
        yield multipliers.estimate_input_cost() * (group_count * self.pixel_count)

    def _itemize_dsp_lanes(self, alignment_cycles: int) -> Iterator[Resources]:
        """Yield the DSPs and accumulators, input skew registers and sign logic of the DSP lanes."""
        packing, chain_count, simd_width = self.packing, self._chain_count, self.simd_width
        family = self.memory_mapper.family
        full_groups, remaining_lanes = divmod(self._dsp_pe_count, self.pe_count)
        # An instantiated DSP contains the first register of each operand.
        mean_skew = (packing.chain_length + (-1 if family.dsp_cell else 1)) / 2
        lane_cost = estimate_adder_tree(chain_count, packing.field_width)
        lane_cost += Resources(ff=self._weight_register_count * mean_skew)
        sum_width = packing.field_width + clog2(chain_count)
        lane_cost += self._estimate_accumulator(sum_width, alignment_cycles)
        if not family.has_dsp_adder:
            cascade_luts = (simd_width - chain_count) * packing.field_width
            cascade_luts += chain_count * packing.offset.bit_count()
            lane_cost += Resources(cascade_luts, 3 * simd_width * packing.field_width)
        yield lane_cost * self.dsp_lane_count + Resources(dsp=self._dsp_count)
        skew_registers = Resources(ff=simd_width * self.input.format.width * mean_skew)
        yield skew_registers * (self.pixel_count * (full_groups + bool(remaining_lanes)))
        top_weights = full_groups * ceil(self.pe_count / packing.weights_per_dsp)
        top_weights += ceil(remaining_lanes / packing.weights_per_dsp)
        lower_weights = self._dsp_pe_count - top_weights
        if self.weight_format.signed and lower_weights and not family.dsp_cell:
            # Without a pre-adder, LUTs subtract the sign bits of the lower weights.
            yield Resources(
                lut=simd_width * (self.weight_format.width * lower_weights + top_weights)
            )

    def _estimate_accumulator(self, sum_width: int, alignment_cycles: int) -> Resources:
        """Estimate one lane's accumulator, and the registers that align LUT and DSP lanes."""
        out_width = self.output.format.width
        sum_width = min(sum_width, out_width)
        has_constant_init = self.folds.group * self.folds.output == 1
        if self.folds.input == 1:
            luts = 0.5 * sum_width if has_constant_init else sum_width
            return Resources(luts, sum_width * alignment_cycles, carry=count_carry_cells(out_width))
        # The multiplexer for the initial value shares the adder's LUTs if the sum is narrower.
        multiplexed_luts = out_width * (1.1 if sum_width < out_width else 1.7)
        luts = sum_width if has_constant_init else multiplexed_luts
        return Resources(
            luts, out_width + sum_width * alignment_cycles, carry=count_carry_cells(out_width)
        )

    @property
    def _dsp_count(self) -> int:
        """The DSPs that synthesis keeps. It removes an inferred one whose weights are all zero."""
        count = self.packing.weights_per_dsp
        if self.memory_mapper.family.dsp_cell:
            full_groups, remaining_lanes = divmod(self._dsp_pe_count, self.pe_count)
            column_count = full_groups * ceil(self.pe_count / count) + ceil(remaining_lanes / count)
            return column_count * self.simd_width
        lanes = np.arange(self._dsp_pe_count)
        first_lanes = lanes[lanes % self.pe_count % count == 0]
        used_bits = np.add.reduceat(self._used_bit_counts[: self._dsp_pe_count], first_lanes)
        return int(np.count_nonzero(used_bits))

    @property
    def _weight_register_count(self) -> float:
        """Flip-flops per lane. A shallow ROM has at most 2 ** depth distinct bit columns."""
        distinct_columns = 1 << (24 if self.is_loadable else min(self.folds.total, 24))
        weight_bits = self.simd_width * self.weight_format.width / self.pixel_count
        return min(weight_bits, distinct_columns / self.output.lanes)

    @cached_property
    def _synthesized_memories(self) -> Memories:
        """`_map_memories`, without the constant bits of block ROMs, which synthesis removes."""
        memories = self._map_memories()
        if self.is_approximate or self.is_loadable or not memories.acc_init.bram_depth:
            return memories
        weights, acc_init = (
            self.memory_mapper.narrow_rom(mapping, rom.count_varying_bits())
            if mapping.bram_depth
            else mapping
            for mapping, rom in zip(memories[:2], self.get_roms().values(), strict=False)
        )
        return memories._replace(weights=weights, acc_init=acc_init)
