"""Overlap for each build of TFLite Micro, against measurements and against the order of the kernels' loops."""

import random

import pytest

from memplan.formats.tflite import distances
from memplan.formats.tflite.model import parse_model
from memplan.runtimes.tflite_micro.kernels import (
    CMSIS_C,
    CMSIS_DSP,
    CMSIS_MVE,
    ESP_GENERIC,
    ESP_S3,
    HOST,
    REFERENCE,
    Kernels,
)
from memplan.runtimes.tflite_micro.overlap import may_run_in_place, min_distance
from tflite_kernels import OPS, VALID, alone, lone_kernel
from tflite_layers import Layer, layer_net
from tflite_models import serialised

CONV, DEPTHWISE = "CONV_2D", "DEPTHWISE_CONV_2D"
OPTIMISED = (CMSIS_C, CMSIS_DSP, CMSIS_MVE, ESP_GENERIC, ESP_S3)
UNKNOWN_BUILD = Kernels("xtensa")

# The real kernels ran under QEMU at every distance. This is the least from which on all results were right, for plain
# C and DSP (which agreed), MVE, and ESP-NN's generic C. Negative: so close to the result's size, or so erratic, that
# no overlap is offered.
MEASURED = [
    (Layer(CONV, (1, 3, 4, 2), 6), -70, 55, 49),
    (Layer(CONV, (1, 3, 4, 8), 5), -59, 19, 4),
    (Layer(CONV, (1, 3, 4, 4), 2), 0, 7, 1),
    (Layer(CONV, (1, 4, 9, 2), 6, stride=(2, 2)), 28, 23, 13),
    (Layer(CONV, (1, 1, 12, 4), 6, (1, 3)), 24, 37, 31),
    (Layer(CONV, (1, 1, 20, 2), 6, (1, 3), (1, 2)), 16, 31, 23),
    (Layer(CONV, (1, 4, 4, 3), 4, (3, 3)), 29, 24, 33),
    (Layer(CONV, (1, 4, 4, 4), 4, (3, 3), groups=2), -60, -60, -43),
    (Layer(CONV, (1, 4, 4, 3), 4, (3, 3), dtype="int16"), 58, 48, 66),
    (Layer(DEPTHWISE, (1, 4, 4, 5), 5, (3, 3)), 25, 20, 25),
    (Layer(DEPTHWISE, (1, 3, 4, 1), 4), 33, 39, 33),
    (Layer(DEPTHWISE, (1, 3, 3, 2), 8, (2, 2)), 51, 51, 51),
    (Layer(DEPTHWISE, (1, 1, 6, 124), 124, (1, 2)), 0, 0, 0),
    (Layer(DEPTHWISE, (1, 1, 6, 128), 128, (1, 2)), 0, -640, 0),
    (Layer("AVERAGE_POOL_2D", (1, 4, 4, 5), 5, (3, 3)), 25, 25, 25),
    (Layer("MAX_POOL_2D", (1, 4, 4, 5), 5, (3, 3)), 25, 25, 25),
    (Layer("PAD", (1, 3, 4, 4), 4), 44, 44, 44),
]


def parsed(net):
    model = parse_model(serialised(net))
    return model, model.operations[0]


def distance(layer, kernels):
    return min_distance(*parsed(layer_net(layer)), kernels)


@pytest.mark.parametrize(("layer", "scalar", "mve", "esp"), MEASURED)
def test_a_distance_is_at_least_the_measured_one_and_within_three_pixels_of_it(layer, scalar, mve, esp):
    pixel = layer.channels * (2 if layer.dtype == "int16" else 1)
    slack = pixel * (layer.shape[2] if layer.op == "PAD" else 3)
    for kernels, least in ((CMSIS_C, scalar), (CMSIS_DSP, scalar), (CMSIS_MVE, mve), (ESP_GENERIC, esp)):
        found = distance(layer, kernels)
        assert found is None if least < 0 else least <= found <= least + slack


def least_safe(steps):
    """Each step reads from some element upwards, and then writes up to some element."""
    written, least = 0, 0
    for lowest_read, highest_written in steps:
        least, written = max(least, written - lowest_read), max(written, highest_written + 1)
    return least


def matrix_product(pixels, channels, kernels):
    """The steps for `pixels`, each of which is where it is read and where it is written."""
    if size := {CMSIS_MVE: 4, ESP_S3: 8}.get(kernels):
        whole = len(pixels) // size * size
        groups = [pixels[at : at + size] for at in range(0, whole, size)] + [[pixel] for pixel in pixels[whole:]]
        return [(group[0][0], group[-1][1] + channel) for group in groups for channel in range(channels)]
    return [(read, write + min(pair + 1, channels - 1)) for pair in range(0, channels, 2) for read, write in pixels]


