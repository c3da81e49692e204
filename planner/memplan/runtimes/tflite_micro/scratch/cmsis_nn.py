"""CMSIS-NN's kernels, built by GCC with KERNELS_OPTIMIZED_FOR_SIZE.

With KERNELS_OPTIMIZED_FOR_SPEED, the sums of weights that FULLY_CONNECTED and SVDF need under MVE lie in the tail.
"""

from memplan.runtimes.tflite_micro.scratch import reference
from memplan.runtimes.tflite_micro.scratch.convolution import Convolution, Dims, convolution_of, strides_of
from memplan.runtimes.tflite_micro.scratch.node import Node, Requests, Rule, require, unless_empty
from memplan.util.units import round_up

_MVE_CHANNEL_BLOCK = 124  # a depthwise convolution takes this many channels at a time
_MOST_ROLLING_CHANNELS = 16  # with more, a transposed convolution of stride 1 or 2 runs as an ordinary one


def _conv(node: Node) -> Requests:
    """Weights of int4 get the size that int8 needs."""
    dtype, variant = node.operand(0).type, node.kernels.variant
    if dtype not in reference.QUANTISED:
        return ()
    conv = convolution_of(node)
    if dtype == "int16":
        column = conv.taps * conv.input.c
        return unless_empty(8 * round_up(column, 8) if variant == "mve" else 4 * column)
    if _is_1x1(conv):
        return ()
    if variant == "mve" and _is_1xn(conv):
        return unless_empty(_padded_ends_bytes(conv))
    return unless_empty(_im2col_bytes(conv.taps * conv.input.c, variant))


def _is_1x1(conv: Convolution) -> bool:
    return conv.taps == 1 and conv.dilation == (1, 1) and conv.input.c == conv.filter.c


def _is_1xn(conv: Convolution) -> bool:
    is_one_row = conv.input.h == conv.filter.h == conv.dilation.w == 1
    return is_one_row and conv.stride.w * conv.input.c % 4 == 0 and conv.input.c == conv.filter.c


def _im2col_bytes(column: int, variant: str) -> int:
    """Four columns of int8 under MVE, and otherwise two, widened to int16."""
    return 4 * round_up(column, 16 if variant == "mve" else 4)


def _padded_ends_bytes(conv: Convolution) -> int:
    """The 1 x n kernel copies only the ends of the row, unless their padding meets."""
    taps, stride, left = conv.filter.w, conv.stride.w, conv.padding.w
    total = (conv.output.w - 1) * stride + taps - conv.input.w
    odd = total % 2 if total > 0 else -(total % 2)  # C's remainder has the sign of the dividend
    left_outputs, right_outputs = (max(1, -(-padding // stride)) if padding else 0 for padding in (left, left + odd))
    if left_outputs + right_outputs > conv.output.w:
        return _im2col_bytes(taps * conv.input.c, "mve")
    return max(taps + left, taps - 1 + (right_outputs if odd else left)) * conv.input.c


def _depthwise_conv(node: Node) -> Requests:
    if node.operand(0).type != "int8":
        return ()
    conv, variant, is_int4 = convolution_of(node), node.kernels.variant, node.operand(1).type == "int4"
    if variant == "mve" and not is_int4 and conv.input.c == 1 and conv.output.c > 1:
        return (_as_conv_bytes(conv),)
    if conv.input.c != conv.output.c or conv.input.n != 1 or conv.dilation != (1, 1):
        return ()
    if variant == "mve":
        return (4 * _MVE_CHANNEL_BLOCK * conv.taps,)
    if not is_int4 and (variant == "c" or conv.filter[1:3] == (3, 3)):
        return ()
    return unless_empty(2 * conv.input.c * conv.taps)


def _as_conv_bytes(conv: Convolution) -> int:
    """With one channel in, MVE transposes the weights and runs an ordinary convolution.

    Prepare leaves the strides uninitialised, so for one row it may choose the 1 x n size. That is never the larger.
    """
    is_1x1 = conv.taps == 1 and conv.dilation == (1, 1)
    return conv.taps * conv.output.c + (0 if is_1x1 else _im2col_bytes(conv.taps, "mve"))


def _transpose_conv(node: Node) -> Requests:
    """The second request is for the reversed weights, and is made even if they are not needed."""
    if node.operand(2).type != "int8":
        return reference.transpose_conv(node)
    source, weights, stride = Dims(*node.operand(2, 4).shape), Dims(*node.operand(1, 4).shape), strides_of(node)
    require(min(source) > 0)
    if max(stride) <= 2 and source.c > _MOST_ROLLING_CHANNELS:
        column = weights.h * weights.w * source.c
        return _im2col_bytes(column, node.kernels.variant), column * weights.n
    width = (source.w - 1) * stride.w + max(weights.w, stride.h)  # the library does take the vertical stride here
    return 4 * width * max(weights.h, stride.h) * weights.n, 0


def _fully_connected(node: Node) -> Requests:
    source, weights, result = node.operand(0), node.operand(1), node.result()
    if source.type != "int8" or weights.type == "int4":
        return ()
    require(bool(weights.shape and result.shape))
    if len(result.shape) > 2 and weights.shape[-1] % 4 == 0:
        # It runs as a 1 x 1 convolution, which wants a multiplier and a shift for each channel.
        return () if node.is_per_channel(1) else (8 * result.shape[-1],)
    return _weight_sums(node, result.shape[-1])


def _batch_matmul(node: Node) -> Requests:
    shape = node.result().shape
    require(2 <= len(shape) <= 4)
    return _weight_sums(node, shape[-1])


def _svdf(node: Node) -> Requests:
    return reference.svdf(node) + _weight_sums(node, node.operand(1, 2).shape[0])


def _weight_sums(node: Node, rows: int) -> Requests:
    return unless_empty(4 * rows) if node.kernels.variant == "mve" and node.operand(0).type == "int8" else ()


def _average_pool(node: Node) -> Requests:
    source = node.operand(0, 4)
    return (
        unless_empty(4 * source.shape[3])
        if node.kernels.variant == "dsp" and source.type in reference.QUANTISED
        else ()
    )


def _lstm(node: Node) -> Requests:
    """The integer kernels do with one buffer fewer."""
    buffers = reference.lstm(node)
    is_integer = node.operand(0).type in reference.QUANTISED and node.operand(reference.LSTM_CELL_STATE).type == "int16"
    return buffers[:3] if is_integer else buffers


RULES: dict[str, Rule] = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise_conv,
    "TRANSPOSE_CONV": _transpose_conv,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "SVDF": _svdf,
    "AVERAGE_POOL_2D": _average_pool,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
}
