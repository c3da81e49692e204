"""Parts of a register: which results and operands lie inside each other, so that a copy between them moves nothing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memplan.lifetimes.index import START
from memplan.lifetimes.storages import Storage, StorageMap, mergeable_chains
from memplan.model.options import Options

_MOST_JOINED = 1024  # storages in one register; each is compared with every other


class Extent(NamedTuple):
    """Positions of tasks, and bytes. Both ranges are half-open."""

    lower: int
    upper: int
    begin: int
    end: int


class CopiedBytes(NamedTuple):
    """The result's bytes from `begin` up to `end` come from the source, which would start `shift` bytes into it."""

    result: Storage
    source: Storage
    shift: int
    begin: int
    end: int


class Place(NamedTuple):
    outermost: Storage
    start: int


@dataclass(frozen=True)
class Parts:
    copies: Sequence[CopiedBytes] = ()  # all that need not move, whether or not they are joined
    needed: Mapping[Storage, Sequence[Extent]] = field(default_factory=dict)  # for the storages of those copies
    places: Mapping[Storage, Place] = field(default_factory=dict)  # for those that were joined


NO_PARTS = Parts()


def allows_parts(storage_map: StorageMap, options: Options) -> bool:
    """They are a way of running in place. Sharing between chains moves whole registers, so it rules them out."""
    crosses_chains = options.across_chains and mergeable_chains(storage_map.graph)
    return options.inplace and options.mode == "offsets" and not crosses_chains


def choose_parts(storage_map: StorageMap, overwrites: Mapping[str, str]) -> Parts:
    """Operands go into their concatenations first, and then slices into their operands; the larger first."""
    if not (copies := usable_copies(storage_map)):
        return NO_PARTS
    needed = needed_extents(storage_map, copies)
    joiner = _Joiner(storage_map, overwrites, needed)
    for copy in sorted(copies, key=lambda copy: (copy.source.size > copy.result.size, copy.begin - copy.end)):
        joiner.try_join(copy)
    return Parts(copies, needed, {s: place for s, place in joiner.places.items() if place.outermost in joiner.joined})


def usable_copies(storage_map: StorageMap) -> list[CopiedBytes]:
    """Ranks are a clock only within one sequential chain, and a copy stays equal only while neither is changed."""
    graph, results = storage_map.graph, [storage for storage in storage_map.storages if storage.register.copy_of]
    if not results or graph.execution != "sequential":
        return []
    barred_chains = {*storage_map.merged_chains, *(chain for group in graph.exclusive_chains for chain in group)}
    filled = _filled_storages(storage_map)

    def is_usable(storage: Storage) -> bool:
        is_changed = storage.updaters or storage in filled
        is_alone = storage.outside_chains or storage.chain in barred_chains or not storage.may_share
        return not (is_changed or is_alone or storage.register.gaps or (storage.is_input and storage.outlives_graph))

    return [
        copy
        for result in filter(is_usable, results)
        for copy in _claimed_copies(storage_map, result)
        if is_usable(copy.source) and copy.source.register.memory == result.register.memory
    ]


def _filled_storages(storage_map: StorageMap) -> set[Storage]:
    views = {register.id: register.view_of for register in storage_map.graph.registers if register.view_of is not None}
    written = ((task, name) for task in storage_map.graph.tasks for name in task.writes if name in views)
    return storage_map.storages_of(name for task, name in written if views[name] not in task.reads)


def _claimed_copies(storage_map: StorageMap, result: Storage) -> Iterator[CopiedBytes]:
    for name, offset in result.register.copy_of:
        source, start = storage_map.aliases[name]
        begin, end = max(offset, 0), min(offset + storage_map.registers[name].bytes, result.register.bytes)
        if begin < end:
            yield CopiedBytes(result, source, offset - start, begin, end)


def needed_extents(storage_map: StorageMap, copies: Sequence[CopiedBytes]) -> dict[Storage, list[Extent]]:
    """A storage is whole up to its first reader. After that it holds only the span that is still to be read."""
    storages = dict.fromkeys(storage for copy in copies for storage in (copy.result, copy.source))
    read: dict[int, dict[Storage, tuple[int, int]]] = {}
    for position in {copy.result.users[0] for copy in copies}:
        read[position] = _partial_reads(storage_map, position)
    return {storage: _needed(storage, len(storage_map.graph.tasks), read) for storage in storages}


def _partial_reads(storage_map: StorageMap, position: int) -> dict[Storage, tuple[int, int]]:
    """The span that a task reads of each storage that it only copies from."""
    task, claimed = storage_map.graph.tasks[position], set()
    spans: dict[Storage, list[int]] = defaultdict(list)
    for result in (storage for storage in storage_map.storages_of(task.writes) if storage.writer == position):
        claimed |= {claim.register for claim in result.register.copy_of}
        for copy in _claimed_copies(storage_map, result):
            spans[copy.source] += [copy.begin - copy.shift, copy.end - copy.shift]
    others = storage_map.storages_of(name for name in task.reads + task.writes if name not in claimed)
    return {storage: (min(ends), max(ends)) for storage, ends in spans.items() if storage not in others}


