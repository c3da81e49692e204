"""`report`: a plan as a page or a chart. The views are imported late, since few callers need them."""

import os
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from memplan.analysis.peaks import rank_peaks
from memplan.api.comparing import open_to_compare, plan_to_compare
from memplan.api.explaining import Explanation, explain
from memplan.api.loading import Model, split_options
from memplan.formats.files import write_whole
from memplan.gate.protection import refuse_output
from memplan.model.options import Capacity, check_path, one_of
from memplan.model.plans import Plan
from memplan.model.registry import VIEWS
from memplan.runtimes.verdict import judge
from memplan.util.errors import InputError, OutputError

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
    **options: Any,
) -> Report:
    """Draw a plan, and write it to `output` if that is given. A model is planned first, as by `explain`.

    The suffix picks HTML, SVG or DOT. With no output it is HTML, or SVG if a `view` is named.
    """
    kind = _kind_of(output, None if view is None else one_of("view", view, VIEWS), baseline is not None)
    if output is not None:
        refuse_output(
            Path(output), [os.fspath(file) for file in (model, baseline) if isinstance(file, str | os.PathLike)]
        )
    if isinstance(baseline, str) and baseline == "-":
        raise InputError("--baseline needs a file, not standard input")
    bindings, given = split_options(options)
    old = None if baseline is None else plan_to_compare(open_to_compare(baseline, bindings), given, as_is)
    found = explain(model, capacity=capacity, as_is=as_is, **options)
    text = _page(found, old) if kind == "html" else _chart(found, view, kind)
    if output is not None:
        write_whole(Path(output), text.encode())
    return Report(**{part.name: getattr(found, part.name) for part in fields(found)}, text=text)


def notebook_svg(plan: Plan) -> str:
    from memplan_viz.html.arena_chart import chart_svg

    return chart_svg(plan, judge(plan))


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

    source = found._source
    has_scratch = found.plan.runtime.head_bytes is not None and not found._is_kept  # the file's layout has none
    stored = None if source.is_plan or has_scratch else source.stored_plan_if_any()
    stored = replace(stored, plan=found.plan) if stored and found._is_kept else stored
    title = Path(source.name).name if source.name else found.plan.graph.name or "memplan"
    return report_html(
        found.plan,
        found.verdict,
        title=title,
        baseline=baseline,
        stored=stored,
        faults=found.faults,
        curve=found.tiling,
    )


def _chart(found: Explanation, view: str | None, kind: str) -> str:
    from memplan_viz.dot import draw_chart
    from memplan_viz.html.arena_chart import chart_svg

    if view == "arena":
        return chart_svg(found.plan, found.verdict)
    if not (peaks := rank_peaks(found._timeline, found.verdict.excess_bytes)):
        raise InputError(f"{found._source.name}: all its registers are external, so there is nothing to draw")
    return draw_chart(found._timeline, peaks[0], view, as_svg=kind == "svg")
