"""Standard output for results, and standard error for progress."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.status import Status
from rich.table import Table

from memplan.api.saving import write_document
from memplan.util.errors import printable
from memplan.util.units import format_size
from memplan_viz.text.escaping import json_text

_UNLIMITED_WIDTH = 10_000


def say(*parts: str | Table) -> None:
    for part in parts:
        if isinstance(part, str):
            _write(printable(part))
        else:
            _show(part)


def say_json(entry: object) -> None:
    click.echo(json_text(entry))


def _show(table: Table) -> None:
    console = _console(width=_UNLIMITED_WIDTH)  # a wrapped or shortened figure would be a wrong one
    with console.capture() as captured:
        console.print(table)
    _write("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _console(width: int | None = None, stderr: bool = False) -> Console:
    """Under NO_COLOR, rich by itself would still use bold."""
    return Console(width=width, stderr=stderr, color_system=None if os.environ.get("NO_COLOR") else "auto")


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, errors="backslashreplace").decode(encoding))


@contextmanager
def progress_line() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    with _console(stderr=True).status("planning") as status:
        yield partial(_update, status)


def _update(status: Status, best: int, floor: int) -> None:
    gap = (best - floor) / max(floor, 1)
    status.update(f"best {format_size(best)}, floor {format_size(floor)}, gap {gap:.2%} (Ctrl-C keeps the best)")


class Documents:
    """Results that are asked for in a file, or on standard output in place of the table."""

    def __init__(self, as_json: bool, **paths: str | None) -> None:
        self._paths = {kind: path for kind, path in paths.items() if path is not None}
        self._as_json = as_json
        printed = as_json + list(self._paths.values()).count("-")
        if printed > 1:
            raise click.UsageError("only one format can go to standard output")
        self.takes_stdout = printed > 0

    @property
    def files(self) -> list[str]:
        return [path for path in self._paths.values() if path != "-"]

    def write(self, entry: Callable[[], Any], **texts: Callable[[], str]) -> None:
        if self._as_json:
            say_json(entry())
        for kind, path in self._paths.items():
            data = texts[kind]().encode()
            if path == "-":
                click.echo(data, nl=False)
            else:
                write_document(Path(path), data)
