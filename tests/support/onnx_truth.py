"""The onnx package's own models and node cases, with what they really produce."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from memplan.formats.onnx.lowering import graph_of_model
from memplan.model.source import Bindings

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
LIGHT_MODELS = sorted(path.stem.removeprefix("light_") for path in LIGHT.glob("*.onnx"))


def light_model(name):
    return LIGHT / f"light_{name}.onnx"


@cache
def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def case_model(case, *, shapes_as_weights):
    """The case without its declared result shapes, and its feeds. Small inputs may be made weights, as in exports."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    del model.graph.value_info[:]
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    feeds = {entry.name: as_array(value) for entry, value in zip(model.graph.input, case.data_sets[0][0], strict=False)}
    feeds = {name: np.asarray(value) if isinstance(value, np.generic) else value for name, value in feeds.items()}
    for entry in list(model.graph.input)[1:] if shapes_as_weights else ():
        value = feeds.get(entry.name)
        if entry.type.HasField("tensor_type") and value.ndim <= 1 and value.dtype.kind in "bif":
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(entry.name), entry.name))
            model.graph.input.remove(entry)
    return model, feeds


def read(model, **bindings):
    return graph_of_model(model, Bindings(**bindings))


def true_bytes(value):
    if value is None or isinstance(value, list):
        return sum(map(true_bytes, value or ()))
    if isinstance(value, dict):
        return sum(true_bytes(key) + 4 for key in value)
    array = np.asarray(as_array(value))
    if array.dtype.kind in "OU":
        return sum(len(text.encode() if isinstance(text, str) else text) for text in array.flat)
    return len(onnx.numpy_helper.from_array(array).raw_data) if array.dtype.itemsize == 1 else array.nbytes


def mismatch(register, value):
    """A register with a shape must be exact; one without holds a bound."""
    size = true_bytes(value)
    if register.shape is None:
        return None if register.bytes >= size else f"{register.id}: {register.bytes} bytes, really {size}"
    shape = np.shape(as_array(value)) if value is not None else register.shape
    if (register.shape, register.bytes) == (shape, size) or value is None:
        return None
    return f"{register.id}: {register.shape} in {register.bytes} bytes, really {shape} in {size}"


def peak_live_bytes(graph, *, views=True):
    """By plain counting. Without `views` each takes bytes of its own."""
    registers = {register.id: register for register in graph.registers}

    def storage(name):
        return storage(registers[name].view_of) if views and registers[name].view_of else name

    first, last = dict.fromkeys(graph.inputs, 0), dict.fromkeys(graph.inputs, 0)
    for step, task in enumerate(graph.tasks):
        for name in map(storage, (*task.reads, *task.writes)):
            first.setdefault(name, step)
            last[name] = step
    last |= {storage(name): len(graph.tasks) for name in graph.outputs}
    placed = [(first[name], last[name], registers[name].bytes) for name in first if not registers[name].external]
    return max(sum(size for a, b, size in placed if a <= step <= b) for step in range(len(graph.tasks)))
