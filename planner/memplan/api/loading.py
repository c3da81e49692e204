"""Reading graphs and plans, and whatever else a public function may be given."""

import os
from collections.abc import Mapping
from typing import Any

from memplan.formats.memplan_json import read_document
from memplan.formats.registry import read_source
from memplan.formats.torch import read_exported_program
from memplan.model.graph import Graph
from memplan.model.growth import open_dimension, resized
from memplan.model.options import check_options, check_path
from memplan.model.plans import Plan
from memplan.model.source import Bindings, Dims, Shapes, Sizes, Source, StoredPlan, check_bindings
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, quoted

Input = str | os.PathLike[str] | Mapping[str, Any]
Model = Input | Graph | Plan


def load(source: Input | Graph, *, dims: Dims = None, shapes: Shapes = None, sizes: Sizes = None) -> Graph:
    """The graph in any supported file, or in a mapping laid out as a graph file.

    `dims` binds named dimensions, `shapes` gives a shape to an input or to any other tensor that cannot be sized,
    and `sizes` gives a tensor's bytes. A placement in the file is left behind. A captured step can be given again,
    with another batch in `dims`.
    """
    with paused_gc():
        return open_source(source, check_bindings(dims, shapes, sizes)).graph()


def from_exported_program(program: Any, *, dims: Dims = None, shapes: Shapes = None, sizes: Sizes = None) -> Graph:
    """The graph of a `torch.export.ExportedProgram`. The options are those of `load`."""
    return read_exported_program(program, check_bindings(dims, shapes, sizes))


def load_plan(source: Input) -> Plan:
    """The plan in a plan file, or the placement in a OneFlow Plan, as it stands and not yet verified."""
    return open_source(source, Bindings()).stored_plan().plan


def open_source(source: Model, bindings: Bindings) -> Source:
    if isinstance(source, Graph) and bindings == Bindings(bindings.dims) and open_dimension(source.attrs):
        source, bindings = resized(source, bindings.dims), Bindings()
    if isinstance(source, Graph | Plan):
        if bindings != Bindings():
            raise InputError("a Graph is sized already, and a Plan is planned too; give those options where it is made")
        graph = source.graph if isinstance(source, Plan) else source
        name = graph.origin.name if graph.origin else None
        if isinstance(source, Plan):
            return Source(name, graph, lambda: StoredPlan("memplan", source), is_plan=True)
        return Source(name, graph)
    if isinstance(source, Mapping):
        with paused_gc():
            return read_document(source, bindings)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path, or a mapping laid out as a graph file, not {quoted(source)}")
    check_path("the source", source)
    return read_source(source, bindings)


def split_options(options: Mapping[str, Any]) -> tuple[Bindings, dict[str, Any]]:
    """Those of `load`, and those of `plan` that were given."""
    rest = dict(options)
    bindings = check_bindings(*(rest.pop(name, None) for name in ("dims", "shapes", "sizes")))
    return bindings, {name: value for name, value in check_options(rest).items() if value != {}}
