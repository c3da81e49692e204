"""What a memory's buffers must satisfy before any solver sees them."""

import numpy as np

from memplan import _native
from memplan.model.table import UNSET
from memplan.solve.problem import PRIVATE, MemoryProblem
from memplan.util.bulk import Ints, exact_sum, indices_by_label
from memplan.util.errors import InputError, quoted
from memplan.util.units import MAX_BYTES


def check_placeable(problem: MemoryProblem, mode: str) -> None:
    intervals = problem.intervals
    stacked = exact_sum(intervals.size) + int(intervals.pin.max(initial=0))
    if intervals.has_pins or intervals.needs_padding:
        stacked += exact_sum(intervals.alignment - 1)
    if stacked > MAX_BYTES:
        raise InputError(f"the sizes, with fixed offsets and padding, add up to {stacked:,} bytes; the limit is 2^62")
    for row in np.flatnonzero((intervals.pin != UNSET) & (intervals.pin % intervals.alignment != 0))[:1]:
        raise InputError(
            f"{quoted(problem.names[row])} is pinned at {intervals.pin[row]}, "
            f"which is not a multiple of its alignment, {intervals.alignment[row]}"
        )
    pinned = np.flatnonzero((intervals.pin != UNSET) & (intervals.size > 0))
    _check_apart(problem, pinned[np.argsort(intervals.pin[pinned], kind="stable")], mode)
    for group, members in indices_by_label(problem.group[pinned]).items():
        if group != PRIVATE:
            _check_in_turn(problem, pinned[members], mode)


def allows_blocks(problem: MemoryProblem) -> bool:
    try:
        check_placeable(problem, "blocks")
    except InputError:
        return False
    return True


def _collision(problem: MemoryProblem, one: int, other: int, reason: str) -> InputError:
    pin, size = problem.intervals.pin, problem.intervals.size
    both = (f"{quoted(problem.names[i])} (bytes {pin[i]} to {pin[i] + size[i]})" for i in (one, other))
    return InputError(f"the pinned offsets of {' and '.join(both)} collide: {reason}")


def _check_apart(problem: MemoryProblem, rising: Ints, mode: str) -> None:
    pin, size, group = problem.intervals.pin, problem.intervals.size, problem.group
    reach, highest = 0, 0
    for row in rising.tolist():
        if pin[row] < reach and (group[row] != group[highest] or group[row] == PRIVATE):
            raise _collision(problem, highest, row, "they may not share bytes")
        if pin[row] < reach and mode == "blocks" and pin[row] != pin[highest]:
            raise _collision(
                problem, highest, row, "with --mode blocks, registers that share bytes must start at the same offset"
            )
        if pin[row] + size[row] > reach:
            reach, highest = pin[row] + size[row], row


def _check_in_turn(problem: MemoryProblem, rows: Ints, mode: str) -> None:
    pinned = problem.intervals.take(rows)
    parts = (pinned if mode == "offsets" else pinned.without_gaps()).rectangles
    at = pinned.pin[parts.owner]
    for one, other in _native.collisions(parts.lower, parts.upper, at + parts.begin, at + parts.end, 1):
        raise _collision(problem, rows[parts.owner[one]], rows[parts.owner[other]], "they are live together")
