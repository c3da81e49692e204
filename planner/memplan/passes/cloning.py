"""Clones of tasks, for the passes that compute a result twice rather than keep it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from memplan.lifetimes.storages import Storage, StorageMap
from memplan.model.graph import Graph, Register, Task
from memplan.model.provenance import CLONE_MARK, is_batch_norm
from memplan.model.validation import validate_graph

Renaming = Mapping[str, str]  # from a register to the clone that stands in for it


class Cloner:
    """Makes clones whose ids are new to one graph. Where a clone may run is for the caller to judge."""

    def __init__(self, storage_map: StorageMap) -> None:
        self.storage_map, self.registers = storage_map, storage_map.registers
        self._taken = {*self.registers, *(task.id for task in storage_map.graph.tasks)}
        self._made: Counter[tuple[type, str]] = Counter()

    def may_clone(self, task: Task) -> bool:
        """Whether running it again changes nothing but its results."""
        return not task.effects and len(self.statistics(task)) == len(self.storage_map.storages_of(task.updates))

    def statistics(self, task: Task) -> set[Storage]:
        """What a training batch norm updates. Its results do not depend on them, so its clone leaves them alone."""
        if not (task.statistics or self._only_accumulates(task)):
            return set()
        named = task.statistics or task.updates
        others = (name for name in task.updates if name not in named)
        return self.storage_map.storages_of(named) - self.storage_map.storages_of(others)

    def _only_accumulates(self, task: Task) -> bool:
        """For a batch norm that does not name its `statistics`: whether all that it updates must be such."""
        if not (task.updates and is_batch_norm(task)):
            return False
        updated, used = map(self.storage_map.storages_of, (task.updates, task.reads + task.writes))
        return all(map(_is_statistic, updated)) and updated.isdisjoint(used)

    def clone(self, task: Task, renaming: Renaming) -> tuple[Task, dict[str, Register]]:
        """A clone that reads what `renaming` says, and its results by the ids of the original's."""
        statistics = self.statistics(task)
        reads, writes = self._data_in(task.reads, statistics), self._data_in(task.writes, statistics)
        names = {**renaming, **{name: self._fresh(Register, name) for name in writes}}
        clone = replace(
            task,
            id=self._fresh(Task, task.id),
            reads=_rename(reads, names),
            writes=_rename(writes, names),
            updates=(),
            statistics=(),
            clone_of=task.clone_of or task.id,
        )
        return clone, {name: self._copy(name, names, set(reads)) for name in writes}

    def clone_view(self, name: str, base: str) -> Register:
        """For a view that no task writes: the same view of another base."""
        return self._copy(name, {name: self._fresh(Register, name), self.registers[name].view_of or "": base}, set())

    def _copy(self, name: str, names: Renaming, operands: set[str]) -> Register:
        register = self.registers[name]
        copy = replace(
            register,
            id=names[name],
            may_overwrite=tuple(source for source in register.may_overwrite if source in operands),
            may_overlap=tuple(overlap for overlap in register.may_overlap if overlap.register in operands),
            copy_of=tuple(copy for copy in register.copy_of if copy.register in operands),
            pinned_offset=None,
            hint=None,
            gaps=(),
        )
        return rewire_result(copy, names)

    def _data_in(self, names: Iterable[str], statistics: set[Storage]) -> list[str]:
        """Without the statistics, and without the registers that only order tasks."""
        registers = (self.registers[name] for name in names if self.storage_map.storage_of(name) not in statistics)
        return [register.id for register in registers if not (register.guard or register.ordering)]

    def _fresh(self, kind: type, name: str) -> str:
        while True:
            self._made[kind, name] += 1
            if (fresh := f"{name}{CLONE_MARK}{self._made[kind, name]}") not in self._taken:
                return fresh


def _is_statistic(storage: Storage) -> bool:
    register = storage.register
    is_state = register.persistable or register.external or not register.enable_mem_sharing
    return is_state if register.shape is None else (is_state or storage.is_input) and _is_vector(register.shape)


def _is_vector(shape: tuple[int, ...]) -> bool:
    return sum(extent > 1 for extent in shape) <= 1


def _rename(names: Iterable[str], renaming: Renaming) -> tuple[str, ...]:
    return tuple(renaming.get(name, name) for name in names)


def rewire_task(task: Task, renaming: Renaming) -> Task:
    """The task, reading clones. Each of its results needs `rewire_result` too."""
    return replace(task, reads=_rename(task.reads, renaming))


def rewire_result(register: Register, renaming: Renaming) -> Register:
    return replace(
        register,
        view_of=None if register.view_of is None else renaming.get(register.view_of, register.view_of),
        may_overwrite=_rename(register.may_overwrite, renaming),
        may_overlap=tuple(o._replace(register=renaming.get(o.register, o.register)) for o in register.may_overlap),
        copy_of=tuple(c._replace(register=renaming.get(c.register, c.register)) for c in register.copy_of),
    )


def with_tasks(graph: Graph, tasks: Iterable[Task], registers: Iterable[Register]) -> Graph:
    """The graph with these tasks, ranked as they come. Gaps go, since they are stated in the old ranks."""
    return validate_graph(
        replace(
            graph,
            tasks=tuple(
                t if t.order_in_graph == rank else replace(t, order_in_graph=rank) for rank, t in enumerate(tasks)
            ),
            registers=tuple(replace(register, gaps=()) if register.gaps else register for register in registers),
        )
    )
