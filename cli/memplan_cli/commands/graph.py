"""`memplan graph`."""

from typing import Any

import click

from memplan_cli.options import PATH, all_option, dim_option, json_option, packing_options


@click.command(short_help="Build the runtime graph: roles, blocks and pipeline stages.")
@click.argument("path", type=PATH, metavar="INPUT")
@click.option(
    "--grain",
    type=click.Choice(["coarse", "fine"]),
    default="coarse",
    show_default=True,
    help="A task for each block of the program, or for each operator.",
)
@click.option(
    "--stages",
    type=click.IntRange(min=1),
    metavar="N",
    help="Cut the forward pass into N pipeline stages.  [default: the file's stages]",
)
@click.option("-o", "--output", type=PATH, metavar="OUT", help="A graph file (.json), or a picture (.dot, .svg).")
@all_option
@dim_option
@packing_options
@json_option
def graph(
    path: str, grain: str, stages: int | None, output: str | None, show_all: bool, as_json: bool, **options: Any
) -> None:
    """Build the graph of tasks and variables that a runtime would run for INPUT.

    Each task has a role (feed, forward, backward, communication, optimizer or fetch) and a stage. In the coarse graph
    only values that cross blocks are variables, and the rest of a block's needs are its planned workspace.

    \b
    Examples:
      memplan graph train.json
      memplan graph train.json --stages 4 -o stages.svg
      memplan graph train.json --grain fine --stages 4 -o staged.json
    """
    from memplan.api.training import build_runtime_graph
    from memplan_cli.output import say, say_json
    from memplan_viz.text.runtime_graph import runtime_graph_output

    nodes, notes = build_runtime_graph(path, grain, stages, output, options, show_all)
    if as_json:
        lists = {key: [vars(node) for node in group] for key, group in vars(nodes).items()}
        say_json({"grain": grain, **lists, "notes": notes})
    else:
        say(*runtime_graph_output(nodes, grain), *notes, *([] if output is None else [f"Wrote {output}."]))
