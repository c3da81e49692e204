"""Shape rules for the operators that onnxruntime's optimiser and quantiser leave in a file.

Each gives the results that it knows, or None. What it leaves open may still come from the file's declarations.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import onnx

from memplan.formats.onnx import attention
from memplan.formats.onnx.blocks import OnnxNode, Rule
from memplan.formats.onnx.standard import standard_results
from memplan.formats.onnx.values import OnnxValue, Operands, Shape, broadcast_shape, has_axes, operand_at

_Tensor = onnx.TensorProto
_OPSETS = {"": 21}
_WIDEST_BLOCK = 16  # of channels in the NCHWc layout. The processor decides: 8 with AVX2, 16 with AVX-512


class _Variant(NamedTuple):
    """An operator whose result has the shape that a standard one gives."""

    op: str
    operands: slice  # those that the standard operator takes
    typed_like: int = 0  # the operand whose element type the result has
    channels_last: bool = False


_VARIANTS = {
    "FusedConv": _Variant("Conv", slice(2)),
    "FusedGemm": _Variant("Gemm", slice(2)),
    "GatherND": _Variant("GatherND", slice(2)),
    "GridSample": _Variant("GridSample", slice(2)),
    "NhwcMaxPool": _Variant("MaxPool", slice(1), channels_last=True),
    "QGemm": _Variant("Gemm", slice(0, 4, 3), typed_like=8),
    "QLinearAveragePool": _Variant("AveragePool", slice(1)),
    "QLinearConcat": _Variant("Concat", slice(2, None, 3), typed_like=1),
    "QLinearConv": _Variant("Conv", slice(0, 4, 3), typed_like=7),
    "QLinearGlobalAveragePool": _Variant("GlobalAveragePool", slice(1)),
    "nchwc.AveragePool": _Variant("AveragePool", slice(1)),
    "nchwc.Conv": _Variant("Conv", slice(2)),
    "nchwc.GlobalAveragePool": _Variant("GlobalAveragePool", slice(1)),
    "nchwc.GlobalMaxPool": _Variant("GlobalMaxPool", slice(1)),
    "nchwc.MaxPool": _Variant("MaxPool", slice(1)),
}


def _standard_shape(step: OnnxNode, op: str, operands: Operands) -> Shape | None:
    node = onnx.NodeProto(op_type=op, attribute=step.node.attribute)
    return standard_results(replace(step, node=node, op=op, results=("result",)), operands, _OPSETS)[0].shape


def _channels_first(shape: Shape | None) -> Shape | None:
    return shape and (shape[0], *shape[1:][-1:], *shape[1:-1])


def _variant(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    variant = _VARIANTS[step.op.removeprefix("com.microsoft.")]
    taken = [operand for operand in operands[variant.operands] if operand]
    if len(taken) < max(len(range(variant.operands.stop or 0)[variant.operands]), 1):
        return None
    channels_last = variant.channels_last or step.attribute("channels_last", 0)
    if channels_last:
        taken[0] = OnnxValue(taken[0].element, _channels_first(taken[0].shape))
    shape = _standard_shape(step, variant.op, taken)
    if channels_last and shape:
        shape = (shape[0], *shape[2:], *shape[1:2])
    is_dequantized = step.op.endswith("QGemm") and not any(operands[variant.typed_like :])
    return [OnnxValue(_Tensor.FLOAT if is_dequantized else operand_at(operands, variant.typed_like).element, shape)]


def like_first(_: OnnxNode, operands: Operands) -> list[OnnxValue]:
    first = operand_at(operands, 0)
    return [OnnxValue(first.element, first.shape)]


def _quantize(step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    element = operand_at(operands, 2).element if any(operands[2:]) else step.attribute("output_dtype", _Tensor.UINT8)
    return [OnnxValue(element, operand_at(operands, 0).shape)]


def _typed_like_scale(_: OnnxNode, operands: Operands) -> list[OnnxValue]:
    return [OnnxValue(operand_at(operands, 1).element, operand_at(operands, 0).shape)]


def _layer_normalization(step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    """The result has the scale's type."""
    first, axis = operand_at(operands, 0), step.attribute("axis", -1)
    shape = first.shape and (*first.shape[:axis], *[1] * len(first.shape[axis:]))
    statistic = OnnxValue(step.attribute("stash_type", _Tensor.FLOAT), shape)
    return [*_typed_like_scale(step, operands), statistic, statistic]


