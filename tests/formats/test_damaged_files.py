"""A damaged file is planned or refused with its name. It never ends in a traceback, nor leaves part of an output."""

import gzip
import random

import onnx
import pytest

import memplan
import onnx_models
from memplan.formats.oneflow import schema
from memplan.formats.proto.binary import message_class
from memplan.gate.baseline import load_baseline
from memplan.gate.config import read_config
from mutations import (
    ROUNDS,
    mutated_archive,
    mutated_bytes,
    mutated_json,
    mutated_message,
    mutated_text,
    mutated_words,
)
from oneflow_edits import content, legacy_text
from places import ROOT, SAMPLES

STORED = ROOT / "tests/stored/format_1"
FILES = {
    "plan": content(STORED / "plan.json"),
    "csv": content(SAMPLES / "buffers.csv"),
    "oneflow": content(SAMPLES / "oneflow/tiny_mlp_infer.plan.pb.gz"),
    "oneflow text": content(SAMPLES / "oneflow/tiny_mlp_infer.plan.txt.gz"),
    "oneflow 2018": legacy_text().encode(),
    "onnx": onnx_models.model(onnx_models.LOOP).SerializeToString(),
    "paddle": content(SAMPLES / "paddle/control_flow_infer.json"),
    "paddle legacy": content(SAMPLES / "paddle/lenet_infer_legacy.pdmodel"),
    "tflite": content(SAMPLES / "tflite/branch_and_loop.tflite"),
    "executorch": content(SAMPLES / "executorch/branches.pte"),
    "executorch delegates": content(SAMPLES / "executorch/xnnpack_decoder.pte"),
    "executorch methods": content(SAMPLES / "executorch/shared_state.pte"),
    "c array": content(SAMPLES / "tflite/small_cnn_data.cc"),
    "torch": content(SAMPLES / "torch/tiny_views.pt2"),
    "gzip": gzip.compress(content(SAMPLES / "buffers.csv"), mtime=0),
}


@pytest.mark.parametrize(
    ("name", "mutate", "suffix"),
    [
        ("plan", mutated_json, "json"),
        ("plan", mutated_text, "csv"),
        ("csv", mutated_text, "csv"),
        ("oneflow", mutated_message(message_class(schema.MODERN, "Plan")), "pb"),
        ("oneflow 2018", mutated_text, "txt"),
        ("onnx", mutated_message(onnx.ModelProto), "onnx"),
        ("paddle", mutated_json, "json"),
        ("paddle legacy", mutated_bytes, "h"),
        ("tflite", mutated_words, "tflite"),
        ("executorch", mutated_words, "pte"),
        ("executorch delegates", mutated_words, "pte"),
        ("executorch methods", mutated_bytes, "pte"),
        ("c array", mutated_text, "cc"),
        ("c array", mutated_bytes, "h"),
        ("torch", mutated_archive, "json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mutations(cli, tmp_path, name, mutate, suffix):
    rng, codes, out = random.Random(0), set(), tmp_path / f"out.{suffix}"
    for _ in range(ROUNDS):
        (tmp_path / "damaged").write_bytes(mutate(rng, FILES[name]))
        for arguments in (["verify"], ["plan", "--effort", "0", "-o", out]):
            result = cli(*arguments, tmp_path / "damaged")
            assert "please report" not in result.stderr
            assert result.exit_code != 2 or str(tmp_path) in result.stderr
            codes.add(result.exit_code)
        assert out.exists() == (result.exit_code == 0)
        out.unlink(missing_ok=True)
    assert {0, 2} <= codes <= {0, 1, 2}
    assert [path.name for path in tmp_path.iterdir()] == ["damaged"]


@pytest.mark.parametrize("name", [name for name in FILES if name not in ("csv", "oneflow 2018")])
def test_a_cut_off_file_says_so(cli, tmp_path, name):
    data = FILES[name]
    for tenths in range(1, 10):
        (tmp_path / "short").write_bytes(data[: len(data) * tenths // 10])
        result = cli("plan", tmp_path / "short")
        assert result.exit_code == 2
        assert "short: " in result.stderr
        assert "cut off" in result.stderr


@pytest.mark.parametrize(
    ("path", "mutate", "read"),
    [
        (STORED / "memplan.toml", mutated_text, read_config),
        (STORED / "memplan.toml", mutated_bytes, read_config),
        (STORED / "baselines/blocks.json", mutated_json, load_baseline),
    ],
)
def test_mutations_of_the_gates_files(tmp_path, path, mutate, read):
    rng, causes = random.Random(0), []
    for _ in range(ROUNDS):
        (tmp_path / "damaged").write_bytes(mutate(rng, path.read_bytes()))
        try:
            read(tmp_path / "damaged")
        except memplan.InputError as error:
            causes.append(str(error))
    assert 0 < len(causes) < ROUNDS
    assert all(cause.startswith(f"{tmp_path / 'damaged'}: ") for cause in causes)
