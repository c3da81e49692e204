"""`memplan oneflow`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from memplan_cli.exits import UnusableInput
from memplan_cli.options import PATH, declared_option


@click.command(
    short_help="Run a OneFlow script on the CPU with memplan's Plans.",
    context_settings={"allow_interspersed_args": False},
)
@declared_option("mode")
@declared_option("reorder")
@declared_option("inplace")
@declared_option("effort")
@click.option("--save", type=PATH, metavar="FOLDER", help="Also write each graph's Plan there, before and after.")
@click.argument("python", type=PATH)
@click.argument("arguments", type=PATH, nargs=-1, required=True, metavar="SCRIPT [ARGUMENTS]...")
def oneflow(python: str, arguments: tuple[str, ...], save: str | None, **options: Any) -> None:
    """Run SCRIPT, unchanged, under PYTHON, which has OneFlow 0.9.0. Each nn.Graph gets a Plan that shares memory.

    Everything after PYTHON is passed to it. The bytes before and after go to standard error. The exit status is the
    script's own, or 2 if OneFlow has another version, a Plan cannot be planned, or the script compiles no graph.

    \b
    Examples:
      memplan oneflow oneflow-env/bin/python train.py
      memplan oneflow --reorder --save plans oneflow-env/bin/python train.py
    """
    from memplan.model.options import check_options
    from memplan_cli.oneflow_hook.launching import run_with_hook
    from memplan_cli.oneflow_hook.version import require_supported_oneflow

    edit = partial(_replan, check_options(options), None if save is None else Path(save))
    require_supported_oneflow(python)
    status, plans = run_with_hook([python, *arguments], edit)
    if status:
        raise SystemExit(status)
    if not plans:
        raise UnusableInput("the script ran to its end but compiled no nn.Graph, so memplan has changed nothing")


def _replan(options: dict[str, Any], folder: Path | None, data: bytes) -> bytes:
    from memplan.api.oneflow import replan_for_cpu
    from memplan.util.errors import printable
    from memplan_viz.text.oneflow import replacement_lines

    plan, written = replan_for_cpu(data, options, folder)
    for line in replacement_lines(plan):
        click.echo(f"memplan: {printable(line)}", err=True)
    return written
