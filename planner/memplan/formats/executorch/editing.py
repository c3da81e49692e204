"""Changes to a .pte file. Nothing in the FlatBuffer moves, so the data in it keeps its alignment."""

import math
import struct
from collections import Counter
from collections.abc import Sequence

from memplan.formats.executorch.parsing import HEADER_SIZES, ChainSlot, MethodSlot
from memplan.formats.executorch.program import Method, Place, Program
from memplan.formats.flat import FlatFile
from memplan.util.errors import OutputError
from memplan.util.large_files import LargeFile, Span, Spliced, whole
from memplan.util.units import round_up

_LARGEST_PAGE = 1 << 16
_LARGEST_FLATBUFFER = 2**31 - 1
_NEAR = 4096  # changes that are closer than this are written as one span
_ALLOCATION_VTABLE = struct.pack("<5H2x", 10, 16, 4, 8, 12)


class Editor:
    def __init__(self, content: bytes | LargeFile, program: Program) -> None:
        self.content, self.program, self.file = content, program, FlatFile(content)
        self.changes: dict[int, bytes] = {}  # by position
        self.added = bytearray()  # after the FlatBuffer
        pointers = (tensor.allocation for method in program.methods for tensor in method.tensors().values())
        self.users = Counter(self.file.follow(pointer) for pointer in pointers if pointer)

    def move_tensor(self, pointer: int, place: Place) -> None:
        """A field that was 0 is absent from its table. Then the tensor gets a new table, at the end."""
        table = self.file.table(self.file.follow(pointer))
        numbers = (place.memory_id, place.offset & 0xFFFFFFFF, place.offset >> 32)
        fields = [(table.place(slot), number) for slot, number in enumerate(numbers)]
        if self.users[table.position] == 1 and all(position or not number for position, number in fields):
            self.changes |= {position: struct.pack("<I", number) for position, number in fields if position}
            return
        vtable = round_up(self.program.size, 4)
        self.added += b"" if self.added else bytes(vtable - self.program.size) + _ALLOCATION_VTABLE
        if (position := self.program.size + len(self.added)) + 16 > _LARGEST_FLATBUFFER:
            raise OutputError("the program would pass the 2 GiB that a FlatBuffer can hold")
        self.added += struct.pack("<i3I", position - vtable, *numbers)
        self._point(pointer, position)

    def resize_buffer(self, method: Method, memory_id: int, size: int) -> None:
        self.changes[method.table.vector(MethodSlot.BUFFER_SIZES, 8)[memory_id]] = struct.pack("<q", size)

    def reorder(self, method: Method, order: Sequence[int]) -> None:
        """`order` has the instructions' old indices. Stack traces go with them, if there is one for each."""
        for slot in (ChainSlot.INSTRUCTIONS, ChainSlot.STACK_TRACES):
            if len(pointers := method.chain.vector(slot, 4)) == len(order):
                for pointer, old in zip(pointers, order, strict=True):
                    self._point(pointer, self.file.follow(pointers[old]))

    def _point(self, pointer: int, target: int) -> None:
        if target <= pointer:
            raise OutputError(f"the program is damaged: its tables overlap at byte {pointer:,}")
        self.changes[pointer] = struct.pack("<I", target - pointer)

    def finish(self) -> Spliced:
        size, start = self.program.size, self.program.segments_start
        new_size, shift = size + len(self.added), 0
        if start:  # the segments move, if they must, by as much as keeps them aligned
            shift = round_up(max(new_size - start, 0), math.gcd(start, _LARGEST_PAGE))
        if self.program.has_header:
            self.changes[HEADER_SIZES] = struct.pack("<2Q", new_size, start + shift)
        if max((position + len(data) for position, data in self.changes.items()), default=0) > size:
            raise OutputError("the program is damaged: it has tables past the end that its header states")
        middle = bytes(self.added).ljust(start + shift - size if start else 0, b"\0")
        rest = Span(self.content, start or size, len(self.content))
        return Spliced([*self._changed_spans(size), whole(middle), rest])

    def _changed_spans(self, size: int) -> list[Span]:
        runs: list[tuple[int, bytearray]] = []
        for position, data in sorted(self.changes.items()):
            if not runs or position > runs[-1][0] + len(runs[-1][1]) + _NEAR:
                runs.append((position, bytearray()))
            start, run = runs[-1]
            run += self.content[start + len(run) : position]
            run[position - start : position - start + len(data)] = data
        spans, done = [], 0
        for start, run in runs:
            spans += [Span(self.content, done, start), whole(bytes(run))]
            done = start + len(run)
        return [*spans, Span(self.content, done, size)]
