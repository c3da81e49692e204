"""What an unrolled plan says of each stage. The figures are read from the plan, so a saved one gives the same."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from operator import add
from typing import NamedTuple

import numpy as np

from memplan.model.columns import Columns
from memplan.model.graph import Task, register_columns, task_columns
from memplan.model.numbering import number_ctrl, number_graph
from memplan.model.plans import Plan, Verdict
from memplan.solve.bounds import depth
from memplan.training.partition.spans import Span
from memplan.training.pipeline.schedules import BACKWARD, FORWARD, WEIGHTS, Slot
from memplan.training.pipeline.weights import HeavyWeight
from memplan.util.bulk import Ints, ints
from memplan.util.ragged import group_by_owner
from memplan.util.units import round_up

PASS_NAME = "pipeline"


class TimedSlot(NamedTuple):
    slot: Slot
    start: float
    end: float


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One device of a pipeline."""

    stage: int
    memories: tuple[str, ...]
    in_flight: int  # the most micro-batches, or with chunks their parts, between a forward and the last of its backward
    arena_bytes: int
    weight_bytes: int
    gradient_bytes: int
    optimizer_bytes: int
    excess_bytes: int  # by which its memories pass their capacities
    busy: float  # the time for which it works
    extra_cost: float  # of what it recomputes
    spans: tuple[Span, ...] = ()  # the stretch of the model that it runs, or one for each of its chunks

    @property
    def activation_bytes(self) -> int:
        return self.arena_bytes - self.weight_bytes - self.gradient_bytes - self.optimizer_bytes


@dataclass(frozen=True, kw_only=True)
class PipelinePlan:
    """What `memplan.pipeline` returns."""

    plan: Plan = field(repr=False)
    fits: bool
    schedule: str
    microbatches: int
    chunks: int
    stages: tuple[Stage, ...]
    time: float  # from the start of the first forward to the end of the last backward
    _slots: Mapping[int, Sequence[TimedSlot]] = field(repr=False)  # by stage
    _ends: Sequence[float] = field(repr=False)  # of each task
    _is_placed: bool = field(default=False, repr=False)  # the input's devices are the stages, so no cut can move
    _too_heavy: HeavyWeight | None = field(default=None, repr=False)  # for any stage's capacity

    @property
    def bubble(self) -> float:
        """The share of that time in which the average device is idle."""
        whole = self.time * len(self.stages)
        return max(whole - sum(stage.busy for stage in self.stages), 0.0) / whole if whole else 0.0


def figures_of(plan: Plan, verdict: Verdict) -> PipelinePlan | None:
    """None unless `memplan pipeline` made the plan."""
    records = [entry for entry in plan.passes if isinstance(entry, Mapping) and entry.get("pass") == PASS_NAME]
    ends = simulated_ends(plan) if records else []
    slots = _slots(task_columns(plan.graph), ends) if records else {}
    if not slots:
        return None
    everything = [busy for own in slots.values() for busy in own]
    return PipelinePlan(
        plan=plan,
        fits=verdict.fits,
        schedule=str(records[-1].get("schedule")),
        microbatches=len({busy.slot.microbatch for busy in everything}),
        chunks=len({busy.slot.chunk for busy in everything}),
        stages=tuple(_stages(plan, verdict, slots)),
        time=max(busy.end for busy in everything) - min(busy.start for busy in everything),
        _slots=slots,
        _ends=ends,
    )


def simulated_ends(plan: Plan) -> list[float]:
    """Each task starts once its data, its `after` and its ctrl registers allow."""
    costs = [cost or 0.0 for cost in task_columns(plan.graph)["cost"]]
    starts = [0.0] * len(costs)
    for source, target in zip(*_waits(plan).T.tolist(), strict=True):
        if (end := starts[source] + costs[source]) > starts[target]:
            starts[target] = end
    return list(map(add, starts, costs))


