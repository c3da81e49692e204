"""Random image models for tiling, and random ways to cut them."""

import random
from itertools import groupby

import numpy as np

from memplan.formats.tflite.model import parse_model
from memplan.model.options import Options
from memplan.passes.tile.costs import NOWHERE, ModelCosts
from memplan.passes.tile.groups import group_choices
from memplan.passes.tile.layers import ROWS, find_layers
from memplan.passes.tile.rewriting import Run, write_tiled
from memplan.runtimes.tflite_micro.kernels import HOST
from tflite_kernels import SAME, VALID
from tflite_models import Net, serialised

WINDOWED = ("CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")


class ImageNet(Net):
    def __init__(self, rng, dtype):
        super().__init__()
        self.rng, self.dtype, self.values = rng, dtype, np.random.default_rng(rng.getrandbits(32))

    def shape_of(self, x):
        return tuple(self.tensors[x][0])

    def quantised(self, like=None):
        if like is not None and self.tensors[like][4]:
            return dict(zip(("scale", "zero"), self.tensors[like][4], strict=True))
        return {"scale": 0.05, "zero": self.rng.randint(-20, 20) if self.dtype == "int8" else 0}

    def window(self, op, x, taps=(1, 1), stride=(1, 1), padding=SAME, dilation=(1, 1), channels=None):
        """The operand itself if the window does not fit in it."""
        _, *extents, depth = self.shape_of(x)
        reach = [(n - 1) * apart + 1 if padding == VALID else 1 for n, apart in zip(taps, dilation, strict=True)]
        sides = [(extent + step - most) // step for extent, step, most in zip(extents, stride, reach, strict=True)]
        if min(sides) < 1:
            return x
        channels, operands, options = channels or depth, [], taps[::-1]
        if op == "CONV_2D":
            operands, options = self.parameters((channels, *taps, depth), channels), (0, *dilation[::-1])
        elif op == "DEPTHWISE_CONV_2D":
            operands, options = self.parameters((1, *taps, channels), channels), (channels // depth, 0, *dilation[::-1])
        keys = self.quantised(None if operands else x)
        return self.op(
            op, x, *operands, shape=(1, *sides, channels), options=(padding, *stride[::-1], *options), **keys
        )

    def parameters(self, shape, channels):
        """Few results saturate, so that a wrong row shows."""
        weights, bias = self.values.integers(-100, 100, shape), self.values.integers(-500, 500, channels)
        scale = 0.015 / (np.prod(shape) / channels) ** 0.5
        if self.dtype == "float32":
            return [self.constant(weights * scale), self.constant(bias / 500)]
        return [
            self.constant(weights, "int8", scale=scale),
            self.constant(bias, "int32" if self.dtype == "int8" else "int64"),
        ]

    def pad(self, x, top, bottom, left, right):
        _, height, width, depth = self.shape_of(x)
        paddings = self.constant([[0, 0], [top, bottom], [left, right], [0, 0]], "int32")
        return self.op(
            "PAD", x, paddings, shape=(1, top + height + bottom, left + width + right, depth), **self.quantised(x)
        )

    def random_window(self, x, keeps_shape=False):
        rng, depth = self.rng, self.shape_of(x)[3]
        op = rng.choice(WINDOWED)
        taps = rng.choice([(1, 1), (3, 3), (3, 3), (2, 2), (5, 5), (rng.randint(1, 4), rng.randint(1, 4))])
        stride = (1, 1) if keeps_shape else rng.choice([(1, 1), (1, 1), (2, 2), (rng.randint(1, 3), rng.randint(1, 2))])
        is_dilated = "CONV" in op and stride == (1, 1) and rng.random() < 0.3
        dilation = (rng.randint(1, 3), rng.randint(1, 2)) if is_dilated else (1, 1)
        channels = {"CONV_2D": rng.choice([3, 4, 8, 16, 32]), "DEPTHWISE_CONV_2D": depth * rng.choice([1, 1, 1, 2])}
        padding = SAME if keeps_shape else rng.choice([SAME, SAME, VALID])
        if not keeps_shape and rng.random() < 0.25:
            halves = [n // 2 for n in taps for _ in range(2)]
            x, padding = self.pad(x, *rng.choice([halves, [rng.randint(0, 2) for _ in halves]])), VALID
        return self.window(
            op, x, taps, stride, padding, dilation, None if keeps_shape or depth > 32 else channels.get(op)
        )

    def random_block(self, x):
        rng, (_, height, width, depth) = self.rng, self.shape_of(x)
        match rng.choice(["window"] * 4 + ["residual", "residual", "expansion", "pointwise", "scale", "branches"]):
            case "residual":
                y = x
                for _ in range(rng.randint(1, 3)):
                    y = self.random_window(y, keeps_shape=True)
                return self.op("ADD", *rng.sample([x, y], 2), **self.quantised())
            case "expansion":
                y = self.window("CONV_2D", x, channels=rng.choice([24, 30, 48]))
                return self.window("DEPTHWISE_CONV_2D", y, (3, 3), (2, 2))
            case "pointwise":
                return self.op("LEAKY_RELU", x, options=(0.25,), **self.quantised())
            case "scale":
                factors = self.values.integers(10, 30, (depth,))
                factors = self.constant(factors / 20 if self.dtype == "float32" else factors, self.dtype)
                return self.op("MUL", x, factors, **self.quantised())
            case "branches":
                pooled = self.window("MAX_POOL_2D", x, (3, 3))
                shape = (1, height, width, 2 * depth)
                return self.op("CONCATENATION", x, pooled, shape=shape, options=(3,), **self.quantised(x))
        return self.random_window(x)


def random_chain(rng, dtype):
    """The bytes of a model. Some have several outputs, and some quantised ones take and return floats."""
    net, outputs = ImageNet(rng, dtype), []
    shape = (1, rng.randint(9, 41), rng.choice([8, 16, 16, rng.randint(5, 20)]), rng.choice([1, 3, 4, 8]))
    has_floats = dtype == "int8" and rng.random() < 0.3
    x = net.input(shape, "float32") if has_floats else net.input(shape, dtype, **net.quantised())
    x = net.op("QUANTIZE", x, dtype=dtype, **net.quantised()) if has_floats else x
    x = net.window("CONV_2D", x, (3, 3), channels=rng.choice([4, 8, 16]))
    for _ in range(rng.randint(1, 6)):
        outputs += [x] if rng.random() < 0.1 else []
        x = net.random_block(x)
    x = net.window("CONV_2D", x, (1, 1), (2, 2), channels=2)
    return serialised(
        net.returning(*dict.fromkeys(outputs), net.op("DEQUANTIZE", x, dtype="float32") if has_floats else x)
    )


def bottleneck_net(rng, dtype="int8", side=32):
    """Wide layers between narrow ones, as in most image models."""
    net = ImageNet(rng, dtype)
    x = net.window("CONV_2D", net.input((1, side, side, 4), dtype), (3, 3), channels=8)
    y = net.window("DEPTHWISE_CONV_2D", net.window("CONV_2D", x, channels=48), (3, 3))
    x = net.op("ADD", x, net.window("CONV_2D", y, channels=8))
    x = net.window("DEPTHWISE_CONV_2D", net.window("CONV_2D", x, channels=48), (3, 3), (2, 2))
    return net.returning(net.window("CONV_2D", x, channels=4))


def expansion_net():
    """Few rows and many channels. The first layer's weights, bias and result are tensors 1 to 3."""
    net = ImageNet(random.Random(0), "int8")
    x = net.window("CONV_2D", net.input((1, 8, 8, 8), "int8"), channels=512)
    return net.returning(net.window("DEPTHWISE_CONV_2D", x, (3, 3), (4, 4)))


def randomly_tiled(rng, graph):
    """Any legal cuts, where the search would take only those that pay. Also returns the runs."""
    model = parse_model(graph.origin.data)
    layers = find_layers(model)
    costs, runs, start = ModelCosts(model, layers, graph, Options(), HOST, NOWHERE), [], 0
    heights = [model.tensors[layer.result].shape[ROWS] if layer.cut else 0 for layer in layers]
    reach = [left for is_cut, own in groupby(heights, lambda h: h > 1) for left in range(len(list(own)), 0, -1)]
    while start < len(layers):
        if (in_groups := list(group_choices(costs, start, 0))) and rng.random() < 0.4:
            runs.append(rng.choice(in_groups).run)
        elif heights[start] > 1 and rng.random() < 0.8:
            stop = start + rng.randint(1, reach[start])
            steps = heights[stop - 1]
            cuts = sorted(rng.sample(range(1, steps), rng.randint(1, min(steps - 1, rng.choice([3, 13])))))
            runs.append(Run(start, stop, ROWS, (0, *cuts, steps), rng.random() < 0.5, rng.random() < 0.5))
        start = max(start + 1, runs[-1].stop if runs else 0)
    return write_tiled(model, layers, runs).data, runs
