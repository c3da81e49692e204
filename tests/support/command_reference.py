"""Makes docs/reference/commands.md from the program's own help. Run this file after changing any help text."""

import click

from memplan_cli.main import main
from places import ROOT

PAGE = ROOT / "docs/reference/commands.md"
_WIDTH = 100
_INTRODUCTION = """\
# Commands

<!-- Made by tests/support/command_reference.py. Change the help in cli/, and run that script again. -->

This page shows what `memplan --help` and each `memplan COMMAND --help` print.
The [glossary](../glossary.md) defines the terms.

Wherever an option takes a `SIZE`, you may write it in any of these ways:

| Written | Bytes |
|---|---|
| `65536`, `0x10000` | A whole number, in decimal or hexadecimal. A leading 0 does not make it octal |
| `64K`, `1M`, `2G` | Multiples of 1024, as in a linker script. `64K` is 65,536 |
| `64KiB`, `1.5MiB`, `2GiB` | The same multiples of 1024 |
| `64KB`, `1.5MB`, `2GB` | Multiples of 1000. `64KB` is 64,000 |
"""


def page_text():
    top = click.Context(main, info_name="memplan", terminal_width=_WIDTH, **main.context_settings)
    commands = (click.Context(main.get_command(top, name), top, name) for name in main.list_commands(top))
    sections = (f"\n## {one.command_path}\n\n```text\n{one.get_help()}\n```\n" for one in (top, *commands))
    return _INTRODUCTION + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page_text(), encoding="utf-8")
