"""The shapes that operators on images give: convolutions, pools, resizes, padding and shuffles."""

import math
from collections.abc import Sequence

from memplan.formats.operators import for_each
from memplan.formats.paddle.calls import PaddleCall, Rule
from memplan.formats.paddle.element_rules import to_float32
from memplan.formats.paddle.extents import AtMost, divide_up, is_bounded
from memplan.formats.paddle.program import Shape
from memplan.util.errors import InputError


def _convolution(call: PaddleCall, weight_position: int = 1) -> list[Shape]:
    weight = call.shape(weight_position)
    return _image_shape(call, _window_count(call, _dilate(call, weight[2:]), round_up=False), weight[0])


def _transposed_convolution(call: PaddleCall) -> list[Shape]:
    weight = call.shape(1)
    channels = weight[1] * call.attr("groups")
    if (call.has(2) or call.attr("output_size")) and (size := call.ints(2, "output_size")):
        return _image_shape(call, size, channels)
    windows = weight[2:] if call.attr("padding_algorithm") == "SAME" else _dilate(call, weight[2:])
    extra = call.attr("output_padding") or [0] * len(windows)
    axes = zip(_spatial(call), windows, call.attr("strides"), _padding(call, windows), extra, strict=True)
    return _image_shape(call, [(n - 1) * step + window - pad + more for n, window, step, pad, more in axes], channels)


def _pool(call: PaddleCall) -> list[Shape]:
    if call.attr("global_pooling"):
        return _image_shape(call, [1] * len(_spatial(call)))
    window = call.ints(1, "kernel_size", "ksize")
    return _image_shape(call, window if call.attr("adaptive") else _window_count(call, window, call.attr("ceil_mode")))


def _unpool(call: PaddleCall) -> list[Shape]:
    return _image_shape(call, call.ints(2, "output_size")[-2:])


