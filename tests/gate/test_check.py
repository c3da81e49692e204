import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import memplan
from gate_models import chain, commit, enter_repository, git, save
from memplan import assert_memory
from places import MEMPLAN, ROOT, SAMPLES

STORED = ROOT / "tests" / "stored" / "format_1"
MODEL, BASELINE = Path("model.json"), Path("baseline.json")


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    return enter_repository(tmp_path, monkeypatch)


@pytest.fixture
def check(cli):
    """Of a model whose baseline has an arena of 1,000 bytes."""
    save(MODEL, chain([8, 500, 500, 8]))
    assert cli("check", MODEL, "--baseline", BASELINE, "--update").exit_code == 0
    return lambda *options: cli("check", MODEL, "--baseline", BASELINE, *options)


def grow(by):
    save(MODEL, chain([8, 500, 500 + by, 8]))


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    save(path, document)


def export_convnet(width, first_id):
    """As an exporter would write it: tensors are numbered, and the numbers differ from one export to the next."""
    nodes, weights, channels, tensor = [], [], 3, "image"
    for index, out in enumerate([8, width, 16, 4], 1):
        weights.append(numpy_helper.from_array(np.zeros((out, channels, 3, 3), np.float32), f"conv{index}.weight"))
        convolved, active = str(first_id + 2 * index), str(first_id + 2 * index + 1)
        nodes.append(
            helper.make_node("Conv", [tensor, weights[-1].name], [convolved], f"/conv{index}/Conv", pads=[1] * 4)
        )
        nodes.append(helper.make_node("Relu", [convolved], [active], f"/relu{index}/Relu"))
        channels, tensor = out, active
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 32, 32])
    result = helper.make_tensor_value_info(tensor, TensorProto.FLOAT, ["batch", 4, 32, 32])
    model = helper.make_model(helper.make_graph(nodes, "convnet", [image], [result], weights))
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, "convnet.onnx")


def test_a_new_user_starts_widens_a_layer_fails_updates_and_passes(cli):
    export_convnet(16, first_id=10)
    assert cli("init", "--dim", "batch=1").exit_code == 0
    commit()
    export_convnet(16, first_id=12)
    assert json.loads(cli("check", "--json").stdout)["models"][0]["diff"]["same"]

    export_convnet(32, first_id=14)
    for options in (["--report", "reports"], ["--against", "main"]):
        result = cli("check", *options)
        assert result.exit_code == 1
        assert "grew by 65,536 B" in result.stdout
        assert re.search(r"(conv|relu)\d", result.stdout)[0] == "conv2"
    assert "conv2" in Path("reports/convnet.onnx.html").read_text()

    assert cli("check", "--update").exit_code == 0
    assert cli("check").exit_code == 0


@pytest.mark.parametrize(
    ("growth", "options", "status"),
    [
        (0, [], 0),
        (1, [], 1),
        (20, ["--tolerance", "2%"], 0),
        (21, ["--tolerance", "2%"], 1),
        (4096, ["--tolerance", "4KiB"], 0),
        (4097, ["--tolerance", "4KiB"], 1),
        (0, ["--capacity", "1000"], 0),
        (0, ["--capacity", "default=999"], 1),
        (0, ["--capacity", "sram=1000"], 2),
        (0, ["--tolerance", "-1%"], 2),
        (0, ["--tolerance", "0.5"], 2),
        (0, ["--time-limit", "5"], 2),
        (0, ["--mode", "blocks"], 2),
        (0, ["--effort", "0"], 2),
        (0, ["--align", "4"], 2),
        (0, ["--keep-inputs"], 2),
        (0, ["--threads", "1"], 0),
    ],
)
def test_exit_status(check, growth, options, status):
    grow(growth)
    assert check(*options).exit_code == status


def test_a_saving_in_one_memory_does_not_pay_for_growth_in_another(check):
    edit(MODEL, lambda graph: graph["registers"][2].update(memory="sram", bytes=1))
    assert check("--tolerance", "50%").exit_code == 1


def test_an_improvement_passes_and_suggests_an_update(check):
    grow(-1)
    result = check()
    assert result.exit_code == 0
    assert "--update" in result.stdout


