"""The work of `memplan graph`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from memplan.bulk import paused_gc
from memplan.errors import InputError, OutputError, counted, located
from memplan.formats.files import write_whole
from memplan.formats.plan_json import write_graph
from memplan.gate.protection import refuse_output
from memplan.model.graph import Graph
from memplan.model.options import alignment_option
from memplan.passes.partition.nodes import Nodes, nodes_of
from memplan.passes.partition.remarks import remarks
from memplan.passes.partition.runtime import coarse, staged
from memplan.planning import plan
from memplan.units import format_size
from memplan_cli.inputs import given, open_input
from memplan_cli.output import say, show
from memplan_viz.escaping import json_text
from memplan_viz.graphviz_runner import svg_of_dot
from memplan_viz.runtime_chart import runtime_chart
from memplan_viz.terminal import plain_table, short_name

_FORMATS = {".json": "json", ".dot": "dot", ".gv": "dot", ".svg": "svg"}
_MOST_ROWS = 60
_SMALL, _MOST_DRAWN = 100, 2000  # tasks in a picture


def print_graph(
    path: str, grain: str, stages: int | None, output: str | None, as_json: bool, options: dict[str, Any]
) -> None:
    kind = None if output is None else _format(Path(output), path)
    options = given(options)
    source = open_input(path, options)
    with paused_gc(), located(source.name):
        if not isinstance(graph := source.content, Graph):
            raise InputError("a CSV has only fixed lifetimes, and no tasks to build a runtime graph of")
        if "align" in options:
            graph = replace(graph, alignment=alignment_option(options["align"]))
        fine = staged(replace(graph, mode=options.get("mode", graph.mode)), stages)
        graph = coarse(fine, partial(plan, **options)) if grain == "coarse" else fine
        nodes = nodes_of(graph)
    if output is not None:
        write_whole(Path(output), write_graph(graph) if kind == "json" else _picture(nodes, grain, kind))
    notes = list(remarks(fine))
    if as_json:
        lists = {key: [vars(node) for node in group] for key, group in vars(nodes).items()}
        click.echo(json_text({"grain": grain, **lists, "notes": notes}))
        return
    _show_nodes(nodes, grain)
    for line in [*notes, *([] if output is None else [f"Wrote {output}."])]:
        say(line)


def _format(target: Path, path: str) -> str:
    refuse_output(target, [path])
    kind = _FORMATS.get(Path(target.name.lower().removesuffix(".gz")).suffix)
    if kind is None:
        raise OutputError(f"{target}: a runtime graph's name must end in .json, .dot or .svg")
    return kind


def _picture(nodes: Nodes, grain: str, kind: str | None) -> bytes:
    if kind == "svg" and len(nodes.tasks) > _MOST_DRAWN:
        raise OutputError(
            f"{len(nodes.tasks):,} tasks are too many to draw (the most is {_MOST_DRAWN:,}); write a .dot or .json file"
        )
    source = runtime_chart(nodes, bundled=grain == "coarse", short_edges=kind == "svg" and len(nodes.tasks) > _SMALL)
    return (source if kind == "dot" else svg_of_dot(source)).encode()


def _show_nodes(nodes: Nodes, grain: str) -> None:
    counts = (counted(len(nodes.tasks), "task"), counted(len(nodes.variables), "variable"))
    say(f"{grain.capitalize()} graph: {', '.join(counts)}, {counted(len(nodes.stages), 'stage')}")
    say()
    if len(nodes.tasks) <= _MOST_ROWS and grain == "coarse":
        show(plain_table(["block", "role", ">stage", ">operators", ">cost", ">workspace", "after"], _block_rows(nodes)))
        say()
    headers = [">stage", ">operators", ">cost", ">state", ">variables", ">workspace"]
    last = len(headers) - (grain == "fine")
    show(plain_table(headers[:last], (row[:last] for row in _stage_rows(nodes))))


def _block_rows(nodes: Nodes) -> Iterator[list[str | int]]:
    for task in nodes.tasks:
        after = ", ".join(task.upstream[-3:]) + (f" and {len(task.upstream) - 3} more" if task.upstream[3:] else "")
        role, workspace = task.role + " (inferred)" * task.inferred, format_size(task.workspace_bytes)
        yield [short_name(task.id), role, task.stage, len(task.members), _cost_text(task.cost), workspace, after]


def _stage_rows(nodes: Nodes) -> Iterator[list[str | int]]:
    for stage in nodes.stages:
        sizes = map(format_size, (stage.state_bytes, stage.variable_bytes, stage.workspace_bytes))
        yield [stage.stage, stage.operators, _cost_text(stage.cost), *sizes]


def _cost_text(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 1000 else f"{cost:.4g}"
