"""Shape rules for the operators that onnxruntime's optimiser and quantiser leave in a file.

Each gives the results that it knows, or None. What it leaves open may still come from the file's declarations.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from memplan.formats.onnx.blocks import Step
from memplan.formats.onnx.values import Operands, Value, broadcast_shape, operand_at


def _like_first(_: Step, operands: Operands) -> list[Value]:
    first = operand_at(operands, 0)
    return [Value(first.element, first.shape)]


def _skip_normalization(step: Step, operands: Operands) -> list[Value]:
    """The last result is the sum before it is normalized."""
    (like,) = _like_first(step, operands)
    return [like, Value(), Value(), like]


def _quantized_binary(_: Step, operands: Operands) -> list[Value] | None:
    one, other = operand_at(operands, 0).shape, operand_at(operands, 3).shape
    return (
        None
        if one is None or other is None
        else [Value(operand_at(operands, 0).element, broadcast_shape([one, other]))]
    )


def _matmul(step: Step, operands: Operands) -> list[Value] | None:
    left, right = operand_at(operands, 0).shape or (), operand_at(operands, 1).shape or ()
    if min(len(left), len(right)) < 2 or step.attribute("transBatchA", 0) or step.attribute("transBatchB", 0):
        return None
    rows = left[-1 if step.attribute("transA", 0) else -2]
    columns = right[-2 if step.attribute("transB", 0) else -1]
    batch = broadcast_shape([left[:-2], right[:-2]])
    typed = operand_at(operands, 2 if step.op.endswith("IntegerToFloat") else 0)
    return None if batch is None else [Value(typed.element, (*batch, rows, columns))]


def _packed_matmul(step: Step, operands: Operands) -> list[Value] | None:
    first, columns = operand_at(operands, 0), step.attribute("N", -1)
    return [Value(first.element, (*first.shape[:-1], columns))] if first.shape and columns >= 0 else None


def _attention(step: Step, operands: Operands) -> list[Value] | None:
    """The weights hold the projections of queries, keys and values side by side."""
    (like,), weights = _like_first(step, operands), operand_at(operands, 1).extents
    if not like.shape or not weights:
        return None
    width = (step.attribute("qkv_hidden_sizes", []) or [weights[-1] // 3])[-1]
    return [replace(like, shape=(*like.shape[:-1], width))] if width >= 0 else None


def _quantized_lstm(step: Step, operands: Operands) -> list[Value] | None:
    steps, weights, hidden = operand_at(operands, 0), operand_at(operands, 1).extents, step.attribute("hidden_size", -1)
    if steps.shape is None or len(steps.shape) != 3 or not weights or hidden < 0:
        return None
    state = (weights[0], steps.shape[1], hidden)
    return [Value(steps.element, (steps.shape[0], *state)), *[Value(steps.element, state)] * 2]


_SHAPE_KEEPING = "BiasGelu FastGelu Gelu QuickGelu RotaryEmbedding QLinearLeakyRelu QLinearSigmoid QLinearSoftmax"
_MICROSOFT: Mapping[str, Callable[[Step, Operands], list[Value] | None]] = {
    **dict.fromkeys(_SHAPE_KEEPING.split(), _like_first),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_normalization),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _quantized_binary),
    **dict.fromkeys(("FusedMatMul", "FusedGemm", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"), _matmul),
    "MatMulNBits": _packed_matmul,
    "DynamicQuantizeLSTM": _quantized_lstm,
    "Attention": _attention,
}
# For operators that have no schema in the model's opset. onnxruntime writes the last two into the default domain.
RULES = {f"com.microsoft.{op}": rule for op, rule in _MICROSOFT.items()} | {
    "LayerNormalization": _like_first,
    "SimplifiedLayerNormalization": _like_first,
}
