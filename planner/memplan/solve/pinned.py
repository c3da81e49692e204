"""Groups with pinned buffers, whose addresses are the arena's own rather than their region's."""

from dataclasses import replace

import numpy as np

from memplan import _native
from memplan.model.table import UNSET
from memplan.solve.bounds import rank_floor, sections
from memplan.solve.budget import Budget
from memplan.solve.colouring import colour
from memplan.solve.packing import pack_offsets
from memplan.solve.problem import Intervals, Solution, plain_intervals
from memplan.util.bulk import Ints, indices_by_label, ints


def pack_around(intervals: Intervals, fixed: Intervals, capacity: int | None, budget: Budget) -> Solution:
    """Pack `intervals` together with `fixed`, whose bytes are taken at all times. They come last."""
    always = replace(
        fixed,
        lower=np.full(len(fixed), intervals.lower.min()),
        upper=np.full(len(fixed), intervals.upper.max()),
    )
    return pack_offsets(intervals.joined(always), capacity, budget)


def taken_ranges(offsets: Ints, size: Ints) -> Intervals:
    """The union of byte ranges, as pinned buffers that do not overlap."""
    order = np.argsort(offsets)
    start, reach = offsets[order], np.maximum.accumulate((offsets + size)[order])
    opens = np.flatnonzero(start > np.append(-1, reach[:-1]))
    length = reach[np.append(opens[1:], len(start))[: len(opens)] - 1] - start[opens]
    return plain_intervals(np.zeros_like(opens), np.ones_like(opens), length, pin=start[opens])


def colour_around_pins(intervals: Intervals, capacity: int | None, budget: Budget) -> Solution:
    """Each pinned offset is a block. Other buffers join one where it costs nothing; the rest are coloured."""
    block = np.full(len(intervals), UNSET)
    pins = indices_by_label(intervals.pin)
    free = pins.pop(UNSET, ints([]))
    free = free[np.argsort(-intervals.size[free], kind="stable")]
    height = 0
    for number, (pin, members) in enumerate(pins.items()):
        size = int(intervals.size[members].max())
        height += size
        suitable = (block[free] == UNSET) & (intervals.size[free] <= size) & (pin % intervals.alignment[free] == 0)
        block[_join_ranges(intervals, members, free[suitable])] = number
    rest = np.flatnonzero(block == UNSET)
    if len(rest):
        unpinned = replace(intervals.take(rest), pin=np.full(len(rest), UNSET))
        coloured = colour(unpinned, None if capacity is None else capacity - height, budget)
        block[rest] = coloured.block + len(pins)
        height += coloured.height
    return Solution(block, np.zeros_like(block), height, rank_floor(intervals))


def _join_ranges(intervals: Intervals, members: Ints, candidates: Ints) -> Ints:
    """The members never meet, so with the candidates that fit between them they are first fit's first colour."""
    rows = np.append(members, candidates)
    colours = _native.first_fit_colours(*sections(intervals.lower[rows], intervals.upper[rows]))
    return ints(rows[colours == 0])
