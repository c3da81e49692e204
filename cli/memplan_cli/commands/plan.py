"""`memplan plan`."""

from typing import Any

import click

from memplan_cli.exits import exit_unless
from memplan_cli.options import PATH, capacity_option, dim_list_option, json_option, planning_options


@click.command(short_help="Plan a file's memory, and verify the plan.")
@click.argument("path", type=PATH, metavar="INPUT")
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="OUT",
    help="Write the plan: .json, .csv, .h, .tflite, .cc, .pte, .onnx, or OneFlow's .txt or .pb.",
)
@capacity_option
@dim_list_option
@planning_options
@click.option(
    "--show",
    type=click.Choice(["chains", "registers"]),
    multiple=True,
    help="Also list each memory and chain, or each register and ctrl register.",
)
@json_option
def plan(
    path: str, output: str | None, dims: dict[str, list[int]], show: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Plan INPUT: a model, a graph or plan in JSON, a OneFlow Plan, or an interval CSV; gzipped or not, or - for stdin.

    With --capacity the search stops at the first plan that fits, and the exit status is 1 if none does.

    \b
    Examples:
      memplan plan model.onnx --dim batch=1,8,32
      memplan plan job.plan.txt --mode blocks --show chains
      memplan plan buffers.csv --capacity 1MiB -o offsets.csv
    """
    from memplan.api.planning import plan_each, plan_file
    from memplan_cli.output import progress_line, say, say_json
    from memplan_viz.text.plan_summary import each_entry, plan_entry, plan_output
    from memplan_viz.text.terminal import dims_table

    if all(len(values) == 1 for values in dims.values()):
        options["dims"] = {name: values[0] for name, values in dims.items()}
        with progress_line() as options["progress"]:
            result, source, verdict = plan_file(path, output, options, needs_graph="registers" in show)
        say_json(plan_entry(result, verdict)) if as_json else say(*plan_output(result, source, verdict, show, output))
        exit_unless(verdict.fits)
        return
    if output is not None or show:
        raise click.UsageError("-o and --show need a single plan, so give each --dim one value")
    with progress_line() as options["progress"]:
        rows = [(bound, result.summary) for bound, result in plan_each(path, dims, options)]
    say_json(each_entry(rows)) if as_json else say(dims_table(rows, judged=bool(options["capacity"])))
    exit_unless(all(summary.status == "fits" for _, summary in rows))
