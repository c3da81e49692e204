"""Checks that a tiled model computes what its original does, from the two files alone.

Each new tensor is followed as a box within a tensor of the original. Copies move boxes about. Any other operator must
be the original's, and must find under each of its windows what the original found there.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memplan.formats.flat import FlatTable
from memplan.formats.tflite.model import Key, Model, Operation, Root, call_of, parse_model
from memplan.formats.tflite.shapes import Shape, ShapeMismatch, result_shape
from memplan.formats.tflite.tiles import tile_of
from memplan.formats.tflite.windows import OPTION_WIDTHS, pad_before, window_axes
from memplan.model.faults import Fault

_ZERO, _LOWEST, _LEFT_OUT = "zero", "lowest", "left out"  # what a window finds outside a tensor
_OWN_PADDING = {"CONV_2D": _ZERO, "DEPTHWISE_CONV_2D": _ZERO, "MAX_POOL_2D": _LOWEST, "AVERAGE_POOL_2D": _LEFT_OUT}
_PADS = ("PAD", "PADV2")


class _Box(NamedTuple):
    key: Key  # of the original
    start: Shape
    shape: Shape
    fill: str | None = None  # of what lies outside that tensor


class _Difference(Exception):
    pass


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise _Difference(otherwise)


class _Tables:
    """A model with its tensors' tables."""

    def __init__(self, data: bytes) -> None:
        self.model: Model = parse_model(data)
        self.tensors, self.operations = self.model.tensors, self.model.subgraphs[0].operations
        self._tables = self.model.root.children(Root.SUBGRAPHS)[0].children(0)
        self._buffers = self.model.root.children(Root.BUFFERS)

    def table_of(self, key: Key) -> int | None:
        return _from_the_end(self._tables[key.tensor]) if key in self.tensors else None

    def quantisation(self, key: Key) -> tuple[str, list[int], list[int]]:
        """The scales as their bits, so that a NaN equals itself."""
        if (table := self._tables[key.tensor].child(4)) is None:
            return self.tensors[key].type, [], []
        return self.tensors[key].type, table.array(2, "<u4").tolist(), table.array(3, "<i8").tolist()

    def content(self, key: Key) -> np.ndarray:
        """With the bytes of each element as one more axis."""
        return self._buffers[self.tensors[key].buffer].array(0, "u1").reshape(*self.tensors[key].shape, -1)


def _from_the_end(table: FlatTable | None) -> int | None:
    """The original is the end of the tiled file, so this is the same in both."""
    return len(table.file.data) - table.position if table else None


def tiling_faults(original: bytes, tiled: bytes) -> Iterator[Fault]:
    comparison, place = _Comparison(_Tables(original), _Tables(tiled)), "the file"
    try:
        _require(tiled.endswith(original), "does not hold the original")
        for operation in comparison.new.operations:
            place = operation.id
            comparison.follow(operation)
        place = "the file"
        comparison.check_whole()
    except (_Difference, ShapeMismatch) as difference:
        yield Fault("rewrite", f"in the tiled model, {place} {difference}")


