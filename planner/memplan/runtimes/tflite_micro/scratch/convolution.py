"""The geometry of a convolution, as the kernels hand it to their libraries."""

from typing import NamedTuple

from memplan.formats.tflite.windows import SAME, VALID
from memplan.runtimes.tflite_micro.scratch.node import Node, require


class Dims(NamedTuple):
    n: int
    h: int
    w: int
    c: int


class Pair(NamedTuple):
    h: int
    w: int


class Convolution(NamedTuple):
    input: Dims
    filter: Dims
    output: Dims
    stride: Pair
    dilation: Pair
    padding: Pair  # above and to the left

    @property
    def taps(self) -> int:
        return self.filter.h * self.filter.w


def convolution_of(node: Node) -> Convolution:
    """Of a CONV_2D or a DEPTHWISE_CONV_2D."""
    source, weights, result = (Dims(*t.shape) for t in (node.operand(0, 4), node.operand(1, 4), node.result(4)))
    slot = 4 if node.operation.op == "CONV_2D" else 5
    stride = strides_of(node)
    dilation = Pair(node.option(slot + 1, default=1), node.option(slot, default=1))
    scheme = node.option(0, "b")
    require(min(*dilation, *weights) > 0 and scheme in (SAME, VALID))
    padding = Pair(*map(_same_padding, source[1:3], weights[1:3], stride, dilation)) if scheme == SAME else Pair(0, 0)
    return Convolution(source, weights, result, stride, dilation, padding)


def strides_of(node: Node) -> Pair:
    stride = Pair(node.option(2), node.option(1))
    require(min(stride) > 0)
    return stride


def _same_padding(extent: int, taps: int, stride: int, dilation: int) -> int:
    last_start = (extent - 1) // stride * stride
    return max(last_start + (taps - 1) * dilation + 1 - extent, 0) // 2
