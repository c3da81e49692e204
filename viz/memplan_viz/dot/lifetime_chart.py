"""The lifetime chart in DOT: a row for each mem_shared_id or register, with bars along order_in_graph.

Every position is given, in points, so Graphviz lays nothing out and its time is linear.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import graphviz

from memplan.analysis.layers import register_name, task_name
from memplan.analysis.peaks import PeakProfile
from memplan.lifetimes.timeline import LiveRange, Timeline
from memplan.model.plans import NOT_SHARED
from memplan.util.units import format_size
from memplan_viz.dot.styles import ACCENT, FAINT, PEAK_FILL, block_colour, ctrl_style, dot_label, new_chart
from memplan_viz.text.explanation import step_text
from memplan_viz.text.labels import fit_text, label, round_step, step_number, text_width

MOST_BARS = _MOST_ARROWS = 3000
_MOST_UNSHARED_ROWS = 12
_ROW, _BAR, _LINE, _FONT = 18, 14, 4, 9
_WIDEST_STEP, _WIDEST_CHART = 64, 1100


class _Row(NamedTuple):
    name: str
    size: int
    spans: Sequence[LiveRange]
    is_block: bool = False


def lifetime_chart(timeline: Timeline, peak: PeakProfile) -> str:
    rows, hidden = _rows(timeline)
    steps = len(timeline.steps)
    pitch = min(_WIDEST_STEP, _WIDEST_CHART / steps)
    chart = new_chart("lifetimes", layout="nop2", splines="line", outputorder="nodesfirst")
    chart.node_attr.update(fixedsize="true", fontsize=str(_FONT), margin="0")
    bottom, wholes = -_ROW * len(rows), {name for span in timeline.spans.values() for name in span.part_of}
    _box(chart, "peak", (peak.step + 0.5) * pitch, (bottom + _ROW) / 2, max(pitch, 1.5), _ROW - bottom, PEAK_FILL)
    for index, row in enumerate(rows):
        y = -_ROW * index
        _text(chart, f"name{index}", row.name, -70, y, -1)
        _text(chart, f"size{index}", format_size(row.size), -8, y, -1)
        if not row.spans:
            _box(chart, f"r{index}", steps * pitch / 2, y, steps * pitch, _BAR, block_colour(NOT_SHARED))
        for number, span in enumerate(row.spans):
            name = register_name(span.register)
            tip = dot_label(name, f"{span.size:,} B at {span.offset:,}, mem_shared_id {span.block}")
            if span.part_of or span.register.id in wholes:
                middle, length = (span.lower + span.upper) * pitch / 2, (span.upper - span.lower) * pitch
                _box(chart, f"r{index}_{number}", middle, y, length, _LINE, block_colour(span.block), tooltip=tip)
            for piece, (lower, upper, _, _) in enumerate(span.parts()):
                if len(row.spans) == 1 and upper == span.upper:
                    upper = max(upper, span.last_use + 1)  # through the task that overwrites it in place
                width = (upper - lower) * pitch
                text = dot_label(fit_text(name, width - 4, _FONT) if row.is_block else "")
                x, colour = (lower + upper) * pitch / 2, block_colour(span.block)
                _box(chart, f"r{index}_{number}_{piece}", x, y, width, _BAR, colour, label=text, tooltip=tip)
    first_tick = int(timeline.steps[0] is None and pitch < 40)
    for step in range(first_tick, steps, round_step(steps, int(steps * pitch / 40) or 1)):
        _text(chart, f"tick{step}", step_number(timeline, step), (step + 0.5) * pitch, 2 * _ROW, 0)
        if pitch >= 40 and timeline.steps[step]:
            name = fit_text(task_name(timeline.steps[step]), pitch - 2, _FONT)
            _text(chart, f"task{step}", name, (step + 0.5) * pitch, _ROW + 4, 0)
    _text(chart, "axis", "order_in_graph", -8, 2 * _ROW, -1)
    arrows = _add_arrows(chart, timeline, rows, pitch)
    title = f"Lifetimes. The peak (shaded) is {format_size(peak.bytes)}, at {step_text(timeline, peak.step)}."
    notes = ["Colour is the mem_shared_id."] + ["Dashed arrows are ctrl registers."] * bool(arrows)
    notes += ["A thin bar lies in another register's bytes."] * bool(wholes)
    notes += [f"The {hidden:,} smallest registers are left out."] * bool(hidden)
    notes += [f"Ctrl registers left out: {n:,}." for n in [len(timeline.plan.ctrl_registers) - arrows] if n]
    _text(chart, "title", title, 0, 4.2 * _ROW, 1, size=12)
    _text(chart, "notes", " ".join(notes), 0, 3.3 * _ROW, 1)
    return str(chart.source)


def _rows(timeline: Timeline) -> tuple[list[_Row], int]:
    """Also how many registers were left out."""
    solid = [span for spans in timeline.memories.values() for span in spans if span.size]
    unshared = [span for span in solid if span.block == NOT_SHARED]
    folded = len(unshared) > _MOST_UNSHARED_ROWS
    drawn = sorted((s for s in solid if not (folded and s.block == NOT_SHARED)), key=lambda span: -span.size)
    blocks: dict[int, list[LiveRange]] = defaultdict(list)
    alone = []
    for span in sorted(drawn[:MOST_BARS], key=lambda span: (span.block == NOT_SHARED, span.block, span.lower)):
        if timeline.plan.options.mode == "blocks" and span.block != NOT_SHARED:
            blocks[span.block].append(span)
        else:
            alone.append(_Row(label(register_name(span.register), 40), span.size, [span]))
    rows = [_Row(f"#{block}", max(s.size for s in spans), spans, True) for block, spans in sorted(blocks.items())]
    rows += alone
    if folded:
        rows.append(_Row(f"{len(unshared):,} that are not shared", sum(span.size for span in unshared), []))
    return rows, len(drawn[MOST_BARS:])


def _add_arrows(chart: Any, timeline: Timeline, rows: Sequence[_Row], pitch: float) -> int:
    """From a bar that the source task uses, to one that the target writes; if it can be, on the same bytes."""
    step_of = {task.id: step for step, task in enumerate(timeline.steps) if task}
    ends: dict[int, list[tuple[int, LiveRange]]] = defaultdict(list)
    starts: dict[int | None, list[tuple[int, LiveRange]]] = defaultdict(list)
    for index, row in enumerate(rows):
        for span in row.spans:
            starts[span.writer].append((index, span))
            for user in span.users or [span.last_use]:
                ends[user].append((index, span))
    known = [c for c in timeline.plan.ctrl_registers if c.source in step_of and c.target in step_of][:_MOST_ARROWS]
    for number, ctrl in enumerate(known):
        source, target = step_of[ctrl.source], step_of[ctrl.target]
        pairs = [(not _meet(a, b), i, j) for i, a in ends[source][:20] for j, b in starts[target][:20]]
        _, tail, head = min(pairs, default=(True, -1, -1))  # else along the time axis
        x0, y0, x1, y1 = (source + 0.8) * pitch, -_ROW * tail + 4, (target + 0.2) * pitch, -_ROW * head + 4
        for end, x, y in (("from", x0, y0), ("to", x1, y1)):
            chart.node(f"{end}{number}", "", shape="point", width="0.03", color=ACCENT, pos=f"{x:.2f},{y:.2f}")
        bow = (
            f"{(2 * x0 + x1) / 3:.2f},{(2 * y0 + y1) / 3 + 12:.2f} {(x0 + 2 * x1) / 3:.2f},{(y0 + 2 * y1) / 3 + 12:.2f}"
        )
        reach = max(((x1 - x0) ** 2 / 9 + ((y1 - y0) / 3 - 12) ** 2) ** 0.5, 6)
        neck = f"{x1 - 2 * (x1 - x0) / reach:.2f},{y1 - 6 * ((y1 - y0) / 3 - 12) / reach:.2f}"
        path = f"e,{x1:.2f},{y1:.2f} {x0:.2f},{y0:.2f} {bow} {neck}"
        chart.edge(f"from{number}", f"to{number}", pos=path, penwidth="0.8", **ctrl_style(ctrl))
    return len(known)


def _meet(one: LiveRange, other: LiveRange) -> bool:
    return one.block == other.block and one.offset < other.offset + other.size and other.offset < one.offset + one.size


def _box(chart: Any, name: str, x: float, y: float, width: float, height: float, fill: str, **more: Any) -> None:
    size = {"width": f"{max(width, 1) / 72:.4f}", "height": f"{height / 72:.4f}"}
    outline = FAINT if more and width > 3 else fill
    chart.node(name, pos=f"{x:.2f},{y:.2f}", fillcolor=fill, color=outline, **size, **{"label": "", **more})


def _text(chart: Any, name: str, text: str, x: float, y: float, side: int, size: int = _FONT) -> None:
    """The text ends at x if `side` is -1, is centred on it if 0, and starts there if 1."""
    width = text_width(text, size) + 4
    chart.node(
        name,
        graphviz.nohtml(dot_label(text) + ("\\r", "", "\\l")[side + 1]),
        shape="plaintext",
        style="",
        fontsize=str(size),
        pos=f"{x + side * width / 2:.2f},{y:.2f}",
        width=f"{width / 72:.4f}",
        height="0.2",
    )
