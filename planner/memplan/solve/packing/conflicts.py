"""Packing where no clock says who meets whom, only a matrix of conflicts.

First fit in the order of a valid layout's addresses is never higher than that layout, from below or from above.
So each round starts from the best layout so far, turns it over, and can only gain.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from memplan.solve.budget import Budget
from memplan.util.bulk import Ints, indices_by_label, ints
from memplan.util.units import round_up

_WORK = 30_000  # units placed, at effort 1
_MOST_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class Conflicts:
    size: Ints
    alignment: Ints
    unit: Ints  # buffers of one unit move together; numbered from 0
    within: Ints  # from the start of the unit
    meets: NDArray[np.bool_]  # symmetric


def pack_conflicts(problem: Conflicts, starts: Sequence[Ints], whole_blocks: bool, floor: int, budget: Budget) -> Ints:
    """Each buffer's offset. `starts` are layouts, valid or not, whose orders are tried first."""
    units = list(indices_by_label(problem.unit).values())
    heads = ints([rows[0] for rows in units])
    extent = ints([(problem.within + problem.size)[rows].max() for rows in units])
    fill = _fill_blocks if whole_blocks else _fill_gaps
    orders = [np.argsort(key, kind="stable") for key in (*((s - problem.within)[heads] for s in starts), -extent)]
    best = min((fill(problem, [units[u] for u in order]) for order in orders), key=lambda o: (o + problem.size).max())
    random = np.random.RandomState(0)  # this generator's stream is frozen
    for turn in range(int(budget.effort * min(_WORK / len(units), _MOST_ROUNDS))):
        height = (best + problem.size).max()
        if height <= floor or budget.clock.must_stop():
            break
        key = -((best - problem.within)[heads] + extent)
        if turn % 2:
            key[random.randint(len(units), size=2)] = -height - 1
        tried = fill(problem, [units[u] for u in np.argsort(key, kind="stable")])
        best = tried if (tried + problem.size).max() <= height else best
    return best


def _fill_gaps(problem: Conflicts, units: Sequence[Ints]) -> Ints:
    offsets, placed = np.zeros_like(problem.size), np.zeros(len(problem.size), dtype=bool)
    for rows in units:
        member, rival = np.nonzero(problem.meets[rows] & placed)
        within = problem.within[rows[member]]
        # The unit may not start strictly between these two.
        low, high = offsets[rival] - within - problem.size[rows[member]], offsets[rival] + problem.size[rival] - within
        order = np.argsort(low)
        starts = np.maximum.accumulate(np.append(0, high[order]))
        starts += -starts % np.lcm.reduce(problem.alignment[rows])
        offsets[rows] = starts[np.append(starts[:-1] <= low[order], True).argmax()] + problem.within[rows]
        placed[rows] = True
    return offsets


def _fill_blocks(problem: Conflicts, units: Sequence[Ints]) -> Ints:
    block = np.full(len(problem.size), len(units))
    sizes, alignments = np.zeros(len(units), np.int64), np.ones(len(units), np.int64)
    for rows in units:
        size = problem.size[rows].max()
        taken = np.zeros(len(units) + 1, dtype=bool)
        taken[block[problem.meets[rows].any(axis=0)]] = True
        free = np.flatnonzero(~taken[:-1])
        block[rows] = chosen = free[np.maximum(size - sizes[free], 0).argmin()]
        sizes[chosen] = max(sizes[chosen], size)
        alignments[chosen] = np.lcm.reduce(np.append(problem.alignment[rows], alignments[chosen]))
    starts, top = [], 0
    for size, alignment in zip(sizes.tolist(), alignments.tolist(), strict=True):
        starts.append(round_up(top, alignment))
        top = starts[-1] + size
    return ints(ints(starts)[block])
