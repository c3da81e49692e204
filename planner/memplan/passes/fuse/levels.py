"""Live bytes at each step, kept up to date while lifetimes change."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

_BLOCK = 512


class LevelChange(NamedTuple):
    """So many bytes more, or fewer, from step `lower` up to but not including `upper`."""

    lower: int
    upper: int
    bytes: int


def net_changes(spans: Iterable[LevelChange]) -> Iterator[LevelChange]:
    """The same change as disjoint spans, without those that come to nothing."""
    jumps: dict[int, int] = defaultdict(int)
    for lower, upper, size in spans:
        jumps[lower] += size
        jumps[upper] -= size
    level = 0
    for lower, upper in pairwise(sorted(step for step, jump in jumps.items() if jump)):
        if level := level + jumps[lower]:
            yield LevelChange(lower, upper, level)


class Levels:
    """In blocks, so that a long span costs little more than a short one. Floats, since sums may pass 2^63."""

    def __init__(self, steps: int, spans: Iterable[LevelChange]) -> None:
        jumps = [0] * (steps + 1)
        for lower, upper, size in spans:
            jumps[lower] += size
            jumps[upper] -= size
        self._own = np.cumsum(jumps[:-1], dtype=np.float64)
        self._tops = np.maximum.reduceat(self._own, np.arange(0, steps, _BLOCK))
        self._lifts = np.zeros_like(self._tops)  # what is added to all of a block

    def peak(self) -> float:
        return float((self._tops + self._lifts).max())

    def highest(self, lower: int, upper: int) -> float:
        whole, parts = _blocks(lower, upper)
        tops = [self._own[part].max() + self._lifts[part.start // _BLOCK] for part in parts]
        if whole:
            tops.append((self._tops[whole] + self._lifts[whole]).max())
        return float(max(tops))

    def add(self, span: LevelChange) -> None:
        whole, parts = _blocks(span.lower, span.upper)
        if whole:
            self._lifts[whole] += span.bytes
        for part in parts:
            self._own[part] += span.bytes
            block = part.start // _BLOCK
            self._tops[block] = self._own[block * _BLOCK : (block + 1) * _BLOCK].max()


def _blocks(lower: int, upper: int) -> tuple[slice | None, list[slice]]:
    """The blocks that lie between those of the first and last step, and the steps in these two."""
    first, last = lower // _BLOCK, (upper - 1) // _BLOCK
    if first == last:
        return None, [slice(lower, upper)]
    whole = slice(first + 1, last) if first + 1 < last else None
    return whole, [slice(lower, (first + 1) * _BLOCK), slice(last * _BLOCK, upper)]
