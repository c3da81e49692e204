"""`memplan fit`."""

from typing import Any

import click

from memplan_cli.options import (
    EXIT_NO,
    PATH,
    capacity_option,
    dim_option,
    json_option,
    planning_options,
    reported_errors,
)


@click.command(short_help="Lower the peak step by step until it fits a capacity.")
@click.argument("path", type=PATH, metavar="INPUT")
@capacity_option
@click.option(
    "--largest", metavar="NAME", help="Find the largest value of this dimension that fits, with the passes named."
)
@click.option("-o", "--output", type=PATH, metavar="OUT", help="Write the plan, in any format that `plan` writes.")
@dim_option
@planning_options
@json_option
def fit(path: str, largest: str | None, output: str | None, as_json: bool, **options: Any) -> None:
    """Fit INPUT into --capacity by ever stronger steps, and stop at the first that fits.

    The steps are packing, in-place and reordering, then those of --overlap, --across-chains, --fuse and --recompute
    that you allow. If none fits, the exit status is 1, and the ladder shows what the others would give.

    \b
    Examples:
      memplan fit model.tflite --capacity 40KiB --overlap -o fitted.tflite
      memplan fit job.plan.txt --capacity cuda:0=300MiB --recompute --across-chains
      memplan fit model.onnx --capacity 2GiB --largest batch
    """
    from memplan.gate.protection import refuse_output
    from memplan_cli.planning import plan_largest, plan_once

    if not options["capacity"]:
        raise click.UsageError("fit needs a --capacity")
    with reported_errors():
        if output is not None:
            refuse_output(output, [path], is_plan=True)
        if largest is None:
            fits = plan_once(path, output, (), as_json, options, climb=True)
        else:
            fits = plan_largest(path, largest, output, as_json, options)
    if not fits:
        raise SystemExit(EXIT_NO)
