"""The report: one HTML file that loads nothing from elsewhere."""

import base64
import hashlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from memplan.analysis.compare import compare_plans, wording
from memplan.analysis.peaks import PeakProfile, rank_peaks
from memplan.analysis.strategies import COLOURING_EFFORT, MOST_FOR_GREEDY_OFFSETS, Strategies, compare_strategies
from memplan.lifetimes.timeline import Timeline, timeline_of
from memplan.model.faults import Fault
from memplan.model.plans import Plan, TilingPoint, Verdict
from memplan.model.source import StoredPlan
from memplan.util.errors import OutputError, counted
from memplan.verifier import check_plan
from memplan_viz.dot.graphviz_runner import svg_of_dot
from memplan_viz.dot.task_graph import task_graph
from memplan_viz.html.arena_chart import arena_limits
from memplan_viz.html.page_data import plan_data, script_json
from memplan_viz.html.schedule_chart import schedule_view
from memplan_viz.html.templates import asset, render
from memplan_viz.html.tiling_chart import tiling_view
from memplan_viz.text.explanation import arena_shares, capacity_text, next_peak_text, step_text
from memplan_viz.text.labels import label, percent
from memplan_viz.text.ladder import step_name

_SCRIPTS = ("text", "model", "raster", "surface", "chart", "gestures", "panel", "table", "main")
_GRAPH_SECONDS = 20.0
_MOST_CHANGES = 200


class _Bar(NamedTuple):
    name: str
    bytes: int
    style: str = ""


def report_html(
    plan: Plan,
    verdict: Verdict,
    *,
    title: str,
    baseline: Plan | None = None,
    stored: StoredPlan | None = None,
    faults: Sequence[Fault] | None = None,
    curve: Sequence[TilingPoint] = (),
) -> str:
    """`stored` is the placement that the input came with, and may be `plan` itself.

    The plan is verified here unless its `faults` are given.
    """
    timeline, limits = timeline_of(plan), verdict.capacity
    peaks = rank_peaks(timeline, verdict.excess_bytes)
    maker = stored.maker if stored and stored.plan is plan else plan.runtime.placed_by
    original = stored if stored and stored.plan is not plan else None
    strategies = compare_strategies(plan)
    floor = _floor(plan, strategies)
    data = plan_data(timeline, peaks, arena_limits(plan, verdict))
    if baseline is not None:
        old = timeline_of(baseline)
        data["baseline"] = plan_data(old, rank_peaks(old), {})
    schedule = schedule_view(timeline, verdict)
    script = "\n".join(asset(f"{name}.js") for name in _SCRIPTS)
    return render(
        "report.html",
        title=label(title, 200),
        plan=plan,
        contents=_contents(plan),
        maker=maker,
        original=original,
        floor=floor,
        faults=check_plan(plan).faults if faults is None else faults,
        spare={p.memory: limits[p.memory] - verdict.needed_bytes.get(p.memory, 0) for p in peaks if p.memory in limits},
        verdict=verdict,
        peak_views=[_peak_view(timeline, peak, verdict) for peak in peaks],
        bars=_strategy_bars(plan, strategies, maker, original, floor),
        strategies=strategies,
        colouring_effort=COLOURING_EFFORT,
        most_for_greedy=MOST_FOR_GREEDY_OFFSETS,
        comparison=None if baseline is None else _comparison_view(baseline, plan),
        graph=_graph_view(timeline, peaks[0]) if peaks else None,
        percent=percent,
        step_name=step_name,
        schedule=schedule,
        tiling=tiling_view(curve, min(limits.values(), default=None)),
        style=asset("report.css") + (asset("schedule.css") if schedule else ""),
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


def _contents(plan: Plan) -> list[str]:
    graph = plan.graph
    ctrl = [counted(len(plan.ctrl_registers), "ctrl register")] if plan.ctrl_registers else []
    sizes = [counted(len(graph.tasks), "task"), counted(len(graph.registers), "register"), *ctrl]
    dims = [f"{label(name)}={value}" for name, value in graph.dims.items()]
    return [*sizes, graph.execution, f"{plan.options.mode} mode", *dims]


def _peak_view(timeline: Timeline, peak: PeakProfile, verdict: Verdict) -> dict[str, Any]:
    return {
        "peak": peak,
        "where": step_text(timeline, peak.step),
        "registers": counted(len(peak.live), "register"),
        "next": next_peak_text(timeline, peak),
        "capacity": capacity_text(peak, verdict) if peak.memory in verdict.excess_bytes else "",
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
        "summary": wording.describe_changes(comparison),
        "changes": [(c, wording.kind_text(c), re.sub(r" \(\d+\)$", "", c.register)) for c in changes[:_MOST_CHANGES]],
        "more": len(changes[_MOST_CHANGES:]),
    }


def _graph_view(timeline: Timeline, peak: PeakProfile) -> dict[str, str]:
    source, caption = task_graph(timeline, peak, captioned=False)
    try:
        svg = svg_of_dot(source, _GRAPH_SECONDS)
    except OutputError as error:
        return {"svg": "", "caption": f"It is not drawn, as {error}"}
    # Comments and titles hold only generated ids, and a title would hide the tooltip.
    return {"svg": re.sub(r"<!--.*?-->\n?|<title>.*?</title>\n?", "", svg), "caption": caption}
