"""From a graph to the problem of one pool: the bytes that one group of chains shares in one memory."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from memplan.lifetimes.guards import without_ordering
from memplan.lifetimes.inplace import may_run_in_place, sole_operands
from memplan.lifetimes.storages import Storage, StorageMap, map_storages
from memplan.model.graph import Graph, Task
from memplan.model.plans import Region
from memplan.passes.cloning import Cloner
from memplan.passes.context import PassContext
from memplan.passes.costs import task_costs
from memplan.passes.precedence import precedence_edges
from memplan.passes.recompute.problem import ANY_COST, FIRST, LASTING, LATEST, RecomputeProblem
from memplan.passes.recompute.views import view_makers
from memplan.util.paths import Pair

_COST_BITS = 36  # of the dearest clone, once costs are whole numbers


@dataclass(frozen=True)
class Pool:
    storage_map: StorageMap
    problem: RecomputeProblem
    positions: Sequence[int]  # in the graph, of the problem's tasks
    renewable: frozenset[Storage]  # whose users read the latest clone
    edges: Sequence[Pair]  # by position, among all tasks; none unless they may move
    spoilers: Mapping[int, Sequence[int]]  # by position
    cost_unit: float
    is_free: bool  # no clone costs anything, though the search prices each at one unit so as to make few

    def units(self, allowance: float) -> int:
        """The most that a schedule may cost in the search, if its clones may cost `allowance`."""
        return ANY_COST if self.is_free else int(min(ANY_COST, max(allowance, 0) / self.cost_unit))


def pool_of(graph: Graph, region: Region, context: PassContext) -> Pool:
    options = context.options
    graph = without_ordering(graph) if options.reorder else graph
    storage_map = map_storages(graph, options.keep_inputs, context.merge_chains)
    members = [s for s in storage_map.storages if s.may_share and s.register.memory == region.memory]
    values = {storage: index for index, storage in enumerate(s for s in members if s.chain in region.chains)}
    cloner = Cloner(storage_map)
    makers = view_makers(cloner, [storage for storage in values if not (storage.lasting or storage.updaters)])
    costs = _clone_costs(cloner, values, makers)
    spoilers = {position: _operand_updaters(cloner, position) for position in costs}
    renewable = frozenset(storage for storage in makers if storage.writer in costs)

    involved = {user for storage in values for user in storage.users}
    edges = _edges(storage_map, values) if options.reorder else []
    positions = sorted(_with_those_between(involved, edges) if options.reorder else involved.union(*spoilers.values()))
    index = {position: task for task, position in enumerate(positions)}
    # A power of two keeps whole costs exact.
    unit = 2.0 ** max(math.frexp(max(costs.values(), default=0) or 1)[1] - _COST_BITS, -1000)
    problem = RecomputeProblem(
        cost=[max(math.ceil(costs[at] / unit), 1) if at in costs else 0 for at in positions],
        size=[storage.size for storage in values],
        binding=[LASTING if s.lasting else LATEST if s in renewable else FIRST for s in values],
        reads=[(index[user], value) for s, value in values.items() for user in s.users if user != s.writer],
        writes=[(index[s.writer], value) for s, value in values.items() if s.writer is not None],
        inplace=list(_inplace(cloner, values)) if options.inplace else [],
        edges=[(index[one], index[other]) for one, other in edges if one in index and other in index],
        spoilers=[(index[at], index[other]) for at, others in spoilers.items() for other in others if other in index],
        reorder=options.reorder,
    )
    return Pool(storage_map, problem, positions, renewable, edges, spoilers, unit, not any(costs.values()))


def _storages(storage_map: StorageMap, task: Task) -> set[Storage]:
    return {storage_map.aliases[name].storage for name in task.reads + task.writes}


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
        others = (s for s in _storages(cloner.storage_map, graph.tasks[writer]) if s.size and s not in values)
        if not any(s.writer == writer or (s.may_share and not s.lasting) for s in others):
            costs[writer] = costs.get(writer, own[writer]) + sum(own[position] for position in positions)
    return {position: cost for position, cost in costs.items() if math.isfinite(cost)}


def _operand_updaters(cloner: Cloner, position: int) -> list[int]:
    task = cloner.storage_map.graph.tasks[position]
    operands = [s for s in _storages(cloner.storage_map, task) - cloner.statistics(task) if s.writer != position]
    later = (storage.updaters[bisect_right(storage.updaters, position) :][:1] for storage in operands)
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


def _inplace(cloner: Cloner, values: Mapping[Storage, int]) -> Iterator[Pair]:
    storage_map = cloner.storage_map
    for result, value in values.items():
        if result.register.may_overwrite and result.writer is not None:
            operands = sole_operands(storage_map, result.writer)
            for name in result.register.may_overwrite:
                source = storage_map.aliases[name].storage
                is_free = name in operands and source in values and not source.lasting
                if is_free and may_run_in_place(storage_map, result, name):
                    yield value, values[source]