def _skip_normalization(step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    """The last result is the sum before it is normalized."""
    (like,) = like_first(step, operands)
    statistic = OnnxValue(_Tensor.FLOAT, like.shape and (*like.shape[:-1], 1))
    return [like, statistic, statistic, like]


def _embedding(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    """The results are the normalized sum of the embeddings, the length of each mask, and the sum itself."""
    ids, words = operand_at(operands, 0).shape, operand_at(operands, 2)
    if not ids or not words.shape:
        return None
    element = operand_at(operands, 8).element if step.op.endswith("QEmbedLayerNormalization") else words.element
    embedded = OnnxValue(element, (*ids, words.shape[-1]))
    return [embedded, OnnxValue(_Tensor.INT32, ids[:1]), embedded]


def _quantized_broadcast(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    positions = (1, 4, 0) if step.op.endswith("Where") else (0, 3)
    shapes = [shape for position in positions if (shape := operand_at(operands, position).shape) is not None]
    if len(shapes) < len(positions):
        return None
    return [OnnxValue(operand_at(operands, positions[0]).element, broadcast_shape(shapes))]


def _transposed(step: OnnxNode, operands: Operands, side: str) -> OnnxValue:
    shape = operand_at(operands, "AB".index(side)).shape
    if shape and len(shape) > 2 and step.attribute(f"transBatch{side}", 0):
        shape = (*shape[1:-1], shape[0], shape[-1])
    if shape and len(shape) > 1 and step.attribute(f"trans{side}", 0):
        shape = (*shape[:-2], shape[-1], shape[-2])
    return OnnxValue(_Tensor.FLOAT, shape)


def _matmul(step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    shape = _standard_shape(step, "MatMul", [_transposed(step, operands, side) for side in "AB"])
    return [OnnxValue(operand_at(operands, 2 if step.op.endswith("IntegerToFloat") else 0).element, shape)]


def _packed_matmul(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    first, columns = operand_at(operands, 0), step.attribute("N", -1)
    if not first.shape or columns < 0 or not step.attribute("transB", 1):
        return None
    return [OnnxValue(first.element, (*first.shape[:-1], columns))]


def _quantized_gather(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    """Bytes hold several narrower values each, along the last axis."""
    table, indices = operand_at(operands, 0), operand_at(operands, 1).shape
    axis, bits = step.attribute("gather_axis", 0), step.attribute("bits", 4)
    if not (whole := table.extents) or indices is None or not has_axes(whole, axis) or bits < 1:
        return None
    if table.element == _Tensor.UINT8:
        whole = (*whole[:-1], whole[-1] * 8 // bits)
    return [OnnxValue(operand_at(operands, 2).element, (*whole[:axis], *indices, *whole[axis:][1:]))]


def _quantized_lstm(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    steps, weights, hidden = operand_at(operands, 0), operand_at(operands, 1).extents, step.attribute("hidden_size", -1)
    if steps.shape is None or len(steps.shape) != 3 or not weights or hidden < 0:
        return None
    state = (weights[0], steps.shape[1], hidden)
    return [OnnxValue(steps.element, (steps.shape[0], *state)), *[OnnxValue(steps.element, state)] * 2]


def _reorder_input(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    """Channels are padded to whole blocks, so their number is only a bound unless every width of block agrees."""
    image = operand_at(operands, 0)
    shape = _channels_first(image.shape) if step.attribute("channels_last", 0) else image.shape
    if shape is None or len(shape) != 4 or shape[1] is None:
        return None
    padding = -shape[1] % _WIDEST_BLOCK
    widest = OnnxValue(image.element, (shape[0], shape[1] + padding, *shape[2:]))
    if padding < _WIDEST_BLOCK // 2:
        return [widest]
    return [OnnxValue(image.element, (shape[0], None, *shape[2:]), cases=widest.largest_shapes)]


def _reorder_output(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    image, channels = operand_at(operands, 0), step.attribute("channels", -1)
    if not image.shape or channels < 0:
        return None
    rest = (*image.shape[2:], channels) if step.attribute("channels_last", 0) else (channels, *image.shape[2:])
    return [OnnxValue(image.element, (image.shape[0], *rest))]


def _upsampled_blocks(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    image, scales = operand_at(operands, 0), step.attribute("scales", [])
    if image.shape is None or len(image.shape) != len(scales) or min(scales, default=0) < 1:
        return None
    return [OnnxValue(image.element, tuple(n and n * scale for n, scale in zip(image.shape, scales, strict=True)))]


_SHAPE_KEEPING = (
    "BiasGelu FastGelu Gelu MoE QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QuickGelu RotaryEmbedding"
    " Inverse QMoE Trilu"
)
_MICROSOFT: Mapping[str, Rule] = {
    **attention.RULES,
    **dict.fromkeys(_VARIANTS, _variant),
    **dict.fromkeys(_SHAPE_KEEPING.split(), like_first),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_normalization),
    **dict.fromkeys(("EmbedLayerNormalization", "QEmbedLayerNormalization"), _embedding),
    **dict.fromkeys(("QLinearAdd", "QLinearMul", "QLinearWhere"), _quantized_broadcast),
    **dict.fromkeys(("FusedMatMul", "TransposeMatMul", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"), _matmul),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), _packed_matmul),
    "DequantizeLinear": _typed_like_scale,
    "DynamicQuantizeLSTM": _quantized_lstm,
    "GatherBlockQuantized": _quantized_gather,
    "QuantizeLinear": _quantize,
    "nchwc.ReorderInput": _reorder_input,
    "nchwc.ReorderOutput": _reorder_output,
    "nchwc.Upsample": _upsampled_blocks,
}
_EXPERIMENTAL = "Affine ImageScaler MeanVarianceNormalization ParametricSoftplus Scale ScaledTanh ThresholdedRelu"
# For operators that have no schema in the model's opset. onnxruntime also runs some of those in the default domain.
RULES: Mapping[str, Rule] = {
    **{f"com.microsoft.{op}": rule for op, rule in _MICROSOFT.items()},
    **dict.fromkeys(("LayerNormalization", "SimplifiedLayerNormalization"), _layer_normalization),
    **dict.fromkeys(_EXPERIMENTAL.split(), like_first),
}
