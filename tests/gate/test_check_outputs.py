"""Whatever a name holds, it stays text."""

import csv
import io
import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt  # comes with rich

from gate_models import chain, commit, enter_repository, save
from tflite_models import Net, serialised

NAMES = [
    "a\n::error::forged",
    "::error::forged",
    "a\r##[error]forged",
    "a%0A::error",
    "=1+1",
    " @SUM(1);=2",
    "<img src=x> ]]> &amp;",
    "[link](https://example.invalid) **bold**",
    "` <b> `` | x \\| <i>",
    "\x00\x1b[2J\u2028\ud800\ufffe",
]


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    return enter_repository(tmp_path, monkeypatch)


@pytest.fixture(params=NAMES, ids=range(len(NAMES)))
def check(cli, request):
    """Of a model that grew, in a layer and a memory with an awkward name."""
    name = request.param
    for size, options in ((16, ["--update"]), (32, [])):
        graph = chain([8, size, 8], ["x", name, "y"])
        graph["registers"][1]["memory"] = name
        cli("check", save(Path("model.json"), graph), "--baseline", "baseline.json", *options)
    return lambda *options: cli("check", "model.json", "--baseline", "baseline.json", *options)


def test_markdown_holds_only_our_own_markup(check):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(check("--markdown", "-").stdout)
    assert {child.type for token in tokens for child in token.children or ()} == {"text", "code_inline"}
    assert "html_block" not in {token.type for token in tokens}
    cells = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "td_open"]
    assert cells[-3:-1] == ["16", "32"]


def test_junit_is_well_formed(check):
    assert check("--junit", "out/junit.xml").exit_code == 1
    suites = ElementTree.parse("out/junit.xml").getroot()
    assert [element.tag for element in suites.iter()] == ["testsuites", "testsuite", "testcase", "failure"]
    assert "grew by 16 B" in suites.find(".//failure").get("message")


@pytest.mark.parametrize("delimiter", ",;")
def test_csv_holds_no_formula(check, delimiter):
    rows = list(csv.reader(io.StringIO(check("--csv", "-").stdout), delimiter=delimiter))
    assert len(rows) == 5
    assert not [cell for row in rows for cell in row if cell.strip().startswith(("=", "+", "-", "@"))]


@pytest.mark.parametrize("options", [[], ["--json"], ["--markdown", "-"], ["--junit", "-"]])
def test_the_only_workflow_command_is_our_annotation(check, monkeypatch, options):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    result = check(*options)
    (command,) = [line for line in result.output.splitlines() if line.lstrip().startswith("::")]
    assert command.startswith("::error file=model.json,title=memplan%3A model.json::Memory ")
    assert "%0A" not in command
    assert "##[" not in result.output
    assert "--json" not in options or not json.loads(result.stdout)["passed"]


def test_github_gets_no_more_than_it_shows(cli, monkeypatch):
    Path("memplan.toml").write_text('capacity = 1\n[[models]]\npath = "*.json"\n')
    for index in range(14):
        save(Path(f"{index}.json"), chain([8, 8]))
    summary = Path("summary.md")
    summary.write_bytes(b"\n" * (2**20 - 500))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    commands = [line for line in cli("check").stdout.splitlines() if line.startswith("::error")]
    assert (len(commands), "5 more models" in commands[-1]) == (10, True)
    assert summary.stat().st_size <= 2**20
    assert summary.read_text().strip().startswith("## Memory check of 14 models")


def test_markdown_sets_names_as_code_and_says_how_to_accept_growth(cli):
    call = ["check", "my model.json", "--baseline", "baseline.json"]
    save(Path(call[1]), chain([8, 16, 8], ["x", "conv_1 (a)", "y"]))
    cli(*call, "--update")
    commit()
    save(Path(call[1]), chain([8, 32, 8], ["x", "conv_1 (a)", "y"]))
    text = cli(*call, "--markdown", "-").stdout
    assert "The growth starts at layer `conv_1 (a)`. " in text
    assert "default" not in text
    command = re.search("accept it: run `memplan (.*?)`", text)[1]
    for options, advice in ((["--against", "main"], "allow for it with `--tolerance`,"), (["--capacity", 9], "raise")):
        text = cli(*call[:2], *options, "--markdown", "-").stdout
        assert (advice in text, "--update" in text) == (True, False)
    assert [cli(*shlex.split(command)).exit_code, cli(*call).exit_code] == [0, 0]


def test_a_model_that_cannot_run_stands_out_though_it_passes(cli, monkeypatch):
    net = Net()
    tiled = net.op("TILE", net.input([1, 4]), net.constant([2, 1], "int32"), shape=[2, 4])
    Path("model.tflite").write_bytes(serialised(net.returning(tiled)))
    assert "cannot run this model" in cli("init").stdout
    assert cli("check").stdout.endswith("1 model: 1 passed, but 1 CANNOT RUN.\n")
    assert "TILE" in json.loads(cli("check", "--json").stdout)["models"][0]["cannot_run"]
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    result = cli("check", "--markdown", "-")
    assert (result.exit_code, result.stderr.startswith("::warning file=model.tflite")) == (0, True)
    assert "CANNOT RUN\n\n> [!WARNING]\n> `model.tflite`: TFLite Micro cannot run" in result.stdout
