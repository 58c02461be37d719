"""Resource estimates that the scheduler and the quantizer share. They model Yosys's results."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil

from fxflow.hardware.cost_terms import ItemizedResources
from fxflow.targets.families import Family
from fxflow.targets.resources import CARRY_CELL_BITS, Resources

# Formulas count LUTs of this size, except those of memories, which follow the family's record.
REFERENCE_LUT_SIZE = 6
ROM_BITS_PER_LUT = 1 << REFERENCE_LUT_SIZE
BANKED_ROM_OVERHEAD = 1.2  # Yosys's LUTs per LUT of an ideal multiplexer tree over the banks

# Path delays on a 7-series part, in the delay model of Yosys's LUT mapper.
BRAM_READ_PS = 2454
BRAM_READ_AND_LUT_PS = 2992

# Formats are chosen before the schedule, so their cost assumes this initiation interval and this
# cost per block RAM, in LUTs. Arithmetic scales inversely with the interval; weights do not.
NOMINAL_INTERVAL = 1000
NOMINAL_BRAM_COST = 180


def estimate_multiply_add_luts(weight_bits: float, input_bits: float) -> float:
    """Estimate the LUTs of one multiply-add per cycle.

    Each weight bit and pair of inputs has one partial-product row and one adder, and half of the
    rows share the adder's LUTs: (1 + 0.5) / 2 = 0.75 LUTs per weight bit and row bit.
    """
    return 0.75 * weight_bits * (input_bits + 1) + 1


def estimate_layer_cost(
    multiply_adds: float, weights: float, weight_bits: float, input_bits: float
) -> float:
    """Estimate a linear layer's arithmetic and memory, in LUTs at `NOMINAL_INTERVAL`."""
    arithmetic = (
        multiply_adds * estimate_multiply_add_luts(weight_bits, input_bits) / NOMINAL_INTERVAL
    )
    return arithmetic + weights * weight_bits * NOMINAL_BRAM_COST / (18 * 1024)


def clog2(count: int) -> int:
    """Return ceil(log2(`count`)), like SystemVerilog's `$clog2`."""
    return (count - 1).bit_length()


def count_carry_cells(width: int) -> int:
    """Return the carry cells of an adder with `width` result bits. Up to 2 bits, it needs none."""
    return ceil(width / CARRY_CELL_BITS) if width > 2 else 0


def count_comparator_carry_cells(width: int) -> int:
    """Return the carry cells of a magnitude comparator, each LUT of which reads 3 bit pairs."""
    return count_carry_cells(ceil(width / 3))


def estimate_counter(count: int) -> Resources:
    bits = clog2(count)
    return (
        Resources(lut=1.2 + bits / 3, ff=bits + 2, carry=count_carry_cells(bits))
        if count > 1
        else Resources()
    )


def estimate_multiplexer_luts(input_count: int, lut_size: int = REFERENCE_LUT_SIZE) -> float:
    """Estimate the LUTs per bit of a multiplexer with `input_count` data inputs."""
    return 0 if input_count < 2 else ceil((2 * input_count - 3) / (lut_size - 1))


@lru_cache(maxsize=4096)
def estimate_adder_tree(term_count: int, width: int, shift_step: int = 0) -> Resources:
    """Estimate a pipelined tree over `term_count` terms, each shifted `shift_step` bits further.

    An adder needs LUTs only where its operands overlap.
    """
    total = Resources()
    for level in range(clog2(term_count)):
        adder_count, shift = term_count // 2, shift_step << level
        term_count -= adder_count
        sum_width = width + (max(shift, 2) if shift_step and level == 0 else shift or 1)
        luts = adder_count * max(width - shift, 1)
        carry = adder_count * count_carry_cells(sum_width - shift)
        total += ItemizedResources(lut=luts, ff=term_count * sum_width, carry=carry, adder_lut=luts)
        width = sum_width
    return total


@dataclass(frozen=True)
class MemoryMapping:
    """`bram_depth` is the depth to declare for block RAM, or 0 for LUTs and registers."""

    bram_depth: int
    cost: Resources


@dataclass(frozen=True)
class MemoryMapper:
    """Maps a memory to block RAM if that saves at least `bram_cost` LUTs per block."""

    family: Family
    bram_cost: float

    def map_rom(self, width: int, depth: int) -> MemoryMapping:
        return _map_memory(self, width, depth, True)

    def narrow_rom(self, rom: MemoryMapping, width: int) -> MemoryMapping:
        """Return the block ROM `rom`, after synthesis has removed all but `width` bit columns."""
        return MemoryMapping(
            rom.bram_depth, _estimate_bram(self.family, width, rom.bram_depth, True)
        )

    def map_ram(self, width: int, depth: int) -> MemoryMapping:
        return _map_memory(self, width, depth, False)

    def map_delay_line(self, width: int, depth: int) -> MemoryMapping:
        """Map a delay line of `depth` words to registers, or to a circular buffer in RAM."""
        if depth <= 2 or width == 0:
            return MemoryMapping(0, Resources(ff=width * depth))
        ram = self.map_ram(width, depth)
        registers = Resources(ff=clog2(depth)) + self._estimate_output_register(ram, width)
        return MemoryMapping(ram.bram_depth, ram.cost + estimate_counter(depth) + registers)

    def map_fifo(self, width: int, depth: int) -> MemoryMapping:
        if depth <= 1:
            return MemoryMapping(0, Resources(lut=2, ff=width + 1) * depth)
        ram = self.map_ram(width, depth)
        occupancy_counter = Resources(lut=1.4 * clog2(depth) + 6, ff=clog2(depth) + 3)
        occupancy_counter += Resources(carry=count_carry_cells(clog2(depth) + 1))
        control = estimate_counter(depth) * 2 + occupancy_counter
        return MemoryMapping(
            ram.bram_depth, ram.cost + control + self._estimate_output_register(ram, width)
        )

    def _estimate_output_register(self, ram: MemoryMapping, width: int) -> Resources:
        return Resources(ff=width if self.family.deep_pipelining and ram.bram_depth else 0)


