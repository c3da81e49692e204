"""From a graph to the problem of one pool: the bytes that one group of chains shares in one memory."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from memplan.lifetimes.guards import without_ordering
from memplan.lifetimes.inplace import inplace_candidates
from memplan.lifetimes.storages import Storage, StorageMap, map_storages
from memplan.model.graph import Graph
from memplan.model.options import Options
from memplan.model.plans import Region
from memplan.passes.cloning import Cloner
from memplan.passes.context import PassContext
from memplan.passes.costs import task_costs
from memplan.passes.precedence import precedence_edges
from memplan.passes.recompute.problem import ANY_COST, FIRST, LASTING, LATEST, RecomputeProblem
from memplan.util.paths import Pair

_COST_BITS = 36  # of the dearest clone, once costs are whole numbers
_DEEPEST = 64  # views of views; they are made again by recursion


@dataclass(frozen=True)
class Pool:
    storage_map: StorageMap
    problem: RecomputeProblem
    positions: Sequence[int]  # in the graph, of the problem's tasks
    renewable: frozenset[Storage]  # whose users read the latest clone
    edges: Sequence[Pair]  # by position, among all tasks; none unless they may move
    updaters: Mapping[int, Sequence[int]]  # by position: the next tasks to update its operands
    cost_unit: float
    is_free: bool  # no clone costs anything, though the search prices each at one unit so as to make few

    def units(self, allowance: float) -> int:
        """The most that a schedule may cost in the search, if its clones may cost `allowance`."""
        return ANY_COST if self.is_free else int(min(ANY_COST, max(allowance, 0) / self.cost_unit))


def storages_for_pools(graph: Graph, context: PassContext) -> StorageMap:
    graph = without_ordering(graph) if context.options.reorder else graph
    return map_storages(graph, context.options.keep_inputs, context.merge_chains)


def pool_of(storage_map: StorageMap, region: Region, options: Options) -> Pool:
    members = [s for s in storage_map.storages if s.may_share and s.register.memory == region.memory]
    values = {storage: index for index, storage in enumerate(s for s in members if s.chain in region.chains)}
    cloner = Cloner(storage_map)
    makers = _view_makers(storage_map, [storage for storage in values if not (storage.lasting or storage.updaters)])
    costs = _clone_costs(cloner, values, makers)
    updaters = {position: _operand_updaters(cloner, position) for position in costs}
    renewable = frozenset(storage for storage in makers if storage.writer in costs)

    involved = {user for storage in values for user in storage.users}
    edges = _edges(storage_map, values) if options.reorder else []
    positions = sorted(_with_those_between(involved, edges) if options.reorder else involved.union(*updaters.values()))
    index = {position: task for task, position in enumerate(positions)}
    inplace = inplace_candidates(storage_map, values) if options.inplace else ()
    # A power of two keeps whole costs exact.
    unit = 2.0 ** max(math.frexp(max(costs.values(), default=0) or 1)[1] - _COST_BITS, -1000)
    problem = RecomputeProblem(
        cost=[max(math.ceil(costs[at] / unit), 1) if at in costs else 0 for at in positions],
        size=[storage.size for storage in values],
        binding=[LASTING if s.lasting else LATEST if s in renewable else FIRST for s in values],
        reads=[(index[user], value) for s, value in values.items() for user in s.users if user != s.writer],
        writes=[(index[s.writer], value) for s, value in values.items() if s.writer is not None],
        inplace=[(values[result], values[s]) for result, s in inplace if s in values and not s.lasting],
        edges=[(index[one], index[other]) for one, other in edges if one in index and other in index],
        updaters=[(index[at], index[other]) for at, others in updaters.items() for other in others if other in index],
        reorder=options.reorder,
    )
    return Pool(storage_map, problem, positions, renewable, edges, updaters, unit, not any(costs.values()))


def _clone_costs(
    cloner: Cloner, values: Mapping[Storage, int], makers: Mapping[Storage, Sequence[int]]
) -> dict[int, float]:
    """By position, for the tasks worth cloning. A clone's cost includes that of making its views again."""
    graph = cloner.storage_map.graph
    own = task_costs(graph)
    costs: dict[int, float] = {}
    for storage, positions in makers.items():
        if (writer := storage.writer) is None or not cloner.may_clone(graph.tasks[writer]):
            continue
        # A clone may add bytes to no other pool, nor to those that are not shared.
        used = cloner.storage_map.storages_of(graph.tasks[writer].reads + graph.tasks[writer].writes)
        others = (s for s in used if s.size and s not in values)
        if not any(s.writer == writer or (s.may_share and not s.lasting) for s in others):
            costs[writer] = costs.get(writer, own[writer]) + sum(own[position] for position in positions)
    return {position: cost for position, cost in costs.items() if math.isfinite(cost)}


