"""`memplan oneflow`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from memplan_cli.command import Command, Heading, is_quiet
from memplan_cli.exits import UnusableInput
from memplan_cli.options import PATH, declared_option, option, quiet_option


def _refuse_script(context: click.Context, parameter: click.Parameter, python: str) -> str:
    """Or click would say that the script is missing, when it is the Python."""
    if python.endswith(".py"):
        raise UnusableInput(f"{python}: name the Python that has OneFlow, and then the script")
    return python


@click.command(
    cls=Command,
    short_help="Run a OneFlow script on the CPU with memplan's Plans.",
    context_settings={"allow_interspersed_args": False},
)
@declared_option("mode")
@declared_option("inplace")
@declared_option("reorder")
@declared_option("effort")
@option(
    Heading.OUTPUT,
    "--save",
    type=PATH,
    metavar="FOLDER",
    help="Also write each graph's Plan into this folder, as OneFlow made it and as memplan changed it.",
)
@quiet_option
@click.argument("python", type=PATH, callback=_refuse_script)
@click.argument("arguments", type=PATH, nargs=-1, required=True, metavar="SCRIPT [ARGUMENTS]...")
def oneflow(python: str, arguments: tuple[str, ...], save: str | None, **options: Any) -> None:
    """Run SCRIPT unchanged, and give each nn.Graph that it compiles a Plan in which regsts share memory.

    PYTHON is an interpreter that has OneFlow 0.9.0, and everything after it is passed to it. The bytes before and
    after go to standard error. The exit status is the script's own. It is 2 if OneFlow has another version, a Plan
    cannot be planned, or the script compiles no graph.

    \b
    Examples:
      memplan oneflow oneflow-env/bin/python train.py
      memplan oneflow --reorder --save plans oneflow-env/bin/python train.py
    """
    from memplan.model.options import check_options
    from memplan_cli.oneflow_hook.launching import run_with_hook
    from memplan_cli.oneflow_hook.version import require_supported_oneflow

    if save is not None and Path(save).is_file():
        raise UnusableInput(f"--save: {save} is a file, and the Plans need a folder")
    edit = partial(_replan, check_options(options), None if save is None else Path(save), is_quiet())
    require_supported_oneflow(python)
    status, plans = run_with_hook([python, *arguments], edit)
    if status:
        raise SystemExit(status)
    if not plans:
        raise UnusableInput("the script ran to its end but compiled no nn.Graph, so memplan has changed nothing")


def _replan(options: dict[str, Any], folder: Path | None, quiet: bool, data: bytes) -> bytes:
    from memplan.api.oneflow import replan_for_cpu
    from memplan.util.errors import printable
    from memplan_viz.text.oneflow import replacement_lines
    from memplan_viz.text.quiet import safety_warnings

    plan, written = replan_for_cpu(data, options, folder)
    for line in safety_warnings(plan) if quiet else replacement_lines(plan):
        click.echo(f"memplan: {printable(line)}", err=True)
    return written
