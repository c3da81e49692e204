"""Offsets for one group of buffers: the native packer, then CP-SAT for what it left open."""

from dataclasses import replace

import numpy as np

from memplan import _native
from memplan.model.table import UNSET
from memplan.solve import cpsat
from memplan.solve.budget import Budget
from memplan.solve.packing.exact import MAX_RECTANGLES, close_gap
from memplan.solve.packing.staircases import find_staircase
from memplan.solve.problem import Intervals, Solution

_EARLY_SHARE = 0.005


def pack_offsets(intervals: Intervals, capacity: int | None, budget: Budget) -> Solution:
    """The search ends at the floor, at the first height within `capacity`, or with the budget."""
    if not intervals.allowances:
        return _pack_natively(intervals, capacity, budget)
    stairs = find_staircase(intervals)
    if not intervals.has_pins and not (stairs.offsets % intervals.alignment[stairs.rows]).any():
        pin = intervals.pin.copy()
        pin[stairs.rows] = stairs.offsets
        intervals = replace(intervals, hint=_search(replace(intervals, pin=pin), None, budget.aside(0)).offsets)
    solution = _pack_natively(intervals, max(capacity or 0, stairs.height), budget)
    return solution._replace(floor=max(solution.floor, stairs.height))


def _pack_natively(intervals: Intervals, capacity: int | None, budget: Budget) -> Solution:
    if intervals.gaps and len(intervals.rectangles.owner) <= MAX_RECTANGLES:
        # Only CP-SAT can prove anything of such shapes, so it should not wait for the whole native search.
        early = _close_with_cpsat(intervals, _search(intervals, capacity, budget.share(_EARLY_SHARE)), capacity, budget)
        if _is_final(early, capacity, budget):
            return early
        late = _search(intervals, capacity, budget)
        return late if late.height < early.height else early
    return _close_with_cpsat(intervals, _search(intervals, capacity, budget), capacity, budget)


def _is_final(solution: Solution, capacity: int | None, budget: Budget) -> bool:
    return solution.height <= max(solution.floor, capacity or 0) or not budget.effort


def _close_with_cpsat(intervals: Intervals, solution: Solution, capacity: int | None, budget: Budget) -> Solution:
    if not _is_final(solution, capacity, budget):
        with cpsat.warn_on_failure():
            return close_gap(intervals, solution, budget)
    return solution


def _search(intervals: Intervals, capacity: int | None, budget: Budget) -> Solution:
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
    return Solution(np.zeros_like(offsets), offsets, height, floor)
