"""Parts of a register, stated as gaps, so that every packer understands them.

A register and all that lies inside it become one buffer. At each moment that buffer uses the span from the lowest
byte that one of them needs to the highest.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, product

import numpy as np

from memplan.lifetimes.parts import Extent, Parts
from memplan.lifetimes.storages import Storage
from memplan.model.graph import Gap
from memplan.solve.problem import PRIVATE, Intervals, MemoryProblem
from memplan.util.bulk import Ints, indices_by_label, ints
from memplan.util.units import round_up

Rows = Mapping[Storage, int]  # the buffer of each storage


def without_dead_bytes(intervals: Intervals, parts: Parts, rows: Rows, moments: int, unit: int) -> Intervals:
    """Each task takes `moments` of the intervals' clock, and offsets are multiples of `unit`."""
    gaps = {row: list(own) for row, own in intervals.gaps.items()}
    for storage in filter(rows.__contains__, parts.needed):
        for lower, upper, begin, end in parts.needed[storage]:
            if end - begin < storage.register.bytes:
                gap = Gap(lower * moments, upper * moments, begin - begin % unit, round_up(end, unit))
                gaps.setdefault(rows[storage], []).append(gap)
    if gaps == intervals.gaps:
        return intervals
    return replace(intervals, gaps={row: sorted(own) for row, own in sorted(gaps.items())}, allowances=())


def floor_with_any_parts(problem: MemoryProblem, parts: Parts, rows: Rows, moments: int, unit: int) -> int:
    """The peak if no copy ever took a byte. It holds for every choice of joins, which a packer's proof does not."""
    if not problem.groups_add_up:
        return 0
    owner, lower, upper, begin, end = problem.intervals.rectangles
    live = np.column_stack([lower, upper, end - begin])[problem.group[owner] != PRIVATE]
    common = [(a * moments, b * moments, -round_up(size, unit)) for a, b, size in _common_bytes(parts, rows)]
    lower, upper, size = np.concatenate([live, ints(common).reshape(-1, 3)]).T
    times, moment = np.unique(np.append(lower, upper), return_inverse=True)
    change = np.zeros(len(times), dtype=np.int64)
    np.add.at(change, moment, np.append(size, -size))
    return int(np.cumsum(change).max(initial=0) + problem.intervals.size[problem.group == PRIVATE].sum())


def _common_bytes(parts: Parts, rows: Rows) -> Iterator[tuple[int, int, int]]:
    for result, source, shift, begin, end in parts.copies:
        for one, other in product(parts.needed[result], parts.needed[source]) if result in rows else ():
            lower, upper = max(one.lower, other.lower), min(one.upper, other.upper)
            size = min(one.end, other.end + shift, end) - max(one.begin, other.begin + shift, begin)
            if lower < upper and size > 0:
                yield lower, upper, size


def join_parts(problem: MemoryProblem, parts: Parts, rows: Rows) -> tuple[MemoryProblem, Ints, Ints]:
    """The problem with only the outermost buffers; and for each old buffer, its new one and its start in that."""
    old = problem.intervals
    outer, start = np.arange(len(old)), np.zeros(len(old), dtype=np.int64)
    for storage in filter(rows.__contains__, parts.places):
        outer[rows[storage]], start[rows[storage]] = rows[parts.places[storage].outermost], parts.places[storage].start
    kept, buffer = np.unique(outer, return_inverse=True)
    if len(kept) == len(old):
        return problem, buffer, start
    new, extents = old.take(kept), defaultdict(list)
    for row, lower, upper, begin, end in np.column_stack(old.rectangles).tolist():
        extents[buffer[row]].append(Extent(lower, upper, begin + start[row], end + start[row]))
    gaps = dict(new.gaps)
    for row, members in indices_by_label(buffer).items():
        if len(members) > 1:
            new.lower[row], new.upper[row] = old.lower[members].min(), old.upper[members].max()
            new.alignment[row] = np.lcm.reduce(old.alignment[members])
            gaps[row] = list(_hull_gaps(extents[row], new.lower[row], new.upper[row], new.size[row]))
    new = replace(new, gaps={row: own for row, own in sorted(gaps.items()) if own}, allowances=())
    names = [problem.names[row] for row in kept.tolist()]
    return replace(problem, intervals=new, names=names, group=problem.group[kept]), buffer, start


def _hull_gaps(extents: Sequence[Extent], lower: int, upper: int, size: int) -> Iterator[Gap]:
    times = np.unique([lower, upper, *(time for extent in extents for time in extent[:2])])
    begin, end = np.full(len(times) - 1, size), np.zeros(len(times) - 1, dtype=np.int64)
    for extent in extents:
        during = slice(*np.searchsorted(times, extent[:2]))
        begin[during], end[during] = np.minimum(begin[during], extent.begin), np.maximum(end[during], extent.end)
    now = 0
    for span, run in groupby(zip(np.minimum(begin, end).tolist(), end.tolist(), strict=True)):
        first, now = now, now + len(list(run))
        if span != (0, size):
            yield Gap(int(times[first]), int(times[now]), *span)
