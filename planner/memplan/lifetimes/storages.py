"""The rules of sharing, applied to a graph's index: whether each storage may share its bytes, and with which."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from memplan.lifetimes.index import START, GraphIndex, index_of
from memplan.model.dtypes import element_size
from memplan.model.exclusion import interleaved_chains
from memplan.model.graph import Gap, Graph, Register
from memplan.util.units import round_up


@dataclass(slots=True, eq=False)
class Storage:
    """A register that is no view, together with all views of it. Tasks are positions in `graph.tasks`."""

    register: Register
    size: int  # one copy, rounded
    alignment: int
    writer: int | None = None
    users: list[int] = field(default_factory=list)  # rising
    updaters: list[int] = field(default_factory=list)
    chain: int = 0
    is_input: bool = False
    outlives_graph: bool = False  # an output or a kept input
    outside_chains: frozenset[int] = frozenset()  # of its users
    region: int = 0  # the chain among whose registers it may share; merged chains go by the lowest
    lasting: bool = False  # never gives its bytes up
    may_share: bool = False


class Alias(NamedTuple):
    storage: Storage
    start: int  # bytes into the storage


@dataclass(frozen=True)
class StorageMap:
    graph: Graph
    index: GraphIndex
    storages: list[Storage]  # in the file's order
    aliases: dict[str, Alias]  # for every register, bases before their views
    merged_chains: tuple[int, ...] = ()  # those that form one region

    @cached_property
    def registers(self) -> Mapping[str, Register]:
        return {register.id: register for register in self.graph.registers}

    def storage_of(self, name: str) -> Storage:
        return self.aliases[name].storage

    def storages_of(self, names: Iterable[str]) -> set[Storage]:
        return {self.aliases[name].storage for name in names}


def map_storages(graph: Graph, keep_inputs: bool = False, merge_chains: bool = False) -> StorageMap:
    """With `merge_chains`, chains share by rank as if they were one. Ctrl registers then have to make that true."""
    index = index_of(graph)
    storages = _storages(graph, index)
    aliases = _aliases(graph, storages, index.views)
    for row, position in zip(index.updates.items.tolist(), index.updates.owners.tolist(), strict=True):
        aliases[graph.registers[row].id].storage.updaters.append(position)
    for name in graph.inputs:
        aliases[name].storage.is_input = True
        aliases[name].storage.outlives_graph = keep_inputs
    for name in graph.outputs:
        aliases[name].storage.outlives_graph = True
    chains = [task.chain_id for task in graph.tasks]
    merged = mergeable_chains(graph) if merge_chains else ()
    region_of = {chain: chain for chain in (0, *chains)} | dict.fromkeys(merged, min(merged, default=0))
    for storage in storages:
        storage.chain = chains[storage.users[0]] if storage.users else next(iter(chains), 0)
        storage.region, leaves_region = region_of[storage.chain], False
        if outside := [chains[user] for user in storage.users if chains[user] != storage.chain]:
            storage.outside_chains = frozenset(outside)
            leaves_region = any(region_of[chain] != storage.region for chain in storage.outside_chains)
        storage.lasting = storage.outlives_graph or leaves_region
        storage.may_share = _may_share(storage, graph.execution) and not (storage.is_input and leaves_region)
    for register in graph.registers:
        if not allows_sharing(register):  # said of a view, it holds for the bytes that it views
            aliases[register.id].storage.may_share = False
    if any(task.runs > 1 for task in graph.tasks):
        _bar_mixed_rates(graph, storages)
    return StorageMap(graph, index, storages, aliases, merged)


def pairs_around_updates(storage: Storage) -> Iterator[tuple[int, int]]:
    """Each user with the updaters next before and after it. The other pairs follow from these."""
    updaters = set(storage.updaters)
    previous: int | None = None
    since: list[int] = []
    for user in storage.users:
        if previous is not None:
            yield previous, user
        if user in updaters:
            yield from ((other, user) for other in since)
            previous, since = user, []
        else:
            since.append(user)


def mergeable_chains(graph: Graph) -> tuple[int, ...]:
    """The chains that ctrl registers can join: none that is exclusive, or has a task that runs more than once."""
    if interleaved_chains(graph):
        return ()  # a new wait could leave them waiting for each other
    barred = {chain for chains in graph.exclusive_chains for chain in chains}
    barred.update(task.chain_id for task in graph.tasks if task.runs > 1)
    chains = sorted({task.chain_id for task in graph.tasks} - barred)
    return tuple(chains) if len(chains) > 1 else ()


def _bar_mixed_rates(graph: Graph, storages: list[Storage]) -> None:
    """Nothing can hold one run of a fast task back for a task that runs less often."""
    rates = defaultdict(set)
    for task in graph.tasks:
        rates[task.chain_id].add(task.runs)
    for storage in storages:
        own = rates[storage.chain]
        if own != {1} and (storage.is_input or len(own | {graph.tasks[user].runs for user in storage.users}) > 1):
            storage.may_share = False


def _storages(graph: Graph, index: GraphIndex) -> list[Storage]:
    unit, columns = graph.alignment, (graph.registers, index.writer.tolist(), index.users.tolist())
    return [
        Storage(r, round_up(r.bytes, unit), math.lcm(unit, r.alignment, element_size(r.dtype)), writer, users)
        for r, position, users in zip(*columns, strict=True)
        if r.view_of is None
        for writer in [None if position == START else position]
    ]


def _aliases(graph: Graph, storages: Sequence[Storage], views: Sequence[tuple[int, int]]) -> dict[str, Alias]:
    aliases = {storage.register.id: Alias(storage, 0) for storage in storages}
    for row, base in views:
        view, (storage, start) = graph.registers[row], aliases[graph.registers[base].id]
        storage.alignment = math.lcm(storage.alignment, view.alignment, element_size(view.dtype))
        aliases[view.id] = Alias(storage, start + view.view_offset)
    return aliases


def allows_sharing(register: Register) -> bool:
    return (
        register.enable_mem_sharing
        and register.register_num == 1
        and register.type != "other"
        and not (register.persistable or register.external)
    )


def _may_share(storage: Storage, execution: str) -> bool:
    return storage.size > 0 and not (execution == "pipelined" and (storage.is_input or storage.outlives_graph))


def gaps_in_steps(graph: Graph, storage: Storage, ranks: Sequence[int]) -> tuple[Gap, ...]:
    """A gap counts only where its ranks are a clock: in a sequential chain that has the register to itself."""
    if graph.execution != "sequential" or storage.is_input or storage.outlives_graph or storage.outside_chains:
        return ()
    gaps = storage.register.gaps if storage.may_share else ()
    return tuple(gap._replace(lower=bisect_left(ranks, gap.lower), upper=bisect_left(ranks, gap.upper)) for gap in gaps)
