"""What to do about a plan that does not fit."""

from collections.abc import Iterator, Sequence

from memplan.model.plans import LadderStep
from memplan.training.pipeline.figures import PipelinePlan
from memplan.util.units import format_size
from memplan_viz.charts.subject import Subject
from memplan_viz.text.explanation import step_text
from memplan_viz.text.labels import label
from memplan_viz.text.ladder import bounded_bytes, flags_for, step_name
from memplan_viz.text.pipeline import excess_text

_LARGEST_NAMED = 3


def advice_lines(subject: Subject, pipeline: PipelinePlan | None) -> list[str]:
    """Commands and flags stand between backquotes."""
    plan, verdict = subject.plan, subject.verdict
    if verdict.fits:
        return []
    if pipeline:
        return [excess_text(pipeline)]
    # A saved plan's ladder leads to the capacity that it was made for.
    ladder = plan.ladder if plan.options.capacity in ({}, verdict.capacity) else ()
    if way := next((row for row in ladder if row.fits), None):
        return [_way_to_fit(ladder, way)]
    return [*_nearest_miss(ladder), *_what_to_shrink(subject)]


def _way_to_fit(ladder: Sequence[LadderStep], way: LadderStep) -> str:
    price = f" The price: {way.price}." if way.price and way.price != "free" else ""
    if way.allowed:
        how = f"`memplan fit` with this capacity makes it fit, with {step_name(way.step)}"
    else:
        how = f"It fits if `memplan fit` is given `{flags_for(way, ladder)}`"
    return f"{how}: it then needs {_size(way)}.{price}"


def _nearest_miss(ladder: Sequence[LadderStep]) -> Iterator[str]:
    if ladder:
        best = min(ladder, key=bounded_bytes)
        yield (
            f"No pass that `memplan fit` tried makes it fit. The nearest is {_size(best)}, with {step_name(best.step)}."
        )
    else:
        yield "`memplan fit` tries passes that lower the peak of a model or a graph, and says what each would save."


def _what_to_shrink(subject: Subject) -> Iterator[str]:
    peak = next((peak for peak in subject.peaks if peak.memory in subject.verdict.excess_bytes and peak.live), None)
    if peak:
        live = peak.live[:_LARGEST_NAMED]
        names = ", ".join(f"{label(subject.name_of(e.span), 48)} ({format_size(e.bytes)})" for e in live)
        where = step_text(subject.timeline, peak.step)
        yield (
            f"Otherwise make the model smaller at {where}, where these {subject.noun}s are the largest: {names}."
        ).replace("`", "'")


def _size(row: LadderStep) -> str:
    return format_size(bounded_bytes(row)) + ("" if row.memory is None else f" of {label(row.memory, 40)}")
