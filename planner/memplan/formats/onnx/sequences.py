"""Shape rules for sequences and optional values. A sequence takes the bytes of all its items."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from memplan.formats.onnx.blocks import OnnxNode, Rule
from memplan.formats.onnx.values import OnnxValue, Operands, int_value, join_values, known_constant, optional_operand

MAX_ITEMS = 1 << 16


def sequence(items: Sequence[OnnxValue | None] | None) -> OnnxValue:
    return OnnxValue(is_tensor=False, items=None if items is None else tuple(item or OnnxValue() for item in items))


def _items(operands: Operands) -> list[OnnxValue] | None:
    first = optional_operand(operands, 0)
    return None if first is None or first.items is None else list(first.items)


def _insert(_: OnnxNode, operands: Operands) -> list[OnnxValue]:
    items, item, given = _items(operands), optional_operand(operands, 1), optional_operand(operands, 2)
    if items is None or item is None:
        return [sequence(None)]
    position = len(items) if given is None else int_value(given)
    if position is not None:
        return [sequence([*items[:position], item, *items[position:]])]
    unordered = sequence([join_values([*items, item])] * (len(items) + 1))
    return [replace(unordered, most_bytes=sequence([*items, item]).bytes)]


def _erase(_: OnnxNode, operands: Operands) -> list[OnnxValue]:
    items, given = _items(operands), optional_operand(operands, 1)
    if not items:
        return [sequence(None)]
    position = -1 if given is None else int_value(given)
    if position is None or not -len(items) <= position < len(items):
        return [sequence([join_values(items)] * (len(items) - 1))]
    del items[position]
    return [sequence(items)]


def _at(_: OnnxNode, operands: Operands) -> list[OnnxValue]:
    items, position = _items(operands), int_value(optional_operand(operands, 1))
    if not items:
        return [OnnxValue()]
    return [items[position] if position is not None and -len(items) <= position < len(items) else join_values(items)]


def _length(_: OnnxNode, operands: Operands) -> list[OnnxValue]:
    items = _items(operands)
    return [OnnxValue(TensorProto.INT64, ()) if items is None else known_constant(len(items))]


def _split(step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    whole, split, axis = optional_operand(operands, 0), optional_operand(operands, 1), step.attribute("axis", 0)
    if whole is None or not (shape := whole.extents) or not -len(shape) <= axis < len(shape):
        return [replace(sequence(None), most_bytes=whole.bytes if whole else None)]
    before, extent, after = shape[:axis], shape[axis], shape[axis:][1:]
    lengths = np.array(1) if split is None else split.array()
    if lengths is None or lengths.dtype.kind != "i" or lengths.ndim > 1 or (lengths < 1 - lengths.ndim).any():
        return [replace(sequence(None), most_bytes=whole.bytes)]
    if lengths.ndim == 0 and extent // int(lengths) > MAX_ITEMS:
        return [replace(sequence(None), most_bytes=whole.bytes)]
    if split is None and not step.attribute("keepdims", 1):
        return [sequence([OnnxValue(whole.element, before + after)] * extent)]
    if lengths.ndim == 0:
        lengths = np.diff([*range(0, extent, int(lengths)), extent])
    return [sequence([OnnxValue(whole.element, (*before, int(length), *after)) for length in lengths])]


def _concat(step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    items, axis, stacks = _items(operands), step.attribute("axis", 0), bool(step.attribute("new_axis", 0))
    shapes = [item.extents for item in items or () if item.extents is not None]
    if not items or len(shapes) < len(items) or len(set(map(len, shapes))) > 1:
        return [OnnxValue(items[0].element if items else 0, most_bytes=operands[0].bytes if operands[0] else None)]
    rank = len(shapes[0]) + stacks
    if not -rank <= axis < rank:
        return [OnnxValue()]
    axis %= rank
    extent = len(shapes) if stacks else sum(shape[axis] for shape in shapes)
    return [OnnxValue(items[0].element, (*shapes[0][:axis], extent, *shapes[0][axis + (not stacks) :]))]


def _optional(_: OnnxNode, operands: Operands) -> list[OnnxValue]:
    return [optional_operand(operands, 0) or OnnxValue(is_tensor=False, most_bytes=0)]


def _identity(_: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    return [first] if (first := optional_operand(operands, 0)) else None


RULES: Mapping[str, Rule] = {
    "Identity": _identity,
    "Optional": _optional,
    "OptionalGetElement": _identity,
    "OptionalHasElement": lambda _, __: [OnnxValue(TensorProto.BOOL, ())],
    "SequenceEmpty": lambda _, __: [sequence(())],
    "SequenceConstruct": lambda _, operands: [sequence(operands)],
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SequenceAt": _at,
    "SequenceLength": _length,
    "SplitToSequence": _split,
    "ConcatFromSequence": _concat,
}
