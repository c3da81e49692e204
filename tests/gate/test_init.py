"""`init` writes patterns, and adds to a configuration without disturbing it."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from gate_models import chain, enter_repository, save
from places import SAMPLES

CONFIG = Path("memplan.toml")
TFLITE, ONNX = SAMPLES / "tflite/branch_and_loop.tflite", SAMPLES / "onnx/tiny_attention.onnx"


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    return enter_repository(tmp_path, monkeypatch)


def put(*names, source=TFLITE):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, name)


def tables():
    return tomllib.loads(CONFIG.read_text())["models"]


def checked(cli, key="status"):
    return {model["path"]: model[key] for model in json.loads(cli("check", "--json").stdout)["models"]}


def test_a_new_model_beside_the_others_is_gated(cli):
    put("nets [v2]/a.tflite", "top.tflite")
    assert "Any new file that matches" in cli("init", "--capacity", "1M").stdout
    put("nets [v2]/b.tflite", "elsewhere/c.tflite")
    assert checked(cli) == {"nets [v2]/a.tflite": "passed", "nets [v2]/b.tflite": "error", "top.tflite": "passed"}
    assert "exclude it from" in cli("check").stderr
    assert cli("check", "--update").exit_code == 0
    assert checked(cli, "capacity")["nets [v2]/b.tflite"] == {"default": 2**20}


def test_no_pattern_sweeps_in_what_is_no_model_or_was_not_chosen(cli):
    for name in ("graphs/a.json", "mixed/b.json", "top.json"):
        save(Path(name), chain([8, 8]))
    save(Path("mixed/labels.json"), ["cat"])
    put("src/model.cc", source=SAMPLES / "tflite/small_cnn_data.cc")
    Path("src/main.c").write_text("int main() {}\n")
    put("nets/a.tflite", "nets/scratch.tflite")
    Path(".gitignore").write_text("scratch.tflite\n")
    assert cli("init").exit_code == 0
    assert tables() == [
        {"path": "graphs/*.json"},
        {"path": "mixed/b.json"},
        {"path": "nets/*.tflite", "exclude": ["nets/scratch.tflite"]},
        {"path": "src/model.cc"},
        {"path": "top.json"},
    ]
    put("more/a.tflite", "more/b.tflite")
    assert cli("init", "more/a.tflite").exit_code == 0
    assert (tables()[-1], cli("check").exit_code) == ({"path": "more/a.tflite"}, 0)


def test_a_model_with_other_dimensions_stands_apart(cli):
    for name in "ab":
        save(Path(f"nets/{name}.json"), chain([8, 8]))
    put("nets/step.json", source=SAMPLES / "training_step.json")
    assert cli("init", "--dim", "batch=2").exit_code == 0
    apart = {"path": "nets/step.json", "dims": {"batch": 2}}
    assert tables() == [{"path": "nets/*.json", "exclude": ["nets/step.json"]}, apart]


def test_adding_a_model_accepts_no_growth_of_another(cli):
    save(Path("nets/a.json"), chain([8, 8]))
    cli("init")
    before = CONFIG.read_text()
    for name in "ab":
        save(Path(f"nets/{name}.json"), chain([8, 16]))
    assert (cli("init").exit_code, CONFIG.read_text()) == (0, before)
    assert [cli("init").exit_code, cli("init", "nets/a.json").exit_code] == [2, 2]
    assert checked(cli) == {"nets/a.json": "failed", "nets/b.json": "passed"}


def test_a_model_that_fails_leaves_the_project_as_it_was(cli):
    put("a.tflite")
    cli("init")
    before = CONFIG.read_text()
    save(Path("small.json"), chain([8, 8]))
    save(Path("large.json"), chain([8, 99]))
    assert (cli("init", "--capacity", 50).exit_code, CONFIG.read_text()) == (1, before)
    assert checked(cli) == {"a.tflite": "passed"}


def test_what_is_excluded_is_added_only_by_name_and_defaults_count(cli):
    put("a.onnx", "draft.onnx", "new/b.onnx", source=ONNX)
    put("c.tflite")
    CONFIG.write_text('dims = { batch = 1, tokens = 4 }\n[[models]]\npath = "*.onnx"\nexclude = "draft.onnx"\n')
    assert cli("init").exit_code == 0
    assert tables()[1:] == [{"path": "*.tflite", "dims": {}}, {"path": "new/*.onnx"}]
    assert cli("init", "draft.onnx").exit_code == 0
    assert (tables()[-1], cli("check").exit_code) == ({"path": "draft.onnx"}, 0)


LAYOUTS = {
    "plain": '# Ours.\n[[models]]  # first\npath = "nets/*.json"   # all\ncapacity = "1M"',
    "windows": '\ufeff[[models]]\r\npath = "nets/*.json"\r\ncapacity = "1M"\r\nexclude = \'x\'  # old\r\n',
    "lists": '[[models]]\n path = [\n  "nets/*.json",\n ]\n exclude = [\n  "x",  # why\n ]\n capacity = "1M"\n',
    "subtable": '[[models]]\npath = ["nets/*.json"]\n[models.capacity]\ndefault = "1M"\n\n# The end.\n',
    "inline": 'models = [{ path = "nets/*.json", capacity = "1M" }]\n',
    "inline lines": 'models = [\n    { path = "nets/*.json", capacity = "1M", exclude = ["x"] },  # ours\n]\n',
    "pyproject": '[project]\nreadme = """\n[[models]]\npath = 1\n"""\n\n[[tool.memplan.models]]\npath = "nets/*.json"\n'
    'capacity = "1M"\n\n# Lint.\n[tool.ruff]\nexclude = ["x"]\n',
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_only_inserts_and_the_model_keeps_its_patterns_limits(cli, layout):
    file = Path("pyproject.toml") if layout == "pyproject" else CONFIG
    file.write_bytes(LAYOUTS[layout].encode())
    save(Path("nets/a.json"), chain([8, 8]))
    assert cli("check", "--update").exit_code == 0
    put("nets/step.json", source=SAMPLES / "training_step.json")
    result = cli("init", "nets/step.json", "--dim", "batch=2")
    assert result.exit_code == 0, result.output
    assert checked(cli) == {"nets/a.json": "passed", "nets/step.json": "passed"}
    assert checked(cli, "capacity")["nets/step.json"] == {"default": 2**20}
    text = file.read_bytes().decode()
    rest = iter(text)
    assert all(character in rest for character in LAYOUTS[layout])
    assert text.count("\r\n") == (text.count("\n") if layout == "windows" else 0)
    assert layout != "pyproject" or text.endswith('\n\n# Lint.\n[tool.ruff]\nexclude = ["x"]\n')


def test_a_configuration_can_be_named(cli, monkeypatch):
    put("nets/a.tflite")
    Path("pyproject.toml").write_text(before := '[project]\nname = "ours"\n')
    monkeypatch.chdir("nets")
    assert cli("init", "--config", "../pyproject.toml").exit_code == 0
    after = Path("../pyproject.toml").read_text()
    assert after == f'{before}\n[[tool.memplan.models]]\npath = "nets/*.tflite"\n'
    assert cli("check").exit_code == 0
    assert cli("init", "--config", "a.tflite").exit_code == 2
