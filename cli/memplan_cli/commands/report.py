"""`memplan report`."""

from typing import Any

import click

from memplan.model.registry import VIEWS
from memplan_cli.command import Command, Heading
from memplan_cli.exits import exit_unless
from memplan_cli.options import PATH, all_option, as_is_option, fitting_options, option, output_option, quiet_option


@click.command(cls=Command, short_help="Draw a plan as an HTML page, or as a chart.")
@click.argument("path", type=PATH, metavar="INPUT")
@output_option("Write a page that works offline (.html), or one chart (.svg or .dot), to OUT.", required=True)
@option(
    Heading.SUBJECT,
    "--view",
    type=click.Choice(VIEWS),
    metavar="CHART",
    help=f"Choose the chart for a .svg or .dot file: {', '.join(VIEWS)}. The arena is drawn only as .svg.  "
    "[default: lifetimes]",
)
@option(
    Heading.SUBJECT,
    "--baseline",
    type=PATH,
    metavar="OLD",
    help="Show this model, plan file or baseline beside INPUT on the page, with what has grown since.",
)
@all_option
@fitting_options
@as_is_option
@quiet_option
def report(path: str, output: str, view: str | None, baseline: str | None, **options: Any) -> None:
    """Draw the plan for INPUT. A plan file keeps its layout, and any other input is planned first.

    The exit status is 1 if the layout is unsafe or needs more than --capacity. OUT is written even then.

    \b
    Examples:
      memplan report model.tflite --capacity 256K -o report.html
      memplan report new.json --baseline old.json -o report.html
      memplan report plan.json --view arena -o arena.svg
      memplan report step.json --target torch --view training -o step.svg
    """
    from memplan.api import reports
    from memplan_cli.output import progress_line, say, say_if_quiet
    from memplan_viz.text.quiet import safety_warnings
    from memplan_viz.text.terminal import excess_lines, fault_lines, runtime_lines

    with progress_line() as options["progress"]:
        drawn = reports.report(path, output, view=view, baseline=baseline, **options)
    reasons = [*fault_lines(drawn.faults), *excess_lines(drawn.verdict)]
    say(*reasons, *runtime_lines(drawn.plan.runtime), f"Wrote {output}.")
    say_if_quiet(reasons, safety_warnings(drawn.plan, drawn.verdict))
    exit_unless(drawn.safe and drawn.fits)
