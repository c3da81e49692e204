"""memplan's own graph and plan files."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from memplan.formats import Format
from memplan.formats.files import decode_text, text_start
from memplan.formats.json_values import mapping, parse_json
from memplan.formats.memplan_json.batches import parse_in_batches
from memplan.formats.memplan_json.graphs import (
    dims_from_shapes,
    read_graph,
    with_note_on_outputs,
    with_notes_on_unused_keys,
)
from memplan.formats.memplan_json.plans import (
    TABLES,
    has_stray_answers,
    is_plan,
    read_plan,
    read_planned_graph,
    write_plan,
)
from memplan.model.columns import evolve
from memplan.model.graph import Graph, Origin, register_columns
from memplan.model.growth import open_dimension, resized
from memplan.model.plans import placement_columns
from memplan.model.source import Bindings, Source, StoredPlan
from memplan.util.errors import InputError, listed


def read_document(document: Any, bindings: Bindings, origin: Origin | None = None) -> Source:
    if bindings.sizes:
        raise InputError("--size is for models; in a graph file, give the register its 'bytes'")
    name, dims = origin.name if origin else None, dims_from_shapes(document, bindings.dims, bindings.shapes)
    own = open_dimension(mapping(document).get("attrs"))
    wanted = {key: dims.pop(key, value) for key, value in own.items()}
    if own and (unknown := [name for name in bindings.dims if name not in own]):
        raise InputError(f"--dim: there is no dimension {listed(unknown)}, only {listed(own)}")
    if not is_plan(document):
        graph = with_notes_on_unused_keys(read_graph(document, dims))
        graph = evolve(with_note_on_outputs(graph, is_stated=document.get("outputs") is not None), origin=origin)
        return Source(name, _at_size(graph, wanted))
    graph = _at_size(evolve(read_planned_graph(document, dims), origin=origin), wanted)
    if wanted != own:  # the placement is for another size
        return Source(name, graph)
    return Source(name, graph, partial(_read_stored, document, graph), is_plan=True)


def _at_size(graph: Graph, dims: Mapping[str, int]) -> Graph:
    """Only a capture writes such a graph, so its claims are memplan's own."""
    return evolve(resized(graph, dims), _stated_by_user=False) if dims else graph


def _parse(text: str, bindings: Bindings) -> Any:
    """A file with a fault is parsed again as a whole, so that the fault is found in its place."""
    document = None if bindings.shapes else parse_in_batches(text, TABLES)
    return parse_json(text) if document is None or has_stray_answers(document) else document


def _read_stored(document: Any, graph: Graph) -> StoredPlan:
    plan = read_plan(document, graph)
    spots = placement_columns(plan)
    outside = [spots.ids[row] for row in register_columns(graph).rows_with("external") if spots.is_placed[row]]
    ignored = (
        f"nothing uses the offsets of {listed(outside)}: a register marked 'external' is in no arena, "
        "so they were not verified"
    )
    return StoredPlan("the file", plan, assumptions=(ignored,) if outside else ())


FORMAT = Format(
    id="memplan",
    title="memplan JSON",
    suffixes=(".json",),
    recognises=lambda data: text_start(data).lstrip().startswith(("{", "[", "//", "/*")),
    is_guessed=True,
    is_model=lambda data: b'"registers"' in data and b'"tasks"' in data and b'"memplan_baseline"' not in data,
    read=lambda origin, bindings: read_document(_parse(decode_text(origin.data), bindings), bindings, origin),
    write=lambda plan, path: write_plan(plan),
    holds_whole_plan=True,
)
