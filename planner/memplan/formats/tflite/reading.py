"""A .tflite file as a source."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from memplan.formats.tflite import support, vela
from memplan.formats.tflite.graph import build_graph
from memplan.formats.tflite.model import Key, Model, Tensor, call_of, parse_model, stored_offsets
from memplan.formats.tflite.shapes import Shape, ShapeMismatch, has_rule, result_shape
from memplan.formats.tflite.stored import layout_of, read_stored
from memplan.formats.unsized import refuse_unsized
from memplan.model.graph import Graph, Origin
from memplan.model.source import Bindings, Source
from memplan.util.errors import InputError, listed, quoted, suggestion

_FIXED_SHAPES = "TFLite Micro runs a model only at the shapes in its file; convert the model again to change them"


def read_source(origin: Origin, bindings: Bindings) -> Source:
    model = parse_model(origin.data)
    graph = replace(read_graph(model, bindings), origin=origin)
    return Source(origin.name, graph, partial(read_stored, model, origin), has_offline_plan=_has_offsets(model))


def _has_offsets(model: Model) -> bool:
    try:
        return bool(stored_offsets(model))
    except InputError:
        return True  # a damaged plan is no obstacle to a new one, but it is what the runtime would be given


def read_graph(model: Model, bindings: Bindings) -> Graph:
    if bindings.dims:
        raise InputError(f"--dim: there is no dimension {listed(bindings.dims)}. {_FIXED_SHAPES}")
    shaped = _complete_shapes(model, bindings)
    if vela.is_compiled(model):
        if bindings.sizes:
            raise InputError("--size cannot apply: Arm Vela compiled the sizes into this model")
        layout = layout_of(model)
        graph = vela.as_one_block(build_graph(model, bindings, layout.offsets), *layout)
    else:
        graph = build_graph(shaped, bindings)
    reasons = [*support.defects(model), *support.missing_kernels(model)]
    return replace(graph, notes=(f"{support.cannot_run_message(reasons)}.", *graph.notes)) if reasons else graph


def _complete_shapes(model: Model, bindings: Bindings) -> Model:
    """Give tensors the user's shapes, and those that follow. Raises if any that is used has neither shape nor size."""
    given, tensors = dict(_given_shapes(model, bindings.shapes)), dict(model.tensors)
    for key, shape in given.items():
        _check_shape(key, tensors[key], shape)
        tensors[key] = replace(tensors[key], shape=shape)
    sized = {
        key for key, tensor in tensors.items() if tensor.constant_bytes or {key.id, tensor.name} & {*bindings.sizes}
    }
    waiting: set[Key] = set()  # these will follow once an earlier tensor has its shape
    for operation in (operation for operation in model.walk() if operation.results):
        key = operation.results[0]
        if model.tensors[key].has_shape or not has_rule(call := call_of(tensors, operation)):
            continue
        if unknown := {operand for operand in operation.reads if not tensors[operand].has_shape}:
            waiting |= set() if unknown & sized else {key}
            continue
        try:
            shape = result_shape(call)
        except ShapeMismatch as mismatch:
            raise InputError(f"{operation.id} fails, because {mismatch}") from None
        if given.get(key, shape) != shape:
            raise InputError(f"--shape: {operation.id} gives {_label(key, tensors[key])} the shape {list(shape)}")
        tensors[key] = replace(tensors[key], shape=shape)
    unsized = (key for key in _used_tensors(model) if tensors[key].bytes is None and key not in sized)
    _refuse_unsized({key: tensors[key] for key in unsized if key not in waiting or tensors[key].dtype is None})
    return replace(model, tensors=tensors)


def _given_shapes(model: Model, shapes: Mapping[str, Shape]) -> Iterator[tuple[Key, Shape]]:
    names = {key.id: key for key in model.tensors} if shapes else {}
    for name, shape in shapes.items():
        keys = [names[name]] if name in names else [key for key, tensor in model.tensors.items() if tensor.name == name]
        if not keys:
            known = [*(tensor.name for tensor in model.tensors.values()), *names]
            raise InputError(f"--shape: there is no tensor {quoted(name)}{suggestion(name, known)}")
        yield from ((key, shape) for key in keys)


def _check_shape(key: Key, tensor: Tensor, shape: Shape) -> None:
    known = tensor.shape
    if len(shape) != len(known) or any(0 <= old != new for old, new in zip(known, shape, strict=True)):
        advice = f". {_FIXED_SHAPES}" if tensor.has_shape else ", and only its negative dimensions can be set"
        raise InputError(f"--shape: {_label(key, tensor)} has the shape {quoted(list(known))}{advice}")


def _label(key: Key, tensor: Tensor) -> str:
    return quoted(tensor.name or key.id)


def _used_tensors(model: Model) -> list[Key]:
    reached = (model.subgraphs[index] for index in model.reached())
    ends = [key for subgraph in reached for key in subgraph.inputs + subgraph.outputs]
    return sorted({*ends, *(key for operation in model.walk() for key in operation.reads + operation.results)})


def _refuse_unsized(tensors: Mapping[Key, Tensor]) -> None:
    causes: dict[str, str] = {}
    for key, tensor in tensors.items():
        name = tensor.name if tensor.name and tensor.name not in causes else key.id
        by_type = f"its type is {tensor.type}, so only --size helps"
        causes[name] = by_type if tensor.dtype is None else f"its shape is {quoted(list(tensor.shape))}"
    refuse_unsized(causes)
