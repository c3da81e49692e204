"""A pipeline's schedule, over each memory's live bytes on the same clock."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from memplan.analysis.peaks import PeakProfile
from memplan.training.pipeline.figures import PipelinePlan, Stage
from memplan.training.pipeline.schedules import BACKWARD, FORWARD, WEIGHTS
from memplan.util.errors import counted
from memplan.util.units import format_size
from memplan_viz.charts import panels
from memplan_viz.charts.subject import Subject
from memplan_viz.charts.training import CATEGORY_COLOURS
from memplan_viz.drawing.furniture import Key, add_axis_below, add_byte_axis, add_legend, add_sentence, columns
from memplan_viz.drawing.lettering import fit_text, text_width
from memplan_viz.drawing.shapes import BAD, INK, LABEL_INK, MARGIN, PAPER, WELL, WIDTH, Box, Boxes, Drawing, Rect, Text
from memplan_viz.text.labels import label, round_step

_PASSES = {FORWARD: "forward", BACKWARD: "backward", WEIGHTS: "weight gradients"}
_RECOMPUTED, _ONCE = "recomputation", "once a step, such as the optimizer"
_COLOURS = {
    "forward": ("#a5d6f5", "#58a3d6"),  # the second is for every other chunk
    "backward": ("#f6d28a", "#e69f2e"),
    "weight gradients": ("#6fcfb2", "#2fa583"),
    _RECOMPUTED: ("#8f6bc4", "#8f6bc4"),
    _ONCE: ("#d977ab", "#d977ab"),
}
_STATE = {"weights": "weights", "gradients": "gradients", "optimizer": "optimizer state"}  # by a register's `holds`
_PLOT_X, _TICK = 92, 2  # a pass is never drawn narrower than a tick
_MOST_LABELLED = 4_000  # beyond that, a row is a few paths and has no tips
_WORK_ROW, _CAPTION, _TALLEST, _LOWEST = 18, 26, 64, 28
_WIDEST_RATIO = 5  # of memories that are drawn to one scale
_FOOT = 220  # pixels for two axes, two legends and the notes


class _Work(NamedTuple):
    kind: str
    start: float
    end: float
    is_odd: bool = False
    text: str = ""
    tip: str = ""


def schedule_chart(subject: Subject, figures: PipelinePlan, width: int | None = None) -> Drawing:
    """`width` is for a page, on which a long step can scroll."""
    peaks = {peak.memory: peak for peak in subject.peaks}
    drawing = panels.start_chart(subject, f"the {label(figures.schedule)} schedule", list(peaks))
    drawing.width = width or drawing.width
    add_sentence(drawing, _facts(figures), "facts", INK, 12)
    stages = _stages_that_fit(subject, figures, drawing.room - _FOOT)
    plot = Rect(_PLOT_X, drawing.y + 6, drawing.right - _PLOT_X, _WORK_ROW * len(stages))
    duration, works = max(figures._ends) or 1.0, _works(figures)
    is_crowded = sum(len(works[stage.stage]) for stage in stages) > _MOST_LABELLED
    for index, stage in enumerate(stages):
        row = plot._replace(y=plot.y + _WORK_ROW * index, height=_WORK_ROW - 2)
        drawing.add(Text(MARGIN, row.middle, f"stage {stage.stage}", "stage"), Box(row, WELL))
        _add_work(drawing, row, works[stage.stage], duration, is_crowded)
    drawing.y = plot.y + plot.height
    _add_time_axis(drawing, plot, duration)
    add_legend(drawing, _work_keys(figures, [work for stage in stages for work in works[stage.stage]]))
    _add_memories(drawing, subject, figures, [(s, peaks[name]) for s in stages for name in s.memories], plot)
    if hidden := len(figures.stages) - len(stages):
        add_sentence(drawing, f"Left out: {counted(hidden, 'more stage')}. --all draws everything.", "omitted")
    return drawing


def _facts(figures: PipelinePlan) -> str:
    chunks = f" of {figures.chunks} chunks" if figures.chunks > 1 else ""
    batches = f"{figures.microbatches:,} micro-batch{'es' * (figures.microbatches != 1)}"
    stages = counted(len(figures.stages), "stage")
    return (
        f"{label(figures.schedule)} · {stages}{chunks} · {batches} · idle {figures.bubble:.1%} of the time (the bubble)"
    )


def _stages_that_fit(subject: Subject, figures: PipelinePlan, room: float) -> Sequence[Stage]:
    """If not all do, then those that are over their capacity, the last, and the first few."""
    if subject.show_all:
        return figures.stages
    chosen: list[Stage] = []
    for stage in sorted(figures.stages, key=lambda s: (not s.excess_bytes, s is not figures.stages[-1])):
        room -= _WORK_ROW + (_CAPTION + _LOWEST) * len(stage.memories)
        chosen += [stage] * (room >= 0 or not chosen)
    return sorted(chosen, key=lambda stage: stage.stage)


def _works(figures: PipelinePlan) -> dict[int, list[_Work]]:
    works = defaultdict(list)
    for stage in figures.stages:
        for (kind, batch, chunk), start, end in figures._slots[stage.stage]:
            part = f", chunk {chunk}" if figures.chunks > 1 else ""
            tip = f"Stage {stage.stage}: {_PASSES[kind]} of micro-batch {batch}{part}, {_period(start, end)}"
            works[stage.stage].append(_Work(_PASSES[kind], start, end, chunk % 2 == 1, str(batch), tip))
    for task, end in zip(figures.plan.graph.tasks, figures._ends, strict=True):
        start, attrs = end - (task.cost or 0.0), task.attrs or {}
        if "pass" not in attrs and (task.cost or task.role == "optimizer"):
            tip = f"Stage {task.chain_id}: {label(task.op or task.id)}, {_period(start, end)}"
            works[task.chain_id].append(_Work(_ONCE, start, end, tip=tip))
        elif isinstance(extra := attrs.get("extra_cost"), float | int) and 0 < extra <= end - start:
            tip = f"Stage {task.chain_id}: recomputation takes {extra:.4g} of these {end - start:.4g} units of time"
            works[task.chain_id].append(_Work(_RECOMPUTED, start, start + extra, tip=tip))
    return works


def _period(start: float, end: float) -> str:
    return f"from {start:.4g} to {end:.4g}"


def _add_work(drawing: Drawing, row: Rect, works: Sequence[_Work], duration: float, is_crowded: bool) -> None:
    """The shortest are drawn last, so that no neighbour hides them. Recomputation is a strip along its pass."""
    merged = defaultdict(list)
    labels = []
    for work in sorted(works, key=lambda work: (work.kind == _RECOMPUTED, work.start - work.end)):
        width = max((work.end - work.start) * row.width / duration, _TICK / 2 if is_crowded else _TICK)
        rect = row._replace(x=min(row.x + work.start * row.width / duration, row.right - width), width=width)
        rect = rect._replace(y=rect.y + rect.height - 4, height=4) if work.kind == _RECOMPUTED else rect
        colour = _COLOURS[work.kind][work.is_odd]
        if is_crowded:
            merged[work.kind, colour].append(rect)
            continue
        drawing.add(Box(rect, colour, PAPER if width > 4 else None, work.kind.split()[0], work.tip, thickness=0.7))
        if work.text and text_width(work.text) + 2 <= width:
            labels.append(Text(rect.x + width / 2, rect.middle, work.text, "label", LABEL_INK, "middle"))
    drawing.add(*(Boxes(rects, colour, kind.split()[0]) for (kind, colour), rects in merged.items()), *labels)


def _work_keys(figures: PipelinePlan, works: Sequence[_Work]) -> Iterator[Key]:
    kinds = {work.kind for work in works}
    yield from (Key(kind, colours[0]) for kind, colours in _COLOURS.items() if kind in kinds)
    yield from [Key("darker: every other chunk", _COLOURS["forward"][1])] * (figures.chunks > 1)
    yield Key("idle", WELL, _COLOURS["forward"][0])


def _add_time_axis(drawing: Drawing, plot: Rect, duration: float) -> None:
    unit = 10.0 ** (math.floor(math.log10(duration)) - 3)
    tick = unit * round_step(math.ceil(duration / unit), int(plot.width / 70))
    power = 3 * math.floor(math.log10(duration) / 3)
    times = (tick * index for index in range(int(duration / tick) + 1))
    ticks = ((plot.x + plot.width * time / duration, f"{time / 10.0**power:.6g}") for time in times)
    scale = f"1e{power} units" if power else "the unit"
    add_axis_below(drawing, plot, ticks, f"simulated time, in {scale} of the tasks' costs")


def _add_memories(
    drawing: Drawing, subject: Subject, figures: PipelinePlan, rows: Sequence[tuple[Stage, PeakProfile]], plot: Rect
) -> None:
    largest = max([1, *(peak.arena for _, peak in rows)])
    is_one_scale = all(_WIDEST_RATIO * peak.arena >= largest for _, peak in rows)
    scales = [largest if is_one_scale else max(peak.arena, 1) for _, peak in rows]
    limits = [panels.shown_limit(subject.arena_limit(p.memory), top) for (_, p), top in zip(rows, scales, strict=True)]
    tops = [
        max([top, *filter(None, limits if is_one_scale else [limit])])
        for top, limit in zip(scales, limits, strict=True)
    ]
    room = (drawing.room - _FOOT / 2) / max(len(rows), 1) - _CAPTION
    height = _TALLEST if subject.show_all else int(min(max(room, _LOWEST), _TALLEST))
    clock = _Clock(subject, figures, int(plot.width))
    for (stage, peak), limit, top in zip(rows, limits, tops, strict=True):
        state = _state_bytes(subject, peak.memory)
        is_over = peak.memory in subject.verdict.excess_bytes
        caption = fit_text(_caption(subject, stage, peak, state), WIDTH - MARGIN - _PLOT_X, bold=is_over)
        drawing.add(Text(_PLOT_X, drawing.y + _CAPTION - 10, caption, "memory", BAD if is_over else INK, bold=is_over))
        row = plot._replace(y=drawing.y + _CAPTION, height=height)
        add_byte_axis(drawing, row, top, ends_only=True)
        sizes = clock.live_bytes(peak, stage.stage)
        drawing.add(Boxes(columns(row, sizes, top), CATEGORY_COLOURS["activations"], "curve"))
        floor = 0
        for name, size in state.items():
            band = columns(row, [floor + size] * int(row.width), top, floor)
            drawing.add(*[Boxes(band, CATEGORY_COLOURS[name], name.split()[0])] * bool(band))
            floor += size
        panels.add_limit(drawing, row, sizes, top, limit)
        drawing.y += _CAPTION + height
    _add_time_axis(drawing, plot, clock.duration)
    keys = [Key(name, CATEGORY_COLOURS[name]) for name in (*_STATE.values(), "activations")]
    keys += [Key("capacity", BAD, dashes=panels.CAPACITY_DASHES)] * any(limit is not None for limit in limits)
    add_legend(drawing, keys)
    scale = "all to one scale" if is_one_scale else "each to a scale of its own"
    add_sentence(
        drawing,
        f"The number in a box is its micro-batch. The curves are live bytes, {scale}. Above each are its memory, "
        "the most micro-batches that are in flight "
        "there at once, and what its arena holds.",
    )


def _state_bytes(subject: Subject, memory: str) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for span in subject.timeline.memories[memory]:
        if span.register.persistable and span.register.attrs:
            sizes[str(span.register.attrs.get("holds"))] += span.size
    return {name: sizes[holds] for holds, name in _STATE.items()}


def _caption(subject: Subject, stage: Stage, peak: PeakProfile, state: Mapping[str, int]) -> str:
    parts = {**state, "activations": peak.arena - sum(state.values())}
    split = " + ".join(f"{name.split()[0]} {format_size(size)}" for name, size in parts.items() if size) or "nothing"
    return f"{label(peak.memory, 20)}, {stage.in_flight} in flight: {format_size(peak.arena)} = {split}"


class _Clock:
    """From a curve by step, as `explain` has it, to one by pixel of simulated time."""

    def __init__(self, subject: Subject, figures: PipelinePlan, pixels: int) -> None:
        tasks, ends = subject.plan.graph.tasks, np.array(figures._ends)
        self.duration, self.pixels, self.shift = float(ends.max()) or 1.0, pixels, subject.timeline.first_task
        starts = ends - [task.cost or 0.0 for task in tasks]
        self.first, self.last = (np.clip(t / self.duration * pixels, 0, pixels - 1).astype(int) for t in (starts, ends))
        self.devices = np.array([task.chain_id for task in tasks])
        # Steps are in the order of their starts, so each pixel has a latest one that has started.
        self.latest = np.maximum(np.searchsorted(np.maximum.accumulate(self.first), np.arange(pixels), "right") - 1, 0)

    def live_bytes(self, peak: PeakProfile, device: int) -> list[int]:
        """A step of the device itself holds while it runs. One that takes no time, as a send, still gets a tick."""
        curve = np.array(peak.curve[self.shift :], dtype=float)
        sizes = curve[self.latest]
        np.maximum.at(sizes, self.first, curve)
        for step in np.flatnonzero(self.devices == device).tolist():
            running = sizes[self.first[step] : max(self.last[step], self.first[step] + _TICK)]
            np.maximum(running, curve[step], out=running)
        return list(map(int, sizes))
