"""--quiet leaves out the summary, and nothing that the user has to know."""

import json

import pytest

from gate_models import chain, save
from places import SAMPLES
from tflite_models import Net, serialised

GRAPH, STEP = SAMPLES / "pipeline.json", (SAMPLES / "training_step.json", "--dim", "batch=4")
JUDGING = [
    ("plan", GRAPH),
    ("plan", SAMPLES / "buffers.csv"),
    ("plan", SAMPLES / "training_step.json", "--dim", "batch=1,2"),
    ("fit", GRAPH),
    ("explain", GRAPH),
    ("verify", "plan.json"),
    ("run", "plan.json"),
    ("report", GRAPH, "-o", "chart.svg"),
    ("check", GRAPH),
    ("init", GRAPH),
    ("pipeline", *STEP, "--microbatches", 2),
]


@pytest.fixture(autouse=True)
def folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("plan", GRAPH, "-q", "-o", "plan.json").exit_code == 0


@pytest.mark.parametrize("arguments", JUDGING, ids=lambda arguments: arguments[0])
def test_a_no_gives_its_reason_and_a_yes_is_silent(cli, arguments):
    missed = cli(*arguments, "--capacity", 1, "-q")
    assert (missed.exit_code, missed.stdout) == (1, "")
    assert "does not fit" in missed.stderr.lower()
    fitted = cli(*arguments, "--capacity", "1G", "--quiet")
    assert (fitted.exit_code, fitted.output) == (0, "")


@pytest.mark.parametrize("arguments", [("plan", GRAPH), ("diff", GRAPH, "plan.json"), ("graph", *STEP)])
def test_json_is_the_same(cli, arguments):
    assert cli(*arguments, "-q").output == ""
    assert cli(*arguments, "-q", "--json").output == cli(*arguments, "--json").stdout


def test_errors_are_still_printed(cli):
    assert "cannot be read" in cli("plan", "absent.json", "-q").stderr
    assert "cannot be read" in cli("check", "absent.json", "--capacity", 1, "-q").stderr
    assert "only one of them" in cli("plan", GRAPH, "-q", "--show", "registers").stderr


@pytest.mark.parametrize("command", ["verify", "run", "explain", "report -o page.html", "check --capacity 1M"])
def test_an_unsafe_plan_is_named(cli, tmp_path, command):
    cli("plan", save(tmp_path / "model.json", chain([8, 8, 8])), "-o", "plan.json")
    plan = json.loads((tmp_path / "plan.json").read_text())
    plan["registers"] = [register | {"offset": 0} for register in plan["registers"]]
    result = cli(*command.split(), save(tmp_path / "plan.json", plan), "-q")
    assert (result.exit_code, result.stdout, "layer1.out" in result.stderr) == (1, "", True)


@pytest.mark.parametrize("command", ["plan", "fit", "explain", "verify", "run", "check", "init", "report -o a.html"])
def test_a_model_that_cannot_run_is_warned_of_once(cli, tmp_path, command):
    net = Net()
    model = net.returning(net.op("TILE", net.input([1, 4]), net.constant([2, 1], "int32"), shape=[2, 4]))
    (tmp_path / "model.tflite").write_bytes(serialised(model))
    result = cli(*command.split(), "model.tflite", "--capacity", "1M", "-q")
    assert (result.exit_code, result.stdout) == (0, "")
    assert result.stderr.count("TFLite Micro cannot run this model") == 1


def test_what_a_verdict_rests_on_is_said(cli):
    assert "cat.out" in cli("plan", SAMPLES / "executorch/unet.pte", "-q").stderr
    model = SAMPLES / "tflite/branch_and_loop.tflite"
    assert cli("plan", model, "-q").output == ""
    assert "--target" in cli("plan", model, "-q", "--capacity", "1M").stderr  # the tail is not counted
    assert "as it stands needs 880 B" in cli("plan", model, "-q", "--capacity", 600).stderr
    assert "as it stands" not in cli("plan", model, "-q", "--capacity", 600, "-o", "planned.tflite").stderr
