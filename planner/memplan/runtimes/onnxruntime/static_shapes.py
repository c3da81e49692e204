"""The shapes that onnxruntime knows when it opens a model. Only tensors that agree in them share a block."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx

from memplan.formats.onnx.blocks import OnnxBlock, OnnxNode
from memplan.formats.onnx.inference import infer, schema_of
from memplan.formats.onnx.values import DTYPES, OnnxValue, value_of_weight

_MOST_ELEMENTS_READ = 1024  # a larger weight is no shape, and inference would only copy it
_ONNX_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)
_NOT_INFERRED = (*_ONNX_ERRORS, RuntimeError, ValueError, IndexError, OverflowError, MemoryError)

Dim = int | str | None


class StaticShape(NamedTuple):
    bits: int
    dims: tuple[Dim, ...]

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(dim, int) for dim in self.dims)


class StaticTypes(NamedTuple):
    """By register id."""

    dtypes: dict[str, str]
    shapes: dict[str, StaticShape]  # only where each dimension has a value or a name


def infer_static_types(main: OnnxBlock, opsets: Mapping[str, int]) -> StaticTypes:
    inference, found = _Inference(opsets), StaticTypes({}, {})
    inference.run(main)
    for name, (element, dims) in inference.types.items():
        if bits := OnnxValue(element).bits:
            found.dtypes[name] = DTYPES[element]
            if dims is not None and None not in dims:
                found.shapes[name] = StaticShape(bits, dims)
    return found


class _Type(NamedTuple):
    element: int = 0
    dims: tuple[Dim, ...] | None = None

    @property
    def extents(self) -> tuple[int, ...] | None:
        fixed = tuple(dim for dim in self.dims or () if isinstance(dim, int))
        return fixed if fixed == self.dims else None


def _type_of(proto: onnx.TypeProto) -> _Type:
    tensor = proto.tensor_type
    dims = (dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim)
    known = tuple(dim if isinstance(dim, str) or (isinstance(dim, int) and dim >= 0) else None for dim in dims)
    return _Type(tensor.elem_type, known if tensor.HasField("shape") else None)


def _merge(inferred: _Type, declared: _Type) -> _Type:
    """A value goes before a name, and the file's name before an inferred one."""
    dims = declared.dims if inferred.dims is None else inferred.dims
    if inferred.dims and declared.dims and len(inferred.dims) == len(declared.dims):
        pairs = zip(inferred.dims, declared.dims, strict=True)
        dims = tuple(new if isinstance(new, int) or old is None else old for new, old in pairs)
    return _Type(inferred.element or declared.element, dims)


class _Inference:
    """Node by node, as onnxruntime does it. The onnx package's pass over a whole model finds other shapes."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self.opsets = opsets
        self.imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        self.types: dict[str, _Type] = {}
        self.contents: dict[str, onnx.TensorProto] = {}

    def run(self, block: OnnxBlock) -> None:
        entries = (*block.graph.value_info, *block.graph.output, *block.graph.input)
        self.types |= {block.ids[entry.name]: _type_of(entry.type) for entry in entries if entry.name in block.ids}
        for name, weight in block.weights.items():
            value = value_of_weight(weight)
            self.types[name] = _Type(value.element, value.shape)
            if (
                isinstance(weight, onnx.TensorProto)
                and value.contents
                and math.prod(weight.dims) <= _MOST_ELEMENTS_READ
            ):
                self.contents[name] = weight
        for step in block.steps:
            for body in step.bodies:
                self.run(body)
            for result, inferred in zip(step.results, self._results(step), strict=False):
                if result:
                    self.types[result] = _merge(inferred, self.types.get(result, _Type()))
            self._record_contents(step)

    def _results(self, step: OnnxNode) -> list[_Type]:
        operands = {name: self.types.get(name, _Type()) for name in step.operands if name}
        if step.bodies or not all(operand.element for operand in operands.values()):
            return []
        if (schema := schema_of(step, self.opsets)) is None:  # memplan's own rules stand in for onnxruntime's
            values = {name: OnnxValue(one.element, one.extents) for name, one in operands.items()}
            results = infer(step, [values[name] if name else None for name in step.operands], self.opsets)
            return [_Type(result.element, result.shape) for result in results]
        ids = {local: name for local, name in zip(step.node.input, step.operands, strict=True) if name}
        types = {local: onnx.helper.make_tensor_type_proto(*operands[name]) for local, name in ids.items()}
        data = {local: self.contents[name] for local, name in ids.items() if name in self.contents}
        try:
            found = onnx.shape_inference.infer_node_outputs(schema, step.node, types, data, None, self.imports)
        except _NOT_INFERRED:
            return []
        return [_type_of(found.get(local, onnx.TypeProto())) for local in step.node.output]

    def _record_contents(self, step: OnnxNode) -> None:
        """It follows a Shape of fixed dimensions into the node that reads it, but through no arithmetic."""
        array = None
        if step.op == "Constant" and step.results:
            [value, *_] = infer(step, [], self.opsets)
            array = value.array() if (value.count or 0) <= _MOST_ELEMENTS_READ else None
        elif step.op == "Shape" and step.needs and (extents := self.types.get(step.needs[0], _Type()).extents):
            array = np.array(extents[step.attribute("start", 0) : step.attribute("end", len(extents))], np.int64)
        if array is not None and array.dtype.kind in "bif" and step.results and step.results[0]:
            self.contents[step.results[0]] = onnx.numpy_helper.from_array(array)
