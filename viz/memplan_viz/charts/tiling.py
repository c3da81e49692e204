"""Tiling's curve: the whole arena against the operators that tiling adds."""

from itertools import pairwise

from memplan.util.errors import counted
from memplan.util.units import format_size
from memplan_viz.charts import panels
from memplan_viz.charts.subject import Subject
from memplan_viz.drawing.furniture import Key, add_axis_below, add_byte_axis, add_legend, add_sentence, height_of
from memplan_viz.drawing.shapes import BAD, BLUE, FAINT, INK, PAPER, Box, Drawing, Line, Point, Rect, Text
from memplan_viz.text.labels import round_step

_PLOT_X, _PLOT_HEIGHT, _RADIUS = 84, 240, 9


def tiling_chart(subject: Subject) -> Drawing:
    curve, memories = subject.tiling, list(subject.plan.memories)
    drawing = panels.start_chart(subject, "tiling trades added operators for a smaller arena", memories)
    highest = max(point.total_bytes for point in curve)
    limit = panels.shown_limit(min(subject.verdict.capacity.values(), default=None), highest)
    plot = Rect(_PLOT_X, drawing.y + 24, drawing.right - _PLOT_X, _PLOT_HEIGHT)
    top = max(highest, limit or 0, 1) * 21 // 20
    least, most = (pick(point.added_operators for point in curve) for pick in (min, max))
    per_operator = (plot.width - 4 * _RADIUS) / max(most - least, 1)
    zero = plot.x + 2 * _RADIUS - least * per_operator
    drawing.add(Text(_PLOT_X - 6, plot.y - 15, "whole arena", "axis", FAINT, "end"))
    add_byte_axis(drawing, plot, top)
    panels.add_limit(drawing, plot, (), top, limit)
    places = [(zero + p.added_operators * per_operator, height_of(plot, p.total_bytes, top)) for p in curve]
    drawing.add(*(Line(pair, BLUE, thickness=2) for pair in pairwise(places)))
    for number, (point, place) in enumerate(zip(curve, places, strict=True), 1):
        _add_point(drawing, place, places[: number - 1], number, f"{point.total_bytes:,} B")
    drawing.y = plot.y + plot.height
    counts = range(0, most + 1, round_step(max(most, 1), 10))
    add_axis_below(drawing, plot, ((zero + count * per_operator, f"{count:,}") for count in counts), "operators added")
    keys = [Key("a plan that memplan can write", BLUE)]
    if limit is not None:
        keys.append(Key(f"capacity, {format_size(limit)}", BAD, dashes=panels.CAPACITY_DASHES))
    add_legend(drawing, keys)
    for number, point in enumerate(() if subject.is_on_page else curve, 1):  # the page has a table of them
        copied = f", and {format_size(point.copied_bytes)} more copied in each run" if point.copied_bytes > 0 else ""
        text = f"{number}. {format_size(point.total_bytes)}, with {_added_text(point.added_operators)}{copied}."
        add_sentence(drawing, text, "point", INK)
    return drawing


def _added_text(operators: int) -> str:
    if not operators:
        return "no operator added"
    return f"{counted(abs(operators), 'operator')} {'added' if operators > 0 else 'removed'}"


def _add_point(drawing: Drawing, place: Point, earlier: list[Point], number: int, tip: str) -> None:
    """One that lies on an earlier point goes without its number."""
    x, y = place
    is_clear = all(max(abs(x - other[0]), abs(y - other[1])) >= 2 * _RADIUS - 4 for other in earlier)
    radius = _RADIUS if is_clear else 3
    drawing.add(Box(Rect(x - radius, y - radius, 2 * radius, 2 * radius), BLUE, role="point", tip=tip, radius=radius))
    if is_clear:
        drawing.add(Text(x, y, str(number), "label", PAPER, "middle", bold=True))
