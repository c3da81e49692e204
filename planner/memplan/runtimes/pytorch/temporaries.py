"""What torch's kernels allocate inside an operator and free again, from its operands and results.

The CPU rules follow profiles of torch 2.13.0 with oneDNN on x86-64. On a GPU only the copies that every kernel makes of
strided operands are counted.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from memplan.formats.operators import for_each, operator_table
from memplan.model.dtypes import element_size
from memplan.model.graph import Register
from memplan.util.units import round_up

Tensors = Sequence[Register]
Rule = Callable[[Tensors, Tensors, int], int]  # from operands, results and the number of threads

ATTENTION_WITH_DROPOUT = "scaled_dot_product_attention.dropout"
_CHANNELS_IN_A_BLOCK = 8  # oneDNN reads an input with fewer where it lies


def temporary_bytes(op: str, operands: Tensors, results: Tensors, threads: int) -> int:
    """The most that it holds at once, beyond its results."""
    if not (operands and results) or any(one.shape is None for one in (*operands, *results)):
        return 0
    copies = _strided_copies(op, operands)
    if results[0].memory not in ("cpu", "default"):
        return copies
    if rule := _CPU_RULES.get(op):
        return copies + rule(operands, results, threads)
    entry = operator_table("memplan.formats.torch").get(op.removesuffix("_"))
    return copies + (_promoted_copies(operands, results[0]) if entry and entry.kind == "broadcast" else 0)


def _shape(tensor: Register) -> tuple[int, ...]:
    return tensor.shape or ()


def _dense_bytes(tensor: Register, dtype: str | None = None) -> int:
    return math.prod(_shape(tensor)) * element_size(dtype or tensor.dtype)


def _strided_copies(op: str, operands: Tensors) -> int:
    if op in _NEED_CONTIGUOUS_OPERANDS:
        return sum(_dense_bytes(one) for one in operands if one.strides)
    if op in _MATRIX_PRODUCTS:  # BLAS takes rows or columns that are contiguous
        last = ((one, one.strides[-2:]) for one in operands if one.strides and len(one.strides) > 1)
        return sum(_dense_bytes(one) for one, strides in last if 1 not in strides or 0 in strides)
    return 0


def _promoted_copies(operands: Tensors, result: Register) -> int:
    """On a CPU, an operand of another type is first converted whole."""
    if result.dtype == "bool" or len(operands) != 2:
        return 0
    return sum(_dense_bytes(one, result.dtype) for one in operands if one.dtype != result.dtype)


def _is_channels_last(tensor: Register) -> bool:
    return tensor.strides is not None and len(tensor.strides) > 3 and tensor.strides[1] == 1


def _blocked_input(x: Register) -> int:
    """oneDNN copies an operand into blocks of channels."""
    return _dense_bytes(x) if _shape(x)[1] >= _CHANNELS_IN_A_BLOCK else 0


def _is_convolution(*tensors: Register) -> bool:
    return len({len(_shape(tensor)) for tensor in tensors}) == 1 and len(_shape(tensors[0])) > 2


def _convolution(operands: Tensors, results: Tensors, threads: int) -> int:
    if len(operands) < 2 or not _is_convolution(x := operands[0], weight := operands[1], y := results[0]):
        return 0
    if _is_channels_last(y):
        return weight.bytes * (1 if _is_channels_last(weight) else 2) + _dense_bytes(x) * (not _is_channels_last(x))
    is_upsampling = _shape(y)[-1] >= 2 * _shape(x)[-1]
    return max(_blocked_input(x) + weight.bytes, y.bytes * (1 + is_upsampling)) + _dense_bytes(x) * bool(x.strides)


def _blocked_groups(x: Register, weight: Register) -> int:
    """The weight's gradient, with the channels of each group padded to whole blocks."""
    outputs, inputs, *kernel = _shape(weight)
    groups = _shape(x)[1] // max(inputs, 1)
    if groups < 2 or (inputs == 1 and kernel[-1] <= 3):  # small depthwise kernels have code of their own
        return weight.bytes
    padded = (round_up(channels, _CHANNELS_IN_A_BLOCK) for channels in (outputs // groups, inputs))
    return groups * math.prod(padded) * math.prod(kernel) * element_size(weight.dtype)


def _convolution_backward(operands: Tensors, results: Tensors, threads: int) -> int:
    if len(operands) < 3 or not _is_convolution(dy := operands[0], x := operands[1], weight := operands[2]):
        return 0
    if _is_channels_last(x) or _is_channels_last(weight):
        copies = sum(_dense_bytes(one) for one in (dy, x) if not _is_channels_last(one))
        return 2 * weight.bytes + _blocked_groups(x, weight) + copies
    dx, dw = (_dense_bytes(one) * any(_shape(r) == _shape(one) for r in results) for one in (x, weight))
    is_strided = _shape(x)[-1] >= 1.5 * _shape(dy)[-1] and _shape(weight)[1] > 1
    for_input = max(_dense_bytes(dy) + weight.bytes, dx * (1 + is_strided)) - dw if dx else 0
    for_weight = max(_dense_bytes(dy) + _blocked_input(x), dw) if dw else 0
    return max(for_input, for_weight) + _dense_bytes(dy) * bool(dy.strides)


def _attention_blocks(query: Register, key: Register) -> int:
    """The scores that one thread of flash attention works on."""
    rows, columns = _shape(query)[-2], _shape(key)[-2]
    return 4 * min(rows, 256 if rows >= 768 else 64 if rows >= 192 else 32) * min(columns, 512)


def _flash_attention(operands: Tensors, results: Tensors, threads: int) -> int:
    return threads * _attention_blocks(operands[0], operands[min(1, len(operands) - 1)])


def _flash_attention_backward(operands: Tensors, results: Tensors, threads: int) -> int:
    return 2 * _flash_attention(operands[1:], results, threads)


def _attention_with_dropout(operands: Tensors, results: Tensors, threads: int) -> int:
    """The CPU has no fused kernel for it, and holds the probabilities, the mask and their product."""
    query, key = operands[0], operands[min(1, len(operands) - 1)]
    return 3 * 4 * math.prod(_shape(query)[:-1]) * _shape(key)[-2] + _dense_bytes(query) + _dense_bytes(key)


def _pooling_backward(operands: Tensors, results: Tensors, threads: int) -> int:
    is_mixed = _is_channels_last(results[0]) and not _is_channels_last(operands[0])
    return is_mixed * (results[0].bytes + sum(_dense_bytes(one) for one in operands[2:]))


def _padded_row(elements: int) -> int:
    """oneDNN's LSTM starts each row on a cache line, and avoids strides that would share a cache set."""
    padded = round_up(elements, 16)
    return padded + 16 * (padded % 256 == 0)


def lstm_workspace_bytes(steps: int, batch: int, inputs: int, hidden: int) -> int:
    """What one layer keeps for its backward pass in float32: gates, states, and room for the states' gradients."""
    states = 3 * _padded_row(max(inputs, hidden)) + 2 * hidden
    return 4 * batch * (steps * (_padded_row(4 * hidden) + _padded_row(hidden)) + 2 * (steps + 1) * states)


def _lstm(operands: Tensors, results: Tensors, threads: int, weight_copies: int = 1) -> int:
    if len(operands) < 3 or not _shape(operands[1]):
        return 0
    gates = 4 * math.prod(_shape(operands[0])[:2]) * _padded_row(_shape(operands[1])[0])
    return gates + weight_copies * (operands[1].bytes + operands[2].bytes)


def _like_result(operands: Tensors, results: Tensors, threads: int) -> int:
    return results[0].bytes


def _like_operand(operands: Tensors, results: Tensors, threads: int) -> int:
    return _dense_bytes(operands[0])


def _one_byte_each(operands: Tensors, results: Tensors, threads: int) -> int:
    return math.prod(_shape(results[0]))


_NEED_CONTIGUOUS_OPERANDS = frozenset(
    (
        *("layer_norm", "native_layer_norm", "native_layer_norm_backward", "embedding_dense_backward"),
        *("softmax", "_softmax", "_safe_softmax", "_softmax_backward_data"),
        *("log_softmax", "_log_softmax", "_log_softmax_backward_data"),
    )
)
_MATRIX_PRODUCTS = frozenset(("mm", "addmm"))
_CPU_RULES: Mapping[str, Rule] = {
    **for_each("convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", _convolution),
    "convolution_backward": _convolution_backward,
    **for_each("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu", _flash_attention),
    "_scaled_dot_product_flash_attention_for_cpu_backward": _flash_attention_backward,
    ATTENTION_WITH_DROPOUT: _attention_with_dropout,
    "mkldnn_rnn_layer": _lstm,
    "mkldnn_rnn_layer_backward": partial(_lstm, weight_copies=2),
    "max_pool2d_with_indices_backward": _pooling_backward,
    **for_each("native_batch_norm_backward native_dropout native_dropout_backward", _like_result),
    **for_each("mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy cross_entropy_loss", _like_operand),
    "binary_cross_entropy_with_logits": lambda operands, results, threads: 2 * _dense_bytes(operands[0]),
    "_safe_softmax": _one_byte_each,
}
