"""What slow cycles and packed plans teach the model."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from memplan.lifetimes.storages import Storage
from memplan.model.plans import Plan
from memplan.passes.buffers.copy_model import CycleConstraint, PackedMemory, Sharing
from memplan.passes.buffers.cycles import Cycle, MarkedEdge, lag
from memplan.passes.buffers.marked_graph import Copies, MarkedGraph


def constraint_of(pipeline: MarkedGraph, cycle: Cycle, exists_if: Sharing = frozenset()) -> CycleConstraint:
    choices = tuple(sorted(wait.choice for wait in cycle if wait.choice is not None))
    return CycleConstraint(pipeline.cycles.cost(cycle), sum(wait.lag for wait in cycle), choices, exists_if)


def shortest_cycle_constraints(pipeline: MarkedGraph) -> Iterator[CycleConstraint]:
    """A writer and one user: the cycles that nearly always matter."""
    forward = {(wait.source, wait.target): wait for wait in pipeline.waits if wait.choice is None and not wait.lag}
    for wait in pipeline.waits:
        if wait.choice is not None and (there := forward.get((wait.target, wait.source))):
            yield constraint_of(pipeline, [there, wait])


def add_copies_greedily(
    pipeline: MarkedGraph, copies: Copies, time: Fraction, work: float
) -> tuple[Copies, list[CycleConstraint]]:
    """The cycles that are too slow, and greedily more copies for them, until none is left or the work is done."""
    counts, cuts, end = list(copies), [], pipeline.cycles.work + work
    while found := pipeline.cycles.slower_than(time, pipeline.waits, counts):
        for cycle in found:
            cuts.append(cut := constraint_of(pipeline, cycle))
            missing = math.ceil(cut.cost / time) - sum(lag(wait, counts) for wait in cycle)
            for index in sorted(cut.choices, key=lambda index: pipeline.choices[index].storage.size):
                added = min(missing, pipeline.choices[index].most - counts[index])
                counts[index] += added
                missing -= added
        if pipeline.cycles.work > end:
            break
    return tuple(counts), cuts


def sharing_in(pipeline: MarkedGraph, copies: Copies) -> Sharing:
    """This alone decides how a plan is packed."""
    return frozenset((i, copies[i] == 1) for i, choice in enumerate(pipeline.choices) if choice.storage.may_share)


def packed_memories(pipeline: MarkedGraph, copies: Copies, plan: Plan) -> list[PackedMemory]:
    rest = {name: memory.bytes for name, memory in plan.memories.items()}
    for choice, count in zip(pipeline.choices, copies, strict=True):
        if count > 1 or not choice.storage.may_share:
            rest[choice.storage.register.memory] -= count * choice.storage.size
    sharing = sharing_in(pipeline, copies)
    return [PackedMemory(name, size, sharing) for name, size in rest.items()]


def ctrl_cycles(pipeline: MarkedGraph, copies: Copies, plan: Plan, time: Fraction, work: float) -> Iterator[Cycle]:
    """Slow cycles of the plan, no two through the same ctrl register."""
    waits, end = pipeline.waits_in(plan), pipeline.cycles.work + work
    while found := pipeline.cycles.slower_than(time, waits, copies):
        yield from found
        seen = {wait for cycle in found for wait in cycle if wait.is_ctrl}
        if not seen or pipeline.cycles.work > end:
            return
        waits = [wait for wait in waits if wait not in seen]


class GuardedRegisters:
    """The registers whose common bytes a ctrl register protects. Parting them may only move the wait elsewhere."""

    def __init__(self, pipeline: MarkedGraph, copies: Copies, plan: Plan) -> None:
        self.choice_of, self.plan = pipeline.choice_of, plan
        self.used: dict[int, list[Storage]] = defaultdict(list)
        for storage in pipeline.storage_map.storages:
            if storage.may_share and (storage not in self.choice_of or copies[self.choice_of[storage]] == 1):
                for user in storage.users:
                    self.used[user].append(storage)

    def of(self, cycle: Sequence[MarkedEdge]) -> Sharing:
        storages = (storage for wait in cycle if wait.is_ctrl for pair in self._pairs(wait) for storage in pair)
        return frozenset((self.choice_of[storage], True) for storage in storages if storage in self.choice_of)

    def _pairs(self, wait: MarkedEdge) -> Iterator[tuple[Storage, Storage]]:
        for new in self.used[wait.target]:
            if new.writer == wait.target:
                yield from ((old, new) for old in self.used[wait.source] if self._meet(old, new))

    def _meet(self, one: Storage, other: Storage) -> bool:
        here, there = (self.plan.placements[storage.register.id].offset for storage in (one, other))
        return one.register.memory == other.register.memory and -one.size < here - there < other.size
