"""Interval arithmetic on the shapes of bounded tensors, as a model takes them apart and puts them together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from memplan.formats.onnx.blocks import OnnxNode
from memplan.formats.onnx.folding import Array, ConstantFolder
from memplan.formats.onnx.values import OnnxValue, Operands

ValueRange = tuple[Array, Array]

_MAX_ELEMENTS = 256
_MAX_VALUE = 2**31 - 1  # so that no cast or product wraps round
_WIDE_ELEMENTS = (TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE)
_RISING_IN_ALL = frozenset({"Add", "Clip", "Concat", "Max", "Min", "Mul", "Sum"})
_FALLING_IN = {"Neg": 0, "Sub": 1}  # so 100 - n is greatest where n is least
_RISING_IN_FIRST = frozenset(
    {"Cast", "Ceil", "Div", "Expand", "Flatten", "Floor", "Gather", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"}
    | {"Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
)


def value_range_of(value: OnnxValue) -> ValueRange | None:
    if value.value_range or not value.contents or (value.count or 0) > _MAX_ELEMENTS:
        return value.value_range
    array = value.contents.get()
    return None if array is None or array.dtype.kind not in "biuf" else (array, array)


def with_value_range(step: OnnxNode, operands: Operands, result: OnnxValue, opsets: Mapping[str, int]) -> OnnxValue:
    """Where the least and the greatest contents meet, as in a fixed axis of a bounded shape, they are known."""
    if not any(operand and operand.value_range for operand in operands) or result.count is None:
        return result
    ranges = [value_range_of(operand) if operand else None for operand in operands]
    is_complete = all(limits for operand, limits in zip(operands, ranges, strict=True) if operand)
    if result.count > _MAX_ELEMENTS or not is_complete:
        return result
    if step.op == "Equal" and ranges[0] and ranges[1]:
        (low, high), (other_low, other_high) = ranges[0], ranges[1]
        same = (low == high) & (other_low == other_high) & (low == other_low)
        is_decided = np.all(same | (high < other_low) | (low > other_high))
        return replace(result, contents=ConstantFolder(np.asarray(same))) if is_decided else result
    if not _is_monotone(step.op, operands, ranges) or result.element not in _WIDE_ELEMENTS:
        return result
    if (position := _FALLING_IN.get(step.op, len(ranges))) < len(ranges) and (limits := ranges[position]):
        ranges[position] = limits[1], limits[0]
    ends = ([ConstantFolder(limits[end]) if limits else None for limits in ranges] for end in (0, 1))
    least, most = (
        ConstantFolder(None, step.node, end, 0, opsets, result.element, result.extents).get() for end in ends
    )
    if least is None or most is None:
        return result
    if np.array_equal(least, most):
        return replace(result, contents=ConstantFolder(least))
    return replace(result, value_range=(least, most))


def _is_monotone(op: str, operands: Operands, ranges: Sequence[ValueRange | None]) -> bool:
    """Whether the result moves in one direction only, as an element of an operand that has a range rises."""
    given = [limits for limits in ranges if limits]
    varying = [position for position, operand in enumerate(operands) if operand and operand.value_range]
    if any(np.any(np.abs(end) > _MAX_VALUE) for position in varying for end in ranges[position] or ()):
        return False
    if op in ("Mul", "Div", "ReduceProd") and any(np.any(low < 0) for low, _ in given):
        return False
    if op == "Where":
        return 0 not in varying
    return op in _RISING_IN_ALL or op in _FALLING_IN or (op in _RISING_IN_FIRST and varying == [0])
