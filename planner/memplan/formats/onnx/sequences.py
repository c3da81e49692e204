"""Shape rules for sequences and optional values. A sequence takes the bytes of all its items."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from memplan.formats.onnx.blocks import Rule, Step
from memplan.formats.onnx.folding import Contents
from memplan.formats.onnx.values import Operands, Value, either

MAX_ITEMS = 1 << 16


def sequence(items: Sequence[Value | None] | None) -> Value:
    return Value(is_tensor=False, items=None if items is None else tuple(item or Value() for item in items))


def number(value: Value | None) -> int | None:
    """The one integer or truth value that a tensor holds, if that is known."""
    array = value.contents.get() if value and value.contents and value.count == 1 else None
    return int(array.item()) if array is not None and array.dtype.kind in "biu" else None


def _operand(operands: Operands, position: int) -> Value | None:
    return operands[position] if position < len(operands) else None


def _items(operands: Operands) -> list[Value] | None:
    first = _operand(operands, 0)
    return None if first is None or first.items is None else list(first.items)


def _insert(_: Step, operands: Operands) -> list[Value]:
    items, item, given = _items(operands), _operand(operands, 1), _operand(operands, 2)
    if items is None or item is None:
        return [sequence(None)]
    position = len(items) if given is None else number(given)
    if position is not None:
        return [sequence([*items[:position], item, *items[position:]])]
    unordered = sequence([either([*items, item])] * (len(items) + 1))
    return [replace(unordered, most_bytes=sequence([*items, item]).bytes)]


def _erase(_: Step, operands: Operands) -> list[Value]:
    items, given = _items(operands), _operand(operands, 1)
    if not items:
        return [sequence(None)]
    position = -1 if given is None else number(given)
    if position is None or not -len(items) <= position < len(items):
        return [sequence([either(items)] * (len(items) - 1))]
    del items[position]
    return [sequence(items)]


def _at(_: Step, operands: Operands) -> list[Value]:
    items, position = _items(operands), number(_operand(operands, 1))
    if not items:
        return [Value()]
    return [items[position] if position is not None and -len(items) <= position < len(items) else either(items)]


def _length(_: Step, operands: Operands) -> list[Value]:
    items = _items(operands)
    return [Value(TensorProto.INT64, (), contents=None if items is None else Contents(np.array(len(items), np.int64)))]


def _split(step: Step, operands: Operands) -> list[Value]:
    whole, split, axis = _operand(operands, 0), _operand(operands, 1), step.attribute("axis", 0)
    if whole is None or not (shape := whole.extents) or not -len(shape) <= axis < len(shape):
        return [replace(sequence(None), most_bytes=whole.bytes if whole else None)]
    before, extent, after = shape[:axis], shape[axis], shape[axis:][1:]
    lengths = np.array(1) if split is None else split.contents.get() if split.contents else None
    if lengths is None or lengths.dtype.kind != "i" or lengths.ndim > 1 or (lengths < 1 - lengths.ndim).any():
        return [replace(sequence(None), most_bytes=whole.bytes)]
    if lengths.ndim == 0 and extent // int(lengths) > MAX_ITEMS:
        return [replace(sequence(None), most_bytes=whole.bytes)]
    if split is None and not step.attribute("keepdims", 1):
        return [sequence([Value(whole.element, before + after)] * extent)]
    if lengths.ndim == 0:
        lengths = np.diff([*range(0, extent, int(lengths)), extent])
    return [sequence([Value(whole.element, (*before, int(length), *after)) for length in lengths])]


def _concat(step: Step, operands: Operands) -> list[Value]:
    items, axis, stacks = _items(operands), step.attribute("axis", 0), bool(step.attribute("new_axis", 0))
    shapes = [item.extents for item in items or () if item.extents is not None]
    if not items or len(shapes) < len(items) or len(set(map(len, shapes))) > 1:
        return [Value(items[0].element if items else 0, most_bytes=operands[0].bytes if operands[0] else None)]
    rank = len(shapes[0]) + stacks
    if not -rank <= axis < rank:
        return [Value()]
    axis %= rank
    extent = len(shapes) if stacks else sum(shape[axis] for shape in shapes)
    return [Value(items[0].element, (*shapes[0][:axis], extent, *shapes[0][axis + (not stacks) :]))]


def _optional(_: Step, operands: Operands) -> list[Value]:
    return [_operand(operands, 0) or Value(is_tensor=False, most_bytes=0)]


def _identity(_: Step, operands: Operands) -> list[Value] | None:
    return [first] if (first := _operand(operands, 0)) else None


RULES: Mapping[str, Rule] = {
    "Identity": _identity,
    "Optional": _optional,
    "OptionalGetElement": _identity,
    "OptionalHasElement": lambda _, __: [Value(TensorProto.BOOL, ())],
    "SequenceEmpty": lambda _, __: [sequence(())],
    "SequenceConstruct": lambda _, operands: [sequence(operands)],
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SequenceAt": _at,
    "SequenceLength": _length,
    "SplitToSequence": _split,
    "ConcatFromSequence": _concat,
}
