"""Groups with pinned buffers, whose addresses are the arena's own rather than their region's."""

from dataclasses import replace

import numpy as np

from memplan import _native
from memplan.model.table import UNSET
from memplan.solve.bounds import rank_floor, sections
from memplan.solve.budget import Budget
from memplan.solve.colouring import colour
from memplan.solve.holes import Holes
from memplan.solve.packing import pack_offsets
from memplan.solve.problem import Intervals, Solution, plain_intervals
from memplan.util.bulk import Ints, indices_by_label, ints

_SPARE_HOLES = 8


def pack_around(intervals: Intervals, fixed: Intervals, capacity: int | None, budget: Budget) -> Solution:
    """Pack `intervals` together with `fixed`, whose bytes are taken at all times. They come last."""
    always = replace(
        fixed,
        lower=np.full(len(fixed), intervals.lower.min()),
        upper=np.full(len(fixed), intervals.upper.max()),
    )
    return pack_offsets(intervals.joined(always), capacity, budget)


def obstacles_for(group: Intervals, holes: Holes, is_exact: bool) -> Intervals:
    """The bytes that are neither in a hole nor under one of the group's pins, as pinned buffers.

    Among thousands of chains, each would meet thousands of obstacles. So unless `is_exact`, only a few more holes
    are left open than the group could use.
    """
    is_pinned = group.pin != UNSET
    pins = list(zip(group.pin[is_pinned].tolist(), (group.pin + group.size)[is_pinned].tolist(), strict=True))
    least = 0 if is_exact or group.gaps else int(group.size.min())
    usable = holes.lowest(least, None if is_exact else len(group) + _SPARE_HOLES)
    obstacles, reach = [], 0
    for begin, end in sorted({*pins, *usable, *(hole for pin in pins for hole in holes.touching(*pin))}):
        if begin > reach:
            obstacles.append((reach, begin - reach))
        reach = max(reach, end)
    pin, size = map(ints, ints(obstacles).reshape(-1, 2).T)
    return plain_intervals(np.zeros_like(pin), np.ones_like(pin), size, pin=pin)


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