def _unfold(call: PaddleCall) -> list[Shape]:
    (batch, channels, *spatial), window, pads = call.shape(), call.attr("kernel_sizes"), call.attr("paddings")
    axes = zip(spatial, _dilate(call, window), call.attr("strides"), pads[:2], pads[2:], strict=True)
    positions = math.prod((n + before + after - size) // step + 1 for n, size, step, before, after in axes)
    return [(batch, channels * math.prod(window), positions)]


def _resize(call: PaddleCall) -> list[Shape]:
    if call.has(2) or call.has(1):
        return _image_shape(call, call.ints(2 if call.has(2) else 1))
    scales = call.numbers(3, "scale") if call.has(3) or call.attr("scale") else []
    spatial = _spatial(call)
    if scales and min(scales) > 0:
        scales = scales * len(spatial) if len(scales) == 1 else scales[: len(spatial)]
        return _image_shape(call, [_scale_extent(n, scale) for n, scale in zip(spatial, scales, strict=True)])
    return _image_shape(call, [call.attr(name) for name in ("out_d", "out_h", "out_w")[-len(spatial) :]])


def _scale_extent(extent: int, scale: float) -> int:
    """Paddle's versions multiply in single or in double precision, and at times that changes the whole part."""
    single = int(extent) * to_float32(scale)
    extents = {int(int(extent) * float(scale)), int(single), int(to_float32(single))}
    return AtMost(max(extents)) if len(extents) > 1 or is_bounded((extent, scale)) else extents.pop()


def _pad(call: PaddleCall) -> list[Shape]:
    pads = call.attr("paddings")
    return [tuple(n + before + after for n, before, after in zip(call.shape(), pads[::2], pads[1::2], strict=True))]


def _pad_image(call: PaddleCall) -> list[Shape]:
    """pad3d lists the last axis first, and pad2d lists it last."""
    pads = call.ints(1, "paddings")
    sums = [before + after for before, after in zip(pads[::2], pads[1::2], strict=True)]
    sums = sums[::-1] if call.op.name == "pad3d" else sums
    return _image_shape(call, [n + pad for n, pad in zip(_spatial(call), sums, strict=True)])


def _pixel_shuffle(call: PaddleCall) -> list[Shape]:
    factor = call.attr("upscale_factor")
    return _image_shape(call, [n * factor for n in _spatial(call)], _channels(call) // factor**2)


def _pixel_unshuffle(call: PaddleCall) -> list[Shape]:
    factor = call.attr("downscale_factor")
    return _image_shape(call, [n // factor for n in _spatial(call)], _channels(call) * factor**2)


def _affine_grid(call: PaddleCall) -> list[Shape]:
    spatial = call.ints(1, "output_shape")[2:]
    return [(call.shape()[0], *spatial, len(spatial))]


def _channels(call: PaddleCall) -> int:
    return call.shape()[-1 if _channels_last(call) else 1]


def _channels_last(call: PaddleCall) -> bool:
    return bool(call.attr("data_format", "data_layout", default="NCHW").endswith("C"))


def _spatial(call: PaddleCall) -> Shape:
    return call.shape()[1:-1] if _channels_last(call) else call.shape()[2:]


def _image_shape(call: PaddleCall, spatial: Sequence[int], channels: int | None = None) -> list[Shape]:
    batch, channels = call.shape()[0], _channels(call) if channels is None else channels
    return [(batch, *spatial, channels) if _channels_last(call) else (batch, channels, *spatial)]


def _dilate(call: PaddleCall, window: Sequence[int]) -> list[int]:
    return [(extent - 1) * dilation + 1 for extent, dilation in zip(window, call.attr("dilations"), strict=True)]


def _padding(call: PaddleCall, window: Sequence[int]) -> list[int]:
    """Both sides together, for each axis."""
    pads, rank = call.attr("paddings"), len(window)
    if call.attr("padding_algorithm") == "VALID":
        return [0] * rank
    if call.attr("padding_algorithm") == "SAME":
        axes = zip(_spatial(call), window, call.attr("strides"), strict=True)
        return [max((divide_up(n, step) - 1) * step + size - n, 0) for n, size, step in axes]
    return [2 * pad for pad in pads] if len(pads) == rank else [pads[2 * i] + pads[2 * i + 1] for i in range(rank)]


def _window_count(call: PaddleCall, window: Sequence[int], round_up: bool) -> list[int]:
    spatial, strides = _spatial(call), call.attr("strides")
    if call.attr("padding_algorithm") == "SAME" and not round_up:
        return [divide_up(extent, stride) for extent, stride in zip(spatial, strides, strict=True)]
    extents = []
    for n, size, step, pad in zip(spatial, window, strides, _padding(call, window), strict=True):
        room = n + pad - size + (step - 1 if round_up else 0)
        if room + step <= 0:
            raise InputError(f"a window of {list(window)} does not fit an input of {list(call.shape())}")
        # Paddle divides towards zero, so a window that overhangs by less than a step still gives one element.
        extents.append(max(room, 0) // step + 1)
    return extents


RULES: dict[str, Rule] = {
    **for_each("conv2d depthwise_conv2d conv3d", _convolution),
    **for_each("conv2d_transpose depthwise_conv2d_transpose conv3d_transpose", _transposed_convolution),
    **for_each("pool2d pool3d", _pool),
    **for_each("max_pool2d_with_index max_pool3d_with_index", lambda call: _pool(call) * 2),
    **for_each("nearest_interp linear_interp bilinear_interp bicubic_interp trilinear_interp", _resize),
    **for_each("pad2d pad3d", _pad_image),
    "deformable_conv": lambda call: _convolution(call, weight_position=2),
    "grid_sample": lambda call: [call.shape()[:2] + call.shape(1)[1:-1]],
    "affine_grid": _affine_grid,
    "pad": _pad,
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "unfold": _unfold,
    "unpool": _unpool,
}
