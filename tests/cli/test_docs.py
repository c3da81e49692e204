"""The examples in the manual run, and print what the manual says that they print."""

import importlib.util
import json
import re
import shlex
import shutil

import pytest

import memplan
from onnx_models import model
from places import ROOT, SAMPLES

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# An example with this text needs that package. The scripts in .ci/slow run these tests again with it.
NEEDS = {
    "--against": "tflite_micro",
    "import torch": "torch",
    "import onnxruntime": "onnxruntime",
    "from executorch": "executorch",
    "memplan oneflow": "another Python with OneFlow",
    "StepAllocator": "a GPU and the reader's own code",
}


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def pages_with(languages):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, languages)], ids=lambda p: p.stem)


def can_run(text):
    return all(importlib.util.find_spec(package) for mark, package in NEEDS.items() if mark in text)


@pytest.fixture
def checkout(page, tmp_path, monkeypatch):
    """The samples, and files for the names that stand for the reader's own."""
    if "sample_plans/" in page.read_text(encoding="utf-8"):
        shutil.copytree(SAMPLES, tmp_path / "sample_plans")
    shutil.copy(SAMPLES / "training_step.json", tmp_path)
    shutil.copy(SAMPLES / "tflite/small_cnn.tflite", tmp_path / "model.tflite")
    fixed = model("g (float[8] x) => (float[8] y) { a = Relu(x)  b = Exp(x)  y = Add(a, b) }")
    (tmp_path / "model.onnx").write_bytes(fixed.SerializeToString())
    for name in ("plan.json", "huge.json"):
        memplan.plan(memplan.load(SAMPLES / "pipeline.json")).save(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)


@pages_with("sh|console")
def test_commands(cli, checkout, page):
    for language, block in blocks(page, "sh|console"):
        if language == "console":
            for session in block.split("$ memplan ")[1:]:
                command, _, shown = session.partition("\n")
                assert cli(*shlex.split(command)).stdout.strip() == shown.strip()
        for line in block.splitlines() if language == "sh" else ():
            if line.startswith("memplan ") and can_run(line):
                result = cli(*shlex.split(line, comments=True)[1:])
                assert result.exit_code == 0, (line, result.output)


@pages_with("python")
def test_python(cli, checkout, page):
    for code in filter(can_run, (code for _, code in blocks(page, "python"))):
        assert "assert" in code
        exec(code, names := {})
        for test in (value for name, value in names.items() if name.startswith("test_")):
            assert cli("plan", "model.onnx", "-o", "model.baseline.json").exit_code == 0
            test()


@pages_with("json")
def test_json_parses_and_whole_graphs_plan(page):
    for _, text in blocks(page, "json"):
        if "tasks" in (document := json.loads(text)):
            dims = {"batch": 1} if '"shape": ["batch"' in text else None
            assert memplan.plan(memplan.load(document, dims=dims)).summary.arena_bytes


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_to_every_page():
    reached = set()
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), (page.name, name)
            assert not anchor or anchor in anchors(target), (page.name, name, anchor)
            reached |= {target} - {page}
    assert reached >= {page.resolve() for page in PAGES[1:]}
