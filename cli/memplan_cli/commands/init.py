"""`memplan init`."""

from typing import Any

import click

from memplan_cli.command import Command, Heading
from memplan_cli.options import PATH, as_is_option, fitting_options, option, quiet_option


@click.command(cls=Command, short_help="Set up `memplan check`, or add models to it.")
@click.argument("paths", type=PATH, metavar="[MODEL]...", nargs=-1)
@option(
    Heading.PROJECT,
    "--config",
    type=PATH,
    metavar="FILE",
    help="Write this file, or add to it. It may be a pyproject.toml.  [default: the configuration in this folder, or "
    "else a new memplan.toml]",
)
@fitting_options
@as_is_option
@quiet_option
def init(paths: tuple[str, ...], config: str | None, as_is: bool, **options: Any) -> None:
    """List each MODEL, or every model under this folder, in memplan.toml, and write a baseline for it.

    A baseline is a file that records what a model needs today. Where it can, memplan lists a pattern such as
    models/*.tflite, so that a model which you add there later is checked too. If there is a configuration already, the
    new models are added to it, and its comments and its other baselines stay as they are.

    Each --dim is recorded for the models that have that dimension, and the other options are recorded for all of them.
    A model is judged as `memplan plan -o` would write it, so give --as-is if you ship the files as they are.

    \b
    Examples:
      memplan init
      memplan init --target cortex-m4 --capacity 256K
      memplan init model.onnx --dim batch=1 --config pyproject.toml
    """
    from memplan.api.gate import start_project
    from memplan.util.errors import log_text
    from memplan_cli.output import echo, say, say_if_quiet
    from memplan_viz.text.gate import failure_lines, problem_lines, warning_lines
    from memplan_viz.text.starting import setup_output

    options["as_is"] = as_is or None
    setup = start_project(paths, config, {name: value for name, value in options.items() if value not in (None, {})})
    results = setup.checked.models
    for line in problem_lines(setup.checked):
        echo(log_text(line), err=True)
    say(*setup_output(setup))
    say_if_quiet(failure_lines(results), warning_lines(results))
    raise SystemExit(setup.checked.exit_status)
