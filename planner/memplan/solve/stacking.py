"""Whole blocks, laid out in one arena around pins and with as little padding as can be found."""

from dataclasses import replace

import numpy as np

from memplan.model.table import UNSET
from memplan.solve.budget import Budget
from memplan.solve.packing import pack_offsets
from memplan.solve.problem import Intervals, plain_intervals
from memplan.util.bulk import Ints, ints
from memplan.util.units import round_up

_EFFORT = 0.02  # only padding is at stake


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
    return pack_offsets(blocks, None, budget.aside(_EFFORT * budget.effort)).offsets


def runs_of_bytes(offsets: Ints, owner: Ints) -> Ints:
    """A number for each buffer that rises with the address wherever the owner of the bytes changes."""
    order = np.argsort(offsets, kind="stable")
    numbers = np.empty_like(owner)
    numbers[order] = np.cumsum(np.diff(owner[order], prepend=owner[order[:1]]) != 0)
    return numbers
