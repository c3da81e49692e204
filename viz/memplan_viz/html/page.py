"""The report: one HTML file that loads nothing from elsewhere."""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from memplan.analysis.compare import Change, Comparison, compare_plans, wording
from memplan.analysis.peaks import PeakProfile, rank_peaks
from memplan.analysis.strategies import COLOURING_EFFORT, MOST_FOR_GREEDY_OFFSETS, Strategies, compare_strategies
from memplan.lifetimes.timeline import timeline_of
from memplan.model.plans import Plan, verdict_as_given
from memplan.model.source import StoredPlan
from memplan.model.wording import MODEL
from memplan.training.pipeline.figures import PipelinePlan, figures_of
from memplan.util.errors import OutputError, counted
from memplan_viz.charts.arena import arena_parts
from memplan_viz.charts.schedule import schedule_chart
from memplan_viz.charts.subject import Subject
from memplan_viz.charts.tasks import default_graph
from memplan_viz.charts.tiling import tiling_chart
from memplan_viz.charts.training import training_chart
from memplan_viz.dot.graphviz_runner import bare_svg, svg_of_dot
from memplan_viz.drawing.svg import svg_of
from memplan_viz.html.advice import advice_lines
from memplan_viz.html.page_data import plan_data, script_json
from memplan_viz.html.templates import asset, render
from memplan_viz.text.explanation import arena_shares, capacity_text, next_peak_text, step_text
from memplan_viz.text.labels import label, percent
from memplan_viz.text.ladder import bounded_bytes, step_name
from memplan_viz.text.terminal import assumption_lines, excess_lines

_SCRIPTS = ("text", "model", "search", "raster", "surface", "chart", "gestures", "panel", "table", "main")
_GRAPH_SECONDS = 20.0
_MOST_CHANGES = 200
_SCHEDULE_WIDTH, _WIDEST_SCHEDULE, _SLOT_WIDTH = 1200, 8000, 4  # pixels; a long step scrolls sideways


class _Bar(NamedTuple):
    name: str
    bytes: int
    style: str = ""


