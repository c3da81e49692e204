"""What the usual methods would take for the graph of a plan."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memplan.lifetimes.guards import without_guards
from memplan.lifetimes.inplace import choose_inplace
from memplan.lifetimes.overlap import overlap_candidates
from memplan.lifetimes.parts import allows_parts, choose_parts
from memplan.lifetimes.storages import map_storages
from memplan.model.plans import Plan
from memplan.solve.bounds import group_peaks, peak_bytes, rank_floor, sections
from memplan.solve.budget import Budget, Clock
from memplan.solve.colouring import Buffers, colour, first_fit, greedy_by_size
from memplan.solve.intervals import interval_problems
from memplan.solve.problem import PRIVATE, Intervals
from memplan.util.bulk import exact_sum, indices_by_label, paused_gc
from memplan.util.units import MAX_BYTES

COLOURING_EFFORT = 0.1  # a bar in a chart is not worth a full search
MOST_FOR_GREEDY_OFFSETS = 20_000  # buffers; the method is quadratic


class Strategies(NamedTuple):
    """Arena bytes over all memories. Each method gets our lifetimes and in-place choices, and ignores pins.

    Only the floor allows for gaps, overlap and parts of registers.
    """

    first_fit_colouring: int
    greedy_colouring: int
    cpsat_colouring: int
    greedy_offsets: int | None  # None if there are too many buffers
    live_floor: int


def compare_strategies(plan: Plan) -> Strategies | None:
    """None if the sizes add up to more than the solvers can count."""
    with paused_gc():
        storage_map = map_storages(without_guards(plan.graph), plan.options.keep_inputs, plan.options.across_chains)
        overwrites = choose_inplace(storage_map) if plan.options.inplace else {}
        candidates = overlap_candidates(storage_map, overwrites, plan.options)
        problems = [found.problem for found in interval_problems(storage_map, overwrites, candidates).values()]
    if sum(exact_sum(problem.intervals.size) for problem in problems) > MAX_BYTES:
        return None
    private, groups = 0, []
    for problem in problems:
        for group, rows in indices_by_label(problem.group).items():
            if group == PRIVATE:
                private += exact_sum(problem.intervals.size[rows])
            else:
                groups.append(problem.intervals.take(rows))
    gapless = [group.without_gaps() for group in groups]
    buffers = [Buffers(*sections(group.lower, group.upper), group.size) for group in gapless]
    floors = [rank_floor(group) for group in gapless]
    greedy = [greedy_by_size(group, floor).height for group, floor in zip(buffers, floors, strict=True)]
    is_small = sum(len(group) ** 2 for group in gapless) <= MOST_FOR_GREEDY_OFFSETS**2
    saved = 0
    if allows_parts(storage_map, plan.options) and (parts := choose_parts(storage_map, overwrites)).copies:
        joined = interval_problems(storage_map, overwrites, candidates, parts).values()
        floors_with_parts = (found.problem.highest_floor for found in joined)
        pairs = zip(problems, floors_with_parts, strict=True)
        saved = sum(group_peaks(problem) - floor for problem, floor in pairs if floor is not None)
    return Strategies(
        first_fit_colouring=private + sum(first_fit(b, np.argsort(b.first, kind="stable")).height for b in buffers),
        greedy_colouring=private + sum(greedy),
        cpsat_colouring=private + _searched_colouring_bytes(gapless, greedy, floors),
        greedy_offsets=private + sum(map(greedy_offsets, gapless)) if is_small else None,
        live_floor=private + sum(map(peak_bytes, groups)) - saved,
    )


def _searched_colouring_bytes(groups: Sequence[Intervals], heights: Sequence[int], floors: Sequence[int]) -> int:
    budget, whole_gap = Budget(COLOURING_EFFORT, 1, Clock(None)), sum(heights) - sum(floors)
    return sum(
        colour(group, None, budget.share((height - floor) / whole_gap)).height if height > floor else height
        for group, height, floor in zip(groups, heights, floors, strict=True)
    )


def greedy_offsets(intervals: Intervals) -> int:
    """The height when each buffer, largest first, goes into the lowest gap that fits it."""
    order = np.argsort(-intervals.size, kind="stable")
    lower, upper, size, alignment = (
        column[order] for column in (intervals.lower, intervals.upper, intervals.size, intervals.alignment)
    )
    offset = np.zeros_like(size)
    for row in range(1, len(size)):
        conflicts = np.flatnonzero((lower[:row] < upper[row]) & (lower[row] < upper[:row]))
        conflicts = conflicts[np.argsort(offset[conflicts])]
        starts = np.append(0, np.maximum.accumulate(offset[conflicts] + size[conflicts]))
        starts += -starts % alignment[row]
        offset[row] = starts[np.append(starts[:-1] + size[row] <= offset[conflicts], True).argmax()]
    return int((offset + size).max())