def _waits(plan: Plan) -> Ints:
    """Pairs of an earlier and a later task, in the order of the later. Data comes from whoever last changed it."""
    numbers = number_graph(plan.graph)
    written, updated, read = (
        part.items << 32 | part.owners for part in (numbers.writes, numbers.updates, numbers.reads)
    )
    changes, uses = np.sort(np.concatenate([[-1], written, updated])), np.append(read, updated)
    latest = changes[np.searchsorted(changes, uses) - 1]
    data = np.column_stack([latest, uses])[latest >> 32 == uses >> 32] & 0xFFFFFFFF
    waits = np.concatenate([data, np.column_stack([numbers.after.items, numbers.after.owners]), number_ctrl(plan)])
    waits = waits[(waits[:, 0] >= 0) & (waits[:, 0] < waits[:, 1])]
    return ints(waits[np.argsort(waits[:, 1])])


def _slots(tasks: Columns[Task], ends: Sequence[float]) -> dict[int, list[TimedSlot]]:
    """By device. Transfers and feeds count only if they take time."""
    slots, slot_of = defaultdict(list), cache(Slot)  # the devices have the same
    columns = (tasks[key] for key in ("attrs", "cost", "role", "chain_id"))
    for attrs, cost, role, device, end in zip(*columns, ends, strict=True):
        if (cost or role in ("forward", "backward")) and attrs:
            kind, batch, chunk = attrs.get("pass"), attrs.get("microbatch"), attrs.get("chunk", 0)
            if kind in (FORWARD, BACKWARD, WEIGHTS) and isinstance(batch, int) and isinstance(chunk, int):
                slots[device].append(TimedSlot(slot_of(kind, batch, chunk), end - (cost or 0.0), end))
    return slots


def in_flight(slots: Sequence[TimedSlot]) -> int:
    passes = [slot[1:] for slot, _, _ in slots]  # the micro-batch and the chunk
    stop = dict(zip(passes, count(1)))
    first = dict(zip(reversed(passes), count(len(passes) - 1, -1)))
    return depth(ints(list(first.values())), ints(list(stop.values())))


def _stages(plan: Plan, verdict: Verdict, slots: Mapping[int, Sequence[TimedSlot]]) -> Iterator[Stage]:
    graph, tasks, registers = plan.graph, task_columns(plan.graph), register_columns(plan.graph)
    labels, chains = tasks["attrs"], tasks["chain_id"]
    extra_costs: dict[int, float] = defaultdict(float)
    for attrs, device in zip(labels, chains, strict=True):
        if attrs and "extra_cost" in attrs and isinstance(extra := attrs["extra_cost"], float | int):
            extra_costs[device] += extra
    used, user = number_graph(graph).uses()
    is_sample = np.array([not (attrs and attrs.get("microbatch")) for attrs in labels], dtype=np.bool_)[user]
    first_users = group_by_owner(used[is_sample], user[is_sample], len(registers))
    rows = np.flatnonzero(first_users.lengths)
    homes = zip(rows.tolist(), first_users.items[first_users.starts[rows]].tolist(), strict=True)
    owners = {registers["memory"][row]: chains[position] for row, position in homes}
    state: dict[tuple[str, object], int] = defaultdict(int)
    for register in map(registers.at, registers.rows_with("persistable")):
        if register.attrs:
            state[register.memory, str(register.attrs.get("holds"))] += round_up(register.bytes, graph.alignment)
    for device in sorted(slots):
        memories = tuple(name for name in plan.memories if owners.get(name) == device)
        yield Stage(
            stage=device,
            memories=memories,
            in_flight=in_flight(slots[device]),
            arena_bytes=sum(plan.memories[name].bytes for name in memories),
            weight_bytes=sum(state[name, "weights"] for name in memories),
            gradient_bytes=sum(state[name, "gradients"] for name in memories),
            optimizer_bytes=sum(state[name, "optimizer"] for name in memories),
            extra_cost=extra_costs.get(device, 0.0),
            excess_bytes=sum(verdict.excess_bytes.get(name, 0) for name in memories),
            busy=sum(slot.end - slot.start for slot in slots[device]),
        )
