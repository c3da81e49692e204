"""A training program as the pipeline sees it: whole storages, and the phase in which each task runs."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from memplan.lifetimes.storages import Storage, StorageMap, map_storages
from memplan.model.columns import evolve
from memplan.model.dtypes import element_size
from memplan.model.graph import Graph, Register, Task
from memplan.model.wording import Names
from memplan.training.partition.costing import step_costs
from memplan.training.partition.flow import is_handed_out, is_state
from memplan.training.partition.naming import transfer_kind
from memplan.training.pipeline.schedules import BACKWARD, FORWARD, WEIGHTS
from memplan.util.bulk import amend

SETUP, STEP = "setup", "step"  # once, before the first micro-batch and after the last
PHASES = (SETUP, FORWARD, BACKWARD, WEIGHTS, STEP)
REPEATED = (FORWARD, BACKWARD, WEIGHTS)
SEND, RECEIVE = "send", "recv"


@dataclass(frozen=True)
class TrainingProgram:
    """Its registers have no views. State is `persistable`; all else has a writer, once the feeds are added."""

    graph: Graph
    phases: Mapping[str, str]  # by task

    @cached_property
    def registers(self) -> dict[str, Register]:
        return {register.id: register for register in self.graph.registers}

    @cached_property
    def writers(self) -> dict[str, Task]:
        return {name: task for task in self.graph.tasks for name in task.writes}

    @cached_property
    def users(self) -> dict[str, list[Task]]:
        """By register, in order, and with its writer."""
        users: dict[str, list[Task]] = {name: [] for name in self.registers}
        for task in self.graph.tasks:
            for name in dict.fromkeys(task.writes + task.reads + task.updates):
                users[name].append(task)
        return users

    @cached_property
    def sources(self) -> dict[str, list[Task]]:
        """By task: those that last wrote or changed its operands. State has none, as it outlasts the step."""
        sources = {}
        makers: dict[str, Task] = {}
        for task in self.graph.tasks:
            sources[task.id] = [makers[name] for name in task.reads + task.updates if name in makers]
            makers |= {name: task for name in task.writes + task.updates if not self.registers[name].persistable}
        return sources

    @cached_property
    def consumers(self) -> dict[str, list[Task]]:
        consumers: dict[str, list[Task]] = {task.id: [] for task in self.graph.tasks}
        for task in self.graph.tasks:
            for source in self.sources[task.id]:
                consumers[source.id].append(task)
        return consumers

    @cached_property
    def tasks(self) -> dict[str, Task]:
        return {task.id: task for task in self.graph.tasks}

    def awaited(self, task: Task) -> list[Task]:
        return [*self.sources[task.id], *(self.tasks[name] for name in task.after)]

    def conflicts(self, task: Task) -> Iterator[Task]:
        """The tasks that change one of its operands, or use one that it changes."""
        for name in task.reads + task.updates:
            yield from (user for user in self.users[name] if name in user.updates or name in task.updates)

    def with_graph(self, **changes: Any) -> "TrainingProgram":
        return TrainingProgram(evolve(self.graph, **changes), self.phases)

    def with_tasks(self, tasks: Iterable[tuple[Task, str]], registers: Iterable[Register] = ()) -> "TrainingProgram":
        """With these tasks, phase by phase, and with registers added or replaced. Unused registers go.

        So does an `after` between phases, as the schedule says how those follow each other within a stage. Only a
        wait for another stage's forward pass stays.
        """
        ordered = sorted(tasks, key=lambda entry: PHASES.index(entry[1]))
        phases = {task.id: phase for task, phase in ordered}
        forward = {task.id: task.stage for task, phase in ordered if phase == FORWARD}

        def stays(name: str, task: Task, phase: str) -> bool:
            return phases[name] == phase or (phase in REPEATED and forward.get(name, task.stage) != task.stage)

        ranked = [
            amend(task, order_in_graph=rank, runs=1, after=tuple(n for n in task.after if stays(n, task, phase)))
            for rank, (task, phase) in enumerate(ordered)
        ]
        used = {name for task in ranked for name in task.reads + task.writes + task.updates}
        known = self.registers | {register.id: register for register in registers}
        operands = {name: task.reads for task in ranked for name in task.writes}
        kept = tuple(_limit_overwrites(known[name], operands.get(name, ())) for name in known if name in used)
        outputs = tuple(name for name in self.graph.outputs if name in used)
        return TrainingProgram(evolve(self.graph, tasks=tuple(ranked), registers=kept, outputs=outputs), phases)


def _limit_overwrites(register: Register, operands: Sequence[str]) -> Register:
    """It may overwrite only what its writer still reads."""
    allowed = tuple(name for name in register.may_overwrite if name in operands)
    return register if allowed == register.may_overwrite else amend(register, may_overwrite=allowed)


def stage_of(task: Task) -> int:
    return task.stage or 0


def rename_operands(names: Sequence[str], renaming: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(renaming.get(name, name) for name in names))


def without_views(graph: Graph) -> Graph:
    """Tasks name the storages that they touch, and state their cost. What served the file's own runtime goes."""
    storage_map = map_storages(graph)
    roots = {name: alias.storage.register.id for name, alias in storage_map.aliases.items()}
    alignment = math.lcm(graph.alignment, *{element_size(register.dtype) for register in graph.registers})
    used = (storage for storage in storage_map.storages if storage.users or is_state(storage))
    names = Names(graph)
    registers = {storage.register.id: _register_for(storage, storage_map, alignment, names) for storage in used}
    tasks = []
    for task, cost in zip(graph.tasks, step_costs(graph), strict=True):
        writes = tuple(name for name in task.writes if name in registers and not registers[name].persistable)
        touched = rename_operands(task.reads + task.writes, roots)
        tasks.append(
            amend(
                task,
                reads=tuple(name for name in touched if name not in writes),
                writes=writes,
                updates=tuple(name for name in rename_operands(task.updates, roots) if name not in writes),
                statistics=rename_operands(task.statistics, roots),
                op=transfer_kind(task) or task.op,
                cost=cost,
                chain_id=0,
            )
        )
    return Graph(
        name=graph.name,
        alignment=alignment,
        outputs=rename_operands(graph.outputs, roots),
        notes=graph.notes,
        registers=tuple(registers.values()),
        tasks=tuple(tasks),
        dims=graph.dims,
        origin=graph.origin,
    )