@pytest.mark.parametrize("kernels", [CMSIS_DSP, CMSIS_MVE, ESP_S3])
def test_1x1_distances_cover_the_order_of_the_matrix_products(kernels):
    rng, beyond_reference = random.Random(1), 0
    for _ in range(150):
        batch, height, width, depth = shape = [rng.randint(1, most) for most in (2, 5, 12, 9)]
        stride = (1, 1) if kernels == ESP_S3 else (rng.randint(1, 2), rng.randint(1, 3))
        layer = Layer(CONV, shape, rng.randint(1, 9), stride=stride)
        starts = [(b * height + y) * width for b in range(batch) for y in range(0, height, layer.stride[0])]
        columns = range(0, width, layer.stride[1])
        rows = [
            [((start + x) * depth, (row * len(columns) + n) * layer.channels) for n, x in enumerate(columns)]
            for row, start in enumerate(starts)
        ]
        products = [[pixel for row in rows for pixel in row]] if layer.stride == (1, 1) else rows
        needed = least_safe(step for pixels in products for step in matrix_product(pixels, layer.channels, kernels))
        if (found := distance(layer, kernels)) is not None:
            assert found >= needed, layer
            beyond_reference += needed > distance(layer, REFERENCE)
    assert beyond_reference > 30


@pytest.mark.parametrize(
    ("layer", "copied"),
    [
        (Layer("PAD", (1, 3, 5, 4), 4), 20),
        (Layer("PAD", (1, 3, 5, 4), 6), 4),
        (Layer("PAD", (1, 3, 5, 4), 4, dtype="int16"), 0),
        (Layer("MAX_POOL_2D", (1, 4, 4, 5), 5, (2, 2), dtype="int16"), 10),
    ],
)
def test_memcpy_never_gets_bytes_that_overlap(layer, copied):
    assert distance(layer, CMSIS_DSP) == distance(layer, REFERENCE) + copied


@pytest.mark.parametrize("op", OPS)
def test_reference_kernels_keep_their_distances(op):
    rng = random.Random(op)
    for dtype, builds in (("int8", (HOST, REFERENCE)), ("float32", OPTIMISED), ("int16", (ESP_GENERIC, ESP_S3))):
        for _ in range(10):
            case = parsed(lone_kernel(op, dtype, rng)[0])
            assert {min_distance(*case, kernels) for kernels in builds} == {distances.min_distance(*case)} != {None}


@pytest.mark.parametrize(
    ("layer", "kernels"),
    [
        (Layer(CONV, (1, 4, 4, 8), 4), ESP_S3),
        (Layer(CONV, (1, 4, 4, 8), 4, (3, 3), padding=VALID), ESP_S3),
        (Layer(DEPTHWISE, (1, 4, 4, 16), 16, (3, 3), padding=VALID), ESP_S3),
        (Layer("MAX_POOL_2D", (1, 4, 4, 4), 4, (2, 2)), ESP_S3),
        (Layer(CONV, (1, 1, 21, 4), 4, (1, 5), (1, 2)), CMSIS_MVE),
        (Layer(CONV, (1, 4, 4, 4), 4, (3, 3), groups=2, dtype="int16"), CMSIS_DSP),
        (Layer(CONV, (1, 4, 4, 4), 4, (3, 3), dtype="float32"), UNKNOWN_BUILD),
    ],
)
def test_what_was_not_derived_gets_no_overlap(layer, kernels):
    assert distance(layer, REFERENCE) is not None
    assert distance(layer, kernels) is None


def test_int4_weights_get_no_overlap_from_cmsis_nn():
    net = layer_net(Layer(CONV, (1, 4, 4, 8), 4))
    shape, _, name, data, *rest = net.tensors[1]
    net.tensors[1] = (shape, "int4", name, data[: len(data) // 2], *rest)
    assert min_distance(*parsed(net), CMSIS_MVE) is None
    assert min_distance(*parsed(net), ESP_S3) == min_distance(*parsed(net), REFERENCE) > 0


@pytest.mark.parametrize(
    "layer",
    [
        Layer(CONV, (1, 6, 6, 4), 4, (2, 2), padding=VALID, dilation=(2, 1)),
        Layer(CONV, (1, 4, 4, 3), 4, (3, 3), padding=VALID),
        Layer(CONV, (1, 4, 4, 8), 4, (3, 3)),
        Layer(CONV, (1, 4, 4, 8), 4, (3, 3), (2, 2)),
        Layer(DEPTHWISE, (1, 4, 4, 16), 16, (3, 3)),
        Layer(DEPTHWISE, (1, 4, 4, 8), 8, (3, 3), padding=VALID),
        Layer("AVERAGE_POOL_2D", (1, 4, 4, 3), 3, (2, 2)),
        Layer("PAD", (1, 3, 4, 4), 4),
    ],
)
def test_the_esp32_s3_overlaps_where_it_runs_plain_c_or_works_on_a_copy(layer):
    assert distance(layer, ESP_S3) == distance(layer, REFERENCE) is not None


@pytest.mark.parametrize("op", ["ADD", "MUL", "MAXIMUM", "MINIMUM", "RELU", "QUANTIZE"])
def test_in_place_holds_for_the_known_builds_only(op):
    case = parsed(alone(op, "int8"))
    assert all(may_run_in_place(*case, kernels) for kernels in (HOST, REFERENCE, *OPTIMISED))
    assert not may_run_in_place(*case, UNKNOWN_BUILD)


def test_other_operators_neither_overlap_nor_run_in_place():
    case = parsed(alone("SOFTMAX", "int8"))
    assert not any(may_run_in_place(*case, kernels) for kernels in (HOST, *OPTIMISED))
    assert all(min_distance(*case, kernels) is None for kernels in (HOST, *OPTIMISED))
