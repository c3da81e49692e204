"""What onnxruntime's CPU kernels may overwrite, the buffers that they take, and the weights that they pack."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from memplan.formats.onnx.blocks import OnnxNode
from memplan.formats.onnx.values import broadcast_shape
from memplan.model.graph import Register
from memplan.util.units import round_up

_BLOCK_ALIGNMENT = 64
_CONV_SEGMENT_BYTES = 65536  # for each thread
_PACKED_COLUMNS = 16

ALIASING = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze", "com.microsoft.ExpandDims"})
_ACTIVATIONS = "Celu Clip Elu HardSigmoid LeakyRelu Relu Selu Shrink Sigmoid Softplus Softsign Tanh ThresholdedRelu"
_OTHERS_IN_PLACE = "BitCast Cast CastLike LogSoftmax Scatter ScatterElements Softmax TensorScatter Trilu"
# The operand that the first result may overwrite. Arithmetic such as Add never does.
OVERWRITTEN: Mapping[str, int] = {
    **dict.fromkeys(f"{_ACTIVATIONS} {_OTHERS_IN_PLACE}".split(), 0),
    **dict.fromkeys(("com.microsoft.FusedConv", "com.microsoft.nchwc.Conv"), 3),
}

# These take buffers for which there is no rule below, or are expanded into several nodes.
_UNMEASURED = frozenset(
    """Bernoulli CausalConvWithState CenterCropPad DeformConv DFT Einsum Expm1 FlexAttention GeGLU GroupedMatMul
    GroupNormalization GRU LinearAttention Log1p LogCumSumExp LSTM NegativeLogLikelihoodLoss RNN SoftmaxCrossEntropyLoss
    SwiGLU""".split()  # noqa: SIM905
)
_MEASURED_WITH_NONE = frozenset(
    f"com.microsoft.{op}" for op in ("FusedGemm", "FusedMatMul", "Gelu", "QuickGelu", "SkipLayerNormalization")
)


class Call(NamedTuple):
    """A node with its tensors. One whose size is only a bound has no shape."""

    step: OnnxNode
    operands: Sequence[Register | None]
    result: Register
    opset: int

    def shape(self, position: int) -> tuple[int, ...]:
        operand = self.operands[position] if position < len(self.operands) else None
        return (operand.shape or ()) if operand else ()

    def bytes(self, position: int) -> int:
        operand = self.operands[position] if position < len(self.operands) else None
        return operand.bytes if operand else 0


def block_bytes(size: int) -> int:
    return round_up(size, _BLOCK_ALIGNMENT)


def scratch_bytes(call: Call) -> int:
    rule = _SCRATCH.get(call.step.op)
    return sum(map(block_bytes, rule(call))) if rule else 0


def has_unknown_scratch(op: str) -> bool:
    is_known = op in _SCRATCH or op in _MEASURED_WITH_NONE or op.startswith("com.microsoft.nchwc.")
    return op in _UNMEASURED or ("." in op and not is_known)


def packed_bytes(step: OnnxNode, position: int, weight: Register) -> int | None:
    """Of the copy that a matrix product makes of this operand when the session opens. None if it makes none."""
    if _PACKED.get(step.op) != position or len(weight.shape or ()) != 2:
        return None
    depth, columns = (weight.shape or ())[:: -1 if step.attribute("transB", 0) else 1]
    columns = round_up(columns, _PACKED_COLUMNS)
    if weight.dtype in ("int8", "uint8"):
        return block_bytes(columns * (round_up(depth, 4) + 4))  # with each column's sum
    return block_bytes(columns * depth * 4) if weight.dtype == "float32" else None


def _positions(tensor: Register | None, channels: int, width: int) -> int:
    """In one image. A tensor without a shape is taken as one image."""
    if tensor is None:
        return 0
    return math.prod(tensor.shape[2:]) if tensor.shape else tensor.bytes // max(channels * width, 1)


def _is_pointwise(call: Call, weight: tuple[int, ...]) -> bool:
    is_padded = any(call.step.attribute("pads", []))
    return math.prod(weight[2:]) == 1 and not is_padded and set(call.step.attribute("strides", [])) <= {1}


def _convolution(call: Call) -> Iterable[int]:
    """It unfolds the whole image if that has fewer positions than there are filters, and else a segment at a time."""
    if not (weight := call.shape(1)) or _is_pointwise(call, weight):
        return ()
    positions = _positions(call.result, weight[0], 4)
    is_unfolded = weight[0] > positions * call.step.attribute("group", 1)
    return [positions * math.prod(weight[1:]) * 4 if is_unfolded else _CONV_SEGMENT_BYTES]


def _transposed_convolution(call: Call) -> Iterable[int]:
    weight = call.shape(1)
    return [math.prod(weight[1:]) * _positions(call.operands[0], weight[0], 4) * 4] if weight else ()


def _integer_convolution(call: Call) -> Iterable[int]:
    if not (weight := call.shape(1)) or _is_pointwise(call, weight):
        return ()
    return [math.prod(weight[1:]) * _positions(call.result, weight[0], 4)]


def _quantized_convolution(call: Call) -> Iterable[int]:
    """The most that any of its paths takes: sums of 32 bits, both images with channels last, and the unfolded one."""
    if len(weight := call.shape(3)) < 2:
        return ()
    positions, channels = _positions(call.result, weight[0], 1), weight[1] * call.step.attribute("group", 1)
    images = [channels * _positions(call.operands[0], channels, 1), weight[0] * positions]
    return [4 * images[1], *images, 0 if _is_pointwise(call, weight) else math.prod(weight[1:]) * positions]


def _response_normalization(call: Call) -> Iterable[int]:
    shape = call.shape(0)
    padded = (shape[1] + call.step.attribute("size", 1) - 1) * math.prod(shape[2:]) * 4 if shape[1:] else call.bytes(0)
    return [call.bytes(0), padded]


def _softmax(call: Call) -> Iterable[int]:
    """From opset 13 on, any axis but the last is moved there and back."""
    is_last = call.step.attribute("axis", -1) in (-1, len(call.shape(0)) - 1)
    return () if is_last or call.opset < 13 else [call.bytes(0)] * 2


def _broadcast_bytes(call: Call, positions: Iterable[int]) -> int:
    """With the result's type."""
    if not call.result.shape or not call.result.bytes:
        return call.result.bytes
    shape = broadcast_shape([call.shape(position) for position in positions]) or ()
    return math.prod(filter(None, shape)) * call.result.bytes // math.prod(call.result.shape)


