"""One training step as a graph: every block once for each micro-batch, in the order that a schedule gives."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import add
from typing import Any

import numpy as np

from memplan import _native
from memplan.lifetimes.index import START, index_of
from memplan.model.columns import Columns, evolve
from memplan.model.graph import Graph, Register, Task, register_columns, task_columns
from memplan.model.numbering import Operands, number_graph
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
        self._suffixes = ["", *(f"@{batch}" for batch in range(shape.microbatches))]
        self._repeats = np.array([block.id in self.repeated for block in self.blocks])
        self.counts = np.where(self._repeats, shape.microbatches, 1)
        self.first = np.cumsum(self.counts) - self.counts
        self.block = np.repeat(np.arange(len(self.blocks)), self.counts)  # by run

    def suffixes(self, runs: Ints) -> list[str]:
        """Of their ids, and of those of their results."""
        block = self.block[runs]
        return _gather(self._suffixes, runs - self.first[block] + self._repeats[block])


def unroll(coarse: TrainingProgram, schedule: str, shape: PipelineShape) -> Graph:
    """A sequential graph with a chain for each device. Ranks follow simulated time, so memory may be shared by rank."""
    runs = _Runs(coarse, shape)
    order = _order_of_starts(runs, _waits(coarse, runs), ragged(list(_queues(coarse, runs, schedule, shape))))
    registers, rows = _registers(coarse, runs, order)
    blocks, block, numbers = task_columns(coarse.graph), runs.block[order], number_graph(coarse.graph)
    batch, labels = order - runs.first[block], _labels(coarse, runs, shape)
    lists: dict[str, Sequence[Any]] = {key: _gather(blocks[key], block) for key in ("op", "chain_id", "cost", "role")}
    lists["id"] = ids = list(map(add, _gather(blocks["id"], block), runs.suffixes(order)))
    for key, own in (("reads", numbers.reads), ("writes", numbers.writes), ("updates", numbers.updates)):
        lists[key] = Operands(registers["id"], _copies(own.take(block), batch, rows))
    lists["after"] = Operands(ids, _copies(numbers.after.take(block), batch, Ragged(np.argsort(order), runs.counts)))
    lists |= {"stage": lists["chain_id"], "order_in_graph": range(len(ids)), "attrs": _gather(labels, order)}
    return evolve(coarse.graph, tasks=Columns(Task, len(ids), lists), registers=registers)


def _gather(values: Sequence[Any], places: Ints) -> list[Any]:
    return np.fromiter(values, object, len(values))[places].tolist()  # type: ignore[no-any-return]


def _copies(originals: Ragged, batch: Ints, copies: Ragged) -> Ragged:
    """For each task, what stands for the originals in its micro-batch. Some have only one copy for all."""
    own = np.where(copies.lengths[originals.items] > 1, batch[originals.owners], 0)
    return Ragged(copies.items[copies.starts[originals.items] + own], originals.lengths)


def _registers(coarse: TrainingProgram, runs: _Runs, order: Ints) -> tuple[Columns[Register], Ragged]:
    """State, and then the results as they are written. Also, for each of the coarse graph's, the rows of its copies."""
    originals, written = register_columns(coarse.graph), number_graph(coarse.graph).writes.take(runs.block[order])
    source, suffixes = written.items, runs.suffixes(order[written.owners])
    lists = {key: _gather(originals[key], source) for key in ("bytes", "alignment", "memory")}
    lists["id"] = list(map(add, _gather(originals["id"], source), suffixes))
    names = zip(_gather(originals["name"], source), suffixes, strict=True)
    lists["name"] = [name and name.replace(":", suffix + ":", 1) for name, suffix in names]
    state = originals.rows_with("persistable")
    source, run = np.append(ints(state), source), np.append(ints(state), order[written.owners])
    rows = Ragged(np.argsort(source << 32 | run), np.bincount(source, minlength=len(originals)))
    return originals.take(state).joined(Columns(Register, len(suffixes), lists)), rows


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


def _labels(coarse: TrainingProgram, runs: _Runs, shape: PipelineShape) -> list[dict[str, Any] | None]:
    """The `attrs` of each run. Most blocks share theirs."""
    shared: dict[str, list[dict[str, Any] | None]] = {}
    labels: list[dict[str, Any] | None] = []
    for block in runs.blocks:
        chunk = {"chunk": stage_of(block) // shape.devices} if shape.chunks > 1 else {}
        label = {"pass": coarse.phases[block.id], **chunk, "microbatch": 0, **(block.attrs or {})}
        if (kind := repr(label)) not in shared:
            shared[kind] = [label | {"microbatch": batch} for batch in range(shape.microbatches)]
        labels += shared[kind] if block.id in runs.repeated else [None]
    return labels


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
