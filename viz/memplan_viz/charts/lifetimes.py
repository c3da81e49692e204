"""The lifetime chart: for each memory its live bytes, over a row for each register or mem_shared_id that matters."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from memplan.analysis.layers import NO_LAYER, layer_of
from memplan.analysis.peaks import PeakProfile, live_curve
from memplan.lifetimes.timeline import LiveRange
from memplan.model.plans import NOT_SHARED
from memplan.util.errors import counted
from memplan.util.units import format_size
from memplan_viz.charts import panels
from memplan_viz.charts.subject import Subject
from memplan_viz.drawing.furniture import Key, add_legend, add_sentence, columns, highest_by_pixel
from memplan_viz.drawing.lettering import short_names, text_width
from memplan_viz.drawing.shapes import (
    BAD,
    FAINT,
    INK,
    LABEL_INK,
    MARGIN,
    WELL,
    Box,
    Boxes,
    Drawing,
    Line,
    Rect,
    Text,
)
from memplan_viz.text.explanation import ctrl_text
from memplan_viz.text.labels import label

_NAME_WIDTH, _SHORT_NAME, _PLOT_X = 232, 60, 322
_ROW, _CURVE_HEIGHT = 17, 58
_THINNEST, _THICKEST = 1.5, 15
_MOST_MEMORIES, _MOST_ROWS, _FEWEST_ROWS, _MOST_ARROWS = 4, 46, 3, 40
_AROUND_ROWS, _NOTES = 175, 130  # the most pixels that a memory needs beside its rows, and the notes at the end
_UNSHARED_TURN = 5
_GROUP, _CTRL_DASHES = "#9aa5b4", "3 2"


class _Row(NamedTuple):
    name: str
    spans: Sequence[LiveRange]
    is_block: bool = False

    @property
    def is_unshared(self) -> bool:
        return self.spans[0].block == NOT_SHARED

    @property
    def size(self) -> int:
        """A block is as large as its largest register with the padding."""
        return max(span.size - span.padding * (not self.is_block) for span in self.spans)


def lifetime_chart(subject: Subject) -> Drawing:
    peaks = subject.peaks if subject.show_all else subject.peaks[:_MOST_MEMORIES]
    drawing = panels.start_chart(subject, f"when each {subject.noun} is live", [peak.memory for peak in peaks])
    rows = [_ranked_rows(subject, peak) for peak in peaks]
    counts = list(map(len, rows))
    if not subject.show_all:
        counts = _row_counts(subject, peaks, counts, int(drawing.room - _NOTES - _AROUND_ROWS * len(peaks)) // _ROW)
    keys = [key for own in zip(peaks, rows, counts, strict=True) for key in _add_memory(drawing, subject, *own)]
    add_legend(drawing, dict.fromkeys(keys))
    add_sentence(
        drawing,
        f"A thicker bar is a larger {subject.noun}, and bold rows are live at the peak. "
        f"Live bytes include the padding for alignment, but a {subject.noun}'s size does not.",
    )
    panels.add_omitted_memories(drawing, subject.peaks[len(peaks) :])
    return drawing


def _row_counts(subject: Subject, peaks: Sequence[PeakProfile], wanted: Sequence[int], room: int) -> list[int]:
    """A later memory in which nothing ever changes gets few. What one does not need goes to the others."""
    is_dull = [peak is not peaks[0] and min(peak.curve.heights) == peak.bytes and not subject.faults for peak in peaks]
    wanted = [min(count, _FEWEST_ROWS) if dull else count for count, dull in zip(wanted, is_dull, strict=True)]
    fitting = (most for most in range(_MOST_ROWS, _FEWEST_ROWS, -1) if sum(min(most, own) for own in wanted) <= room)
    most = next(fitting, _FEWEST_ROWS)
    return [min(most, own) for own in wanted]


def _ranked_rows(subject: Subject, peak: PeakProfile) -> list[_Row]:
    """First those in a fault, then by turns the largest at the peak and the largest of all.

    Those that are never shared are mere stripes, so they get one turn in several.
    """
    blocks: dict[int, list[LiveRange]] = defaultdict(list)
    rows = []
    for span in (span for span in subject.timeline.memories[peak.memory] if span.size):
        if subject.plan.options.mode == "blocks" and span.block != NOT_SHARED:
            blocks[span.block].append(span)
        else:
            rows.append(_Row(subject.name_of(span), [span]))
    rows += [_Row(f"block {block}", spans, True) for block, spans in blocks.items()]
    rows.sort(key=lambda row: -row.size)
    live = {entry.span for turn, entry in enumerate(peak.live) if turn < 3 or 200 * entry.bytes >= peak.bytes}
    turns = {
        index: _UNSHARED_TURN * turn for turn, index in enumerate(i for i, row in enumerate(rows) if row.is_unshared)
    }
    shared = [index for index in range(len(rows)) if index not in turns]
    for ranking in (shared, [index for index in shared if not live.isdisjoint(rows[index].spans)]):
        turns |= {index: turn for turn, index in enumerate(ranking)}
    faults = [min(subject.faulty.get(span, len(subject.faulty)) for span in row.spans) for row in rows]
    return [rows[index] for index in sorted(range(len(rows)), key=lambda index: (faults[index], turns[index]))]


def _add_memory(drawing: Drawing, subject: Subject, peak: PeakProfile, ranked: Sequence[_Row], most: int) -> list[Key]:
    """Returns what the legend needs for it."""
    timeline = subject.timeline
    rows, groups = _split(subject, ranked, most)
    limit = panels.shown_limit(subject.arena_limit(peak.memory), peak.arena)
    panels.add_memory_heading(drawing, subject, peak)
    curve = Rect(_PLOT_X, drawing.y + 10, drawing.right - _PLOT_X, _CURVE_HEIGHT)
    panels.add_curve(drawing, curve, peak, limit)
    drawing.add(Text(MARGIN + 2, curve.y + 8, "live bytes", "axis", FAINT))
    for key in panels.limit_keys(subject, peak.memory, limit):
        drawing.add(Text(MARGIN + 2, curve.y + 24, key.text, "limit", BAD))
    plot = curve._replace(y=curve.y + curve.height + 10, height=_ROW * (len(rows) + len(groups)))
    stripes = [Rect(MARGIN, plot.y + _ROW * i, plot.right - MARGIN, _ROW) for i in range(0, len(rows) + len(groups), 2)]
    drawing.add(Boxes(stripes, WELL))
    curves = [live_curve(group.spans, len(timeline.steps)) for group in groups]
    largest = max([1, *(span.size for row in rows for span in row.spans), *map(max, curves)])
    places = _add_rows(drawing, subject, peak, plot, rows, largest)
    _add_groups(drawing, subject, plot._replace(y=plot.y + _ROW * len(rows)), groups, curves, largest)
    _add_collisions(drawing, subject, plot, places)
    arrows, waits = _add_arrows(drawing, subject, peak, plot, places)
    if waits:
        drawing.add(
            Text(MARGIN + 2, curve.y + 40, f"{subject.names.ctrl_noun}s drawn: {arrows:,} of {waits:,}", "note", FAINT)
        )
    drawing.y = plot.y + plot.height
    panels.add_peak_mark(drawing, panels.x_of(plot, timeline, peak.step + 0.5), curve.y, drawing.y)
    panels.add_position_axis(drawing, plot, subject)
    keys = [*panels.colour_keys(subject, list(places)), panels.PEAK_KEY]
    keys += [Key(f"its bytes are idle, or count as another {subject.noun}'s", None, FAINT)] * any(
        map(_is_counted_elsewhere, places)
    )
    keys += [panels.FAULT_KEY._replace(colour=None)] * (not subject.faulty.keys().isdisjoint(places))
    keys += [Key("capacity", BAD, dashes=panels.CAPACITY_DASHES)] * (limit is not None)
    others = f"the other {subject.noun}s of a layer, with their number and their peak"
    keys += [Key(others, _GROUP)] * bool(groups)
    return keys + [Key(f"{subject.names.ctrl_noun} (a wait)", INK, dashes=_CTRL_DASHES)] * bool(arrows)


def _split(subject: Subject, ranked: Sequence[_Row], most: int) -> tuple[list[_Row], list[_Row]]:
    """The rows to draw, in their order on the page, and all other registers in a row for each layer."""
    kept = len(ranked) if len(ranked) <= most else most - max(most // 4, 1)
    layers = defaultdict(list)
    for span in (span for row in ranked[kept:] for span in row.spans):
        layers["not shared" if span.block == NOT_SHARED else layer_of(span, subject.layers)].append(span)
    groups = sorted((_Row(*item) for item in layers.items()), key=lambda row: -sum(span.size for span in row.spans))
    if len(groups) > (room := most - kept):
        others = groups[room - 1 :]
        name = counted(len(others), "other layer") if room > 1 else "all others"
        groups[room - 1 :] = [_Row(name, [span for row in others for span in row.spans])]
    return sorted(ranked[:kept], key=_place_on_page), groups


def _place_on_page(row: _Row) -> tuple[int, ...]:
    first = row.spans[0]
    return (0, first.block) if row.is_block else (1, row.is_unshared, first.lower, first.upper)


def _add_rows(
    drawing: Drawing, subject: Subject, peak: PeakProfile, plot: Rect, rows: Sequence[_Row], largest: int
) -> dict[LiveRange, float]:
    """Returns the height at which each register is drawn."""
    live = {entry.span for entry in peak.live}
    names = short_names({row.name: _NAME_WIDTH / 1.1 for row in rows})  # bold is wider
    places = {}
    for index, row in enumerate(rows):
        y, is_live = plot.y + _ROW * (index + 0.5), not live.isdisjoint(row.spans)
        colour = INK if subject.faulty.keys().isdisjoint(row.spans) else BAD
        kind = "block" if row.is_block else "register"
        name = f"{row.name}, {counted(len(row.spans), subject.noun)}" if row.is_block else names[row.name]
        drawing.add(Text(MARGIN + 2, y, name, kind, colour, bold=is_live, tip=label(row.name, 200)))
        drawing.add(Text(plot.x - 6, y, format_size(row.size), "size", colour, "end", bold=is_live))
        for span in row.spans:
            drawing.add(*_bars(subject, peak, plot, span, y, largest, alone=not row.is_block))
            places[span] = y
    _add_layers(drawing, subject, plot, rows)
    _add_bar_labels(drawing, subject, plot, {s: places[s] for row in rows if row.is_block for s in row.spans}, largest)
    return places


def _add_layers(drawing: Drawing, subject: Subject, plot: Rect, rows: Sequence[_Row]) -> None:
    """A register with no name may be shown by a short id, such as h1, which leaves room for the layer."""
    unnamed = {i: row for i, row in enumerate(rows) if not (row.is_block or row.spans[0].register.name)}
    short = {i: row for i, row in unnamed.items() if text_width(row.name, bold=True) <= _SHORT_NAME}
    layers = {i: layer_of(row.spans[0], subject.layers) for i, row in short.items()}
    texts = short_names(dict.fromkeys(layers.values(), _NAME_WIDTH - _SHORT_NAME - 10))
    for index, layer in layers.items():
        if layer != NO_LAYER:
            drawing.add(Text(MARGIN + _SHORT_NAME + 10, plot.y + _ROW * (index + 0.5), texts[layer], "layer", FAINT))


def _thickness(size: int, largest: int) -> float:
    """By the square root, or all but the largest would be alike."""
    return max(_THICKEST * math.sqrt(size / largest), _THINNEST)


def _bars(
    subject: Subject, peak: PeakProfile, plot: Rect, span: LiveRange, y: float, largest: int, *, alone: bool
) -> Iterator[Box]:
    def rect(lower: int, upper: int, size: int) -> Rect:
        left, right = (panels.x_of(plot, subject.timeline, step) for step in (lower, upper))
        thickness = _thickness(size, largest)
        return Rect(left, y - thickness / 2, max(right - left, 1.5), thickness)

    tip, colour = panels.span_tip(subject, span), panels.span_colour(subject, peak, span)
    for lower, upper, begin, end in span.parts():
        bar = rect(lower, upper, end - begin)
        yield Box(bar, colour, FAINT if bar.width > 3 and bar.height > 3 else None, "bar", tip, thickness=0.5)
    if alone and _is_counted_elsewhere(span):
        whole = rect(span.lower, max(span.upper, span.last_use + 1), span.size)
        yield Box(whole, None, FAINT, "extent", tip, thickness=0.7)


def _is_counted_elsewhere(span: LiveRange) -> bool:
    """For a while, some of its bytes are idle, or count as those of a result, a whole or a part that lies on them."""
    return bool(span.gaps) or span.upper <= span.last_use


def _add_bar_labels(
    drawing: Drawing, subject: Subject, plot: Rect, places: Mapping[LiveRange, float], largest: int
) -> None:
    per_step = plot.width / len(subject.timeline.steps)
    roomy = [span for span in places if _thickness(span.size, largest) >= 10 and span not in subject.faulty]
    widths: dict[str, float] = {}
    for span in roomy:
        name = subject.name_of(span)
        widths[name] = min((span.upper - span.lower) * per_step - 6, widths.get(name, plot.width))
    names = short_names(widths)
    for span in roomy:
        if text := names[subject.name_of(span)]:
            drawing.add(Text(plot.x + span.lower * per_step + 3, places[span], text, "label", LABEL_INK))


def _add_groups(
    drawing: Drawing,
    subject: Subject,
    plot: Rect,
    groups: Sequence[_Row],
    curves: Sequence[Sequence[int]],
    largest: int,
) -> None:
    counts = [f" ({len(group.spans):,})" for group in groups]
    names = short_names({g.name: _NAME_WIDTH - text_width(count) for g, count in zip(groups, counts, strict=True)})
    for index, (group, curve, count) in enumerate(zip(groups, curves, counts, strict=True)):
        row = plot._replace(y=plot.y + _ROW * index + 1, height=_THICKEST)
        pixels = [size and round(_thickness(size, largest)) for size in highest_by_pixel(curve, int(plot.width))]
        band = [rect._replace(y=row.middle - rect.height / 2) for rect in columns(row, pixels, _THICKEST)]
        tip = f"{label(group.name, 200)}: {counted(len(group.spans), f'more {subject.noun}')}"
        drawing.add(
            Text(MARGIN + 2, row.middle, names[group.name] + count, "group", FAINT, tip=tip),
            Text(plot.x - 6, row.middle, format_size(max(curve)), "size", FAINT, "end"),
            Boxes(band, _GROUP, "group", tip),
        )


def _add_collisions(drawing: Drawing, subject: Subject, plot: Rect, places: Mapping[LiveRange, float]) -> None:
    """A red frame around each register of a fault, over the steps at which two of them collide, if they do."""
    for fault in subject.faults:
        spans = [span for span in subject.spans_of(fault) if span in places]
        common = panels.collision_steps(*spans[:2]) if len(spans) > 1 else range(0)
        middles = []
        for span in spans:
            steps = common or range(span.lower, max(span.upper, span.last_use + 1))
            left, right = (panels.x_of(plot, subject.timeline, step) for step in (steps.start, steps.stop))
            frame = Rect(left - 1, places[span] - _ROW / 2, right - left + 2, _ROW)
            drawing.add(Box(frame, None, BAD, "collision", label(fault.message, 400), thickness=2))
            middles.append(((left + right) / 2, places[span]))
        if len(middles) > 1 and middles[0] != middles[1]:
            drawing.add(Line(middles[:2], BAD, thickness=1.5))


def _add_arrows(
    drawing: Drawing, subject: Subject, peak: PeakProfile, plot: Rect, places: Mapping[LiveRange, float]
) -> tuple[int, int]:
    """From a bar that the source task uses, to one that the target writes on the same bytes.

    Returns how many are drawn, of the ctrl registers that hold back a writer in this memory.
    """
    ends: dict[int, list[LiveRange]] = defaultdict(list)
    starts: dict[int | None, list[LiveRange]] = defaultdict(list)
    for span in places:
        starts[span.writer].append(span)
        for user in span.users or [span.last_use]:
            ends[user].append(span)
    writers = {span.writer for span in subject.timeline.memories[peak.memory]} - {None}
    waits = [ctrl for ctrl in subject.plan.ctrl_registers if subject.step_of.get(ctrl.target) in writers]
    drawn = 0
    for ctrl in waits:
        source, target = subject.step_of.get(ctrl.source, -1), subject.step_of[ctrl.target]
        pairs = [(old, new) for old in ends[source][:20] for new in starts[target][:20]]
        pairs = list(filter(_share_bytes, pairs)) or pairs * subject.show_all
        if pairs and (subject.show_all or drawn < _MOST_ARROWS):
            x0, x1 = (panels.x_of(plot, subject.timeline, step) for step in (source + 0.8, target + 0.2))
            y0, y1 = (places[span] for span in pairs[0])
            bow = [(x0, y0), ((2 * x0 + x1) / 3, (2 * y0 + y1) / 3 - 12), ((x0 + 2 * x1) / 3, (y0 + 2 * y1) / 3 - 12)]
            tip = ctrl_text(subject.timeline, source, target, ctrl.lag)
            drawing.add(Line([*bow, (x1, y1)], INK, "ctrl", _CTRL_DASHES, 0.8, heads=1, tip=tip))
            drawn += 1
    return drawn, len(waits)


def _share_bytes(pair: tuple[LiveRange, LiveRange]) -> bool:
    one, other = pair
    return one.offset < other.offset + other.size and other.offset < one.offset + one.size
