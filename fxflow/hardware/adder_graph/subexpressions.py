"""Common-subexpression elimination on the canonical signed digits (CSD) of a matrix.

Each digit adds one shifted, signed source to one sum. A digit pattern that occurs in several sums,
up to a shift and a sign, is extracted as a new sum and becomes a source. Such rectangles of uses ×
terms are grown greedily, and extracted in order of the LUTs that they save.
"""

import heapq
from collections.abc import Iterator
from graphlib import TopologicalSorter
from math import ceil, log2, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fxflow.fixed_point.csd import compute_csd_masks, count_csd_digits

BLOCK_DIGITS = 6000  # the search is quadratic, so larger matrices are partitioned
SUM_OVERHEAD = 0.9  # the cost of a shared sum per result bit, in bits removed from a heap
# Heuristic tolerances, which reduce the run time. A rectangle is extracted if its benefit is within
# the first ratio of the best queued bound, and stops growing below the second ratio of its peak.
MIN_QUEUE_BENEFIT_RATIO = 0.9
MIN_GROWTH_BENEFIT_RATIO = 0.7


class Term(NamedTuple):
    """`values[source] << shift`, which is subtracted if `negative`."""

    source: int
    shift: int
    negative: bool


def count_csd_terms(weights: NDArray) -> int:
    """Return the number of shifted inputs that the rows of `weights` sum, before any sharing."""
    return int(count_csd_digits(weights).sum())


def eliminate_common_subexpressions(weights: NDArray, in_bits: int) -> list[tuple[Term, ...]]:
    """Return the shared sums in topological order, followed by one sum per row.

    A term's `source` indexes the inputs, followed by these sums.
    """
    outputs, inputs = weights.shape
    sums: dict[int, list[Term]] = {inputs + row: [] for row in range(outputs)}
    for rows, columns in _partition_matrix(weights):
        block = _Block(weights[np.ix_(rows, columns)], in_bits)
        block.extract_subexpressions()
        first = inputs + len(sums)
        indices = [*columns.tolist(), *(inputs + rows).tolist()]
        indices += range(first, first + len(block.widths) - len(indices))
        for sum_index, source, shift, negative in block.digits.T.tolist():
            sums.setdefault(indices[sum_index], []).append(
                Term(indices[source], shift, bool(negative))
            )

    dependencies = {
        value_index: [term.source for term in terms] for value_index, terms in sums.items()
    }
    shared = [
        value_index
        for value_index in TopologicalSorter(dependencies).static_order()
        if value_index >= inputs + outputs
    ]
    order = [*range(inputs), *shared, *range(inputs, inputs + outputs)]
    positions = {value_index: index for index, value_index in enumerate(order)}
    return [
        tuple(sorted(term._replace(source=positions[term.source]) for term in sums[value_index]))
        for value_index in order[inputs:]
    ]


