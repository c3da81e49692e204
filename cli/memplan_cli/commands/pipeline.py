"""`memplan pipeline`."""

from collections.abc import Sequence
from typing import Any

import click

from memplan.model.registry import SCHEDULES
from memplan_cli.command import Command, Heading, is_quiet
from memplan_cli.exits import exit_unless
from memplan_cli.options import (
    PATH,
    all_option,
    capacity_option_for,
    declared_option,
    dim_option,
    json_option,
    option,
    output_option,
    packing_options,
    quiet_option,
    split_at_option,
)

_NO_STAGES = (
    "Hint: the input is not divided into stages, so all of it was planned for one device. "
    "To cut it into a pipeline, give the number of devices, as in --stages 4."
)
_DATA_PARALLEL = (
    "Hint: the input is data-parallel, so its devices count as one stage, and the figures are their sum. "
    "To cut it into a pipeline, give the single-device program, with --stages."
)


def _schedules(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> list[str]:
    choice = click.Choice(SCHEDULES, case_sensitive=False)
    names = (choice.convert(name, parameter, context) for value in values for name in value.split(","))
    return list(dict.fromkeys(names)) or [SCHEDULES[0]]


@click.command(cls=Command, short_help="Plan the memory of each stage in pipeline training.")
@click.argument("path", metavar="INPUT", type=PATH)
@option(
    Heading.TRAINING,
    "--stages",
    metavar="N",
    type=click.IntRange(1),
    help="Cut the model into N stages, one for each device.  [default: the stages that the file names]",
)
@split_at_option
@option(
    Heading.TRAINING,
    "--microbatches",
    metavar="M",
    type=click.IntRange(1),
    required=True,
    help="Run M micro-batches in each training step.",
)
@option(
    Heading.TRAINING,
    "--schedule",
    "schedules",
    metavar="|".join(SCHEDULES),
    multiple=True,
    callback=_schedules,
    help="Run the micro-batches in the order of this schedule. 1f1b alternates one forward and one backward pass, "
    "gpipe runs all forward passes first, interleaved gives each device several parts of the model, and zb-h1 (zero "
    "bubble) is 1f1b with the weights' gradients put off to idle time. To compare several, separate them with commas.  "
    "[default: 1f1b]",
)
@option(
    Heading.TRAINING,
    "--chunks",
    metavar="V",
    type=click.IntRange(1),
    help="Under the interleaved schedule, give each device V separate parts of the model.  [default: 2]",
)
@capacity_option_for("each stage", "To limit only one stage, name it, as in stage:0=2G.")
@output_option("Write the plan of the whole step to OUT (.json), or draw its schedule there (.svg).")
@all_option
@dim_option
@packing_options
@declared_option("recompute")
@json_option
@quiet_option
def pipeline(path: str, schedules: list[str], output: str | None, as_json: bool, **options: Any) -> None:
    """Say how much memory each stage of pipeline training needs, and how long it is idle.

    INPUT is the training program for one micro-batch. memplan repeats it for each micro-batch in the order of the
    schedule, and plans the whole step. With --capacity the exit status is 1 if no schedule fits.

    \b
    Examples:
      memplan pipeline train.json --stages 4 --microbatches 16 --schedule 1f1b,gpipe
      memplan pipeline train.json --stages 4 --microbatches 16 --capacity 40G --recompute
      memplan pipeline train.json --split-at layers.2,layers.4,layers.6 --microbatches 16
      memplan pipeline train.json --stages 4 --microbatches 8 -o schedule.svg
    """
    from memplan.api.saving import refuse_outputs
    from memplan.api.training import plan_schedules
    from memplan.util.errors import display_name
    from memplan_cli.output import echo, say, say_if_quiet, say_json
    from memplan_viz.text.pipeline import excess_text, pipeline_entry, pipeline_output
    from memplan_viz.text.quiet import safety_warnings

    if output is not None and len(schedules) > 1:
        raise click.UsageError("-o writes a single plan, so give --schedule only one name")
    if options["chunks"] is not None and "interleaved" not in schedules:
        raise click.UsageError("--chunks applies only to --schedule interleaved")
    refuse_outputs([] if output is None else [output], [path])
    results = plan_schedules(path, schedules, output, **options)
    if as_json:
        entries = list(map(pipeline_entry, results))
        say_json(entries[0] if len(entries) == 1 else {"schedules": entries})
    else:
        say(*pipeline_output(display_name(path), results, output))
    if options["stages"] is None and len(results[0].stages) == 1 and not is_quiet():
        echo(_DATA_PARALLEL if results[0]._is_placed else _NO_STAGES, err=True)
    fits = any(result.fits for result in results)
    warnings = dict.fromkeys(line for result in results for line in safety_warnings(result.plan))
    say_if_quiet(() if fits else map(excess_text, results), warnings)
    exit_unless(fits)
