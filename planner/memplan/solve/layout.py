"""One memory's arena: every group solved, and all blocks laid out together."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from memplan.model.plans import NOT_SHARED
from memplan.model.table import UNSET
from memplan.solve.bounds import peak_bytes, rank_floor
from memplan.solve.budget import Budget
from memplan.solve.colouring import colour
from memplan.solve.holes import Holes
from memplan.solve.packing import pack_offsets
from memplan.solve.pinned import colour_around_pins, obstacles_for, pack_around
from memplan.solve.preconditions import allows_blocks, check_placeable
from memplan.solve.problem import PRIVATE, Intervals, MemoryProblem, Solution
from memplan.solve.stacking import runs_of_bytes, stack_blocks
from memplan.util.bulk import Ints, indices_by_label, ints

Solver = Callable[[Intervals, int | None, Budget], Solution]

_HUGE = 2**17  # buffers
_CLOSE = 1.02


class MemoryLayout(NamedTuple):
    offsets: Ints
    block: Ints  # numbered from 0 by address, or NOT_SHARED
    height: int
    floor: int
    group_floors: Mapping[int, int]


def lay_out(problem: MemoryProblem, mode: str, capacity: int | None, budget: Budget) -> MemoryLayout:
    check_placeable(problem, mode)
    offsets, block = np.maximum(problem.intervals.pin, 0), np.full(len(problem.intervals), NOT_SHARED)
    rows = np.flatnonzero(problem.intervals.size)
    highest_pin = _highest_pin(problem.intervals)
    if not len(rows):
        return MemoryLayout(offsets, block, highest_pin, highest_pin, {})
    solid = replace(problem, intervals=problem.intervals.take(rows), group=problem.group[rows])
    found = (_in_offsets if mode == "offsets" else _in_blocks)(solid, capacity, budget)
    offsets[rows] = found.offsets
    shared = solid.group != PRIVATE
    block[rows[shared]] = runs_of_bytes(found.offsets[shared], found.block[shared])
    height, floor = max(found.height, highest_pin), max(found.floor, highest_pin)
    floor = floor if problem.highest_floor is None else min(floor, problem.highest_floor)
    return MemoryLayout(offsets, block, height, floor, {g: min(own, floor) for g, own in found.group_floors.items()})


def _highest_pin(intervals: Intervals) -> int:
    return int((intervals.pin + intervals.size)[intervals.pin != UNSET].max(initial=0))


def _groups(problem: MemoryProblem) -> tuple[dict[int, Ints], Ints]:
    groups = indices_by_label(problem.group)
    return groups, groups.pop(PRIVATE, ints([]))


def _layout(problem: MemoryProblem, offsets: Ints, block: Ints, floors: Mapping[int, int]) -> MemoryLayout:
    size = problem.intervals.size
    shared = sum(floors.values()) if problem.groups_add_up else max(floors.values(), default=0)
    floor = shared + int(size[problem.group == PRIVATE].sum())
    return MemoryLayout(offsets, block, int((offsets + size).max()), floor, floors)


def _in_blocks(problem: MemoryProblem, capacity: int | None, budget: Budget) -> MemoryLayout:
    whole = replace(problem, intervals=problem.intervals.without_gaps())
    layout = _stack_groups(whole, _colour, capacity, budget)
    if problem.hulls_are_exact:
        return layout
    floors = {group: peak_bytes(problem.intervals.take(rows)) for group, rows in _groups(problem)[0].items()}
    return _layout(problem, layout.offsets, layout.block, floors)


def _colour(intervals: Intervals, capacity: int | None, budget: Budget) -> Solution:
    return (colour_around_pins if intervals.has_pins else colour)(intervals, capacity, budget)


def _in_offsets(problem: MemoryProblem, capacity: int | None, budget: Budget) -> MemoryLayout:
    groups, private = _groups(problem)
    if problem.intervals.has_pins and groups:
        layout = _around_pins(problem, capacity, budget)
    else:
        solver = pack_offsets if len(groups) == 1 and not len(private) else _pack_region
        layout = _stack_groups(problem, solver, capacity, budget)
    if layout.height > max(layout.floor, capacity or 0, _highest_pin(problem.intervals)) and not budget.clock.cut_short:
        layout = _no_larger_than_blocks(problem, layout, capacity, budget)
    return layout._replace(block=runs_of_bytes(layout.offsets, problem.group))


def _pack_region(intervals: Intervals, capacity: int | None, budget: Budget) -> Solution:
    solution = pack_offsets(intervals, capacity, budget)
    # The packer's proof takes the region to start at 0. Among other blocks, padding could fall elsewhere.
    return solution._replace(floor=peak_bytes(intervals)) if intervals.needs_padding else solution


def _no_larger_than_blocks(
    problem: MemoryProblem, layout: MemoryLayout, capacity: int | None, budget: Budget
) -> MemoryLayout:
    groups, private = _groups(problem)
    intervals = problem.intervals
    if len(intervals) >= _HUGE and layout.height <= _CLOSE * layout.floor and capacity is None:
        return layout  # colouring would take seconds, for a gain that is unlikely and at most that gap
    floor = int(intervals.size[private].sum()) + sum(rank_floor(intervals.take(rows)) for rows in groups.values())
    if floor >= layout.height or not allows_blocks(problem):
        return layout
    rival = _in_blocks(problem, capacity, budget.aside(budget.effort))
    return layout._replace(offsets=rival.offsets, height=rival.height) if rival.height < layout.height else layout


def _stack_groups(problem: MemoryProblem, solver: Solver, capacity: int | None, budget: Budget) -> MemoryLayout:
    """Solve all groups quickly, then spend the effort on those above their floor, until the whole fits."""
    groups, _ = _groups(problem)
    parts = {group: problem.intervals.take(rows) for group, rows in groups.items()}
    private = int(problem.intervals.size[problem.group == PRIVATE].sum())
    if len(parts) == 1:
        [(group, part)] = parts.items()
        room = None if capacity is None else capacity - private
        shifted = _shift_progress(budget, private, private)
        layout = _assemble_layout(problem, {group: solver(part, room, shifted)}, budget)
        if room is None or layout.height <= room + private or layout.floor > room + private:
            return layout
        if not problem.intervals.needs_padding and not problem.intervals.has_pins:
            return layout
        # The search stopped at a height that fitted until padding came on top.
        return _assemble_layout(problem, {group: solver(part, None, shifted)}, budget)
    solutions = {group: _first_try(solver, part, budget) for group, part in parts.items()}
    layout = _assemble_layout(problem, solutions, budget)
    gaps = {group: solution.height - solution.floor for group, solution in solutions.items()}
    height, floor, whole_gap = layout.height, layout.floor, sum(gaps.values())
    for group in sorted((group for group in gaps if gaps[group]), key=gaps.__getitem__, reverse=True):
        if capacity is not None and height <= capacity:
            break
        old = solutions[group]
        room = None if capacity is None else capacity - height + old.height
        share = _shift_progress(budget.share(gaps[group] / whole_gap), height - old.height, floor - old.floor)
        solutions[group] = solver(parts[group], room, share)
        height += solutions[group].height - old.height
    return layout if not whole_gap else _assemble_layout(problem, solutions, budget)


def _first_try(solver: Solver, intervals: Intervals, budget: Budget) -> Solution:
    if len(intervals) > 1:
        return solver(intervals, None, budget.aside(0))
    size = int(intervals.size[0])
    return Solution(ints([0]), ints([0]), size, size)


def _shift_progress(budget: Budget, height: int, floor: int) -> Budget:
    """Progress on one group, reported as the whole memory's."""
    if (report := budget.progress) is None:
        return budget
    return replace(budget, progress=lambda own_height, own_floor: report(height + own_height, floor + own_floor))


