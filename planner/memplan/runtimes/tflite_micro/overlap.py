"""When a result may lie over an operand, for each build of the kernels.

A kernel that writes no element before the reference kernel would, and reads nothing later, is safe at the reference
distance. Each rule here gives the margin that its kernel needs on top of that, in elements. None stands for a kernel
that goes over its operand more than once, or whose order has not been derived.
"""

from collections.abc import Callable
from dataclasses import replace

from memplan.formats.operators import UNKNOWN, operator_table
from memplan.formats.tflite import distances
from memplan.formats.tflite.kernels import PACKAGE
from memplan.formats.tflite.model import Model, Operation
from memplan.model.dtypes import element_size
from memplan.runtimes.tflite_micro.kernels import CMSIS_C, CMSIS_DSP, CMSIS_MVE, ESP_GENERIC, ESP_S3, Kernels
from memplan.runtimes.tflite_micro.scratch.convolution import Convolution, convolution_of
from memplan.runtimes.tflite_micro.scratch.node import Node, UnknownScratch

_MVE_PIXELS = 4  # its matrix product makes this many together, one channel after another
_MVE_CHANNEL_BLOCK = 124  # its depthwise convolution goes over the image once for each such block
_CHANNELS_A_PASS = 2  # the other matrix products go over all their pixels once for each pair of channels
_S3_PIXELS = 8  # its 1 x 1 convolution makes this many together
_S3_VECTOR = 16  # bytes


def min_distance(model: Model, operation: Operation, kernels: Kernels) -> int | None:
    """The bytes by which the result must start below the first operand; any more is safe too. None for no overlap."""
    reference = distances.min_distance(model, replace(operation, table=Node.reopen(operation.table)))
    if reference is None or kernels.library == "reference":
        return reference
    if kernels not in _MARGINS:
        return None
    node = Node(model, operation, kernels)
    try:
        margin = _MARGINS[kernels](node)
    except UnknownScratch:
        return None
    return None if margin is None else reference + margin * element_size(node.result().type)


def may_run_in_place(model: Model, operation: Operation, kernels: Kernels) -> bool:
    """Whether the operator has in-place pairs in operators.csv, and they hold for this build.

    The libraries replace ADD, MUL, MAXIMUM and MINIMUM. Each of those loops loads a run of both operands and then
    stores the same run, and its tail is predicated or scalar, so nothing is computed twice. None declares `restrict`.
    """
    is_derived = kernels.library == "reference" or kernels in _MARGINS
    return is_derived and bool(operator_table(PACKAGE).get(operation.op, UNKNOWN).inplace)


def _cmsis_margin(node: Node) -> int | None:
    source = node.operand(0)
    match node.operation.op, source.type:
        case "MAX_POOL_2D", "int8" | "int16":
            return source.shape[3]  # it copies the window's first pixel to the result with memcpy, and works there
        case "PAD" | "PADV2", "int8":
            return _copied_run(node)
        case "CONV_2D", "int16":
            return None if _is_grouped(convolution_of(node)) else 0
        case "CONV_2D" | "DEPTHWISE_CONV_2D" as op, "int8":
            if node.operand(1).type != "int8":
                return None
            rule = _cmsis_conv if op == "CONV_2D" else _cmsis_depthwise
            return rule(convolution_of(node), node.kernels == CMSIS_MVE)
        case _:
            return 0


def _copied_run(node: Node) -> int | None:
    """PAD copies whole rows with memcpy, or pixels if it pads the channels. Source and copy must not meet."""
    source, result = node.operand(0).shape, node.result().shape
    if not 1 <= len(source) <= 4:
        return None
    width, channels = (1, *source)[-2:]
    return width * channels if channels == result[-1] else channels


