"""The scratch of the reference kernels, against the head that the tflite-micro package reports."""

import re

import pytest
from tflite_micro.python.tflite_micro import runtime

import scratch_models as models
from memplan.formats.tflite.head import head_of
from memplan.formats.tflite.model import ALIGNMENT, parse_model
from memplan.runtimes.tflite_micro.kernels import HOST
from memplan.util.units import round_up

WINDOW = models.Window((1, 5, 7, 6), (3, 2), (2, 1))
LAYERS = {
    "conv": models.conv(WINDOW, 5),
    "conv int4": models.conv(WINDOW, 5, weights="int4"),
    "conv compressed": models.conv(WINDOW, 5, "int16")._replace(compressed=(1, 2)),
    "depthwise int4": models.depthwise(WINDOW, 3, weights="int4"),
    "depthwise compressed": models.depthwise(WINDOW, 3)._replace(compressed=(2,)),
    "dense int4": models.dense((2, 9), 11, weights="int4"),
    "dense compressed": models.dense((2, 9), 11, "float32")._replace(compressed=(1,)),
    "concatenation compressed": models.concatenation(3, 9, 30, 50)._replace(compressed=(1, 3)),
    **{f"transposed {dtype}": models.transpose_conv(WINDOW, 5, dtype) for dtype in ("float32", "int8", "int16")},
    "transposed, narrow bias": models.transpose_conv(WINDOW, 5, "int16", bias="int16"),
    "transposed compressed": models.transpose_conv(WINDOW, 5)._replace(compressed=(1, 3)),
    **{f"svdf {dtype}": models.svdf(3, 7, 2, dtype) for dtype in ("float32", "int8")},
    **{f"lstm {dtype}": models.lstm((2, 5, 3), 9, dtype) for dtype in ("float32", "int8", "int16")},
    "lstm, time major": models.lstm((2, 5, 3), 9, time_major=True),
    "mean float32": models.reduction("MEAN", (2, 3, 4, 9), [1, 2], "float32"),
    "mean int8": models.reduction("MEAN", (2, 3, 4, 9), [1, 2], "int8"),
    "sum int16": models.reduction("SUM", (2, 3, 4, 9, 2), [1], "int16"),
    "max": models.reduction("REDUCE_MAX", (2, 3, 4, 9, 2), [1], "int8"),
    "min": models.reduction("REDUCE_MIN", (2, 3), [1], "float32"),
    "all": models.reduction("REDUCE_ALL", (2, 3), [1], "bool"),
    "mirror pad": models.mirror_pad((2, 3, 2, 3, 2)),
    **{f"add_n {dtype}": models.add_n(5, dtype) for dtype in ("float32", "int8")},
    **{f"rfft {dtype}": models.rfft(40, 64, dtype) for dtype in ("float32", "int16", "int32")},
    "detection, many classes": models.detection(20, 7, 3),
    "detection, few boxes": models.detection(9, 2, 12),
    "batch matmul": models.batch_matmul((2, 3, 5), 7),
    "softmax": models.softmax((2, 30), "int16"),
    "pool": models.pool(WINDOW),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_head_of_one_operator_is_its_tensors_and_its_scratch(name, capfd):
    data = models.serialised(LAYERS[name])
    scratch = sum(round_up(size, ALIGNMENT) for size in LAYERS[name].requests(HOST))
    runtime.Interpreter.from_bytes(data, arena_size=1 << 20).print_allocations()
    (head,) = re.findall(r"Arena allocation head (\d+) bytes", capfd.readouterr().err)
    assert int(head) == head_of(parse_model(data), {}).peak_live() + scratch
