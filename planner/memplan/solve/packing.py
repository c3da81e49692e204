"""Offsets for one group of buffers: the native packer, then CP-SAT for what it left open."""

import numpy as np

from memplan import _native
from memplan.model.table import UNSET
from memplan.solve.budget import Budget
from memplan.solve.problem import Intervals, Solution
from memplan.solve.small_packing import close_gap


def pack_offsets(intervals: Intervals, capacity: int | None, budget: Budget) -> Solution:
    """The search ends at the floor, at the first height within `capacity`, or with the budget."""
    offsets, height, floor = _native.pack(
        intervals.size,
        intervals.alignment,
        intervals.pin,
        intervals.hint,
        *intervals.rectangles,
        capacity=UNSET if capacity is None else max(capacity, UNSET),
        effort=budget.effort,
        threads=budget.threads,
        keep_going=budget.keep_going,
    )
    solution = Solution(np.zeros_like(offsets), offsets, height, floor)
    if height == floor or (capacity is not None and height <= capacity) or not budget.effort:
        return solution
    return close_gap(intervals, solution, budget)
