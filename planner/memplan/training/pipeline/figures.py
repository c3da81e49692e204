"""What an unrolled plan says of each stage. All of it is read from the plan, so a saved one gives the same figures."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memplan.model.graph import Task
from memplan.model.plans import Plan, Verdict
from memplan.solve.bounds import depth
from memplan.training.pipeline.schedules import BACKWARD, FORWARD, WEIGHTS, Slot
from memplan.util.bulk import ints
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

    @property
    def bubble(self) -> float:
        """The share of that time in which the average device is idle."""
        whole = self.time * len(self.stages)
        return max(whole - sum(stage.busy for stage in self.stages), 0.0) / whole if whole else 0.0


def figures_of(plan: Plan, verdict: Verdict) -> PipelinePlan | None:
    """None unless `memplan pipeline` made the plan."""
    records = [entry for entry in plan.passes if isinstance(entry, Mapping) and entry.get("pass") == PASS_NAME]
    ends = simulated_ends(plan) if records else []
    slots = _slots(plan.graph.tasks, ends) if records else {}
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
    waits = defaultdict(list)
    for ctrl in plan.ctrl_registers:
        waits[ctrl.target].append(ctrl.source)
    written: dict[str, float] = {}
    ends: dict[str, float] = {}
    for task in plan.graph.tasks:
        start = 0.0
        for times, names in ((written, task.reads + task.updates), (ends, task.after), (ends, waits.get(task.id, ()))):
            for name in names:
                if (time := times.get(name, 0.0)) > start:
                    start = time
        ends[task.id] = end = start + (task.cost or 0.0)
        for name in task.writes + task.updates:
            written[name] = end
    return list(ends.values())


def _slots(tasks: Sequence[Task], ends: Sequence[float]) -> dict[int, list[TimedSlot]]:
    """By device. Transfers and feeds count only if they take time."""
    slots = defaultdict(list)
    for task, end in zip(tasks, ends, strict=True):
        if task.attrs and (task.cost or task.role in ("forward", "backward")):
            kind, batch, chunk = task.attrs.get("pass"), task.attrs.get("microbatch"), task.attrs.get("chunk", 0)
            if kind in (FORWARD, BACKWARD, WEIGHTS) and isinstance(batch, int) and isinstance(chunk, int):
                slots[task.chain_id].append(TimedSlot(Slot(kind, batch, chunk), end - (task.cost or 0.0), end))
    return slots


def in_flight(slots: Sequence[TimedSlot]) -> int:
    first: dict[tuple[int, int], int] = {}
    stop: dict[tuple[int, int], int] = {}
    for index, (slot, _, _) in enumerate(slots):
        first.setdefault((slot.microbatch, slot.chunk), index)
        stop[slot.microbatch, slot.chunk] = index + 1
    return depth(ints(list(first.values())), ints(list(stop.values())))


def _stages(plan: Plan, verdict: Verdict, slots: Mapping[int, Sequence[TimedSlot]]) -> Iterator[Stage]:
    graph = plan.graph
    sample = [task for task in reversed(graph.tasks) if not (task.attrs and task.attrs.get("microbatch"))]
    home = {name: task.chain_id for task in sample for name in task.writes + task.reads + task.updates}
    owners = {register.memory: home[register.id] for register in graph.registers if register.id in home}
    state: dict[tuple[str, object], int] = defaultdict(int)
    for register in graph.registers:
        if register.persistable and register.attrs:
            state[register.memory, str(register.attrs.get("holds"))] += round_up(register.bytes, graph.alignment)
    extra_costs: dict[int, float] = defaultdict(float)
    for task in graph.tasks:
        if task.attrs and isinstance(extra := task.attrs.get("extra_cost"), float | int):
            extra_costs[task.chain_id] += extra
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
