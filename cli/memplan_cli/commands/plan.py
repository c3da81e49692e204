"""`memplan plan`."""

from typing import Any

import click

from memplan_cli.command import Command
from memplan_cli.exits import exit_unless
from memplan_cli.options import (
    PATH,
    capacity_option,
    dim_list_option,
    json_option,
    output_option,
    planning_options,
    quiet_option,
    refuse_quiet_show,
    show_option,
)


@click.command(cls=Command, short_help="Plan a model's memory, and say how much it needs.")
@click.argument("path", type=PATH, metavar="INPUT")
@output_option(
    "Write the plan to OUT, whose suffix picks the format: .json for a plan file, .csv or .h for the offsets, or the "
    "input's own (.tflite, .cc, .pte, .onnx, or OneFlow's .txt or .pb) for the model with its plan."
)
@capacity_option
@dim_list_option
@planning_options
@show_option
@json_option
@quiet_option
def plan(
    path: str, output: str | None, dims: dict[str, list[int]], show: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Give every tensor of INPUT an offset in the smallest arena that memplan finds, and verify that this is safe.

    INPUT is a TFLite, ExecuTorch, ONNX, Paddle or torch.export model, a OneFlow Plan, a graph or plan file of
    memplan's own, or an interval CSV. It may be gzipped, and - is standard input.

    With --capacity the search stops at the first plan that fits, and the exit status is 1 if none does.

    \b
    Examples:
      memplan plan model.tflite --target cortex-m4 -o planned.tflite
      memplan plan model.onnx --dim batch=1,8,32
      memplan plan job.plan.txt --mode blocks --show chains
      memplan plan buffers.csv --capacity 1M -o offsets.csv
    """
    from memplan.api.planning import plan_each, plan_file
    from memplan_cli.output import progress_line, say, say_if_quiet, say_json
    from memplan_viz.text.plan_summary import plan_entry, plan_output
    from memplan_viz.text.quiet import safety_warnings
    from memplan_viz.text.terminal import excess_lines

    refuse_quiet_show(show)
    if all(len(values) == 1 for values in dims.values()):
        options["dims"] = {name: values[0] for name, values in dims.items()}
        with progress_line() as options["progress"]:
            result, source, verdict = plan_file(path, output, options, needs_graph="registers" in show)
        say_json(plan_entry(result, verdict)) if as_json else say(*plan_output(result, source, verdict, show, output))
        say_if_quiet(excess_lines(verdict), safety_warnings(result, verdict, is_written=output is not None))
        exit_unless(verdict.fits)
        return
    if output is not None or show:
        raise click.UsageError("-o and --show need a single plan, so give each --dim one value")
    from memplan_viz.text.dimensions import dims_entry, dims_output, dims_row

    rows = []
    with progress_line() as options["progress"]:
        for bound, result, verdict in plan_each(path, dims, options):
            rows.append(dims_row(bound, result))
            where = " ".join(f"--dim {name}={value}" for name, value in bound.items())
            parts = excess_lines(verdict), safety_warnings(result, verdict)
            say_if_quiet(*([f"{where}: {line}" for line in lines] for lines in parts))
    say_json(dims_entry(rows)) if as_json else say(*dims_output(rows, judged=bool(options["capacity"])))
    exit_unless(all(row.summary.status == "fits" for row in rows))
