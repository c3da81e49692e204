"""The scratch of the CMSIS-NN kernels, against that library's own size functions, which the ExecuTorch wheel holds."""

import random

import cmsis_nn
import pytest
from cmsis_nn import Backend, DataType

import scratch_models as models
from memplan.runtimes.tflite_micro.kernels import CMSIS_C, CMSIS_DSP, CMSIS_MVE

BACKENDS = {CMSIS_C: Backend.SCALAR, CMSIS_DSP: Backend.DSP, CMSIS_MVE: Backend.MVE}
TYPES = {"int8": DataType.A8W8, "int16": DataType.A16W8}

pytestmark = pytest.mark.parametrize("kernels", BACKENDS, ids=lambda kernels: kernels.variant)


def windows(count):
    rng = random.Random(0)
    return ((rng, models.random_window(rng)) for _ in range(count))


def geometry(window, layer, source=0):
    shapes = {"input_nhwc": layer.operands[source], "filter_nhwc": layer.operands[1], "output_nhwc": layer.results[0]}
    pairs = {"padding_hw": window.padding, "stride_hw": window.stride, "dilation_hw": window.dilation}
    return {name: tensor.shape for name, tensor in shapes.items()} | pairs


def unless_empty(size):
    return (size,) if size else ()


@pytest.mark.parametrize(("dtype", "weights"), [("int8", "int8"), ("int8", "int4"), ("int16", "int8")])
def test_convolutions(kernels, dtype, weights):
    """TFLite Micro calls the int8 function for weights of int4 too."""
    for rng, window in windows(600):
        groups = rng.choice([1, 1, 1, 2]) if window.source[3] % 2 == 0 else 1
        layer = models.conv(window, groups * rng.randint(1, 20), dtype, weights, groups)
        size = cmsis_nn.convolve_wrapper_buffer_size(BACKENDS[kernels], TYPES[dtype], **geometry(window, layer))
        assert layer.requests(kernels) == unless_empty(size), (window, groups)


def test_convolutions_of_one_row(kernels):
    rng = random.Random(0)
    for _ in range(600):
        source, taps = (1, 1, rng.randint(1, 14), rng.choice([1, 2, 4, 8])), (1, rng.randint(1, 9))
        scheme = rng.choice([models.SAME, models.VALID]) if taps[1] <= source[2] else models.SAME
        window = models.Window(source, taps, (1, rng.randint(1, 4)), (rng.randint(1, 2), 1), scheme)
        layer = models.conv(window, 2)
        size = cmsis_nn.convolve_wrapper_buffer_size(BACKENDS[kernels], DataType.A8W8, **geometry(window, layer))
        assert layer.requests(kernels) == unless_empty(size), window


@pytest.mark.parametrize(("weights", "data_type"), [("int8", DataType.A8W8), ("int4", DataType.A8W4)])
def test_depthwise_convolutions(kernels, weights, data_type):
    """TFLite Micro does not pass the strides, so the rule is the most that any of them gives."""
    for rng, window in windows(600):
        multiplier = rng.choice([1, 1, 1, 2, 9])
        layer = models.depthwise(window, multiplier, weights=weights)
        calls = (geometry(window, layer) | {"stride_hw": (1, stride), "ch_mult": multiplier} for stride in range(1, 9))
        size = max(cmsis_nn.depthwise_conv_wrapper_buffer_size(BACKENDS[kernels], data_type, **call) for call in calls)
        assert layer.requests(kernels) == unless_empty(size), (window, multiplier)


def test_transposed_convolutions(kernels):
    for rng, window in windows(400):
        layer = models.transpose_conv(window, rng.randint(1, 20))
        common, call = (BACKENDS[kernels], DataType.A8W8), geometry(window, layer, source=2)
        size = cmsis_nn.transpose_conv_buffer_size(*common, **call)
        del call["output_nhwc"]
        reverse = cmsis_nn.transpose_conv_reverse_conv_buffer_size(*common, **call)
        assert layer.requests(kernels) == (size, reverse), window


@pytest.mark.parametrize("dtype", TYPES)
def test_average_pooling(kernels, dtype):
    for _, window in windows(100):
        layer = models.pool(window, dtype)
        size = cmsis_nn.avgpool_buffer_size(BACKENDS[kernels], TYPES[dtype], *layer.results[0].shape[2:])
        assert layer.requests(kernels) == unless_empty(size), window


@pytest.mark.parametrize("dtype", TYPES)
def test_fully_connected_and_batch_matmul(kernels, dtype):
    rng = random.Random(0)
    for _ in range(100):
        rows, depth, units = (rng.randint(1, 40) for _ in range(3))
        size = cmsis_nn.fully_connected_buffer_size(BACKENDS[kernels], TYPES[dtype], (depth, 1, 1, units))
        assert models.dense((rows, depth), units, dtype).requests(kernels) == unless_empty(size)
        assert models.batch_matmul((2, rows, depth), units, dtype).requests(kernels) == unless_empty(size)


def test_svdf(kernels):
    """The first two requests are TFLite Micro's own."""
    rng = random.Random(0)
    for _ in range(100):
        batch, units, rank = rng.randint(1, 3), rng.randint(1, 40), rng.randint(1, 3)
        size = cmsis_nn.svdf_buffer_size(BACKENDS[kernels], DataType.A8W8, (units * rank, 6, 1, 1))
        assert models.svdf(batch, units, rank).requests(kernels)[2:] == unless_empty(size)