@lru_cache(maxsize=65536)
def _map_memory(memory_mapper: MemoryMapper, width: int, depth: int, is_rom: bool) -> MemoryMapping:
    family = memory_mapper.family
    estimate_in_luts = _estimate_lut_rom if is_rom else _estimate_lut_ram
    in_luts = MemoryMapping(0, estimate_in_luts(family, width, depth))
    # Block RAM is slower than one bank of LUT memory, and its fixed positions lengthen routes.
    has_lut_memory = is_rom or family.lut_ram_shapes
    if depth <= (1 << family.lut_size if family.deep_pipelining and has_lut_memory else 2):
        return in_luts
    # Yosys minimizes blocks at the cost of output multiplexers. Declaring a depth that is rounded
    # up to a block's can select a mapping without them.
    depths = {depth, *(ceil(depth / rows) * rows for rows, _ in family.bram_shapes[1:])}
    in_bram = [MemoryMapping(n, _estimate_bram(family, width, n, is_rom)) for n in sorted(depths)]
    if family.deep_pipelining:  # a multiplexer after the blocks would be the critical path
        in_bram = [choice for choice in in_bram if not choice.cost.lut] or in_bram
    coefficient = family.get_lut_coefficient("rom" if is_rom else "ram")
    flip_flop_cost = 0 if family.lut_ram_shapes else 1  # a stored bit occupies a logic cell
    return min(
        [in_luts, *in_bram],
        key=lambda choice: (
            coefficient * choice.cost.lut
            + flip_flop_cost * choice.cost.ff
            + memory_mapper.bram_cost * choice.cost.bram
        ),
    )


def _estimate_lut_rom(family: Family, width: int, depth: int) -> Resources:
    # A shallow ROM has few distinct non-constant columns, and synthesis merges equal ones.
    column_count = min(width, (1 << min(depth, 24)) - 2)
    bank_count = ceil(depth / (1 << family.lut_size))
    column_luts = bank_count + estimate_multiplexer_luts(bank_count, family.lut_size)
    luts = column_count * (BANKED_ROM_OVERHEAD * column_luts if bank_count > 1 else 1)
    return ItemizedResources(lut=luts, ff=clog2(depth), rom_lut=luts)


def _estimate_lut_ram(family: Family, width: int, depth: int) -> Resources:
    shapes = family.lut_ram_shapes
    if not shapes:  # flip-flops, with a read multiplexer and a write enable per word
        luts = width * estimate_multiplexer_luts(depth, family.lut_size) + depth
        return ItemizedResources(lut=luts, ff=width * (depth + 1), ram_lut=luts)
    cell_depth, cell_width = next((shape for shape in shapes if depth <= shape[0]), shapes[-1])
    bank_count = ceil(depth / cell_depth)
    cell_luts = family.lut_ram_luts * ceil(width / cell_width) * bank_count
    read_luts = width * estimate_multiplexer_luts(bank_count, family.lut_size)
    luts = cell_luts + read_luts + (bank_count - 1)  # the last term decodes the write enables
    return ItemizedResources(lut=luts, ff=width, ram_lut=luts)


def _estimate_bram(family: Family, width: int, depth: int, is_rom: bool) -> Resources:
    """Estimate the mapping that Yosys selects, using its costs for a cell and a multiplexer."""
    mappings = []
    for blocks_per_cell, cell_cost in family.bram_cells:
        for rows, bits in family.bram_shapes:
            for cell_depth, cell_width in {
                (rows * blocks_per_cell, bits),
                (rows, bits * blocks_per_cell),
            }:
                bank_count = ceil(depth / cell_depth)
                # Banks may share a cell, but the write granularity is a byte.
                byte_width = 1 if is_rom else min(cell_width, family.bram_byte_width)
                cell_count = ceil(ceil(width / byte_width) * byte_width * bank_count / cell_width)
                yosys_cost = cell_count * cell_cost + width * (bank_count - 1) / 2
                luts = width * estimate_multiplexer_luts(bank_count, family.lut_size)
                mappings.append((yosys_cost, cell_count * blocks_per_cell, luts))
    _, bram, luts = min(mappings)
    return ItemizedResources(
        lut=luts, bram=bram, rom_lut=luts * is_rom, ram_lut=luts * (not is_rom)
    )
