"""The arena map under its live-bytes curve, as a still picture: for notebooks, READMEs and reviews."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from memplan.analysis.layers import register_name
from memplan.analysis.peaks import PeakProfile, peak_of
from memplan.lifetimes.timeline import LiveRange, Timeline, timeline_of
from memplan.model.graph import is_scratch
from memplan.model.plans import Plan, Verdict
from memplan.util.units import format_size
from memplan_viz.html.templates import render
from memplan_viz.text.explanation import step_text
from memplan_viz.text.labels import fit_text, label, round_step, step_number

_WIDTH, _CURVE_HEIGHT, _MAP_HEIGHT = 840, 80, 300
_MOST_BOXES = 5000
_MOST_MEMORIES = 8
KINDS = {
    "temporary": "#8ecbf0",
    "in place": "#eeb54d",
    "input or output": "#f3ec8a",
    "not shared": "#c4c9d1",
    "scratch": "#e06a2c",
}


class _Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    kind: str
    text: str
    tip: str


def chart_svg(plan: Plan, verdict: Verdict) -> str:
    timeline = timeline_of(plan)
    limits = arena_limits(plan, verdict)
    names = sorted(timeline.memories, key=lambda name: -timeline.arena_bytes(name))
    steps = len(timeline.steps)
    ticks = range(int(timeline.steps[0] is None and steps > 1), steps, round_step(steps, 12))
    return render(
        "arena.svg",
        panels=[_panel(timeline, peak_of(timeline, name), limits.get(name)) for name in names[:_MOST_MEMORIES]],
        left_out=len(names[_MOST_MEMORIES:]),
        ticks=[((step + 0.5) * _WIDTH / steps, step_number(timeline, step)) for step in ticks],
        kinds=KINDS,
        runtime=plan.runtime,
        width=_WIDTH,
        curve_height=_CURVE_HEIGHT,
        map_height=_MAP_HEIGHT,
    )


def arena_limits(plan: Plan, verdict: Verdict) -> dict[str, int]:
    """Where to draw each capacity: less what the runtime needs beside the arena that is drawn."""
    return {name: max(size - plan.runtime.extra_bytes.get(name, 0), 0) for name, size in verdict.capacity.items()}


def span_kinds(spans: Sequence[LiveRange]) -> list[str]:
    """For each, a key of KINDS."""
    overwritten = {span.overwrites for span in spans}
    return [_kind(span, span.overwrites is not None or span.register.id in overwritten) for span in spans]


def _kind(span: LiveRange, is_in_place: bool) -> str:
    if is_scratch(span.register):
        return "scratch"
    if span.chain is None and span.size:
        return "not shared"
    if is_in_place:
        return "in place"
    return "input or output" if span.is_input or span.hold == "output" else "temporary"


def _panel(timeline: Timeline, peak: PeakProfile, capacity: int | None) -> dict[str, Any]:
    spans, steps = timeline.memories[peak.memory], len(timeline.steps)
    shown_capacity = capacity if capacity is not None and capacity <= 2 * peak.arena else None
    top = max(peak.arena, peak.bytes, shown_capacity or 0, 1)
    boxes = sorted(_boxes(spans, _WIDTH / steps, _MAP_HEIGHT / top), key=lambda box: -box.width * box.height)
    tick = 1 << (top // 6).bit_length()
    return {
        "peak": peak,
        "name": f"{label(peak.memory, 24)}: " if len(timeline.memories) > 1 else "",
        "where": step_text(timeline, peak.step),
        "peak_x": (peak.step + 0.5) * _WIDTH / steps,
        "curve": _curve_path(peak.curve, top),
        "top": top,
        "capacity": shown_capacity,
        "addresses": range(0, top + 1, tick),
        "boxes": boxes[:_MOST_BOXES],
        "kinds": {box.kind for box in boxes},
        "hidden": len(boxes[_MOST_BOXES:]),
    }


def _boxes(spans: Sequence[LiveRange], per_step: float, per_byte: float) -> Iterator[_Box]:
    for span, kind in zip(spans, span_kinds(spans), strict=True):
        name = register_name(span.register)
        for lower, upper, begin, end in span.parts():
            width, height = (upper - lower) * per_step, (end - begin) * per_byte
            text = fit_text(name, width - 6, 10) if height >= 12 else ""
            tip = f"{label(name)}: {format_size(span.size)} ({span.size:,} B) at {span.offset:,}"
            yield _Box(lower * per_step, _MAP_HEIGHT - end * per_byte, width, height, kind, text, tip)


def _curve_path(curve: Sequence[int], top: int) -> str:
    """Where steps outnumber pixels, each pixel shows the highest of its steps."""
    columns = min(len(curve), _WIDTH)
    moves = [f"M0 {_CURVE_HEIGHT}"]
    for column in range(columns):
        height = max(curve[column * len(curve) // columns : (column + 1) * len(curve) // columns])
        moves.append(f"V{_CURVE_HEIGHT * (1 - height / top):.1f}H{(column + 1) * _WIDTH / columns:.1f}")
    return "".join([*moves, f"V{_CURVE_HEIGHT}Z"])