def _needed(storage: Storage, count: int, read: Mapping[int, Mapping[Storage, tuple[int, int]]]) -> list[Extent]:
    whole, born = (0, storage.register.bytes), START if storage.writer is None else storage.writer
    if storage.lasting:
        return [Extent(born, count + 1, *whole)]
    readers, extents = [user for user in storage.users if user != born], []
    begin, end = whole[::-1]
    for earlier, reader in zip(readers[-2::-1], readers[:0:-1], strict=True):
        first, stop = read.get(reader, {}).get(storage, whole)
        begin, end = min(begin, first), max(end, stop)
        extents.append(Extent(earlier + 1, reader + 1, begin, end))
    return [Extent(born, (readers or [born])[0] + 1, *whole), *reversed(extents)]


class _Joiner:
    """Each storage lies inside one outermost storage. Those that run in place on each other move together."""

    def __init__(
        self, storage_map: StorageMap, overwrites: Mapping[str, str], needed: Mapping[Storage, Sequence[Extent]]
    ) -> None:
        self.count, self.needed = len(storage_map.graph.tasks), needed
        self.places: dict[Storage, Place] = {}
        self.members: dict[Storage, list[Storage]] = defaultdict(list)  # by outermost storage
        self.joined: set[Storage] = set()
        self.unmoved: dict[Storage, list[tuple[int, int]]] = defaultdict(list)  # what its writer leaves as it is
        for result, name in overwrites.items():
            self._put(storage_map.storage_of(result), self._place_of(storage_map.storage_of(name)))

    def try_join(self, copy: CopiedBytes) -> None:
        is_slice = copy.source.size > copy.result.size
        part, whole = (copy.result, copy.source) if is_slice else (copy.source, copy.result)
        inner, outer = self._place_of(part), self._place_of(whole)
        start = outer.start + (-copy.shift if is_slice else copy.shift) - inner.start
        if inner.outermost is outer.outermost or not self._may_lie_at(inner.outermost, outer.outermost, start):
            return
        moved, staying = self.members[inner.outermost], self.members[outer.outermost]
        starts = {storage: self.places[storage].start + start for storage in moved}
        others = {storage: self.places[storage].start for storage in staying}
        self.unmoved[copy.result].append((copy.begin, copy.end))
        if self._overwrites(starts, others) or self._overwrites(others, starts):
            self.unmoved[copy.result].pop()
            return
        for storage in self.members.pop(inner.outermost):
            self._put(storage, Place(outer.outermost, starts[storage]))
        self.joined.add(outer.outermost)

    def _may_lie_at(self, inner: Storage, outer: Storage, start: int) -> bool:
        moved, staying = self.members[inner], self.members[outer]
        return (
            0 <= start <= outer.size - inner.size
            and len(moved) + len(staying) <= _MOST_JOINED
            and not any(start % storage.alignment for storage in moved)
            and all(storage.register.pinned_offset is None for storage in (*moved, *staying))
        )

    def _overwrites(self, writers: Mapping[Storage, int], holders: Mapping[Storage, int]) -> bool:
        """Whether any of the writers changes a byte that one of the holders needs. Both are given by their start."""
        for storage, start in writers.items():
            step = START if storage.writer is None else storage.writer
            held = [
                (extent.begin + at - start, extent.end + at - start)
                for holder, at in holders.items()
                for extent in self._extents_of(holder)
                if extent.lower <= step < extent.upper
            ]
            if any(self._changes(storage, begin, end) for begin, end in held):
                return True
        return False

    def _changes(self, storage: Storage, begin: int, end: int) -> bool:
        begin = max(begin, 0)
        for first, stop in sorted(self.unmoved[storage]):
            begin = stop if first <= begin < stop else begin
        return begin < min(end, self._extents_of(storage)[0].end)

    def _extents_of(self, storage: Storage) -> Sequence[Extent]:
        """One that takes part in no copy holds its padding too."""
        if storage in self.needed:
            return self.needed[storage]
        upper = self.count if storage.lasting else storage.users[-1]
        return [Extent(START if storage.writer is None else storage.writer, upper + 1, 0, storage.size)]

    def _place_of(self, storage: Storage) -> Place:
        if storage not in self.places:
            self._put(storage, Place(storage, 0))
        return self.places[storage]

    def _put(self, storage: Storage, place: Place) -> None:
        self.places[storage] = place
        self.members[place.outermost].append(storage)