def _where(call: Call) -> Iterable[int]:
    return [_broadcast_bytes(call, (0, side)) for side in (1, 2)]


def _variadic(call: Call) -> Iterable[int]:
    return [_broadcast_bytes(call, range(len(call.operands) - 1))] if len(call.operands) > 2 else ()


def _attention(call: Call) -> Iterable[int]:
    """The scores of every head, and a mask."""
    query, key, past = call.shape(0), call.shape(1), call.shape(4)
    if len(query) < 3 or len(key) < 3:
        return ()
    heads = query[1] if len(query) == 4 else call.step.attribute("q_num_heads", 1)
    scores = query[-2] * (key[-2] + sum(past[2:3])) * 4
    return [query[0] * heads * scores, scores if call.step.attribute("is_causal", 0) else 0]


def _projecting_attention(call: Call) -> Iterable[int]:
    """Queries, keys and values, the scores of every head, the result before its heads are joined, and a mask."""
    if len(shape := call.shape(0)) != 3:
        return ()
    scores = shape[0] * shape[1] * (shape[1] + sum(call.shape(4)[3:4])) * 4
    projected = shape[0] * shape[1] * sum(call.shape(1)[1:]) * 4
    return [projected, scores * call.step.attribute("num_heads", 1), call.result.bytes, scores * bool(call.bytes(3))]


_SCRATCH: Mapping[str, Callable[[Call], Iterable[int]]] = {
    "Attention": _attention,
    "Conv": _convolution,
    "ConvInteger": _integer_convolution,
    "ConvTranspose": _transposed_convolution,
    "LRN": _response_normalization,
    "MeanVarianceNormalization": lambda call: [call.bytes(0)] * 2,
    "QLinearConv": _quantized_convolution,
    "QLinearMatMul": lambda call: [4 * math.prod((call.result.shape or (call.result.bytes,))[-2:])],
    "Where": _where,
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _softmax),
    **dict.fromkeys(("HardSwish", "Mish", "Swish"), lambda call: [call.bytes(0)]),
    **dict.fromkeys(("Max", "Mean", "Min", "Sum"), _variadic),
    "com.microsoft.Attention": _projecting_attention,
    "com.microsoft.BiasGelu": lambda call: [call.bytes(0)],
    "com.microsoft.DynamicQuantizeMatMul": lambda call: [call.bytes(0) // 4],
    "com.microsoft.FastGelu": lambda call: [call.bytes(0)] if call.bytes(1) else (),
    "com.microsoft.FusedConv": _convolution,
}

_PACKED: Mapping[str, int] = {
    **dict.fromkeys(("Gemm", "MatMul", "MatMulInteger"), 1),
    **{
        f"com.microsoft.{op}": 1 for op in ("DynamicQuantizeMatMul", "FusedGemm", "FusedMatMul", "MatMulIntegerToFloat")
    },
    **dict.fromkeys(("QLinearMatMul", "com.microsoft.QGemm"), 3),
}
