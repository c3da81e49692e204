"""Programs written for a release keep working, and files stored with one keep opening."""

import json
import re
import shutil

import pytest

import memplan
from memplan.formats.memplan_json.plans import write_plan
from places import ROOT
from public_interface import PINNED, interface

STORED = ROOT / "tests" / "stored" / "format_1"


def test_the_public_interface_only_grows():
    pinned, current = set(json.loads(PINNED.read_text())), set(interface())
    assert not pinned - current, "these were promised"
    assert not current - pinned, "if these are meant to be public, run tests/support/public_interface.py"


def without_empty(value):
    if isinstance(value, dict):
        return {key: without_empty(item) for key, item in value.items() if item not in (0, [], {})}
    return list(map(without_empty, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("path", sorted(STORED.rglob("plan*.json")), ids=lambda path: path.stem)
def test_a_stored_plan_opens_whole_and_runs(cli, path):
    written = json.loads(write_plan(memplan.load_plan(path)))
    assert without_empty(written) == without_empty(json.loads(path.read_text()))
    for command in ("verify", "explain", "run"):
        assert cli(command, path).exit_code == 0, command


@pytest.mark.parametrize("name", ["graph.json", "plan.json", "baselines/blocks.json", "memplan.toml"])
def test_a_file_from_a_later_format_says_so(cli, tmp_path, monkeypatch, name):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    key = "\nnovel = 1" if name.endswith("toml") else ', "novel": 1'
    text, count = re.subn(r'(memplan\w*":|format =) 1', rf"\1 2{key}", (STORED / name).read_text(), count=1)
    assert count
    (tmp_path / name).write_text(text)
    result = cli("verify", name) if name == "plan.json" else cli("check")
    assert result.exit_code == 2
    assert "format 2, from a later memplan" in result.output
