"""From C source to the model in it."""

from dataclasses import replace

from memplan.formats import tflite
from memplan.formats.c_array import FORMAT
from memplan.formats.c_array.arrays import ModelArray, find_array, read_bytes
from memplan.formats.c_array.lengths import stated_lengths
from memplan.formats.c_array.source import line_at, source_text
from memplan.formats.tflite import reading
from memplan.model.graph import Origin
from memplan.model.source import Bindings, Source
from memplan.util.errors import InputError, located


def unwrap(origin: Origin) -> Origin:
    return _model_in(origin, find_array(source_text(origin.data)))


def read_source(origin: Origin, bindings: Bindings) -> Source:
    array = find_array(source_text(origin.data))
    model, conflicts = _model_in(origin, array), _conflicts(array)
    with located(f"{array.title} ({conflicts[0]})" if conflicts else None):
        source = reading.read_source(model, bindings)
    if not conflicts:
        return source
    notes = (f"In {array.title}, {conflict}. memplan uses the bytes that are listed." for conflict in conflicts)
    graph = source.graph()
    return replace(source, content=replace(graph, notes=(*graph.notes, *notes)))


def _model_in(origin: Origin, array: ModelArray) -> Origin:
    wrapper = replace(origin, format_id=FORMAT.id)
    return replace(origin, data=read_bytes(array), format_id=tflite.FORMAT.id, wrapper=wrapper)


def _conflicts(array: ModelArray) -> list[str]:
    conflicts = []
    for stated in stated_lengths(array):
        if stated.value is not None and stated.value != array.length:
            place = f"{stated.label} on line {line_at(array.text, stated.place.start)}"
            conflicts.append(f"{array.length:,} bytes are listed, but {place} says {stated.value:,}")
            if stated.is_bound and stated.value < array.length:
                raise InputError(f"in {array.title}, {conflicts[-1]}, so a compiler would refuse it or drop bytes")
    return conflicts
