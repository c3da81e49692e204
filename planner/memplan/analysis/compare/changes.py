"""How each register differs between two plans."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from memplan.analysis.compare.footprint import Buffer, Footprint
from memplan.analysis.compare.matching import Matching
from memplan.lifetimes.index import START


class Change(NamedTuple):
    """How one register differs between two plans."""

    kind: str  # added, removed, resized, longer, shorter, unshared or shared; at a peak it may be unchanged
    register: str  # its name, made unique
    layer: str
    memory: str
    old_bytes: int  # 0 if it was added
    new_bytes: int
    detail: str

    @property
    def delta(self) -> int:
        return self.new_bytes - self.old_bytes


@dataclass(frozen=True, slots=True)
class BufferChange:
    kind: str
    old: Buffer | None
    new: Buffer | None
    buffer: Buffer  # the new one, unless it was removed
    detail: str = ""

    @property
    def delta(self) -> int:
        return (self.new.bytes if self.new else 0) - (self.old.bytes if self.old else 0)

    def plain(self) -> Change:
        old, new = (buffer.bytes if buffer else 0 for buffer in (self.old, self.new))
        return Change(
            self.kind, self.buffer.name, self.buffer.layer, self.buffer.register.memory, old, new, self.detail
        )


def find_changes(old: Footprint, new: Footprint, matching: Matching) -> list[BufferChange]:
    """The largest change in size comes first, and of equal ones the earliest, which the others follow from."""
    matched = set(matching.buffers.values())
    changes = [BufferChange("removed", buffer, None, buffer) for buffer in old.buffers if buffer not in matched]
    old_clock, new_clock = _CommonSteps(old, set(matching.steps.values())), _CommonSteps(new, matching.steps)
    for buffer in new.buffers:
        if before := matching.buffers.get(buffer):
            changes += _differences(before, buffer, old_clock, new_clock)
        else:
            changes.append(BufferChange("added", None, buffer, buffer, _shape_text(buffer)))
    return sorted(changes, key=lambda c: (-abs(c.delta), -c.delta, 0 if c.delta else -c.buffer.bytes, c.buffer.first))


class _CommonSteps:
    """Measures a lifetime in the tasks that both plans have, so that a new layer does not age all that spans it."""

    def __init__(self, found: Footprint, common: Collection[int]) -> None:
        self.steps, self.common = found.steps, common
        self.by_chain: dict[int, list[int]] = defaultdict(list)
        for step in sorted(common):
            self.by_chain[found.steps[step].task.chain_id].append(step)

    def span(self, buffer: Buffer) -> int:
        steps = self.by_chain[buffer.chain]
        return bisect_right(steps, buffer.last) - bisect_left(steps, buffer.first)

    def ends_in_common(self, buffer: Buffer) -> bool:
        return buffer.kept or buffer.last in self.common

    def period(self, buffer: Buffer) -> str:
        first, last = ("the start" if s == START else self._name(s) for s in (buffer.first, buffer.last))
        return f"{first} to {last}"

    def _name(self, step: int) -> str:
        return self.steps[step].name if step < len(self.steps) else "the end"


def _differences(old: Buffer, new: Buffer, old_clock: _CommonSteps, new_clock: _CommonSteps) -> Iterator[BufferChange]:
    """At most one, the most telling."""
    if old.bytes != new.bytes:
        forms = _shape_text(old), _shape_text(new)
        yield BufferChange("resized", old, new, new, " -> ".join(forms) if all(forms) and len(set(forms)) > 1 else "")
    elif old.shared != new.shared:
        yield BufferChange(
            "shared" if new.shared else "unshared", old, new, new, "" if new.shared else "has bytes of its own"
        )
    elif new.shared and (longer := _lifetime_change(old, new, old_clock, new_clock)):
        detail = f"{new_clock.period(new)}; was {old_clock.period(old)}"
        yield BufferChange("longer" if longer > 0 else "shorter", old, new, new, detail)
    elif old.overwrites is not None and new.overwrites is None:
        yield BufferChange("unshared", old, new, new, "no longer in place")
    elif old.overwrites is None and new.overwrites is not None:
        yield BufferChange("shared", old, new, new, "now in place")
    elif old.overlapped_by and not new.overlapped_by:
        yield BufferChange("unshared", old, new, new, "no longer overlapped by a result")
    elif new.overlapped_by and not old.overlapped_by:
        yield BufferChange("shared", old, new, new, "now overlapped by a result")


def _lifetime_change(old: Buffer, new: Buffer, old_clock: _CommonSteps, new_clock: _CommonSteps) -> int:
    if old.kept != new.kept:
        return new.kept - old.kept
    longer = new_clock.span(new) - old_clock.span(old)
    # A layer put in behind a register takes over from its last reader, which is no shortening; nor the reverse.
    handed_on = old_clock.ends_in_common(old) - new_clock.ends_in_common(new)
    return longer + handed_on


def _shape_text(buffer: Buffer) -> str:
    register = buffer.register
    shape = "" if register.shape is None else "x".join(map(str, register.shape)) or "scalar"
    copies = f"in {register.register_num} copies" if register.register_num > 1 else ""
    return " ".join(part for part in (shape, register.dtype, copies) if part)
