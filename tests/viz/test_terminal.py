"""Help, completion and colour."""

import os
import re
import subprocess

import click
import pytest
from click.testing import CliRunner

from memplan_cli.main import main
from places import MEMPLAN, SAMPLES

COMMANDS = main.list_commands(click.Context(main))


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example_with_real_options(cli, command):
    text = cli(command, "--help").stdout
    examples = re.findall(rf"^ +memplan {command}\b.*", text, re.MULTILINE)
    assert examples
    options = text[text.index(examples[-1]) + len(examples[-1]) :]
    assert all(flag in options for flag in re.findall(r" (--?[a-z][\w-]*)", " ".join(examples)))


def completions(words):
    asked = {"_MEMPLAN_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    return CliRunner().invoke(main, prog_name="memplan", env=asked).stdout.split()


def test_a_shell_completes_commands_options_and_choices():
    assert completions("memplan ve") == ["plain,verify"]
    assert completions("memplan fit --ove") == ["plain,--overlap"]
    assert completions("memplan plan --mode b") == ["plain,blocks"]
    assert completions("memplan plan x -o ou") == ["file,ou"]


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "targets"])
def test_a_shell_completes_the_input_as_a_file(command):
    assert completions(f"memplan {command} sam") == ["file,sam"]


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_no_color_leaves_a_terminal_plain():
    def shown(**variables):
        screen, terminal = os.openpty()
        environment = {"TERM": "xterm", "PYTHONPATH": os.environ.get("PYTHONPATH", ""), **variables}
        command = [*MEMPLAN, "plan", SAMPLES / "pipeline.json", "--show", "details"]
        subprocess.run(command, env=environment, stdout=terminal, stderr=terminal)
        text = os.read(screen, 1 << 16)
        os.close(terminal)
        os.close(screen)
        assert b"arena bytes" in text
        return re.findall(rb"\x1b\[[\d;]*m", text)

    assert shown()
    assert not shown(NO_COLOR="1")
