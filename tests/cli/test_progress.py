"""The line of progress on a terminal."""

import os
import subprocess
import sys

import pytest

from places import SAMPLES

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")

# Verification, which every one of these commands reaches, goes on only once the line has said so. So does a pass.
_HELD_UP = """
import sys, time
import memplan.passes.driver.steps, memplan.verifier
from memplan_cli import progress
from memplan_cli.main import main
progress._DELAY, progress._INTERVAL, drawn = 0, 0.001, [""]
draw = progress.ProgressLine._draw
progress.ProgressLine._draw = lambda line, text: (draw(line, text), drawn.append(text))
def held_up(function):
    def call(*arguments):
        count, deadline = len(drawn), time.monotonic() + 30
        while progress.ProgressLine.current and len(drawn) < count + 2 and time.monotonic() < deadline:
            time.sleep(0.001)
        return function(*arguments)
    return call
memplan.verifier.read_uses = held_up(memplan.verifier.read_uses)
memplan.passes.driver.steps._try_pass = held_up(memplan.passes.driver.steps._try_pass)
main()
"""
STEP = (SAMPLES / "training_step.json", "--dim", "batch=4")


def on_terminal(*arguments):
    screen, terminal = os.openpty()
    command = [sys.executable, "-c", _HELD_UP, *arguments]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=os.environ | {"NO_COLOR": "1"}):
        os.close(terminal)
        text = b""
        while True:
            try:
                text += (chunk := os.read(screen, 1 << 16))
            except OSError:  # Linux, once the other end is closed
                break
            if not chunk:
                break
    os.close(screen)
    return text.decode().replace("\r\n", "\n")


def left_on_screen(text):
    lines = []
    for line in text.split("\n"):
        shown = ""
        for stroke in line.split("\r"):
            shown = stroke + shown[len(stroke) :]
        lines.append(shown.rstrip())
    return "\n".join(lines)


@pytest.mark.parametrize(
    "arguments",
    [
        ("plan", *STEP),
        ("verify", SAMPLES / "oneflow" / "tiny_mlp_infer.plan.pb.gz"),
        ("check", *STEP, "--capacity", "1GiB"),
        ("graph", *STEP, "--grain", "coarse"),
        ("pipeline", *STEP, "--microbatches", "2", "--stages", "2"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_slow_command_says_what_it_does_and_leaves_no_trace(cli, arguments):
    text, piped = on_terminal(*arguments), cli(*arguments)
    assert "verifying\r" in text.replace(" ", "")
    assert left_on_screen(text) == piped.output
    assert "\r" not in piped.output


def test_the_line_names_the_pass_or_the_value_that_is_being_tried():
    assert "s trying batch=2, verifying" in on_terminal("fit", STEP[0], "--largest", "batch", "--capacity", "1M")
    assert "s trying --reorder" in on_terminal("plan", *STEP, "--reorder")


def test_quiet_draws_no_line():
    assert on_terminal("plan", *STEP, "--quiet") == ""


def test_the_settings_of_the_process_do_not_reach_a_program_that_it_starts():
    code = """
import os, memplan_cli.main, memplan_cli.__main__
memplan_cli.main.main = lambda prog_name: exit(3 if "OPENBLAS_NUM_THREADS" in os.environ else print("kept") or 0)
memplan_cli.__main__.run()
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OPENBLAS", "PYTHONUNB"))}
    assert (
        subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True).stdout
        == b"kept\n"
    )