def report_html(
    subject: Subject, *, baseline: Plan | None = None, stored: StoredPlan | None = None, failures: Sequence[str] = ()
) -> str:
    """`stored` is the placement that the input came with, and may be the plan itself. `failures` are the gate's."""
    subject = replace(subject, is_on_page=True)
    plan, verdict, timeline, peaks = subject.plan, subject.verdict, subject.timeline, subject.peaks
    given, pipeline = verdict_as_given(verdict), figures_of(plan, verdict)
    limited = [p.memory for p in peaks if p.memory in given.capacity] if given is verdict else given.capacity
    maker = stored.maker if stored and stored.plan is plan else plan.runtime.placed_by
    original = stored if stored and stored.plan is not plan else None
    strategies = compare_strategies(plan)
    floor = _floor(plan, strategies)
    data = plan_data(timeline, peaks, {p.memory: subject.arena_limit(p.memory) for p in peaks}, subject.faulty)
    if baseline is not None:
        old = timeline_of(baseline)
        data["baseline"] = plan_data(old, rank_peaks(old), {}, ())
    script = "\n".join(asset(f"{name}.js") for name in _SCRIPTS)
    return render(
        "report.html",
        title=label(subject.title, 200),
        plan=plan,
        contents=_contents(subject),
        names=subject.names,
        noun=subject.noun,
        task_noun=subject.task_noun,
        position_noun=subject.position_noun,
        has_weights=subject.names.nouns == MODEL,
        checks=list(assumption_lines(plan.assumptions)),
        maker=maker,
        original=original,
        floor=floor,
        faults=subject.faults,
        failures=failures,
        misses=list(excess_lines(verdict)),
        advice=advice_lines(subject, pipeline),
        arena_parts=arena_parts(subject),
        spare={name: given.capacity[name] - given.needed_bytes.get(name, 0) for name in limited},
        verdict=given,
        peak_views=[_peak_view(subject, peak) for peak in peaks],
        bars=_strategy_bars(plan, strategies, maker, original, floor),
        strategies=strategies,
        colouring_effort=COLOURING_EFFORT,
        most_for_greedy=MOST_FOR_GREEDY_OFFSETS,
        comparison=None if baseline is None else _comparison_view(baseline, plan),
        graph=_graph_view(subject) if peaks else None,
        percent=percent,
        step_name=step_name,
        bounded_bytes=bounded_bytes,
        schedule=pipeline and _schedule_svg(subject, pipeline),
        training=subject.usage and svg_of(training_chart(subject, subject.usage)),
        tiling=subject.tiling and {"svg": svg_of(tiling_chart(subject)), "points": subject.tiling},
        style=asset("report.css"),
        data=script_json(data),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _floor(plan: Plan, strategies: Strategies | None) -> int | None:
    """A framework's placement comes with no floor, and ours holds for it only if it keeps to our rules."""
    summary = plan.summary
    if summary.lower_bound_bytes or not summary.arena_bytes:
        return summary.lower_bound_bytes
    return strategies.live_floor if strategies and strategies.live_floor <= summary.arena_bytes else None


def _contents(subject: Subject) -> list[str]:
    plan, graph = subject.plan, subject.plan.graph
    ctrl = [counted(len(plan.ctrl_registers), subject.names.ctrl_noun)] if plan.ctrl_registers else []
    sizes = [counted(len(graph.tasks), subject.names.nouns.task), counted(len(graph.registers), subject.noun), *ctrl]
    dims = [f"{label(name)}={value}" for name, value in graph.dims.items()]
    return [*sizes, f"{graph.execution} execution", f"{plan.options.mode} mode", *dims]


def _peak_view(subject: Subject, peak: PeakProfile) -> dict[str, Any]:
    timeline, verdict = subject.timeline, subject.verdict
    return {
        "peak": peak,
        "where": step_text(timeline, peak.step),
        "registers": counted(len(peak.live), subject.noun),
        "next": next_peak_text(timeline, peak),
        "capacity": capacity_text(timeline, peak, verdict) if peak.memory in verdict.excess_bytes else "",
        "shares": arena_shares(timeline, peak),
    }


def _strategy_bars(
    plan: Plan, strategies: Strategies | None, maker: str, original: StoredPlan | None, floor: int | None
) -> list[_Bar]:
    bars = [_Bar("no reuse", plan.summary.unshared_bytes)]
    if strategies:
        bars.append(_Bar("first-fit colouring", strategies.first_fit_colouring))
        bars.append(_Bar("greedy by size, blocks", strategies.greedy_colouring))
        bars.append(_Bar("CP-SAT colouring", strategies.cpsat_colouring))
        if strategies.greedy_offsets is not None:
            bars.append(_Bar("greedy by size, offsets", strategies.greedy_offsets))
    if original:
        bars.append(_Bar(f"{original.maker}'s plan", original.plan.summary.arena_bytes))
    bars.append(_Bar(f"{maker}, {plan.options.mode}", plan.summary.arena_bytes, "ours"))
    return bars if floor is None else [*bars, _Bar("floor", floor, "floor")]


def _comparison_view(baseline: Plan, plan: Plan) -> dict[str, Any]:
    comparison = compare_plans(baseline, plan)
    changes = sorted(comparison.changes, key=lambda change: -change.delta)
    return {
        "old": sum(baseline.needed_bytes.values()),
        "delta": comparison.delta,
        "settings": wording.describe_settings(wording.settings_of(baseline), wording.settings_of(plan)),
        "summary": wording.describe_changes(comparison),
        "changes": [_change_row(comparison, change) for change in changes[:_MOST_CHANGES]],
        "more": len(changes[_MOST_CHANGES:]),
    }


def _change_row(comparison: Comparison, change: Change) -> tuple[Change, str, str, str]:
    """The search knows a name without the number that makes it unique."""
    layer, name = wording.shown_names(comparison, change)
    return change, wording.kind_text(change), re.sub(r" \(\d+\)$", "", name), layer


def _schedule_svg(subject: Subject, pipeline: PipelinePlan) -> str:
    width = min(max(_SCHEDULE_WIDTH, _SLOT_WIDTH * max(map(len, pipeline._slots.values()))), _WIDEST_SCHEDULE)
    return svg_of(schedule_chart(replace(subject, show_all=True), pipeline, width))


def _graph_view(subject: Subject) -> dict[str, str]:
    source, caption = default_graph(subject)
    try:
        return {"svg": bare_svg(svg_of_dot(source, _GRAPH_SECONDS)), "caption": caption}
    except OutputError as error:
        return {"svg": "", "caption": f"It is not drawn, because {error}"}
