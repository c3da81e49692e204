"""The shapes that convolutions, pools and resizes give."""

from collections.abc import Sequence

from memplan.errors import InputError
from memplan.formats.paddle.facts import Call, Unknown
from memplan.formats.paddle.program import Shape


def convolution(call: Call) -> list[Shape]:
    weight = call.shape(1)
    return _assembled(call, weight[0], _slid(call, _dilated(call, weight[2:]), round_up=False))


def transposed_convolution(call: Call) -> list[Shape]:
    weight = call.shape(1)
    channels = weight[1] * call.attr("groups")
    if size := call.ints(2, "output_size"):
        return _assembled(call, channels, size)
    if call.attr("padding_algorithm") == "SAME":
        raise Unknown("there is no shape rule for SAME padding in a transposed convolution")
    extra = call.attr("output_padding") or [0] * len(weight[2:])
    axes = zip(_spatial(call), _dilated(call, weight[2:]), call.attr("strides"), _padding(call), extra, strict=True)
    return _assembled(call, channels, [(n - 1) * step + window - pad + more for n, window, step, pad, more in axes])


def pool(call: Call) -> list[Shape]:
    if call.attr("global_pooling"):
        return _assembled(call, None, [1] * len(_spatial(call)))
    window = call.ints(1, "kernel_size", "ksize")
    return _assembled(call, None, window if call.attr("adaptive") else _slid(call, window, call.attr("ceil_mode")))


def resize(call: Call) -> list[Shape]:
    if call.has(2) or call.has(1):
        return _assembled(call, None, call.ints(2 if call.has(2) else 1))
    if scales := call.numbers(3, "scale"):
        if any(scale * 64 % 1 for scale in scales):
            raise Unknown("its size depends on how a fraction is rounded")
        return _assembled(call, None, [int(n * scale) for n, scale in zip(_spatial(call), scales, strict=True)])
    return _assembled(call, None, [call.attr("out_h"), call.attr("out_w")])


def _channels_last(call: Call) -> bool:
    return bool(call.attr("data_format", "data_layout", default="NCHW").endswith("C"))


def _spatial(call: Call) -> Shape:
    return call.shape()[1:-1] if _channels_last(call) else call.shape()[2:]


def _assembled(call: Call, channels: int | None, spatial: Sequence[int]) -> list[Shape]:
    x = call.shape()
    if _channels_last(call):
        return [(x[0], *spatial, x[-1] if channels is None else channels)]
    return [(x[0], x[1] if channels is None else channels, *spatial)]


def _dilated(call: Call, window: Shape) -> list[int]:
    return [(extent - 1) * dilation + 1 for extent, dilation in zip(window, call.attr("dilations"), strict=True)]


def _padding(call: Call) -> list[int]:
    """Both sides together, for each axis."""
    pads, rank = call.attr("paddings"), len(_spatial(call))
    if call.attr("padding_algorithm") == "VALID":
        return [0] * rank
    return [2 * pad for pad in pads] if len(pads) == rank else [pads[2 * i] + pads[2 * i + 1] for i in range(rank)]


def _slid(call: Call, window: Sequence[int], round_up: bool) -> list[int]:
    spatial, strides = _spatial(call), call.attr("strides")
    if call.attr("padding_algorithm") == "SAME":
        return [-(-extent // stride) for extent, stride in zip(spatial, strides, strict=True)]
    axes = zip(spatial, window, strides, _padding(call), strict=True)
    extents = [(n + pad - size + (step - 1 if round_up else 0)) // step + 1 for n, size, step, pad in axes]
    if min(extents) < 1:
        raise InputError(f"a window of {list(window)} does not fit an input of {list(call.shape())}")
    return extents
