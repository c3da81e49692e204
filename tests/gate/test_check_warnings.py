"""What a pass could hide about a real model, and commands that the gate's messages give."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import memplan
from gate_models import chain, commit, enter_repository, save
from places import CORPUS, SAMPLES, needs_corpus
from tflite_models import Net, serialised

MODEL, CONFIG = Path("net.tflite"), Path("memplan.toml")  # it needs 880 B as it stands, and under 600 B once planned


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    enter_repository(tmp_path, monkeypatch)
    shutil.copy(SAMPLES / "tflite/branch_and_loop.tflite", MODEL)


def test_a_file_that_fits_only_once_planned_is_warned_of_everywhere(cli, monkeypatch):
    warning = "does not fit as it stands: it is 280 B over its capacity of 600 B"
    started = cli("init", "--capacity", 600).stdout
    assert (warning in started, "If you ship the files as they are" in started) == (True, True)
    assert cli("check").stdout.endswith("1 passed, but 1 WILL NOT FIT unless planned by memplan.\n")
    assert "WILL NOT FIT" not in cli("check", "--capacity", 880).stdout
    assert cli("check", "-q").stderr.count("as it stands") == 1
    assert f"> [!WARNING]\n> `net.tflite`: The file {warning}" in cli("check", "--markdown", "-").stdout
    with pytest.warns(UserWarning, match="pass as_is=True"):
        memplan.assert_memory(MODEL, capacity=600)
    with pytest.raises(AssertionError, match="it needs 880 B"):
        memplan.assert_memory(MODEL, capacity=600, as_is=True)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    result = cli("check")
    assert (result.exit_code, warning in result.stdout.partition("::warning file=net.tflite")[2]) == (0, True)


def test_init_can_judge_files_as_they_stand(cli):
    assert (cli("init", "--as-is", "--capacity", 600).exit_code, CONFIG.exists()) == (1, False)
    assert "If you ship" not in cli("init", "--as-is", "--capacity", 880).stdout
    assert json.loads(cli("check", "--json").stdout)["models"][0]["memories"] == {"default": 880}


@pytest.mark.parametrize(
    ("flags", "line", "phrase"),
    [
        (["--target", "cortex-m4"], 'target = "cortex-m4"', "target was 'cortex-m4', now not set"),
        (["--as-is", "--target", "cortex-m4"], 'target = "cortex-m4"', "target was 'cortex-m4', now not set"),
        (["--as-is"], "as_is = true", "as_is was on, now off"),
    ],
)
def test_counting_less_is_no_saving(cli, flags, line, phrase):
    cli("init", *flags)
    commit()
    CONFIG.write_text(CONFIG.read_text().replace(line, ""))
    cli("check", "--update")
    text = cli("check", "--base", "main").stdout
    assert (phrase in text, "saving" in text, text.endswith("1 checked more loosely.\n")) == (True, False, True)


@needs_corpus
def test_a_warning_is_in_every_summary_and_a_mere_note_in_none(cli):
    for name in ("person_detect_vela", "kws_ds_cnn"):
        shutil.copy(CORPUS / f"tflite/{name}.tflite", ".")
    for command in ("init", "check", "check -q", "check --json", "check --markdown -", "check --junit -"):
        text = cli(*command.split()).output
        assert text.count("which memplan cannot verify") == 1
        assert ("dynamic dimensions" in text, "kept as they are" in text) == (False, False)


def test_growth_in_the_runtimes_records_is_explained(cli):
    for layers, flags in ((2, ["--update"]), (9, [])):
        net = Net()
        tensor = net.input([1, 4])
        for _ in range(layers):
            tensor = net.op("RELU", tensor, shape=[1, 4])
        MODEL.write_bytes(serialised(net.returning(tensor)))
        text = cli("check", MODEL, "--baseline", "old.json", "--target", "cortex-m4", *flags).stdout
    assert ("TFLite Micro's own records take" in text, "no layer to name" in text) == (True, True)


@pytest.mark.parametrize("flags", [[], ["--config", "other.toml"]])
def test_the_command_for_a_missing_baseline_accepts_no_other_growth(cli, flags):
    cli("init", save(Path("graphs/a.json"), chain([8, 8])), *flags)
    save(Path("graphs/a.json"), chain([8, 80]))
    save(Path("graphs/b c.json"), chain([8, 8]))
    assert cli(*shlex.split(cli("check", *flags).stderr.split("`")[1])[1:]).exit_code == 0
    assert "2 models: 1 failed, 1 passed." in cli("check", *flags).stdout


def test_a_second_configuration_is_warned_of(cli, monkeypatch):
    assert cli("init").stderr == ""
    monkeypatch.chdir(save(Path("graphs/a.json"), chain([8, 8])).parent)
    result = cli("init", "a.json")
    assert (result.exit_code, "There is a configuration already, ../memplan.toml" in result.stderr) == (0, True)
