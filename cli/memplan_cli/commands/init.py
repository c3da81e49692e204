"""`memplan init`."""

from typing import Any

import click

from memplan_cli.options import PATH, fitting_options


@click.command(short_help="Write a memplan.toml and baselines for `memplan check`.")
@click.argument("paths", type=PATH, metavar="[MODEL]...", nargs=-1)
@fitting_options
def init(paths: tuple[str, ...], **options: Any) -> None:
    """Write memplan.toml and a baseline for each MODEL, or for every model found under this folder.

    Each --dim goes to the models that have that dimension; the other options go to all.

    \b
    Examples:
      memplan init
      memplan init model.onnx --dim batch=1 --capacity 256KiB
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
