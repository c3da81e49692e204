"""The arena map: each register as a box at its positions and its addresses, under the live-bytes curve."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memplan.analysis.peaks import PeakProfile
from memplan.lifetimes.timeline import LiveRange, Rectangle
from memplan.model.graph import is_scratch
from memplan.util.units import format_size
from memplan_viz.charts import panels
from memplan_viz.charts.subject import Subject
from memplan_viz.drawing.furniture import Key, add_byte_axis, add_legend, add_sentence, height_of
from memplan_viz.drawing.lettering import short_names, text_width
from memplan_viz.drawing.shapes import BAD, FAINT, GREY, INK, LABEL_INK, PAPER, WELL, Box, Drawing, Line, Rect, Text
from memplan_viz.text.labels import label

_PLOT_X, _CURVE_HEIGHT, _TALLEST_MAP, _LOWEST_MAP = 84, 58, 400, 100
_AROUND_MAP = 240  # the most pixels that a memory needs beside its map
_MOST_BOXES, _MOST_MEMORIES, _MOST_LABELS = 5000, 4, 300
_SHORTEST_LABEL = 13  # letters of a shortened name; fewer are a mere scrap
_TAIL = "#a9b2be"
KINDS = {
    "temporary": "#8ecbf0",
    "in place": "#eeb54d",
    "input or output": "#f3ec8a",
    "not shared": GREY,
    "scratch": "#e8793a",
    "part of another": "#6fcfb2",
    "overlaps its input": "#e2aecb",
}


class ArenaPart(NamedTuple):
    name: str
    bytes: int
    meaning: str


class _Map(NamedTuple):
    plot: Rect
    steps: int
    top: int  # the address at its upper edge

    def rect(self, part: Rectangle) -> Rect:
        per_step = self.plot.width / self.steps
        x, y = self.plot.x + part.lower * per_step, height_of(self.plot, part.end, self.top)
        return Rect(x, y, (part.upper - part.lower) * per_step, (part.end - part.begin) * self.plot.height / self.top)


def arena_chart(subject: Subject) -> Drawing:
    peaks = subject.peaks if subject.show_all else subject.peaks[:_MOST_MEMORIES]
    drawing = panels.start_chart(
        subject, f"where each {subject.noun} lies in the arena", [peak.memory for peak in peaks]
    )
    add_sentence(drawing, subject.plan.runtime.headline or "", "runtime", INK, 12)
    room = _TALLEST_MAP if subject.show_all else (drawing.room - 30) // max(len(peaks), 1) - _AROUND_MAP
    for peak in peaks:
        is_minor = 20 * peak.arena < peaks[0].arena
        _add_memory(drawing, subject, peak, _LOWEST_MAP if is_minor else min(room, _TALLEST_MAP))
    panels.add_omitted_memories(drawing, subject.peaks[len(peaks) :])
    return drawing


def arena_parts(subject: Subject) -> list[ArenaPart]:
    """A microcontroller's whole arena from the bottom up, which they add up to. Other targets have none."""
    runtime = subject.plan.runtime
    if runtime.head_bytes is None or runtime.tail_bytes is None:
        return []
    at_peak = (entry for peak in subject.peaks for entry in peak.live)
    scratch = min(sum(entry.bytes for entry in at_peak if is_scratch(entry.span.register)), runtime.head_bytes)
    return [
        ArenaPart("head without scratch", runtime.head_bytes - scratch, "the tensors, and the holes between them"),
        ArenaPart(
            "scratch at the peak", scratch, "the rest of the head: working memory of the kernel that runs at the peak"
        ),
        ArenaPart(
            "start-up",
            runtime.total_bytes - runtime.head_bytes - runtime.tail_bytes,
            "needed only while the interpreter starts",
        ),
        ArenaPart("tail", runtime.tail_bytes, "the runtime's records, and data that the kernels keep between runs"),
    ]


def span_kinds(spans: Sequence[LiveRange]) -> list[str]:
    """For each, a key of KINDS."""
    overwritten = {span.overwrites for span in spans}
    return [_kind(span, span.overwrites is not None or span.register.id in overwritten) for span in spans]


