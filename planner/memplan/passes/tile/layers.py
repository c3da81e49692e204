"""The operators of a model as layers: which can be computed a few rows at a time, and which rows they then read."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from memplan.formats.flat import FlatFile
from memplan.formats.operators import UNKNOWN, operator_table
from memplan.formats.tflite.kernels import PACKAGE, kernel_types
from memplan.formats.tflite.model import Key, Model, Operation, Root, Tensor, call_of
from memplan.formats.tflite.shapes import ShapeMismatch, has_rule, result_shape
from memplan.formats.tflite.windows import OPTION_WIDTHS, SAME, UNION_MEMBERS, WindowAxis, pad_before, window_axes

ROWS, COLUMNS, CHANNELS = 1, 2, 3  # axes

_TYPES = ("float32", "int8", "int16")  # that SLICE, CONCATENATION and PAD all take
_NOT_POINTWISE = ("BROADCAST_TO", "SELECT")


class Window(NamedTuple):
    """Along one axis. The first window starts `before` places outside the operand."""

    axis: WindowAxis
    before: int

    def span(self, results: range) -> range:
        """The places that the windows of these results cover, padding included."""
        start = results.start * self.axis.stride - self.before
        return range(start, start + (len(results) - 1) * self.axis.stride + self.axis.reach)


POINT = Window(WindowAxis(1, 1), 0)


@dataclass(frozen=True, eq=False)
class Layer:
    """An operator, together with a PAD that serves it alone."""

    operation: Operation
    operands: tuple[Key | None, ...]  # with the PAD's operand in place of its result
    pad: Operation | None = None
    cut: tuple[int, ...] = ()  # the operands that are read by rows; none if the layer must run whole
    down: Window = POINT
    across: Window = POINT

    @property
    def result(self) -> Key:
        return self.operation.results[0]

    @property
    def sources(self) -> list[Key]:
        return [key for position, key in enumerate(self.operands) if key and position in self.cut]

    @property
    def has_window(self) -> bool:
        return self.operation.op in UNION_MEMBERS

    @property
    def pads_with_lowest(self) -> bool:
        """A pooling with SAME padding leaves out what lies outside, which for a maximum is the lowest value."""
        return self.operation.op == "MAX_POOL_2D" and self.pad is None

    def pads_itself(self, source: tuple[int, int], result: tuple[int, int], top: int) -> bool:
        """Whether SAME padding gives just the windows that are wanted, on so many rows and columns."""
        is_same_value = self.operation.op.endswith("CONV_2D") or self.pad is None
        axes = zip((self.down.axis, self.across.axis), source, result, strict=True)
        return is_same_value and [pad_before(SAME, *axis) for axis in axes] == [top, self.across.before]


def find_layers(model: Model) -> list[Layer]:
    main = model.subgraphs[0]
    readers = Counter([*main.outputs, *(key for operation in main.operations for key in operation.reads)])
    writers = Counter([*main.inputs, *(key for operation in main.operations for key in operation.results)])
    pads = {op.results[0]: op for op in main.operations if _is_image_pad(model, op) and readers[op.results[0]] == 1}
    layers = []
    for operation in main.operations:
        layer = Layer(operation, operation.operands)
        if _may_be_cut(model, operation, writers):
            pad = pads.get(operation.reads[0])
            is_plain = pad is not None and _may_be_cut(model, pad, writers)
            layer = _windowed(model, layer, pad if is_plain else None) if layer.has_window else _pointwise(model, layer)
        layers.append(layer)
    absorbed = {layer.pad for layer in layers}
    return [layer for layer in layers if layer.operation not in absorbed]


def is_folded(model: Model, layer: Layer) -> bool:
    """Whether its PAD can simply become SAME padding."""
    if layer.pad is None:
        return False
    source, result = model.tensors[layer.sources[0]].shape, model.tensors[layer.result].shape
    return layer.pads_itself((source[ROWS], source[COLUMNS]), (result[ROWS], result[COLUMNS]), layer.down.before)


def is_image(tensor: Tensor) -> bool:
    is_plain = not (tensor.constant_bytes or tensor.is_variable or tensor.is_resized)
    return is_plain and tensor.type in _TYPES and len(tensor.shape) == 4 and tensor.shape[0] == 1 <= min(tensor.shape)


def _may_be_cut(model: Model, operation: Operation, writers: Counter[Key]) -> bool:
    if operation.op not in kernel_types() or len(operation.results) != 1 or not operation.operands:
        return False
    tensors = [key for key in operation.reads + operation.results if not model.tensors[key].constant_bytes]
    is_written_once = all(writers[key] == 1 and not model.tensors[key].is_variable for key in tensors)
    makes_image = operation.operands[0] is not None and is_image(model.tensors[operation.results[0]])
    return is_written_once and makes_image and _has_its_shape(model, operation)


def _has_its_shape(model: Model, operation: Operation) -> bool:
    """Most kernels trust the file's shape of their result. If that is wrong, tiles would not make the same bytes."""
    call = call_of(model.tensors, operation)
    try:
        return has_rule(call) and result_shape(call) == model.tensors[operation.results[0]].shape
    except ShapeMismatch:
        return False


