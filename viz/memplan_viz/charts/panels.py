"""The parts that several charts share: the heading with its verdict, the live-bytes curve, and the axis of time."""

from collections.abc import Iterator, Sequence
from itertools import starmap

from memplan.analysis.peaks import PeakProfile
from memplan.lifetimes.timeline import LiveRange, Timeline
from memplan.model.plans import NOT_SHARED, verdict_as_given
from memplan.util.units import format_size
from memplan_viz.charts.subject import Subject
from memplan_viz.drawing.furniture import (
    Key,
    add_axis_below,
    add_byte_axis,
    add_sentence,
    columns,
    height_of,
    highest_by_pixel,
)
from memplan_viz.drawing.shapes import ACCENT, BAD, BAD_FILL, GOOD, GREY, INK, Boxes, Drawing, Line, Rect
from memplan_viz.text.explanation import register_size_text, step_text
from memplan_viz.text.labels import PALETTE, label, round_step, step_number
from memplan_viz.text.terminal import excess_lines, fault_lines

LIVE = "#7db8e0"
CAPACITY_DASHES = "6 3"
FAULT_KEY = Key("involved in a fault", BAD_FILL, BAD)
PEAK_KEY = Key("the peak", ACCENT, dashes="2 2")
_MOST_MISSES = 3
_EXCESS = "#e8112dab"  # what lies under it shows through
_BY_ADDRESS = {
    "in the lowest fifth of the arena": "#7fa6e0",
    "second": "#6fd0c8",
    "third": "#b5dd7a",
    "fourth": "#f6d55c",
    "highest": "#eca3cc",
}


def start_chart(subject: Subject, what: str, memories: Sequence[str]) -> Drawing:
    """A drawing with its title and the plan's verdict."""
    drawing = Drawing(chart_title(subject, what, memories))
    if subject.is_on_page:
        return drawing
    add_sentence(drawing, drawing.title, "title", INK, 15, bold=True)
    for text, is_bad in verdict_lines(subject):
        add_sentence(drawing, text, "verdict", BAD if is_bad else GOOD, 12, bold=is_bad)
    drawing.y += 4
    return drawing


def chart_title(subject: Subject, what: str, memories: Sequence[str]) -> str:
    title = f"{label(subject.title)}: {what}"
    if len(memories) > 1:
        return f"{title}, in {len(memories):,} memories"
    return f"{title}, in memory {label(memories[0], 40)}" if memories and subject.is_named(memories[0]) else title


def verdict_lines(subject: Subject) -> list[tuple[str, bool]]:
    """Each with whether it is bad news."""
    verdict, cannot_run = subject.verdict, subject.plan.runtime.cannot_run
    misses = list(excess_lines(verdict))
    bad = [*fault_lines(subject.faults), *([f"{cannot_run}."] if cannot_run else []), *misses[:_MOST_MISSES]]
    bad += [f"{len(misses) - _MOST_MISSES:,} more memories do not fit."] * (len(misses) > _MOST_MISSES)
    if bad:
        return [(label(line, 400), True) for line in bad]
    if not verdict.capacity:
        return [("Verified safe.", False)]
    verdict = verdict_as_given(verdict)
    name = min(verdict.capacity, key=lambda name: verdict.capacity[name] - verdict.needed_bytes.get(name, 0))
    needed, capacity = format_size(verdict.needed_bytes.get(name, 0)), format_size(verdict.capacity[name])
    where = f" in memory {label(name, 40)}" * (len(verdict.needed_bytes) > 1)
    return [(f"Verified safe, and it fits: it needs {needed} of the {capacity}{where}.", False)]


def add_memory_heading(drawing: Drawing, subject: Subject, peak: PeakProfile) -> None:
    is_over = peak.memory in subject.verdict.excess_bytes
    drawing.y += 6
    add_sentence(drawing, peak_sentence(subject, peak), "memory", BAD if is_over else INK, 12, bold=True)
    drawing.y += 2


def peak_sentence(subject: Subject, peak: PeakProfile) -> str:
    arena = "arena" if subject.plan.runtime.tail_bytes is None else "head"
    return (
        f"{sentence_on(subject, peak.memory, f'the {arena} is')} {format_size(peak.arena)}. "
        f"Live bytes peak at {format_size(peak.bytes)}, at {step_text(subject.timeline, peak.step)}."
    )


def sentence_on(subject: Subject, memory: str, text: str) -> str:
    return f"Memory {label(memory, 40)}: {text}" if subject.is_named(memory) else text[0].upper() + text[1:]


