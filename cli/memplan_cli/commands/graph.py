"""`memplan graph`."""

from typing import Any

import click

from memplan_cli.command import Command, Heading
from memplan_cli.options import (
    PATH,
    all_option,
    dim_option,
    json_option,
    option,
    output_option,
    packing_options,
    quiet_option,
    split_at_option,
)


@click.command(cls=Command, short_help="Show the task groups and stages of a training step.")
@click.argument("path", type=PATH, metavar="INPUT")
@option(
    Heading.TRAINING,
    "--grain",
    type=click.Choice(["coarse", "fine"]),
    default="coarse",
    show_default=True,
    help="Make one task for each task group (coarse), or for each operator (fine).",
)
@option(
    Heading.TRAINING,
    "--stages",
    type=click.IntRange(min=1),
    metavar="N",
    help="Cut the forward pass into N pipeline stages.  [default: the stages that the file names]",
)
@split_at_option
@output_option("Write the graph to OUT, as a graph file (.json) or as a picture (.dot or .svg).")
@all_option
@dim_option
@packing_options
@json_option
@quiet_option
def graph(
    path: str,
    grain: str,
    stages: int | None,
    split_at: list[str],
    output: str | None,
    show_all: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Build the graph of tasks and variables that a runtime would run for INPUT.

    Each task has a stage and a role: feed, forward, backward, communication, optimizer or fetch. The tasks of one role
    in one stage are a task group. In the coarse graph each group is one task, and only the values that go from one
    group to another are variables. Everything else that a group needs is planned as its workspace.

    \b
    Examples:
      memplan graph train.json
      memplan graph train.json --stages 4 -o stages.svg
      memplan graph train.json --grain fine --stages 4 -o staged.json
    """
    from memplan.api.training import build_runtime_graph
    from memplan_cli.output import say, say_json
    from memplan_viz.text.runtime_graph import runtime_graph_output

    nodes, spans, notes = build_runtime_graph(path, grain, stages, split_at, output, options, show_all)
    if as_json:
        lists = {key: [vars(node) for node in group] for key, group in vars(nodes).items()}
        lists["stages"] = [
            {**entry, "spans": [vars(span) for span in spans[number : number + 1]]}
            for number, entry in enumerate(lists["stages"])
        ]
        say_json({"grain": grain, **lists, "notes": notes})
    else:
        say(*runtime_graph_output(nodes, spans, grain), *notes, *([] if output is None else [f"Wrote {output}."]))
