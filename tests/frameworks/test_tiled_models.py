"""Tiled models in the real interpreter."""

import json
import random

import numpy as np
import pytest

import memplan
from memplan.formats.tflite.model import parse_model
from memplan.formats.tflite.writing import with_offsets
from memplan.runtimes.tflite_micro.measuring import measure
from places import CORPUS
from tflite_models import serialised
from tiling_models import bottleneck_net, random_chain, randomly_tiled

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")

TYPES = ["int8", "float32", "int8", "float32", "int16"]
# Head and tail on `host`, from a first trial of tiling by rows alone.
TRIAL = {
    "microcontroller/mobilenet_v2_ptq": 637_696,
    "microcontroller/mcunet_vww": 161_744,
    "microcontroller/resnet_large_int8": 95_264,
    "tflite/vww_mobilenet_96": 72_896,
    "tflite/person_detect": 70_384,
    "tflite/resnet8_int8": 43_696,
}


def outputs_of(data, arena=1 << 25, invokes=3):
    interpreter, rng, found = runtime.Interpreter.from_bytes(data, arena_size=arena), np.random.default_rng(0), []
    details = interpreter.get_input_details(0)
    for _ in range(invokes):
        is_float = np.dtype(details["dtype"]).kind == "f"
        values = rng.standard_normal(details["shape"]) if is_float else rng.integers(-128, 128, details["shape"])
        interpreter.set_input(values.astype(details["dtype"]), 0)
        interpreter.invoke()
        found.append(
            [interpreter.get_output(at).tobytes() for at in range(len(parse_model(data).subgraphs[0].outputs))]
        )
    return found


def planned(original, out, **options):
    plan = memplan.plan(memplan.load(original), target="host", effort=0.3, **options)
    plan.save(out)
    return plan


@pytest.mark.parametrize("seed", range(200))
def test_any_cuts_give_the_same_outputs(tmp_path, seed):
    rng = random.Random(seed)
    (original := tmp_path / "model.tflite").write_bytes(random_chain(rng, TYPES[seed % 5]))
    (tiled := tmp_path / "tiled.tflite").write_bytes(randomly_tiled(rng, memplan.load(original))[0])
    expected = outputs_of(original.read_bytes())
    assert expected[0] != expected[1]
    assert outputs_of(tiled.read_bytes()) == expected
    if seed % 3 == 0:
        plan = memplan.plan(memplan.load(tiled), target="host", overlap=seed % 2 == 0, effort=0.002)
        plan.save(out := tmp_path / "out.tflite")
        assert outputs_of(out.read_bytes(), plan.runtime.total_bytes) == expected


@pytest.mark.parametrize("seed", range(1000, 1060))
def test_the_chosen_tiling_runs_in_the_arena_that_was_promised(tmp_path, seed):
    (original := tmp_path / "model.tflite").write_bytes(random_chain(random.Random(seed), TYPES[seed % 5]))
    plan = planned(original, out := tmp_path / "out.tflite", tile=True, overlap=seed % 2 == 0, reorder=seed % 3 == 0)
    expected = outputs_of(original.read_bytes())
    assert plan.runtime.total_bytes <= plan.runtime.original_total_bytes
    assert outputs_of(out.read_bytes(), plan.runtime.total_bytes) == expected
    assert outputs_of(with_offsets(parse_model(out.read_bytes()), {})) == expected


def test_verify_compares_each_tile_with_its_part_of_the_original(cli, tmp_path):
    (original := tmp_path / "model.tflite").write_bytes(serialised(bottleneck_net(random.Random(0))))
    plan = planned(original, out := tmp_path / "out.tflite", tile=True, overlap=True)
    result = cli("verify", out, "--against", original, "--target", "host", "--json")
    measured = json.loads(result.stdout)["interpreter"]
    assert result.exit_code == 0, result.output
    assert measured["planned"]["smallest_arena_bytes"] == plan.runtime.total_bytes
    net = bottleneck_net(random.Random(0))
    *head, weights, quantised, variable = net.tensors[7]  # of the first depthwise layer, whose result is tensor 9
    net.tensors[7] = (*head, weights[::-1], quantised, variable)
    (other := tmp_path / "other.tflite").write_bytes(serialised(net))
    wrong = cli("verify", out, "--against", other)
    assert wrong.exit_code == 1
    assert "the first tensor to differ is '(t9, rows " in wrong.output


@pytest.mark.parametrize("name", [*TRIAL, "microcontroller/mcunet_detection"])
def test_public_models(tmp_path, name):
    if not (original := CORPUS / f"{name}.tflite").exists():
        pytest.skip("the corpus is not beside the checkout")
    plan = memplan.plan(memplan.load(original), target="host", tile=True)
    plan.save(out := tmp_path / "out.tflite")
    found, invokes = measure(out.read_bytes(), smallest=False), 2 if "v2" in name else 25
    assert (found.head, found.tail) == (plan.runtime.head_bytes, plan.runtime.tail_bytes)
    assert found.head + found.tail <= TRIAL.get(name, plan.runtime.original_total_bytes * 0.8)
    expected = outputs_of(original.read_bytes(), invokes=invokes)
    assert outputs_of(out.read_bytes(), plan.runtime.total_bytes, invokes) == expected
