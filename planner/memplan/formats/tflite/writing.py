"""Puts offsets into a model. Every byte of the original stays, so weights keep their alignment."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import flatbuffers  # type: ignore[import-untyped, unused-ignore]

from memplan.formats import original_of
from memplan.formats.tflite import IDENTIFIER, decoding, support
from memplan.formats.tflite.flat import FlatFile, FlatTable
from memplan.formats.tflite.head import head_of
from memplan.formats.tflite.model import (
    ALIGNMENT,
    PLAN_ENTRY,
    TARGET_ENTRY,
    UNPLANNED,
    Key,
    Model,
    Root,
    parse_model,
    plan_entry,
    recorded_target,
)
from memplan.formats.tflite.order import follow_plan, offsets_of
from memplan.formats.tflite.stored import read_stored
from memplan.model.plans import Plan
from memplan.util.errors import InputError, OutputError
from memplan.verifier import check_plan

_PLAN_VERSION = 1
_OUR_ENTRIES = (PLAN_ENTRY, TARGET_ENTRY)
_SHIFT_UNIT = 64  # the original moves by a multiple of this
_KNOWN_ROOT_SLOTS = 10  # all but the version hold offsets


def write_back(plan: Plan, _: Path) -> bytes:
    """The plan's model, with the plan as its OfflineMemoryAllocation unless the runtime is to place it."""
    try:
        model = parse_model(written := original_of(plan).data)
        if defects := support.defects(model):
            raise OutputError(f"{support.cannot_run_message(defects)}. No offsets can mend that, so it was not written")
        if plan.runtime.placed_by == "the runtime":
            written = with_offsets(model, {})
        elif plan.runtime.placed_by == "memplan":
            ordered = follow_plan(plan, model)
            written = with_offsets(ordered, offsets_of(plan, head_of(ordered, {})), plan.runtime.target)
        stored = read_stored(parse_model(written))
    except InputError as error:
        raise OutputError(str(error)) from None
    # A model that never worked with alternate decompression memory is not run with it.
    inherited = {fault.registers[:1] for fault in decoding.overwritten_results(model)}
    if faults := [*check_plan(stored.plan).faults, *(f for f in stored.faults if f.registers[:1] not in inherited)]:
        raise OutputError(f"the model would be unsafe as the runtime lays it out, so it was not written: {faults[0]}")
    if (head := stored.plan.summary.arena_bytes) > plan.summary.arena_bytes and plan.runtime.placed_by == "memplan":
        raise OutputError(f"the model would need a head of {head:,} B, more than the plan's, so it was not written")
    return written


def with_offsets(model: Model, offsets: Mapping[Key, int], target: str | None = None) -> bytes:
    """With no offsets the model gets no entry at all: Arm Vela and the compressor break on one, even of all -1."""
    if not offsets:
        return _without_entry(model)
    words = [_PLAN_VERSION, len(model.subgraphs), len(model.tensors)]
    words += [offsets.get(key, UNPLANNED) for key in model.tensors]
    entry = struct.pack(f"<{len(words)}i", *words)
    data, old = model.root.file.data, _replaceable_entry(model)
    if old is not None and len(old) == len(entry) and recorded_target(model) == target:
        return data[: old.start] + entry + data[old.stop :]
    return _with_new_root(model, {PLAN_ENTRY: entry} | ({TARGET_ENTRY: target.encode()} if target else {}))


def _without_entry(model: Model) -> bytes:
    """The list of metadata is shortened where it lies, so nothing moves."""
    if PLAN_ENTRY not in model.metadata:
        return model.root.file.data
    data, places = bytearray(model.root.file.data), model.root.vector(Root.METADATA, 4)
    entries = model.root.children(Root.METADATA)
    kept = [entry.position for entry in entries if entry.text(0) not in _OUR_ENTRIES]
    pointers = [position - place for position, place in zip(kept, places, strict=False)]
    struct.pack_into(f"<{1 + len(kept)}I", data, places.start - 4, len(kept), *pointers)
    for name in (entry.vector(0) for entry in entries if entry.position not in kept):
        data[name.start : name.stop] = bytes(len(name))  # or a search of the file would still find a plan
    return bytes(data)


def _replaceable_entry(model: Model) -> range | None:
    buffer = model.metadata.get(PLAN_ENTRY, -1)
    entries = model.root.children(Root.METADATA)
    users = [entry.number(1, "I") for entry in entries] + [tensor.buffer for tensor in model.tensors.values()]
    is_alone = users.count(buffer) == 1 and sum(entry.text(0) == PLAN_ENTRY for entry in entries) == 1
    return plan_entry(model) if is_alone and buffer < len(model.root.vector(Root.BUFFERS, 4)) else None


def _with_new_root(model: Model, entries: Mapping[str, bytes]) -> bytes:
    """Offsets in a FlatBuffer are relative and point forward, so a new root in front can use all the old tables."""
    root, data = model.root, model.root.file.data
    if any(root.fields[_KNOWN_ROOT_SLOTS:]):
        raise OutputError("the model has fields from a newer schema, which could be lost")
    builder = flatbuffers.Builder(len(data) + sum(map(len, entries.values())) + 1024)
    builder.Prep(_SHIFT_UNIT, len(data))
    start = builder.CreateByteVector(data) - 4  # the builder counts from the end of the file
    buffers = [start - table.position for table in root.children(Root.BUFFERS)] or [_table(builder, {}, {})]
    metadata = [start - table.position for table in root.children(Root.METADATA) if table.text(0) not in _OUR_ENTRIES]
    for name, entry in entries.items():
        metadata.append(_table(builder, {0: builder.CreateString(name)}, {1: len(buffers)}))
        builder.Prep(ALIGNMENT, len(entry))
        buffers.append(_table(builder, {0: builder.CreateByteVector(entry)}, {}))
    places = {slot: root.place(slot) for slot in range(Root.VERSION + 1, _KNOWN_ROOT_SLOTS)}
    fields = {slot: start - _target(root.file, place) for slot, place in places.items() if place is not None}
    fields |= {Root.BUFFERS: _vector(builder, buffers), Root.METADATA: _vector(builder, metadata)}
    builder.Finish(_table(builder, fields, {Root.VERSION: root.number(Root.VERSION, "I")}), IDENTIFIER)
    written = bytearray(builder.Output())
    shift = len(written) - start
    for table, slot in _absolute_offsets(root):
        if (place := table.place(slot)) is not None and (offset := table.number(slot, "Q")) > 1:
            root.file.require(offset, 0)
            struct.pack_into("<Q", written, shift + place, shift + offset)
    return bytes(written[: shift + len(data)])  # without padding: a zip of labels may end the file


def _target(file: FlatFile, place: int) -> int:
    file.require(target := file.follow(place), 4)
    return target


def _absolute_offsets(root: FlatTable) -> Iterator[tuple[FlatTable, int]]:
    """Weights and custom options that lie after the FlatBuffer are found from the start of the file."""
    yield from ((buffer, 1) for buffer in root.children(Root.BUFFERS))
    yield from ((operator, 9) for subgraph in root.children(Root.SUBGRAPHS) for operator in subgraph.children(3))


def _table(builder: flatbuffers.Builder, offsets: Mapping[int, int], numbers: Mapping[int, int]) -> int:
    builder.StartObject(_KNOWN_ROOT_SLOTS)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    for slot, number in numbers.items():
        builder.PrependUint32Slot(slot, number, 0)
    return int(builder.EndObject())


def _vector(builder: flatbuffers.Builder, offsets: Sequence[int]) -> int:
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return int(builder.EndVector())
