"""The shape of an operator's first result, from its operands and options."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from memplan.formats.flat import FlatTable
from memplan.formats.operators import UNKNOWN, operator_table
from memplan.formats.tflite.kernels import PACKAGE
from memplan.formats.tflite.windows import SAME

Shape = tuple[int, ...]

# These kernels replace the stored shape before the runtime plans. All others trust the file.
RESIZING = frozenset(
    {"GATHER", "GATHER_ND", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "RESHAPE", "EMBEDDING_LOOKUP", "L2_POOL_2D"}
    | {"BATCH_MATMUL"}
)

_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ALL", "REDUCE_ANY")
_SHAPE_KEEPING = ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "CUMSUM", "REVERSE_V2", "ZEROS_LIKE")
_PADS = ("PAD", "PADV2", "MIRROR_PAD")
_RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
_NEED_VALUES = (*_REDUCTIONS, *_PADS, *_RESIZES, "TRANSPOSE", "EXPAND_DIMS", "BROADCAST_TO", "ARG_MAX", "ARG_MIN")


class ShapeMismatch(Exception):
    """No result suits these operands and options. The message says why."""


class KernelCall(NamedTuple):
    """What a rule may look at."""

    op: str
    shapes: Sequence[Shape]  # of the operands
    values: Sequence[int] | None  # of the second operand, if it is a short integer constant
    options: FlatTable | None
    stored: Shape  # of the result, in the file

    def option(self, slot: int, code: str = "i", default: int = 0) -> int:
        return default if self.options is None or self.options.place(slot) is None else self.options.number(slot, code)

    def shape(self, position: int, rank: int | None = None) -> Shape:
        _require(position < len(self.shapes), "an operand is missing")
        _require(rank in (None, len(self.shapes[position])), f"operand {position} must have {rank} dimensions")
        return self.shapes[position]


def is_pointwise(op: str) -> bool:
    """Whether the result has the shape of the operands, after broadcasting."""
    kind = operator_table(PACKAGE).get(op, UNKNOWN).kind
    return op in _SHAPE_KEEPING or (kind in ("elementwise", "broadcast") and op not in ("BROADCAST_TO", "SELECT"))


def has_rule(call: KernelCall) -> bool:
    if call.op in _NEED_VALUES or (call.op == "RESHAPE" and call.stored.count(-1) > 1):
        return call.values is not None
    return call.op in _RULES or is_pointwise(call.op)


def result_shape(call: KernelCall) -> Shape:
    """For a call that has a rule. Raises ShapeMismatch."""
    if call.op in _RULES:
        return _RULES[call.op](call)
    return call.shape(0) if call.op in _SHAPE_KEEPING else _broadcast(call.shape(0), *call.shapes[1:])


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise ShapeMismatch(otherwise)


def _axis(axis: int, rank: int) -> int:
    _require(-rank <= axis < rank, f"there is no axis {axis}")
    return axis % rank


def _values(call: KernelCall, count: int | None = None) -> Sequence[int]:
    values = call.values or ()
    _require(count in (None, len(values)), f"the second operand must hold {count} values")
    return values


def _broadcast(*shapes: Shape) -> Shape:
    axes = [set(extents) - {1} for extents in zip_longest(*map(reversed, shapes), fillvalue=1)]
    _require(all(len(extents) < 2 for extents in axes), "the operands do not broadcast")
    return tuple(max(extents, default=1) for extents in reversed(axes))


def _reshape(call: KernelCall) -> Shape:
    """The kernel goes by the result's stored shape, and never reads the shape operand."""
    shape = tuple(_values(call)) if call.stored.count(-1) > 1 else call.stored
    if shape == (0,) and len(call.shapes) == 1:
        shape = ()  # how old models spell a scalar
    count, known = math.prod(call.shape(0)), math.prod(extent for extent in shape if extent != -1)
    if shape.count(-1) == 1 and known > 0:
        shape = tuple(count // known if extent == -1 else extent for extent in shape)
    fits = math.prod(shape) == count and min(shape, default=0) >= 0
    _require(fits, f"the {count:,} elements of its operand do not have the shape {list(call.stored)}")
    return shape


def _gather(call: KernelCall) -> Shape:
    source, indices, batch = call.shape(0), call.shape(1), call.option(1)
    axis, batch = _axis(call.option(0), len(source)), batch + len(indices) * (batch < 0)
    _require(0 <= batch <= axis and source[:batch] == indices[:batch], "its batch dimensions do not agree")
    return (*source[:axis], *indices[batch:], *source[axis + 1 :])


def _gather_nd(call: KernelCall) -> Shape:
    source, indices = call.shape(0), call.shape(1)
    _require(bool(indices) and indices[-1] <= len(source), "its indices do not suit its operand")
    return (*indices[:-1], *source[indices[-1] :])


def _embedding_lookup(call: KernelCall) -> Shape:
    table = call.shape(1)
    _require(2 <= len(table) <= len(call.stored), "its result has fewer dimensions than its table")
    return (*call.shape(0, 1), *table[1:], *call.stored[len(table) :])


def _depth_to_space(call: KernelCall) -> Shape:
    (batch, height, width, depth), block = call.shape(0, 4), call.option(0)
    _require(block > 0 and depth % block**2 == 0, f"its operand's shape is not a multiple of its block size, {block}")
    return batch, height * block, width * block, depth // block**2


def _space_to_depth(call: KernelCall) -> Shape:
    (batch, height, width, depth), block = call.shape(0, 4), call.option(0)
    _require(
        block > 0 and height % block == width % block == 0,
        f"its operand's shape is not a multiple of its block size, {block}",
    )
    return batch, height // block, width // block, depth * block**2


def _windowed_shape(call: KernelCall, window: Sequence[int], depth: int) -> Shape:
    """`window` is a height and a width. The options give each pair the other way round."""
    source, strides = call.shape(0, 4), (call.option(2), call.option(1))
    _require(min(strides) > 0, "a stride is not positive")
    window = (1, 1) if call.option(0, "b") == SAME else window
    counts = [(source[1 + axis] + strides[axis] - window[axis]) // strides[axis] for axis in (0, 1)]
    _require(min(counts) >= 0, "its window is larger than its operand")
    return source[0], counts[0], counts[1], depth


def _pool(call: KernelCall) -> Shape:
    return _windowed_shape(call, (call.option(4), call.option(3)), call.shape(0, 4)[3])


def _convolution(call: KernelCall) -> Shape:
    weights = call.shape(1, 4)
    slot, depth = (4, weights[0]) if call.op == "CONV_2D" else (5, weights[3])
    dilations = call.option(slot + 1, default=1), call.option(slot, default=1)
    return _windowed_shape(call, [(weights[1 + axis] - 1) * dilations[axis] + 1 for axis in (0, 1)], depth)


def _fully_connected(call: KernelCall) -> Shape:
    source, (units, depth) = call.shape(0), call.shape(1, 2)
    _require(depth > 0 and math.prod(source) % depth == 0, "its weights do not suit its operand")
    return (*source[:-1], units) if call.option(2, "B") else (math.prod(source) // depth, units)


def _batch_matmul(call: KernelCall) -> Shape:
    left, right = call.shape(0), call.shape(1)
    _require(min(len(left), len(right)) >= 2, "an operand is not a matrix")
    rows, inner = left[-2:][:: -1 if call.option(0, "B") else 1]
    other, columns = right[-2:][:: -1 if call.option(1, "B") else 1]
    _require(inner == other, "its matrices cannot be multiplied")
    return (*_broadcast(left[:-2], right[:-2]), rows, columns)


def _concatenation(call: KernelCall) -> Shape:
    first = call.shape(0)
    axis = _axis(call.option(0), len(first))
    total = sum(call.shape(position, len(first))[axis] for position in range(len(call.shapes)))
    return (*first[:axis], total, *first[axis + 1 :])


def _with_axis(shape: Shape, axis: int, extent: int) -> Shape:
    axis = _axis(axis, len(shape) + 1)
    return (*shape[:axis], extent, *shape[axis:])


def _squeeze(call: KernelCall) -> Shape:
    source = call.shape(0)
    axes = {_axis(axis, len(source)) for axis in (call.options.ints(0) if call.options else ())}
    return tuple(extent for axis, extent in enumerate(source) if extent != 1 or (axes and axis not in axes))


def _reduction(call: KernelCall) -> Shape:
    source, keeps = call.shape(0), call.op in _REDUCTIONS and call.option(0, "B")
    axes = {_axis(axis, len(source)) for axis in _values(call)} if source else set()
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(source) if keeps or axis not in axes)


def _transpose(call: KernelCall) -> Shape:
    source = call.shape(0)
    return tuple(source[_axis(axis, len(source))] for axis in _values(call, len(source)))


def _pad(call: KernelCall) -> Shape:
    paddings = _values(call, 2 * len(call.shape(0)))
    return tuple(extent + sum(paddings[2 * axis : 2 * axis + 2]) for axis, extent in enumerate(call.shape(0)))


_RULES: dict[str, Callable[[KernelCall], Shape]] = {
    "RESHAPE": _reshape,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_DEPTH": _space_to_depth,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "CONCATENATION": _concatenation,
    "SQUEEZE": _squeeze,
    "TRANSPOSE": _transpose,
    "PACK": lambda call: _with_axis(call.shape(0), call.option(1), len(call.shapes)),
    "EXPAND_DIMS": lambda call: _with_axis(call.shape(0), _values(call, 1)[0], 1),
    "BROADCAST_TO": lambda call: tuple(_values(call)),
    "SHAPE": lambda call: (len(call.shape(0)),),
    **dict.fromkeys(("L2_POOL_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D"), _pool),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolution),
    **dict.fromkeys((*_REDUCTIONS, "ARG_MAX", "ARG_MIN"), _reduction),
    **dict.fromkeys(_PADS, _pad),
    **dict.fromkeys(_RESIZES, lambda call: (call.shape(0, 4)[0], *_values(call, 2), call.shape(0)[3])),
}
