"""Any supported file, known by its content."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from memplan.errors import InputError, listed, located
from memplan.formats import graph_json, interval_csv, plan_json
from memplan.formats.files import decode_text, display_name, read_origin, text_encoding
from memplan.formats.json_values import parse_json
from memplan.formats.stored import Stored
from memplan.formats.table_graph import graph_of_table
from memplan.model.graph import Graph, Origin
from memplan.model.table import Table

JSON, CSV = "memplan JSON", "interval CSV"
ONEFLOW_TEXT, ONEFLOW_BINARY = "a OneFlow Plan in text", "a OneFlow Plan in binary"

_ONEFLOW_START = re.compile(r"\s*+(?:#[^\n]*+\s*+)*(?:task|block_chunk_list|job_confs)\s*:?\s*[{<\[]")
_CONTROL_BYTES = re.compile(r"[\x00-\x08\x0e-\x19]")


@dataclass(frozen=True)
class Source:
    name: str | None
    content: Graph | Table
    read_stored: Callable[[], Stored] | None = None  # planning afresh must not depend on an old placement

    def graph(self) -> Graph:
        return graph_of_table(self.content) if isinstance(self.content, Table) else self.content


def text_start(data: bytes) -> str:
    return data[: 1 << 20].decode(text_encoding(data), errors="replace")


def detect(data: bytes) -> str:
    start = text_start(data)
    if not start.strip():
        raise InputError("the file is empty")
    if start.startswith("version https://git-lfs"):
        raise InputError("this is a git-LFS pointer, not the file itself; run `git lfs pull`")
    if _CONTROL_BYTES.search(start[:256]) and data.startswith(b"\n"):
        return ONEFLOW_BINARY
    if start.lstrip().startswith(("{", "[")):
        return JSON
    if _ONEFLOW_START.match(start):
        return ONEFLOW_TEXT
    if interval_csv.looks_like_csv(start):
        return CSV
    raise InputError(
        "its format is not known. memplan reads its own JSON graphs and plans, OneFlow Plans, "
        "and CSV with a header such as id,lower,upper,size"
    )


def read_source(path: str | os.PathLike[str], dims: Mapping[str, int]) -> Source:
    with located(display_name(path)):
        return parse_source(read_origin(path), dims)


def parse_source(origin: Origin, dims: Mapping[str, int]) -> Source:
    kind = detect(origin.data)
    if kind == JSON:
        return json_source(parse_json(decode_text(origin.data)), dims, origin)
    if dims:
        raise InputError(f"--dim: {kind} has no named dimensions, so {listed(dims)} cannot be bound")
    if kind == CSV:
        return Source(origin.name, replace(interval_csv.read_table(origin.data), origin=origin))
    from memplan.formats.oneflow import document, own_plan, reading  # late: protobuf is slow to import

    plan = document.parse_plan(origin.data, text_start(origin.data) if kind == ONEFLOW_TEXT else None)
    graph = replace(reading.read_graph(plan), origin=origin)
    return Source(origin.name, graph, partial(own_plan.read_stored, plan, graph))


def json_source(document: Any, dims: Mapping[str, int], origin: Origin | None = None) -> Source:
    name = origin.name if origin else None
    if not plan_json.is_plan(document):
        return Source(name, replace(graph_json.read_graph(document, dims), origin=origin))
    graph = replace(plan_json.read_planned_graph(document, dims), origin=origin)
    return Source(name, graph, partial(_stored_json, document, graph))


def _stored_json(document: Any, graph: Graph) -> Stored:
    return Stored("the file", plan_json.read_plan(document, graph))
