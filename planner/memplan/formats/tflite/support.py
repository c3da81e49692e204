"""Why TFLite Micro cannot run a model, as far as the file shows it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from memplan.formats.tflite.kernels import builtin_names, kernel_types
from memplan.formats.tflite.model import ALIGNMENT, Key, Model, Operation, call_of
from memplan.formats.tflite.shapes import RESIZING, ShapeMismatch, has_rule, is_pointwise, result_shape
from memplan.util.errors import listed, quoted
from memplan.util.units import round_up

CANNOT_RUN = "TFLite Micro cannot run this model"

_MOST_REASONS = 6
_DATA_OPERAND = {"SPLIT": 1, "EMBEDDING_LOOKUP": 1, "TRANSPOSE_CONV": 2}  # for all others it is the first
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")
_TYPE_KEEPING = ("GATHER", "GATHER_ND", "RESHAPE", "EXPAND_DIMS", "ZEROS_LIKE", "CONV_2D", "FULLY_CONNECTED")
_CONSTANT_OPERANDS = {
    **dict.fromkeys(("BROADCAST_TO", "EXPAND_DIMS", "PAD", "PADV2", "TRANSPOSE"), (1,)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (1,)),
    **dict.fromkeys(("FILL", "SPLIT"), (0,)),
    "SPLIT_V": (2,),
    "STRIDED_SLICE": (1, 2, 3),
}
MOST_CONCATENATED = 10
_INTERMEDIATES, _CUSTOM_OPTIONS_OFFSET = 8, 9  # slots of an operator


def cannot_run_message(reasons: Sequence[str]) -> str:
    rest = f"; and {len(reasons) - _MOST_REASONS:,} more" if len(reasons) > _MOST_REASONS else ""
    return f"{CANNOT_RUN}: {'; '.join(reasons[:_MOST_REASONS])}{rest}"


def missing_kernels(model: Model) -> list[str]:
    """What the runtime's own kernels do not do. A firmware could bring others, as it must for custom operators."""
    lacking: dict[str, list[str]] = defaultdict(list)
    for operation in model.operations:
        if what := _missing_kernel(model, operation):
            lacking[what].append(operation.id)
    return [f"it has no kernel for {what} ({listed(ids, 2)})" for what, ids in lacking.items()]


def defects(model: Model) -> list[str]:
    """What no kernel can mend: the runtime refuses the file, or runs it on the wrong bytes."""
    in_operators = (f"{op.id} {reason}" for op in model.operations for reason in _operator_defects(model, op))
    return [*_tensor_defects(model), *in_operators]


def unchecked_readers(model: Model) -> list[str]:
    """Operators that read a resized tensor, and whose results no rule of ours can check."""
    return [
        operation.id
        for operation in model.operations
        if operation.results and not operation.calls and _reads_resized(model, operation)
        if not has_rule(call_of(model.tensors, operation))
    ]


def _missing_kernel(model: Model, operation: Operation) -> str | None:
    op, operands = operation.op, [model.tensors[key] for key in operation.reads]
    if op not in kernel_types():
        return op if op in builtin_names().values() else None
    position = _DATA_OPERAND.get(op, 0)
    if position >= len(operands):
        return None
    given, second = operands[position].type, operands[1].type if len(operands) > 1 else None
    if kernel_types()[op] and given not in kernel_types()[op]:
        return f"{op} on {given}"
    if op in _WEIGHTED and second and second not in _weight_types(op, given):
        return f"a hybrid {op}, with {second} weights on {given}"
    if op in ("GATHER", "GATHER_ND") and second not in (None, "int32"):
        return f"{op} with {second} indices"
    if op == "CONCATENATION" and len(operands) > MOST_CONCATENATED:
        return f"{op} of more than {MOST_CONCATENATED} operands"
    if any(not operands[at].constant_bytes for at in _CONSTANT_OPERANDS.get(op, ()) if at < len(operands)):
        return f"{op} with parameters that are not constant"
    return None


def _weight_types(op: str, data_type: str) -> tuple[str, ...]:
    if op == "BATCH_MATMUL" or data_type == "float32":
        return (data_type,)
    return ("int8", "int4") if data_type == "int8" else ("int8",)


