"""The runtime graph in DOT: tasks as boxes, variables as ovals, and a frame around each stage."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from memplan.training.partition.nodes import RuntimeGraph, TaskNode, VariableNode
from memplan.util.errors import counted
from memplan.util.units import format_size
from memplan_viz.dot.styles import dot_label, new_chart
from memplan_viz.drawing.shapes import FAINT
from memplan_viz.text.labels import PALETTE, label

ROLE_COLOURS = {
    "forward": PALETTE[0],
    "backward": PALETTE[1],
    "optimizer": PALETTE[2],
    "communication": PALETTE[3],
    "feed": PALETTE[-1],
    "fetch": PALETTE[-1],
}
STATE_FILL = "#eef0f3"
_FAR = 6  # rows

Bundle = Sequence[VariableNode]


def runtime_chart(nodes: RuntimeGraph, heading: Sequence[str], *, bundled: bool, short_edges: bool = False) -> str:
    """If `bundled`, the variables that join the same tasks are drawn as one.

    Graphviz's time goes with the rows that edges cross, so a large picture needs `short_edges`.
    """
    chart = new_chart("runtime", label=dot_label(*heading), nodesep="0.25", ranksep="0.22", bgcolor="white")
    chart.attr(newrank="true")  # or each stage would be ranked by itself, and time would not run down the page
    if short_edges:
        chart.attr(nslimit="1", mclimit="0.2")
    tasks = {task.id: f"t{index}" for index, task in enumerate(nodes.tasks)}
    bundles = {f"v{index}": bundle for index, bundle in enumerate(bundles_of(nodes.variables, bundled))}
    contents: dict[int, list[tuple[str, dict[str, Any]]]] = defaultdict(list)
    for task in nodes.tasks:
        contents[task.stage].append((tasks[task.id], _task_style(task)))
    rows = _rows(nodes.tasks) if short_edges else dict.fromkeys(tasks, 0)
    stages = {task.id: task.stage for task in nodes.tasks}
    for name, bundle in bundles.items():
        variable, style = bundle[0], _bundle_style(bundle)
        contents[variable.stage].append((name, style))
        users = list(dict.fromkeys(variable.upstream + variable.downstream))
        top = min(rows[user] for user in users)
        for user in users:
            is_far = rows[user] - top > _FAR
            end = f"{name}_{tasks[user]}" if is_far else name
            if is_far:
                contents[stages[user]].append((end, {**style, "penwidth": "0"}))
            _join(chart, end, tasks[user], writes=user in variable.upstream, reads=user in variable.downstream)
    for stage, members in sorted(contents.items()):
        with chart.subgraph(name=f"cluster_{stage}" if len(contents) > 1 else None) as frame:
            frame.attr(label=f"stage {stage}", style="rounded", color=FAINT, fontsize="11")
            for name, style in members:
                frame.node(name, **style)
            if len(contents) > 1:
                frame.node(f"anchor{stage}", "", shape="point", style="invis")
    if len(contents) > 1:  # Graphviz keeps the edges that leave this node in order, and if it can the frames
        chart.node("top", "", shape="point", style="invis", ordering="out")
        for stage in sorted(contents):
            chart.edge("top", f"anchor{stage}", style="invis")
    for source, target in bare_edges(nodes):
        if rows[target] - rows[source] <= _FAR:
            chart.edge(tasks[source], tasks[target], style="dotted")
    return str(chart.source)


def legend_of(nodes: RuntimeGraph) -> str:
    boxes = "task groups" if any(task.members and task.op is None for task in nodes.tasks) else "tasks"
    legend = f"Boxes are {boxes}, and ovals are variables. An arrow with two heads is an update in place."
    return legend + " A dashed box has a role that memplan inferred." * any(task.inferred for task in nodes.tasks)


def member_names(task: TaskNode) -> list[str]:
    """The first few. A bare number, as OneFlow's ids are, would tell nothing."""
    return [member for member in task.members[:20] if not member.isdigit()]


def bundles_of(variables: Sequence[VariableNode], bundled: bool) -> list[Bundle]:
    bundles: dict[object, list[VariableNode]] = defaultdict(list)
    for variable in variables:
        if variable.upstream or variable.downstream:
            key = (variable.kind, variable.upstream, variable.downstream)
            bundles[key if bundled else variable.id].append(variable)
    return list(bundles.values())


def _task_style(task: TaskNode) -> dict[str, Any]:
    facts = [counted(len(task.members), "operator")] if task.members and task.op is None else []
    facts += [f"{task.runs} runs"] * (task.runs > 1)
    workspace = f"workspace {format_size(task.workspace_bytes)}" if task.workspace_bytes else ""
    return {
        "label": dot_label(label(task.name, 36), " · ".join(facts), workspace),
        "tooltip": dot_label(task.name, task.role + " (inferred)" * task.inferred, task.op or "", *member_names(task)),
        "style": "filled,rounded" + ",dashed" * task.inferred,
        "fillcolor": ROLE_COLOURS[task.role],
        "penwidth": "1.4" if task.inferred else "0.6",
        "height": "0.3",
        "class": task.role,
    }


def bundle_name(bundle: Bundle) -> tuple[str, str]:
    """That of its largest variable, and how many more it has."""
    largest = max(bundle, key=lambda variable: variable.bytes)
    return largest.name or largest.id, f" +{len(bundle) - 1:,}" * (len(bundle) > 1)


def _bundle_style(bundle: Bundle) -> dict[str, Any]:
    first = bundle[0]
    name, more = bundle_name(bundle)
    return {
        "label": dot_label(label(name, 28) + more, format_size(sum(variable.bytes for variable in bundle))),
        "tooltip": dot_label(first.kind, *(variable.name or variable.id for variable in bundle[:20])),
        "shape": "ellipse",
        "fillcolor": STATE_FILL if first.kind == "state" else "white",
        "fontsize": "9",
        "height": "0.3",
        "margin": "0.02",
    }


def _rows(tasks: Sequence[TaskNode]) -> dict[str, int]:
    """Roughly where Graphviz will put each task."""
    rows: dict[str, int] = {}
    for task in tasks:
        rows[task.id] = max((rows[other] + 1 for other in task.upstream), default=0)
    for task in reversed(tasks):
        if not task.upstream and task.downstream:
            rows[task.id] = min(rows[other] for other in task.downstream) - 1
    return rows


def _join(chart: Any, variable: str, task: str, *, writes: bool, reads: bool) -> None:
    if reads:
        chart.edge(variable, task, **({"dir": "both"} if writes else {}))
    else:
        chart.edge(task, variable)


def bare_edges(nodes: RuntimeGraph) -> list[tuple[str, str]]:
    """Between tasks that have no variable in common."""
    used = {task.id: {*task.reads, *task.writes, *task.updates} for task in nodes.tasks}
    return [(one, task.id) for task in nodes.tasks for one in task.upstream if used[one].isdisjoint(used[task.id])]
