"""The scratch that TFLite Micro's kernels ask for."""

import csv
import random
from collections import defaultdict
from contextlib import suppress

import pytest

import scratch_models as models
from memplan.formats.tflite.kernels import kernel_types
from memplan.formats.tflite.model import parse_model
from memplan.runtimes.tflite_micro.kernels import CMSIS_C, CMSIS_DSP, CMSIS_MVE, ESP_GENERIC, ESP_S3, HOST, REFERENCE
from memplan.runtimes.tflite_micro.scratch import scratch_requests
from memplan.util.errors import InputError
from places import CORPUS, ROOT, needs_corpus
from scratch_models import SAME, VALID, Layer, Tensor, Window

BUILDS = (REFERENCE, CMSIS_C, CMSIS_DSP, CMSIS_MVE, ESP_GENERIC)
EVERY_BUILD = (*BUILDS, ESP_S3, HOST)
TARGETS = {"cortex-m4": CMSIS_DSP, "cortex-m55": CMSIS_MVE, "esp32": ESP_GENERIC, "esp32-s3": ESP_S3}
IMAGE, ROW = Window((1, 6, 7, 6), (3, 3)), Window((1, 1, 20, 8), (1, 5))
LAYERS = {
    "conv": models.conv(IMAGE, 5),
    "conv float32": models.conv(IMAGE, 5, "float32"),
    "conv int4": models.conv(IMAGE, 5, weights="int4"),
    "conv int16": models.conv(IMAGE, 5, "int16"),
    "conv 1x1": models.conv(IMAGE._replace(taps=(1, 1), stride=(2, 2)), 5),
    "conv 1x1 grouped": models.conv(IMAGE._replace(taps=(1, 1)), 4, groups=2),
    "conv 1xn": models.conv(ROW, 5),
    "conv 1xn short": models.conv(ROW._replace(source=(1, 1, 3, 8)), 5),
    "depthwise 3x3": models.depthwise(IMAGE),
    "depthwise 1x5": models.depthwise(ROW),
    "depthwise int4": models.depthwise(IMAGE, weights="int4"),
    "depthwise int16": models.depthwise(ROW, dtype="int16"),
    "depthwise dilated": models.depthwise(ROW._replace(dilation=(1, 2))),
    "depthwise of one channel": models.depthwise(IMAGE._replace(source=(1, 6, 7, 1)), 8),
    "transposed": models.transpose_conv(IMAGE._replace(stride=(4, 2)), 5),
    "transposed deep": models.transpose_conv(Window((1, 3, 3, 17), (3, 3), (2, 2)), 5),
    "transposed int16": models.transpose_conv(IMAGE, 5, "int16", bias="int16"),
    "dense": models.dense((2, 12), 7),
    "dense int4": models.dense((2, 12), 7, weights="int4"),
    "dense of rank 3": models.dense((1, 2, 12), 7),
    "dense of rank 3, per channel": models.dense((1, 2, 12), 7, per_channel=True),
    "dense of rank 3, odd depth": models.dense((1, 2, 11), 7),
    "batch matmul": models.batch_matmul((2, 3, 5), 7),
    "average pool": models.pool(IMAGE, "int16"),
    "max pool": models.pool(IMAGE, op="MAX_POOL_2D"),
    "softmax": models.softmax((1, 9, 4)),
    "svdf": models.svdf(3, 7, 2),
    "svdf float32": models.svdf(3, 7, 2, "float32"),
    "lstm": models.lstm((2, 5, 3), 9),
    "lstm float32": models.lstm((2, 5, 3), 9, "float32", time_major=True),
    "mean": models.reduction("MEAN", (2, 3, 4, 9), [1, 2], "int8"),
    "max": models.reduction("REDUCE_MAX", (2, 3, 4), [1], "int8"),
    "mirror pad": models.mirror_pad((2, 3, 2)),
    "add_n": models.add_n(5),
    "rfft": models.rfft(40, 64, "int16"),
    "detection": models.detection(20, 7, 3),
}
# What each of BUILDS asked for under QEMU, or one entry if they agreed.
MEASURED = {
    "conv": [(), (224,), (224,), (256,), ()],
    "conv float32": [()],
    "conv int4": [(270,), (224,), (224,), (256,), (270,)],
    "conv int16": [(), (216,), (216,), (448,), ()],
    "conv 1x1": [()],
    "conv 1x1 grouped": [(), (32,), (32,), (64,), ()],
    "conv 1xn": [(), (160,), (160,), (56,), ()],
    "conv 1xn short": [(), (160,), (160,), (192,), ()],
    "depthwise 3x3": [(), (), (), (4464,), ()],
    "depthwise 1x5": [(), (), (80,), (2480,), ()],
    "depthwise int4": [(54,), (108,), (108,), (4464,), (54,)],
    "depthwise int16": [()],
    "depthwise dilated": [()],
    "depthwise of one channel": [(), (), (), (136,), ()],
    "transposed": [(6720,), (1280, 0), (1280, 0), (1280, 0), (6720,)],
    "transposed deep": [(720,), (624, 765), (624, 765), (640, 765), (720,)],
    "transposed int16": [(1680, 40)],
    "dense": [(), (), (), (28,), ()],
    "dense int4": [(84,), (), (), (), (84,)],
    "dense of rank 3": [(), (56,), (56,), (56,), ()],
    "dense of rank 3, per channel": [()],
    "dense of rank 3, odd depth": [(), (), (), (28,), ()],
    "batch matmul": [(), (), (), (28,), ()],
    "average pool": [(), (), (24,), (), ()],
    "max pool": [()],
    "softmax": [(), (), (), (), (36,)],
    "svdf": [(168, 84), (168, 84), (168, 84), (168, 84, 56), (168, 84)],
    "svdf float32": [(168,)],
    "lstm": [(36, 36, 36, 36), (36, 36, 36), (36, 36, 36), (36, 36, 36), (36, 36, 36, 36)],
    "lstm float32": [(180, 180, 180, 180)],
    "mean": [(72, 16, 8)],
    "max": [(12, 4)],
    "mirror pad": [(12, 12)],
    "add_n": [(20,)],
    "rfft": [(128,)],
    "detection": [(20, 320, 640, 80, 80, 240, 240, 80, 240, 560, 240)],
}


