"""Parts of a register, stated as gaps, so that every packer understands them.

A register and all that lies inside it become one buffer. At each moment that buffer uses the span from the lowest
byte that one of them needs to the highest.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from memplan.lifetimes.parts import CopiedBytes, Extent, Parts, count_once
from memplan.lifetimes.storages import Storage
from memplan.model.graph import Gap
from memplan.solve.problem import PRIVATE, Intervals, MemoryProblem
from memplan.util.bulk import Ints, indices_by_label, ints

Rows = Mapping[Storage, int]  # the buffer of each storage

_MOST_RUNS = 128  # that one copy hands on; concatenations of concatenations could double them without end


class _Run(NamedTuple):
    """A storage's bytes from `begin` up to `end` were first made in `origin`, which would start `shift` into it."""

    origin: Storage | None  # None if they were not traced, and so do not count at all
    shift: int
    begin: int
    end: int


def without_dead_bytes(intervals: Intervals, parts: Parts, rows: Rows, moments: int, unit: int) -> Intervals:
    """Each task takes `moments` of the intervals' clock, and offsets are multiples of `unit`."""
    gaps = {row: list(own) for row, own in intervals.gaps.items()}
    for storage in filter(rows.__contains__, parts.needed):
        for lower, upper, begin, end in (extent.rounded(unit) for extent in parts.needed[storage]):
            if end - begin < storage.size:
                gaps.setdefault(rows[storage], []).append(Gap(lower * moments, upper * moments, begin, end))
    if gaps == intervals.gaps:
        return intervals
    return replace(intervals, gaps={row: sorted(own) for row, own in sorted(gaps.items())}, allowances=())


def floor_with_any_parts(problem: MemoryProblem, parts: Parts, rows: Rows, moments: int, unit: int) -> int:
    """The peak if no copy ever took a byte. It holds for every choice of joins, which a packer's proof does not."""
    owner, lower, upper, begin, end = problem.intervals.rectangles
    repeats = [(rows[storage], a * moments, b * moments, size) for storage, a, b, size in _repeats(parts, rows, unit)]
    table = np.concatenate([np.column_stack([owner, lower, upper, end - begin]), ints(repeats).reshape(-1, 4)])
    groups = indices_by_label(problem.group[table[:, 0]])
    shared = (own for group, own in groups.items() if group != PRIVATE)
    # The peak counts a byte once even where one register holds it twice, but no buffer can lie on itself.
    peaks = [max(_peak(*table[own, 1:].T), int(problem.intervals.size[table[own, 0]].max())) for own in shared]
    private = int(problem.intervals.size[problem.group == PRIVATE].sum())
    return private + (sum(peaks) if problem.groups_add_up else max(peaks, default=0))


def _peak(lower: Ints, upper: Ints, size: Ints) -> int:
    times, moment = np.unique(np.append(lower, upper), return_inverse=True)
    change = np.zeros(len(times), dtype=np.int64)
    np.add.at(change, moment, np.append(size, -size))
    return int(np.cumsum(change).max(initial=0))


def _repeats(parts: Parts, rows: Rows, unit: int) -> Iterator[tuple[Storage, int, int, int]]:
    """Bytes to add from one step up to another, so that all copies of a byte count as one. Most are negative."""
    holders: dict[Storage, list[Extent]] = defaultdict(list)  # by origin, and in its bytes
    copies = [copy for copy in parts.copies if copy.result in rows and not copy.shift % unit]
    for storage, runs in _origins(copies).items():
        for (origin, shift, first, stop), (lower, upper, begin, end) in product(runs, parts.needed[storage]):
            extent = Extent(lower, upper, max(begin, first) - shift, min(end, stop) - shift).rounded(unit)
            if extent.begin < extent.end:
                yield storage, lower, upper, extent.begin - extent.end
                if origin:
                    holders[origin].append(extent)
    for origin, extents in holders.items():
        yield from ((origin, lower, upper, end - begin) for _, (lower, upper, begin, end) in count_once(extents))


def _origins(copies: Sequence[CopiedBytes]) -> dict[Storage, list[_Run]]:
    """For each storage of the copies, which come in the order of their tasks, where all its bytes were first made."""
    runs = {copy.source: [_Run(copy.source, 0, 0, copy.source.register.bytes)] for copy in copies}
    for result, own in groupby(copies, key=lambda copy: copy.result):
        runs[result], reach = [], 0
        for _, source, shift, begin, end, _ in sorted(own, key=lambda copy: copy.begin):
            moved = (_Run(o, s + shift, max(a + shift, begin), min(b + shift, end)) for o, s, a, b in runs[source])
            inherited = [run for run in moved if run.begin < run.end]
            runs[result] += [_Run(result, 0, reach, begin)] if reach < begin else []
            runs[result] += inherited if len(inherited) <= _MOST_RUNS else [_Run(None, shift, begin, end)]
            reach = end
        runs[result] += [_Run(result, 0, reach, result.register.bytes)] if reach < result.register.bytes else []
    return runs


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
