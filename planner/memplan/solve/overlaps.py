"""Partial overlap, stated as gaps, so that every packer and every floor understands it.

The step at which a result meets its dying source is cut into moments. First the source is whole and the result
absent; last the result is whole and the source gone. In between, the result has only a foot, as long as the
distance. The source must keep off the foot, so it starts at least that far above the result, or lies wholly below it.
Everything else that is live at the step is live at all its moments, and so keeps off both. That allows exactly the
layouts that the rule allows: the distance stays a minimum, and no overlap has to be used.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from memplan.model.graph import Gap
from memplan.solve.problem import AllowedOverlap, Intervals
from memplan.util.bulk import ints


def with_overlaps(intervals: Intervals, allowances: Sequence[AllowedOverlap], unit: int) -> tuple[Intervals, int]:
    """Also returns how many moments a step now has.

    Offsets and distances are multiples of `unit`. A task has at most one result with allowances.
    """
    by_step = _by_step(intervals, allowances)
    if not by_step:
        return intervals, 1
    moments = 2 + max(map(len, by_step.values()))
    gaps = defaultdict(list)
    for row, own in intervals.gaps.items():
        gaps[row] = [gap._replace(lower=gap.lower * moments, upper=gap.upper * moments) for gap in own]
    for (step, _), group in by_step.items():
        for row, gap in _gaps(intervals, group, range(step * moments, (step + 1) * moments), unit):
            if gap.lower < gap.upper:
                gaps[row].append(gap)
    used = [allowance for group in by_step.values() for allowance in group]
    forward = all(intervals.lower[source] < intervals.lower[result] for result, source, _ in used)
    return replace(
        intervals,
        lower=intervals.lower * moments,
        upper=intervals.upper * moments,
        gaps={row: sorted(own) for row, own in sorted(gaps.items())},
        allowances=used if forward and not intervals.gaps else (),
    ), moments


def _by_step(intervals: Intervals, allowances: Sequence[AllowedOverlap]) -> dict[tuple[int, int], list[AllowedOverlap]]:
    """By step and result. A pair that also meets in another exclusive chain's turn has to lie apart."""
    pairs = ints([allowance[:2] for allowance in allowances]).reshape(-1, 2)
    first, stop = np.max(intervals.lower[pairs], axis=1), np.min(intervals.upper[pairs], axis=1)
    by_step = defaultdict(list)
    for allowance, step, meet_once in zip(allowances, first.tolist(), (stop - first == 1).tolist(), strict=True):
        if meet_once and allowance.result not in intervals.gaps and allowance.source not in intervals.gaps:
            by_step[step, allowance.result].append(allowance)
    return by_step


def _gaps(
    intervals: Intervals, group: Sequence[AllowedOverlap], moments: range, unit: int
) -> Iterator[tuple[int, Gap]]:
    """Sources leave one by one, the one with the shortest distance first, while the foot grows."""
    now = moments.start
    for index, (result, source, distance) in enumerate(sorted(group, key=lambda allowance: allowance.distance)):
        foot, size = max(distance, unit), int(intervals.size[source])
        if distance < unit and index == 0:
            now += 1
            yield result, Gap(moments.start, now)
        if distance < unit:
            yield source, Gap(moments.start + 1, now)
            # A foot cannot be shorter than one unit, so the source draws back by the difference.
            yield source, Gap(now, now + 1, min(foot - distance, size), size)
        yield result, Gap(now, now + 1, 0, foot)
        now += 1
        yield source, Gap(now, moments.stop)
