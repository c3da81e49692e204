import gzip
import json
import os
import signal
import subprocess
import sys

import pytest

from generators import tiling
from places import MEMPLAN, SAMPLES
from random_graphs import random_graph

PIPELINE = SAMPLES / "pipeline.json"


@pytest.mark.parametrize(
    "arguments",
    [
        ["random.json"],
        ["random.json", "--mode", "blocks"],
        [SAMPLES / "oneflow/lenet_train.plan.pb.gz", "--mode=blocks"],
    ],
)
def test_the_same_bytes_in_every_process(tmp_path, arguments):
    (tmp_path / "random.json").write_text(json.dumps(random_graph(3, "pipelined", tasks=600)))
    suffix = "json" if arguments[0] == "random.json" else "pb.gz"
    for run in "13":
        command = [*MEMPLAN, "plan", *arguments, "--effort", "0.05", "--threads", run, "-o", f"{run}.{suffix}"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": run}, check=True, capture_output=True)
    assert (tmp_path / f"1.{suffix}").read_bytes() == (tmp_path / f"3.{suffix}").read_bytes()


def test_help_imports_nothing_heavy():
    code = "import sys, memplan_cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not {"numpy", "ortools", "rich", "google", "memplan"}.intersection(loaded)


def test_input_is_known_by_its_content(cli, tmp_path):
    (tmp_path / "ünits 1.csv").write_bytes(gzip.compress(PIPELINE.read_bytes()))
    assert cli("plan", tmp_path / "ünits 1.csv", "--json").stdout == cli("plan", PIPELINE, "--json").stdout


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git-LFS"),
        (b"\x89PNG\x00\x01", "format is not known"),
        (gzip.compress(b"{}" * 500, mtime=0)[:-9], "cut off"),
    ],
)
def test_files_that_are_no_input(cli, data, cause):
    result = cli("plan", "-", stdin=data)
    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["plan", "absent.json"], "absent.json: cannot be read"),
        (["plan", "."], "cannot be read"),
        (["plan", PIPELINE, "-o", "plan.xml"], "suffix"),
        (["plan", PIPELINE, "-o", "plan.pb"], "written back"),
        (["plan", PIPELINE, "-o", "absent/plan.json"], "does not exist"),
        (["plan", PIPELINE, "--capacity", "12 parsecs"], "not a size"),
        (["plan", PIPELINE, "--dim", "batch"], "NAME=N"),
        (["plan", PIPELINE, "--dim", "batch=2"], "no shape has a dimension named 'batch'"),
        (["plan", PIPELINE, "--effort", "nan"], "effort"),
        (["plan", PIPELINE, "--align", "0"], "align"),
        (["verify", PIPELINE], "holds no memory plan yet"),
    ],
)
def test_unusable_calls(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_input_is_never_overwritten(cli, tmp_path):
    (tmp_path / "graph.json").write_bytes(PIPELINE.read_bytes())
    os.link(tmp_path / "graph.json", tmp_path / "link.json")
    for name in ("graph.json", "link.json"):
        assert cli("plan", tmp_path / "graph.json", "-o", tmp_path / name).exit_code == 2
    assert (tmp_path / "graph.json").read_bytes() == PIPELINE.read_bytes()


@pytest.mark.parametrize(("size", "code"), [("14.25KiB", 0), ("default=14592", 0), ("14.591 kB", 1)])
def test_capacity(cli, tmp_path, size, code):
    assert cli("plan", PIPELINE, "--capacity", size, "-o", tmp_path / "plan.json").exit_code == code
    result = cli("verify", tmp_path / "plan.json", "--capacity", size, "--json")
    assert (result.exit_code, json.loads(result.stdout)["safe"]) == (code, True)


def test_names_stay_text(cli, tmp_path):
    name = "[bold]\x1b[2J\n漢\ud800"
    graph = {"registers": [{"id": name, "bytes": 4, "memory": name}], "tasks": [{"id": name, "writes": [name]}]}
    arguments = ["--show", "registers", "--show", "chains", "--capacity", "1", "-o", tmp_path / "plan.json"]
    result = cli("plan", "-", *arguments, stdin=json.dumps(graph))
    assert "[bold]\\x1b[2J\\n漢" in result.output
    assert "\x1b" not in result.output
    assert json.loads((tmp_path / "plan.json").read_text())["registers"][0]["id"] == name


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("mode", ["offsets", "blocks"])
def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_best_plan(tmp_path, mode):
    rows = zip(*tiling(2000, 0)[1:], strict=True)
    (tmp_path / "in.csv").write_text(
        "id,lower,upper,size\n" + "".join(f"{i},{a},{b},{c}\n" for i, (a, b, c) in enumerate(rows))
    )
    screen, terminal = os.openpty()
    command = [*MEMPLAN, "plan", "in.csv", "--effort", "20", "--mode", mode, "--json", "-o", "out.csv"]
    environment = os.environ | {"TERM": "xterm", "TTY_INTERACTIVE": "1"}
    process = subprocess.Popen(
        command,
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    shown = b""
    while b"gap" not in shown:
        shown += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    assert json.loads(process.communicate()[0])["cut_short"]
    assert process.returncode == 0
    assert (tmp_path / "out.csv").exists()
    os.close(screen)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train.py"], "name the Python that has OneFlow, and then the script"),
        ([SAMPLES, "train.py"], "this is a folder; name the Python in it"),
        (["--save", PIPELINE, "python", "train.py"], "the Plans need a folder"),
    ],
)
def test_oneflow_refuses_a_wrong_call_before_it_starts_the_script(cli, arguments, cause):
    result = cli("oneflow", *arguments)
    assert result.exit_code == 2 and cause in " ".join(result.stderr.split())
