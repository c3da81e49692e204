"""From a pool's schedule back to a graph."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from memplan.lifetimes.storages import Storage
from memplan.model.graph import Graph, Task
from memplan.model.order import first_ready_order
from memplan.passes.cloning import Cloner, rewire_result, rewire_task, with_tasks
from memplan.passes.recompute.pools import Pool


def apply_runs(pool: Pool, runs: Sequence[int]) -> Graph:
    graph, writer, done = pool.storage_map.graph, _CloneWriter(pool), set()
    for position in _among_all_tasks(pool, [pool.positions[task] for task in runs]):
        (writer.repeat if position in done else writer.keep)(graph.tasks[position])
        done.add(position)
    return with_tasks(graph, writer.tasks, writer.registers.values())


def _among_all_tasks(pool: Pool, runs: Sequence[int]) -> list[int]:
    """`runs`, and the tasks that are not among them, each as near to its old rank as its edges allow."""
    tasks = pool.storage_map.graph.tasks
    nodes, chain, clones = list(range(len(tasks))), [], []
    turns: list[float] = list(nodes)
    done = set()
    for position in runs:
        chain.append(len(nodes) if position in done else position)
        if position in done:
            clones.append(len(nodes))
            nodes.append(position)
            turns.append(len(tasks))
        done.add(position)
    for node, following in reversed(list(pairwise(chain))):
        if node >= len(tasks):
            turns[node] = turns[following] - 0.5 * (following < len(tasks))
    edges = [*pool.edges, *pairwise(chain)]
    edges += [(node, updater) for node in clones for updater in pool.updaters[nodes[node]]]
    by_turn = sorted(range(len(nodes)), key=turns.__getitem__)
    turn_of = {node: turn for turn, node in enumerate(by_turn)}
    waits_for: list[list[int]] = [[] for _ in nodes]
    for one, other in edges:
        waits_for[turn_of[other]].append(turn_of[one])
    order = first_ready_order([tasks[nodes[node]].id for node in by_turn], waits_for)
    return [nodes[by_turn[turn]] for turn in order]


class _CloneWriter:
    """Takes tasks in their new order, and has each read the latest copy of its operands."""

    def __init__(self, pool: Pool) -> None:
        self._cloner, self._renewable = Cloner(pool.storage_map), pool.renewable
        self._aliases = pool.storage_map.aliases
        self._writers = pool.storage_map.index.writers
        self._originals = pool.storage_map.graph.tasks
        self._copies: Counter[Storage] = Counter()  # made so far
        self._latest: dict[str, tuple[str, int]] = {}  # a register's stand-in, and which copy of the storage it is in
        self.tasks: list[Task] = []
        self.registers = dict(self._cloner.registers)

    def keep(self, task: Task) -> None:
        renaming = self._operands(task)
        self.tasks.append(rewire_task(task, renaming) if renaming else task)
        for name in task.writes:
            if renaming:
                self.registers[name] = rewire_result(self.registers[name], renaming)
            self._set_latest(name, name)

    def repeat(self, task: Task) -> None:
        clone, results = self._cloner.clone(task, self._operands(task))
        self.tasks.append(clone)
        bases = (self._aliases[name].storage for name, result in results.items() if result.view_of is None)
        self._copies.update(storage for storage in bases if storage in self._renewable)
        for name, result in results.items():
            self.registers[result.id] = result
            self._set_latest(name, result.id)

    def _set_latest(self, name: str, stand_in: str) -> None:
        if (storage := self._aliases[name].storage) in self._renewable:
            self._latest[name] = stand_in, self._copies[storage]

    def _operands(self, task: Task) -> dict[str, str]:
        bases = (self._cloner.registers[name].view_of for name in task.writes)
        names = (*task.reads, *(base for base in bases if base is not None and base not in task.writes))
        return {name: stand_in for name in names if (stand_in := self._current(name)) != name}

    def _current(self, name: str) -> str:
        """A view of an older copy is made again first."""
        stand_in, copy = self._latest.get(name, (name, 0))
        base = self._cloner.registers[name].view_of
        if base is None or copy == self._copies[self._aliases[name].storage]:
            return stand_in
        if name in self._writers:
            self.repeat(self._originals[self._writers[name]])
        else:
            view = self._cloner.clone_view(name, self._current(base))
            self.registers[view.id] = view
            self._set_latest(name, view.id)
        return self._latest[name][0]
