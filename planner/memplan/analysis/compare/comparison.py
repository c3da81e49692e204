"""Two plans side by side, and the cause of each arena that grew."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from memplan.analysis.compare.changes import BufferChange, Change, find_changes
from memplan.analysis.compare.footprint import Buffer, Footprint, footprint_of
from memplan.analysis.compare.matching import Matching, find_matchings
from memplan.analysis.compare.names import ShownNames
from memplan.lifetimes.index import START
from memplan.model.plans import Plan
from memplan.util.activity import activity
from memplan.util.bulk import paused_gc

LiveBytes = Mapping[Buffer, int]  # the bytes that each has in use

_GROWING = ("added", "longer", "unshared")


class KeptAlive(NamedTuple):
    """A register that is live at the new peak because of one reader, such as the end of a skip connection."""

    register: str
    reader: str  # its layer
    is_new_reader: bool  # or else it read the register before too, but sooner


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryChange:
    memory: str
    old_bytes: int
    new_bytes: int
    old_live_bytes: int  # at the peak
    new_live_bytes: int
    runtime_delta: int  # the part of `delta` that the runtime needs above the highest register
    # Only for an arena that grew:
    layers: tuple[str, ...] = ()  # where the growth starts, the most costly first
    new_at_peak: tuple[Change, ...] = ()  # live at the new peak, and not so, or smaller, at the old one
    kept_alive: tuple[KeptAlive, ...] = ()

    @property
    def delta(self) -> int:
        return self.new_bytes - self.old_bytes

    @property
    def packing_delta(self) -> int:
        """The part of `delta` that is in holes, and not in live registers."""
        return self.delta - self.runtime_delta - (self.new_live_bytes - self.old_live_bytes)


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """What `memplan.diff` returns."""

    old: Plan
    new: Plan
    memories: tuple[MemoryChange, ...]  # all of both plans, the largest growth first
    changes: tuple[Change, ...]  # one for each register that differs, the largest first
    _old_names: ShownNames = field(compare=False, repr=False)
    _new_names: ShownNames = field(compare=False, repr=False)

    @property
    def delta(self) -> int:
        return sum(memory.delta for memory in self.memories)

    @property
    def same(self) -> bool:
        return not self.changes and not any(memory.delta for memory in self.memories)


def compare_plans(old: Plan, new: Plan) -> Comparison:
    """Registers are matched by name and by their place in the graph, so ids may differ. Neither plan is verified."""
    with paused_gc(), activity("comparing"):
        before, after = footprint_of(old), footprint_of(new)
        matching, changes = _fewest_changes(before, after)
        causes = _GrowthCauses(before, after, matching, changes)
        memories = [causes.of_memory(name, before, after) for name in sorted({*old.memories, *new.memories})]
    return Comparison(
        old=old,
        new=new,
        memories=tuple(sorted(memories, key=lambda memory: -memory.delta)),
        changes=tuple(change.as_change() for change in changes),
        _old_names=ShownNames(before),
        _new_names=ShownNames(after),
    )


def _fewest_changes(old: Footprint, new: Footprint) -> tuple[Matching, list[BufferChange]]:
    tried = []
    for matching in find_matchings(old, new):
        tried.append((matching, find_changes(old, new, matching)))
        if not tried[-1][1]:
            break
    return min(tried, key=lambda found: len(found[1]))


class _GrowthCauses:
    def __init__(self, old: Footprint, new: Footprint, matching: Matching, changes: list[BufferChange]) -> None:
        self.steps, self.old_steps, self.matches = new.steps, matching.steps, matching.buffers
        self.overwritten = {buffer.overwrites for buffer in old.buffers}
        self.changes = {change.new: change for change in changes if change.new}
        # A wider layer widens the results of those behind it, so growth is traced back to where it starts.
        self.starts: dict[Buffer, Buffer] = {}
        grown = [change.buffer for change in changes if change.delta > 0]
        for buffer in sorted(grown, key=lambda buffer: buffer.first):
            sources = [] if buffer.first == START else new.steps[buffer.first].reads
            source = max(filter(self.starts.__contains__, sources), key=self._growth, default=None)
            self.starts[buffer] = self.starts[source] if source else buffer

    def _growth(self, buffer: Buffer) -> int:
        change = self.changes.get(buffer)
        return 0 if change is None else buffer.bytes if change.kind in _GROWING else max(change.delta, 0)

    def _new_readers(self, buffer: Buffer) -> list[int]:
        before = set(self.matches[buffer].users)
        return [user for user in buffer.users if user != buffer.first and self.old_steps.get(user) not in before]

    def _kept_alive(self, live: LiveBytes) -> dict[Buffer, KeptAlive]:
        """The old peak may hold such a register too, at an earlier task, so the two peaks alone do not show it."""
        peak_steps = {b.chain: b.first for b in sorted(live, key=lambda buffer: buffer.first) if b.shared}
        found = {}
        for buffer in live:
            change = self.changes.get(buffer)
            if change is None or (old := change.old) is None:
                continue
            if change.kind != "longer" and not (old.shared and not buffer.shared):
                continue
            if readers := self._new_readers(buffer):
                end = max(set(buffer.users).difference(readers), default=START)
                is_needed_anyway = end - (old.register.id in self.overwritten) >= peak_steps.get(buffer.chain, START)
                if not (is_needed_anyway and buffer.shared and not buffer.kept):
                    found[buffer] = KeptAlive(buffer.name, self._layer(readers[-1]), True)
            elif buffer.shared and not buffer.kept and self._was_dead(old, peak_steps[buffer.chain]):
                found[buffer] = KeptAlive(buffer.name, self._layer(buffer.last), False)
        return found

    def _was_dead(self, old: Buffer, step: int) -> bool:
        return old.last < self.old_steps.get(step, START)

    def _layer(self, step: int) -> str:
        return self.steps[step].task.layer or self.steps[step].name

    def _layers(self, grown: list[Buffer], kept: Mapping[Buffer, KeptAlive]) -> tuple[str, ...]:
        """A result that can no longer overwrite its operand is blamed on what keeps that operand alive."""
        readers = {self.matches[buffer].register.id: one.reader for buffer, one in kept.items()}
        layers: Counter[str] = Counter()
        for buffer in filter(self._growth, grown):
            layer = kept[buffer].reader if buffer in kept else self.starts.get(buffer, buffer).layer
            if buffer not in kept and self.changes[buffer].kind == "unshared":
                layer = readers.get(self.matches[buffer].overwrites or "", layer)
            layers[layer] += self._growth(buffer)
        return tuple(layer for layer, _ in layers.most_common())

    def of_memory(self, name: str, old: Footprint, new: Footprint) -> MemoryChange:
        old_bytes, new_bytes = old.plan.needed_bytes.get(name, 0), new.plan.needed_bytes.get(name, 0)
        old_live, new_live = old.live_at_peak(name), new.live_at_peak(name)
        top_delta = new.timeline.highest_address(name) - old.timeline.highest_address(name)
        grown: list[Buffer] = []
        kept: dict[Buffer, KeptAlive] = {}
        if new_bytes > old_bytes and (rise := sum(new_live.values()) - sum(old_live.values())) > 0:
            kept = self._kept_alive(new_live)
            grown = [b for b, size in new_live.items() if b in kept or size > old_live.get(self.matches.get(b, b), 0)]
            if sum(buffer.bytes for buffer in kept) >= rise:
                grown = list(filter(self._growth, grown))  # the others are there only because the peak has moved
            grown.sort(key=lambda buffer: (-self._growth(buffer), -buffer.bytes, buffer.first))
        return MemoryChange(
            memory=name,
            old_bytes=old_bytes,
            new_bytes=new_bytes,
            old_live_bytes=sum(old_live.values()),
            new_live_bytes=sum(new_live.values()),
            runtime_delta=new_bytes - old_bytes - top_delta if new.plan.runtime.may_add_bytes else 0,
            layers=self._layers(grown, kept),
            new_at_peak=tuple(
                (self.changes.get(b) or BufferChange("unchanged", self.matches[b], b, b)).as_change() for b in grown
            ),
            kept_alive=tuple(kept[buffer] for buffer in grown if buffer in kept),
        )
