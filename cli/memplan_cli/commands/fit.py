"""`memplan fit`."""

from typing import Any

import click

from memplan_cli.command import Command, Heading
from memplan_cli.exits import exit_unless
from memplan_cli.options import (
    PATH,
    fitting_options,
    json_option,
    option,
    output_option,
    quiet_option,
    refuse_quiet_show,
    show_option,
)


@click.command(cls=Command, short_help="Lower a model's peak until it fits a capacity.")
@click.argument("path", type=PATH, metavar="INPUT")
@output_option("Write the plan to OUT, in any format that `memplan plan` writes.")
@fitting_options
@option(
    Heading.LIMIT,
    "--largest",
    metavar="NAME",
    help="Find the largest value of the dimension NAME that fits. Only the passes that are on in `memplan plan`, and "
    "those that you name, are used.",
)
@show_option
@json_option
@quiet_option
def fit(
    path: str, largest: str | None, output: str | None, show: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Try one pass after another, and stop as soon as INPUT fits into --capacity.

    A pass is a change that lowers the peak. memplan first only packs the tensors, then runs operators in place, and
    then reorders them. After that it tries those of --overlap, --tile, --across-chains, --fuse and --recompute that
    you name. If the model still does not fit, the exit status is 1, and the summary shows what the other passes would
    give.

    \b
    Examples:
      memplan fit model.tflite --capacity 40K --overlap -o fitted.tflite
      memplan fit job.plan.txt --capacity cuda:0=300M --recompute --across-chains
      memplan fit model.onnx --capacity 2G --largest batch
    """
    from memplan.api.planning import fit_largest, plan_file
    from memplan_cli.output import progress_line, say, say_if_quiet, say_json
    from memplan_viz.text.plan_summary import largest_lines, plan_entry, plan_output
    from memplan_viz.text.quiet import safety_warnings
    from memplan_viz.text.terminal import excess_lines

    if not options["capacity"]:
        raise click.UsageError(
            "fit needs to know how many bytes there are; give them with --capacity, as in --capacity 64K"
        )
    refuse_quiet_show(show)
    with progress_line() as options["progress"]:
        if largest is None:
            result, source, verdict = plan_file(
                path, output, options, needs_graph="registers" in show, with_ladder=True
            )
        else:
            result, source, verdict = fit_largest(path, largest, output, options)
    if as_json:
        say_json(plan_entry(result, verdict))
    else:
        say(*largest_lines(result), *plan_output(result, source, verdict, show, output))
    say_if_quiet(excess_lines(verdict), safety_warnings(result, verdict, is_written=output is not None))
    exit_unless(verdict.fits)
