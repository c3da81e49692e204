"""The operators that only copy runs of bytes, first to last, so that a result may lie on its source."""

from collections.abc import Sequence

from memplan.formats.builder import GraphBuilder
from memplan.formats.tflite.model import Model, Operation

_BEGIN_MASK, _ELLIPSIS_MASK, _NEW_AXIS_MASK, _SHRINK_AXIS_MASK = 0, 2, 3, 4  # slots of STRIDED_SLICE's options


def mark_copies(
    builder: GraphBuilder, model: Model, operation: Operation, operands: Sequence[str], results: Sequence[str]
) -> None:
    """None of these kernels rescales, whatever the quantisation of its operands."""
    match operation.op, len(operands):
        case "CONCATENATION", _:
            builder.mark_concatenation(operands, results[0])
        case "SPLIT", 2:
            builder.mark_split(operands[1], results)
        case "SPLIT_V", 3:
            builder.mark_split(operands[0], results)
        case "SLICE", 3 if starts := _slice_starts(model, operation):
            builder.mark_slice(operands[0], results[0], starts)
        case "STRIDED_SLICE", 4 if starts := _strided_slice_starts(model, operation):
            builder.mark_slice(operands[0], results[0], starts)


def _slice_starts(model: Model, operation: Operation) -> Sequence[int] | None:
    """The kernel goes by the sizes that it is given, and not by its result's shape."""
    source, starts, sizes = (model.tensors[key] for key in operation.reads)
    if not (starts.values and sizes.values and len(starts.values) == len(sizes.values) == len(source.shape)):
        return None
    axes = zip(source.shape, starts.values, sizes.values, strict=True)
    shape = tuple(extent - start if size == -1 else size for extent, start, size in axes)
    return starts.values if shape == model.tensors[operation.results[0]].shape else None


def _strided_slice_starts(model: Model, operation: Operation) -> Sequence[int] | None:
    source, starts, _, strides = (model.tensors[key] for key in operation.reads)
    options = operation.table.child(4)
    if options is None or any(
        options.number(slot, "i") for slot in (_ELLIPSIS_MASK, _NEW_AXIS_MASK, _SHRINK_AXIS_MASK)
    ):
        return None
    if not starts.values or len(starts.values) != len(source.shape) or strides.values != (1,) * len(source.shape):
        return None
    whole = options.number(_BEGIN_MASK, "i")
    axes = enumerate(zip(source.shape, starts.values, strict=True))
    return [0 if whole >> axis & 1 else max(start + extent * (start < 0), 0) for axis, (extent, start) in axes]
