"""A pass, a format and a target are each one new file and one line of a registry, in a copy of the source."""

import inspect
import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import memplan
from memplan import _native
from memplan.model.registry import all_options
from places import ROOT

# For each: its file, its registry, the line that the new one follows, and the new one.
ADDITIONS = [
    ("passes/toy_pass.py", "model/registry.py", '"memplan.passes.buffers:PASS",', '"memplan.passes.toy_pass:PASS",'),
    ("formats/toy_format.py", "formats/registry.py", "_FORMATS = (", '"memplan.formats.toy_format:FORMAT",'),
    ("runtimes/toy_target.py", "runtimes/registry.py", "_RUNTIMES = (", '"memplan.runtimes.toy_target:TARGET",'),
]
# In this order a and b are live together. With b made later, the peak falls from 201 to 102 bytes.
MODEL = "TOY\na 100\nb 100\nc 1 a\nd 1 b c\n"


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    root = tmp_path_factory.mktemp("source")
    for package in ("planner/memplan", "viz/memplan_viz", "cli/memplan_cli"):
        shutil.copytree(ROOT / package, root / Path(package).name)
    shutil.copy(_native.__file__, root / "memplan")
    for file, registry, anchor, line in ADDITIONS:
        shutil.copy(ROOT / "tests" / "data" / "toys" / Path(file).name, root / "memplan" / file)
        path = root / "memplan" / registry
        path.write_text(path.read_text().replace(anchor, f"{anchor}\n    {line}"))
    return root


@pytest.fixture
def python(extended, tmp_path):
    (tmp_path / "net.toy").write_text(MODEL)
    folders = [str(extended), sysconfig.get_path("purelib")]

    def run(code, *arguments):  # -S keeps an editable install of the real source out
        command = [sys.executable, "-S", "-c", f"import sys; sys.path[:0] = {folders}; {code}", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


@pytest.fixture
def command(python):
    return lambda *arguments: python("from memplan_cli.main import main; main()", *arguments)


def test_the_pass_gets_its_flag_and_its_record(command, python, tmp_path):
    assert "--late-sources" in command("plan", "--help").stdout
    assert command("plan", "net.toy", "--late-sources", "-o", "plan.json").returncode == 0
    plan = json.loads((tmp_path / "plan.json").read_text())
    assert plan["options"]["late_sources"] is True
    sizes = {"bytes_before": 201, "bytes_after": 102}
    assert plan["passes"] == [
        {"pass": "late_sources", "changed": True, **sizes, "sources": 2, "price": "later sources"}
    ]
    assert command("verify", "plan.json").returncode == 0
    library = python("import memplan; print(memplan.plan(memplan.load('net.toy'), late_sources=True))")
    assert "in 102 B" in library.stdout


def test_the_pass_gets_its_step_in_fit(command):
    for flags, status in (([], 1), (["--late-sources"], 0)):
        result = command("fit", "net.toy", "--capacity", 150, "--no-reorder", "--json", *flags)
        step = next(step for step in json.loads(result.stdout)["ladder"] if step["step"] == "late_sources")
        assert (result.returncode, step["fits"], step["allowed"]) == (status, True, bool(flags))


def test_the_pass_and_the_target_get_their_keys_and_the_format_is_found(command, tmp_path):
    assert command("init", "--late-sources", "--target", "toy-chip").returncode == 0
    config = (tmp_path / "memplan.toml").read_text()
    assert all(line in config for line in ('path = "*.toy"', "late_sources = true", 'target = "toy-chip"'))
    [model] = json.loads(command("check", "--json").stdout)["models"]
    assert (model["status"], model["memories"], model["diff"]["same"]) == ("passed", {"default": 120 + 40}, True)


def test_the_format_is_written_unless_it_cannot_express_a_pass(command, tmp_path):
    assert command("plan", "net.toy", "-o", "out.toy").returncode == 0
    assert (tmp_path / "out.toy").read_text().startswith("a@")
    assert (
        "a toy model cannot express --late-sources"
        in command("plan", "net.toy", "--late-sources", "-o", "b.toy").stderr
    )


def test_the_target_decides_what_fits(command):
    needed = 104 + 104 + 8 + 4 * 10
    for capacity, status in ((needed, 0), (needed - 1, 1)):
        flags = ["--target", "toy-chip", "--capacity", capacity]
        assert command("plan", "net.toy", *flags, "-o", "plan.json").returncode == status
        assert command("explain", "net.toy", *flags).returncode == status
        assert command("verify", "plan.json", "--capacity", capacity).returncode == status
    assert "runs only files of the format 'toy'" in command("plan", ROOT / "sample_plans/pipeline.json", *flags).stderr


def test_the_signature_of_plan_has_the_declared_options():
    keywords = set(inspect.signature(memplan.plan).parameters) - {"graph", "capacity", "progress", "other_passes"}
    assert keywords <= set(all_options())
    assert {name for name, option in all_options().items() if option.kind != "flag"} <= keywords


def test_help_imports_nothing_slow():
    code = "from memplan_cli.main import main; main(['plan', '-h'], standalone_mode=False); import sys"
    code += "; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "--recompute" in loaded and {"numpy", "rich", "ortools"}.isdisjoint(loaded)