def _assemble_layout(problem: MemoryProblem, solutions: Mapping[int, Solution], budget: Budget) -> MemoryLayout:
    groups, private = _groups(problem)
    block, within = np.empty_like(problem.group), np.zeros_like(problem.group)
    count = 0
    for group, solution in solutions.items():
        block[groups[group]] = solution.block + count
        within[groups[group]] = solution.offsets
        count += int(solution.block.max()) + 1
    block[private] = np.arange(count, count + len(private))
    offsets = stack_blocks(problem.intervals, block, within, budget)
    return _layout(problem, offsets, block, {group: solution.floor for group, solution in solutions.items()})


def _around_pins(problem: MemoryProblem, capacity: int | None, budget: Budget) -> MemoryLayout:
    """Groups take turns, each keeping off the bytes of those before it and the pins of those after it."""
    groups, private = _groups(problem)
    intervals = problem.intervals
    offsets = intervals.pin.copy()
    floors = {group: peak_bytes(intervals.take(rows)) for group, rows in groups.items()}
    turns = sorted(groups, key=floors.__getitem__, reverse=True)
    holes, pinned = Holes(), np.flatnonzero(offsets != UNSET)
    holes.take(offsets[pinned], intervals.size[pinned])
    for group in turns:
        rows, last = groups[group], group == turns[-1]
        loose = private[offsets[private] == UNSET] if last else private[:0]
        own = intervals.take(rows)
        fixed = intervals.take(loose).joined(obstacles_for(own, holes, is_exact=last))
        share = budget.share(len(rows) / (len(intervals) - len(private)))
        solution = pack_around(own, fixed, capacity if last else None, share)
        offsets[np.append(rows, loose)] = solution.offsets[: len(rows) + len(loose)]
        if not last:
            holes.take(offsets[rows], own.size)
    layout = _layout(problem, offsets, problem.group, floors)
    return layout._replace(floor=solution.floor) if len(groups) == 1 else layout
