"""One step's allocations and frees: recorded, planned, and then followed. Nothing here knows CuPy."""

from bisect import bisect_left
from collections import deque

from memplan.solve.tables import plan_intervals
from memplan.util.units import round_up

ALIGNMENT = 512  # as CuPy's pool gives


class Lease:
    """Lives as long as the memory that it stands for is in use."""

    def __init__(self, keeps: object, returns: deque[int], ticket: int) -> None:
        self._keeps, self._returns, self._ticket = keeps, returns, ticket

    def __del__(self) -> None:
        # This may run on any thread, or in the middle of an allocation, so it only leaves a note.
        self._returns.append(self._ticket)


class Recording:
    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.freed_before: dict[int, int] = {}  # by allocation: the first later one that may have its bytes
        self._returns: deque[int] = deque()

    def add(self, size: int, keeps: object) -> Lease:
        self.note_frees()
        self.sizes.append(size)
        return Lease(keeps, self._returns, len(self.sizes) - 1)

    def note_frees(self) -> None:
        while self._returns:
            self.freed_before[self._returns.popleft()] = len(self.sizes)


class Replay:
    """Gives each allocation its planned offset, for as long as the step does what it did when recorded."""

    def __init__(self, recording: Recording) -> None:
        recording.note_frees()
        self._sizes = recording.sizes
        planned = sorted(recording.freed_before)  # what outlives the step could meet itself in the next
        self._offsets: dict[int, int] = {}
        self.bytes = 0
        if planned:
            sizes = [round_up(self._sizes[index], ALIGNMENT) for index in planned]
            plan = plan_intervals(planned, [recording.freed_before[index] for index in planned], sizes, ALIGNMENT)
            self._offsets, self.bytes = dict(zip(planned, plan.offsets.tolist(), strict=True)), plan.summary.arena_bytes
        self.departure: str | None = None  # in this step
        self._next = 0
        self._live: list[tuple[int, int]] = []  # disjoint ranges of bytes, in order
        self._returns: deque[int] = deque()

    def begin_step(self) -> None:
        self._next, self.departure = 0, None

    def claim(self, size: int, keeps: object) -> tuple[int, Lease] | None:
        """An offset in the arena, or None if this allocation must come from elsewhere."""
        index, self._next = self._next, self._next + 1
        self.departure = self.departure or self._difference(index, size)
        if self.departure or index not in self._offsets:
            return None
        while self._returns:
            del self._live[bisect_left(self._live, (self._returns.popleft(), 0))]
        begin, end = self._offsets[index], self._offsets[index] + size
        place = bisect_left(self._live, (end, 0))
        if place and self._live[place - 1][1] > begin:
            self.departure = (
                f"the bytes for allocation {index} are still in use by an array that the recorded step had freed by "
                "then"
            )
            return None
        self._live.insert(place, (begin, end))
        return begin, Lease(keeps, self._returns, begin)

    def _difference(self, index: int, size: int) -> str | None:
        if index >= len(self._sizes):
            return f"it makes more than the {len(self._sizes)} allocations that were recorded"
        if size != self._sizes[index]:
            return f"allocation {index} asks for {size:,} bytes, where {self._sizes[index]:,} were recorded"
        return None
