"""A plan cut down to what a comparison looks at."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from memplan.analysis.compare.footprint import Buffer, Footprint, NamedStep, footprint_of
from memplan.lifetimes.index import START
from memplan.model.graph import Copy, Graph, Overlap, Register, Task
from memplan.model.plans import Placement, Plan


def outline_of(plan: Plan) -> Plan:
    """It compares and draws as `plan` does. Without its weights, views and ctrl registers, it cannot be run.

    Names stand in for ids, since a compiler's ids change from one run to the next.
    """
    footprint = footprint_of(plan)
    buffers = sorted(footprint.buffers, key=lambda buffer: buffer.name)
    names: dict[str | None, str] = {buffer.register.id: buffer.name for buffer in buffers}
    chains = {step.task.chain_id for step in footprint.steps}
    exclusive = (tuple(chain for chain in group if chain in chains) for group in plan.graph.exclusive_chains)
    overlaps = defaultdict(list)
    for buffer in buffers:
        if buffer.overlapped_by is not None:
            distance = plan.placements[buffer.register.id].offset - plan.placements[buffer.overlapped_by].offset
            overlaps[buffer.overlapped_by].append(Overlap(buffer.name, max(distance, 0)))
    graph = Graph(
        name=plan.graph.name,
        execution=plan.graph.execution,
        mode=plan.graph.mode,
        alignment=plan.graph.alignment,
        inputs=tuple(b.name for b in buffers if b.first == START and not b.register.persistable),
        outputs=tuple(buffer.name for buffer in buffers if _is_output(buffer, footprint)),
        exclusive_chains=tuple(group for group in exclusive if len(group) > 1),
        registers=tuple(_register(b, names.get(b.overwrites), overlaps[b.register.id]) for b in buffers),
        tasks=tuple(_task(step, rank) for rank, step in enumerate(footprint.steps)),
        dims=plan.graph.dims,
    )
    placements = {b.name: plan.placements[b.register.id]._replace(overwrites=names.get(b.overwrites)) for b in buffers}
    outline = replace(plan, graph=graph, placements=placements, ctrl_registers=(), regions=())
    return _with_copies(outline, footprint, names) if footprint.timeline.copies else outline


def _with_copies(outline: Plan, footprint: Footprint, names: Mapping[str | None, str]) -> Plan:
    """A copy names its source directly where that says the same. Otherwise it goes through a view of what it takes."""
    registers, placements = {register.id: register for register in outline.graph.registers}, dict(outline.placements)
    tasks = list(outline.graph.tasks)
    step_of = {name: step for step, task in enumerate(tasks) for name in task.writes}
    for step, copies in groupby(footprint.timeline.copies, key=lambda copy: step_of[names[copy.result.register.id]]):
        claimed, only_copied = [], set()
        for result, source, shift, begin, end, is_only_use in copies:
            name, base = names[result.register.id], names[source.register.id]
            claim, meeting = (
                Copy(base, shift),
                (max(shift, 0), min(shift + source.register.bytes, result.register.bytes)),
            )
            if not is_only_use or (begin, end) != meeting:
                claim = Copy(f"{name} (from byte {begin})", begin)
                view = Register(id=claim.register, bytes=end - begin, view_of=base, view_offset=begin - shift)
                registers[view.id] = replace(view, memory=source.register.memory)
                placements[view.id] = Placement(placements[base].offset + begin - shift, placements[base].mem_shared_id)
            registers[name] = replace(registers[name], copy_of=(*registers[name].copy_of, claim))
            claimed.append(claim.register)
            only_copied |= {base} if is_only_use else set()
        others = (name for name in tasks[step].reads if name in claimed or name not in only_copied)
        tasks[step] = replace(tasks[step], reads=tuple(dict.fromkeys((*others, *claimed))))
    graph = replace(outline.graph, registers=tuple(registers.values()), tasks=tuple(tasks))
    return replace(outline, graph=graph, placements=placements)


def _is_output(buffer: Buffer, footprint: Footprint) -> bool:
    storage_map = footprint.timeline.storage_map
    if storage_map.merged_chains and storage_map.storage_of(buffer.register.id).outlives_graph:
        return True  # a user in another chain does not keep it then
    return buffer.kept and all(footprint.steps[user].task.chain_id == buffer.chain for user in buffer.users)


def _register(buffer: Buffer, overwritten: str | None, overlaps: list[Overlap]) -> Register:
    register = buffer.register
    return Register(
        id=buffer.name,
        bytes=register.bytes,
        shape=register.shape,
        dtype=register.dtype,
        strides=register.strides,
        memory=register.memory,
        persistable=register.persistable,
        enable_mem_sharing=buffer.shared or register.persistable,
        register_num=register.register_num,
        may_overwrite=() if overwritten is None else (overwritten,),
        may_overlap=tuple(overlaps),
        gaps=buffer.gaps,
    )


def _task(step: NamedStep, rank: int) -> Task:
    return Task(
        id=step.name,
        op=step.task.op,
        layer=None if step.task.layer == step.name else step.task.layer,
        reads=tuple(buffer.name for buffer in step.reads),
        writes=tuple(buffer.name for buffer in step.writes),
        chain_id=step.task.chain_id,
        order_in_graph=rank,
        runs=step.task.runs,
    )
