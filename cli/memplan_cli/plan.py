"""`memplan plan`."""

from typing import Any

import click

from memplan_cli.options import EXIT_NO, capacity_option, dim_option, json_option, reported_errors


@click.command(short_help="Plan a file's memory, and verify the plan.")
@click.argument("path", metavar="INPUT")
@click.option("-o", "--output", metavar="OUT", help="Write the plan: .json, .csv, or OneFlow's .txt or .pb.")
@click.option(
    "--mode",
    type=click.Choice(["offsets", "blocks"]),
    help="An offset for each register, or whole shared blocks.  [default: the graph's, else offsets]",
)
@capacity_option
@click.option("--effort", type=float, help="Scale the work spent searching; 0 takes the first plan.  [default: 1]")
@click.option("--time-limit", type=float, metavar="SECONDS", help="Stop by the clock, with the best plan so far.")
@click.option("--threads", type=int, help="The result does not depend on it.  [default: all cores]")
@click.option("--align", metavar="SIZE", help="Round sizes and offsets to this, in place of the graph's alignment.")
@dim_option
@click.option(
    "--execution",
    type=click.Choice(["sequential", "dataflow", "pipelined"]),
    help="How the runtime orders tasks.  [default: the graph's]",
)
@click.option("--keep-inputs", is_flag=True, help="Never reuse the bytes of an input.")
@click.option("--inplace/--no-inplace", default=True, help="Let results overwrite inputs that allow it.")
@click.option(
    "--show",
    type=click.Choice(["chains", "registers"]),
    multiple=True,
    help="Also list each memory and chain, or each register and ctrl register.",
)
@json_option
def plan(
    path: str, output: str | None, dims: dict[str, int], show: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Plan INPUT: a graph or plan in JSON, a OneFlow Plan, or an interval CSV; gzipped or not, or - for stdin.

    With --capacity the search stops at the first plan that fits, and the exit status is 1 if none does.

    \b
    Examples:
      memplan plan graph.json --dim batch=8 -o plan.json
      memplan plan job.plan.txt --mode blocks --show chains
      memplan plan buffers.csv --capacity 1MiB -o offsets.csv
    """
    from memplan.formats.sources import JSON
    from memplan.loading import open_source
    from memplan.planning import plan_source
    from memplan.saving import output_format, save_verified
    from memplan_cli import plan_summary
    from memplan_cli.output import progress_line

    with reported_errors():
        with progress_line() as progress:
            source = open_source(path, dims)
            wanted = None if output is None else output_format(output, source.content.origin)
            as_graph = wanted == JSON or "registers" in show
            result = plan_source(source, as_graph=as_graph, progress=progress, **options)
        if output is not None:
            save_verified(result, output)
    if as_json:
        plan_summary.print_json(result)
    else:
        plan_summary.print_text(result, source, show, output)
    if result.summary.status != "fits":
        raise SystemExit(EXIT_NO)
