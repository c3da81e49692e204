"""`memplan fit`."""

from typing import Any

import click

from memplan_cli.exits import exit_unless
from memplan_cli.options import PATH, fitting_options, json_option


@click.command(short_help="Lower the peak step by step until it fits a capacity.")
@click.argument("path", type=PATH, metavar="INPUT")
@click.option(
    "--largest", metavar="NAME", help="Find the largest value of this dimension that fits, with the passes named."
)
@click.option("-o", "--output", type=PATH, metavar="OUT", help="Write the plan, in any format that `plan` writes.")
@fitting_options
@json_option
def fit(path: str, largest: str | None, output: str | None, as_json: bool, **options: Any) -> None:
    """Fit INPUT into --capacity by ever stronger steps, and stop at the first that fits.

    The steps are packing, in-place and reordering, then those of --overlap, --tile, --across-chains, --fuse and
    --recompute that you allow. If none fits, the exit status is 1, and the ladder shows what the others would give.

    \b
    Examples:
      memplan fit model.tflite --capacity 40KiB --overlap -o fitted.tflite
      memplan fit job.plan.txt --capacity cuda:0=300MiB --recompute --across-chains
      memplan fit model.onnx --capacity 2GiB --largest batch
    """
    from memplan.api.planning import fit_largest, plan_file
    from memplan_cli.output import progress_line, say, say_json
    from memplan_viz.text.plan_summary import largest_lines, plan_entry, plan_output

    if not options["capacity"]:
        raise click.UsageError("fit needs a --capacity")
    with progress_line() as options["progress"]:
        if largest is None:
            result, source, verdict = plan_file(path, output, options, with_ladder=True)
        else:
            result, source, verdict = fit_largest(path, largest, output, options)
    if as_json:
        say_json(plan_entry(result, verdict))
    else:
        say(*largest_lines(result), *plan_output(result, source, verdict, (), output))
    exit_unless(verdict.fits)
