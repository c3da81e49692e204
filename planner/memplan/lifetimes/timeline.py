"""A plan step by step: which bytes each register holds, at which steps, and why."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, product
from typing import NamedTuple

from memplan import _native
from memplan.lifetimes.overlap import covered_operands
from memplan.lifetimes.parts import CopiedBytes, Extent, count_once, needed_extents, usable_copies
from memplan.lifetimes.storages import Storage, StorageMap, gaps_in_steps, map_storages
from memplan.model.graph import Register, Task
from memplan.model.plans import Placement, Plan
from memplan.util.bulk import ints, paused_gc

# Why a register keeps its bytes after its last user. With all but the first three, it never shares them.
HOLD_REASONS = {
    "output": "an output, kept to the end",
    "kept input": "an input that is kept to the end",
    "other chain": "used in another chain, so its bytes are not reused",
    "state": "state, kept from one run to the next",
    "copies": "has a copy for each iteration in flight, so it is not shared",
    "boundary": "an input or output, so its bytes are not shared",
    "unshared": "not allowed to share its bytes",
}


class Rectangle(NamedTuple):
    """Steps and addresses, both half-open."""

    lower: int
    upper: int
    begin: int
    end: int


@dataclass(slots=True, eq=False)
class LiveRange:
    """A placed register, with its views. Steps are indices into `Timeline.steps`."""

    storage: Storage
    register: Register
    offset: int
    size: int  # rounded, and for all copies
    block: int  # its mem_shared_id
    chain: int | None  # None if it may not share
    writer: int | None
    users: list[int]  # rising, and without the writer
    lower: int
    upper: int  # an in-place result takes over at its own writer, so that no byte counts twice
    hold: str | None  # a key of HOLD_REASONS
    is_input: bool
    overwrites: str | None
    gaps: Sequence[Rectangle] = ()  # what it still uses while partly idle, or partly counted as another's
    views: list[Register] = field(default_factory=list)
    overlaps: dict[str, int] = field(default_factory=dict)  # operands that it lies partly over, and how many bytes
    part_of: dict[str, int] = field(
        default_factory=dict
    )  # registers that it lies in as a copy or its source, and where

    @property
    def padding(self) -> int:
        return self.size - self.register.bytes * self.register.register_num

    @property
    def last_use(self) -> int:
        return self.users[-1] if self.users else self.writer or 0

    def parts(self) -> Iterator[Rectangle]:
        now, end = self.lower, self.offset + self.size
        pieces = []
        for gap in self.gaps:
            pieces.append(Rectangle(now, min(gap.lower, self.upper), self.offset, end))
            pieces.append(gap._replace(lower=max(gap.lower, now), upper=min(gap.upper, self.upper)))
            now = max(now, gap.upper)
        pieces.append(Rectangle(now, self.upper, self.offset, end))
        return (part for part in pieces if part.lower < part.upper and part.begin < part.end)


@dataclass(frozen=True, eq=False)
class Timeline:
    plan: Plan
    storage_map: StorageMap
    steps: Sequence[Task | None]  # None is the start, at which only inputs and state are live
    memories: Mapping[str, Sequence[LiveRange]]
    spans: Mapping[str, LiveRange]  # by register; a view gives its base's
    copies: Sequence[CopiedBytes] = ()  # those that the placement could rely on, if it relies on any

    @property
    def first_task(self) -> int:
        """The step of the first task."""
        return len(self.steps) - len(self.plan.graph.tasks)

    def arena_bytes(self, memory: str) -> int:
        """What the plan states, unless it is damaged and its registers reach further."""
        stated = self.plan.memories[memory].bytes if memory in self.plan.memories else 0
        return max(stated, self.highest_address(memory))

    def highest_address(self, memory: str) -> int:
        return max((span.offset + span.size for span in self.memories.get(memory, ()) if span.size), default=0)


def timeline_of(plan: Plan) -> Timeline:
    graph = plan.graph
    with paused_gc():
        storage_map = map_storages(graph, plan.options.keep_inputs, plan.options.across_chains)
        steps: list[Task | None] = [None] if graph.inputs or not graph.tasks else []
        steps += graph.tasks
        spans = {
            storage.register.id: _live_range(storage, plan.placements[storage.register.id], plan, len(steps))
            for storage in storage_map.storages
            if storage.register.id in plan.placements and not storage.register.external
        }
        memories: dict[str, list[LiveRange]] = defaultdict(list, {name: [] for name in plan.memories})
        for span in spans.values():
            memories[span.register.memory].append(span)
        _add_views(storage_map, spans)
        if plan.options.mode == "offsets":
            _add_gaps(storage_map, spans, len(steps) - len(graph.tasks))
        _add_overlaps(plan, storage_map, spans)
        for members in memories.values():
            _end_overwritten(members, spans)
        copies = _add_parts(storage_map, spans, len(steps) - len(graph.tasks))
        for members in memories.values():
            _release_reused(members)
    return Timeline(plan, storage_map, steps, dict(memories), spans, copies)


def _live_range(storage: Storage, placement: Placement, plan: Plan, steps: int) -> LiveRange:
    shift = steps - len(plan.graph.tasks)
    writer = None if storage.writer is None else storage.writer + shift
    hold = _hold_reason(storage, storage.is_input and plan.options.keep_inputs)
    return LiveRange(
        storage=storage,
        register=storage.register,
        offset=placement.offset,
        size=storage.size * storage.register.register_num,
        block=placement.mem_shared_id,
        chain=storage.region if storage.may_share else None,
        writer=writer,
        users=[user + shift for user in storage.users if user != storage.writer],
        lower=(writer or 0) if storage.may_share or not hold else 0,
        upper=steps if hold else (storage.users[-1] + shift if storage.users else 0) + 1,
        hold=hold,
        is_input=storage.is_input,
        overwrites=placement.overwrites,
    )


def _hold_reason(storage: Storage, kept_input: bool) -> str | None:
    register = storage.register
    if not storage.size:
        return None
    if storage.may_share:
        if storage.outlives_graph:
            return "kept input" if kept_input else "output"
        return "other chain" if storage.lasting else None
    if register.persistable:
        return "state"
    if register.register_num > 1:
        return "copies"
    at_boundary = storage.is_input or storage.outlives_graph
    return "boundary" if at_boundary and register.enable_mem_sharing else "unshared"


def _add_views(storage_map: StorageMap, spans: dict[str, LiveRange]) -> None:
    for register in storage_map.graph.registers:
        if register.view_of is not None and (base := spans.get(storage_map.storage_of(register.id).register.id)):
            base.views.append(register)
            spans[register.id] = base


def _add_gaps(storage_map: StorageMap, spans: Mapping[str, LiveRange], shift: int) -> None:
    ranks = [task.order_in_graph for task in storage_map.graph.tasks]
    for storage in storage_map.storages:
        if storage.register.gaps and (span := spans.get(storage.register.id)):
            span.gaps = [
                Rectangle(gap.lower + shift, gap.upper + shift, span.offset + gap.begin, span.offset + gap.end)
                for gap in gaps_in_steps(storage_map.graph, storage, ranks)
            ]


def _add_overlaps(plan: Plan, storage_map: StorageMap, spans: Mapping[str, LiveRange]) -> None:
    """At the writer's step the common bytes count as the result's, as they do in place."""
    for covered in covered_operands(plan, storage_map).values():
        result, source = spans[covered.result.register.id], spans[covered.source.register.id]
        step, begin = source.last_use, source.offset + covered.bytes
        earlier = [gap._replace(upper=min(gap.upper, step)) for gap in source.gaps if gap.lower < step]
        source.gaps = [*earlier, Rectangle(step, step + 1, begin, source.offset + source.size)]
        source.upper, source.hold, result.lower = step + 1, None, step
        result.overlaps[source.register.id] = begin - max(result.offset, source.offset)


def _end_overwritten(members: Sequence[LiveRange], spans: Mapping[str, LiveRange]) -> None:
    for span in members:
        source = spans.get(span.overwrites) if span.overwrites is not None else None
        span.overwrites = source.register.id if source else None
        if source and span.writer is not None and source.last_use == span.writer:
            source.upper, source.hold, span.lower = span.writer, None, span.writer


def _add_parts(storage_map: StorageMap, spans: Mapping[str, LiveRange], shift: int) -> list[CopiedBytes]:
    """Only the offsets show whether a plan was made with parts. One that has no need of them is shown without."""
    copies = [c for c in usable_copies(storage_map) if c.result.register.id in spans and c.source.register.id in spans]
    if not copies or not _any_collides(spans, {s.register.id for copy in copies for s in (copy.result, copy.source)}):
        return []
    needed, ties = needed_extents(storage_map, copies), []
    for copy in copies:
        result, source = spans[copy.result.register.id], spans[copy.source.register.id]
        if source.offset == result.offset + copy.shift:
            part, whole = sorted((source, result), key=lambda span: span.register.bytes)
            part.part_of[whole.register.id] = part.offset - whole.offset
            ties.append((result, source))
    ties += [(span, spans[span.overwrites]) for span in spans.values() if span.overwrites is not None]
    for members in _tied_groups([spans[storage.register.id] for storage in needed], ties):
        _count_once(members, needed, shift, storage_map.graph.alignment)
    return copies


def _any_collides(spans: Mapping[str, LiveRange], names: set[str]) -> bool:
    by_memory = defaultdict(list)
    for span in dict.fromkeys(spans.values()):
        by_memory[span.register.memory].append(span)
    pairs = chain.from_iterable(map(_collisions, by_memory.values()))
    return any(one.register.id in names or other.register.id in names for one, other in pairs)


def _tied_groups(wanted: Sequence[LiveRange], ties: Sequence[tuple[LiveRange, LiveRange]]) -> list[list[LiveRange]]:
    """The wanted ones, with those together that a path of ties joins."""
    group_of: dict[LiveRange, list[LiveRange]] = {span: [span] for span in chain(wanted, *ties)}
    for pair in ties:
        small, large = sorted((group_of[span] for span in pair), key=len)
        if small is not large:
            large += small
            group_of.update(dict.fromkeys(small, large))
    groups = defaultdict(list)
    for span in wanted:
        groups[group_of[span][0]].append(span)
    return list(groups.values())


def _count_once(
    members: Sequence[LiveRange], needed: Mapping[Storage, Sequence[Extent]], shift: int, unit: int
) -> None:
    """Gives each span gaps for the bytes that it no longer needs, and for those that count as another's.

    Of two on just the same bytes the later gets them, as it does in place.
    """
    owners, extents = [], []
    for span in sorted(members, key=lambda span: -span.lower):
        for held, extent in product(span.parts(), needed[span.storage]):
            lower, upper, begin, end = extent.rounded(unit)
            lower, upper = max(lower + shift, held.lower), min(upper + shift, held.upper)
            if lower < upper:
                owners.append(span)
                extents.append(Extent(lower, upper, max(span.offset + begin, held.begin), span.offset + end))
    kept: dict[LiveRange, list[Rectangle]] = {span: [] for span in members}
    for index, piece in count_once(extents):
        own = kept[owners[index]]
        continues = own and own[-1].upper == piece.lower and own[-1][2:] == piece[2:]
        own.append(own.pop()._replace(upper=piece.upper) if continues else Rectangle(*piece))
    for span, pieces in kept.items():
        span.gaps = list(_gaps_around(span, pieces))


def _gaps_around(span: LiveRange, pieces: Sequence[Rectangle]) -> Iterator[Rectangle]:
    now = span.lower
    for piece in pieces:
        if now < piece.lower:
            yield Rectangle(now, piece.lower, span.offset, span.offset)
        if piece.end - piece.begin < span.size:
            yield piece
        now = piece.upper
    if now < span.upper:
        yield Rectangle(now, span.upper, span.offset, span.offset)


def _collisions(members: Sequence[LiveRange]) -> list[tuple[LiveRange, LiveRange]]:
    owners = [span for span in members if span.size and not span.gaps]
    boxes: list[tuple[int, ...]] = [(span.lower, span.upper, span.offset, span.offset + span.size) for span in owners]
    for span in (span for span in members if span.gaps):
        boxes += span.parts()
        owners += [span] * (len(boxes) - len(owners))
    if not boxes:
        return []
    lower, upper, begin, end = map(ints, zip(*boxes, strict=True))
    pairs = _native.collisions(lower, upper, begin, end, 64 * len(boxes))
    return [(owners[one], owners[other]) for one, other in pairs.tolist()]


def _release_reused(members: Sequence[LiveRange]) -> None:
    """A framework's placement may reuse bytes that our rules would hold. Then the placement is what counts."""
    if not any(span.hold for span in members):
        return
    for one, other in _collisions(members):
        for span, neighbour in ((one, other), (other, one)):
            if span.hold and (neighbour.writer or 0) > span.last_use:
                span.lower, span.upper, span.hold = span.writer or 0, span.last_use + 1, None
            elif span.hold and neighbour.last_use < (span.writer or 0):
                span.lower = span.writer or 0
