"""Parts of a register: which results and operands lie inside each other, so that a copy between them moves nothing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from types import MappingProxyType
from typing import NamedTuple

from memplan.lifetimes.index import START
from memplan.lifetimes.sharing import mergeable_chains
from memplan.lifetimes.storages import Storage, StorageMap
from memplan.model.graph import Register, register_columns
from memplan.model.options import Options
from memplan.util.errors import quoted
from memplan.util.units import round_up

_MOST_JOINED = 1024  # storages in one register; each is compared with every other


class Extent(NamedTuple):
    """Positions of tasks, and bytes. Both ranges are half-open."""

    lower: int
    upper: int
    begin: int
    end: int

    def rounded(self, unit: int) -> "Extent":
        return Extent(self.lower, self.upper, self.begin - self.begin % unit, round_up(self.end, unit))


class CopiedBytes(NamedTuple):
    """The result's bytes from `begin` up to `end` come from the source, which would start `shift` bytes into it."""

    result: Storage
    source: Storage
    shift: int
    begin: int
    end: int
    is_only_use: bool = False  # the result's writer does nothing with the source but copy from it

    @property
    def is_slice(self) -> bool:
        return self.source.size > self.result.size


class Place(NamedTuple):
    outermost: Storage
    start: int


class Parts(NamedTuple):
    copies: Sequence[CopiedBytes] = ()  # all that need not move, whether or not they are joined
    needed: Mapping[Storage, Sequence[Extent]] = MappingProxyType({})  # for the storages of those copies
    places: Mapping[Storage, Place] = MappingProxyType({})  # for those that were joined

    @property
    def depend_on_order(self) -> bool:
        """Whether a slice was left apart that might have been joined, had slices come first."""
        apart = (copy for copy in self.copies if not self._is_joined(copy))
        return any(copy.is_slice for copy in apart) and not all(copy.is_slice for copy in self.copies)

    def _is_joined(self, copy: CopiedBytes) -> bool:
        result = self.places.get(copy.result)
        return result is not None and self.places.get(copy.source) == (result.outermost, result.start + copy.shift)


NO_PARTS = Parts()


def allows_parts(storage_map: StorageMap, options: Options) -> bool:
    """They are a way of running in place. Sharing between chains moves whole registers, so it rules them out."""
    crosses_chains = storage_map.merged_chains or (options.across_chains and mergeable_chains(storage_map.graph))
    return options.inplace and options.mode == "offsets" and not crosses_chains


def choose_parts(storage_map: StorageMap, overwrites: Mapping[str, str], slices_first: bool = False) -> Parts:
    """Operands go into their concatenations and slices into their operands: one kind first, and the larger first."""
    if not (copies := usable_copies(storage_map)):
        return NO_PARTS
    needed = needed_extents(storage_map, copies)
    joiner = _Joiner(storage_map, overwrites, copies, needed)
    for copy in sorted(copies, key=lambda copy: (copy.is_slice != slices_first, copy.begin - copy.end)):
        joiner.try_join(copy)
    return Parts(copies, needed, {s: place for s, place in joiner.places.items() if place.outermost in joiner.joined})


def usable_copies(storage_map: StorageMap) -> list[CopiedBytes]:
    if not register_columns(storage_map.graph).rows_with("copy_of") or storage_map.graph.execution != "sequential":
        return []
    results = [storage for storage in storage_map.storages if storage.register.copy_of]
    rules = CopyRules(storage_map)
    copies: list[CopiedBytes] = []
    for position in sorted({result.users[0] for result in results}):
        copies += _copies_of_task(storage_map, position, rules)
    return copies


