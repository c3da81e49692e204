"""Floors that counting alone proves."""

import numpy as np

from memplan import _native
from memplan.solve.problem import PRIVATE, Intervals, MemoryProblem
from memplan.util.bulk import Ints, indices_by_label


def sections(lower: Ints, upper: Ints) -> tuple[Ints, Ints]:
    """The same lifetimes on a clock with one step for each largest set of buffers that are live together."""
    return _native.sections(lower, upper)


def live_bytes(first: Ints, stop: Ints, size: Ints) -> Ints:
    """The bytes live in each section."""
    change = np.zeros(int(stop.max(initial=0)) + 1, dtype=np.int64)
    np.add.at(change, first, size)
    np.subtract.at(change, stop, size)
    return np.cumsum(change)


def depth(lower: Ints, upper: Ints) -> int:
    """The most intervals that are live together."""
    started = np.arange(1, len(lower) + 1)
    return int((started - np.searchsorted(np.sort(upper), np.sort(lower), side="right")).max(initial=0))


def peak(intervals: Intervals) -> tuple[Ints, Ints]:
    """The buffers live where most bytes are, and the bytes that each uses there."""
    parts = intervals.rectangles
    first, stop = sections(parts.lower, parts.upper)
    size = parts.end - parts.begin
    section = live_bytes(first, stop, size).argmax()
    live = (first <= section) & (section < stop)
    return parts.owner[live], size[live]


def peak_bytes(intervals: Intervals) -> int:
    return int(peak(intervals)[1].sum())


def blocks_needed(intervals: Intervals) -> tuple[Ints, Ints]:
    """The sizes, falling, and for each the most buffers of at least that size that are live together."""
    first, stop = sections(intervals.lower, intervals.upper)
    order = np.argsort(-intervals.size, kind="stable")
    depths = _native.running_depth(first[order], stop[order])
    size = intervals.size[order]
    last_of_size = np.append(size[1:] != size[:-1], True)
    return size[last_of_size], depths[last_of_size]


def rank_floor(intervals: Intervals) -> int:
    """The k-th largest block is no smaller than the k-th largest buffer of any section."""
    sizes, counts = blocks_needed(intervals)
    return int((sizes * np.diff(counts, prepend=0)).sum())


def group_peaks(problem: MemoryProblem) -> int:
    """The live bytes of each group at its own peak, and all that may not share."""
    intervals, groups = problem.intervals, indices_by_label(problem.group)
    private = int(intervals.size[groups.pop(PRIVATE, [])].sum())
    return private + sum(peak_bytes(intervals.take(rows)) for rows in groups.values())
