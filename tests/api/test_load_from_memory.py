"""A model that is already in memory is treated as its file is."""

import gzip
import subprocess
import sys

import onnx
import pytest

import memplan
from places import SAMPLES

ONNX, DIMS = SAMPLES / "onnx/tiny_attention.onnx", {"batch": 2, "tokens": 16}
OUTPUTS = {
    "tflite/branch_and_loop.tflite": "out.tflite",
    "tflite/small_cnn_data.cc": "out.cc",
    "executorch/unet.pte": "out.pte",
    "oneflow/tiny_mlp_infer.plan.pb.gz": "out.pb",
    "oneflow/tiny_mlp_infer.plan.txt.gz": "out.txt",
    "paddle/tiny_mlp_infer.json": "out.json",
    "paddle/lenet_infer_legacy.pdmodel": "out.json",
    "torch/tiny_views.pt2": "out.json",
    "pipeline.json": "out.json",
    "buffers.csv": "out.csv",
}


def written(source, path, dims=None, **options):
    memplan.plan(memplan.load(source, dims=dims), effort=0.05, **options).save(path)
    return path.read_bytes()


@pytest.mark.parametrize(("name", "output"), OUTPUTS.items())
def test_bytes_are_planned_and_saved_as_their_file_is(tmp_path, name, output):
    assert written((SAMPLES / name).read_bytes(), tmp_path / output) == written(SAMPLES / name, tmp_path / output)


@pytest.mark.parametrize("read", [onnx.load, lambda path: memoryview(path.read_bytes())])
def test_an_onnx_model_is_too(tmp_path, read):
    model, output = read(ONNX), tmp_path / "out.onnx"
    assert written(model, output, DIMS, reorder=True) == written(ONNX, output, DIMS, reorder=True)
    assert model == read(ONNX)


def test_the_other_functions_take_them():
    model, search = onnx.load(ONNX), {"capacity": "64K", "largest": "batch", "dims": {"tokens": 16}}
    assert memplan.fit(model, **search).largest == memplan.fit(ONNX, **search).largest
    assert memplan.diff(model, ONNX.read_bytes(), dims=DIMS).same
    assert memplan.check(model, dims=DIMS, capacity=1).exit_status == 1
    assert memplan.verify(bytearray((SAMPLES / "executorch/unet.pte").read_bytes())) == []


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (b"", "<bytes>: .*empty"),
        (b"model.tflite", "<bytes>: .*format"),
        (gzip.compress(b"{}" * 99)[:-9], "<bytes>: .*cut off"),
        (onnx.ModelProto(), "<ModelProto>: .*empty"),
        (onnx.GraphProto(), "expected a path, the bytes of a file, an onnx.ModelProto"),
    ],
)
def test_anything_else_is_refused(source, complaint):
    with pytest.raises(memplan.InputError, match=complaint):
        memplan.load(source)


def test_onnx_is_not_imported_for_other_inputs():
    code = "import sys, memplan; memplan.load(sys.stdin.buffer.read()); assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], input=(SAMPLES / "tflite/small_cnn.tflite").read_bytes(), check=True)
