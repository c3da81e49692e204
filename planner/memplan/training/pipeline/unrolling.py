"""One training step as a graph: every block once for each micro-batch, in the order that a schedule gives."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from memplan.model.graph import Graph, Register, Task, new_register, new_task
from memplan.model.plans import CtrlRegister
from memplan.training.pipeline.program import REPEATED, SETUP, STEP, TrainingProgram, stage_of
from memplan.training.pipeline.schedules import PipelineShape, device_orders
from memplan.util.errors import InputError, quoted

Run = tuple[int, int]  # a block, by its position in the coarse graph, and a micro-batch
ONCE = -1  # the micro-batch of a block that runs once a step


def unroll(coarse: TrainingProgram, schedule: str, shape: PipelineShape) -> Graph:
    """A sequential graph with a chain for each device. Ranks follow simulated time, so memory may be shared by rank."""
    blocks = coarse.graph.tasks
    repeated = {block.id for block in blocks if coarse.phases[block.id] in REPEATED}
    position = {block.id: index for index, block in enumerate(blocks)}
    waits = [{position[s.id]: s.id in repeated for s in coarse.awaited(block)} for block in blocks]
    runs = order_of_starts(blocks, waits, list(_queues(coarse, schedule, shape)))
    # Registers are listed as they are written. All that walks a large graph then finds its objects close together.
    registers = [register for register in coarse.graph.registers if register.persistable]
    suffixes = {batch: f"@{batch}" for batch in range(shape.microbatches)} | {ONCE: ""}
    lasting = {
        name: name for name in coarse.registers if name not in coarse.writers or coarse.writers[name].id not in repeated
    }
    names = {batch: dict(lasting) for batch in suffixes}
    labels = [_labels(block, coarse.phases[block.id], shape) for block in blocks]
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


def _queues(coarse: TrainingProgram, schedule: str, shape: PipelineShape) -> Iterator[list[Run]]:
    passes, once = defaultdict(list), defaultdict(list)
    for index, block in enumerate(coarse.graph.tasks):
        passes[coarse.phases[block.id], stage_of(block)].append(index)
        once[coarse.phases[block.id], block.chain_id].append((index, ONCE))
    for device, slots in enumerate(device_orders(schedule, shape)):
        runs = [
            (index, batch) for kind, batch, chunk in slots for index in passes[kind, chunk * shape.devices + device]
        ]
        yield [*once[SETUP, device], *runs, *once[STEP, device]]


def _labels(block: Task, phase: str, shape: PipelineShape) -> Sequence[dict[str, Any] | None]:
    """The `attrs` of a block's runs."""
    if phase not in REPEATED:
        return [None]
    fixed = {"pass": phase, **({"chunk": stage_of(block) // shape.devices} if shape.chunks > 1 else {})}
    return [{**fixed, "microbatch": batch, **(block.attrs or {})} for batch in range(shape.microbatches)]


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


def order_of_starts(
    blocks: Sequence[Task], waits: Sequence[Mapping[int, bool]], queues: Sequence[Sequence[Run]]
) -> list[Run]:
    """The order in which the runs start, if every device works through its own queue as soon as it can.

    `waits` has, for each block, the blocks that it waits for, and whether each runs for every micro-batch.
    Of runs that start together, those that take no time come first: a receive frees the sender's buffer.
    """
    costs = [block.cost or 0.0 for block in blocks]
    ends: dict[Run, float] = {}
    blocked: dict[Run, list[int]] = defaultdict(list)
    places, idle_from = [0] * len(queues), [0.0] * len(queues)
    ready: list[tuple[float, bool, int]] = []
    woken = list(range(len(queues)))
    while True:
        for device in woken:
            if places[device] < len(queues[device]):
                block, batch = queues[device][places[device]]
                start = idle_from[device]
                for source, repeats in waits[block].items():
                    if (awaited := (source, batch if repeats else ONCE)) not in ends:
                        blocked[awaited].append(device)
                        break
                    start = max(start, ends[awaited])
                else:
                    heapq.heappush(ready, (start, costs[block] > 0, device))
        if not ready:
            break
        start, _, device = heapq.heappop(ready)
        run = queues[device][places[device]]
        ends[run] = idle_from[device] = start + costs[run[0]]
        places[device] += 1
        woken = [device, *blocked.pop(run, ())]
    for (source, _), (device, *_) in blocked.items():
        waiting = blocks[queues[device][places[device]][0]]
        raise InputError(f"the schedule would deadlock: {quoted(waiting.id)} waits for {quoted(blocks[source].id)}")
    return list(ends)