def rows_of(path):
    return list(csv.DictReader(line for line in path.read_text().splitlines() if not line.startswith("#")))


@needs_corpus
def test_the_corpus_makes_the_measured_requests_and_no_others():
    measured, found = defaultdict(list), {}
    for row in rows_of(CORPUS / "microcontroller" / "scratch.csv"):
        measured[row["name"], row["target"], int(row["operator"])].append(int(row["bytes"]))
    for row in rows_of(CORPUS / "microcontroller" / "targets.csv"):
        model = parse_model(next(CORPUS.glob(f"*/{row['name']}.tflite")).read_bytes())
        for operation in model.subgraphs[0].operations:
            if requests := list(scratch_requests(model, operation, TARGETS[row["target"]])):
                found[row["name"], row["target"], operation.position] = requests
    assert found
    assert found == measured


@pytest.mark.parametrize("name", LAYERS)
def test_each_kernel_makes_the_measured_requests(name):
    found = [LAYERS[name].requests(kernels) for kernels in BUILDS]
    assert (found[:1] if len(set(found)) == 1 else found) == MEASURED[name]


def test_the_esp32_s3_asks_for_what_its_library_says():
    rows = rows_of(ROOT / "tests" / "data" / "esp32_s3_scratch.csv")
    assert rows
    for row in rows:
        build = {"CONV_2D": models.conv, "DEPTHWISE_CONV_2D": models.depthwise}[row.pop("op")]
        scheme = {"same": SAME, "valid": VALID}[row.pop("padding")]
        *sizes, filters, expected = map(int, row.values())
        window = Window((1, *sizes[:3]), tuple(sizes[3:5]), tuple(sizes[5:7]), tuple(sizes[7:]), scheme)
        assert build(window, filters).requests(ESP_S3) == (expected,), row


