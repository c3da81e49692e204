"""Any supported file, known by its content."""

import os
import re
from dataclasses import replace
from functools import partial
from typing import Any

from memplan.errors import InputError, listed, located
from memplan.formats import graph_json, interval_csv, onnx, paddle, plan_json, tflite, torch
from memplan.formats.files import decode_text, display_name, read_origin, text_start
from memplan.formats.json_values import parse_json
from memplan.formats.look_alikes import refuse_look_alike
from memplan.formats.source import Bindings, Source, Stored
from memplan.model.graph import Graph, Origin

JSON, CSV = "memplan JSON", "interval CSV"
ONEFLOW_TEXT, ONEFLOW_BINARY = "a OneFlow Plan in text", "a OneFlow Plan in binary"
TFLITE, ONNX = "a TFLite model", "an ONNX model"

# Each package tells its files by their content, and imports its heavy parts only to read one.
_FRAMEWORKS = {
    TFLITE: (tflite.recognises, tflite.read),
    "a torch.export archive": (torch.recognises, torch.read),
    "a Paddle program": (paddle.recognises, paddle.read),
    ONNX: (onnx.recognises, onnx.read),
}

_ONEFLOW_START = re.compile(r"\s*+(?:#[^\n]*+\s*+)*(?:task|block_chunk_list|job_confs)\s*:?\s*[{<\[]")
_CONTROL_BYTES = re.compile(r"[\x00-\x08\x0e-\x19]")


def detect(data: bytes) -> str:
    start = text_start(data)
    if not start.strip():
        raise InputError("the file is empty")
    for kind, (recognises, _) in _FRAMEWORKS.items():
        if recognises(data):
            return kind
    refuse_look_alike(data, start)
    if _CONTROL_BYTES.search(start[:256]) and data.startswith(b"\n"):
        return ONEFLOW_BINARY
    if start.lstrip().startswith(("{", "[", "//", "/*")):
        return JSON
    if _ONEFLOW_START.match(start):
        return ONEFLOW_TEXT
    if interval_csv.looks_like_csv(start):
        return CSV
    hint = ", and it may be weights with no graph" if _CONTROL_BYTES.search(start[:4096]) else ""
    raise InputError(
        f"its format is not known{hint}. memplan reads its own JSON graphs and plans, OneFlow Plans, TFLite, ONNX, "
        "Paddle and torch.export models, and CSV with a header such as id,lower,upper,size"
    )


def read_source(path: str | os.PathLike[str], bindings: Bindings) -> Source:
    with located(display_name(path)):
        return parse_source(read_origin(path), bindings)


def parse_source(origin: Origin, bindings: Bindings) -> Source:
    kind = detect(origin.data)
    if kind in _FRAMEWORKS:
        return _FRAMEWORKS[kind][1](origin, bindings)
    if kind == JSON:
        return json_source(parse_json(decode_text(origin.data)), bindings, origin)
    if named := [*bindings.dims, *bindings.shapes, *bindings.sizes]:
        raise InputError(f"{kind} gives all its sizes, so {listed(named)} cannot be bound")
    if kind == CSV:
        return Source(origin.name, replace(interval_csv.read_table(origin.data), origin=origin))
    from memplan.formats.oneflow import document, own_plan, reading  # late: protobuf is slow to import

    plan = document.parse_plan(origin.data, text_start(origin.data) if kind == ONEFLOW_TEXT else None)
    graph = replace(reading.read_graph(plan), origin=origin)
    return Source(origin.name, graph, partial(own_plan.read_stored, plan, graph))


def json_source(document: Any, bindings: Bindings, origin: Origin | None = None) -> Source:
    if bindings.sizes:
        raise InputError("--size is for models; in a graph file, give the register its 'bytes'")
    name = origin.name if origin else None
    dims = graph_json.dims_from_shapes(document, bindings.dims, bindings.shapes)
    if not plan_json.is_plan(document):
        graph = graph_json.with_notes_on_idle_keys(graph_json.read_graph(document, dims))
        return Source(name, replace(graph, origin=origin))
    graph = replace(plan_json.read_planned_graph(document, dims), origin=origin)
    return Source(name, graph, partial(_stored_json, document, graph), is_plan=True)


def _stored_json(document: Any, graph: Graph) -> Stored:
    plan = plan_json.read_plan(document, graph)
    outside = [register.id for register in graph.registers if register.external and register.id in plan.placements]
    ignored = f"the offsets of {listed(outside)} mean nothing, because an external register is in no arena"
    return Stored("the file", plan, assumptions=(ignored,) if outside else ())
