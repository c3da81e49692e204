"""Ctrl registers: the fewest waits that make a placement safe in every order the runtime may choose.

Every wait that reuse calls for is added to the graph. A wait is then kept only if no other path implies it,
which is the transitive reduction, taken over two iterations when they overlap.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from memplan.bulk import Ints, ints
from memplan.model.plans import CtrlRegister
from memplan.paths import has_detour, has_edge, latest_of, pair_array, two_iterations
from memplan.solve.edges import runtime_edges
from memplan.storage import Storage, Usage


class _Reuse(NamedTuple):
    old: Storage
    writer: int  # of the new value; past the last task, it is in the next iteration


def ctrl_registers(usage: Usage, offsets: Mapping[Storage, int]) -> tuple[CtrlRegister, ...]:
    graph = usage.graph
    if graph.execution == "sequential":
        return ()
    count = len(graph.tasks)
    reuses = _reuses(usage, offsets)
    edges = runtime_edges(usage)
    runs = ints([task.runs for task in graph.tasks] * 2)
    by_rate = defaultdict(list)
    for reuse in reuses:
        by_rate[max(graph.tasks[reuse.writer % count].runs, graph.tasks[reuse.old.users[0]].runs)].append(reuse)
    waits = []
    for rate in sorted(by_rate, reverse=True):
        # An edge through a slower task holds back only one in several runs of a faster one.
        usable = edges if rate == 1 else edges[(runs[edges] == rate).all(axis=1)]
        needed = _needed_waits(by_rate[rate], usable, count, graph.execution == "pipelined")
        edges = np.concatenate([edges, _in_both_iterations(needed, count)])
        waits += needed.tolist()
    return tuple(
        CtrlRegister(graph.tasks[source].id, graph.tasks[target % count].id, target // count)
        for source, target in sorted(waits, key=lambda wait: wait[::-1])
    )


def _in_both_iterations(waits: Ints, count: int) -> Ints:
    lagged = waits[:, 1] >= count
    return two_iterations(count, waits[~lagged], waits[lagged] - ints([0, count]))


def _needed_waits(reuses: Sequence[_Reuse], edges: Ints, count: int, pipelined: bool) -> Ints:
    olds = list(dict.fromkeys(reuse.old for reuse in reuses))
    last_users = dict(zip(olds, latest_of(edges, [old.users for old in olds]), strict=True))
    waits = pair_array(sorted({(user, writer) for old, writer in reuses for user in last_users[old]}))
    waits = waits[(waits[:, 0] != waits[:, 1]) & ~has_edge(edges, waits)]
    everything = np.concatenate([edges, _in_both_iterations(waits, count) if pipelined else waits])
    return ints(waits[~has_detour(everything, waits)])


def _reuses(usage: Usage, offsets: Mapping[Storage, int]) -> list[_Reuse]:
    """Only neighbours in time on each byte: the order of the others follows from theirs."""
    by_chain = defaultdict(list)
    for storage in usage.storages:
        if storage.may_share and storage.users:
            by_chain[storage.register.memory, storage.chain].append(storage)
    reuses = []
    for storages in by_chain.values():
        storages.sort(key=lambda storage: -1 if storage.writer is None else storage.writer)
        holders = _Holders()
        for storage in storages:
            olds = holders.take(offsets[storage], storage)
            reuses += [_Reuse(old, storage.users[0]) for old in olds if old]
        if usage.graph.execution == "pipelined":
            for storage in storages:
                olds = holders.clear(offsets[storage], storage.size)
                reuses += [_Reuse(old, storage.users[0] + len(usage.graph.tasks)) for old in olds if old]
    return reuses


class _Holders:
    """Who last held each byte: `holder[i]` has the bytes from `start[i]` up to the next start."""

    def __init__(self) -> None:
        self.start = [0]
        self.holder: list[Storage | None] = [None]

    def take(self, offset: int, storage: Storage) -> list[Storage | None]:
        return self._assign(offset, offset + storage.size, storage)

    def clear(self, offset: int, size: int) -> list[Storage | None]:
        return self._assign(offset, offset + size, None)

    def _assign(self, begin: int, end: int, holder: Storage | None) -> list[Storage | None]:
        previous = self.holder[bisect_right(self.start, begin) - 1 : bisect_left(self.start, end)]
        first, stop = bisect_left(self.start, begin), bisect_right(self.start, end)
        self.holder[first:stop] = holder, self.holder[stop - 1]
        self.start[first:stop] = begin, end
        return previous
