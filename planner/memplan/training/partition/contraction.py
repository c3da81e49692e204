"""Turns blocks of tasks into tasks. What stays inside a block becomes its workspace."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from memplan.lifetimes.sharing import refuses_sharing
from memplan.lifetimes.storages import Storage
from memplan.model.columns import evolve
from memplan.model.dtypes import element_size
from memplan.model.graph import DEFAULT_MEMORY, Graph, Register, Task
from memplan.model.plans import Plan
from memplan.model.wording import SHOWN_AS, Names
from memplan.passes.cloning import with_tasks
from memplan.passes.names import NameSource
from memplan.training.partition.costing import step_costs
from memplan.training.partition.flow import DataFlow, is_handed_out, is_state
from memplan.training.partition.roles import is_inferred
from memplan.training.partition.transfers import is_transfer
from memplan.util.bulk import amend

Blocks = Mapping[str, Sequence[int]]  # positions of tasks, each in the order that they run
Place = Callable[[Graph], Plan]


class _Workspace(NamedTuple):
    block: str
    memory: str
    may_share: bool


def contract_blocks(flow: DataFlow, blocks: Blocks, place: Place) -> Graph:
    """`blocks` has each task once, in an order that the edges allow. `place` plans all workspaces in one call."""
    graph, costs = flow.graph, step_costs(flow.graph)
    block_of = {position: name for name, members in blocks.items() for position in members}
    inner = {
        storage: _Workspace(block_of[storage.users[0]], storage.register.memory, storage.may_share or not storage.size)
        for storage in flow.storage_map.storages
        if _is_temporary(storage, flow) and len({block_of[user] for user in storage.users}) == 1
    }
    workspaces = _workspaces(flow, blocks, inner, place)
    waits = _waits(flow, block_of)
    tasks = []
    for name, members in blocks.items():
        task = _block_task(name, [graph.tasks[position] for position in members], [costs[p] for p in members])
        task = _with_operands(task, flow, members, inner)
        writes = task.writes + tuple(register.id for register in workspaces[name])
        tasks.append(amend(task, writes=writes, after=tuple(waits[name])))
    registers = _variables(flow, inner) + [register for name in blocks for register in workspaces[name]]
    return with_tasks(evolve(graph, exclusive_chains=()), tasks, registers)


def is_workspace(register: Register) -> bool:
    return (register.attrs or {}).get("workspace") is True


def _is_temporary(storage: Storage, flow: DataFlow) -> bool:
    stays = is_state(storage) or storage.outlives_graph or storage.register.pinned_offset is not None
    return storage.writer is not None and not stays and not is_handed_out(storage, flow.tasks)


def _variables(flow: DataFlow, inner: Mapping[Storage, _Workspace]) -> list[Register]:
    """A block may read and write in any order, so no result may lie on an operand. Only outputs stay views."""
    outputs, kept, names = set(flow.graph.outputs), [], Names(flow.graph)
    refuses, index = refuses_sharing(flow.graph).tolist(), flow.storage_map.index
    barred = {int(index.storage[view]) for view, _ in index.views if refuses[view]}
    for row, register in enumerate(flow.graph.registers):
        storage, start = flow.storage_map.aliases[register.id]
        if storage not in inner and (register.view_of is None or register.id in outputs):
            if register.view_of is not None:
                register = amend(register, view_of=storage.register.id, view_offset=start)
            elif storage.alignment > math.lcm(flow.graph.alignment, element_size(register.dtype)):
                register = amend(register, alignment=storage.alignment)  # what its views ask for
            if storage.row in barred and not refuses[row]:
                register = amend(register, enable_mem_sharing=False)
            if register.view_of is None and is_handed_out(storage, flow.tasks):
                register = amend(register, attrs={**(register.attrs or {}), "state": True})
            if register.may_overwrite or register.may_overlap or register.copy_of:
                register = amend(register, may_overwrite=(), may_overlap=(), copy_of=())
            if (name := names.name_to_keep(register)) != register.name:
                register = amend(register, attrs={**(register.attrs or {}), SHOWN_AS: name})
            kept.append(register)
    return kept


def _block_task(name: str, members: Sequence[Task], costs: Sequence[float]) -> Task:
    first, runs = members[0], max(task.runs for task in members)
    attrs: dict[str, Any] = dict(first.attrs or {}) if is_transfer(first) else {}
    if any(map(is_inferred, members)):
        attrs["inferred"] = True
    return Task(
        id=name,
        op=first.op if is_transfer(first) else None,
        role=first.role,
        stage=first.stage,
        chain_id=first.chain_id,
        order_in_graph=0,
        runs=runs,
        effects=any(task.effects for task in members),
        cost=sum(cost * task.runs for task, cost in zip(members, costs, strict=True)) / runs,
        members=tuple(task.id for task in members),
        attrs=attrs or None,
    )


def _with_operands(block: Task, flow: DataFlow, members: Sequence[int], inner: Mapping[Storage, _Workspace]) -> Task:
    tasks, inside = [flow.tasks[position] for position in members], set(members)
    used = flow.storages(name for task in tasks for name in task.reads + task.updates + task.writes)
    crossing = [storage for storage in used if storage not in inner]
    updated = set(flow.storages(name for task in tasks for name in task.updates))
    given = [storage for storage in crossing if storage.writer not in inside]
    return amend(
        block,
        reads=tuple(storage.register.id for storage in given if storage not in updated),
        updates=tuple(storage.register.id for storage in given if storage in updated),
        writes=tuple(storage.register.id for storage in crossing if storage.writer in inside),
    )


def _waits(flow: DataFlow, block_of: Mapping[int, str]) -> dict[str, dict[str, None]]:
    """The edges that no variable stands for: those of `after`, and those from the writer of a view."""
    positions = flow.storage_map.index.position
    view_writers = {
        name: position
        for position, task in enumerate(flow.tasks)
        for name in task.writes
        if flow.storage_map.aliases[name].storage.writer != position
    }
    registers = flow.storage_map.registers
    for name in flow.storage_map.aliases:  # bases come before their views
        if (base := registers[name].view_of) in view_writers:
            view_writers.setdefault(name, view_writers[base])
    waits: dict[str, dict[str, None]] = defaultdict(dict)
    for position, task in enumerate(flow.tasks):
        sources = [positions[name] for name in task.after]
        used = (*task.reads, *task.updates, *(registers[name].view_of for name in task.writes))
        sources += [view_writers[name] for name in used if name in view_writers]
        own = block_of[position]
        waits[own].update((block_of[source], None) for source in sources if block_of[source] != own)
    return waits


def _workspaces(
    flow: DataFlow, blocks: Blocks, inner: Mapping[Storage, _Workspace], place: Place
) -> dict[str, list[Register]]:
    """One for each memory that a block uses, and another for registers that may not share."""
    spaces = {space: str(number) for number, space in enumerate(dict.fromkeys(s for x, s in inner.items() if x.size))}
    workspaces: dict[str, list[Register]] = defaultdict(list)
    if not spaces:
        return workspaces
    memories = place(_inner_graph(flow, blocks, {x: spaces[space] for x, space in inner.items() if x.size})).memories
    names = NameSource(register.id for register in flow.graph.registers)
    for space, number in spaces.items():
        workspaces[space.block].append(
            Register(
                id=names.fresh(f"{space.block}/{'workspace' if space.may_share else 'private'}"),
                bytes=memories[number].bytes,
                alignment=memories[number].alignment,
                memory=space.memory,
                enable_mem_sharing=space.may_share,
                attrs={"workspace": True},
            )
        )
    return workspaces


def _inner_graph(flow: DataFlow, blocks: Blocks, memories: Mapping[Storage, str]) -> Graph:
    """The inner registers alone, with each workspace as a memory. A block runs its tasks one after the other."""
    aliases = flow.storage_map.aliases
    inside = {name for name, alias in aliases.items() if alias.storage in memories}
    registers = [
        amend(
            register,
            memory=memories[aliases[register.id].storage] if register.view_of is None else DEFAULT_MEMORY,
            may_overwrite=tuple(name for name in register.may_overwrite if name in inside),
            may_overlap=tuple(overlap for overlap in register.may_overlap if overlap.register in inside),
            copy_of=(),  # the plan keeps only the workspace's size, and could not say that it relies on them
            hint=None,
        )
        for register in flow.graph.registers
        if register.id in inside
    ]
    tasks: list[Task] = []
    for chain, members in enumerate(blocks.values()):
        for task in (flow.tasks[position] for position in members):
            reads, writes, updates = (
                tuple(name for name in names if name in inside) for names in (task.reads, task.writes, task.updates)
            )
            if reads or writes or updates:
                tasks.append(
                    Task(
                        id=task.id,
                        reads=reads,
                        writes=writes,
                        updates=updates,
                        chain_id=chain,
                        order_in_graph=len(tasks),
                    )
                )
    empty = Graph(alignment=flow.graph.alignment, mode=flow.graph.mode, registers=(), tasks=())
    return with_tasks(empty, tasks, registers)
