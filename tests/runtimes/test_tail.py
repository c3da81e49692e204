"""The tail and the smallest arena, against figures measured with the real runtime on emulated Cortex-M cores."""

import csv
from collections import defaultdict

import numpy as np
import pytest

import tflite_models as models
from memplan.formats.tflite.kernels import kernel_types
from memplan.formats.tflite.model import parse_model
from memplan.runtimes.tflite_micro.kernels import CMSIS_DSP, CMSIS_MVE, ESP_S3, HOST, REFERENCE
from memplan.runtimes.tflite_micro.records import kernel_records
from memplan.runtimes.tflite_micro.tail import arena_needs, kernel_sums_bytes, resource_arena_bytes
from places import CORPUS, needs_corpus
from tflite_kernels import alone
from tflite_models import ROW, Net, serialised

TARGETS = {"cortex-m4": CMSIS_DSP, "cortex-m55": CMSIS_MVE}


def rows(name):
    path = CORPUS / "microcontroller" / name
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def needs(*nets, kernels=CMSIS_DSP, head=0, **keys):
    return arena_needs(parse_model(serialised(*nets, **keys)), kernels, head, {})


@needs_corpus
@pytest.mark.parametrize(
    "row", [row for row in rows("targets.csv") if row["tail_bytes"]], ids=lambda row: f"{row['name']}-{row['target']}"
)
def test_corpus_is_exact(row):
    model, requests = parse_model(next(CORPUS.glob(f"*/{row['name']}.tflite")).read_bytes()), defaultdict(list)
    for request in rows("scratch.csv"):
        if (request["name"], request["target"]) == (row["name"], row["target"]):
            requests[model.operations[int(request["operator"])]].append(int(request["bytes"]))
    found = arena_needs(model, TARGETS[row["target"]], int(row["head_bytes"]), requests)
    assert found == (int(row["tail_bytes"]), int(row["min_arena_bytes"]), ())


@pytest.mark.parametrize("kernels", [HOST, REFERENCE, CMSIS_DSP, ESP_S3])
def test_every_builtin_kernel_has_its_records(kernels):
    assert {op for op, types in kernel_types().items() if types} <= set(kernel_records(kernels))


def test_a_large_head_is_all_that_is_added_to_the_tail():
    found = needs(models.small_cnn(), head=40_000)
    assert found.total % 16 == 0
    assert 0 <= found.total - 40_000 - found.tail < 16


def test_only_cmsis_nn_spares_a_float_convolution_its_multipliers():
    def tail(channels, kernels):
        net = Net()
        weights = net.constant(np.ones((channels, 1, 1, 2)))
        net.returning(net.op("CONV_2D", net.input((1, 2, 2, 2)), weights, shape=(1, 2, 2, channels)))
        return needs(net, kernels=kernels).tail

    assert [tail(104, kernels) - tail(4, kernels) for kernels in (REFERENCE, ESP_S3, CMSIS_DSP)] == [800, 800, 0]


def test_a_variable_with_an_offset_leaves_the_tail():
    net = Net()
    net.returning(net.op("ADD", net.input(ROW), net.tensor(ROW, variable=True)))
    assert needs(net).tail - needs(net, offsets=[-1, 0, -1]).tail == 64


def test_firmware_keeps_the_records_of_resource_variables_in_a_second_arena():
    model = parse_model(serialised(*models.two_variables()))
    assert resource_arena_bytes(model, CMSIS_DSP) == 128 + 48  # the allocators and the list, then two of 20, padded
    assert resource_arena_bytes(model, HOST) == 0
    assert resource_arena_bytes(parse_model(serialised(models.small_cnn())), CMSIS_DSP) == 0


@pytest.mark.parametrize(
    "op", ["MyKernel", "GELU", "SignalRfft", "SignalFramer", "TFLM_DECODE", "UNIDIRECTIONAL_SEQUENCE_LSTM"]
)
def test_an_operator_with_no_kernel_or_without_what_its_kernel_reads_is_named(op):
    found = needs(alone(op, "int8"))
    assert found.unknown == (op,)
    assert found.tail >= needs(alone("CEIL", "int8")).tail  # the runtime's own records still count


def test_a_build_for_speed_keeps_sums_of_weights_only_under_mve():
    model = parse_model(serialised(models.chain(16, 40, 3, dtype="int8")))
    assert kernel_sums_bytes(model, CMSIS_MVE) == 160 + 16
    assert kernel_sums_bytes(model, CMSIS_DSP) == 0
    assert kernel_sums_bytes(parse_model(serialised(models.chain(16, 40, 3))), CMSIS_MVE) == 0
