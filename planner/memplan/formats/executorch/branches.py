"""Lowering for a check of the file's own offsets, which may rely on only one of two branches being taken.

A new plan keeps the results of both branches apart, so its graph needs none of this.
"""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from memplan.formats.executorch.kernels import Operand
from memplan.formats.executorch.lowering import MethodLowering
from memplan.formats.executorch.program import MOVE, Place
from memplan.model.graph import Register
from memplan.util.units import round_up

_JOINED = "joined"


def is_joined(register: Register) -> bool:
    """Whether it stands for the results of two branches."""
    return _JOINED in (register.attrs or ())


class StoredLowering(MethodLowering):
    def _arrive(self) -> None:
        if self._at in self.roles.branches:
            self._join(self.roles.branches[self._at])
        for end, start in self.roles.branches.items():
            if self.method.instructions[start].destination == self._at < end:
                self._start_second_branch(start, end)
        super()._arrive()

    def _join(self, start: int) -> None:
        """The results of two branches may share bytes. From here on, registers that cover them all stand for them."""
        moves = (one for one in self.method.instructions[start : self._at] if one.kind == MOVE)
        moved = sorted({move.arguments[1] for move in moves if move.arguments[1] in self._sources})
        spans = {
            name: place
            for index in moved
            for name in self._sources[index]
            if (place := self.places.get(self.root(name))) and self._born[self.root(name)] > start
        }
        ends = ((place.memory_id, round_up(place.end, self.alignment)) for place in spans.values())
        pieces: dict[str, Place] = {}
        for (memory_id, begin), (_, end) in pairwise(sorted({*ends, *(place[:2] for place in spans.values())})):
            if covered := [place.end for place in spans.values() if place.overlaps(Place(memory_id, begin, 1))]:
                piece = Place(memory_id, begin, min(end, max(covered)) - begin)
                pieces[self._declare_joined(f"join#{self._at}:{len(pieces)}", piece)] = piece
        for index in moved:
            own = [spans[name] for name in self._sources[index] if name in spans]
            covering = (name for name, piece in pieces.items() if any(map(piece.overlaps, own)))
            self._sources[index] = (*(name for name in self._sources[index] if name not in spans), *covering)
        self._add_barrier("join", writes=list(pieces))

    def _start_second_branch(self, start: int, end: int) -> None:
        """The first branch may overwrite an earlier result that only the second needs, so that is born again here."""
        if any(first <= start <= last for last, first in self.roles.loops.items()):
            return
        needed, kept = set(), set()
        for index in self.roles.pointers & self._sources.keys():
            for name in self._sources[index]:
                if self._last_use[index] >= end or self.root(name) != name:
                    kept.add(self.root(name))
                elif self._last_use[index] >= self._at and is_joined(self.builder.registers[name]):
                    needed.add(name)
        old = sorted(name for name in needed - kept if self._born[name] <= start)
        new = {name: self._declare_joined(f"else#{self._at}:{n}", self.places[name]) for n, name in enumerate(old)}
        if not new:
            return
        for index in self.roles.pointers & self._sources.keys():
            self._sources[index] = tuple(new.get(name, name) for name in self._sources[index])
        tasks, jump = self.builder.tasks, self._first_task[start] + (start in self.roles.destinations)
        tasks[jump] = replace(tasks[jump], reads=tuple(dict.fromkeys([*tasks[jump].reads, *old])))
        self._add_barrier("else", writes=list(new.values()))

    @cached_property
    def _last_use(self) -> dict[int, int]:
        """By value: an instruction, or one past the last for an output."""
        uses = [*(instruction.arguments for instruction in self.method.instructions), self.method.outputs]
        return {index: at for at, arguments in enumerate(uses) for index in self.method.flattened(arguments)}

    def _declare_joined(self, label: str, place: Place) -> str:
        name, memory = self.prefix + label, self.memories[place.memory_id]
        self.builder.registers[name] = Register(id=name, bytes=place.bytes, memory=memory, attrs={_JOINED: True})
        self.places[name], self._born[name] = place, self._at
        return name

    def _operand(self, index: int) -> Operand:
        """A kernel may run in place on the result of two branches, if both leave it on the same bytes."""
        operand, sources = super()._operand(index), self._sources.get(index, ())
        source = self.builder.registers[sources[0]] if len(sources) == 1 else None
        is_whole = source and is_joined(source) and source.bytes == self.tensors[index].bytes
        return operand._replace(register=sources[0]) if is_whole else operand
