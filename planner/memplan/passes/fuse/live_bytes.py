"""What a step of fusing does to the live bytes of each pool: the registers of one memory that may share."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import NamedTuple

from memplan.lifetimes.overlap import candidates_of
from memplan.lifetimes.storages import Storage
from memplan.model.options import Options
from memplan.passes.fuse.fusibility import Fusibility
from memplan.passes.fuse.kernel import Kernel
from memplan.passes.fuse.levels import LevelChange, Levels, net_changes

PoolKey = tuple[str, int]  # memory and region
Entry = tuple[Storage, int, int, int]  # whose pool, the first and last task, and the bytes


class _Saving(NamedTuple):
    """Bytes that a task saves if `source` dies there."""

    result: Storage
    source: Storage
    bytes: int


class Move(NamedTuple):
    """The task at `position` becomes a member of later kernels."""

    position: int
    kernels: Mapping[int, Kernel]  # as they will be, by position, rising
    kept: Collection[str]  # those of its results that are still stored


class LiveBytes(NamedTuple):
    levels: dict[PoolKey, Levels]
    last: dict[Storage, int]  # its last user
    savings: dict[int, list[_Saving]]  # by task

    def copy(self) -> "LiveBytes":
        return LiveBytes(deepcopy(self.levels), dict(self.last), dict(self.savings))


class LiveBytesModel:
    def __init__(self, fusibility: Fusibility, options: Options) -> None:
        self.fusibility, self.options = fusibility, options
        merged = frozenset(fusibility.storage_map.merged_chains)
        region = min(merged, default=0)
        self._lengths: Counter[int] = Counter()
        self._steps = []  # each region has a clock of its own, or many chains would take quadratic room
        for task in fusibility.tasks:
            own = region if task.chain_id in merged else task.chain_id
            self._steps.append(self._lengths[own])
            self._lengths[own] += 1

    def initial_bytes(self) -> LiveBytes:
        shared = [storage for storage in self.fusibility.storage_map.storages if storage.may_share and storage.users]
        last = {storage: storage.users[-1] for storage in shared}
        savings = {position: self._task_savings(position) for position in range(len(self.fusibility.tasks))}
        spans: dict[PoolKey, list[LevelChange]] = defaultdict(list)
        for at, own in savings.items():
            self._add_entries(spans, _saving_entries(at, own, last, {}, -1))
        for storage in shared:
            lower = 0 if storage.writer is None else self._steps[storage.writer]
            upper = self._lengths[storage.region] if storage.lasting else self._steps[last[storage]] + 1
            spans[_pool(storage)].append(LevelChange(lower, upper, storage.size))
        return LiveBytes({pool: Levels(self._lengths[pool[1]], own) for pool, own in spans.items()}, last, savings)

    def try_move(self, live: LiveBytes, move: Move, limits: Mapping[PoolKey, float]) -> bool:
        """Apply the move to `live`, unless it raises the live bytes at some step to more than their pool's limit."""
        operands = (self.fusibility.storage[name] for name in self.fusibility.tasks[move.position].reads)
        end = max(move.kernels)
        longer = {s: end for s in operands if s.may_share and not s.lasting and live.last[s] < end}
        savings = {at: self._kernel_savings(kernel) for at, kernel in move.kernels.items()}
        savings[move.position] = []
        spans: dict[PoolKey, list[LevelChange]] = defaultdict(list)
        self._add_entries(spans, self._result_entries(live, move))
        for storage in longer:
            lower, upper = self._steps[live.last[storage]] + 1, self._steps[end] + 1
            spans[_pool(storage)].append(LevelChange(lower, upper, storage.size))
        for at in {*savings, *(live.last[storage] for storage in longer)}:
            self._add_entries(spans, _saving_entries(at, live.savings[at], live.last, {}, 1))
            self._add_entries(spans, _saving_entries(at, savings.get(at, live.savings[at]), live.last, longer, -1))
        changes = [(pool, span) for pool, own in spans.items() for span in net_changes(own)]
        for pool, (lower, upper, size) in changes:
            if size > 0 and (size > limits[pool] or live.levels[pool].highest(lower, upper) + size > limits[pool]):
                return False
        for pool, span in changes:
            live.levels[pool].add(span)
        live.last.update(longer)
        live.savings.update(savings)
        return True

    def _result_entries(self, live: LiveBytes, move: Move) -> Iterator[Entry]:
        for name in self.fusibility.tasks[move.position].writes:
            storage = self.fusibility.storage[name]
            if storage.may_share and storage.register.id == name:
                end = min(move.kernels) if name in move.kept else live.last[storage]
                yield storage, move.position, end, -storage.size
                if name in move.kept:
                    yield storage, end, end, storage.size

    def _add_entries(self, spans: dict[PoolKey, list[LevelChange]], entries: Iterable[Entry]) -> None:
        for storage, first, last, size in entries:
            spans[_pool(storage)].append(LevelChange(self._steps[first], self._steps[last] + 1, size))

    def _task_savings(self, position: int) -> list[_Saving]:
        fusibility, task = self.fusibility, self.fusibility.tasks[position]
        results = [fusibility.registers[name] for name in task.writes]
        savings = self._in_place([(r.id, name) for r in results for name in r.may_overwrite], task.reads)
        for result in results if self.options.overlap and self.options.mode != "blocks" else ():
            if result.may_overlap and result.view_of is None:
                for overlap in candidates_of(fusibility.storage_map, fusibility.storage[result.id], set(task.reads)):
                    savings.append(_Saving(overlap.result, overlap.source, overlap.saving))
        return savings

    def _kernel_savings(self, kernel: Kernel) -> list[_Saving]:
        return self._in_place([(r, name) for r in kernel.writes for name in kernel.overwritable(r)], kernel.uses)

    def _in_place(self, pairs: Collection[tuple[str, str]], reads: Iterable[str]) -> list[_Saving]:
        if not (pairs and self.options.inplace):
            return []
        storage = self.fusibility.storage
        names = Counter(storage[name] for name in set(reads))
        found = ((storage[result], storage[name]) for result, name in pairs)
        return [
            _Saving(result, source, source.size)
            for result, source in found
            if _may_follow(result, source) and result.size == source.size and names[source] == 1
        ]


def _pool(storage: Storage) -> PoolKey:
    return storage.register.memory, storage.region


def _may_follow(result: Storage, source: Storage) -> bool:
    return result.may_share and source.may_share and not source.lasting and _pool(result) == _pool(source)


def _saving_entries(
    at: int, savings: Iterable[_Saving], last: Mapping[Storage, int], longer: Mapping[Storage, int], sign: int
) -> Iterator[Entry]:
    taken: set[Storage] = set()
    for result, source, size in savings:
        if longer.get(source, last[source]) == at and result not in taken and source not in taken:
            taken.update((result, source))
            yield result, at, at, sign * size
