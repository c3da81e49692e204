"""A plan cut down to what a comparison looks at."""

from collections import defaultdict
from dataclasses import replace

from memplan.analysis.compare.footprint import Buffer, Footprint, NamedStep, footprint_of
from memplan.lifetimes.index import START
from memplan.model.graph import Graph, Overlap, Register, Task
from memplan.model.plans import Plan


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
    return replace(plan, graph=graph, placements=placements, ctrl_registers=(), regions=())


def _is_output(buffer: Buffer, footprint: Footprint) -> bool:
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
