"""What the solvers are asked, and what they answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memplan.model.graph import Gap
from memplan.model.table import UNSET
from memplan.util.bulk import Ints, ints

PRIVATE = -1  # the group of buffers that may not share


class Rectangles(NamedTuple):
    """When each buffer uses which of its bytes, by rising owner. Both ranges are half-open."""

    owner: Ints
    lower: Ints
    upper: Ints
    begin: Ints
    end: Ints


class AllowedOverlap(NamedTuple):
    """Two rows. Unless the source lies wholly below the result, it starts at least `distance` above its start."""

    result: int
    source: int
    distance: int


@dataclass(frozen=True, eq=False, repr=False)
class Intervals:
    """Buffers, by row."""

    lower: Ints  # the first live step
    upper: Ints  # the first step that is no longer live
    size: Ints
    alignment: Ints
    pin: Ints  # or UNSET
    hint: Ints  # or UNSET
    gaps: Mapping[int, Sequence[Gap]] = field(default_factory=dict)  # sorted
    allowances: Sequence[AllowedOverlap] = ()  # what the gaps stand for, if that is all and the clock runs forward

    def __len__(self) -> int:
        return len(self.size)

    def take(self, rows: Ints) -> "Intervals":
        kept = enumerate(rows.tolist()) if self.gaps else ()
        gaps = {index: self.gaps[row] for index, row in kept if row in self.gaps}
        lower, upper, size, alignment, pin, hint = (column[rows] for column in self._columns)
        return Intervals(lower, upper, size, alignment, pin, hint, gaps, self._allowances_among(rows))

    def _allowances_among(self, rows: Ints) -> list[AllowedOverlap]:
        if not self.allowances:
            return []
        new = {row: index for index, row in enumerate(rows.tolist())}
        return [AllowedOverlap(new[a], new[b], distance) for a, b, distance in self.allowances if a in new and b in new]

    def joined(self, other: "Intervals") -> "Intervals":
        """These buffers, then the other's as whole rectangles."""
        lower, upper, size, alignment, pin, hint = map(np.append, self._columns, other._columns)
        return Intervals(lower, upper, size, alignment, pin, hint, self.gaps)

    @property
    def _columns(self) -> tuple[Ints, ...]:
        return self.lower, self.upper, self.size, self.alignment, self.pin, self.hint

    def without_gaps(self) -> "Intervals":
        return replace(self, gaps={}, allowances=())

    @property
    def has_pins(self) -> bool:
        return bool((self.pin != UNSET).any())

    @property
    def needs_padding(self) -> bool:
        """Whether buffers laid end to end from 0 can come out misaligned."""
        return bool((np.gcd.reduce(self.size) % self.alignment).any())

    @cached_property
    def rectangles(self) -> Rectangles:
        plain = self.size > 0
        plain[list(self.gaps)] = False
        owner = np.flatnonzero(plain)
        whole = Rectangles(owner, self.lower[owner], self.upper[owner], np.zeros_like(owner), self.size[owner])
        if not self.gaps:
            return whole
        parts = ints([(row, *part) for row in self.gaps for part in self._parts(row)]).reshape(-1, 5)
        parts = parts[(parts[:, 1] < parts[:, 2]) & (parts[:, 3] < parts[:, 4])]
        rows = np.concatenate([np.stack(whole, axis=1), parts])
        return Rectangles(*map(ints, rows[np.argsort(rows[:, 0], kind="stable")].T))

    def _parts(self, row: int) -> Iterator[tuple[int, int, int, int]]:
        now, upper, size = int(self.lower[row]), int(self.upper[row]), int(self.size[row])
        for gap in self.gaps[row]:
            yield now, min(gap.lower, upper), 0, size
            yield max(gap.lower, now), min(gap.upper, upper), gap.begin, gap.end
            now = max(now, gap.upper)
        yield now, upper, 0, size


def plain_intervals(
    lower: Ints, upper: Ints, size: Ints, alignment: Ints | None = None, pin: Ints | None = None
) -> Intervals:
    unset = np.full_like(size, UNSET)
    aligned = np.ones_like(size) if alignment is None else alignment
    return Intervals(lower, upper, size, aligned, unset if pin is None else pin, unset)


@dataclass(frozen=True, eq=False, repr=False)
class MemoryProblem:
    """All buffers of one memory. Only buffers of one group may lie on the same bytes."""

    intervals: Intervals
    names: Sequence[str | int]
    group: Ints  # an index into `chains`, or PRIVATE
    chains: Sequence[tuple[int, ...]]
    groups_add_up: bool = True  # false if the rules would also allow another grouping
    hulls_are_exact: bool = True  # false if a gap is time outside a lifetime, and not a pause within one
    highest_floor: int | None = None  # where the rules allow other intervals too, nothing above this is proved


class Solution(NamedTuple):
    """Buffers with one `block` lie in one run of bytes, each at its offset from the start of that run."""

    block: Ints
    offsets: Ints
    height: int  # of all blocks together
    floor: int  # proved
