"""Whole blocks, laid out in one arena around pins and with as little padding as can be found."""

from dataclasses import replace

import numpy as np

from memplan.model.table import UNSET
from memplan.solve.budget import Budget
from memplan.solve.holes import Holes
from memplan.solve.packing import pack_offsets
from memplan.solve.problem import Intervals, plain_intervals
from memplan.util.bulk import Ints, ints
from memplan.util.units import round_up

_EFFORT = 0.02  # only padding is at stake
_MANY_PINS = 256  # the packer would look at each of them for every other block
_HOLES_TRIED = 16


def stack_blocks(intervals: Intervals, block: Ints, within: Ints, budget: Budget) -> Ints:
    """Each buffer's offset in the arena, given its block and its offset within that."""
    count = int(block.max()) + 1
    size, alignment, pin = np.zeros(count, np.int64), np.ones(count, np.int64), np.full(count, UNSET)
    np.maximum.at(size, block, within + intervals.size)
    np.maximum.at(pin, block, np.where(intervals.pin == UNSET, UNSET, intervals.pin - within))
    np.lcm.at(alignment, block, intervals.alignment)
    blocks = plain_intervals(np.zeros_like(size), np.ones_like(size), size, alignment, pin)
    return _starts(blocks, budget)[block] + within


def _starts(blocks: Intervals, budget: Budget) -> Ints:
    if not blocks.has_pins:
        # Strictest alignment first; a block of an odd size goes last, where nothing has to align to its end.
        order = np.lexsort((-blocks.alignment, blocks.size % blocks.alignment.max() != 0))
        starts, top = [], 0
        for size, alignment in zip(blocks.size[order].tolist(), blocks.alignment[order].tolist(), strict=True):
            starts.append(round_up(top, alignment))
            top = starts[-1] + size
        blocks = replace(blocks, hint=ints(starts)[np.argsort(order)])
        if top == blocks.size.sum():
            return blocks.hint
    if (blocks.pin != UNSET).sum() > _MANY_PINS:
        return _first_fit(blocks)
    return pack_offsets(blocks, None, budget.aside(_EFFORT * budget.effort)).offsets


def _first_fit(blocks: Intervals) -> Ints:
    """The largest first, each into the lowest hole that is found to hold it."""
    holes, starts, is_pinned = Holes(), blocks.pin.copy(), blocks.pin != UNSET
    holes.take(starts[is_pinned], blocks.size[is_pinned])
    for block in sorted(np.flatnonzero(~is_pinned).tolist(), key=lambda block: -blocks.size[block]):
        size, alignment = int(blocks.size[block]), int(blocks.alignment[block])
        places = ((round_up(start, alignment), end) for start, end in holes.lowest(size, _HOLES_TRIED))
        starts[block] = min(start for start, end in places if start + size <= end)
        holes.take(starts[[block]], blocks.size[[block]])
    return starts


def runs_of_bytes(offsets: Ints, owner: Ints) -> Ints:
    """A number for each buffer that rises with the address wherever the owner of the bytes changes."""
    order = np.argsort(offsets, kind="stable")
    numbers = np.empty_like(owner)
    numbers[order] = np.cumsum(np.diff(owner[order], prepend=owner[order[:1]]) != 0)
    return numbers
