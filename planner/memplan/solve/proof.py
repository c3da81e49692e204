"""For a capacity that cannot be met: a small set of buffers that by itself cannot fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from memplan.model.table import UNSET
from memplan.solve.bounds import peak
from memplan.solve.budget import Budget
from memplan.solve.layout import lay_out
from memplan.solve.problem import PRIVATE, MemoryProblem
from memplan.util.bulk import Ints, indices_by_label, ints

_TRIALS = 200


def proof_of_excess(problem: MemoryProblem, mode: str, capacity: int, budget: Budget) -> Ints:
    """Only for a problem whose floor has been proved to lie above `capacity`."""
    intervals = problem.intervals
    above = np.flatnonzero((intervals.pin != UNSET) & (intervals.pin + intervals.size > capacity))
    if len(above):
        return above[:1]
    rows, sizes = _never_sharing(problem)
    order = np.argsort(-sizes, kind="stable")
    enough = int(np.searchsorted(np.cumsum(sizes[order]), capacity, side="right")) + 1
    if enough <= len(rows) and problem.groups_add_up:
        return rows[order[:enough]]
    suspects = np.flatnonzero(intervals.size)
    suspects = suspects[np.argsort(intervals.size[suspects], kind="stable")]
    trial = budget.aside(budget.effort / _TRIALS)
    return _shrink_proof(suspects, partial(_cannot_fit, problem, mode, capacity, trial), trial)[::-1]


def _never_sharing(problem: MemoryProblem) -> tuple[Ints, Ints]:
    """Each group's peak and all private buffers: no two of these can lie on the same bytes."""
    rows, sizes = [ints([])], [ints([])]
    for group, members in indices_by_label(problem.group).items():
        part = problem.intervals.take(members)
        live, size = (np.arange(len(part)), part.size) if group == PRIVATE else peak(part)
        rows.append(members[live])
        sizes.append(size)
    return np.concatenate(rows), np.concatenate(sizes)


def _cannot_fit(problem: MemoryProblem, mode: str, capacity: int, budget: Budget, rows: Ints) -> bool:
    rows = np.sort(rows)
    names = [problem.names[row] for row in rows.tolist()]
    part = replace(problem, intervals=problem.intervals.take(rows), names=names, group=problem.group[rows])
    return lay_out(part, mode, capacity, budget).floor > capacity


def _shrink_proof(rows: Ints, still_proves: Callable[[Ints], bool], budget: Budget) -> Ints:
    """Drop ever shorter runs of rows while the rest is still a proof."""
    run, trials = max(len(rows) // 2, 1), min(_TRIALS, 2_000_000 // len(rows))
    while run:
        start = 0
        while start < len(rows) and len(rows) > run:
            if trials == 0 or budget.clock.must_stop():
                return rows
            trials -= 1
            rest = np.delete(rows, slice(start, start + run))
            if still_proves(rest):
                rows = rest
            else:
                start += run
        run //= 2
    return rows
