"""One training step as a graph: every block once for each micro-batch, in the order that a schedule gives."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from memplan import _native
from memplan.lifetimes.index import START, index_of
from memplan.model.columns import Columns, evolve
from memplan.model.graph import Graph, Register, Task, task_columns
from memplan.model.numbering import number_graph
from memplan.model.plans import CtrlRegister
from memplan.training.pipeline.program import REPEATED, SETUP, STEP, TrainingProgram, stage_of
from memplan.training.pipeline.schedules import PipelineShape, device_orders
from memplan.util.bulk import Ints, ints, is_among
from memplan.util.errors import InputError, quoted
from memplan.util.paths import pair_array
from memplan.util.ragged import Ragged, ragged


class _Runs:
    """The runs of all blocks, numbered block by block. A block runs once for each micro-batch, or else once."""

    def __init__(self, coarse: TrainingProgram, shape: PipelineShape) -> None:
        self.blocks = coarse.graph.tasks
        self.repeated = {block.id for block in self.blocks if coarse.phases[block.id] in REPEATED}
        batches = [f"@{batch}" for batch in range(shape.microbatches)]
        self.suffixes = [batches if block.id in self.repeated else [""] for block in self.blocks]
        self.counts = ints(list(map(len, self.suffixes)))
        self.first = np.cumsum(self.counts) - self.counts
        self.block = np.repeat(np.arange(len(self.blocks)), self.counts)  # by run


def unroll(coarse: TrainingProgram, schedule: str, shape: PipelineShape) -> Graph:
    """A sequential graph with a chain for each device. Ranks follow simulated time, so memory may be shared by rank."""
    runs = _Runs(coarse, shape)
    order = _order_of_starts(runs, _waits(coarse, runs), ragged(list(_queues(coarse, runs, schedule, shape))))
    writers = list(zip(runs.blocks, runs.suffixes, strict=True))
    names = {name: [name + suffix for suffix in suffixes] for block, suffixes in writers for name in block.writes}
    tasks = _tasks(coarse, runs, shape, names).take(order.tolist())
    blocks, block = task_columns(coarse.graph), runs.block[order].tolist()
    same = {key: list(map(blocks[key].__getitem__, block)) for key in ("op", "chain_id", "cost", "role")}
    tasks = tasks.with_lists(**same, stage=same["chain_id"], order_in_graph=list(range(len(tasks))))
    return evolve(coarse.graph, tasks=tasks, registers=_registers(coarse, runs, order, names))


def _tasks(
    coarse: TrainingProgram, runs: _Runs, shape: PipelineShape, names: Mapping[str, Sequence[str]]
) -> Columns[Task]:
    """By run, with the keys in which the runs of a block differ. `names` has the ids of each register's copies."""
    lists: dict[str, list[Any]] = defaultdict(list)
    labels: dict[str, list[dict[str, Any] | None]] = {}  # most blocks share theirs
    ids = {
        block.id: [block.id + s for s in suffixes] for block, suffixes in zip(runs.blocks, runs.suffixes, strict=True)
    }
    for block, count in zip(runs.blocks, runs.counts.tolist(), strict=True):
        lists["id"] += ids[block.id]
        label = _label(block, coarse.phases[block.id], shape)
        if (kind := repr(label)) not in labels:
            labels[kind] = [label and label | {"microbatch": batch} for batch in range(count)]
        lists["attrs"] += labels[kind]
        for key in ("reads", "writes", "updates", "after"):
            copies = [(ids if key == "after" else names).get(name, [name]) for name in getattr(block, key)]
            by_run = (own if len(own) == count else repeat(own[0], count) for own in copies)
            lists[key] += zip(*by_run, strict=True) if copies else repeat((), count)
    return Columns(Task, len(runs.block), lists)