def _register_for(storage: Storage, storage_map: StorageMap, alignment: int, names: Names) -> Register:
    """Weights become state even where they were external, since a stage has to hold them too."""
    register = storage.register
    users = [storage_map.graph.tasks[user] for user in storage.users]
    if storage.writer is None:
        lasts = is_state(storage) or any(user.role == "optimizer" for user in users)
    else:
        lasts = is_handed_out(storage, storage_map.graph.tasks)
    return Register(
        id=register.id,
        name=names.name_to_keep(register),
        bytes=register.bytes,
        shape=register.shape,
        dtype=register.dtype,
        memory=register.memory,
        persistable=lasts,
        alignment=storage.alignment if alignment % storage.alignment else 1,
        may_overwrite=() if lasts else _overwritable(register, users[0], storage_map),
    )


def _overwritable(register: Register, writer: Task, storage_map: StorageMap) -> tuple[str, ...]:
    """Of its `may_overwrite`, the operands that are all of their storage, and the only name of it in that task."""
    if not register.may_overwrite:
        return ()
    names = Counter(storage_map.aliases[name].storage for name in {*writer.reads, *writer.writes, *writer.updates})
    operands = ((storage_map.registers[name], storage_map.storage_of(name)) for name in register.may_overwrite)
    return tuple(s.register.id for operand, s in operands if names[s] == 1 and operand.bytes == s.register.bytes)
