"""One training step as a graph: every block once for each micro-batch, in the order that a schedule gives."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from memplan.model.graph import Graph, Register, Task, new_register, new_task
from memplan.model.plans import CtrlRegister
from memplan.training.pipeline.program import REPEATED, SETUP, STEP, TrainingProgram, stage_of
from memplan.training.pipeline.schedules import PipelineShape, device_orders
from memplan.training.pipeline.simulation import ONCE, Run, order_of_starts


def unroll(coarse: TrainingProgram, schedule: str, layout: PipelineShape) -> Graph:
    """A sequential graph with a chain for each device. Ranks follow simulated time, so memory may be shared by rank."""
    blocks = coarse.graph.tasks
    repeated = {block.id for block in blocks if coarse.phases[block.id] in REPEATED}
    position = {block.id: index for index, block in enumerate(blocks)}
    waits = [{position[s.id]: s.id in repeated for s in coarse.awaited(block)} for block in blocks]
    runs = order_of_starts(blocks, waits, list(_queues(coarse, schedule, layout)))
    # Registers are listed as they are written. All that walks a large graph then finds its objects close together.
    registers = [register for register in coarse.graph.registers if register.persistable]
    suffixes = {batch: f"@{batch}" for batch in range(layout.microbatches)} | {ONCE: ""}
    lasting = {
        name: name for name in coarse.registers if name not in coarse.writers or coarse.writers[name].id not in repeated
    }
    names = {batch: dict(lasting) for batch in suffixes}
    labels = [_labels(block, coarse.phases[block.id], layout) for block in blocks]
    tasks = []
    for rank, (index, batch) in enumerate(runs):
        block, suffix, own = blocks[index], suffixes[batch], names[batch]
        for name in block.writes:
            registers.append(_copy(coarse.registers[name], suffix))
            own[name] = registers[-1].id
        tasks.append(
            new_task(
                id=block.id + suffix,
                op=block.op,
                reads=tuple(map(own.__getitem__, block.reads)),
                writes=tuple(map(own.__getitem__, block.writes)),
                updates=tuple(map(own.__getitem__, block.updates)),
                after=block.after and tuple(name + suffix * (name in repeated) for name in block.after),
                chain_id=block.chain_id,
                order_in_graph=rank,
                cost=block.cost,
                role=block.role,
                stage=block.chain_id,
                attrs=labels[index][batch],
            )
        )
    return replace(coarse.graph, tasks=tuple(tasks), registers=tuple(registers))


def _queues(coarse: TrainingProgram, schedule: str, layout: PipelineShape) -> Iterator[list[Run]]:
    passes, once = defaultdict(list), defaultdict(list)
    for index, block in enumerate(coarse.graph.tasks):
        passes[coarse.phases[block.id], stage_of(block)].append(index)
        once[coarse.phases[block.id], block.chain_id].append((index, ONCE))
    for device, slots in enumerate(device_orders(schedule, layout)):
        runs = [
            (index, batch) for kind, batch, chunk in slots for index in passes[kind, chunk * layout.devices + device]
        ]
        yield [*once[SETUP, device], *runs, *once[STEP, device]]


def _labels(block: Task, phase: str, layout: PipelineShape) -> Sequence[dict[str, Any] | None]:
    """The `attrs` of a block's runs."""
    if phase not in REPEATED:
        return [None]
    fixed = {"pass": phase, **({"chunk": stage_of(block) // layout.devices} if layout.chunks > 1 else {})}
    return [{**fixed, "microbatch": batch, **(block.attrs or {})} for batch in range(layout.microbatches)]


def _copy(register: Register, suffix: str) -> Register:
    return new_register(
        id=register.id + suffix,
        name=register.name and register.name.replace(":", f"{suffix}:", 1),
        bytes=register.bytes,
        alignment=register.alignment,
        memory=register.memory,
    )


def schedule_ctrl(graph: Graph) -> Iterator[CtrlRegister]:
    """From each task to the next of its chain, unless that reads one of its results and so waits anyway."""
    last: dict[int, Task] = {}
    for task in graph.tasks:
        before = last.get(task.chain_id)
        if before and set(before.writes).isdisjoint(task.reads):
            yield CtrlRegister(before.id, task.id, 0, "schedule")
        last[task.chain_id] = task