class CopyRules:
    """Ranks are a clock only within one sequential chain, and a copy stays equal only while neither is changed."""

    def __init__(self, storage_map: StorageMap) -> None:
        graph, self.storage_map = storage_map.graph, storage_map
        self.exclusive_chains = {chain for group in graph.exclusive_chains for chain in group}
        bases = {register.id: register.view_of for register in graph.registers if register.view_of is not None}
        written = ((task, name) for task in graph.tasks for name in task.writes if name in bases)
        self.filled = storage_map.storages_of(name for task, name in written if bases[name] not in task.reads)

    def obstacle(self, result: Register, operand: str) -> str | None:
        """What keeps the copy from taking no bytes, wherever the two lie."""
        if result.view_of is not None:
            return "a view has no bytes of its own"
        own, source = self.storage_map.storage_of(result.id), self.storage_map.storage_of(operand)
        if source.register.memory != result.memory:
            return f"{quoted(operand)} is in another memory"
        for storage in (own, source):
            if problem := self._problem_of(storage):
                return f"{quoted(storage.register.id)} {problem}"
        return None

    def _problem_of(self, storage: Storage) -> str | None:
        if not storage.may_share:
            return "may not share its bytes"
        if storage.updaters or storage in self.filled:
            return "is changed after it is written"
        if storage.outside_chains:
            return "is used in another chain"
        if storage.chain in self.exclusive_chains:
            return "is in an exclusive chain"
        if storage.is_input and storage.outlives_graph:
            return "is an input that is kept"
        return "has gaps" if storage.register.gaps else None


def _copies_of_task(storage_map: StorageMap, position: int, rules: CopyRules) -> Iterator[CopiedBytes]:
    task, copies, claimed, others = storage_map.graph.tasks[position], [], set(), []
    for result in (storage_map.registers[name] for name in task.writes):
        others += [result.id, *result.may_overwrite, *(claim.register for claim in result.may_overlap)]
        for name, offset in result.copy_of:
            source, start = storage_map.aliases[name]
            begin, end = max(offset, 0), min(offset + storage_map.registers[name].bytes, result.bytes)
            if begin < end and not rules.obstacle(result, name):
                copies.append(CopiedBytes(storage_map.storage_of(result.id), source, offset - start, begin, end))
                claimed.add(name)
            else:
                others.append(name)
    used_whole = storage_map.storages_of([*others, *(name for name in task.reads if name not in claimed)])
    return (copy._replace(is_only_use=copy.source not in used_whole) for copy in copies)


def needed_extents(storage_map: StorageMap, copies: Sequence[CopiedBytes]) -> dict[Storage, list[Extent]]:
    """A storage is whole up to its first reader. After that it holds only the span that is still to be read."""
    read: dict[Storage, dict[int, tuple[int, int]]] = {s: {} for copy in copies for s in (copy.result, copy.source)}
    for result, source, shift, begin, end, _ in (copy for copy in copies if copy.is_only_use):
        first, stop = read[source].get(result.users[0], (begin - shift, end - shift))
        read[source][result.users[0]] = min(first, begin - shift), max(stop, end - shift)
    return {storage: _needed(storage, len(storage_map.graph.tasks), spans) for storage, spans in read.items()}


def _needed(storage: Storage, count: int, read: Mapping[int, tuple[int, int]]) -> list[Extent]:
    """`read` has the span for each task that only copies from the storage."""
    whole, born = (0, storage.register.bytes), START if storage.writer is None else storage.writer
    if storage.lasting:
        return [Extent(born, count + 1, *whole)]
    readers, extents = [user for user in storage.users if user != born], []
    begin, end = whole[::-1]
    for earlier, reader in zip(readers[-2::-1], readers[:0:-1], strict=True):
        first, stop = read.get(reader, whole)
        begin, end = min(begin, first), max(end, stop)
        extents.append(Extent(earlier + 1, reader + 1, begin, end))
    return [Extent(born, (readers or [born])[0] + 1, *whole), *reversed(extents)]


