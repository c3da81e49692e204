"""Files planned for the target `host`, in the real interpreter."""

import json
import random

import pytest

from places import CORPUS
from tflite_kernels import random_cnn
from tflite_models import serialised


def assert_needs_what_was_planned(cli, original, out, *flags):
    runtime = json.loads(cli("plan", original, "--target", "host", "-o", out, "--json", *flags).stdout)["runtime"]
    result = cli("verify", out, "--against", original, "--target", "host", "--json")
    assert result.exit_code == 0, result.output
    measured = json.loads(result.stdout)["interpreter"]
    for side, prefix in (("planned", ""), ("original", "original_")):
        assert measured[side]["head_bytes"] == runtime[f"{prefix}head_bytes"]
        assert measured[side]["smallest_arena_bytes"] == runtime[f"{prefix}total_bytes"]
    assert runtime["head_bytes"] <= runtime["original_head_bytes"]


@pytest.mark.parametrize("seed", range(6))
def test_random_networks(cli, tmp_path, seed):
    (original := tmp_path / "model.tflite").write_bytes(serialised(random_cnn(random.Random(seed), "int8")))
    assert_needs_what_was_planned(cli, original, tmp_path / "out.tflite", "--overlap", "--reorder")


@pytest.mark.parametrize("name", ["audio_preprocessor", "dtln", "kws_ds_cnn", "mww_alexa_v1"])
def test_public_models(cli, tmp_path, name):
    if not (original := CORPUS / "tflite" / f"{name}.tflite").exists():
        pytest.skip("the corpus is not beside the checkout")
    assert_needs_what_was_planned(cli, original, tmp_path / "out.tflite", "--overlap", "--reorder")