def _partition_matrix(weights: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield the row and column indices of approximately square blocks of `BLOCK_DIGITS` digits."""
    outputs, inputs = weights.shape
    count = max(1, count_csd_terms(weights) / BLOCK_DIGITS)
    row_block_count = min(outputs, ceil(count), max(1, round(sqrt(count * outputs / inputs))))
    for rows in np.array_split(np.arange(outputs), row_block_count):
        for columns in np.array_split(
            np.arange(inputs), min(inputs, ceil(count / row_block_count))
        ):
            yield rows, columns


SUM, SOURCE, SHIFT, NEGATIVE = range(4)


class _Block:
    """A submatrix. `digits` has one column per digit, indexed by SUM, SOURCE, SHIFT and NEGATIVE.

    `widths` has the width of each value: the inputs, the rows, and then the shared sums.
    """

    def __init__(self, weights: NDArray, in_bits: int) -> None:
        outputs, inputs = weights.shape
        masks = np.stack(compute_csd_masks(weights), axis=-1)[:, :, None]
        digit_bits = masks >> np.arange(64, dtype=np.uint64)[:, None] & np.uint64(1)
        self.digits = np.array(np.nonzero(digit_bits))
        self.digits[SUM] += inputs
        self.shift_span = 2 * int(self.digits[SHIFT].max(initial=0)) + 1  # of their differences
        self.widths = np.full(inputs + outputs, float(in_bits))

    def extract_subexpressions(self) -> None:
        # Lazy greedy: benefits mostly decrease as digits are removed, so a stale one is a bound.
        queue = [
            (-np.inf, axis, seed)
            for axis in (SUM, SOURCE)
            for seed in np.unique(self.digits[axis]).tolist()
        ]
        while queue:
            _, axis, seed = heapq.heappop(queue)
            benefit, cells = self._grow_rectangle(axis, seed)
            if benefit <= 0:
                continue
            if not queue or benefit >= -MIN_QUEUE_BENEFIT_RATIO * queue[0][0]:
                self._extract_rectangle(cells if axis == SUM else cells.T)
                for side in (SUM, SOURCE):
                    heapq.heappush(queue, (-np.inf, side, len(self.widths) - 1))
            heapq.heappush(queue, (-benefit, axis, seed))

    def _grow_rectangle(self, axis: int, seed: int) -> tuple[float, NDArray]:
        """Return the benefit and cells of the best rectangle that starts from `seed` on `axis`."""
        line, (_, source, shift, negative) = self.digits[axis], self.digits
        cells = np.flatnonzero(line == seed)[None]
        best = 0.0, cells
        if cells.size < 2:
            return best
        # Pair each seed digit with the digits that have the same index on the other axis, and
        # encode the line, shift and sign that map one onto the other.
        first, other = self._pair_digits(cells[0], self.digits[1 - axis])
        codes = 2 * (line * self.shift_span + shift + self.shift_span // 2)
        transforms = codes[other] - 2 * shift[cells[0]][first]
        transforms += negative[other] ^ negative[cells[0]][first]
        source_widths = self.widths[source]
        count = cells.size
        members = np.arange(count)
        while True:
            is_unused = np.ones(len(line), bool)
            is_unused[cells] = False
            is_member = np.zeros(count, bool)
            is_member[members] = True
            kept = (is_member[first] & is_unused[other]).nonzero()[0]
            first, other, transforms = first[kept], other[kept], transforms[kept]
            if len(transforms) < 2:
                return best
            scores = np.bincount(transforms, source_widths[other])
            if len(chosen := (transforms == scores.argmax()).nonzero()[0]) < 2:
                return best
            shared_cells = cells.take(members.searchsorted(first[chosen]), axis=1)
            cells = np.concatenate([shared_cells, other[chosen][None]])
            members = first[chosen]
            benefit = self._compute_benefit(cells if axis == SUM else cells.T)
            if benefit > best[0]:
                best = benefit, cells
            elif benefit < MIN_GROWTH_BENEFIT_RATIO * best[0]:
                return best

    def _pair_digits(self, digits: NDArray, keys: NDArray) -> tuple[NDArray, NDArray]:
        """Return each (index into `digits`, digit) whose `keys` are equal, in ascending order."""
        order = keys.astype(np.min_scalar_type(len(self.widths))).argsort(kind="stable")  # by radix
        key_counts = np.bincount(keys)
        counts, group_ends = key_counts[keys[digits]], key_counts.cumsum()[keys[digits]]
        first = np.arange(len(digits)).repeat(counts)
        return first, order[np.arange(len(first)) + (group_ends - counts.cumsum())[first]]

    def _compute_widths(self, terms: NDArray) -> tuple[float, float]:
        """Return the number of heap bits of the digits `terms`, and the width of their sum."""
        bits = self.widths[self.digits[SOURCE, terms]].tolist()
        shifts = self.digits[SHIFT, terms].tolist()
        max_sum = sum((2**b - 1) * 2**s for b, s in zip(bits, shifts, strict=True))
        return sum(bits), ceil(log2(max_sum + 1)) - min(shifts)

    def _compute_benefit(self, cells: NDArray) -> float:
        before, after = self._compute_widths(cells[0])
        uses = len(cells)
        return (uses - 1) * (before - after) - SUM_OVERHEAD * after

    def _extract_rectangle(self, cells: NDArray) -> None:
        """Replace the rectangle `cells`, of shape (uses, terms), by a new shared sum."""
        value_index = len(self.widths)
        self.widths = np.append(self.widths, self._compute_widths(cells[0])[1])
        lsb_term = self.digits[SHIFT, cells[0]].argmin()
        terms, uses = self.digits[:, cells[0]], self.digits[:, cells[:, lsb_term]]
        # Only subtracted bits need inverters, so choose the sign that adds most of the terms.
        negate = int(2 * terms[NEGATIVE].sum() > terms.shape[1])
        terms[NEGATIVE] ^= negate
        uses[NEGATIVE] ^= terms[NEGATIVE, lsb_term]
        terms[SHIFT] -= terms[SHIFT, lsb_term]
        terms[SUM] = uses[SOURCE] = value_index
        self.digits = np.hstack([np.delete(self.digits, cells.ravel(), axis=1), terms, uses])
