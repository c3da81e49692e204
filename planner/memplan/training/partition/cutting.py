"""Cuts a row of steps into stages: the least memory in the largest stage, among the cuts whose costs are in balance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
BALANCE = 1.1  # the slowest stage may cost this much of what it would under the best cut for time alone


class HeldValue(NamedTuple):
    steps: Sequence[int]  # that use it, rising
    held: int  # bytes in each stage that uses it
    sent: int  # further bytes in each of them, if there are several


@dataclass(frozen=True)
class StepRow:
    costs: Sequence[float]
    scratch: Sequence[int]  # a stage needs the largest of its steps'
    values: Sequence[HeldValue]


def stage_starts(row: StepRow, count: int) -> list[int]:
    """The first step of each stage. `count` is at most the number of steps."""
    totals = np.concatenate([[0.0], np.cumsum(row.costs, dtype=np.float64)])
    earliest = np.searchsorted(totals, totals - BALANCE * _least_bottleneck(totals, count))
    largest = _table(count, len(totals))
    for end, start, memory in _stage_memories(row, earliest):
        largest[1:, end] = np.maximum(largest[:-1, start:end], memory).min(axis=1)
    # Many cuts have the same largest stage. Take the one that is most even in cost and memory.
    bound, spread = largest[-1, -1], _table(count, len(totals))
    choice = np.zeros(spread.shape, dtype=np.int32)
    for end, start, memory in _stage_memories(row, earliest):
        share = count * (totals[end] - totals[start:end]) / (totals[-1] or 1)
        sums = spread[:-1, start:end] + np.where(memory <= bound, share**2 + (memory / (bound or 1)) ** 2, np.inf)
        choice[1:, end], spread[1:, end] = start + sums.argmin(axis=1), sums.min(axis=1)
    starts = [len(row.costs)]
    for stages in range(count, 0, -1):
        starts.append(int(choice[stages, starts[-1]]))
    return starts[:0:-1]


def _table(count: int, ends: int) -> Floats:
    """By the number of stages, and the number of steps that they cover."""
    table = np.full((count + 1, ends), np.inf)
    table[0, 0] = 0
    return table


def _least_bottleneck(totals: Floats, count: int) -> float:
    low, high = float(np.diff(totals).max()), float(totals[-1])
    while high - low > high * 1e-9:
        middle, end = (low + high) / 2, 0
        for _ in range(count):
            end = int(totals.searchsorted(totals[end] + middle, side="right")) - 1
        low, high = (low, middle) if end == len(totals) - 1 else (middle, high)
    return high


def _stage_memories(row: StepRow, earliest: NDArray[np.intp]) -> Iterator[tuple[int, int, Floats]]:
    """For each end: the earliest start that the balance allows, and the memory of a stage from each start on."""
    # A value counts for the starts after its use before this one, and is not sent if a stage has all its uses.
    changes: list[list[tuple[int, int]]] = [[] for _ in row.costs]
    for steps, held, sent in row.values:
        for index, step in enumerate(steps):
            changes[step].append((step, held + sent))
            if index:
                changes[step].append((steps[index - 1], -held - sent))
        changes[steps[-1]].append((steps[0], -sent))
    up_to, scratch = np.zeros(len(row.costs)), np.array(row.scratch, dtype=np.float64)
    for end, step_changes in enumerate(changes, 1):
        for last_start, size in step_changes:
            up_to[last_start] += size
        start = int(earliest[end])
        memory = up_to[start:end][::-1].cumsum() + np.maximum.accumulate(scratch[start:end][::-1])
        yield end, start, memory[::-1]