def _paddings(model: Model, operation: Operation) -> tuple[int, ...]:
    return (model.tensors[operation.reads[1]].values or ()) if len(operation.reads) == 2 else ()


def _is_image_pad(model: Model, operation: Operation) -> bool:
    """It adds only rows and columns, of the value that a convolution takes for zero."""
    if operation.op != "PAD" or len(operation.results) != 1 or len(pads := _paddings(model, operation)) != 8:
        return False
    source, result = (model.tensors[key] for key in (operation.reads[0], operation.results[0]))
    grown = tuple(map(sum, zip(source.shape, pads[::2], pads[1::2], strict=False)))
    if not is_image(source) or result.shape != grown or min(pads) < 0 or any(pads[:2] + pads[6:]):
        return False
    return _quantisation(model, operation.reads[0]) == _quantisation(model, operation.results[0])


def _quantisation(model: Model, key: Key) -> list[bytes]:
    table = FlatFile(model.root.file.data).root().children(Root.SUBGRAPHS)[0].children(0)[key.tensor].child(4)
    return [table.array(2, "<f4").tobytes(), table.array(3, "<i8").tobytes()] if table else [b"", b""]


def _windowed(model: Model, whole: Layer, pad: Operation | None) -> Layer:
    operation, options = whole.operation, whole.operation.table.child(4)
    source, *constants = (model.tensors[key] for key in operation.reads)
    weights, result = constants[0].shape if constants else source.shape, model.tensors[whole.result].shape
    if options is None or operation.table.number(3, "B") != UNION_MEMBERS[operation.op] or len(weights) != 4:
        return whole
    if any(options.fields[len(OPTION_WIDTHS[operation.op]) :]) or not all(c.constant_bytes for c in constants):
        return whole
    if len(operation.operands) > (1 if operation.op.endswith("POOL_2D") else 3):
        return whole
    axes = window_axes(operation.op, options, weights)
    pads = [
        pad_before(options.number(0, "b"), *axis) for axis in zip(axes, source.shape[1:3], result[1:3], strict=False)
    ]
    if not is_image(source) or pads[0] is None or pads[1] is None:
        return whole
    if constants and axes[0].taps == 1 < min(axes[1].taps, axes[1].stride):
        return whole  # a strip of one row would get CMSIS-NN's 1 x n kernel, which can misread with a stride
    layer = replace(whole, cut=(0,), down=Window(axes[0], pads[0]), across=Window(axes[1], pads[1]))
    if not _stays_within(model, layer, 0, 0):
        return whole if operation.op == "AVERAGE_POOL_2D" else layer  # no padding has the effect of a smaller divisor
    return _with_pad(model, layer, pad) if pad else layer


def _with_pad(model: Model, layer: Layer, pad: Operation) -> Layer:
    """Unless some window would lie wholly in the padding."""
    top, _, left, _ = _paddings(model, pad)[2:6]
    down, across = layer.down._replace(before=top), layer.across._replace(before=left)
    joined = replace(layer, operands=(pad.reads[0], *layer.operands[1:]), pad=pad, down=down, across=across)
    return joined if _stays_within(model, joined, down.axis.reach - 1, across.axis.reach - 1) else layer


def _stays_within(model: Model, layer: Layer, rows: int, columns: int) -> bool:
    """Whether no window reaches further than this outside the operand."""
    source, result = model.tensors[layer.sources[0]].shape, model.tensors[layer.result].shape
    axes = zip((layer.down, layer.across), source[1:3], result[1:3], (rows, columns), strict=True)
    return all(max(w.before, w.span(range(count)).stop - extent) <= most for w, extent, count, most in axes)


def _pointwise(model: Model, whole: Layer) -> Layer:
    """Each row of the result comes from the same row of the operands, or from an operand that is broadcast."""
    operation, height = whole.operation, model.tensors[whole.result].shape[ROWS]
    if not _works_by_rows(model, operation) or None in operation.operands:
        return whole
    operands = [model.tensors[key] for key in operation.reads]
    cut = tuple(at for at, tensor in enumerate(operands) if len(tensor.shape) >= 3 and tensor.shape[-3] != 1)
    is_sound = all(is_image(operands[at]) and operands[at].shape[ROWS] == height for at in cut)
    return replace(whole, cut=cut) if is_sound else whole


def _works_by_rows(model: Model, operation: Operation) -> bool:
    if operation.op == "CONCATENATION":
        options = operation.table.child(4)
        return options is not None and options.number(0, "i") in (COLUMNS, CHANNELS, -2, -1)
    if operation.op == "PAD":
        return _paddings(model, operation)[:4] == (0, 0, 0, 0)
    kind = operator_table(PACKAGE).get(operation.op, UNKNOWN).kind
    return kind in ("elementwise", "broadcast") and operation.op not in _NOT_POINTWISE
