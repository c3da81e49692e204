"""`memplan diff`."""

from typing import Any

import click

from memplan_cli.options import PATH, as_is_option, dim_option, json_option, planning_options


@click.command(short_help="Show what changed between two plans or models, and why an arena grew.")
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@dim_option
@planning_options
@as_is_option
@click.option("--all", "show_all", is_flag=True, help="List every register that changed, not only the largest.")
@json_option
@click.option("--markdown", type=PATH, metavar="FILE", help="Write Markdown to FILE, or to standard output for -.")
@click.option("--csv", type=PATH, metavar="FILE", help="Write a row for each arena and each change, likewise.")
def diff(
    old: str, new: str, show_all: bool, as_json: bool, markdown: str | None, csv: str | None, **options: Any
) -> None:
    """Compare OLD with NEW: models, plans or baselines, in any mix. Ids need not agree.

    The options apply to whichever is a model. The exit status is 0 whatever changed; `memplan check` judges.

    \b
    Examples:
      memplan diff before.onnx after.onnx --dim batch=1
      memplan diff plan.json model.tflite --markdown -
    """
    from memplan.api import comparing
    from memplan.api.saving import refuse_outputs
    from memplan.util.errors import display_name, log_text
    from memplan_cli.output import Documents, progress_line, say
    from memplan_viz.text import diff as text
    from memplan_viz.text.escaping import csv_text

    documents, most = Documents(as_json, markdown=markdown, csv=csv), None if show_all else text.ROWS_SHOWN
    refuse_outputs(documents.files, [old, new])
    with progress_line() as options["progress"]:
        comparison = comparing.diff(old, new, **options)
    documents.write(
        lambda: text.comparison_entry(comparison),
        markdown=lambda: text.diff_markdown(comparison, display_name(old), display_name(new), most),
        csv=lambda: csv_text(text.CSV_COLUMNS, text.csv_rows(comparison)),
    )
    if not documents.takes_stdout:
        say(*map(log_text, text.summary_lines(comparison)))
        say(*text.listing_output([text.memory_listing(comparison), *text.register_listings(comparison, most)]))