def test_a_plan_file_is_a_baseline_and_stays_one(cli, check):
    cli("plan", MODEL, "-o", BASELINE)
    assert check("--capacity", "1MiB").exit_code == 0
    grow(1)
    assert [check().exit_code, check("--update").exit_code, cli("verify", BASELINE).exit_code] == [1, 0, 0]
    edit(BASELINE, lambda plan: plan["summary"].update(cut_short=True))
    assert (check().exit_code, "cut short" in check().stderr) == (2, True)


def test_an_unsafe_plan_fails_and_is_no_baseline(cli, check):
    cli("plan", MODEL, "-o", "plan.json")
    edit(Path("plan.json"), lambda plan: [register.update(offset=0) for register in plan["registers"]])
    before = BASELINE.read_bytes()
    for options in (["--report", "reports"], ["--update"]):
        result = cli("check", "plan.json", "--baseline", BASELINE, *options)
        assert (result.exit_code, "unsafe" in result.stdout) == (1, True)
    assert BASELINE.read_bytes() == before
    assert cli("check", MODEL, "--baseline", "plan.json").exit_code == 2


def test_a_new_version_is_told_from_a_new_model(check):
    edit(BASELINE, lambda b: (b["made_by"].update(memplan="0.0.1"), b["memories"]["default"].update(bytes=990)))
    result = check()
    assert (result.exit_code, "new version alone (memplan 0.0.1 ->" in result.stdout) == (1, True)
    grow(1)
    assert not json.loads(check("--json").stdout)["models"][0]["only_version"]


@pytest.mark.parametrize("content", ["", "{}", '{"registers": [], "tasks": []}', json.dumps(chain([0, 0]))])
def test_an_empty_model_never_passes(check, content):
    MODEL.write_text(content)
    assert [check().exit_code, check("--update").exit_code] == [2, 2]


def test_a_check_that_could_not_fail_is_refused(cli, check):
    cli("plan", MODEL, "-o", "plan.json")
    for call in ([], [MODEL], [MODEL, "--baseline", "missing.json"], ["plan.json", "--baseline", "plan.json"]):
        assert cli("check", *call).exit_code == 2


def test_an_update_replaces_a_conflicted_baseline_but_no_other_file(cli, check):
    good = BASELINE.read_text()
    BASELINE.write_text(good.replace(' "summary"', '<<<<<<< HEAD\n "summary"'))
    assert [check().exit_code, check("--update").exit_code, BASELINE.read_text()] == [2, 0, good]
    other = save(Path("other.json"), chain([8, 8]))
    assert cli("check", MODEL, "--baseline", other, "--update").exit_code == 2
    assert json.loads(other.read_text()) == chain([8, 8])


def test_a_damaged_baseline_gives_no_traceback(check):
    good, rng = BASELINE.read_bytes(), random.Random(0)
    for _ in range(100):
        at = rng.randrange(len(good) - 2)
        BASELINE.write_bytes(good[:at] + rng.choice([b"", b"-", b"0", b'"', b"null"]) + good[at + 1 :])
        assert check().exit_code in (0, 1, 2)
        BASELINE.write_bytes(good[:at])
        assert check().exit_code == 2


def test_an_inserted_layer_touches_few_lines_of_the_baseline(cli):
    names = [f"layer{index}" for index in range(200)]
    save(MODEL, chain(range(8, 208), names))
    cli("init")
    commit()
    save(MODEL, chain([8, 4, *range(9, 208)], [names[0], "new", *names[1:]]))
    cli("check", "--update")
    added = int(git("diff", "--numstat", "memplan-baselines").split()[0])
    assert 0 < added <= 8


def test_one_bad_model_does_not_hide_the_others(cli):
    for name in "abc":
        save(Path(f"models/{name}.json"), chain([8, 16, 8]))
    Path("pyproject.toml").write_text('[[tool.memplan.models]]\npath = ["**/*.json", "gone/*.onnx"]\n')
    assert cli("check", "--update").exit_code == 2
    Path("models/a.json").write_text("{")
    save(Path("models/b.json"), chain([8, 17, 8]))
    result = cli("check", "--json")
    statuses = {model["path"]: model["status"] for model in json.loads(result.stdout)["models"]}
    assert result.exit_code == 2
    assert statuses == {
        "gone/*.onnx": "error",
        "models/a.json": "error",
        "models/b.json": "failed",
        "models/c.json": "passed",
    }


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "lists no models"),
        ("models = [", "not valid TOML"),
        ("format =\u00a01", "no-break space"),
        ("format = 2", "later memplan"),
        ('[[models]]\npath = "model.json"\ncapacty = 1', "did you mean 'capacity'"),
        ('[[models]]\npath = "model.json"\ntolerance = 0.02', "not a tolerance"),
        ('[[models]]\npath = "model.json"\nkeep_inputs = "no"', "true or false"),
        ("[[models]]\npath = []", "empty"),
        ('[[models]]\npath = "model.json"\n[[models]]\npath = "*.json"', "same baseline"),
    ],
)
def test_a_bad_configuration_is_refused(cli, text, complaint):
    save(MODEL, chain([8, 8]))
    Path("memplan.toml").write_text(text, encoding="utf-8")
    result = cli("check", "--update")
    assert (result.exit_code, complaint in result.output) == (2, True)


