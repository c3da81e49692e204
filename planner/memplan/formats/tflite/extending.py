"""New tables in front of an old model. Every byte of the original stays, so weights keep their alignment.

Offsets in a FlatBuffer are relative and point forward, so a new root in front can use all the old tables.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence

import flatbuffers  # type: ignore[import-untyped, unused-ignore]

from memplan.formats.flat import FlatFile, FlatTable
from memplan.formats.tflite import IDENTIFIER
from memplan.formats.tflite.model import ALIGNMENT, PLAN_ENTRY, TARGET_ENTRY, Model, Root
from memplan.util.errors import OutputError

OUR_ENTRIES = (PLAN_ENTRY, TARGET_ENTRY)

_SHIFT_UNIT = 64  # the original moves by a multiple of this
_ROOT_SLOTS = 10  # all but the version hold offsets
_NUMBER_FLAGS = {"b": flatbuffers.number_types.Int8Flags, "i": flatbuffers.number_types.Int32Flags}

Numbers = Mapping[int, tuple[str, int]]  # by slot: "b" or "i" for its width, and the value


class ModelExtension:
    """Each table or vector, old or new, goes by the number that the builder has for it."""

    def __init__(self, model: Model) -> None:
        data = model.root.file.data
        self.root = FlatFile(data).root()  # a file may be read only so often, and a search writes many models
        self.builder = flatbuffers.Builder(len(data) + (1 << 16))
        self.builder.Prep(_SHIFT_UNIT, len(data))
        self._start = int(self.builder.CreateByteVector(data)) - 4  # the builder counts from the end of the file
        self.buffers = [self.old(table) for table in self.root.children(Root.BUFFERS)] or [self.table({})]
        self.metadata = [self.old(t) for t in self.root.children(Root.METADATA) if t.text(0) not in OUR_ENTRIES]

    def old(self, table: FlatTable) -> int:
        return self._start - table.position

    def old_fields(self, table: FlatTable, slots: Sequence[int], known_slots: int) -> dict[int, int]:
        """What those of its `slots` that are present point to."""
        if any(table.fields[known_slots:]):
            raise OutputError("the model has fields from a newer schema, which could be lost")
        targets = {slot: table.file.follow(place) for slot in slots if (place := table.place(slot)) is not None}
        for target in targets.values():
            table.file.require(target, 4)
        return {slot: self._start - target for slot, target in targets.items()}

    def table(self, offsets: Mapping[int, int], numbers: Numbers | None = None) -> int:
        self.builder.StartObject(1 + max((*offsets, *(numbers or ())), default=0))
        for slot, offset in offsets.items():
            self.builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, (code, number) in (numbers or {}).items():
            self.builder.PrependSlot(_NUMBER_FLAGS[code], slot, number, None)
        return int(self.builder.EndObject())

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def add_buffer(self, data: bytes) -> int:
        """Returns its index."""
        self.builder.Prep(ALIGNMENT, len(data))
        self.buffers.append(self.table({0: self.builder.CreateByteVector(data)}))
        return len(self.buffers) - 1

    def add_metadata(self, name: str, data: bytes) -> None:
        self.metadata.append(self.table({0: self.builder.CreateString(name)}, {1: ("i", len(self.buffers))}))
        self.add_buffer(data)

    def finish(self, replaced: Mapping[int, int]) -> bytes:
        """The model with these fields of its root replaced. Any plan that it held is left out."""
        fields = self.old_fields(self.root, range(Root.VERSION + 1, _ROOT_SLOTS), _ROOT_SLOTS)
        fields |= {Root.BUFFERS: self.tables(self.buffers), Root.METADATA: self.tables(self.metadata), **replaced}
        self.builder.Finish(self.table(fields, {Root.VERSION: ("i", self.root.number(Root.VERSION, "i"))}), IDENTIFIER)
        written = self.builder.Output()
        shift = len(written) - self._start
        for table, slot in _absolute_offsets(self.root):
            if (place := table.place(slot)) is not None and (offset := table.number(slot, "Q")) > 1:
                self.root.file.require(offset, 0)
                struct.pack_into("<Q", written, shift + place, shift + offset)
        return bytes(written[: shift + len(self.root.file.data)])  # without padding: a zip of labels may end the file


def _absolute_offsets(root: FlatTable) -> Iterator[tuple[FlatTable, int]]:
    """Weights and custom options that lie after the FlatBuffer are found from the start of the file."""
    yield from ((buffer, 1) for buffer in root.children(Root.BUFFERS))
    yield from ((operator, 9) for subgraph in root.children(Root.SUBGRAPHS) for operator in subgraph.children(3))
