"""`memplan oneflow` and its hook, against a stand-in. tests/frameworks/test_oneflow_runs.py has the real OneFlow."""

import os
import signal
import subprocess
import sys

import pytest

import memplan
from oneflow_edits import ONEFLOW, block_bytes, content
from oneflow_stand_in import make_stand_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the hook is built only on Linux")
PLAN = ONEFLOW / "tiny_mlp_infer_cpu.plan.pb.gz"


@pytest.fixture
def started(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return tmp_path / "started.pb"


def test_the_program_starts_our_plan_and_both_are_saved(cli, tmp_path, started):
    result = cli("oneflow", "--mode", "blocks", "--save", tmp_path / "plans", *make_stand_in(tmp_path, PLAN))
    assert (result.exit_code, result.stdout) == (0, "")
    ours, theirs = sorted((tmp_path / "plans").iterdir())
    assert (content(ours), content(theirs)) == (content(started), content(PLAN))
    assert f"now needs {block_bytes(ours):,} B. It needed {block_bytes(theirs):,} B " in result.stderr
    assert memplan.verify(started) == []
    assert block_bytes(started) < block_bytes(PLAN)


def test_child_processes_get_the_hook_and_the_script_keeps_its_flags_and_status(cli, tmp_path, started, capfd):
    child = make_stand_in(tmp_path, PLAN)
    script = f"import subprocess, sys; subprocess.run({child}); subprocess.run({child}); print(sys.argv[1:]); exit(7)"
    result = cli("oneflow", sys.executable, "-c", script, "--mode", "a b", "--help")
    assert (result.exit_code, result.stderr.count("verified safe")) == (7, 2)
    assert capfd.readouterr().out == "['--mode', 'a b', '--help']\n"


@pytest.mark.parametrize("version", ["1.0.0", "0.8.0", "0.9.1.dev20230301+cpu"])
def test_another_version_is_refused_before_the_script_runs(cli, tmp_path, started, version):
    result = cli("oneflow", *make_stand_in(tmp_path, PLAN, version=version))
    assert (result.exit_code, started.exists()) == (2, False)
    assert f"has OneFlow '{version}'" in result.stderr.replace('"', "'")


def test_the_hook_refuses_another_build_under_the_same_version(cli, tmp_path, started, capfd):
    assert cli("oneflow", *make_stand_in(tmp_path, PLAN, commit="1234567")).exit_code == 2
    assert "not the released 0.9.0" in capfd.readouterr().err
    assert not started.exists()


def test_a_plan_that_cannot_be_planned_stops_the_program(cli, tmp_path, started):
    result = cli("oneflow", *make_stand_in(tmp_path, ONEFLOW / "tiny_mlp_infer.plan.pb.gz"))
    assert (result.exit_code, started.exists()) == (2, False)
    assert "runs on a device" in result.stderr


def test_a_script_with_no_graph_is_no_success(cli, tmp_path, started):
    make_stand_in(tmp_path, PLAN)
    result = cli("oneflow", sys.executable, "-c", "pass")
    assert result.exit_code == 2
    assert "compiled no nn.Graph" in result.stderr


@pytest.mark.parametrize(
    ("python", "message"),
    [
        (sys.executable, "has no OneFlow"),
        ("train.py", "and then the script"),
        ("no-such-python", "cannot be run"),
        ("true", "is no Python"),
    ],
)
def test_the_first_argument_must_be_a_python_with_oneflow(cli, python, message):
    result = cli("oneflow", python, "train.py")
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_request_to_stop_reaches_the_script(tmp_path, started):
    make_stand_in(tmp_path, PLAN)
    script = "import signal, time; signal.signal(15, lambda *_: exit(9)); print(flush=True); time.sleep(60)"
    command = [sys.executable, "-m", "memplan_cli", "oneflow", sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        os.kill(program.pid, signal.SIGTERM)
        assert program.wait(30) == 9
