"""A graph's storages under the rules of sharing: in columns, and as objects for the passes that ask for them."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memplan.lifetimes.index import START, GraphIndex, index_of
from memplan.lifetimes.sharing import Sharing, apply_rules, mergeable_chains
from memplan.model.graph import Gap, Graph, Register, task_columns
from memplan.util.bulk import Ints, paused_gc


@dataclass(slots=True, eq=False, repr=False)
class Storage:
    """A register that is no view, together with all views of it. Tasks are positions in `graph.tasks`."""

    row: int  # of its register
    register: Register
    writer: int | None
    users: list[int]  # rising
    updaters: list[int]
    size: int  # one copy, rounded
    alignment: int
    chain: int
    region: int  # the chain among whose registers it may share; merged chains go by the lowest
    is_input: bool
    outlives_graph: bool  # an output or a kept input
    lasting: bool  # never gives its bytes up
    may_share: bool
    outside_chains: frozenset[int] = frozenset()  # of its users


class Alias(NamedTuple):
    storage: Storage
    start: int  # bytes into the storage


@dataclass(frozen=True, eq=False, repr=False)
class StorageMap:
    """`sharing` has the columns. The objects are made on first use."""

    graph: Graph
    index: GraphIndex
    sharing: Sharing
    merged_chains: tuple[int, ...] = ()  # those that form one region

    @cached_property
    def rows(self) -> Ints:
        """Of the storages."""
        return np.flatnonzero(self.index.storage == np.arange(len(self.index.storage)))

    @cached_property
    def storages(self) -> list[Storage]:
        """In the file's order."""
        with paused_gc():
            return _make_storages(self)

    @cached_property
    def by_row(self) -> dict[int, Storage]:
        return {storage.row: storage for storage in self.storages}

    @cached_property
    def aliases(self) -> dict[str, Alias]:
        """For every register, bases before their views."""
        aliases = {storage.register.id: Alias(storage, 0) for storage in self.storages}
        registers, storage, start = self.graph.registers, self.index.storage.tolist(), self.index.start.tolist()
        return aliases | {
            registers[row].id: Alias(self.by_row[storage[row]], start[row]) for row, _ in self.index.views
        }

    @cached_property
    def registers(self) -> Mapping[str, Register]:
        return {register.id: register for register in self.graph.registers}

    def storage_of(self, name: str) -> Storage:
        return self.aliases[name].storage

    def storages_of(self, names: Iterable[str]) -> set[Storage]:
        return {self.aliases[name].storage for name in names}


def map_storages(graph: Graph, keep_inputs: bool = False, merge_chains: bool = False) -> StorageMap:
    """With `merge_chains`, chains share by rank as if they were one. Ctrl registers then have to make that true."""
    index, merged = index_of(graph), mergeable_chains(graph) if merge_chains else ()
    return StorageMap(graph, index, apply_rules(graph, index, keep_inputs, merged), merged)


def _make_storages(storage_map: StorageMap) -> list[Storage]:
    index, own, rows = storage_map.index, storage_map.sharing, storage_map.rows
    figures = (own.size, own.alignment, own.chain, own.region, own.is_input, own.outlives_graph, own.lasting)
    columns = (
        rows.tolist(),
        map(storage_map.graph.registers.__getitem__, rows.tolist()),
        [None if writer == START else writer for writer in index.writer[rows].tolist()],
        *(lists.take(rows).tolist() for lists in (index.users, index.updaters)),
        *(column[rows].tolist() for column in (*figures, own.may_share)),
    )
    storages, chains = list(map(Storage, *columns)), task_columns(storage_map.graph)["chain_id"]
    for storage in map(storages.__getitem__, np.flatnonzero(own.leaves_chain[rows]).tolist()):
        storage.outside_chains = frozenset(chains[user] for user in storage.users) - {storage.chain}
    return storages


def gaps_in_steps(graph: Graph, storage: Storage, ranks: Sequence[int]) -> tuple[Gap, ...]:
    """A gap counts only where its ranks are a clock: in a sequential chain that has the register to itself."""
    if graph.execution != "sequential" or storage.is_input or storage.outlives_graph or storage.outside_chains:
        return ()
    gaps = storage.register.gaps if storage.may_share else ()
    return tuple(gap._replace(lower=bisect_left(ranks, gap.lower), upper=bisect_left(ranks, gap.upper)) for gap in gaps)