def shown_limit(limit: int | None, highest: int) -> int | None:
    """A capacity far above the data would only flatten it."""
    return limit if limit is not None and limit <= 2 * highest else None


def add_curve(drawing: Drawing, plot: Rect, peak: PeakProfile, limit: int | None) -> None:
    top = max(peak.bytes, limit or 0, 1)
    sizes = highest_by_pixel(peak.curve, int(plot.width))
    add_byte_axis(drawing, plot, top)
    drawing.add(Boxes(columns(plot, sizes, top), LIVE, "curve"))
    add_limit(drawing, plot, sizes, top, limit)


def add_limit(drawing: Drawing, plot: Rect, sizes: Sequence[int], top: int, limit: int | None) -> None:
    """The capacity's line, with whatever of the curve lies above it in red."""
    if limit is None:
        return
    if excess := columns(plot, sizes, top, limit):
        drawing.add(Boxes(excess, _EXCESS, "excess"))
    y = height_of(plot, limit, top)
    drawing.add(Line([(plot.x, y), (plot.right, y)], BAD, "capacity", CAPACITY_DASHES, 1.2))


def limit_keys(subject: Subject, memory: str, limit: int | None) -> Iterator[Key]:
    if limit is not None:
        arena = "arena" if subject.plan.runtime.tail_bytes is None else "head"
        what = "capacity" if limit == subject.verdict.capacity[memory] else f"capacity left for the {arena}"
        yield Key(f"{what}, {format_size(limit)}", BAD, dashes=CAPACITY_DASHES)


def add_peak_mark(drawing: Drawing, x: float, top: float, bottom: float) -> None:
    drawing.add(
        Line([(x, top - 8), (x, top - 1)], ACCENT, heads=1), Line([(x, top), (x, bottom)], ACCENT, "peak", "2 2")
    )


def x_of(plot: Rect, timeline: Timeline, step: float) -> float:
    return plot.x + plot.width * step / len(timeline.steps)


def add_position_axis(drawing: Drawing, plot: Rect, subject: Subject) -> None:
    timeline = subject.timeline
    steps = len(timeline.steps)
    stride = round_step(steps, int(plot.width / 44))
    marked = range(int(timeline.steps[0] is None and stride > 1), steps, stride)
    ticks = ((x_of(plot, timeline, step + 0.5), step_number(timeline, step)) for step in marked)
    in_order = f"position, in the order in which the {subject.task_noun}s run"
    add_axis_below(drawing, plot, ticks, "time" if subject.position_noun == "time" else in_order)


def add_omitted_memories(drawing: Drawing, peaks: Sequence[PeakProfile]) -> None:
    if peaks:
        count = "1 more memory" if len(peaks) == 1 else f"{len(peaks):,} more memories"
        size = format_size(sum(peak.arena for peak in peaks))
        add_sentence(drawing, f"Left out: {count}, of {size} in all. --all draws everything.", "omitted")


def span_colour(subject: Subject, peak: PeakProfile, span: LiveRange) -> str:
    """Registers that take turns on the same bytes look alike."""
    if span.block == NOT_SHARED:
        return GREY
    if subject.plan.options.mode == "blocks":
        return PALETTE[span.block % (len(PALETTE) - 1)]
    fifth = (2 * span.offset + span.size) * len(_BY_ADDRESS) // (2 * peak.arena + 1)
    return list(_BY_ADDRESS.values())[min(fifth, len(_BY_ADDRESS) - 1)]


def colour_keys(subject: Subject, spans: Sequence[LiveRange]) -> Iterator[Key]:
    if any(span.block != NOT_SHARED for span in spans):
        in_blocks = subject.plan.options.mode == "blocks"
        yield from starmap(
            Key, [("a colour for each block (mem_shared_id)", PALETTE[0])] if in_blocks else _BY_ADDRESS.items()
        )
    yield from [Key("not shared", GREY)] * any(span.block == NOT_SHARED for span in spans)


def span_tip(subject: Subject, span: LiveRange) -> str:
    name = label(subject.name_of(span), 200)
    sharing = "not shared" if span.block == NOT_SHARED else f"mem_shared_id {span.block}"
    return f"{name}: {register_size_text(span)}; at byte {span.offset:,}, {sharing}"


def own_size(span: LiveRange) -> str:
    """Of all its copies, without padding."""
    return format_size(span.size - span.padding)


def collision_steps(one: LiveRange, other: LiveRange) -> range:
    """Empty where the two never meet in this order, and only another order of the tasks would bring them together."""
    return range(max(one.lower, other.lower), min(max(s.upper, s.last_use + 1) for s in (one, other)))