def _kind(span: LiveRange, is_in_place: bool) -> str:
    applies = {
        "scratch": is_scratch(span.register),
        "not shared": span.chain is None and span.size > 0,
        "part of another": bool(span.part_of),
        "overlaps its input": bool(span.overlaps),
        "in place": is_in_place,
        "input or output": span.is_input or span.hold == "output",
    }
    return next((kind for kind, holds in applies.items() if holds), "temporary")


def _add_memory(drawing: Drawing, subject: Subject, peak: PeakProfile, height: float) -> None:
    timeline, runtime = subject.timeline, subject.plan.runtime
    has_tail = runtime.tail_bytes is not None
    whole = max(peak.arena, peak.bytes, runtime.total_bytes if has_tail else 0, 1)
    curve_limit = panels.shown_limit(subject.arena_limit(peak.memory), peak.arena)
    limit = panels.shown_limit(subject.verdict.capacity.get(peak.memory), whole) if has_tail else curve_limit
    panels.add_memory_heading(drawing, subject, peak)
    curve = Rect(_PLOT_X, drawing.y + 22, drawing.right - _PLOT_X - 44 * has_tail, _CURVE_HEIGHT)
    panels.add_curve(drawing, curve, peak, None if has_tail else limit)
    plot = curve._replace(y=curve.y + curve.height + 30, height=height)
    drawing.add(Text(_PLOT_X - 6, curve.y - 15, "live bytes", "axis", FAINT, "end"))
    drawing.add(Text(_PLOT_X - 6, plot.y - 15, "address", "axis", FAINT, "end"), Box(plot, WELL))
    area = _Map(plot, len(timeline.steps), max(whole, limit or 0))
    add_byte_axis(drawing, plot, area.top)
    keys, hidden = _add_boxes(drawing, subject, timeline.memories[peak.memory], area)
    keys += _add_wholes(drawing, subject, timeline.memories[peak.memory], area)
    keys += _add_head_and_tail(drawing, subject, area)
    keys += _add_collisions(drawing, subject, peak.memory, area)
    if limit is not None and limit < whole:
        drawing.add(Box(area.rect(Rectangle(0, area.steps, limit, whole)), None, BAD, "excess", thickness=1.5))
    panels.add_limit(drawing, plot, (), area.top, limit)
    drawing.y = plot.y + plot.height
    panels.add_peak_mark(drawing, panels.x_of(plot, timeline, peak.step + 0.5), curve.y, drawing.y)
    panels.add_position_axis(drawing, plot, subject)
    add_legend(drawing, [*keys, panels.PEAK_KEY, *panels.limit_keys(subject, peak.memory, limit)])
    add_sentence(drawing, f"The {hidden:,} smallest boxes are left out. --all draws them." * bool(hidden), "omitted")


def _add_boxes(drawing: Drawing, subject: Subject, spans: Sequence[LiveRange], area: _Map) -> tuple[list[Key], int]:
    """Returns the legend, and how many boxes were left out."""
    kinds = dict(zip(spans, span_kinds(spans), strict=True))
    boxes = [(area.rect(part), span) for span in spans for part in span.parts()]
    boxes.sort(key=lambda box: -box[0].width * box[0].height)
    shown = boxes if subject.show_all else boxes[:_MOST_BOXES]
    for rect, span in shown:
        outline = PAPER if min(rect.width, rect.height) > 2 else None
        drawing.add(Box(rect, KINDS[kinds[span]], outline, "bar", panels.span_tip(subject, span), thickness=0.6))
    _add_labels(drawing, subject, shown[:_MOST_LABELS])
    used = {kinds[span] for _, span in shown}
    return [Key(kind, colour) for kind, colour in KINDS.items() if kind in used], len(boxes) - len(shown)


