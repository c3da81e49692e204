"""What can be tried here of other systems: a locale that is not UTF-8, and the want of what only POSIX has."""

import errno
import json
import ntpath
import os
import platform
import subprocess
import sys

import pytest

from memplan_cli import exits
from places import SAMPLES

SCRIPT = """
import os, signal, sys
import numpy, click, rich.console, subprocess, concurrent.futures.thread  # these ask which system they are on
for name in ("fork", "sched_getaffinity", "sysconf", "wait4", "getuid", "mkfifo"):
    vars(os).pop(name, None)
for name in ("alarm", "SIGALRM", "SIGPIPE", "SIGKILL"):
    vars(signal).pop(name, None)
from memplan_cli.main import main
for line in sys.argv[1:]:
    assert not main(line.split(), standalone_mode=False)
"""
COMMANDS = [
    "plan graph.json --show registers -o plan.json",
    "plan graph.json -o plan.csv",
    "plan graph.json -o plan.h",
    "verify plan.csv",
    "explain plan.json",
    "report plan.json -o report.html",
    "run plan.json --device cpu",
    "diff plan.json graph.json --markdown diff.md",
    "graph graph.json -o graph.dot",
    "init graph.json",
    "check --junit check.xml",
]


def test_the_commands_need_neither_utf_8_nor_posix(tmp_path):
    graph = {"registers": [{"id": "größe→", "bytes": 8}], "tasks": [{"id": "計算", "writes": ["größe→"]}]}
    (tmp_path / "graph.json").write_bytes(json.dumps(graph, ensure_ascii=False).encode())
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-X", "warn_default_encoding", "-c", SCRIPT, *COMMANDS]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert all("größe→".encode() in (tmp_path / name).read_bytes() for name in ("plan.csv", "report.html"))


def test_a_model_on_another_drive_is_refused(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os.path, "relpath", lambda path, start: ntpath.relpath(path, "C:/project"))
    result = cli("init", "D:/model.onnx")
    assert (result.exit_code, result.stderr) == (
        2,
        "Error: D:/model.onnx: a project can name only files on its own drive\n",
    )


def test_the_real_interpreter_is_refused_without_fork(cli, monkeypatch):
    monkeypatch.delattr(os, "fork", raising=False)
    model = SAMPLES / "tflite/branch_and_loop.tflite"
    result = cli("verify", model, "--against", model)
    assert result.exit_code == 2
    assert "needs Linux or macOS" in result.stderr


@pytest.mark.parametrize(("system", "ending"), [("Windows", SystemExit), ("Linux", OSError)])
def test_a_closed_pipe_is_an_invalid_argument_only_on_windows(monkeypatch, system, ending):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(exits, "_drop_output", lambda: None)
    with pytest.raises(ending), exits.translate_exceptions():
        raise OSError(errno.EINVAL, "Invalid argument")