class _Comparison:
    def __init__(self, old: _Tables, new: _Tables) -> None:
        self.old, self.new = old, new
        self.writers = {key: operation for operation in old.operations for key in operation.results}
        self.positions = {_from_the_end(operation.table): operation.position for operation in old.operations}
        self.boxes: dict[Key, _Box] = {}
        self.kept: list[int] = []

    def follow(self, operation: Operation) -> None:
        if (position := self.positions.get(_from_the_end(operation.table))) is not None:
            _require(all(map(self._is_old, operation.reads + operation.results)), "has lost one of its tensors")
            self.kept.append(position)
            return
        [key] = operation.results
        result, tile = self.new.tensors[key], tile_of(self.new.tensors[key].name)
        box = _whole(self.old, key) if self._is_old(key) else None
        if tile and not (tile.role or box):
            box = _Box(tile.key, tuple(tile.span.start * (axis == tile.axis) for axis in range(4)), result.shape)
        writer = self.writers.get(box.key) if box else None
        # A concatenation along another axis is a layer. Along the axis of the tiles, it only joins them.
        if box and writer and writer.op == operation.op and not self._joins_tiles(operation, box):
            self._check_layer(operation, writer, box)
        else:
            _require(box in (None, copied := self._copied(operation)), "does not put together its whole result")
            box = copied
        _require(box.shape == result.shape, "has a result of the wrong shape")
        _require(self.new.quantisation(key) == self.old.quantisation(box.key), "changes a type or a quantisation")
        self.boxes[key] = box

    def check_whole(self) -> None:
        old, new = (Counter(key for op in own.operations for key in op.results) for own in (self.old, self.new))
        ends = self.old.model.subgraphs[0].inputs + self.old.model.subgraphs[0].outputs
        _require(self.kept == sorted(set(self.kept)), "has the other operators in another order")
        _require(all(map(self._is_old, ends)), "has lost an input or an output")
        _require(all(new[key] == old[key] for key in self.old.tensors if self._is_old(key)), "has lost a result")
        left_out = {*self.positions.values()} - {*self.kept}
        _require(all(self.old.operations[at].results for at in left_out), "has lost an operator")

    def _is_old(self, key: Key) -> bool:
        return self.new.table_of(key) == self.old.table_of(key)

    def _box(self, key: Key | None) -> _Box:
        if key is None or not (self._is_old(key) or key in self.boxes):
            raise _Difference("reads a tensor that has not been written")
        return self.boxes.get(key) or _whole(self.old, key)

    def _joins_tiles(self, operation: Operation, box: _Box) -> bool:
        return operation.op == "CONCATENATION" and self._box(operation.operands[0]).key == box.key

    def _copied(self, operation: Operation) -> _Box:
        first, values = (
            self._box(operation.operands[0]),
            [self.new.tensors[key].values or () for key in operation.reads],
        )
        _require(first.fill is None, "copies padding")
        if operation.op in _PADS:
            return self._padded(self.new, operation, first)
        if operation.op == "SLICE":
            axes = list(zip(first.shape, values[1], values[2], strict=True))
            shape = tuple(extent - start if size == -1 else size for extent, start, size in axes)
            _require(all(0 <= a < a + n <= most for (most, a, _), n in zip(axes, shape, strict=True)), "cuts too much")
            return first._replace(start=_added(first.start, values[1]), shape=shape)
        _require(operation.op == "CONCATENATION", "is not in the original")
        axis, extent = call_of(self.new.tensors, operation).option(0), 0
        for box in map(self._box, operation.operands):
            shape = _added(first.shape, _along(axis, box.shape[axis] - first.shape[axis]))
            _require(box == _Box(first.key, _added(first.start, _along(axis, extent)), shape), "joins the wrong tiles")
            extent += box.shape[axis]
        return first._replace(shape=_added(first.shape, _along(axis, extent - first.shape[axis])))

    def _padded(self, owner: _Tables, operation: Operation, box: _Box) -> _Box:
        pads, bounds = owner.tensors[operation.reads[1]].values or (), self.old.tensors[box.key].shape
        before, after, stops = pads[::2], pads[1::2], _added(box.start, box.shape)
        for start, stop, bound, first, last in zip(box.start, stops, bounds, before, after, strict=True):
            _require(not (first and start) and not (last and stop != bound), "pads where there are values")
        if operation.op == "PADV2":
            dtype = np.dtype(owner.tensors[operation.reads[2]].type).newbyteorder("<")
            lowest = -np.inf if dtype.kind == "f" else np.iinfo(dtype).min
            _require(owner.content(operation.reads[2]).view(dtype).item() == lowest, "pads with the wrong value")
        corner, fill = _added(box.start, [-count for count in before]), _ZERO if operation.op == "PAD" else _LOWEST
        return _Box(box.key, corner, _added(box.shape, _added(before, after)), fill)

    def _check_layer(self, operation: Operation, original: Operation, result: _Box) -> None:
        bounds, call = self.old.tensors[result.key].shape, call_of(self.new.tensors, operation)
        _require(all(np.less_equal(_added(result.start, result.shape), bounds)), "makes more than the original")
        _require(result_shape(call) == result.shape, "has a result of the wrong shape")
        _require(len(operation.operands) == len(original.operands), "has other operands")
        if operation.op in _OWN_PADDING:
            self._check_windows(operation, original, result)
            self._check_weights(operation, original, result)
            return
        _require(_from_the_end(call.options) == _from_the_end(original.table.child(4)), "has other options")
        _require(result.shape[2:] == bounds[2:], "is cut across its rows")
        for box, whole in zip(
            map(self._box, operation.operands), (_whole(self.old, k) for k in original.reads), strict=True
        ):
            if len(whole.shape) >= 3 and whole.shape[-3] != 1:
                whole = whole._replace(start=result.start, shape=(1, result.shape[1], *whole.shape[2:]))
            _require(box == whole, "reads the wrong rows")

    def _check_windows(self, operation: Operation, original: Operation, result: _Box) -> None:
        found, expected = self._box(operation.operands[0]), _whole(self.old, original.reads[0])
        if found.key != expected.key and (pad := self.writers.get(expected.key)) and pad.op == "PAD":
            _require(self.old.quantisation(expected.key) == self.old.quantisation(found.key), "pads with another value")
            expected = self._padded(self.old, pad, _whole(self.old, pad.reads[0]))
        _require(found.key == expected.key, "reads the wrong tensor")
        channels = (expected.start[3], expected.shape[3])
        if operation.op != "CONV_2D" and result.shape[3] != self.old.tensors[result.key].shape[3]:
            _require(expected.shape[3] == self.old.tensors[result.key].shape[3], "cuts channels that are multiplied")
            channels = (result.start[3], result.shape[3])
        _require((found.start[3], found.shape[3]) == channels, "reads the wrong channels")
        ours = self._windows(self.new, operation, found, result)
        theirs = self._windows(self.old, original, expected, _whole(self.old, result.key))
        _require(ours[0] == theirs[0], "has its windows in the wrong place")
        _require(ours[1] <= theirs[1] and len(theirs[1]) < 2, "finds another value outside its operand")

    def _windows(self, owner: _Tables, operation: Operation, source: _Box, result: _Box) -> tuple[object, set[str]]:
        """The options, with where the whole result's first window would start; and what they find outside."""
        call = call_of(owner.tensors, operation)
        if call.options is None:
            raise _Difference("has no options")
        widths = enumerate(OPTION_WIDTHS[operation.op])
        geometry: list[object] = [call.option(slot, code, -1) for slot, code in widths if slot]
        fills = {source.fill} if source.fill else set()
        for at, axis in enumerate(
            window_axes(operation.op, call.options, call.shapes[-1 if len(call.shapes) == 1 else 1]), 1
        ):
            before = pad_before(call.option(0, "b"), axis, source.shape[at], result.shape[at]) or 0
            after = (result.shape[at] - 1) * axis.stride + axis.reach - before - source.shape[at]
            room = self.old.tensors[source.key].shape[at] - source.start[at] - source.shape[at]
            _require(not (before and source.start[at] > 0) and not (after > 0 < room), "pads where there are values")
            fills |= {_OWN_PADDING[operation.op]} if before or after > 0 else set()
            geometry.append((axis, source.start[at] - before - result.start[at] * axis.stride))
        return geometry, fills

    def _check_weights(self, operation: Operation, original: Operation, result: _Box) -> None:
        channels = range(result.start[3], result.start[3] + result.shape[3])
        is_whole = len(channels) == self.old.tensors[result.key].shape[3]
        axes = (3 if operation.op == "DEPTHWISE_CONV_2D" else 0, 0)
        for key, whole, axis in zip(operation.operands[1:], original.operands[1:], axes, strict=False):
            if is_whole or key is None or whole is None:
                _require(key == whole and (key is None or self._is_old(key)), "has other weights")
                continue
            element_type, scales, zeros = self.old.quantisation(whole)
            cut = (
                element_type,
                *(own[channels.start : channels.stop] if len(own) > 1 else own for own in (scales, zeros)),
            )
            is_equal = np.array_equal(self.new.content(key), self.old.content(whole).take(channels, axis))
            _require(is_equal and self.new.quantisation(key) == cut, "has the weights of other channels")


def _whole(owner: _Tables, key: Key) -> _Box:
    return _Box(key, (0,) * len(owner.tensors[key].shape), owner.tensors[key].shape)


def _added(one: Shape | list[int], other: Shape | list[int]) -> Shape:
    return tuple(map(sum, zip(one, other, strict=True)))


def _along(axis: int, extent: int) -> Shape:
    return tuple(extent * (at == axis) for at in range(4))
