"""The task graph in DOT: chains as clusters, data edges solid, ctrl registers dashed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from memplan.analysis.peaks import memory_of_step
from memplan.lifetimes.timeline import Timeline
from memplan.util.units import format_size
from memplan_viz.charts.subject import Subject
from memplan_viz.dot.styles import dot_label, new_chart
from memplan_viz.drawing.lettering import short_names
from memplan_viz.drawing.shapes import ACCENT, BAD, BAD_FILL, FAINT, PEAK_FILL
from memplan_viz.text.labels import label

# dot's time goes with the ranks that edges cross, so both tasks and edges are capped.
MOST_TASKS, NEIGHBOURHOOD, _EDGES_PER_TASK = 80, 24, 3
FONT_SIZE, TASK_FILL, _NAME_WIDTH = 11, "#eaf3fa", 190
_STYLES = {
    "task": {"fillcolor": TASK_FILL},
    "peak": {"fillcolor": PEAK_FILL, "color": ACCENT, "penwidth": "2"},
    "collision": {"fillcolor": BAD_FILL, "color": BAD, "penwidth": "2"},
}


class TaskGraph(NamedTuple):
    source: str
    caption: str


def task_graph(subject: Subject, most_tasks: int, heading: Sequence[str] | None = None) -> TaskGraph:
    """Of the tasks nearest the first fault, or else the peak. With a `heading` the graph has a label of its own."""
    timeline, step_of = subject.timeline, subject.step_of
    data = _data_edges(timeline)
    after = {
        (step_of[name], step_of[task.id]) for task in subject.plan.graph.tasks for name in task.after
    } - data.keys()
    faulty = list(dict.fromkeys(step_of[name] for fault in subject.faults for name in fault.tasks if name in step_of))
    shown, caption = set(step_of.values()), f"All {subject.task_noun}s are shown"
    if len(shown) > most_tasks:
        shown = _neighbourhood(timeline, data, faulty[:2] or [subject.peaks[0].step], most_tasks)
        caption = (
            f"The {len(shown)} {subject.task_noun}s nearest the {'first fault' if faulty else 'peak'}, "
            f"of {len(step_of):,}"
        )
    links = [pair for pair in (*data, *sorted(after)) if shown.issuperset(pair)]
    ctrl = [c for c in subject.plan.ctrl_registers if {step_of.get(c.source), step_of.get(c.target)} <= shown]
    most = len(links) + len(ctrl) if subject.show_all else _EDGES_PER_TASK * MOST_TASKS
    if hidden := len(links[most:]) + len(ctrl[most:]):
        caption += f"; {hidden:,} edges are left out"
    title = dot_label(*heading, caption) if heading else ""
    chart = new_chart("tasks", label=title, nodesep="0.2", ranksep="0.15", pad="0.05")
    chart.attr(bgcolor="white" if heading else "transparent")
    for style in (chart.node_attr, chart.edge_attr):
        style.update(fontsize=str(FONT_SIZE))
    _add_tasks(chart, subject, sorted(shown), set(faulty))
    for pair in sorted(links, key=lambda pair: pair[1] - pair[0])[:most]:
        style = {"label": f" {format_size(data[pair])}"} if data.get(pair) else {"style": "dotted"}
        chart.edge(f"t{pair[0]}", f"t{pair[1]}", **style)
    for one in ctrl[:most]:
        lag = {"label": f" lag {one.lag}", "constraint": "false"} if one.lag else {}
        tip = dot_label(f"{subject.names.ctrl_noun} ({one.reason}), lag {one.lag}")
        ends = f"t{step_of[one.source]}", f"t{step_of[one.target]}"
        chart.edge(*ends, _attributes={"class": "ctrl"}, style="dashed", color=ACCENT, tooltip=tip, **lag)
    return TaskGraph(chart.source, caption)


def _add_tasks(chart: Any, subject: Subject, steps: Sequence[int], faulty: set[int]) -> None:
    timeline, peaks = subject.timeline, {peak.memory: peak for peak in subject.peaks}
    tasks = {step: task for step in steps if (task := timeline.steps[step])}
    full_names = {step: subject.names.task(task) for step, task in tasks.items()}
    names = short_names(dict.fromkeys(full_names.values(), _NAME_WIDTH))
    chains: dict[int, list[int]] = defaultdict(list)
    for step, task in tasks.items():
        chains[task.chain_id].append(step)
    for index, (chain, members) in enumerate(sorted(chains.items())):
        with chart.subgraph(name=f"cluster_{index}") as cluster:
            cluster.attr(label=f"chain {chain}", style="rounded", color=FAINT, fontsize=str(FONT_SIZE))
            for step in members:
                task, peak = tasks[step], peaks[memory_of_step(timeline, step) or subject.peaks[0].memory]
                peak = subject.peaks[0] if step == subject.peaks[0].step else peak
                kind = "collision" if step in faulty else "peak" if step == peak.step else "task"
                name, number = names[full_names[step]], f"{subject.position_noun} {task.order_in_graph}"
                where = f" in {label(peak.memory, 20)}" * (len(peaks) > 1)
                facts = [number] * (name != number) + [f"{format_size(peak.curve[step])} live{where}"]
                cluster.node(
                    f"t{step}",
                    dot_label(name, " · ".join(facts)),
                    _attributes={"id": f"step-{step}", "class": kind, "style": "filled,rounded"},
                    tooltip=dot_label(full_names[step], task.op or ""),
                    height="0.35",
                    margin="0.1,0.05",
                    **_STYLES[kind],
                )


def _data_edges(timeline: Timeline) -> dict[tuple[int, int], int]:
    """Bytes, by the steps of writer and user."""
    writers: dict[str, int] = {}
    edges: dict[tuple[int, int], int] = defaultdict(int)
    for step, task in enumerate(timeline.steps):
        for name in dict.fromkeys(task.reads + task.updates) if task else ():
            base = timeline.spans[name].writer if name in timeline.spans else None
            if (writer := writers.get(name, base)) is not None and writer != step:
                edges[writer, step] += timeline.storage_map.registers[name].bytes
        writers.update(dict.fromkeys(task.writes if task else (), step))
    return edges


def _neighbourhood(timeline: Timeline, edges: Mapping[tuple[int, int], int], centres: list[int], most: int) -> set[int]:
    """Breadth first from the centres, heavy edges before light ones; then the nearest in time."""
    adjacent: dict[int, list[int]] = defaultdict(list)
    for one, other in sorted(filter(edges.get, edges), key=lambda pair: -edges[pair]):
        adjacent[one].append(other)
        adjacent[other].append(one)
    found = [step for step in centres if timeline.steps[step]]
    for step in found:
        found += [other for other in adjacent[step][:most] if other not in found]
        if len(found) >= most:
            break
    near = range(max(centres[0] - most, 0), min(centres[0] + most + 1, len(timeline.steps)))
    found += sorted((s for s in near if timeline.steps[s] and s not in found), key=lambda s: abs(s - centres[0]))
    return set(found[:most])
