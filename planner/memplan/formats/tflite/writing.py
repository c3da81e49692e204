"""Puts offsets into a model."""

import struct
from collections.abc import Mapping
from pathlib import Path

from memplan.formats import original_of
from memplan.formats.tflite import decoding, support
from memplan.formats.tflite.extending import OUR_ENTRIES, ModelExtension
from memplan.formats.tflite.head import head_of
from memplan.formats.tflite.model import (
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


def write_back(plan: Plan, _: Path) -> bytes:
    """The plan's model, with the plan as its OfflineMemoryAllocation unless the runtime is to place it."""
    try:
        model = parse_model(written := original_of(plan).rewritten or original_of(plan).data)
        if defects := support.defects(model):
            raise OutputError(
                f"{support.cannot_run_message(defects)}. A memory plan cannot fix that, so nothing was written"
            )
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
        raise OutputError(
            f"TFLite Micro would need {head:,} B for the tensors of the new model, which is more than was planned, "
            "so it was not written"
        )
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
    extension = ModelExtension(model)
    extension.add_metadata(PLAN_ENTRY, entry)
    if target:
        extension.add_metadata(TARGET_ENTRY, target.encode())
    return extension.finish({})


def _without_entry(model: Model) -> bytes:
    """The list of metadata is shortened where it lies, so nothing moves."""
    if PLAN_ENTRY not in model.metadata:
        return model.root.file.data
    data, places = bytearray(model.root.file.data), model.root.vector(Root.METADATA, 4)
    entries = model.root.children(Root.METADATA)
    kept = [entry.position for entry in entries if entry.text(0) not in OUR_ENTRIES]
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
