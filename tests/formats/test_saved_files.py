"""Files as people save them give the clean file's graph, or a message that names the cause. CSV has its own tests."""

import bz2
import gzip
import io
import json
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest

import memplan
from memplan.gate.config import read_config
from memplan.model.dtypes import canonical_dtype
from oneflow_edits import content
from places import ROOT, SAMPLES

GRAPH = (SAMPLES / "pipeline.json").read_text(encoding="utf-8")
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
SAVINGS = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 unmarked": lambda text: text.encode("utf-16-be"),
}


def zipped(member):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(member, "")
    return packed.getvalue()


def tarred():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(SAMPLES / "buffers.csv", "buffers.csv")
    return packed.getvalue()


def saved_by(save):
    stream = io.BytesIO()
    save(stream, np.ones(3))
    return stream.getvalue()


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", ["pipeline.json", "paddle/tiny_mlp_infer.json", "oneflow/tiny_mlp_infer.plan.txt.gz"])
def test_encodings_odd_paths_and_wrong_suffixes(cli, tmp_path, name, saving):
    (folder := tmp_path / "mes modèles (2)").mkdir()
    (folder / "réseau 1.ONNX").write_bytes(SAVINGS[saving](content(SAMPLES / name).decode()))
    assert memplan.load(folder / "réseau 1.ONNX") == memplan.load(SAMPLES / name)
    assert cli("plan", folder / "réseau 1.ONNX", "-o", folder / "план.JSON").exit_code == 0
    assert memplan.verify(folder / "план.JSON") == []


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_configuration_in_any_encoding(tmp_path, saving):
    clean = ROOT / "tests/stored/format_1/memplan.toml"
    text = clean.read_text().replace('"blocks"\n', '"Blocks"\n')
    (tmp_path / "memplan.toml").write_bytes(SAVINGS[saving](text))
    assert read_config(tmp_path / "memplan.toml").models == read_config(clean).models


@pytest.mark.parametrize(
    "spelling",
    [
        *("fp16", "half", "torch.float16", "torch.half", "FLOAT16", "paddle.float16", "tensor(float16)", "DT_HALF"),
        *("kFloat16", "dtype('float16')", "<class 'numpy.float16'>", " f16 "),
    ],
)
def test_dtype_spellings(spelling):
    assert canonical_dtype(spelling) == "float16"


@pytest.mark.parametrize("spelling", ["float", "int", "np.float", "long", "<class 'float'>"])
def test_a_dtype_of_no_fixed_width_is_refused(spelling):
    with pytest.raises(memplan.InputError, match="4 bytes in some frameworks and 8 in others"):
        canonical_dtype(spelling)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (POINTER, "git-LFS pointer"),
        (POINTER.replace("\n", "\r\n").encode("utf-16"), "git-LFS pointer"),
        ("\n<!DOCTYPE html><html>", "web page"),
        (f"```json\n{GRAPH}```", "code fence"),
        *((struct.pack("<Q", length) + b'{"w":{"dtype":"F32"}}', "safetensors") for length in (10, 123, 4096)),
        (bytes(16) + b"\x06\0\0\0\x08\x05\x10\x04\x10\x04", "Paddle's weights"),
        (pickle.dumps({"w": [1.0]}), "pickle"),
        (saved_by(np.save), "weights but no graph"),
        (saved_by(np.savez), "weights but no graph"),
        (np.arange(64, dtype=np.float32).tobytes(), "may be weights with no graph"),
        (b"\n\x10\n\x01x\x12\x0bPlaceholder", "TensorFlow graph"),
        (zipped("xl/workbook.xml"), "spreadsheet; save it as CSV"),
        (bz2.compress(b"id,lower"), "compressed"),
        (gzip.compress(gzip.compress(b"id,lower")), "compressed"),
        (tarred(), "tar archive"),
        ('{"architectures": ["Bert"], "hidden_size": 384}', "this JSON is not a graph"),
        ('{"registers": [],\n"tasks": [1,]}', "a comma must not follow the last item"),
        (f"// mine\n{GRAPH}", "line 1, column 1: not valid JSON: JSON has no comments"),
        (
            GRAPH.replace("\n", "\n<<<<<<< HEAD\n", 1),
            "line 2, column 1: not valid JSON: the file has an unresolved merge conflict",
        ),
        (str(json.loads(GRAPH)), "double quotes"),
        ('{"name": "réseau"}'.encode("cp1252"), "needs to be saved as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_is_no_model_is_named_for_what_it_is(cli, tmp_path, data, cause):
    (tmp_path / "model.onnx").write_bytes(data.encode() if isinstance(data, str) else data)
    result = cli("plan", tmp_path / "model.onnx")
    assert result.exit_code == 2
    assert f"{tmp_path / 'model.onnx'}: " in result.stderr
    assert cause in result.stderr.replace(str(tmp_path), "")
