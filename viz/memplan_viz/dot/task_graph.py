"""The task graph in DOT: chains as clusters, data edges solid, ctrl registers dashed."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from memplan.analysis.layers import task_name
from memplan.analysis.peaks import PeakProfile
from memplan.lifetimes.timeline import Timeline
from memplan.util.units import format_size
from memplan_viz.dot.styles import ACCENT, FAINT, PEAK_FILL, ctrl_style, dot_label, new_chart
from memplan_viz.text.labels import label

# dot's time goes with the ranks that edges cross, so both tasks and edges are capped.
MOST_TASKS, _NEIGHBOURHOOD, _EDGES_PER_TASK = 80, 24, 3
_TASK_STYLE, _PEAK_STYLE = {"fillcolor": "#eaf3fa"}, {"fillcolor": PEAK_FILL, "color": ACCENT, "penwidth": "2"}


class TaskGraph(NamedTuple):
    source: str
    caption: str


def task_graph(timeline: Timeline, peak: PeakProfile, *, captioned: bool = True) -> TaskGraph:
    tasks = {step: task for step, task in enumerate(timeline.steps) if task}
    step_of = {task.id: step for step, task in tasks.items()}
    data = _data_edges(timeline)
    after = {(step_of[name], step) for step, task in tasks.items() for name in task.after} - data.keys()
    shown = set(tasks) if len(tasks) <= MOST_TASKS else _neighbourhood(timeline, data, peak.step)
    links = [pair for pair in (*data, *sorted(after)) if shown.issuperset(pair)]
    ctrl = [c for c in timeline.plan.ctrl_registers if {step_of.get(c.source), step_of.get(c.target)} <= shown]
    most = _EDGES_PER_TASK * MOST_TASKS
    caption = "All tasks" if len(shown) == len(tasks) else f"The {len(shown)} tasks nearest the peak, of {len(tasks):,}"
    if hidden := len(links[most:]) + len(ctrl[most:]):
        caption += f"; {hidden:,} edges are left out"
    chart = new_chart("tasks", label=dot_label(caption) if captioned else "", nodesep="0.25", ranksep="0.2")
    chart.attr(bgcolor="white" if captioned else "transparent")
    chains: dict[int, list[int]] = defaultdict(list)
    for step in sorted(shown):
        chains[tasks[step].chain_id].append(step)
    for index, (chain, steps) in enumerate(chains.items()):
        with chart.subgraph(name=f"cluster_{index}") as cluster:
            cluster.attr(label=f"chain {chain}", style="rounded", color=FAINT, fontsize="10")
            for step in steps:
                task, at_peak = tasks[step], step == peak.step
                kind, style = ("peak", _PEAK_STYLE) if at_peak else ("task", _TASK_STYLE)
                name, number = label(task_name(task), 36), f"step {task.order_in_graph}"
                facts = [number] * (name != number) + [f"{format_size(peak.curve[step])} live"] + ["peak"] * at_peak
                cluster.node(
                    f"t{step}",
                    dot_label(name, " · ".join(facts)),
                    _attributes={"id": f"step-{step}", "class": kind, "style": "filled,rounded"},
                    tooltip=dot_label(task_name(task), task.op or ""),
                    height="0.35",
                    **style,
                )
    for pair in sorted(links, key=lambda pair: pair[1] - pair[0])[:most]:
        style = {"label": f" {format_size(data[pair])}"} if data.get(pair) else {"style": "dotted"}
        chart.edge(f"t{pair[0]}", f"t{pair[1]}", **style)
    for one in ctrl[:most]:
        lag = {"label": f" lag {one.lag}", "constraint": "false"} if one.lag else {}
        chart.edge(f"t{step_of[one.source]}", f"t{step_of[one.target]}", **ctrl_style(one), **lag)
    return TaskGraph(chart.source, caption)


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


def _neighbourhood(timeline: Timeline, edges: Mapping[tuple[int, int], int], centre: int) -> set[int]:
    """Breadth first from the peak, heavy edges before light ones; then the nearest in time."""
    adjacent: dict[int, list[int]] = defaultdict(list)
    for one, other in sorted(filter(edges.get, edges), key=lambda pair: -edges[pair]):
        adjacent[one].append(other)
        adjacent[other].append(one)
    found = [centre] if timeline.steps[centre] else []
    for step in found:
        found += [other for other in adjacent[step][:_NEIGHBOURHOOD] if other not in found]
        if len(found) >= _NEIGHBOURHOOD:
            break
    near = range(max(centre - _NEIGHBOURHOOD, 0), min(centre + _NEIGHBOURHOOD, len(timeline.steps)))
    found += sorted((s for s in near if timeline.steps[s] and s not in found), key=lambda s: abs(s - centre))
    return set(found[:_NEIGHBOURHOOD])
