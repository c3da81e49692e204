"""Reading graphs and plans, and whatever else a public function may be given."""

import os
import sys
from collections.abc import Mapping
from typing import Any, Protocol

from memplan.formats.files import origin_of_bytes, read_origin
from memplan.formats.memplan_json import read_document
from memplan.formats.registry import parse_source
from memplan.formats.torch import read_exported_program
from memplan.model.graph import Graph, Origin
from memplan.model.growth import open_dimension, resized
from memplan.model.options import check_options, check_path
from memplan.model.plans import Plan
from memplan.model.source import Bindings, Dims, Shapes, Sizes, Source, StoredPlan, check_bindings
from memplan.util.activity import activity
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, display_name, located, quoted


class OnnxModel(Protocol):
    """An `onnx.ModelProto`, which cannot be named here without importing onnx."""

    def SerializeToString(self) -> bytes: ...


File = str | os.PathLike[str] | bytes | bytearray | memoryview | OnnxModel
Input = File | Mapping[str, Any]
Model = Input | Graph | Plan


def load(source: Input | Graph, *, dims: Dims = None, shapes: Shapes = None, sizes: Sizes = None) -> Graph:
    """The graph in any supported file, in such a file's bytes, in an `onnx.ModelProto`, or in a graph file's mapping.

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
            raise InputError("a Graph or a Plan has its sizes already; give dims, shapes and sizes to memplan.load")
        graph = source.graph if isinstance(source, Plan) else source
        name = graph.origin.name if graph.origin else None
        if isinstance(source, Plan):
            return Source(name, graph, lambda: StoredPlan("memplan", source), is_plan=True)
        return Source(name, graph)
    if isinstance(source, Mapping):
        with paused_gc():
            return read_document(source, bindings)
    with activity(f"reading {display_name(source) if isinstance(source, str) else 'the model'}"):
        origin = origin_of(source)
        with located(origin.name):
            return parse_source(origin, bindings)


def origin_of(source: object) -> Origin:
    """The content of a file, whether it is given by its path or is already in memory."""
    if isinstance(source, str | os.PathLike):
        check_path("the source", source)
        with located(display_name(source)):
            return read_origin(source)
    if isinstance(source, bytes | bytearray | memoryview):
        with located("<bytes>"):
            return origin_of_bytes("<bytes>", bytes(source))
    if (onnx := sys.modules.get("onnx")) and isinstance(source, onnx.ModelProto):  # whoever has one has imported it
        with located("<ModelProto>"):
            return origin_of_bytes("<ModelProto>", _serialize(source))
    kinds = "a path, the bytes of a file, an onnx.ModelProto, or a mapping laid out as a graph file"
    raise InputError(f"expected {kinds}, not {quoted(source)}")


def _serialize(model: OnnxModel) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString()
    except (EncodeError, ValueError) as error:
        advice = "if it holds 2 GiB or more, load it with onnx.load(path, load_external_data=False)"
        raise InputError(f"it cannot be serialized ({error}); {advice}") from None


def split_options(options: Mapping[str, Any]) -> tuple[Bindings, dict[str, Any]]:
    """Those of `load`, and those of `plan` that were given."""
    rest = dict(options)
    bindings = check_bindings(*(rest.pop(name, None) for name in ("dims", "shapes", "sizes")))
    return bindings, {name: value for name, value in check_options(rest).items() if value != {}}
