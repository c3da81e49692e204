"""What is upstream and downstream of each task. Tasks are positions in `graph.tasks`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from memplan.lifetimes.edges import runtime_edges
from memplan.lifetimes.storages import Storage, map_storages
from memplan.model.columns import evolve
from memplan.model.graph import Graph, Task

Links = Sequence[Sequence[int]]


class DataFlow:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.tasks = graph, graph.tasks
        # As dataflow, since a chain's order is no dependency.
        self.storage_map = map_storages(evolve(graph, execution="dataflow"))

    def storages(self, names: Iterable[str]) -> list[Storage]:
        aliases = self.storage_map.aliases
        return list({aliases[name].storage: None for name in names})

    @cached_property
    def operands(self) -> list[list[Storage]]:
        """Those that have bytes."""
        return [[s for s in self.storages(task.reads + task.updates) if s.size] for task in self.tasks]

    @cached_property
    def upstream(self) -> Links:
        """By every edge, also those that carry no data."""
        found: list[set[int]] = [set() for _ in self.tasks]
        for source, target in runtime_edges(self.storage_map).tolist():
            found[target].add(source)
        return [sorted(sources) for sources in found]

    @cached_property
    def downstream(self) -> Links:
        return reverse_links(self.upstream)

    @cached_property
    def consumers(self) -> Links:
        """Who gets the data that a task leaves. From the last task back, each write answers the reads since."""
        found: list[list[int]] = []
        readers: dict[Storage, list[int]] = defaultdict(list)
        by_name: dict[str, list[int]] = defaultdict(list)
        aliases = self.storage_map.aliases
        for position, task in reversed(list(enumerate(self.tasks))):
            served = {reader for name in task.writes if aliases[name].storage.size for reader in by_name[name]}
            changed = [s for s in self.storages(task.writes) if s.writer == position] + self.storages(task.updates)
            for storage in changed:
                served.update(readers.pop(storage, ()))
            found.append(sorted(served))
            for storage in self.operands[position]:
                readers[storage].append(position)
            for name in task.reads + task.updates:
                by_name[name].append(position)
        return found[::-1]

    @cached_property
    def loops(self) -> list[range]:
        """The tasks of each inlined loop, inner ones first. The last says how many come before it."""
        lengths = ((end, (task.attrs or {}).get("loop_tasks")) for end, task in enumerate(self.tasks))
        return [range(max(end - length, 0), end + 1) for end, length in lengths if type(length) is int]

    @cached_property
    def producers(self) -> Links:
        return reverse_links(self.consumers)


def reverse_links(links: Sequence[Iterable[int]]) -> Links:
    turned: list[list[int]] = [[] for _ in links]
    for one, others in enumerate(links):
        for other in others:
            turned[other].append(one)
    return turned


def reach(seeds: Iterable[int], links: Links) -> set[int]:
    """The seeds, and all that the links lead to."""
    found = set(seeds)
    waiting = list(found)
    while waiting:
        for other in links[waiting.pop()]:
            if other not in found:
                found.add(other)
                waiting.append(other)
    return found


def is_handed_out(storage: Storage, tasks: Sequence[Task]) -> bool:
    """State with a writer, as OneFlow's `variable` tasks are. In a coarse graph only a mark is left of those."""
    marked = (storage.register.attrs or {}).get("state") is True
    return storage.writer is not None and (marked or tasks[storage.writer].op == "variable")


def is_state(storage: Storage) -> bool:
    return storage.register.persistable or storage.register.external