def test_the_esp32_s3_unpacks_int4_weights_first():
    assert LAYERS["conv int4"].requests(ESP_S3) == (5 * 3 * 3 * 6, *LAYERS["conv"].requests(ESP_S3))
    assert LAYERS["conv int16"].requests(ESP_S3) == ()


def test_pointers_are_wider_on_the_host():
    assert LAYERS["add_n"].requests(HOST) == (5 * 8,)


def test_only_the_reference_kernels_unpack_compressed_weights():
    layer = LAYERS["conv"]._replace(compressed=(1, 2))
    assert layer.requests(HOST) == (5 * 3 * 3 * 6, 5 * 4)
    assert layer.requests(CMSIS_DSP) is layer.requests(ESP_S3) is None
    assert models.concatenation(3, 9, 30, 50)._replace(compressed=(1, 3)).requests(CMSIS_DSP) == (36, 200)


@pytest.mark.parametrize("kernels", EVERY_BUILD)
def test_only_operators_that_the_runtime_has_are_known(kernels):
    def requests(op):
        return Layer(op, [Tensor((4,), "int8")], [Tensor((4,), "int8")]).requests(kernels)

    assert "GELU" not in kernel_types()
    assert [requests(op) for op in ("TANH", "SignalIrfft", "TFLM_DECODE", "CIRCULAR_BUFFER")] == [()] * 4
    assert [requests(op) for op in ("GELU", "MyOperator", "SignalOther")] == [None] * 3


def test_an_npu_operator_has_an_address_and_a_size_for_each_tensor():
    assert Layer("ethos-u", [Tensor((4,), "int8")] * 5, [Tensor((4,), "int8")]).requests(CMSIS_MVE) == (48, 24)


@pytest.mark.parametrize(
    ("layer", "kernels"),
    [
        (LAYERS["conv"]._replace(options=(SAME, 0, 1)), CMSIS_DSP),
        (LAYERS["conv"]._replace(operands=LAYERS["conv"].operands[:1]), REFERENCE),
        (LAYERS["conv"]._replace(results=[]), ESP_S3),
        (LAYERS["conv"]._replace(results=[Tensor((1, -6, 7, 5), "int8")]), CMSIS_MVE),
        (models.conv(ROW._replace(source=(1, 1, 70_000, 8)), 5), ESP_S3),
        (models.softmax((9,)), ESP_GENERIC),
        (LAYERS["svdf"]._replace(options=(0,)), REFERENCE),
        (LAYERS["rfft"]._replace(custom=b""), REFERENCE),
        (models.detection(20, -1, 3), REFERENCE),
    ],
)
def test_a_request_that_is_undefined_is_unknown(layer, kernels):
    assert layer.requests(kernels) is None


def test_asking_again_does_not_use_up_the_files_allowance_of_reads():
    model = parse_model(models.serialised(LAYERS["conv"]))
    assert len({scratch_requests(model, model.operations[0], CMSIS_DSP) for _ in range(12_000)}) == 1


def test_damage_gives_sizes_or_none_or_an_input_error():
    rng, answers = random.Random(0), set()
    for layer in [*LAYERS.values(), LAYERS["conv"]._replace(compressed=(1, 2))]:
        whole = models.serialised(layer)
        for _ in range(25):
            data = bytearray(whole)
            for _ in range(3):
                data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 255, rng.randrange(256)])
            with suppress(InputError):
                model = parse_model(bytes(data))
                answers |= {scratch_requests(model, op, kernels) for op in model.operations for kernels in EVERY_BUILD}
    assert None in answers
    assert all(size >= 0 for answer in answers - {None} for size in answer)
