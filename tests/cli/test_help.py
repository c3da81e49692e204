"""The help is grouped, and the manual shows it as it is."""

import re

import click
import pytest

from command_reference import PAGE, page_text
from memplan_cli.main import main


def test_the_command_reference_is_up_to_date():
    is_current = PAGE.read_text(encoding="utf-8") == page_text()
    assert is_current, "docs/reference/commands.md is stale; run `python tests/support/command_reference.py`"


@pytest.mark.parametrize("name", main.list_commands(click.Context(main)))
def test_each_option_stands_once_in_a_short_group_and_has_a_sentence(cli, name):
    command = main.get_command(click.Context(main), name)
    options = [one for one in command.params if isinstance(one, click.Option)]
    sections = re.findall(r"^(\S.*):\n((?:  .*\n)+)", cli(name, "--help").stdout, re.MULTILINE)
    groups = {heading: re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE) for heading, text in sections}
    assert groups.pop("Other options") == ["--help"]
    assert sorted(flag for flags in groups.values() for flag in flags) == sorted(one.opts[-1] for one in options)
    assert max(map(len, groups.values())) <= 8
    assert [one.name for one in options if not re.fullmatch(r"[A-Z].*\.(  \[default: .*])?", one.help)] == []
