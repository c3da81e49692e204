"""`memplan diff`."""

from typing import Any

import click

from memplan_cli.command import Command, Heading
from memplan_cli.options import (
    PATH,
    as_is_option,
    csv_option,
    dim_option,
    json_option,
    markdown_option,
    option,
    planning_options,
    quiet_option,
)


@click.command(cls=Command, short_help="Show what changed between two models, and why memory grew.")
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@dim_option
@planning_options
@as_is_option
@option(Heading.SUBJECT, "--all", "show_all", is_flag=True, help="List every change, and not only the largest.")
@json_option
@markdown_option
@csv_option
@quiet_option
def diff(
    old: str, new: str, show_all: bool, as_json: bool, markdown: str | None, csv: str | None, **options: Any
) -> None:
    """Compare the memory that OLD and NEW need. Each is a model, a plan file or a baseline.

    Tensors are matched even if their names have changed. The options for planning apply to whichever side is a model.
    The exit status is 0 whatever has changed; to fail on growth, use `memplan check`.

    \b
    Examples:
      memplan diff before.onnx after.onnx --dim batch=1
      memplan diff plan.json model.tflite --markdown -
    """
    from memplan.api import comparing
    from memplan.api.saving import refuse_outputs
    from memplan.util.errors import display_name, log_text
    from memplan_cli.output import Documents, progress_line, say, say_if_quiet
    from memplan_viz.text import diff as text
    from memplan_viz.text.escaping import csv_text
    from memplan_viz.text.quiet import safety_warnings

    documents, most = Documents(as_json, markdown=markdown, csv=csv), None if show_all else text.ROWS_SHOWN
    refuse_outputs(documents.files, [old, new])
    with progress_line() as options["progress"]:
        comparison = comparing.diff(old, new, **options)
    documents.write(
        lambda: text.comparison_entry(comparison),
        markdown=lambda: text.diff_markdown(comparison, display_name(old), display_name(new), most),
        csv=lambda: csv_text(text.CSV_COLUMNS, text.csv_rows(comparison)),
    )
    say_if_quiet(
        (),
        (
            f"{name}: {line}"
            for name, plan in ((old, comparison.old), (new, comparison.new))
            for line in safety_warnings(plan)
        ),
    )
    if not documents.takes_stdout:
        say(*map(log_text, text.summary_lines(comparison)))
        say(*text.listing_output([text.memory_listing(comparison), *text.register_listings(comparison, most)]))
