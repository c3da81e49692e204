"""A method's planned buffers: their alignment and padding, and the state that other methods may share."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memplan.formats.executorch.program import Method, Place
from memplan.util.units import round_up

_USUAL_ALIGNMENT, _LARGEST_ALIGNMENT = 16, 4096


@dataclass(frozen=True, kw_only=True)
class Buffer:
    """One planned buffer of one method. Each is a memory of the graph."""

    method: int
    memory_id: int
    bytes: int  # in the file
    padding: int  # to be left after the last tensor
    least_bytes: int  # the runtime checks the bounds of unused tensors too
    places: Mapping[str, Place]  # in the file, by register
    state: frozenset[str]
    is_fixed: bool  # something in it has to stay where it is

    @property
    def holds_only_state(self) -> bool:
        """Nothing can be gained in it, and its layout may be agreed with other methods or other files."""
        return self.state == self.places.keys()

    def size_for(self, arena_bytes: int) -> int:
        return (
            max(arena_bytes, self.bytes) if self.holds_only_state else max(arena_bytes + self.padding, self.least_bytes)
        )


def alignment_of(method: Method) -> int:
    """The file does not state it, but a planner puts a tensor at the rounded end of another."""
    places = {tensor.place for tensor in method.tensors().values() if tensor.place and tensor.bytes}
    common = math.gcd(_LARGEST_ALIGNMENT, *(place.offset for place in places))
    starts = {(place.memory_id, place.offset) for place in places} | set(enumerate(method.buffer_sizes))
    inside = [place for place in places if place.end <= method.buffer_sizes[place.memory_id]]
    units = [
        unit
        for unit in (1 << shift for shift in range(common.bit_length()))
        if all(round_up(place.end, unit) <= method.buffer_sizes[place.memory_id] for place in inside)
    ]

    def explained(unit: int) -> int:
        return len(starts & {(place.memory_id, round_up(place.end, unit)) for place in places})

    return max((unit for unit in units if unit >= _USUAL_ALIGNMENT), key=explained, default=units[-1])


class SharedState(NamedTuple):
    """Bytes of state that survive a run of another method, if a caller gives both methods the same buffer."""

    place: Place  # in the file
    offset: int  # to which it moves in all of them
    owners: list[str]  # the memories with state there
    sparing: list[str]  # those that reach over it, and leave it alone
    below: list[str]  # those that end before it, and spare it as long as they do not grow


def shared_state(buffers: Mapping[str, Buffer], alignment: int) -> Iterator[SharedState]:
    """Callers do share buffers, as ExecuTorch's Python runtime does. The state moves down as far as keeps that safe."""
    for memory_id in sorted({buffer.memory_id for buffer in buffers.values()}):
        alike = {name: buffer for name, buffer in buffers.items() if buffer.memory_id == memory_id}
        may_move, free = not any(buffer.is_fixed or buffer.holds_only_state for buffer in alike.values()), 0
        for place in _merged([buffer.places[name] for buffer in alike.values() for name in buffer.state]):
            users = {name: _registers_on(buffer, place) for name, buffer in alike.items()}
            owners = [name for name, buffer in alike.items() if users[name] & buffer.state]
            others = [name for name in alike if not users[name]]
            if len(owners) + len(others) < 2:
                continue
            sparing = [name for name in others if place.end <= alike[name].bytes]
            below = [name for name in others if name not in sparing]
            lowest = max([free, *(alike[name].bytes for name in below)])
            offset = min(round_up(lowest, alignment), place.offset) if may_move else place.offset
            yield SharedState(place, offset, owners, sparing, below)
            free = offset + place.bytes


def _registers_on(buffer: Buffer, place: Place) -> set[str]:
    return {name for name, other in buffer.places.items() if other.overlaps(place)}


def _merged(places: Sequence[Place]) -> list[Place]:
    merged: list[Place] = []
    for place in sorted(places):
        if merged and merged[-1].overlaps(place):
            merged[-1] = merged[-1]._replace(bytes=max(merged[-1].end, place.end) - merged[-1].offset)
        else:
            merged.append(place)
    return merged


def keeps_state_if_shared(buffers: Mapping[str, Buffer]) -> bool:
    """Whether, in the file, all state survives a run of another method that is given the same buffers."""
    return all(
        _spares(other, buffer.places[name])
        for buffer in buffers.values()
        for other in buffers.values()
        if other is not buffer and other.memory_id == buffer.memory_id
        for name in buffer.state
    )


def _spares(buffer: Buffer, state: Place) -> bool:
    """It has nothing there, or else that very state."""
    return all(name in buffer.state and buffer.places[name] == state for name in _registers_on(buffer, state))


def lost_sharing(buffers: Mapping[str, Buffer], offsets: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Each register of state, with a memory that shared or spared it in the file, and would not at these offsets."""
    for buffer in buffers.values():
        for memory, other in buffers.items():
            if other is buffer or other.memory_id != buffer.memory_id or not buffer.state:
                continue
            moved = {name: place._replace(offset=offsets[name]) for name, place in other.places.items()}
            for name in sorted(buffer.state):
                old, new = buffer.places[name], buffer.places[name]._replace(offset=offsets[name])
                before = _registers_on(other, old)
                # A verified plan puts nothing on a method's own state but that state's next value, or a copy of it.
                rivals = other.state if before else moved
                after = {one: moved[one] for one in rivals if moved[one].overlaps(new)}
                if _spares(other, old) and after != dict.fromkeys(before, new):
                    yield name, memory
