"""`memplan pipeline`."""

from collections.abc import Sequence
from typing import Any

import click

from memplan.model.registry import SCHEDULES
from memplan_cli.exits import exit_unless
from memplan_cli.options import (
    PATH,
    all_option,
    capacity_option,
    declared_option,
    dim_option,
    json_option,
    packing_options,
)


def _schedules(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> list[str]:
    choice = click.Choice(SCHEDULES, case_sensitive=False)
    names = (choice.convert(name, parameter, context) for value in values for name in value.split(","))
    return list(dict.fromkeys(names)) or [SCHEDULES[0]]


@click.command(short_help="Plan each stage of a training step under a pipeline schedule.")
@click.argument("path", metavar="INPUT", type=PATH)
@click.option("--microbatches", metavar="M", type=click.IntRange(1), required=True, help="Micro-batches in a step.")
@click.option(
    "--schedule",
    "schedules",
    metavar="|".join(SCHEDULES),
    multiple=True,
    callback=_schedules,
    help="Name several, with commas or the option again, to compare them.  [default: 1f1b]",
)
@click.option("--stages", metavar="N", type=click.IntRange(1), help="Cut into N stages.  [default: the file's own]")
@click.option("--chunks", metavar="V", type=click.IntRange(1), help="Parts on each interleaved stage.  [default: 2]")
@capacity_option
@click.option(
    "-o", "--output", metavar="OUT", type=PATH, help="Write the unrolled plan (.json), or draw its schedule (.svg)."
)
@all_option
@dim_option
@packing_options
@declared_option("recompute")
@json_option
def pipeline(path: str, schedules: list[str], output: str | None, as_json: bool, **options: Any) -> None:
    """Unroll INPUT, the training program of one micro-batch, and say what each stage needs and how long it idles.

    With --capacity the exit status is 1 if no schedule fits.

    \b
    Examples:
      memplan pipeline train.json --stages 4 --microbatches 16 --schedule 1f1b,gpipe,interleaved,zb-h1
      memplan pipeline train.json --stages 4 --microbatches 16 --capacity 40GiB --recompute -o plan.json
      memplan pipeline train.json --stages 4 --microbatches 8 -o schedule.svg
    """
    from memplan.api.saving import refuse_outputs
    from memplan.api.training import plan_schedules
    from memplan.util.errors import display_name
    from memplan_cli.output import say, say_json
    from memplan_viz.text.pipeline import pipeline_entry, pipeline_output

    if output is not None and len(schedules) > 1:
        raise click.UsageError("-o needs a single plan, so name one schedule")
    if options["chunks"] is not None and "interleaved" not in schedules:
        raise click.UsageError("--chunks is for --schedule interleaved")
    refuse_outputs([] if output is None else [output], [path])
    results = plan_schedules(path, schedules, output, **options)
    if as_json:
        entries = list(map(pipeline_entry, results))
        say_json(entries[0] if len(entries) == 1 else {"schedules": entries})
    else:
        say(*pipeline_output(display_name(path), results, output))
    exit_unless(any(result.fits for result in results))
