"""`memplan plan`."""

from typing import Any

import click

from memplan_cli.options import (
    EXIT_NO,
    PATH,
    capacity_option,
    dim_list_option,
    json_option,
    planning_options,
    reported_errors,
)


@click.command(short_help="Plan a file's memory, and verify the plan.")
@click.argument("path", type=PATH, metavar="INPUT")
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="OUT",
    help="Write the plan: .json, .csv, .h, .tflite, .onnx, or OneFlow's .txt or .pb.",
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
    from memplan.gate.protection import refuse_output
    from memplan_cli.planning import plan_each, plan_once

    with reported_errors():
        if output is not None:
            refuse_output(output, [path], is_plan=True)
        if all(len(values) == 1 for values in dims.values()):
            options["dims"] = {name: values[0] for name, values in dims.items()}
            fits = plan_once(path, output, show, as_json, options)
        elif output is not None or show:
            raise click.UsageError("-o and --show need a single plan, so give each --dim one value")
        else:
            fits = plan_each(path, dims, as_json, options)
    if not fits:
        raise SystemExit(EXIT_NO)
