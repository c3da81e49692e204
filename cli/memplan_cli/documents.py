"""Results that are asked for in a file, or on standard output in place of the table."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from memplan.errors import OutputError
from memplan.formats.config import Config
from memplan.formats.files import make_folder, write_whole
from memplan.gate.protection import is_same_file, refuse_output
from memplan_viz.escaping import json_text


class Documents:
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

    def refuse_overwriting(self, inputs: Sequence[str | Path], config: Config | None = None) -> None:
        for index, path in enumerate(self.files):
            if any(is_same_file(path, other) for other in self.files[:index]):
                raise OutputError(f"{path}: another output goes there too; name another file")
            refuse_output(path, inputs, config)

    def write(self, entry: Callable[[], Any], **texts: Callable[[], str]) -> None:
        if self._as_json:
            click.echo(json_text(entry()))
        for kind, path in self._paths.items():
            data = texts[kind]().encode()
            if path == "-":
                click.echo(data, nl=False)
            else:
                make_folder(Path(path).parent)
                write_whole(Path(path), data)
