"""What `plan`, `fit` and `verify` tell someone who is about to put a TFLite model into firmware."""

import json
import random

import pytest

from memplan.formats.tflite.model import parse_model
from memplan.runtimes.tflite_micro.measuring import mismatch
from places import CORPUS, SAMPLES, needs_corpus
from tflite_kernels import random_cnn
from tflite_models import serialised

SMALL_CNN = SAMPLES / "tflite" / "small_cnn.tflite"


@pytest.fixture
def planned(cli, tmp_path):
    path = tmp_path / "planned.tflite"
    assert cli("plan", SMALL_CNN, "--target", "cortex-m4", "--overlap", "-o", path).exit_code == 0
    return path


def test_verify_speaks_of_the_target_that_the_file_records(cli, planned):
    text = cli("verify", planned).stdout
    total = json.loads(cli("verify", planned, "--target", "cortex-m4", "--json").stdout)["runtime"]["total_bytes"]
    assert f"On cortex-m4, which it was planned for, the whole arena is {total:,} B" in text
    assert "with the kernels of the target cortex-m4" in text
    assert "reference kernels" not in text and "A new plan" not in text


def test_verify_with_a_target_asks_for_no_other(cli, planned):
    text = cli("verify", planned, "--target", "cortex-m7").stdout
    assert "cortex-m4" not in text and "--target" not in text and "B of padding." in text


def test_verify_without_any_target_says_that_the_arena_is_larger(cli):
    assert "The whole arena is larger" in cli("verify", SMALL_CNN).stdout


def test_a_header_of_offsets_says_what_it_is_not(cli, tmp_path):
    text = cli("plan", SMALL_CNN, "--target", "cortex-m4", "-o", tmp_path / "t.h").stdout
    assert "t.h holds only offsets" in text
    assert "T_ARENA_BYTES is the head alone" in (tmp_path / "t.h").read_text()


def test_the_line_to_paste_suits_the_default_build(cli):
    command = ("plan", SMALL_CNN, "--target", "cortex-m55")
    total = json.loads(cli(*command, "--json").stdout)["runtime"]["total_bytes"]
    assert f"kTensorArenaSize = {total + 16};  // {total} is enough with" in cli(*command).stdout


def test_a_product_is_no_target(cli):
    assert "name its core" in cli("plan", SMALL_CNN, "--target", "stm32f4").stderr


def test_models_with_other_inputs_are_different_models():
    one, other = parse_model(SMALL_CNN.read_bytes()), parse_model(serialised(random_cnn(random.Random(0), "float32")))
    assert mismatch(one, one) is None
    assert mismatch(one, other).startswith("it takes int8[1, 48, 48, 1], and the other takes ")


@needs_corpus
def test_a_model_that_cannot_run_is_not_said_to_fit(cli):
    model = CORPUS / "microcontroller" / "kws_hybrid_float32.tflite"
    result = cli("fit", model, "--target", "cortex-m4", "--capacity", "128K")
    assert result.exit_code == 0 and "Fits" not in result.stdout and "full int8" in result.stdout


@needs_corpus
def test_a_float_input_at_the_peak_gets_advice(cli):
    model = CORPUS / "microcontroller" / "mcunet_detection.tflite"
    assert "inference_input_type" in cli("plan", model, "--target", "cortex-m4", "--capacity", "128K").stdout
    assert "inference_input_type" not in cli("plan", SMALL_CNN, "--capacity", "1K").stdout


@needs_corpus
def test_an_overlap_that_only_tiles_use_is_not_called_useless(cli):
    model = CORPUS / "tflite" / "person_detect.tflite"
    text = cli("fit", model, "--target", "cortex-m33", "--capacity", "64K", "--overlap", "--tile").stdout
    assert "--overlap saves nothing by itself, but the plan uses it" in text


def test_a_tiled_plan_says_where_its_copies_have_run(cli):
    text = cli("fit", SMALL_CNN, "--target", "cortex-m4", "--capacity", "20K", "--overlap", "--tile").stdout
    assert "onto themselves. The stock ones did so correctly in an emulator" in text
