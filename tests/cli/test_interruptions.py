"""Whatever stops a command, the old output stays whole, and the exit status is never the one for "no"."""

import json
import os
import signal
import subprocess
import sys

import pytest
from ortools.sat.python import cp_model

import memplan
from places import MEMPLAN, SAMPLES
from recompute_cases import training_chain

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals, limits and /dev/full")
PIPELINE = SAMPLES / "pipeline.json"
WRITERS = [("plan", "out.json"), ("report", "out.html")]


def with_prelude(prelude, *arguments, cwd):
    code = f"import os, resource, signal\nfrom memplan_cli.main import main\n{prelude}\nmain()"
    return subprocess.run([sys.executable, "-B", "-c", code, *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize(("command", "name"), WRITERS)
def test_a_full_disk(tmp_path, command, name):
    (tmp_path / name).write_text("old")
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    result = with_prelude(limit, command, PIPELINE, "-o", name, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (2, f"Error: {name}: cannot be written: File too large\n")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("number", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_signal_while_writing(tmp_path, number, status):
    (tmp_path / "out.json").write_text("old")
    prelude = "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    prelude += f"os.fsync = lambda _: signal.raise_signal(signal.{number})"
    result = with_prelude(prelude, "plan", PIPELINE, "-o", "out.json", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (status, "")
    assert (tmp_path / "out.json").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 1 or status == -signal.SIGKILL


@pytest.mark.parametrize("arguments", [["--help"], ["plan", PIPELINE, "--show", "registers"]])
def test_standard_output_that_is_closed_or_full(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    closed = subprocess.run([*MEMPLAN, *arguments], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (closed.returncode, closed.stderr) == (141, "")
    with open("/dev/full", "w") as device:  # noqa: PTH123
        full = subprocess.run([*MEMPLAN, *arguments], stdout=device, stderr=subprocess.PIPE, text=True)
    assert (full.returncode, full.stderr) == (2, "Error: the output cannot be written: No space left on device\n")


def test_a_named_pipe_is_written_to_and_not_replaced(cli, tmp_path):
    os.mkfifo(tmp_path / "out.json")
    reader = os.open(tmp_path / "out.json", os.O_RDONLY | os.O_NONBLOCK)
    assert cli("plan", PIPELINE, "-o", tmp_path / "out.json").exit_code == 0
    assert json.loads(os.read(reader, 1 << 16))["summary"]["arena_bytes"] == 14_592
    assert (tmp_path / "out.json").is_fifo()
    os.close(reader)


def test_a_bug_is_not_taken_for_a_no(cli, monkeypatch):
    monkeypatch.delenv("MEMPLAN_TRACEBACK")
    monkeypatch.setattr("memplan.solve.placing.ctrl_registers", None)
    result = cli("plan", PIPELINE)
    assert result.exit_code == 2
    assert "a bug in memplan: TypeError" in result.stderr


@pytest.mark.filterwarnings("ignore:CP-SAT failed")
@pytest.mark.parametrize("answer", [RuntimeError("lost"), cp_model.MODEL_INVALID, cp_model.UNKNOWN])
def test_a_failure_of_cp_sat_costs_only_its_improvement(monkeypatch, answer):
    def fail(solver, *_):
        real(solver, cp_model.CpModel())
        if isinstance(answer, Exception):
            raise answer
        return answer

    graph = memplan.load(SAMPLES / "oneflow/lenet_train.plan.pb.gz")
    best, greedy = (memplan.plan(graph, mode="blocks", effort=effort).summary for effort in (1, 0))
    real = cp_model.CpSolver.solve
    monkeypatch.setattr(cp_model.CpSolver, "solve", fail)
    failed = memplan.plan(graph, mode="blocks", effort=0.05).summary
    assert best.arena_bytes <= failed.arena_bytes <= greedy.arena_bytes
    assert (best.optimal, failed.optimal) == (True, False)


PIPELINED = {
    "execution": "pipelined",
    "registers": [{"id": "r", "bytes": 8, "max_register_num": 4}],
    "tasks": [{"id": "make", "writes": ["r"], "cost": 1}, {"id": "use", "reads": ["r"], "cost": 1}],
}
GAPPED = """id,lower,upper,size,gaps
0,0,5,8,1-2@1:8
1,0,3,4,1-2@1:2
2,2,4,4,3-4@3:3
3,3,6,4,4-5@2:3
4,4,6,8,5-6@3:5
"""


@pytest.mark.filterwarnings("default:CP-SAT failed")
@pytest.mark.parametrize("failure", ["import", "model"])
@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ([SAMPLES / "oneflow/lenet_train.plan.pb.gz", "--mode", "blocks", "--effort", "0.1"], None),
        (["-", "--effort", "0.001"], GAPPED),
        (["-", "--recompute", "--effort", "0.01"], json.dumps(training_chain(4))),
        (["-", "--buffers"], json.dumps(PIPELINED)),
    ],
    ids=["colouring", "packing", "recompute", "buffers"],
)
def test_planning_goes_on_without_or_tools(cli, monkeypatch, failure, arguments, text):
    if failure == "import":
        monkeypatch.setitem(sys.modules, "ortools.sat.python", None)
    else:
        monkeypatch.setattr(cp_model.CpModel, "new_int_var", None)
    result = cli("plan", *arguments, stdin=text)
    assert result.exit_code == 0
    assert "verified safe" in result.stdout
    [warning] = result.stderr.splitlines()
    assert warning.startswith("Warning: CP-SAT failed, so a better plan may exist: ")
