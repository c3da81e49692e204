"""Groups tasks into blocks: one for each role in each stage, and more only where one would form a cycle."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import networkx as nx

from memplan.model.graph import Task
from memplan.passes.names import NameSource
from memplan.training.partition.flow import DataFlow, reverse_links
from memplan.training.partition.roles import phases_of
from memplan.training.partition.transfers import is_transfer
from memplan.util.bulk import labels_of


class _Kind(NamedTuple):
    name: str
    stage: int | None
    runs: int  # a block runs as a whole, so its tasks run equally often


def blocks_of(flow: DataFlow) -> dict[str, list[int]]:
    """Positions of tasks by block, in an order that the edges allow."""
    several = len({task.stage for task in flow.tasks}) > 1
    pairs = zip(flow.tasks, phases_of(flow), strict=True)
    kinds = [_Kind(_name(task, phase, several), task.stage, task.runs) for task, phase in pairs]
    groups = list(_Grouping(labels_of(kinds).tolist(), _dependencies(flow)).groups())
    totals, seen = Counter(kinds[group[0]].name for group in groups), Counter[str]()
    names, blocks = NameSource(()), {}
    for group in groups:
        name = kinds[group[0]].name
        seen[name] += 1
        blocks[names.fresh(name if totals[name] == 1 else f"{name} #{seen[name]}")] = group
    return blocks


def _name(task: Task, phase: str, with_stage: bool) -> str:
    if is_transfer(task) and task.attrs:
        ends = (task.stage, task.attrs["peer"])
        source, target = ends if task.op == "send" else ends[::-1]
        return f"{task.op} {phase} {source}>{target}"
    name = phase if task.role == phase else f"{task.role} {phase}"
    return f"{name}@{task.stage}" if with_stage else name


def _dependencies(flow: DataFlow) -> list[set[int]]:
    """Edges, and the order of each chain's effects. Actors know no order but their edges."""
    upstream = [set(sources) for sources in flow.upstream]
    last_effect: dict[int, int] = {}
    for position, task in enumerate(flow.tasks):
        if task.effects and not is_transfer(task) and flow.graph.execution != "pipelined":
            if task.chain_id in last_effect:
                upstream[position].add(last_effect[task.chain_id])
            last_effect[task.chain_id] = position
    return upstream


class _Grouping:
    """Kinds are numbered in the order of their first tasks."""

    def __init__(self, kinds: Sequence[int], upstream: Sequence[set[int]]) -> None:
        self.kinds = kinds
        self.missing = [len(sources) for sources in upstream]
        self.downstream = reverse_links(upstream)
        self.ready: dict[int, list[int]] = defaultdict(list)
        self.outside = Counter[int]()  # edges from other kinds that a kind still waits for
        self.between = nx.DiGraph()
        self.between.add_nodes_from(range(max(kinds) + 1))
        for target, sources in enumerate(upstream):
            if not sources:
                self.ready[kinds[target]].append(target)
            for source in sources:
                if kinds[source] != kinds[target]:
                    self.outside[kinds[target]] += 1
                    self.between.add_edge(kinds[source], kinds[target])

    def groups(self) -> Iterator[list[int]]:
        cycles = nx.condensation(self.between)
        members = nx.get_node_attributes(cycles, "members")
        for cycle in nx.lexicographical_topological_sort(cycles, key=lambda cycle: min(members[cycle])):
            splits = Counter[int]()
            while able := [kind for kind in members[cycle] if self.ready[kind]]:
                kind = min(able, key=lambda kind: (self.outside[kind] > 0, splits[kind], self.ready[kind][0]))
                splits[kind] += 1
                yield self._all_that_can_run(kind)

    def _all_that_can_run(self, kind: int) -> list[int]:
        group, ready = [], self.ready[kind]
        while ready:
            group.append(ready.pop())
            for target in self.downstream[group[-1]]:
                self.missing[target] -= 1
                self.outside[self.kinds[target]] -= self.kinds[target] != kind
                if not self.missing[target]:
                    self.ready[self.kinds[target]].append(target)
        return sorted(group)
