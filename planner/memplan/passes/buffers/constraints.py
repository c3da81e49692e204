"""Constraints for the model of copies: from slow cycles, from packed plans, and from a first guess."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import accumulate

from memplan.lifetimes.storages import Storage
from memplan.model.plans import Plan
from memplan.passes.buffers.copy_model import CycleConstraint, PackedMemory, Sharing
from memplan.passes.buffers.cycles import Cycle, MarkedEdge, lag
from memplan.passes.buffers.marked_graph import Copies, MarkedGraph


def constraint_of(marked: MarkedGraph, cycle: Cycle, exists_if: Sharing = frozenset()) -> CycleConstraint:
    choices = tuple(sorted(wait.choice for wait in cycle if wait.choice is not None))
    return CycleConstraint(marked.cycles.cost(cycle), sum(wait.lag for wait in cycle), choices, exists_if)


def shortest_cycle_constraints(marked: MarkedGraph) -> Iterator[CycleConstraint]:
    """A writer and one user: the cycles that nearly always matter."""
    forward = {(wait.source, wait.target): wait for wait in marked.waits if wait.choice is None and not wait.lag}
    for wait in marked.waits:
        if wait.choice is not None and (there := forward.get((wait.target, wait.source))):
            yield constraint_of(marked, [there, wait])


def add_copies_greedily(
    marked: MarkedGraph, copies: Copies, time: Fraction, work: float
) -> tuple[Copies, list[CycleConstraint]]:
    """The cycles that are too slow, and greedily more copies for them, until none is left or the work is done."""
    counts, constraints, end = list(copies), [], marked.cycles.work + work
    while found := marked.cycles.slower_than(time, marked.waits, counts):
        for cycle in found:
            constraints.append(constraint := constraint_of(marked, cycle))
            missing = math.ceil(constraint.cost / time) - sum(lag(wait, counts) for wait in cycle)
            for index in sorted(constraint.choices, key=lambda index: marked.choices[index].storage.size):
                added = min(missing, marked.choices[index].most - counts[index])
                counts[index] += added
                missing -= added
        if marked.cycles.work > end:
            break
    return tuple(counts), constraints


def sharing_in(marked: MarkedGraph, copies: Copies) -> Sharing:
    """This alone decides how a plan is packed."""
    return frozenset((i, copies[i] == 1) for i, choice in enumerate(marked.choices) if choice.storage.may_share)


def packed_memories(marked: MarkedGraph, copies: Copies, plan: Plan) -> list[PackedMemory]:
    rest = {name: memory.bytes for name, memory in plan.memories.items()}
    for choice, count in zip(marked.choices, copies, strict=True):
        if count > 1 or not choice.storage.may_share:
            rest[choice.storage.register.memory] -= count * choice.storage.size
    sharing = sharing_in(marked, copies)
    return [PackedMemory(name, size, sharing) for name, size in rest.items()]


def ctrl_cycles(marked: MarkedGraph, copies: Copies, plan: Plan, time: Fraction, work: float) -> Iterator[Cycle]:
    """Slow cycles of the plan, no two through the same ctrl register."""
    waits, end = marked.waits_in(plan), marked.cycles.work + work
    while found := marked.cycles.slower_than(time, waits, copies):
        yield from found
        seen = {wait for cycle in found for wait in cycle if wait.is_ctrl}
        if not seen or marked.cycles.work > end:
            return
        waits = [wait for wait in waits if wait not in seen]


class GuardedRegisters:
    """The registers whose common bytes a ctrl register protects. Parting them may only move the wait elsewhere."""

    def __init__(self, marked: MarkedGraph, copies: Copies, plan: Plan) -> None:
        self.choice_of, self.plan = marked.choice_of, plan
        self.used: dict[int, list[Storage]] = defaultdict(list)
        for storage in marked.storage_map.storages:
            if storage.may_share and (storage not in self.choice_of or copies[self.choice_of[storage]] == 1):
                for user in storage.users:
                    self.used[user].append(storage)

    def sharing_behind(self, cycle: Sequence[MarkedEdge]) -> Sharing:
        storages = (storage for wait in cycle if wait.is_ctrl for pair in self._pairs(wait) for storage in pair)
        return frozenset((self.choice_of[storage], True) for storage in storages if storage in self.choice_of)

    def _pairs(self, wait: MarkedEdge) -> Iterator[tuple[Storage, Storage]]:
        for new in self.used[wait.target]:
            if new.writer == wait.target:
                yield from ((old, new) for old in self.used[wait.source] if self._meet(old, new))

    def _meet(self, one: Storage, other: Storage) -> bool:
        here, there = (self.plan.placements[storage.register.id].offset for storage in (one, other))
        return one.register.memory == other.register.memory and -one.size < here - there < other.size


def outside_windows(marked: MarkedGraph, time: Fraction) -> set[int]:
    """The choices outside each region's best window: the stretch of `time` in which the most bytes live and die.

    It is a first guess at which registers must stop sharing. Shared bytes are guarded from their first writer to their
    last user, so that stretch has to run within one iteration.
    """
    regions: dict[tuple[str, int], dict[int, tuple[Fraction, Fraction]]] = defaultdict(dict)
    outside = set()
    for index, (storage, *_) in enumerate(marked.choices):
        if storage.may_share:
            outside.add(index)
            earliest, latest = marked.elapsed[storage.users[-1] + 1] - time, marked.elapsed[storage.users[0]]
            if earliest <= latest:  # the starts of the windows that hold it
                regions[storage.register.memory, storage.region][index] = earliest, latest
    for starts in regions.values():
        events = sorted(
            (start, is_end, marked.choices[index].storage.size)
            for index, bounds in starts.items()
            for is_end, start in enumerate(bounds)
        )
        held = list(accumulate(-size if is_end else size for _, is_end, size in events))
        best = events[held.index(max(held))][0]
        outside -= {index for index, (earliest, latest) in starts.items() if earliest <= best <= latest}
    return outside
