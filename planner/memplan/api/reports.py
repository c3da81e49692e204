"""`report`: a plan as a page or a chart. The views are imported late, since few callers need them."""

import os
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memplan.analysis.categories import step_usage
from memplan.api.comparing import open_to_compare, plan_to_compare
from memplan.api.explaining import Explanation, explain
from memplan.api.loading import Model, split_options
from memplan.formats.files import write_whole
from memplan.gate.protection import refuse_output
from memplan.lifetimes.timeline import timeline_of
from memplan.model.options import Capacity, check_path, flag_option, one_of
from memplan.model.plans import Plan, Verdict
from memplan.model.registry import VIEWS
from memplan.runtimes.pytorch import EagerRuntime
from memplan.runtimes.pytorch.assessment import category_curves, stated_categories
from memplan.runtimes.verdict import judge
from memplan.training.partition.flow import is_handed_out, is_state
from memplan.training.partition.roles import has_backward, with_roles
from memplan.util.activity import activity
from memplan.util.errors import InputError, OutputError, located
from memplan.verifier import check_plan

if TYPE_CHECKING:
    from memplan_viz.charts.subject import Subject

_KINDS = {".html": "html", ".htm": "html", ".svg": "svg", ".dot": "dot", ".gv": "dot"}


@dataclass(frozen=True, kw_only=True)
class Report(Explanation):
    """What `memplan.report` returns: an explanation, and the page or chart."""

    text: str = field(repr=False)


def report(
    model: Model,
    output: str | os.PathLike[str] | None = None,
    *,
    view: str | None = None,
    baseline: Model | None = None,
    capacity: Capacity = None,
    as_is: bool = False,
    show_all: bool = False,
    **options: Any,
) -> Report:
    """Draw a plan, and write it to `output` if that is given. A model is planned first, as by `explain`.

    The suffix picks HTML, SVG or DOT. With no output it is HTML, or SVG if a `view` is named. A chart is cut
    down to what can be read in a pull request, unless `show_all` is set.
    """
    kind = _kind_of(output, None if view is None else one_of("view", view, VIEWS), baseline is not None)
    if flag_option("show_all", show_all) and kind == "html":
        raise OutputError("--all is for a chart in a .svg or .dot file; a page has every register")
    if output is not None:
        refuse_output(
            Path(output), [os.fspath(file) for file in (model, baseline) if isinstance(file, str | os.PathLike)]
        )
    if isinstance(baseline, str) and baseline == "-":
        raise InputError("--baseline needs a file, not standard input")
    bindings, given = split_options(options)
    old = None if baseline is None else plan_to_compare(open_to_compare(baseline, bindings), given, as_is)
    found = explain(model, capacity=capacity, as_is=as_is, **options)
    with activity("drawing"):
        text = _page(found, old) if kind == "html" else _chart(found, view or VIEWS[0], kind, show_all)
    if output is not None:
        write_whole(Path(output), text.encode())
    return Report(**{part.name: getattr(found, part.name) for part in fields(found)}, text=text)


def notebook_svg(plan: Plan) -> str:
    return plan_svg(plan, "arena")


def plan_svg(plan: Plan, view: str, *, show_all: bool = False) -> str:
    from memplan_viz.charts.views import draw_chart

    return draw_chart(replace(subject_of(plan, judge(plan)), show_all=show_all), view, as_svg=True)


def subject_of(plan: Plan, verdict: Verdict, title: str | None = None) -> "Subject":
    """For a plan that comes with no explanation. It is verified here."""
    from memplan_viz.charts.subject import Subject

    title = title or _title(plan, plan.graph.origin.name if plan.graph.origin else None)
    return Subject(title=title, timeline=timeline_of(plan), verdict=verdict, faults=check_plan(plan).faults)


def with_usage(subject: "Subject") -> "Subject":
    """With what its first memory holds over time, if the plan is of one training step."""
    graph, timeline = subject.plan.graph, subject.timeline
    has_clues = any(task.role or task.op for task in graph.tasks)
    if not (has_clues and subject.peaks) or any("microbatch" in (task.attrs or {}) for task in graph.tasks):
        return subject
    try:
        graph = with_roles(graph)
    except InputError:  # a role that only `graph` and `pipeline` need to understand
        return subject
    if not has_backward(graph):
        return subject
    state = {one for one in timeline.storage_map.storages if is_state(one) or is_handed_out(one, graph.tasks)}
    usage = step_usage(timeline, subject.peaks[0].memory, graph.tasks, stated_categories(graph), state)
    if subject.plan.runtime.target == EagerRuntime.name:  # its allocator, and not our plan, says what is live
        curves = category_curves(graph, usage.memory, with_start=timeline.first_task > 0)
        usage = replace(usage, curves=curves, external_bytes=0, is_inferred=False)
    return replace(subject, usage=usage)


def _title(plan: Plan, file: str | None) -> str:
    return Path(file).name if file else plan.graph.name or "memplan"


def _subject(found: Explanation) -> "Subject":
    from memplan_viz.charts.subject import Subject

    title = _title(found.plan, found._source.name)
    return Subject(
        title=title, timeline=found._timeline, verdict=found.verdict, faults=found.faults, tiling=found.tiling
    )


def _kind_of(output: str | os.PathLike[str] | None, view: str | None, has_baseline: bool) -> str:
    if output is not None:
        check_path("output", output)
    kind = ("svg" if view else "html") if output is None else _KINDS.get(Path(output).suffix.lower())
    place = "" if output is None else f"{Path(output)}: "
    if kind is None:
        raise OutputError(f"{place}a report's name must end in .html, .svg or .dot")
    if kind == "html" and view is not None:
        raise OutputError(f"{place}--view picks the chart in a .svg or .dot file, and a page has no such choice")
    if kind != "html" and has_baseline:
        raise OutputError(f"{place}--baseline needs an .html file")
    if kind == "dot" and view == "arena":
        raise OutputError(f"{place}Graphviz does not draw the arena view; name a .svg file")
    return kind


def _page(found: Explanation, baseline: Plan | None) -> str:
    from memplan_viz.html.page import report_html
    from memplan_viz.text.answer import layout_to_compare

    source = found._source
    if source.is_plan:
        stored = None
    elif found._is_kept:
        own = source.stored_plan_if_any()
        stored = replace(own, plan=found.plan) if own else None
    else:
        stored = layout_to_compare(found.plan.runtime, source)
    return report_html(with_usage(_subject(found)), baseline=baseline, stored=stored)


def _chart(found: Explanation, view: str, kind: str, show_all: bool) -> str:
    from memplan_viz.charts.views import draw_chart

    subject = replace(_subject(found), show_all=show_all)
    with located(found._source.name):
        return draw_chart(with_usage(subject) if view == "training" else subject, view, as_svg=kind == "svg")
