"""Evident bounds for the operators whose data decides how much of an operand they keep."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from onnx import TensorProto

from memplan.formats.onnx.blocks import OnnxNode
from memplan.formats.onnx.value_ranges import value_range_of
from memplan.formats.onnx.values import OnnxValue, Operands, has_axes, operand_at, optional_operand

Extents = tuple[int, ...]


def _limit_axes(whole: OnnxValue, largest: Extents, limits: Mapping[int, int]) -> OnnxValue:
    """The whole, with each of these axes open and no longer than its limit."""
    limits = {axis % len(largest): limit for axis, limit in limits.items()}
    shape = tuple(None if axis in limits else extent for axis, extent in enumerate(whole.shape or ()))
    case = tuple(min(most, limits.get(axis, most)) for axis, most in enumerate(largest))
    return OnnxValue(whole.element, shape, cases=(case,))


def _vector(element: int, most: int) -> OnnxValue:
    return OnnxValue(element, (None,), cases=((most,),))


def _element_ranges(operand: OnnxValue) -> list[tuple[int, int]] | None:
    """The least and the greatest value of each element."""
    limits = value_range_of(operand)
    if limits is None or limits[0].dtype.kind not in "iu":
        return None
    return list(zip(limits[0].ravel().tolist(), limits[1].ravel().tolist(), strict=True))


def _greatest(operand: OnnxValue, default: int) -> int:
    return max((max(high, 0) for _, high in _element_ranges(operand) or ()), default=default)


def _non_zero(_: OnnxNode, __: Operands, largest: Extents) -> list[OnnxValue]:
    """onnxruntime gives a scalar one row, as it does a vector."""
    rows = max(len(largest), 1)
    return [OnnxValue(TensorProto.INT64, (rows, None), cases=((rows, math.prod(largest)),))]


def _compress(step: OnnxNode, operands: Operands, largest: Extents) -> list[OnnxValue]:
    whole, axis, count = operand_at(operands, 0), step.attribute("axis", None), math.prod(largest)
    flags = max(map(math.prod, operand_at(operands, 1).largest_shapes), default=max((count, *largest)))
    if axis is None:
        return [_vector(whole.element, min(count, flags))]
    return [_limit_axes(whole, largest, {axis: flags})] if has_axes(largest, axis) else []


def _unique(step: OnnxNode, operands: Operands, largest: Extents) -> list[OnnxValue]:
    """The inverse indices are as many as the items, however many of those differ."""
    whole, axis = operand_at(operands, 0), step.attribute("axis", None)
    if axis is None:
        most, items = math.prod(largest), whole.count
        values = _vector(whole.element, most)
    elif whole.shape and has_axes(largest, axis):
        most, items = largest[axis], whole.shape[axis]
        values = _limit_axes(whole, largest, {axis: most})
    else:
        return []
    each = _vector(TensorProto.INT64, most)
    inverse = each if items is None else OnnxValue(TensorProto.INT64, (items,))
    return [values, each, inverse, each] if step.op == "Unique" else [values, inverse, each]


def _non_max_suppression(_: OnnxNode, operands: Operands, __: Extents) -> list[OnnxValue]:
    """Each class of each image keeps up to its limit of boxes. Without a limit, it keeps none."""
    scores = operand_at(operands, 1).largest_shapes
    if not scores or any(len(shape) != 3 for shape in scores):
        return []
    limit = optional_operand(operands, 2)
    most = max(
        images * classes * min(boxes, _greatest(limit, boxes) if limit else 0) for images, classes, boxes in scores
    )
    return [OnnxValue(TensorProto.INT64, (None, 3), cases=((most, 3),))]


def _top_k(step: OnnxNode, operands: Operands, largest: Extents) -> list[OnnxValue]:
    axis = step.attribute("axis", -1)
    if not has_axes(largest, axis):
        return []
    values = _limit_axes(operand_at(operands, 0), largest, {axis: _greatest(operand_at(operands, 1), largest[axis])})
    return [values, replace(values, element=TensorProto.INT64)]


def _split(step: OnnxNode, operands: Operands, largest: Extents) -> list[OnnxValue]:
    axis = step.attribute("axis", 0)
    if not has_axes(largest, axis):
        return []
    return [_limit_axes(operand_at(operands, 0), largest, {axis: largest[axis]})] * len(step.results)


def _slice(step: OnnxNode, operands: Operands, largest: Extents) -> list[OnnxValue]:
    whole, count = operand_at(operands, 0), operand_at(operands, 1).count
    axes = _element_ranges(operand_at(operands, 3)) if any(operands[3:4]) else None
    if count is not None and count <= len(largest) and not any(operands[3:4]):
        axes = [(axis, axis) for axis in range(count)]
    if axes is None or any(low != high or not has_axes(largest, low) for low, high in axes):
        return [_limit_axes(whole, largest, dict(enumerate(largest)))] if largest else []
    starts, ends = _element_ranges(operand_at(operands, 1)), _element_ranges(operand_at(operands, 2))
    strides = _element_ranges(operand_at(operands, 4)) if any(operands[4:]) else [(1, 1)] * len(axes)
    limits = {axis: largest[axis] for axis, _ in axes}
    if starts and ends and strides and len({len(axes), len(starts), len(ends), len(strides)}) == 1:
        for (axis, _), start, end, (stride, _) in zip(axes, starts, ends, strides, strict=True):
            limits[axis] = -(-_longest_window(largest[axis], start, end) // stride) if stride > 0 else largest[axis]
    return [_limit_axes(whole, largest, limits)]


def _longest_window(extent: int, start: tuple[int, int], end: tuple[int, int]) -> int:
    """For any length up to `extent`. A window that starts from the back may be longest on a shorter axis."""
    if start[0] < 0:
        return min(extent, -start[0]) if start[1] < 0 else extent
    last = extent if end[0] < 0 <= end[1] else end[1]
    return len(range(extent)[start[0] : last])


# Each is given a largest shape of the first operand, and cannot shrink when that grows.
BOUNDS: Mapping[str, Callable[[OnnxNode, Operands, Extents], list[OnnxValue]]] = {
    "Compress": _compress,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "Slice": _slice,
    "Split": _split,
    "TopK": _top_k,
    "Unique": _unique,
    "com.microsoft.Unique": _unique,
}
