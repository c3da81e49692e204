"""The heaviest run of buffers that each meet only the one before and the one after, laid out exactly.

Each overlap moves a result down by its distance, so a long run drifts, and now and then has to jump back up. The
offsets that a buffer can reach under a given height matter to the next one only through the lowest and the highest
of them. So one pass says whether the run fits, and bisection finds its least height, which is a floor for the whole.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memplan.solve.problem import Intervals
from memplan.util.bulk import Ints, ints


class Staircase(NamedTuple):
    rows: Ints
    offsets: Ints  # without regard to pins, alignment or other buffers
    height: int


class _Stair(NamedTuple):
    size: int
    drop: int  # how far below the one before it must start, unless it lies wholly above that


def find_staircase(intervals: Intervals) -> Staircase:
    """For intervals whose only gaps are those of their allowances."""
    distance = {(source, result): least for result, source, least in intervals.allowances}
    rows, sizes = _heaviest_run(intervals), intervals.size.tolist()
    stairs = [_Stair(sizes[b], distance.get((a, b), sizes[b])) for a, b in zip([-1, *rows], rows, strict=False)]
    unit = int(np.gcd.reduce(ints(stairs).ravel()))
    largest = max(stair.size for stair in stairs)
    heights = range(largest, 2 * largest + 1, unit)  # at twice that, they can take turns at the bottom and the top
    height = heights[bisect_left(heights, True, key=lambda height: bool(_reach(stairs, height)))]
    return Staircase(ints(rows), ints(_offsets(stairs, _reach(stairs, height))), height)


def _heaviest_run(intervals: Intervals) -> list[int]:
    """A buffer is followed by one of the last to start during its life, so that it cannot meet the one after that."""
    lower, upper, size = intervals.lower.tolist(), intervals.upper.tolist(), intervals.size.tolist()
    starts = sorted(set(lower))
    heaviest: dict[int, int] = {}  # by start: the row that begins the heaviest run
    weight, follower = list(size), {}
    for row in sorted(range(len(size)), key=lambda row: -lower[row]):
        start = starts[bisect_left(starts, upper[row]) - 1]
        if start > lower[row]:
            follower[row] = heaviest[start]
            weight[row] += weight[follower[row]]
        if weight[row] > weight[heaviest.setdefault(lower[row], row)]:
            heaviest[lower[row]] = row
    run = [weight.index(max(weight))]
    while run[-1] in follower:
        run.append(follower[run[-1]])
    return run


def _reach(stairs: Sequence[_Stair], height: int) -> list[tuple[int, int]]:
    """The lowest and highest offset of each; nothing if they do not fit."""
    lowest, highest = 0, height - stairs[0].size
    reach, previous = [(lowest, highest)], stairs[0].size
    for size, drop in stairs[1:]:
        top, below, above = height - size, highest - drop, lowest + previous
        if below < 0 and above > top:
            return []
        lowest, highest, previous = 0 if below >= 0 else above, top if above <= top else min(below, top), size
        reach.append((lowest, highest))
    return reach


def _offsets(stairs: Sequence[_Stair], reach: Sequence[tuple[int, int]]) -> list[int]:
    offsets = [reach[-1][0]]
    for following, stair, (lowest, highest) in zip(stairs[:0:-1], stairs[-2::-1], reach[-2::-1], strict=True):
        lowest_will_do = lowest + stair.size <= offsets[-1] or offsets[-1] + following.drop <= lowest
        offsets.append(lowest if lowest_will_do else highest)
    return offsets[::-1]
