"""What is known of an ONNX file before its dimensions are bound. It is worked out once for each file."""

from functools import cached_property
from weakref import WeakKeyDictionary

import onnx

from memplan.formats.onnx.blocks import OnnxNode, main_block
from memplan.formats.onnx.document import opset_versions, parse_model
from memplan.formats.onnx.inference import infer
from memplan.formats.onnx.values import DTYPES, OnnxValue, value_of_weight
from memplan.model.dtypes import BITS
from memplan.model.graph import Graph, Origin, Register
from memplan.runtimes.onnxruntime.static_shapes import StaticTypes, infer_static_types


class OnnxFile:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.model = parse_model(data)
        self.main = main_block(self.model.graph)
        self.opsets = opset_versions(self.model)

    @cached_property
    def steps(self) -> list[OnnxNode]:
        """Of the main graph and of every body."""
        return [step for block in self.main.nested() for step in block.steps]

    @cached_property
    def static(self) -> StaticTypes:
        return infer_static_types(self.main, self.opsets)

    @cached_property
    def has_functions(self) -> bool:
        """`model` has them inlined."""
        return bool(onnx.ModelProto.FromString(self.data).functions)

    @cached_property
    def constants(self) -> dict[str, Register]:
        """The weights, and all that is computed from them alone. A graph has only those that its tasks read."""
        values: dict[str, OnnxValue] = {}
        for block in self.main.nested():
            values |= {name: value_of_weight(weight) for name, weight in block.weights.items()}
            for step in block.steps:
                if not (step.bodies or step.operator.effects) and all(name in values for name in step.needs):
                    results = infer(step, [values[name] if name else None for name in step.operands], self.opsets)
                    values |= {name: value for name, value in zip(step.results, results, strict=True) if name}
        return {name: _register_of(name, value) for name, value in values.items()}


def _register_of(name: str, value: OnnxValue) -> Register:
    if (dtype := DTYPES.get(value.element)) in BITS and value.extents is not None:
        return Register(id=name, bytes=value.bytes or 0, shape=value.extents, dtype=dtype)
    return Register(id=name, bytes=value.bytes or 0)


_OPEN: WeakKeyDictionary[Origin, OnnxFile] = WeakKeyDictionary()


def file_of(graph: Graph) -> OnnxFile:
    assert graph.origin is not None
    if graph.origin not in _OPEN:
        _OPEN[graph.origin] = OnnxFile(graph.origin.data)
    return _OPEN[graph.origin]
