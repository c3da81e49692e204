"""Standard output for results, and standard error for progress."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

from memplan.api.saving import write_document
from memplan.util.errors import log_text, printable
from memplan_cli.command import is_quiet
from memplan_cli.progress import ProgressLine
from memplan_viz.text.terminal import Table, table_lines


def echo(message: str | bytes, *, err: bool = False, nl: bool = True) -> None:
    """All output goes through here, so that it never meets the line of progress."""
    with ProgressLine.current.erased() if ProgressLine.current else nullcontext():
        click.echo(message, err=err, nl=nl)


def say(*parts: str | Table) -> None:
    """The summary, which --quiet leaves out."""
    for part in () if is_quiet() else parts:
        if isinstance(part, str):
            _write(printable(part))
        else:
            _show(part)


def say_if_quiet(reasons: Iterable[str], warnings: Iterable[str]) -> None:
    """What --quiet keeps of the summary: the warnings that bear on safety, and the reasons for an answer of "no"."""
    if is_quiet():
        for line in (*(f"Warning: {warning}" for warning in warnings), *reasons):
            echo(log_text(line), err=True)


def say_json(entry: object) -> None:
    from memplan_viz.text.escaping import json_text

    echo(json_text(entry))


def _show(table: Table) -> None:
    header, *rows = table_lines(table)
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    _write("\n".join([header if is_plain else click.style(header, bold=True), *rows]))


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    echo(text.encode(encoding, errors="backslashreplace").decode(encoding))


@contextmanager
def progress_line() -> Iterator[Callable[[int, int], None] | None]:
    """The `progress` option that adds a search's figures to the line."""
    yield ProgressLine.current.report_search if ProgressLine.current else None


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
                echo(data, nl=False)
            else:
                write_document(Path(path), data)
