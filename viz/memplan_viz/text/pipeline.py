"""What `memplan pipeline` prints."""

from collections.abc import Iterator, Sequence
from typing import Any

from memplan.formats.memplan_json.plans import summary_entry
from memplan.training.partition.spans import Span
from memplan.training.pipeline.figures import PipelinePlan, Stage
from memplan.util.errors import counted, printable, quoted
from memplan.util.units import format_size, size_text
from memplan_viz.text.spans import spans_output
from memplan_viz.text.terminal import Output, joined, plain_table


def pipeline_entry(result: PipelinePlan) -> dict[str, Any]:
    plan = result.plan
    return {
        "schedule": result.schedule,
        "microbatches": result.microbatches,
        "chunks": result.chunks,
        "bubble": result.bubble,
        "time": result.time,
        "fits": result.fits,
        **summary_entry(plan.summary),
        "notes": plan.graph.notes,
        "stages": [_stage_entry(result, stage) for stage in result.stages],
    }


def _stage_entry(result: PipelinePlan, stage: Stage) -> dict[str, Any]:
    names = ("stage", "in_flight", "arena_bytes", "weight_bytes", "gradient_bytes", "optimizer_bytes")
    return {
        **{name: getattr(stage, name) for name in (*names, "activation_bytes", "busy", "extra_cost")},
        "fits": not stage.excess_bytes,
        "memories": {name: result.plan.memories[name].bytes for name in stage.memories},
        "spans": [vars(span) for span in stage.spans],
    }


def pipeline_output(name: str, results: Sequence[PipelinePlan], output: str | None) -> Output:
    first = results[0]
    batches = f"{first.microbatches:,} micro-batch{'' if first.microbatches == 1 else 'es'}"
    best = min(results, key=lambda result: (_excess(result), _largest_stage(result)))
    if not best.fits:
        yield excess_text(best)
    elif best.plan.options.capacity:
        yield f"Fits the capacity under {joined([result.schedule for result in results if result.fits], 'and')}."
    shape = f"{counted(len(first.stages), 'stage')} and {batches}"
    needs = f"needs {size_text(_largest_stage(best))} under {best.schedule}{_reason(best, results)}"
    yield f"With {shape}, the largest stage of {name} {needs}."
    for result in results:
        yield ""
        yield _headline(result)
        headers = ["stage", "in flight", "weights", "gradients", "optimizer", "activations", "arena bytes", "", "busy"]
        extra = [">recomputed"] if result.plan.summary.extra_cost else []
        yield plain_table([*(f">{header}" for header in headers), *extra, ""], _stage_rows(result))
    for spans in dict.fromkeys(map(_spans, results)):
        yield from spans_output(spans, len(first.stages))
    if len(results) > 1:
        yield ""
        headers = ["schedule", ">largest stage", ">", ">bubble", ">time against the fastest", ""]
        yield plain_table(headers, _comparison_rows(results))
    yield from ("", *_remarks(results))
    if output:
        yield (
            f"Wrote {output}." if best.fits else f"The plan was written to {output} all the same, but it does not fit."
        )


def _reason(best: PipelinePlan, results: Sequence[PipelinePlan]) -> str:
    """Why the headline names this schedule."""
    if len(results) == 1:
        return ""
    if _largest_stage(best) == min(map(_largest_stage, results)):
        return ", the schedule that needs the least"
    return ", the least of the schedules that fit" if best.fits else ", the schedule that comes closest to fitting"


def _spans(result: PipelinePlan) -> tuple[Span, ...]:
    """In the order of the forward pass."""
    return tuple(span for chunk in range(result.chunks) for stage in result.stages for span in stage.spans[chunk:][:1])


def _largest_stage(result: PipelinePlan) -> int:
    return max(stage.arena_bytes for stage in result.stages)


def _excess(result: PipelinePlan) -> int:
    return max(stage.excess_bytes for stage in result.stages)


def _headline(result: PipelinePlan) -> str:
    extra = result.plan.summary.extra_cost
    chunks = f", {result.chunks} chunks a stage" if result.chunks > 1 else ""
    line = f"{result.schedule}{chunks}: the stages are idle for {result.bubble:.1%} of the time (the bubble)."
    if extra:
        line += f" Recomputing adds {_overhead_text(extra, sum(stage.busy for stage in result.stages))} to the work."
    return line


def _overhead_text(extra: float, total: float) -> str:
    return f"{extra / (total - extra):.1%}" if total > extra else "-"


def _stage_rows(result: PipelinePlan) -> Iterator[Sequence[str | int]]:
    plan = result.plan
    for stage in result.stages:
        parts = (stage.weight_bytes, stage.gradient_bytes, stage.optimizer_bytes, stage.activation_bytes)
        over = stage.excess_bytes
        yield (
            stage.stage,
            stage.in_flight,
            *map(format_size, parts),
            stage.arena_bytes,
            format_size(stage.arena_bytes),
            f"{stage.busy / result.time:.0%}" if result.time else "-",
            *([f"+{_overhead_text(stage.extra_cost, stage.busy)}"] if plan.summary.extra_cost else []),
            "" if not plan.options.capacity else f"{format_size(over)} over" if over else "fits",
        )


def _comparison_rows(results: Sequence[PipelinePlan]) -> Iterator[Sequence[str | int]]:
    shortest = min(result.time for result in results)
    for result in results:
        plan = result.plan
        largest = _largest_stage(result)
        time = f"{result.time / shortest:.2f}x" if shortest else "-"
        verdict = "" if not plan.options.capacity else "fits" if result.fits else "does not fit"
        yield result.schedule, largest, format_size(largest), f"{result.bubble:.1%}", time, verdict


def _remarks(results: Sequence[PipelinePlan]) -> Iterator[str]:
    yield from dict.fromkeys(note for result in results for note in result.plan.graph.notes)
    if any(result.plan.summary.cut_short for result in results):
        yield "The search was cut short, so a smaller plan may exist."
    yield '"In flight" is the most micro-batches whose activations a stage holds at once.'
    yield "The plan is verified safe." if len(results) == 1 else "Each plan is verified safe."


def excess_text(result: PipelinePlan) -> str:
    plan = result.plan
    worst = max(result.stages, key=lambda stage: stage.excess_bytes)
    line = f"Does not fit: under {result.schedule}, stage {worst.stage} is {size_text(worst.excess_bytes)} over."
    if heavy := result._too_heavy:
        layer = f" of {printable(heavy.layer)}" if heavy.layer and not heavy.name.startswith(heavy.layer) else ""
        return (
            f"{line} No cut can help: the weight {quoted(heavy.name)}{layer} takes {size_text(heavy.bytes)} with its "
            "gradient and optimizer state, and one stage must hold all of that."
        )
    cuts = (
        ["more stages of the single-device program"]
        if result._is_placed
        else ["more --stages", "other cuts with --split-at"]
    )
    if worst.excess_bytes > worst.activation_bytes:
        return f"{line} Its weights, gradients and optimizer state alone are too large; try {joined(cuts, 'or')}."
    smaller = "a smaller micro-batch with --dim" if plan.graph.dims else "a program made for a smaller micro-batch"
    return f"{line} Try {joined([*['--recompute'] * (not plan.options.recompute), *cuts, smaller], 'or')}."
