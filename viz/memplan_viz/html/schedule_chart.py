"""A pipeline plan's schedule as a timeline, with each stage's memory under it on the same time axis."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from memplan.lifetimes.timeline import Timeline
from memplan.model.plans import Verdict
from memplan.training.pipeline.figures import PipelinePlan, Stage, figures_of
from memplan.training.pipeline.schedules import BACKWARD, FORWARD, WEIGHTS

_PASSES = {FORWARD: "forward", BACKWARD: "backward", WEIGHTS: "weight gradients"}
_UNITS = 100_000  # across a row's viewBox
_MOST_LABELLED = 4_000  # beyond that, a row is a few paths and has no tips
_PAGE_WIDTH, _WIDEST = 1100, 8000  # in pixels; a long step is drawn wider than the page, and scrolls
_SLOT_WIDTH, _DIGIT_WIDTH = 4, 7


class _Box(NamedTuple):
    style: str
    left: float  # in percent
    width: float
    text: str
    tip: str


def schedule_view(timeline: Timeline, verdict: Verdict) -> dict[str, Any] | None:
    """What the page's template needs; None for a plan with no schedule."""
    figures = figures_of(timeline.plan, verdict)
    if figures is None:
        return None
    counts = [len(figures._slots[stage.stage]) for stage in figures.stages]
    width = min(max(_PAGE_WIDTH, _SLOT_WIDTH * max(counts)), _WIDEST)
    limits = [_limit(stage, verdict.capacity) for stage in figures.stages]
    largest = max(stage.arena_bytes for stage in figures.stages)
    top = max([largest, 1, *(limit for limit in limits if limit and limit <= 2 * largest)])
    boxes = _boxes(timeline, figures, width)
    rows = [
        {
            "stage": stage,
            "boxes": boxes[stage.stage] if sum(counts) <= _MOST_LABELLED else (),
            "paths": _paths(boxes[stage.stage]) if sum(counts) > _MOST_LABELLED else {},
            "live": _area_path(_live_bytes(timeline, figures, stage), top),
            "limit": limit if limit and limit <= top else None,
            "over": stage.excess_bytes > 0,
        }
        for stage, limit in zip(figures.stages, limits, strict=True)
    ]
    kinds = {busy.slot.kind for stage in figures.stages for busy in figures._slots[stage.stage]}
    passes = {kind: name for kind, name in _PASSES.items() if kind in kinds}
    sizes = {"width": width, "scrolls": width > _PAGE_WIDTH, "top": top, "units": _UNITS}
    return {"figures": figures, "rows": rows, "passes": passes, **sizes}


def _limit(stage: Stage, capacity: Mapping[str, int]) -> int | None:
    """A stage with several memories has no single one."""
    return capacity.get(stage.memories[0]) if len(stage.memories) == 1 else None


def _boxes(timeline: Timeline, figures: PipelinePlan, pixels: int) -> dict[int, list[_Box]]:
    scale = 100 / (max(figures._ends) or 1)
    boxes = defaultdict(list)
    for stage in figures.stages:
        for (kind, batch, chunk), start, end in figures._slots[stage.stage]:
            width = (end - start) * scale
            text = str(batch) if width * pixels / 100 >= _DIGIT_WIDTH * len(str(batch)) + 1 else ""
            part = f", chunk {chunk}" if figures.chunks > 1 else ""
            tip = f"Stage {stage.stage}: {_PASSES[kind]} of micro-batch {batch}{part}, from {start:.4g} to {end:.4g}"
            boxes[stage.stage].append(_Box(f"{kind} odd" if chunk % 2 else kind, start * scale, width, text, tip))
    for task, end in zip(timeline.plan.graph.tasks, figures._ends, strict=True):
        if task.cost and not task.attrs:
            tip = f"Stage {task.chain_id}: {task.op}, from {end - task.cost:.4g} to {end:.4g}"
            boxes[task.chain_id].append(_Box("once", (end - task.cost) * scale, task.cost * scale, "", tip))
    return boxes


def _paths(boxes: Sequence[_Box]) -> dict[str, str]:
    pieces = defaultdict(list)
    for box in boxes:
        left, right = (round(edge * _UNITS / 100) for edge in (box.left, box.left + box.width))
        pieces[box.style].append(f"M{left} 0H{right}V1H{left}z")
    return {style: "".join(own) for style, own in pieces.items()}


def _live_bytes(timeline: Timeline, figures: PipelinePlan, stage: Stage) -> Iterator[tuple[int, int]]:
    """Where the stage's live bytes change, and to what."""
    tasks, duration = timeline.plan.graph.tasks, max(figures._ends) or 1
    shift = timeline.first_task
    change: dict[int, int] = defaultdict(int)
    for span in (span for name in stage.memories for span in timeline.memories[name]):
        first = max(span.lower - shift, 0)
        start = figures._ends[first] - (tasks[first].cost or 0) if span.writer is not None else 0
        user_ends = (figures._ends[user - shift] for user in span.users)
        end = duration if span.hold else max(user_ends, default=figures._ends[first])
        change[round(start / duration * _UNITS)] += span.size
        change[round(end / duration * _UNITS)] -= span.size
    places = sorted(place for place, delta in change.items() if delta)
    return zip(places, accumulate(change[place] for place in places), strict=True)


def _area_path(steps: Iterator[tuple[int, int]], top: int) -> str:
    """In a viewBox 1,000 high."""
    return "M0 1000" + "".join(f"H{place}V{1000 - round(1000 * size / top)}" for place, size in steps) + "V1000z"
