"""Many short lists of numbers in two arrays, such as the users of each register."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from memplan.util.bulk import Bools, Ints, distinct


@dataclass(frozen=True, eq=False, repr=False)
class Ragged:
    """The lists lie end to end in `items`."""

    items: Ints
    lengths: Ints

    @cached_property
    def stops(self) -> Ints:
        """Where each list ends in `items`."""
        return np.cumsum(self.lengths)

    @property
    def starts(self) -> Ints:
        return self.stops - self.lengths

    @cached_property
    def owners(self) -> Ints:
        """For each item, the list that it is in."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def at(self, index: int) -> list[int]:
        stop = self.stops[index]
        return list(self.items[stop - self.lengths[index] : stop].tolist())

    def take(self, lists: Ints) -> "Ragged":
        lengths = self.lengths[lists]
        shifts = np.repeat(self.stops[lists] - np.cumsum(lengths), lengths)
        return Ragged(self.items[shifts + np.arange(len(shifts))], lengths)

    def only(self, wanted: Bools) -> "Ragged":
        """The same lists, with only some of their items."""
        return Ragged(self.items[wanted], np.bincount(self.owners[wanted], minlength=len(self.lengths)))

    def joined(self, other: "Ragged") -> "Ragged":
        return Ragged(np.append(self.items, other.items), np.append(self.lengths, other.lengths))

    def tolist(self) -> list[list[int]]:
        items = self.items.tolist()
        return [items[start:stop] for start, stop in zip(self.starts.tolist(), self.stops.tolist(), strict=True)]


def ragged(lists: Sequence[Sequence[int]]) -> Ragged:
    return Ragged(np.fromiter(chain.from_iterable(lists), np.int64), np.fromiter(map(len, lists), np.int64))


def group_by_owner(owners: Ints, items: Ints, count: int) -> Ragged:
    """For each of `count` owners, its items, rising and without repeats. Both must be below 2^31."""
    keys = distinct(owners << 32 | items)
    return Ragged(keys & 0xFFFFFFFF, np.bincount(keys >> 32, minlength=count))