def _tensor_defects(model: Model) -> Iterator[str]:
    labels = {key: tensor.name or key.id for key, tensor in model.tensors.items()}
    if outside := [labels[key] for key, tensor in model.tensors.items() if tensor.is_outside]:
        yield (
            f"the weights {listed(outside, 3)} are stored by offset, outside the FlatBuffer, so the runtime would use "
            "uninitialised memory in their place (convert the model without buffer offsets)"
        )
    unsized = {key: tensor for key, tensor in model.tensors.items() if tensor.dtype is None}
    for name in dict.fromkeys(tensor.type for tensor in unsized.values()):
        keys = (key for key, tensor in unsized.items() if tensor.type == name)
        yield f"it has no tensors of type {name} ({listed(map(labels.get, keys), 3)})"
    if unknown := [labels[key] for key, tensor in model.tensors.items() if not tensor.has_shape]:
        yield f"the file gives no full shape for {listed(unknown, 3)}"


def _operator_defects(model: Model, operation: Operation) -> Iterator[str]:
    if operation.table.number(_CUSTOM_OPTIONS_OFFSET, "Q") > 1:
        yield "has its options stored outside the FlatBuffer, where the runtime does not look"
    inner = (model.tensors.get(Key(operation.subgraph, index)) for index in operation.table.ints(_INTERMEDIATES))
    if any(tensor and tensor.bytes for tensor in inner):
        yield "has intermediate tensors that are not empty"
    if not operation.results or not operation.reads:
        return
    source, result = model.tensors[operation.reads[0]], model.tensors[operation.results[0]]
    if operation.op in _TYPE_KEEPING and source.type != result.type:
        yield f"cannot make a result of type {result.type} from {source.type}"
    elif operation.op == "TFLite_Detection_PostProcess" and not result.shape:
        yield "has results with no shape, and would write past them"
    elif operation.calls:
        yield from _copy_defects(model, operation)
    elif all(model.tensors[key].has_shape for key in operation.reads):
        try:
            yield from _shape_defects(model, operation)
        except ShapeMismatch as mismatch:
            yield f"fails, because {mismatch}"


def _reads_resized(model: Model, operation: Operation) -> bool:
    return any(model.tensors[key].is_resized for key in operation.reads)


def _shape_defects(model: Model, operation: Operation) -> Iterator[str]:
    """A kernel that does not resize its result trusts the stored shape, which may not suit a resized operand."""
    op, call, result = operation.op, call_of(model.tensors, operation), model.tensors[operation.results[0]]
    if not (has_rule(call) and (op in RESIZING or is_pointwise(op) or _reads_resized(model, operation))):
        return
    shape, stored = result_shape(call), result.stored_shape
    count, room = math.prod(shape), math.prod(stored)
    if op == "EMBEDDING_LOOKUP":
        fits = count <= room or room < 0
    elif op == "BATCH_MATMUL":
        fits = count == room and len(shape) <= len(stored)
    elif op in ("GATHER", "GATHER_ND"):
        # The new dimensions are written over a copy of the old ones, which has only its padding to spare.
        fits = 4 * (1 + len(shape)) <= round_up(4 * (1 + len(stored)), ALIGNMENT)
    elif op in RESIZING:
        fits = op == "RESHAPE" or len(shape) == len(stored)
    else:
        fits = count == room or not result.has_shape
    if not fits:
        yield f"makes a result of shape {quoted(list(shape))}, but the file gives it {quoted(list(stored))}"


def _copy_defects(model: Model, operation: Operation) -> Iterator[str]:
    """The runtime copies into and out of a subgraph only between tensors of one size."""
    called = [model.subgraphs[index] for index in operation.calls]
    operands = operation.reads[operation.op == "IF" :]
    pairs = [pair for subgraph in called for pair in zip(operands, subgraph.inputs, strict=False)]
    for subgraph in called[operation.op == "WHILE" :]:
        pairs += zip(subgraph.outputs, operation.results, strict=False)
    for source, target in pairs:
        sizes = model.tensors[source].bytes, model.tensors[target].bytes
        if None not in sizes and sizes[0] != sizes[1]:
            one, other = model.label(source), model.label(target)
            yield f"copies the tensor {one}, of {sizes[0]:,} B, into the tensor {other}, of {sizes[1]:,} B"
