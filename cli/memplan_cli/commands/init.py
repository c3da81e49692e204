"""`memplan init`."""

from typing import Any

import click

from memplan_cli.command import Command
from memplan_cli.options import PATH, fitting_options, quiet_option


@click.command(cls=Command, short_help="Set up `memplan check`, or add models to it.")
@click.argument("paths", type=PATH, metavar="[MODEL]...", nargs=-1)
@fitting_options
@quiet_option
def init(paths: tuple[str, ...], **options: Any) -> None:
    """Write memplan.toml, and a baseline for each MODEL, or for every model that is found under this folder.

    A baseline is a file that records what a model needs today. Each --dim is recorded for the models that have that
    dimension, and the other options are recorded for all of them.

    \b
    Examples:
      memplan init
      memplan init model.onnx --dim batch=1 --capacity 256K
    """
    from memplan.api.gate import BASELINES, FILE_NAME, start_project
    from memplan.util.errors import log_text
    from memplan_cli.output import say
    from memplan_viz.text.diff import terminal_table
    from memplan_viz.text.gate import overview

    checked = start_project(paths, {name: value for name, value in options.items() if value not in (None, {})})
    say(terminal_table(overview(checked.models)), "", *(log_text(f"- {warning}") for warning in checked.warnings))
    for result in checked.models:
        say(*(log_text(f"- {result.label}: {line}") for line in (*filter(None, [result.error]), *result.failures)))
    if checked.passed:
        say(f"Wrote {FILE_NAME} and {BASELINES}/. Commit both, and run `memplan check` in CI.")
    else:
        say(f"{FILE_NAME} was not written.")
    raise SystemExit(checked.exit_status)
