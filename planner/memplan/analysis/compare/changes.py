"""How each register differs between two plans."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from memplan.analysis.compare.footprint import Buffer, Footprint
from memplan.analysis.compare.matching import Matching
from memplan.analysis.compare.names import ShownNames
from memplan.util.errors import counted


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

    def as_change(self) -> Change:
        old, new = (buffer.bytes if buffer else 0 for buffer in (self.old, self.new))
        buffer = self.buffer
        return Change(self.kind, buffer.name, buffer.layer, buffer.register.memory, old, new, self.detail)


def find_changes(old: Footprint, new: Footprint, matching: Matching) -> list[BufferChange]:
    """The largest change in size comes first, and of equal ones the earliest, which the others follow from."""
    matched = set(matching.buffers.values())
    changes = [BufferChange("removed", buffer, None, buffer) for buffer in old.buffers if buffer not in matched]
    old_steps, new_steps = (
        _CommonSteps(old, {step: own for own, step in matching.steps.items()}),
        _CommonSteps(new, matching.steps),
    )
    for buffer in new.buffers:
        if (before := matching.buffers.get(buffer)) is None:
            changes.append(BufferChange("added", None, buffer, buffer, _shape_text(buffer)))
        elif difference := _difference(before, buffer, old_steps, new_steps):
            kind, detail = difference
            changes.append(BufferChange(kind, before, buffer, buffer, detail))
    return sorted(changes, key=lambda c: (-abs(c.delta), -c.delta, 0 if c.delta else -c.buffer.bytes, c.buffer.first))


class _CommonSteps:
    """Measures a lifetime in the tasks that both plans have, so that a new layer lengthens no other lifetime."""

    def __init__(self, footprint: Footprint, common: Mapping[int, int]) -> None:
        """`common` maps those tasks to their counterparts in the other plan."""
        self.names, self.common = ShownNames(footprint), common
        self.by_chain: dict[int, list[int]] = defaultdict(list)
        for step in sorted(common):
            self.by_chain[footprint.steps[step].task.chain_id].append(step)

    def length(self, buffer: Buffer) -> int:
        steps = self.by_chain[buffer.chain]
        return bisect_right(steps, buffer.last) - bisect_left(steps, buffer.first)

    def ends_in_common(self, buffer: Buffer) -> bool:
        return buffer.kept or buffer.last in self.common

    def ends(self, buffer: Buffer) -> tuple[str, str]:
        return self.names.moment(buffer.first), self.names.moment(buffer.last)


def _difference(old: Buffer, new: Buffer, old_steps: _CommonSteps, new_steps: _CommonSteps) -> tuple[str, str] | None:
    """The kind and the detail of the most telling one."""
    if old.bytes != new.bytes:
        forms = _shape_text(old), _shape_text(new)
        return "resized", " -> ".join(forms) if all(forms) and len(set(forms)) > 1 else ""
    if old.shared != new.shared:
        return ("shared", "") if new.shared else ("unshared", "has bytes of its own")
    if new.shared and (longer := _lifetime_change(old, new, old_steps, new_steps)):
        return "longer" if longer > 0 else "shorter", _describe_lifetimes(old, new, old_steps, new_steps, longer)
    if (old.overwrites is None) != (new.overwrites is None):
        return ("unshared", "no longer in place") if new.overwrites is None else ("shared", "now in place")
    if old.overlapped_by and not new.overlapped_by:
        return "unshared", "no longer overlapped by a result"
    if new.overlapped_by and not old.overlapped_by:
        return "shared", "now overlapped by a result"
    if old.is_part != new.is_part:
        return ("shared", "now lies inside another") if new.is_part else ("unshared", "no longer lies inside another")
    return None


def _lifetime_change(old: Buffer, new: Buffer, old_steps: _CommonSteps, new_steps: _CommonSteps) -> int:
    if old.kept != new.kept:
        return new.kept - old.kept
    longer = new_steps.length(new) - old_steps.length(old)
    # A layer put in behind a register takes over from its last reader, which is no shortening; nor the reverse.
    correction = old_steps.ends_in_common(old) - new_steps.ends_in_common(new)
    return longer + correction


def _describe_lifetimes(old: Buffer, new: Buffer, old_steps: _CommonSteps, new_steps: _CommonSteps, longer: int) -> str:
    """Only what differs. After a reordering, that may be nothing but what runs between the two ends."""
    (old_first, old_last), (first, last) = old_steps.ends(old), new_steps.ends(new)
    tasks = counted(abs(longer), f"{'more' if longer > 0 else 'fewer'} {new_steps.names.nouns.task}")
    if (first, last) == (old_first, old_last):
        return f"{tasks} between {first} and {last}"
    # A task that is named by its number has another name once it has moved.
    is_same_first = first == old_first or new_steps.common.get(new.first) == old.first
    is_same_last = last == old_last or new_steps.common.get(new.last) == old.last
    if is_same_first and is_same_last:
        return f"live across {tasks}"
    if is_same_first:
        return f"now until {last}, was until {old_last}"
    if is_same_last:
        return f"now from {first}, was from {old_first}"
    return f"now from {first} to {last}, was from {old_first} to {old_last}"


def _shape_text(buffer: Buffer) -> str:
    register = buffer.register
    shape = "" if register.shape is None else "x".join(map(str, register.shape)) or "scalar"
    copies = f"in {register.register_num} copies" if register.register_num > 1 else ""
    return " ".join(part for part in (shape, register.dtype, copies) if part)
