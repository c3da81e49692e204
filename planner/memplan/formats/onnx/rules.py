"""Shape rules of our own, where those of the onnx package say too little, or not what runtimes do."""

import math
from collections.abc import Mapping

import numpy as np
import onnx

from memplan.formats.onnx import contrib, ml, sequences
from memplan.formats.onnx.blocks import OnnxNode, Rule
from memplan.formats.onnx.folding import ConstantFolder
from memplan.formats.onnx.values import OnnxValue, Operands, operand_at, value_of_weight

_Tensor = onnx.TensorProto


def _constant(step: OnnxNode, _: Operands) -> list[OnnxValue] | None:
    for attribute in step.node.attribute:
        match attribute.name:
            case "value":
                return [value_of_weight(attribute.t)]
            case "sparse_value":
                return [value_of_weight(attribute.sparse_tensor)]
            case "value_int":
                tensor = _Tensor(data_type=_Tensor.INT64, int64_data=[attribute.i])
            case "value_ints":
                tensor = _Tensor(data_type=_Tensor.INT64, int64_data=attribute.ints, dims=[len(attribute.ints)])
            case "value_float":
                tensor = _Tensor(data_type=_Tensor.FLOAT, float_data=[attribute.f])
            case "value_floats":
                tensor = _Tensor(data_type=_Tensor.FLOAT, float_data=attribute.floats, dims=[len(attribute.floats)])
            case "value_string":
                tensor = _Tensor(data_type=_Tensor.STRING, string_data=[attribute.s])
            case "value_strings":
                tensor = _Tensor(data_type=_Tensor.STRING, string_data=attribute.strings, dims=[len(attribute.strings)])
            case _:
                continue
        return [value_of_weight(tensor)]
    return None


def known_constant(array: object, element: int = _Tensor.INT64) -> OnnxValue:
    contents = np.asarray(array, onnx.helper.tensor_dtype_to_np_dtype(element))
    return OnnxValue(element, contents.shape, contents=ConstantFolder(contents))


def _shape(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    if not operands or not operands[0] or operands[0].shape is None:
        return None
    axes = slice(step.attribute("start", 0), step.attribute("end", None))
    extents = operands[0].shape[axes]
    if None not in extents:
        return [known_constant(extents)]
    most = [max(axis) for axis in zip(*operands[0].cases, strict=True)][axes]
    least = [extent or 0 for extent in extents]
    span = (np.array(least, np.int64), np.array(most, np.int64)) if most else None
    return [OnnxValue(_Tensor.INT64, (len(extents),), span=span)]


def _size(_: OnnxNode, operands: Operands) -> list[OnnxValue]:
    whole = operand_at(operands, 0)
    most = max(map(math.prod, whole.largest_shapes), default=2**63)
    if most >= 2**63:
        return [OnnxValue(_Tensor.INT64, ())]
    if whole.count is not None:
        return [known_constant(most)]
    return [OnnxValue(_Tensor.INT64, (), span=(np.array(0, np.int64), np.array(most, np.int64)))]


# In place of the package's rule, unless they return None.
RULES: Mapping[str, Rule] = {
    "Constant": _constant,
    "Shape": _shape,
    "Size": _size,
    **dict.fromkeys(("GroupNormalization", "MeanVarianceNormalization"), contrib.like_first),
    **ml.RULES,
    **sequences.RULES,
}
