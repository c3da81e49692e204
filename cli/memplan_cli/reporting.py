"""The work of `memplan report`."""

from pathlib import Path
from typing import Any

from memplan.analysis.peaks import ranked_peaks
from memplan.analysis.timeline import timeline_of
from memplan.errors import InputError, OutputError, located
from memplan.formats.baseline import is_baseline, parse_baseline
from memplan.formats.files import display_name, read_origin, write_whole
from memplan.gate.protection import refuse_output
from memplan.model.plans import Plan
from memplan_cli.inputs import plan_of_input
from memplan_cli.judged import Judged, judged_plan
from memplan_cli.output import say
from memplan_viz.conflict_graph import conflict_graph
from memplan_viz.graphviz_runner import svg_of_dot
from memplan_viz.lifetime_chart import lifetime_chart
from memplan_viz.notebook import chart_svg
from memplan_viz.page import report_html
from memplan_viz.task_graph import task_graph

_FORMATS = {".html": "html", ".htm": "html", ".svg": "svg", ".dot": "dot", ".gv": "dot"}


def write_report(path: str, output: str, view: str | None, baseline: str | None, options: dict[str, Any]) -> bool:
    """Whether the plan is safe and fits."""
    target = Path(output)
    kind = _format(target, view, baseline)
    refuse_output(target, [path] if baseline is None else [path, baseline])
    old = None if baseline is None else _baseline_plan(baseline, options)
    judged = judged_plan(path, **options)
    if kind == "html":
        stored, title = judged.frameworks_placement(), Path(display_name(path)).name
        text = report_html(
            judged.plan, title=title, baseline=old, capacity=judged.capacity, stored=stored, faults=judged.faults
        )
    elif view == "arena":
        text = chart_svg(judged.plan, capacity=judged.capacity)
    else:
        source = _dot_source(judged, view)
        text = source if kind == "dot" else svg_of_dot(source)
    write_whole(target, text.encode())
    for line in (*judged.fault_lines(), *judged.over):
        say(line)
    say(f"Wrote {output}.")
    return judged.sound


def _format(target: Path, view: str | None, baseline: str | None) -> str:
    kind = _FORMATS.get(target.suffix.lower())
    if kind is None:
        raise OutputError(f"{target}: a report's name must end in .html, .svg or .dot")
    if kind == "html" and view is not None:
        raise OutputError(f"{target}: --view picks the chart in a .svg or .dot file, and a page has no such choice")
    if kind != "html" and baseline is not None:
        raise OutputError(f"{target}: --baseline needs an .html file")
    if kind == "dot" and view == "arena":
        raise OutputError(f"{target}: Graphviz does not draw the arena view; name a .svg file")
    return kind


def _baseline_plan(path: str, options: dict[str, Any]) -> Plan:
    """A baseline or a plan stands as it is. A model is treated as INPUT is."""
    if path == "-":
        raise InputError("--baseline needs a file, not standard input")
    with located(path):
        data = read_origin(path).data
        try:
            return parse_baseline(data).plan
        except InputError:
            if is_baseline(data):
                raise
    return plan_of_input(path, **{name: value for name, value in options.items() if name != "capacity"})[0]


def _dot_source(judged: Judged, view: str | None) -> str:
    timeline = timeline_of(judged.plan)
    peaks = ranked_peaks(timeline, judged.capacity)
    if not peaks:
        raise InputError(f"{judged.source.name}: all its registers are external, so there is nothing to draw")
    if view == "graph":
        return task_graph(timeline, peaks[0]).source
    return (conflict_graph if view == "conflicts" else lifetime_chart)(timeline, peaks[0])
