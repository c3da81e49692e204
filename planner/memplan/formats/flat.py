"""FlatBuffer tables, read with the bounds checks that the `flatbuffers` package leaves out."""

import struct
from dataclasses import dataclass

import numpy as np

from memplan.util.errors import InputError
from memplan.util.large_files import Content


class FlatFile:
    def __init__(self, data: Content) -> None:
        self.content, self.size = data, len(data)
        self._bytes_left = 8 * len(data) + (1 << 20)  # offsets may share a target, so a small file can read as huge

    @property
    def data(self) -> bytes:
        return self.content[:]

    def require(self, position: int, size: int) -> None:
        if position < 0 or position + size > self.size:
            raise InputError(
                f"the model is cut off or damaged: it refers to bytes {position:,} to {position + size:,}, "
                f"and has {self.size:,}"
            )

    def numbers(self, position: int, code: str, count: int = 1) -> tuple[int, ...]:
        size = count * struct.calcsize(f"<{code}")
        self.require(position, size)
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise InputError(
                f"the model is damaged: its tables refer to the same bytes over and over, as at {position:,}"
            )
        return struct.unpack(f"<{count}{code}", self.content[position : position + size])

    def follow(self, position: int) -> int:
        return position + self.numbers(position, "I")[0]

    def table(self, position: int) -> "FlatTable":
        vtable = position - self.numbers(position, "i")[0]
        slots = max(self.numbers(vtable, "H")[0] // 2 - 2, 0)
        return FlatTable(self, position, self.numbers(vtable + 4, "H", slots))

    def root(self) -> "FlatTable":
        return self.table(self.follow(0))


@dataclass(frozen=True, slots=True)
class FlatTable:
    file: FlatFile
    position: int
    fields: tuple[int, ...]  # by slot: how far into the table each lies, or 0 if it is absent

    def place(self, slot: int) -> int | None:
        return self.position + self.fields[slot] if slot < len(self.fields) and self.fields[slot] else None

    def number(self, slot: int, code: str) -> int:
        place = self.place(slot)
        return 0 if place is None else self.file.numbers(place, code)[0]

    def child(self, slot: int) -> "FlatTable | None":
        place = self.place(slot)
        return None if place is None else self.file.table(self.file.follow(place))

    def vector(self, slot: int, item_size: int = 1) -> range:
        """Where its items lie."""
        if (place := self.place(slot)) is None:
            return range(0)
        start = self.file.follow(place) + 4
        size = self.file.numbers(start - 4, "I")[0] * item_size
        self.file.require(start, size)
        return range(start, start + size, item_size)

    def ints(self, slot: int) -> tuple[int, ...]:
        items = self.vector(slot, 4)
        return self.file.numbers(items.start, "i", len(items))

    def array(self, slot: int, dtype: str) -> np.ndarray:
        items = self.vector(slot, np.dtype(dtype).itemsize)
        return np.frombuffer(self.file.data, dtype, len(items), items.start)

    def text(self, slot: int) -> str:
        items = self.vector(slot)
        return bytes(self.file.numbers(items.start, "B", len(items))).decode(errors="replace")

    def children(self, slot: int) -> list["FlatTable"]:
        return [self.file.table(self.file.follow(place)) for place in self.vector(slot, 4)]