def _cmsis_conv(conv: Convolution, is_mve: bool) -> int | None:
    """The general kernel copies windows to scratch before it writes their pixels. The others read the operand."""
    if _is_grouped(conv):
        return None
    if conv.taps == 1 and conv.dilation == (1, 1):
        if is_mve:
            return _together(conv, _MVE_PIXELS)
        if conv.output.c <= _CHANNELS_A_PASS:
            return 0
        # With strides there is one matrix product for each row, and otherwise one for the whole tensor.
        return None if conv.stride == (1, 1) else _together(conv, conv.output.w)
    is_one_row = conv.input.h == conv.filter.h == conv.dilation.w == 1
    if is_mve and is_one_row and conv.stride.w * conv.input.c % 4 == 0:
        # With strides and more padding than this, the 1 x n kernel can use bytes from beyond its operand.
        padding = (conv.output.w - 1) * conv.stride.w + conv.filter.w - conv.input.w
        return _together(conv, _MVE_PIXELS) if conv.stride.w == 1 or abs(padding) <= 1 else None
    return 0


def _cmsis_depthwise(conv: Convolution, is_mve: bool) -> int | None:
    if not is_mve:
        return 0
    if conv.input.c == 1 and conv.output.c > 1:  # it runs as an ordinary convolution
        return _cmsis_conv(conv._replace(filter=conv.filter._replace(n=conv.output.c, c=1)), is_mve)
    is_in_blocks = conv.input.c == conv.output.c and conv.input.n == 1 and conv.dilation == (1, 1)
    return None if is_in_blocks and conv.input.c > _MVE_CHANNEL_BLOCK else 0


def _together(conv: Convolution, pixels: int) -> int:
    """The last of these pixels is written while the first is still read.

    Seen from the first, writing is further ahead. Seen from the last, reading is further behind. Either bound holds.
    """
    return (pixels - 1) * min(conv.output.c, conv.stride.w * conv.input.c)


def _is_grouped(conv: Convolution) -> bool:
    return conv.input.c != conv.filter.c


def _esp_margin(node: Node) -> int | None:
    """The generic C keeps the reference order. On the ESP32-S3, assembly that reads the operand gets no overlap."""
    source, is_s3 = node.operand(0), node.kernels == ESP_S3
    match node.operation.op, source.type:
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D", "int8":
            return None if is_s3 and source.shape[3] % 4 == 0 else 0
        case "CONV_2D" | "DEPTHWISE_CONV_2D" as op, "int8":
            conv = convolution_of(node)
            if conv.dilation != (1, 1) or node.operand(1).type == "int4":
                return 0  # the reference kernel runs
            if op == "CONV_2D" and _is_grouped(conv):
                return None  # the wrapper gives the library the filter's depth as the operand's
            return (_s3_conv if op == "CONV_2D" else _s3_depthwise)(conv) if is_s3 else 0
        case _:
            return 0


def _s3_conv(conv: Convolution) -> int | None:
    """Short rows are copied to scratch a window at a time, and an operand that needs a border is copied whole."""
    if conv.taps == 1 and conv.stride == (1, 1):
        return _together(conv, _S3_PIXELS) if conv.input.c % 8 else None
    row = conv.filter.w * conv.input.c
    return 0 if row < _S3_VECTOR <= row * conv.filter.h or _gets_s3_border(conv) else None


def _s3_depthwise(conv: Convolution) -> int | None:
    """All other paths are plain C, or copy the operand to scratch: whole, or the rows that a result's row needs."""
    is_aligned_3x3 = conv.filter[1:3] == (3, 3) and conv.input.c == conv.output.c and conv.input.c % _S3_VECTOR == 0
    return None if is_aligned_3x3 and not _gets_s3_border(conv) else 0


def _gets_s3_border(conv: Convolution) -> bool:
    axes = zip(conv.output[1:3], conv.stride, conv.filter[1:3], conv.input[1:3], strict=True)
    return any(conv.padding) or any(windows * stride + taps - 1 > extent for windows, stride, taps, extent in axes)


_MARGINS: dict[Kernels, Callable[[Node], int | None]] = {
    **dict.fromkeys((CMSIS_C, CMSIS_DSP, CMSIS_MVE), _cmsis_margin),
    **dict.fromkeys((ESP_GENERIC, ESP_S3), _esp_margin),
}
