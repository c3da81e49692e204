"""Registers with the same users live equally long, so the unrolled graph needs only one for their sum."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memplan.model.graph import Register
from memplan.training.partition.contraction import is_workspace
from memplan.training.pipeline.program import REPEATED, TrainingProgram, rename_operands
from memplan.training.pipeline.schedules import BACKWARD, FORWARD, WEIGHTS
from memplan.util.bulk import amend
from memplan.util.units import round_up


class _BundleKey(NamedTuple):
    memory: str
    writer: str | None
    readers: tuple[str, ...]
    updaters: tuple[str, ...]


def bundle_registers(coarse: TrainingProgram, devices: int) -> TrainingProgram:
    """The memories of the parts that share a device become one."""
    groups: dict[_BundleKey, list[Register]] = defaultdict(list)
    for register in coarse.graph.registers:
        groups[_bundle_key(coarse, register, devices)].append(register)
    bundles = []
    renaming: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for key, members in groups.items():
        holds = None if key.writer else _state_kind(coarse, key)
        stem = _stem(coarse, key, holds)
        counts[stem] += 1
        bundles.append(_bundle(f"{stem}{counts[stem] if counts[stem] > 1 else ''}", key.memory, holds, members, coarse))
        renaming |= {member.id: bundles[-1].id for member in members}
    tasks = (
        amend(
            t,
            reads=rename_operands(t.reads, renaming),
            writes=rename_operands(t.writes, renaming),
            updates=rename_operands(t.updates, renaming),
        )
        for t in coarse.graph.tasks
    )
    return coarse.with_graph(tasks=tuple(tasks), registers=tuple(bundles))


def _bundle_key(coarse: TrainingProgram, register: Register, devices: int) -> _BundleKey:
    writer = coarse.writers.get(register.id)
    others = [task for task in coarse.users[register.id] if task is not writer]
    return _BundleKey(
        memory=re.sub(r"^stage:(\d{1,9})\b", lambda part: f"stage:{int(part[1]) % devices}", register.memory),
        writer=writer.id if writer else None,
        readers=tuple(task.id for task in others if register.id not in task.updates),
        updaters=tuple(task.id for task in others if register.id in task.updates),
    )


def _state_kind(coarse: TrainingProgram, key: _BundleKey) -> str:
    read, updated = ({coarse.phases[name] for name in names} for names in (key.readers, key.updaters))
    if updated & {BACKWARD, WEIGHTS} and FORWARD not in read | updated:
        return "gradients"
    return "weights" if (read | updated).intersection(REPEATED) else "optimizer"


def _stem(coarse: TrainingProgram, key: _BundleKey, holds: str | None) -> str:
    users = key.readers + key.updaters
    if key.writer is None:
        return f"{users[0].partition('/')[0]}/{holds}"
    if not users:
        return f"{key.writer}/workspace"
    kept = any(coarse.phases[name] != coarse.phases[key.writer] for name in users)
    return f"{key.writer}/{'kept' if kept else 'result'}"


def _bundle(
    name: str, memory: str, holds: str | None, members: Sequence[Register], coarse: TrainingProgram
) -> Register:
    size, alignment = _end_to_end(members, coarse.graph.alignment)
    largest = max(members, key=lambda member: member.bytes)
    more = f" and {len(members) - 1:,} more" if len(members) > 1 else ""
    return Register(
        id=name,
        name=None if is_workspace(largest) else f"{name}: {largest.name or largest.id}{more}",
        bytes=size,
        alignment=alignment,
        memory=memory,
        persistable=holds is not None,
        attrs={"holds": holds} if holds else None,
    )


def _end_to_end(registers: Iterable[Register], alignment: int) -> tuple[int, int]:
    """Their bytes, with the most strictly aligned first, and the alignment that they ask beyond the graph's."""
    by_unit: dict[int, int] = defaultdict(int)
    for register in registers:
        unit = math.lcm(alignment, register.alignment)
        by_unit[unit] += round_up(register.bytes, unit)
    total = 0
    for unit in sorted(by_unit, reverse=True):
        total = round_up(total, unit) + by_unit[unit]
    strictest = math.lcm(*by_unit)
    return total, 1 if strictest == alignment else strictest
