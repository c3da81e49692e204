"""What `memplan graph` prints."""

from collections.abc import Iterator, Sequence

from memplan.model.wording import with_stage_in_words
from memplan.training.partition.nodes import RuntimeGraph
from memplan.training.partition.spans import Span
from memplan.util.errors import counted
from memplan.util.units import format_size
from memplan_viz.text.spans import spans_output
from memplan_viz.text.terminal import Output, plain_table, short_name

_MOST_ROWS = 60


def runtime_graph_output(nodes: RuntimeGraph, spans: Sequence[Span], grain: str) -> Output:
    tasks = counted(len(nodes.tasks), "task group" if grain == "coarse" else "task")
    variables, stages = counted(len(nodes.variables), "variable"), counted(len(nodes.stages), "stage")
    yield f"The {grain} graph has {tasks} in {stages}, and {variables} that they pass to each other or keep."
    yield ""
    if len(nodes.tasks) <= _MOST_ROWS and grain == "coarse":
        yield plain_table(
            ["task group", "role", ">stage", ">operators", ">cost", ">workspace", "after"], _group_rows(nodes)
        )
        yield ""
    headers = [">stage", ">operators", ">cost", ">state", ">variables", ">workspace"]
    last = len(headers) - (grain == "fine")
    yield plain_table(headers[:last], (row[:last] for row in _stage_rows(nodes)))
    yield from spans_output(spans, len(spans))
    if grain == "coarse":
        yield from ("", "A workspace is the memory that a task group needs for values that never leave it.")


def _group_rows(nodes: RuntimeGraph) -> Iterator[list[str | int]]:
    for task in nodes.tasks:
        after = ", ".join(map(with_stage_in_words, task.upstream[-3:]))
        after += f" and {len(task.upstream) - 3} more" if task.upstream[3:] else ""
        role, workspace = task.role + " (inferred)" * task.inferred, format_size(task.workspace_bytes)
        name = short_name(with_stage_in_words(task.id))
        yield [name, role, task.stage, len(task.members), _cost_text(task.cost), workspace, after]


def _stage_rows(nodes: RuntimeGraph) -> Iterator[list[str | int]]:
    for stage in nodes.stages:
        sizes = map(format_size, (stage.state_bytes, stage.variable_bytes, stage.workspace_bytes))
        yield [stage.stage, stage.operators, _cost_text(stage.cost), *sizes]


def _cost_text(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 1000 else f"{cost:.4g}"