def test_the_stored_configuration_and_baselines_open_from_a_subfolder(cli, monkeypatch):
    shutil.copytree(STORED, "project")
    monkeypatch.chdir("project/baselines")
    result = cli("check", "--json")
    assert result.exit_code == 0
    assert [model["diff"]["same"] for model in json.loads(result.stdout)["models"]] == [True, True]


def test_init_finds_only_models_and_keeps_an_existing_configuration(cli):
    save(Path("nets/a [1].json"), chain([8, 8]))
    save(Path("ignored/b.json"), chain([8, 8]))
    save(Path("package.json"), {"name": "site"})
    Path(".gitignore").write_text("ignored\n")
    Path("requirements.txt").write_text("numpy\n")
    assert cli("init", "--capacity", "15").exit_code == 1
    assert cli("init", "--capacity", "16").exit_code == 0
    assert [model["path"] for model in json.loads(cli("check", "--json").stdout)["models"]] == ["nets/a [1].json"]
    assert cli("init").exit_code == 2


def test_against_needs_no_baseline_and_a_new_model_needs_leave(cli):
    shutil.copy(SAMPLES / "oneflow" / "tiny_mlp_infer.plan.pb.gz", "job.pb.gz")
    commit()
    shutil.copy(SAMPLES / "oneflow" / "lenet_train.plan.pb.gz", "job.pb.gz")
    assert cli("check", "job.pb.gz", "--against", "main", "--effort", "0").exit_code == 1
    save(MODEL, chain([8, 8]))
    assert cli("check", MODEL, "--against", "main").exit_code == 2
    assert cli("check", MODEL, "--against", "main", "--allow-new").exit_code == 0
    assert cli("check", MODEL, "--against", "mian", "--allow-new").exit_code == 2


@pytest.mark.parametrize("revision", ["--output=written", "--all", "-h", ""])
def test_a_revision_is_never_an_option(cli, revision):
    save(MODEL, chain([8, 8]))
    commit()
    result = cli("check", MODEL, f"--against={revision}")
    assert (result.exit_code, "is not a git revision" in result.stderr) == (2, True)
    assert git("status", "--porcelain") == ""


def test_twenty_runs_give_one_answer(cli):
    shutil.copy(SAMPLES / "two_towers.json", MODEL)
    call = ["check", str(MODEL), "--against", "main", "--json"]
    commit()
    shutil.copy(SAMPLES / "pipeline.json", MODEL)
    answers = {cli(*call, "--threads", 1 + run % 4).stdout for run in range(18)}
    for seed in "12":
        run = subprocess.run([*MEMPLAN, *call], env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True)
        answers.add(run.stdout.decode())
    (answer,) = answers
    assert json.loads(answer)["models"][0]["diff"]["changes"]


def test_the_assertion_takes_files_graphs_and_plans():
    graph = memplan.load(chain([8, 500, 500, 8]))
    with pytest.raises(memplan.InputError, match="update=True"):
        assert_memory(graph, baseline=BASELINE)
    assert_memory(graph, baseline=BASELINE, update=True)
    assert_memory(memplan.plan(graph), baseline=BASELINE, capacity=1000)
    grow(10)
    assert_memory(MODEL, baseline=BASELINE, tolerance="1%")
    with pytest.raises(AssertionError, match="starts at layer 'layer2'"):
        assert_memory(MODEL, baseline=BASELINE)
    with pytest.raises(AssertionError, match="over its capacity"):
        assert_memory(graph, capacity="0.9KiB")
    with pytest.raises(memplan.InputError, match="nothing could fail"):
        assert_memory(graph)
