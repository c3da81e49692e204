"""A .tflite file as a source."""

from dataclasses import replace
from functools import partial

from memplan.errors import InputError, listed, quoted, suggestion
from memplan.formats.source import Bindings, Source
from memplan.formats.tflite import vela
from memplan.formats.tflite.graph import build_graph
from memplan.formats.tflite.model import Model, parse_model
from memplan.formats.tflite.stored import layout_of, read_stored
from memplan.model.graph import Graph, Origin

_FIXED = "TFLite Micro runs a model only at the shapes in its file; convert the model again to change them"


def read_source(origin: Origin, bindings: Bindings) -> Source:
    model = parse_model(origin.data)
    return Source(origin.name, replace(read_graph(model, bindings), origin=origin), partial(read_stored, model, origin))


def read_graph(model: Model, bindings: Bindings) -> Graph:
    _check_shapes(model, bindings)
    if not vela.is_compiled(model):
        return build_graph(model, bindings)
    if bindings.sizes:
        raise InputError("--size cannot apply: Arm Vela compiled the sizes into this model")
    layout = layout_of(model)
    return vela.as_one_block(build_graph(model, bindings, layout.offsets), *layout)


def _check_shapes(model: Model, bindings: Bindings) -> None:
    if bindings.dims:
        raise InputError(f"--dim: there is no dimension {listed(bindings.dims)}. {_FIXED}")
    inputs = model.subgraphs[0].inputs
    shapes = {name: model.tensors[key].shape for key in inputs for name in (key.id, model.tensors[key].name)}
    for name, shape in bindings.shapes.items():
        if name not in shapes:
            raise InputError(f"--shape: there is no input {quoted(name)}{suggestion(name, shapes)}")
        if shape != shapes[name]:
            raise InputError(f"--shape: {quoted(name)} has the shape {quoted(list(shapes[name]))}. {_FIXED}")