def _registers(
    coarse: TrainingProgram, runs: _Runs, order: Ints, names: Mapping[str, Sequence[str]]
) -> Columns[Register]:
    """State, and then the results as they are written. All that walks a large graph then finds them close together."""
    lists: dict[str, list[Any]] = defaultdict(list)
    writers = [ints([])]
    for block, suffixes, first in zip(runs.blocks, runs.suffixes, runs.first.tolist(), strict=True):
        for register in map(coarse.registers.__getitem__, block.writes):
            lists["id"] += names[register.id]
            lists["name"] += [register.name and register.name.replace(":", f"{s}:", 1) for s in suffixes]
            for key in ("bytes", "alignment", "memory"):
                lists[key] += repeat(getattr(register, key), len(suffixes))
            writers.append(np.arange(first, first + len(suffixes)))
    as_written = np.argsort(np.argsort(order)[np.concatenate(writers)], kind="stable").tolist()
    state = Columns.of(Register, (register for register in coarse.graph.registers if register.persistable))
    return state.joined(Columns(Register, len(as_written), lists).take(as_written))


def _queues(coarse: TrainingProgram, runs: _Runs, schedule: str, shape: PipelineShape) -> Iterator[list[int]]:
    passes, once = defaultdict(list), defaultdict(list)
    for block, first in zip(runs.blocks, runs.first.tolist(), strict=True):
        passes[coarse.phases[block.id], stage_of(block)].append(first)
        once[coarse.phases[block.id], block.chain_id].append(first)
    for device, slots in enumerate(device_orders(schedule, shape)):
        own = [first + batch for kind, batch, chunk in slots for first in passes[kind, chunk * shape.devices + device]]
        yield [*once[SETUP, device], *own, *once[STEP, device]]


def _waits(coarse: TrainingProgram, runs: _Runs) -> Ints:
    """Pairs of a run and one that waits for it."""
    position, pairs = number_graph(coarse.graph).position, [pair_array([])]
    for block, first, count in zip(runs.blocks, runs.first.tolist(), runs.counts.tolist(), strict=True):
        for source in dict.fromkeys(source.id for source in coarse.awaited(block)):
            if source in runs.repeated and block.id not in runs.repeated:
                raise _deadlock(block.id, source)
            awaited = runs.first[position[source]] + np.arange(count) * (source in runs.repeated)
            pairs.append(np.column_stack([awaited, np.arange(first, first + count)]))
    return np.concatenate(pairs)


def _order_of_starts(runs: _Runs, waits: Ints, queues: Ragged) -> Ints:
    costs = np.array([block.cost or 0.0 for block in runs.blocks], dtype=np.float64)
    order = _native.order_of_starts(costs[runs.block], waits, queues.items, queues.lengths)
    is_left = np.ones(len(runs.block), dtype=np.bool_)
    is_left[order] = False
    stuck = queues.only(is_left[queues.items])
    heads = stuck.items[stuck.starts[stuck.lengths > 0]]
    for source, target in waits[is_left[waits[:, 0]] & is_among(waits[:, 1], heads)][:1].tolist():
        raise _deadlock(*(runs.blocks[runs.block[run]].id for run in (target, source)))
    return order


def _deadlock(waiting: str, awaited: str) -> InputError:
    return InputError(f"the schedule would deadlock: {quoted(waiting)} waits for {quoted(awaited)}")


def _label(block: Task, phase: str, shape: PipelineShape) -> dict[str, Any] | None:
    """The `attrs` of a block's first run."""
    chunk = {"chunk": stage_of(block) // shape.devices} if shape.chunks > 1 else {}
    return {"pass": phase, **chunk, "microbatch": 0, **(block.attrs or {})} if phase in REPEATED else None


def schedule_ctrl(graph: Graph) -> Columns[CtrlRegister]:
    """From each task to the next of its chain, unless that reads one of its results and so waits anyway."""
    tasks, index = task_columns(graph), index_of(graph)
    chain, before = tasks.ints("chain_id"), np.full(len(tasks), START)
    by_chain = np.argsort(chain, kind="stable")
    before[by_chain[1:]] = np.where(chain[by_chain[1:]] == chain[by_chain[:-1]], by_chain[:-1], START)
    before[index.reads.owners[index.writer[index.reads.items] == before[index.reads.owners]]] = START
    targets = np.flatnonzero(before != START)
    ends = {"source": before[targets], "target": targets}
    names = {field: list(map(tasks["id"].__getitem__, column.tolist())) for field, column in ends.items()}
    return Columns(
        CtrlRegister, len(targets), names | {"lag": [0] * len(targets), "reason": ["schedule"] * len(targets)}
    )