def count_once(extents: Sequence[Extent]) -> Iterator[tuple[int, Extent]]:
    """What is left of each extent, by its index, if a byte that several hold counts for only one of them.

    The one that starts lowest gets it, then the longest, then the first. So at any step each keeps a single range.
    """
    starting = defaultdict(list)
    for index, extent in enumerate(extents):
        starting[extent.lower].append((extent.begin, -extent.end, index))
    live: list[tuple[int, int, int]] = []
    for lower, upper in pairwise(sorted({time for extent in extents for time in extent[:2]})):
        live = sorted(entry for entry in live + starting[lower] if extents[entry[2]].upper > lower)
        reach = live[0][0] if live else 0
        for begin, _, index in live:
            if (end := extents[index].end) > reach:
                yield index, Extent(lower, upper, max(begin, reach), end)
                reach = end


class _Joiner:
    """Each storage lies inside one outermost storage. Those that run in place on each other move together."""

    def __init__(
        self,
        storage_map: StorageMap,
        overwrites: Mapping[str, str],
        copies: Sequence[CopiedBytes],
        needed: Mapping[Storage, Sequence[Extent]],
    ) -> None:
        self.count, self.needed = len(storage_map.graph.tasks), needed
        self.places: dict[Storage, Place] = {}
        self.members: dict[Storage, dict[Storage, int]] = defaultdict(dict)  # by outermost storage, with their starts
        self.joined: set[Storage] = set()
        self.pinned = {storage for storage in storage_map.storages if storage.register.pinned_offset is not None}
        self.copies: dict[tuple[Storage, Storage], list[CopiedBytes]] = defaultdict(list)
        for copy in copies:
            self.copies[copy.result, copy.source].append(copy)
        for result, name in overwrites.items():
            self._put(storage_map.storage_of(result), self._place_of(storage_map.storage_of(name)))

    def try_join(self, copy: CopiedBytes) -> None:
        (outer, result_start), (inner, source_start) = self._place_of(copy.result), self._place_of(copy.source)
        start = result_start + copy.shift - source_start
        if inner.size > outer.size:
            inner, outer, start = outer, inner, -start
        if inner is outer or not self._may_lie_at(inner, outer, start):
            return
        moved, end = {storage: at + start for storage, at in self.members[inner].items()}, start + inner.size
        met = {storage: at for storage, at in self.members[outer].items() if start - storage.size < at < end}
        if self._overwrites(moved, met) or self._overwrites(met, moved):
            return
        for storage in self.members.pop(inner):
            self._put(storage, Place(outer, moved[storage]))
        self.joined.add(outer)

    def _may_lie_at(self, inner: Storage, outer: Storage, start: int) -> bool:
        moved, staying = self.members[inner], self.members[outer]
        return (
            0 <= start <= outer.size - inner.size
            and len(moved) + len(staying) <= _MOST_JOINED
            and not any(start % storage.alignment for storage in moved)
            and not (self.pinned and any(storage in self.pinned for storage in (*moved, *staying)))
        )

    def _overwrites(self, writers: Mapping[Storage, int], holders: Mapping[Storage, int]) -> bool:
        """Whether any of the writers changes a byte that one of the holders needs. Both are given by their start."""
        starts = {**writers, **holders}
        for storage, start in writers.items():
            step = START if storage.writer is None else storage.writer
            held = [
                (extent.begin + at - start, extent.end + at - start)
                for holder, at in holders.items()
                for extent in self._extents_of(holder)
                if extent.lower <= step < extent.upper
            ]
            unmoved = self._unmoved(storage, starts) if held else []
            if any(self._changes(storage, unmoved, begin, end) for begin, end in held):
                return True
        return False

    def _unmoved(self, result: Storage, starts: Mapping[Storage, int]) -> list[tuple[int, int]]:
        """The runs of its bytes that its writer would copy onto themselves, in order."""
        return sorted(
            (copy.begin, copy.end)
            for source, start in starts.items()
            for copy in self.copies.get((result, source), ())
            if start == starts[result] + copy.shift
        )

    def _changes(self, storage: Storage, unmoved: Sequence[tuple[int, int]], begin: int, end: int) -> bool:
        begin = max(begin, 0)
        for first, stop in unmoved:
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
        self.members[place.outermost][storage] = place.start
