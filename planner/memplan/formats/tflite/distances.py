"""How far below its operand a result must start, from the order in which the reference kernels read and write.

Each of these kernels writes its result from the first element to the last, and reads what an element needs just
before writing it. When it reads for element e, the e elements before are written. So the distance is the most by
which e exceeds the lowest element that it reads. Both are sums over the axes, so each axis is maximised by itself.
"""

import math
from collections.abc import Sequence

from memplan.formats.flat import FlatTable
from memplan.formats.tflite.model import Model, Operation
from memplan.formats.tflite.windows import UNION_MEMBERS, pad_before, window_axes
from memplan.model.dtypes import element_size

KERNELS = "TFLite Micro's reference kernels (not optimised ones such as CMSIS-NN's)"

_TYPES = ("float32", "int8", "int16")
_PADS = ("PAD", "PADV2")


def min_distance(model: Model, operation: Operation) -> int | None:
    """In bytes, to its first operand. None for other kernels, and where shapes and options do not agree."""
    if operation.op not in (*UNION_MEMBERS, *_PADS) or len(operation.results) != 1:
        return None
    operands = [model.tensors[key] for key in operation.operands[:2] if key is not None]
    if not operands or None in operation.operands[:2]:
        return None
    source, result = operands[0], model.tensors[operation.results[0]]
    alike = source.type == result.type and len(source.shape) == len(result.shape)
    if not (alike and source.type in _TYPES and source.bytes and result.bytes):
        return None
    if operation.op in _PADS:
        elements = _pad_distance(source.shape, result.shape, operands[-1].values or ())
    else:
        elements = _window_distance(operation, source.shape, operands[-1].shape, result.shape)
    return None if elements is None else elements * element_size(source.type)


def _pad_distance(source: Sequence[int], result: Sequence[int], paddings: Sequence[int]) -> int | None:
    """The last element of the operand moves furthest."""
    if len(paddings) != 2 * len(source) or min(paddings, default=-1) < 0:
        return None
    last = 0
    for extent, padded, before, after in zip(source, result, paddings[::2], paddings[1::2], strict=True):
        if before + extent + after != padded:
            return None
        last = last * padded + before + extent - 1
    return last - (math.prod(source) - 1)


def _window_distance(
    operation: Operation, source: Sequence[int], weights: Sequence[int], result: Sequence[int]
) -> int | None:
    options = operation.table.child(4)
    if options is None or operation.table.number(3, "B") != UNION_MEMBERS[operation.op]:
        return None
    if not len(source) == len(weights) == 4 or source[0] != result[0]:
        return None
    groups = _channel_groups(operation.op, options, source[3], weights, result[3])
    slides = window_axes(operation.op, options, weights)
    pads = [pad_before(options.number(0, "b"), *axis) for axis in zip(slides, source[1:3], result[1:3], strict=True)]
    if not groups or pads[0] is None or pads[1] is None:
        return None
    written, read = ([math.prod(shape[axis:]) for axis in (1, 2, 3)] for shape in (result, source))
    made, used = result[3] // groups, source[3] // groups
    return (
        (source[0] - 1) * max(written[0] - read[0], 0)
        + _lead(result[1], slides[0].stride, pads[0], written[1], read[1])
        + _lead(result[2], slides[1].stride, pads[1], written[2], read[2])
        + (groups - 1) * max(made - used, 0)
        + (made - 1)
    )


def _channel_groups(op: str, options: FlatTable, used: int, weights: Sequence[int], made: int) -> int:
    """The runs of result channels that each read one run of the operand's channels; 0 if the depths do not agree."""
    if op == "CONV_2D":
        groups = used // weights[3] if weights[3] > 0 and used % weights[3] == 0 else 0
        return groups if groups and made == weights[0] and made % groups == 0 else 0
    if op == "DEPTHWISE_CONV_2D":
        return used if made == weights[3] == used * options.number(3, "i") else 0
    return used if made == used else 0


def _lead(windows: int, stride: int, pad: int, written: int, read: int) -> int:
    """The most by which writing is ahead of reading along one axis: a line that bends where the padding ends."""
    corners = (min(index, windows - 1) for index in (pad // stride, pad // stride + 1, windows))
    return max(index * written - max(index * stride - pad, 0) * read for index in corners)
