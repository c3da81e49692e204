"""`memplan report`."""

from typing import Any

import click

from memplan.model.registry import VIEWS
from memplan_cli.exits import exit_unless
from memplan_cli.options import PATH, all_option, as_is_option, fitting_options


@click.command(short_help="Draw a plan: an offline HTML page, or a chart in SVG or DOT.")
@click.argument("path", type=PATH, metavar="INPUT")
@click.option("-o", "--output", type=PATH, metavar="OUT", required=True, help="The file to write: .html, .svg or .dot.")
@click.option(
    "--view",
    type=click.Choice(VIEWS),
    help="The chart in a .svg or .dot file; arena is .svg only.  [default: lifetimes]",
)
@click.option(
    "--baseline", type=PATH, metavar="OLD", help="Show this plan, baseline or model beside INPUT, and what grew."
)
@all_option
@as_is_option
@fitting_options
def report(path: str, output: str, view: str | None, baseline: str | None, **options: Any) -> None:
    """Draw the plan for INPUT. A memplan plan keeps its placement; anything else is planned first.

    The exit status is 1 if the placement is unsafe or passes a capacity. The file is written all the same.

    \b
    Examples:
      memplan report model.tflite --capacity 256KiB -o report.html
      memplan report new.json --baseline old.json -o report.html
      memplan report plan.json --view arena -o arena.svg
      memplan report step.json --target torch --view training -o step.svg
    """
    from memplan.api import reports
    from memplan_cli.output import progress_line, say
    from memplan_viz.text.terminal import excess_lines, fault_lines, runtime_lines

    with progress_line() as options["progress"]:
        drawn = reports.report(path, output, view=view, baseline=baseline, **options)
    say(
        *fault_lines(drawn.faults), *excess_lines(drawn.verdict), *runtime_lines(drawn.plan.runtime), f"Wrote {output}."
    )
    exit_unless(drawn.safe and drawn.fits)
