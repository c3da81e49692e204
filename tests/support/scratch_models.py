"""Models of one operator that asks for scratch. They all run in TFLite Micro."""

import math
from typing import NamedTuple

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

from memplan.formats.tflite.model import parse_model
from memplan.runtimes.tflite_micro.scratch import scratch_requests
from tflite_models import CODES, TYPES, _numbers, _operator_code, _table, _tables

SAME, VALID = 0, 1
BIAS = {"float32": "float32", "int8": "int32", "int16": "int64"}
OPTIONS = {
    "CONV_2D": 1, "DEPTHWISE_CONV_2D": 2, "AVERAGE_POOL_2D": 5, "MAX_POOL_2D": 5, "SVDF": 6, "FULLY_CONNECTED": 8,
    "SOFTMAX": 9, "CONCATENATION": 10, "TRANSPOSE_CONV": 49, "UNIDIRECTIONAL_SEQUENCE_LSTM": 71, "MIRROR_PAD": 77,
    "BATCH_MATMUL": 101, **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"), 27),
}  # fmt: skip


class Tensor(NamedTuple):
    shape: tuple
    dtype: str
    data: bytes = b""
    scales: tuple = (1 / 16,)
    zero: int = 0
    is_variable: bool = False


class Layer(NamedTuple):
    op: str
    operands: list  # None for one that is omitted
    results: list
    options: tuple = ()  # by slot
    custom: bytes = b""
    compressed: tuple = ()  # the positions of operands

    def requests(self, kernels):
        model = parse_model(serialised(self))
        return scratch_requests(model, model.operations[0], kernels)


def constant(shape, dtype, scale=1 / 16, channels=1):
    size = math.prod(shape) * np.dtype(dtype).itemsize if dtype != "int4" else (math.prod(shape) + 1) // 2
    return Tensor(shape, dtype, bytes(size), (scale,) * channels)


def integers(values):
    array = np.array(values, "int32")
    return Tensor(array.shape, "int32", array.tobytes())


def _weights_type(dtype, weights=None):
    return weights or ("float32" if dtype == "float32" else "int8")


def _bias(channels, dtype):
    return constant((channels,), BIAS[dtype], 1 / 256)


