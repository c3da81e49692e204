"""What a plan keeps in its arenas, and when. Weights, views and the tasks that touch nothing else are left out."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from memplan.analysis.layers import register_name
from memplan.analysis.peaks import live_at_chain_peaks
from memplan.lifetimes.index import START
from memplan.lifetimes.timeline import Timeline, timeline_of
from memplan.model.graph import Gap, Register, Task
from memplan.model.plans import Plan

_NUMBERED = re.compile(r"(.*#)?\d+", re.DOTALL)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Buffer:
    """A register with bytes of its own. Steps are positions in `Footprint.steps`."""

    register: Register
    name: str  # unique in its plan
    layer: str  # its writer's, or its own name if it has no writer
    bytes: int  # rounded, and all copies
    chain: int
    shared: bool
    kept: bool  # never gives its bytes up
    first: int
    last: int  # included
    users: tuple[int, ...]
    gaps: tuple[Gap, ...]
    overwrites: str | None  # the id of the buffer whose bytes it takes
    overlapped_by: str | None = None  # the id of the result that lies partly over it at its last step
    is_part: bool = False  # lies inside a register that it is copied to or from


class NamedStep(NamedTuple):
    task: Task
    name: str  # unique in its plan
    reads: list[Buffer]
    writes: list[Buffer]


@dataclass(frozen=True)
class Footprint:
    plan: Plan
    steps: list[NamedStep]
    buffers: list[Buffer]
    timeline: Timeline

    def live_at_peak(self, memory: str) -> dict[Buffer, int]:
        """The bytes that each has in use."""
        live = live_at_chain_peaks(self.timeline, memory)
        return {self._by_id[span.register.id]: size for span, size in live.items()}

    @cached_property
    def _by_id(self) -> dict[str, Buffer]:
        return {buffer.register.id: buffer for buffer in self.buffers}


def footprint_of(plan: Plan) -> Footprint:
    graph, timeline = plan.graph, timeline_of(plan)
    storage_map = timeline.storage_map
    storages = [storage for storage in storage_map.storages if storage.size and not storage.register.external]
    positions = sorted({user for storage in storages for user in storage.users})
    step_at = {position: step for step, position in enumerate(positions)}
    tasks = [graph.tasks[position] for position in positions]
    ranks = [task.order_in_graph for task in tasks]
    task_names = _make_unique(_task_names(tasks, storage_map.registers))
    storages.sort(key=lambda storage: (storage.users[:1], register_name(storage.register)))
    buffers, overlapped_by = {}, {name: span.register.id for span in timeline.spans.values() for name in span.overlaps}
    for storage, name in zip(storages, _make_unique(register_name(s.register) for s in storages), strict=True):
        register, users = storage.register, tuple(step_at[user] for user in storage.users)
        first = START if storage.writer is None else step_at[storage.writer]
        source = placement.overwrites if (placement := plan.placements.get(register.id)) else None
        buffers[storage] = Buffer(
            register=register,
            name=name,
            layer=name if first == START else tasks[first].layer or task_names[first],
            bytes=storage.size * register.register_num,
            chain=storage.region if users or not tasks else tasks[0].chain_id,
            shared=storage.may_share,
            kept=storage.lasting,
            first=first,
            last=len(tasks) if storage.lasting else max(users, default=START),
            users=users,
            gaps=_in_steps(register.gaps, ranks),
            overwrites=storage_map.storage_of(source).register.id if source in storage_map.aliases else None,
            overlapped_by=overlapped_by.get(register.id),
            is_part=register.id in timeline.spans and bool(timeline.spans[register.id].part_of),
        )
    steps = []
    for step, (task, name) in enumerate(zip(tasks, task_names, strict=True)):
        touched = dict.fromkeys(map(storage_map.storage_of, task.reads + task.updates + task.writes))
        used = [buffers[storage] for storage in touched if storage in buffers]
        steps.append(NamedStep(task, name, [b for b in used if b.first != step], [b for b in used if b.first == step]))
    return Footprint(plan, steps, list(buffers.values()), timeline)


def _task_names(tasks: Sequence[Task], registers: Mapping[str, Register]) -> Iterator[str]:
    """An id that counts tasks shifts with every edit, so such a task is named for its layer or its result."""
    layers = Counter(task.layer for task in tasks)
    for task in tasks:
        if not _NUMBERED.fullmatch(task.id):
            yield task.id
        elif task.layer and layers[task.layer] == 1 and not _NUMBERED.fullmatch(task.layer):
            yield task.layer
        else:
            operand = (task.writes + task.updates + task.reads)[0]
            yield f"{task.op}({task.layer or register_name(registers[operand])})" if task.op else task.id


def _in_steps(gaps: Iterable[Gap], ranks: Sequence[int]) -> tuple[Gap, ...]:
    moved = (gap._replace(lower=bisect_left(ranks, gap.lower), upper=bisect_left(ranks, gap.upper)) for gap in gaps)
    return tuple(gap for gap in moved if gap.lower < gap.upper)


def _make_unique(names: Iterable[str]) -> list[str]:
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        unique = name
        while unique in seen:
            seen[name] += 1
            unique = f"{name} ({seen[name]})"
        seen[unique] = 1
        result.append(unique)
    return result
