"""ESP-NN's kernels. Of the generic ones only softmax needs scratch, while the ESP32-S3's copy whole tensors."""

from collections.abc import Callable

from memplan.runtimes.tflite_micro.scratch import reference
from memplan.runtimes.tflite_micro.scratch.convolution import Convolution, Pair, convolution_of
from memplan.runtimes.tflite_micro.scratch.node import Node, Requests, Rule, require, unless_empty
from memplan.util.units import round_up

_VECTOR = 16  # bytes
_MOST_PADDED_BYTES = 40 * 1024  # above these, a depthwise convolution copies one window's rows at a time
_MOST_WIDENED_BYTES = 48 * 1024
_LARGEST_EXTENT = 0xFFFF  # the library holds each in 16 bits


def _with_s3_buffer(node: Node, size_of: Callable[[Convolution], int]) -> Requests:
    """The buffer is asked for even where a dilated convolution falls back on the reference kernel."""
    if node.kernels.variant != "s3" or node.operand(0).type != "int8":
        return reference.int4_weights(node)
    conv = convolution_of(node)
    require(max(*conv.input[1:], *conv.filter[1:], *conv.output[1:], *conv.stride, *conv.padding) <= _LARGEST_EXTENT)
    return reference.int4_weights(node) + unless_empty(size_of(conv))


def _conv(node: Node) -> Requests:
    return _with_s3_buffer(node, _conv_bytes)


def _conv_bytes(conv: Convolution) -> int:
    row = conv.filter.w * conv.input.c
    if conv.taps == 1 and conv.stride == (1, 1):
        return _pointwise_bytes(conv) + 4 * _VECTOR
    if row < _VECTOR <= row * conv.filter.h:
        # Rows too short for a vector are gathered into whole windows: the filters, and one of the input.
        windows = (conv.output.c + 1) * round_up(row * conv.filter.h, _VECTOR)
        return windows + 4 * conv.output.c + 6 * _VECTOR
    return _general_bytes(conv) + 4 * _VECTOR


def _pointwise_bytes(conv: Convolution) -> int:
    pixels, channels = conv.input.h * conv.input.w, round_up(conv.input.c, 8)
    padded_input = pixels * channels if channels != conv.input.c else 0
    transposed = 16 * channels if pixels >= 8 else 0
    return padded_input + channels * conv.output.c + transposed


def _general_bytes(conv: Convolution) -> int:
    """There is room to pad the input in two ways, and to align a filter in two ways."""
    borders = (Pair(2 * conv.padding.h, 2 * conv.padding.w), Pair(*(max(extent, 0) for extent in _overhang(conv))))
    inputs = sum(_padded_pixels(conv, border) * conv.input.c for border in borders if any(border))
    by_channel = conv.taps * round_up(conv.input.c, _VECTOR)
    by_row = conv.filter.h * round_up(conv.filter.w * conv.input.c, _VECTOR)
    return inputs + (by_channel + by_row + 4) * conv.output.c


def _overhang(conv: Convolution) -> Pair:
    """How far the library takes the windows to reach past the input's bottom and right."""
    return Pair(
        conv.output.h * conv.stride.h + conv.filter.h - 1 - conv.input.h,
        conv.output.w * conv.stride.w + conv.filter.w - 1 - conv.input.w,
    )


def _padded_pixels(conv: Convolution, border: Pair) -> int:
    return (conv.input.h + border.h) * (conv.input.w + border.w)


def _depthwise_conv(node: Node) -> Requests:
    multiplier = node.option(3)  # the library goes by the option, whatever the shapes say
    require(0 <= multiplier <= _LARGEST_EXTENT)
    return _with_s3_buffer(node, lambda conv: _depthwise_bytes(conv, multiplier))


def _depthwise_bytes(conv: Convolution, multiplier: int) -> int:
    channels = conv.input.c
    if multiplier != 1:
        return 2 * _VECTOR + (0 if multiplier % 4 else _widened_bytes(conv, multiplier, conv.input.h))
    if channels % 8:
        return _padded_channels_bytes(conv) if channels > 3 else 2 * _VECTOR
    is_3x3 = conv.filter[1:3] == (3, 3)
    if is_3x3 and channels > 8:
        return _unaligned_3x3_bytes(conv) if channels % _VECTOR else _aligned_3x3_bytes(conv)
    whole = _widened_bytes(conv, 1, conv.input.h)
    return 2 * _VECTOR + (whole if is_3x3 or whole <= _MOST_WIDENED_BYTES else _widened_bytes(conv, 1, conv.filter.h))


def _widened_bytes(conv: Convolution, multiplier: int, rows: int) -> int:
    """The filter and some rows of the input, as int16."""
    return 2 * conv.input.c * (conv.taps * multiplier + rows * conv.input.w)


def _aligned_3x3_bytes(conv: Convolution) -> int:
    border = Pair(2 * conv.padding.h, 2 * conv.padding.w) if any(conv.padding) else _overhang(conv)
    pixels = _padded_pixels(conv, border) if any(border) else 0
    if pixels * conv.input.c > _MOST_PADDED_BYTES:
        pixels = 3 * (conv.input.w + border.w)
    return (conv.taps + pixels) * conv.input.c + _VECTOR


def _unaligned_3x3_bytes(conv: Convolution) -> int:
    """The filter, the padded input and the output, each with its channels filled up to whole vectors."""
    border = Pair(
        *(2 * padding + max(extent, 0) for padding, extent in zip(conv.padding, _overhang(conv), strict=True))
    )
    pixels = conv.taps + _padded_pixels(conv, border) + conv.output.h * conv.output.w
    return pixels * round_up(conv.input.c, _VECTOR) + 4 * _VECTOR


def _padded_channels_bytes(conv: Convolution) -> int:
    """The filter and the input as int16, the output, and a bias, a shift and a multiplier for each channel."""
    channels = round_up(conv.input.c, 8)
    widened = 2 * channels * (conv.taps + conv.input.h * conv.input.w)
    return widened + round_up(conv.output.h * conv.output.w * channels, _VECTOR) + 12 * channels + _VECTOR


def _softmax(node: Node) -> Requests:
    source = node.operand(0)
    if source.type != "int8" or node.result().type != "int8":
        return ()
    require(len(source.shape) >= 2)  # Prepare reads the second extent, whatever the rank
    return unless_empty(4 * source.shape[1])


RULES: dict[str, Rule] = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise_conv,
    "FULLY_CONNECTED": reference.int4_weights,
    "SOFTMAX": _softmax,
}
