"""A training step: weights, optimizer state, gradients and activations, stacked over time."""

from collections.abc import Sequence

from memplan.analysis.categories import StepUsage
from memplan.util.units import format_size
from memplan_viz.charts import panels
from memplan_viz.charts.subject import Subject
from memplan_viz.drawing.furniture import Key, add_byte_axis, add_legend, add_sentence, columns, highest_by_pixel
from memplan_viz.drawing.shapes import BAD, FAINT, INK, WELL, Box, Boxes, Drawing, Rect, Text
from memplan_viz.text.explanation import step_text

CATEGORY_COLOURS = {
    "weights": "#6b7889",
    "optimizer state": "#b9c1cc",
    "inputs": "#f3ec8a",
    "gradients": "#eeb54d",
    "activations": "#5aa9dd",
    "temporaries": "#e2aecb",
}
_PLOT_X, _PLOT_HEIGHT, _PHASE_HEIGHT = 84, 280, 14
_PHASE_FILL = "#9aa5b4"
_PHASES = ("forward", "backward", "optimizer")


def training_chart(subject: Subject, usage: StepUsage) -> Drawing:
    timeline, totals = subject.timeline, usage.totals
    step = totals.index(highest := max(totals))
    drawing = panels.start_chart(subject, "what a training step holds", [usage.memory])
    where = f"the peak is {format_size(highest)}, at {step_text(timeline, step)}."
    outside = f" Of that, {format_size(usage.external_bytes)} lie outside the arena." * bool(usage.external_bytes)
    add_sentence(drawing, panels.sentence_on(subject, usage.memory, where + outside), "memory", INK, 12, bold=True)
    capacity = subject.verdict.capacity.get(usage.memory)
    limit = panels.shown_limit(None if capacity is None else capacity + usage.external_bytes, highest)
    plot, top = Rect(_PLOT_X, drawing.y + 22, drawing.right - _PLOT_X, _PLOT_HEIGHT), max(highest, limit or 0, 1)
    drawing.add(Text(_PLOT_X - 6, plot.y - 15, "live bytes", "axis", FAINT, "end"))
    add_byte_axis(drawing, plot, top)
    steps, heights, areas = _fullest_steps(totals, int(plot.width)), [0] * int(plot.width), []
    for name in (name for name in CATEGORY_COLOURS if any(usage.curves.get(name, ()))):
        heights = [below + usage.curves[name][own] for below, own in zip(heights, steps, strict=True)]
        areas.append(Boxes(columns(plot, heights, top), CATEGORY_COLOURS[name], name.split()[0], name))
    drawing.add(*reversed(areas))
    panels.add_limit(drawing, plot, (), top, limit)
    panels.add_peak_mark(drawing, panels.x_of(plot, timeline, step + 0.5), plot.y, plot.y + plot.height)
    drawing.y = plot.y + plot.height + 8
    _add_phases(drawing, plot, usage.roles)
    panels.add_position_axis(drawing, plot, subject)
    keys = [Key(f"{area.tip}, {format_size(usage.curves[area.tip][step])}", area.fill) for area in areas]
    keys.append(panels.PEAK_KEY)
    if limit is not None:
        what = "capacity, plus the bytes outside the arena" if usage.external_bytes else "capacity"
        keys.append(Key(what, BAD, dashes=panels.CAPACITY_DASHES))
    add_legend(drawing, keys)
    inferred = f" memplan inferred what each {subject.noun} holds from the {subject.task_noun}s that use it."
    add_sentence(drawing, "The sizes in the legend are those at the peak." + inferred * usage.is_inferred)
    return drawing


def _fullest_steps(totals: Sequence[int], pixels: int) -> list[int]:
    """For each pixel, so that the stack above it is one that some step really has."""
    count = len(totals)
    if count <= pixels:
        return [(2 * pixel + 1) * count // (2 * pixels) for pixel in range(pixels)]
    return [max(range(p * count // pixels, (p + 1) * count // pixels), key=totals.__getitem__) for p in range(pixels)]


def _add_phases(drawing: Drawing, plot: Rect, roles: Sequence[str | None]) -> None:
    """A strip for each, marked where its tasks run. Some programs mix them, and update weights as they go."""
    for phase in (phase for phase in _PHASES if phase in roles):
        strip = plot._replace(y=drawing.y + 2, height=_PHASE_HEIGHT - 6)
        runs = highest_by_pixel([int(role == phase) for role in roles], int(plot.width))
        drawing.add(Text(plot.x - 6, strip.middle, phase, "phase", FAINT, "end"), Box(strip, WELL))
        drawing.add(Boxes(columns(strip, runs, 1), _PHASE_FILL))
        drawing.y += _PHASE_HEIGHT
