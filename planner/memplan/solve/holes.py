"""The free ranges of an arena, found by address or by size."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator

from memplan.util.bulk import Ints

Range = tuple[int, int]  # of bytes, half-open

ENDLESS = 2**64  # where the highest hole ends


class Holes:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: dict[int, int] = {}
        self._by_size: dict[int, list[int]] = defaultdict(list)  # rising starts, by the bits in the size
        self._add(0, ENDLESS)

    def take(self, offsets: Ints, sizes: Ints) -> None:
        """Some of these bytes may be taken already."""
        for begin, end in sorted(zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True)):
            for start, stop in self.touching(begin, end):
                self._remove(start)
                self._add(start, min(stop, begin))
                self._add(max(start, end), stop)

    def touching(self, begin: int, end: int) -> list[Range]:
        starts = self._starts[max(bisect_left(self._starts, begin) - 1, 0) : bisect_right(self._starts, end)]
        return [(start, self._ends[start]) for start in starts if self._ends[start] >= begin]

    def lowest(self, size: int, count: int | None) -> Iterator[Range]:
        """Of each magnitude that may hold `size` bytes, the `count` lowest holes, or else all."""
        for bits, starts in self._by_size.items():
            if bits >= size.bit_length():
                yield from ((start, self._ends[start]) for start in starts[:count])

    def _add(self, start: int, end: int) -> None:
        if start < end:
            self._ends[start] = end
            insort(self._starts, start)
            insort(self._by_size[(end - start).bit_length()], start)

    def _remove(self, start: int) -> None:
        for starts in (self._starts, self._by_size[(self._ends.pop(start) - start).bit_length()]):
            del starts[bisect_left(starts, start)]
