"""A project's files: none is overwritten, none leaves the gate unseen, and no setting is ignored."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import memplan
from gate_models import chain, commit, enter_repository, save
from memplan.gate.config import _MODEL_KEYS, _TOP_KEYS
from places import ROOT

CONFIG = Path("memplan.toml")
BASELINE = Path("memplan-baselines/models/b.json.json")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, cli):
    enter_repository(tmp_path, monkeypatch)
    for name in "ab":
        save(Path(f"models/{name}.json"), chain([8, 16, 8]))
    CONFIG.write_text('[[models]]\npath = "models/*.json"\n')
    assert cli("check", "--update").exit_code == 0


@pytest.mark.parametrize("victim", ["models/a.json", "models/b.json", BASELINE, CONFIG])
@pytest.mark.parametrize(
    "command",
    [
        "check --csv",
        "check models/a.json --markdown",
        "check models/a.json --capacity 99 --junit",
        "diff models/a.json models/a.json --markdown",
        "plan models/a.json -o",
        "fit models/a.json --capacity 99 -o",
        "graph models/a.json -o",
        "pipeline models/a.json --microbatches 2 -o",
    ],
)
def test_no_output_overwrites_a_file_of_the_project(cli, command, victim):
    before = Path(victim).read_bytes()
    os.link(victim, "alias.json")
    for output in (victim, "alias.json"):
        result = cli(*command.split(), output)
        assert (result.exit_code, "name another" in result.stderr or "baseline" in result.stderr) == (2, True)
    assert Path(victim).read_bytes() == before


def test_a_project_is_protected_from_outside_it(cli, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    model = save(Path("m.json"), chain([8, 8]))
    assert "lists this file as a model" in cli("plan", model, "-o", tmp_path / "models/b.json").stderr
    shutil.copy(tmp_path / BASELINE, "loose.json")
    assert "this is a baseline" in cli("plan", model, "-o", "loose.json").stderr
    assert [cli("plan", model, "-o", "plan.json").exit_code for _ in range(2)] == [0, 0]


def test_a_report_does_not_follow_a_link_to_a_model(cli):
    Path("models_a.json.html").symlink_to("models/b.json")
    assert cli("report", "models/a.json", "-o", "models_a.json.html").exit_code == 2
    assert cli("check", "models/a.json", "--capacity", 1, "--report", ".").exit_code == 2
    assert json.loads(Path("models/b.json").read_text()) == chain([8, 16, 8])


def test_no_output_overwrites_a_models_weights(cli):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "xy")
    weight = numpy_helper.from_array(np.ones(4, np.float32), "w")
    model = helper.make_model(helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], [weight]))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    CONFIG.write_text('[[models]]\npath = ["models/*.json", "m.onnx"]\n')
    assert "m.onnx keeps weights in this file" in cli("check", "models/a.json", "--csv", "w.bin").stderr
    assert Path("w.bin").stat().st_size == 16


def test_an_update_overwrites_neither_a_model_nor_another_models_baseline(cli):
    other = save(Path("other.json"), chain([8, 8]))
    assert cli("plan", "models/a.json", "-o", "models/plan.json").exit_code == 0
    for victim in (Path("models/plan.json"), BASELINE):
        before = victim.read_bytes()
        assert cli("check", other, "--baseline", victim, "--update").exit_code == 2
        assert victim.read_bytes() == before
    assert cli("check", "models/b.json", "--baseline", BASELINE, "--update").exit_code == 0


@pytest.mark.parametrize(
    "leave",
    [
        lambda: Path("models/b.json").rename("b.json"),
        lambda: Path("models/b.json").rename("models/b.txt"),
        lambda: Path("models/b.json").unlink(),
        lambda: CONFIG.write_text(CONFIG.read_text() + 'exclude = "models/b.json"\n'),
    ],
)
@pytest.mark.parametrize("whole_plan", [False, True])
def test_an_orphaned_baseline_is_an_error_until_an_update_removes_it(cli, leave, whole_plan):
    if whole_plan:
        memplan.plan(memplan.load("models/b.json")).save(BASELINE)
    notes = save(Path("memplan-baselines/notes.json"), {"owner": "us"})
    commit()
    leave()
    for options in ([], ["--against", "main"]):
        result = cli("check", *options)
        assert (result.exit_code, f"Error: {BASELINE.as_posix()}: no model" in result.stderr) == (2, True)
    assert cli("check", "models/a.json", "--update").exit_code == 0
    assert BASELINE.exists()
    assert f"Removed {BASELINE.as_posix()}" in cli("check", "--update").stdout
    assert (cli("check").exit_code, BASELINE.exists(), notes.exists()) == (0, False, True)


def test_an_update_keeps_the_baseline_of_a_model_that_is_only_missing(cli):
    CONFIG.write_text('[[models]]\npath = ["models/a.json", "models/b.json"]\n')
    Path("models/b.json").unlink()
    assert (cli("check", "--update").exit_code, BASELINE.exists()) == (2, True)


@pytest.mark.parametrize(("other", "up"), [("second.toml", ""), ("team/memplan.toml", "../")])
def test_configurations_may_share_a_folder_of_baselines(cli, other, up):
    CONFIG.write_text('[[models]]\npath = "models/a.json"\n')
    Path(other).parent.mkdir(exist_ok=True)
    Path(other).write_text(f'[[models]]\npath = "{up}models/b.json"\nbaseline = "{up}{BASELINE.as_posix()}"\n')
    assert (cli("check", "--update").exit_code, BASELINE.exists()) == (0, True)


def test_paths_start_where_a_linked_configuration_really_lies(cli):
    Path("teams/one").mkdir(parents=True)
    Path("teams/one/memplan.toml").write_text('[[models]]\npath = "../m.json"\ncapacity = 50\n')
    Path("ours").symlink_to("teams/one")
    save(Path("teams/m.json"), chain([8, 92]))
    save(Path("m.json"), chain([8, 8]))
    assert cli("check", "--config", "ours/memplan.toml", "--update").exit_code == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('tolerance = "lots"\n[[models]]\npath = "models/*.json"\ntolerance = 0', "not a tolerance"),
        ('[[models]]\npath = "models/*.json"\n[tool.other]', "unknown key 'tool'"),
        ('capacity = 1\n[[tool.memplan.models]]\npath = "models/*.json"', "'capacity' must stand under"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(cli, text, complaint):
    CONFIG.write_text(text)
    result = cli("check")
    assert (result.exit_code, complaint in result.stderr) == (2, True)


def test_settings_that_are_not_in_force_are_named(cli):
    Path("models/drafts").mkdir()
    CONFIG.write_text(CONFIG.read_text() + 'exclude = "models/drafts"\n')
    Path("pyproject.toml").write_text("[tool.memplan]\ncapacity = 1\n")
    first, second = cli("check").stderr.splitlines()
    assert "pyproject.toml is not read" in first
    assert "write 'models/drafts/**'" in second


def test_the_assertion_ignores_no_argument():
    with pytest.raises(AssertionError, match="over its capacity of 0 B"):
        memplan.assert_memory("models/a.json", capacity=0)
    for arguments in ({"baseline": BASELINE, "update": "false"}, {"baseline": 3}):
        with pytest.raises(memplan.InputError, match=r"update|baseline"):
            memplan.assert_memory("models/a.json", **arguments)
    with pytest.warns(UserWarning, match="tolerance is not used"):
        memplan.assert_memory("models/a.json", capacity=24, tolerance="2%")


@pytest.mark.parametrize(
    ("options", "line"),
    [
        (["--target", "cortex-m4"], 'target = "cortex-m4"'),
        (["--dim", "batch=2"], "dims = { batch = 2 }"),
        (["--no-inplace"], "inplace = false"),
        (["--as-is"], "as_is = true"),
    ],
)
def test_a_flag_that_belongs_in_the_configuration_is_told_where_to_go(cli, options, line):
    result = cli("check", *options)
    assert result.exit_code == 2
    assert f"{options[0]} cannot be given here, because memplan.toml says" in result.stderr
    assert f"`{line}`" in result.stderr


def test_the_manual_lists_exactly_the_keys_that_are_accepted():
    page = (ROOT / "docs/reference/configuration.md").read_text(encoding="utf-8")
    first_cells = re.findall(r"^\| (`.*?) \|", page.partition("## Keys")[2].partition("###")[0], re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted({*_TOP_KEYS, *_MODEL_KEYS})
