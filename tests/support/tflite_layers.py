"""Models of one windowed operator, with the geometry given."""

from typing import NamedTuple

import numpy as np

from tflite_kernels import SAME
from tflite_models import Net


class Layer(NamedTuple):
    op: str
    shape: tuple  # of the operand
    channels: int  # of the result
    taps: tuple = (1, 1)  # down, then across. Of a PAD, the rows and columns added before
    stride: tuple = (1, 1)
    padding: int = SAME
    dilation: tuple = (1, 1)
    groups: int = 1
    dtype: str = "int8"


def layer_net(layer):
    """The operand is the first tensor, and the result the last."""
    net = Net()
    x = net.input(layer.shape, layer.dtype)
    return net.returning(_pad(net, x, layer) if layer.op == "PAD" else _window(net, x, layer))


def _pad(net, x, layer):
    paddings = [[0, 0], [layer.taps[0], 1], [layer.taps[1], 1], [0, layer.channels - layer.shape[3]]]
    shape = [extent + sum(added) for extent, added in zip(layer.shape, paddings, strict=True)]
    return net.op("PAD", x, net.constant(paddings, "int32"), shape=shape)


def _window(net, x, layer):
    batch, *extents, depth = layer.shape
    sides = [
        (extent + stride - 1 - (0 if layer.padding == SAME else (taps - 1) * dilation)) // stride
        for extent, taps, stride, dilation in zip(extents, layer.taps, layer.stride, layer.dilation, strict=True)
    ]
    if layer.op == "CONV_2D":
        operands = _parameters(net, layer, (layer.channels, *layer.taps, depth // layer.groups), depth)
        options = (0, *layer.dilation[::-1])
    elif layer.op == "DEPTHWISE_CONV_2D":
        operands = _parameters(net, layer, (1, *layer.taps, layer.channels), 1)
        options = (layer.channels // depth, 0, *layer.dilation[::-1])
    else:
        operands, options = [], layer.taps[::-1]
    options = (layer.padding, *layer.stride[::-1], *options)
    return net.op(layer.op, x, *operands, shape=(batch, *sides, layer.channels), options=options)


def _parameters(net, layer, shape, depth):
    """Weights and a bias. No weight is zero and few results saturate, so that a wrong operand shows."""
    rng = np.random.default_rng(0)
    weights, bias = rng.integers(20, 100, shape) * rng.choice([-1, 1], shape), np.zeros(layer.channels)
    if layer.dtype == "float32":
        return [net.constant(weights / 100), net.constant(bias)]
    scale = 0.01 / (layer.taps[0] * layer.taps[1] * depth) ** 0.5
    return [
        net.constant(weights, "int8", scale=scale),
        net.constant(bias, "int32" if layer.dtype == "int8" else "int64"),
    ]