def _operand_updaters(cloner: Cloner, position: int) -> list[int]:
    task = cloner.storage_map.graph.tasks[position]
    used = cloner.storage_map.storages_of(task.reads + task.writes) - cloner.statistics(task)
    later = (s.updaters[bisect_right(s.updaters, position) :][:1] for s in used if s.writer != position)
    return sorted({updater for first in later for updater in first})


def _edges(storage_map: StorageMap, values: Mapping[Storage, int]) -> list[Pair]:
    """The users of each other pool keep their order, so that its peak stays as it is."""
    others = defaultdict(set)
    for storage in storage_map.storages:
        if storage.may_share and storage not in values:
            others[storage.register.memory, storage.region].update(storage.users[: 1 if storage.lasting else None])
    edges = {(one, other) for one, other in precedence_edges(storage_map.graph, storage_map).tolist()}
    return sorted(edges.union(*(pairwise(sorted(users)) for users in others.values())))


def _with_those_between(involved: set[int], edges: Sequence[Pair]) -> set[int]:
    """Any other task can go wherever these leave room for it, so the search need not drag it along."""
    after, before = set(involved), set(involved)
    for one, other in edges:
        if one in after:
            after.add(other)
    for one, other in reversed(edges):
        if other in before:
            before.add(one)
    return after & before


def _view_makers(storage_map: StorageMap, storages: Iterable[Storage]) -> dict[Storage, list[int]]:
    """Those of `storages` whose views can all be made again at any later time, each with the tasks that do so."""
    writers = storage_map.index.writers
    makers: dict[Storage, set[int]] = {storage: set() for storage in storages}
    depths: dict[str, int] = defaultdict(int)
    for name, (storage, _) in storage_map.aliases.items():
        if (base := storage_map.registers[name].view_of) is None or storage not in makers:
            continue
        depths[name], writer = depths[base] + 1, writers.get(name)
        if (writer is not None and _skips_a_base(storage_map, name)) or depths[name] > _DEEPEST:
            del makers[storage]
        elif writer is not None and writer != storage.writer and writer not in makers[storage]:
            makers[storage].add(writer)
            if not _only_views(storage_map, writer, storage):
                del makers[storage]
    return {storage: sorted(positions) for storage, positions in makers.items()}


def _skips_a_base(storage_map: StorageMap, name: str) -> bool:
    """Whether a view that no task writes lies between two results of one task, which cannot then be cloned at once."""
    registers, writers = storage_map.registers, storage_map.index.writers
    base = parent = registers[name].view_of or name
    while base not in writers and (further := registers[base].view_of) is not None:
        base = further
    return base != parent and writers.get(base) == writers[name]


def _only_views(storage_map: StorageMap, position: int, storage: Storage) -> bool:
    """Whether the task takes no bytes, and needs nothing else that could be gone or changed."""
    task = storage_map.graph.tasks[position]
    others = storage_map.storages_of(task.reads + task.writes) - {storage}
    return not (task.effects or task.updates) and all(
        not other.updaters and (not other.size or (other.writer != position and (other.lasting or not other.may_share)))
        for other in others
    )