class Window(NamedTuple):
    """Each pair is a height and a width."""

    source: tuple
    taps: tuple
    stride: tuple = (1, 1)
    dilation: tuple = (1, 1)
    scheme: int = SAME

    @property
    def reach(self):
        return [(taps - 1) * dilation + 1 for taps, dilation in zip(self.taps, self.dilation, strict=True)]

    def result(self, channels):
        reach = self.reach if self.scheme == VALID else (1, 1)
        counts = [len(range(0, self.source[1 + axis] - reach[axis] + 1, self.stride[axis])) for axis in (0, 1)]
        return (self.source[0], *counts, channels)

    @property
    def padding(self):
        ends = [(self.result(1)[1 + axis] - 1) * self.stride[axis] + self.reach[axis] for axis in (0, 1)]
        return tuple(max(ends[axis] - self.source[1 + axis], 0) // 2 for axis in (0, 1))


def random_window(rng):
    """Often one row, one tap or a square, at channel counts on both sides of the libraries' thresholds."""
    channels = rng.choice([1, 1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 40, 128, rng.randint(1, 200)])
    extents = [rng.choice([1, 2, 3, rng.randint(1, 12), rng.randint(1, 70)]) for _ in range(2)]
    taps = rng.choice([(1, 1), (3, 3), (3, 3), (5, 5), (1, rng.randint(1, 9)), (rng.randint(1, 6), rng.randint(1, 6))])
    if taps[0] == 1 and rng.random() < 0.6:
        extents[0] = 1
    stride = rng.choice([(1, 1), (1, 1), (2, 2), (rng.randint(1, 4), rng.randint(1, 4))])
    dilation = rng.choice([(1, 1)] * 6 + [(2, 2), (1, 2), (3, 1)])
    window = Window((rng.choice([1] * 7 + [2]), *extents, channels), taps, stride, dilation, rng.choice([SAME, VALID]))
    return window if min(window.result(1)) else window._replace(scheme=SAME)


def conv(window, channels, dtype="int8", weights=None, groups=1):
    kernel = constant((channels, *window.taps, window.source[3] // groups), _weights_type(dtype, weights))
    operands = [Tensor(window.source, dtype), kernel, _bias(channels, dtype)]
    options = (window.scheme, *window.stride[::-1], 0, *window.dilation[::-1])
    return Layer("CONV_2D", operands, [Tensor(window.result(channels), dtype)], options)


def depthwise(window, multiplier=1, dtype="int8", weights=None):
    channels = window.source[3] * multiplier
    kernel = constant((1, *window.taps, channels), _weights_type(dtype, weights))
    operands = [Tensor(window.source, dtype), kernel, _bias(channels, dtype)]
    options = (window.scheme, *window.stride[::-1], multiplier, 0, *window.dilation[::-1])
    return Layer("DEPTHWISE_CONV_2D", operands, [Tensor(window.result(channels), dtype)], options)


def transpose_conv(window, channels, dtype="int8", bias=None):
    batch, height, width, depth = window.source
    shape = (batch, height * window.stride[0], width * window.stride[1], channels)
    kernel = constant((channels, *window.taps, depth), _weights_type(dtype))
    biases = constant((channels,), bias or BIAS[dtype], 1 / 256)
    operands = [integers(shape), kernel, Tensor(window.source, dtype), biases]
    return Layer("TRANSPOSE_CONV", operands, [Tensor(shape, dtype)], (SAME, *window.stride[::-1]))


def pool(window, dtype="int8", op="AVERAGE_POOL_2D"):
    result = Tensor(window._replace(dilation=(1, 1)).result(window.source[3]), dtype)
    return Layer(
        op, [Tensor(window.source, dtype)], [result], (window.scheme, *window.stride[::-1], *window.taps[::-1])
    )


def dense(shape, units, dtype="int8", weights=None, per_channel=False):
    kernel = constant((units, shape[-1]), _weights_type(dtype, weights), channels=units if per_channel else 1)
    operands = [Tensor(shape, dtype), kernel, _bias(units, dtype)]
    return Layer("FULLY_CONNECTED", operands, [Tensor((*shape[:-1], units), dtype)], (0, 0, 1))


def batch_matmul(shape, columns, dtype="int8"):
    operands = [Tensor(shape, dtype), Tensor((*shape[:-2], shape[-1], columns), dtype)]
    return Layer("BATCH_MATMUL", operands, [Tensor((*shape[:-1], columns), dtype)])


def softmax(shape, dtype="int8"):
    scale, zero = (1 / 256, -128) if dtype == "int8" else (1 / 32768, 0)
    return Layer("SOFTMAX", [Tensor(shape, dtype)], [Tensor(shape, dtype, scales=(scale,), zero=zero)], (1.0,))


def svdf(batch, units, rank, dtype="int8"):
    filters, state = units * rank, "int16" if dtype == "int8" else dtype
    weights = [constant((filters, 6), dtype), constant((filters, 3), state), _bias(units, dtype)]
    operands = [Tensor((batch, 6), dtype), *weights, Tensor((batch, 3 * filters), state, is_variable=True)]
    return Layer("SVDF", operands, [Tensor((batch, units), dtype)], (rank,))


def lstm(shape, width, dtype="int8", time_major=False):
    states, cell = (shape[time_major], width), "float32" if dtype == "float32" else "int16"
    weights = [constant((width, depth), _weights_type(dtype)) for depth in [shape[2]] * 4 + [width] * 4]
    variables = [Tensor(states, dtype, is_variable=True), Tensor(states, cell, scales=(2**-11,), is_variable=True)]
    operands = [Tensor(shape, dtype), *weights, *[None] * 3, *[_bias(width, dtype)] * 4, None, None, *variables]
    results = [Tensor((*shape[:2], width), dtype)]
    return Layer("UNIDIRECTIONAL_SEQUENCE_LSTM", operands + [None] * 4, results, (4, 0.0, 0.0, int(time_major)))


def reduction(op, shape, axes, dtype):
    result = tuple(extent for axis, extent in enumerate(shape) if axis not in axes)
    return Layer(op, [Tensor(shape, dtype), integers(axes)], [Tensor(result, dtype)])


def mirror_pad(shape):
    result = Tensor(tuple(extent + 2 for extent in shape), "int8")
    return Layer("MIRROR_PAD", [Tensor(shape, "int8"), integers([(1, 1)] * len(shape))], [result])


def add_n(count, dtype="float32"):
    return Layer("ADD_N", [Tensor((4,), dtype)] * count, [Tensor((4,), dtype)])


def concatenation(*lengths):
    """All but the first are constants."""
    operands = [Tensor(lengths[:1], "float32"), *(constant((length,), "float32") for length in lengths[1:])]
    return Layer("CONCATENATION", operands, [Tensor((sum(lengths),), "float32")])


def rfft(samples, length, dtype):
    custom = bytes(flexbuffers.Dumps({"T": TYPES[dtype], "fft_length": length}))
    return Layer("SignalRfft", [Tensor((samples,), dtype)], [Tensor((length + 2,), dtype)], custom=custom)


def detection(boxes, classes, most):
    options = {"max_detections": most, "max_classes_per_detection": 1, "num_classes": classes}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5} | {f"{axis}_scale": 10.0 for axis in "xyhw"}
    operands = [Tensor(shape, "float32") for shape in [(1, boxes, 4), (1, boxes, classes + 1)]]
    results = [Tensor(shape, "float32") for shape in [(1, most, 4), (1, most), (1, most), (1,)]]
    operands.append(Tensor((boxes, 4), "float32", np.ones((boxes, 4), "float32").tobytes()))
    return Layer("TFLite_Detection_PostProcess", operands, results, custom=bytes(flexbuffers.Dumps(options)))


def _add_buffer(builder, buffers, data):
    builder.Prep(16, len(data))
    buffers.append(_table(builder, {0: builder.CreateByteVector(data)}))
    return len(buffers) - 1


def _tensor(builder, buffers, tensor):
    fields = {0: _numbers(builder, tensor.shape)}
    if tensor.dtype.startswith("int"):
        zeros = _numbers(builder, [tensor.zero] * len(tensor.scales), "int64")
        fields[4] = _table(builder, {2: _numbers(builder, tensor.scales, "float32"), 3: zeros})
    buffer = _add_buffer(builder, buffers, tensor.data) if tensor.data else 0
    return _table(builder, fields, {1: TYPES[tensor.dtype], 2: buffer, 5: int(tensor.is_variable)})


def _compression_entry(builder, buffers, tensors):
    """Each of the tensors, given by index, is looked up by one bit in a table of two zeros."""
    inner, entries = flatbuffers.Builder(), []
    for index, tensor in tensors.items():
        values = _add_buffer(builder, buffers, bytes(2 * np.dtype(tensor.dtype).itemsize))
        entries.append(_table(inner, {}, {0: index, 1: values, 2: 1}))
    subgraph = _table(inner, {0: _tables(inner, entries)})
    inner.Finish(_table(inner, {1: _tables(inner, [subgraph])}))
    buffer = _add_buffer(builder, buffers, bytes(inner.Output()))
    return _table(builder, {0: builder.CreateString("COMPRESSION_METADATA")}, {1: buffer})


def serialised(layer):
    builder, tensors = flatbuffers.Builder(), [tensor for tensor in layer.operands if tensor] + layer.results
    buffers, indices = [_table(builder, {})], iter(range(len(tensors)))
    operands = [next(indices) if tensor else -1 for tensor in layer.operands]
    results = list(indices)
    fields = {1: _numbers(builder, operands), 2: _numbers(builder, results)}
    if layer.op in OPTIONS:
        fields[4] = _table(builder, {}, dict(enumerate(layer.options)))
    elif layer.op not in CODES:
        fields[5] = builder.CreateByteVector(layer.custom)
    operator = _table(builder, fields, {3: OPTIONS.get(layer.op, 0)})
    inputs = [index for index in operands if index >= 0 and not (tensors[index].data or tensors[index].is_variable)]
    tables = _tables(builder, [_tensor(builder, buffers, tensor) for tensor in tensors])
    ends = {1: _numbers(builder, inputs), 2: _numbers(builder, results)}
    subgraph = _table(builder, {0: tables, **ends, 3: _tables(builder, [operator])})
    compressed = {operands[position]: layer.operands[position] for position in layer.compressed}
    metadata = [_compression_entry(builder, buffers, compressed)] if compressed else []
    vectors = {1: [_operator_code(builder, layer.op)], 2: [subgraph], 4: buffers, 6: metadata}
    builder.Finish(_table(builder, {slot: _tables(builder, v) for slot, v in vectors.items()}, {0: 3}), b"TFL3")
    return bytes(builder.Output())