def _add_labels(drawing: Drawing, subject: Subject, boxes: Sequence[tuple[Rect, LiveRange]]) -> None:
    """Along the longer side of a register's largest box. In an unsafe plan one box may lie on another."""
    roomy: dict[str, Rect] = {}
    for rect, span in boxes:
        is_roomy = min(rect.width, rect.height) >= 14 and max(rect.width, rect.height) >= 30
        if is_roomy and not any(map(rect.meets, roomy.values())):
            roomy.setdefault(subject.name_of(span), rect)
    widths = {name: max(rect.width, rect.height) - 6 for name, rect in roomy.items()}
    for name, text in short_names(widths, (subject.name_of(span) for _, span in boxes)).items():
        rect, text = roomy[name], text if text == name or len(text) >= _SHORTEST_LABEL else ""
        if text and text_width(text) + 6 <= rect.width:
            drawing.add(Text(rect.x + 3, rect.middle, text, "label", LABEL_INK))
        elif text:
            drawing.add(Text(rect.x + rect.width / 2, rect.y + rect.height - 3, text, "label", LABEL_INK, upright=True))


def _add_wholes(drawing: Drawing, subject: Subject, spans: Sequence[LiveRange], area: _Map) -> list[Key]:
    """An outline around each register that others are parts of, for as long as it or one of them is live."""
    extents: dict[LiveRange, Rectangle] = {}
    for part in spans:
        for whole in map(subject.timeline.spans.__getitem__, part.part_of):
            old = extents.get(whole, Rectangle(whole.lower, whole.upper, whole.offset, whole.offset + whole.size))
            extents[whole] = old._replace(lower=min(old.lower, part.lower), upper=max(old.upper, part.upper))
    for whole, extent in extents.items():
        drawing.add(Box(area.rect(extent), None, INK, "whole", panels.span_tip(subject, whole), dashed=True))
    return [Key(f"a {subject.noun}, around the {subject.noun}s that are parts of it", INK, dashes="4 2")] * bool(
        extents
    )


def _add_head_and_tail(drawing: Drawing, subject: Subject, area: _Map) -> Iterator[Key]:
    if not (parts := arena_parts(subject)):
        return
    tensors, scratch, _, tail = parts
    total, head = subject.plan.runtime.total_bytes, tensors.bytes + scratch.bytes
    band = area.rect(Rectangle(0, area.steps, total - tail.bytes, total))
    drawing.add(Box(band, _TAIL, role="tail", tip=f"tail: {tail.meaning}"))
    for name, rect in (("tail", band), ("head", area.rect(Rectangle(0, area.steps, 0, head)))):
        x = rect.right + 5
        drawing.add(Line([(x, rect.y + 1), (x, rect.y + max(rect.height - 1, 2))], FAINT, thickness=2))
        drawing.add(Text(x + 5, rect.middle - 7 * (name == "tail" and rect.height < 14), name, "axis"))
    yield Key(f"tail (the runtime's records), {format_size(tail.bytes)}", _TAIL)
    yield Key(f"head, {format_size(head)}, with {format_size(scratch.bytes)} of scratch at the peak", WELL, FAINT)


def _add_collisions(drawing: Drawing, subject: Subject, memory: str, area: _Map) -> list[Key]:
    faulty = [span for span in subject.faulty if span.register.memory == memory]
    for span in faulty:
        extent = Rectangle(span.lower, max(span.upper, span.last_use + 1), span.offset, span.offset + span.size)
        drawing.add(
            Box(_visible(area.rect(extent)), None, BAD, "faulty", panels.span_tip(subject, span), thickness=1.5)
        )
    keys = [panels.FAULT_KEY._replace(colour=None)] * bool(faulty)
    for fault in (fault for fault in subject.faults if fault.memory == memory):
        spans = subject.spans_of(fault)
        if fault.bytes and len(spans) > 1 and (steps := panels.collision_steps(*spans[:2])):
            rect = _visible(area.rect(Rectangle(steps.start, steps.stop, *fault.bytes)))
            drawing.add(Box(rect, BAD, None, "collision", label(fault.message, 400)))
            keys[1:] = [Key(f"two {subject.noun}s on the same bytes", BAD)]
    return keys


def _visible(rect: Rect) -> Rect:
    return rect._replace(width=max(rect.width, 3), height=max(rect.height, 3))
