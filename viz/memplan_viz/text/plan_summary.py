"""What `memplan plan` and `memplan fit` print: the answer, what to do next, and then what to check."""

from collections.abc import Collection, Iterator
from typing import Any

from memplan.formats.memplan_json.plans import summary_entry
from memplan.model.plans import Plan, Verdict
from memplan.model.source import Source, StoredPlan
from memplan.model.table import TablePlan
from memplan.model.wording import GRAPH_FILE, INTERVALS, nouns_of
from memplan.util.units import size_text
from memplan_viz.text import answer
from memplan_viz.text.ladder import price_lines, useful_ladder_lines
from memplan_viz.text.next_steps import after_miss, after_success
from memplan_viz.text.terminal import Output, assumption_lines, joined, runtime_entry

_NEXT_VALUE = {"infeasible": "{:,} cannot fit", "unknown": "memplan found no plan that fits for {:,}"}


def plan_entry(result: Plan | TablePlan, verdict: Verdict) -> dict[str, Any]:
    entry = summary_entry(result.summary)
    entry["memories"] = {name: memory._asdict() for name, memory in result.memories.items()}
    entry["notes"] = (*result.graph.notes, *result.runtime.warnings) if isinstance(result, Plan) else result.table.notes
    if isinstance(result, Plan):
        entry |= _steps_entry(result, verdict) | runtime_entry(result.runtime) | dict(result.runtime.details)
    if isinstance(result, Plan) and result.largest:
        entry |= {"largest": {result.largest.name: result.largest.value}, "next": result.largest.next}
    return entry


def _steps_entry(plan: Plan, verdict: Verdict) -> dict[str, object]:
    entry: dict[str, object] = {"passes": plan.passes} if plan.passes else {}
    if plan.ladder:
        entry["ladder"] = [step._asdict() for step in plan.ladder]
        if over := list(verdict.excess_bytes):
            from memplan_viz.text.explanation import limit_of

            entry["limit"] = limit_of(plan, over[0])
    return entry


def largest_lines(result: Plan | TablePlan) -> Iterator[str]:
    if not (isinstance(result, Plan) and result.largest):
        return
    name, value, why = result.largest
    if not value:
        is_certain = why == "infeasible" or answer.unavoidable_line(result, result.options.capacity)
        yield f"Even {name}=1 cannot fit." if is_certain else f"memplan found no plan that fits, even for {name}=1."
        return
    beyond = _NEXT_VALUE.get(why, "{:,} cannot be planned at any capacity").format(value + 1)
    yield f"The largest value of {name} that fits is {value:,}; {beyond}."


def plan_output(
    result: Plan | TablePlan, source: Source, verdict: Verdict, shown: Collection[str], output: str | None
) -> Output:
    runtime = answer.runtime_of(result)
    stored = answer.layout_to_compare(runtime, source)
    before, unavoidable = answer.before_of(result, stored), answer.unavoidable_line(result, verdict.capacity)
    yield from (*answer.cannot_run_lines(runtime), *answer.verdict_lines(verdict, runtime))
    yield answer.need_line(source.name, result)
    if before:
        yield answer.comparison_line(answer.total_bytes(result), before)
    if verdict.fits:
        yield from after_success(result, before, output, fits=bool(verdict.capacity))
    else:
        yield from after_miss(result, output, unavoidable)
    if remarks := [*_warnings(result, source, stored), *_what_is_counted(result), *_quality_lines(result, verdict)]:
        yield from ("", *remarks)
    if not (verdict.fits or unavoidable):
        yield from _why_it_misses(result, verdict)
    if shown:
        from memplan_viz.text.plan_details import shown_output

        yield from shown_output(result, stored, shown)
    if runtime.settings and (verdict.fits or "details" in shown):
        is_as_given = runtime.total_bytes == runtime.original_total_bytes or runtime.node_order == ()
        user = "firmware" if answer.uses_arena(runtime) else "program"
        yield ""
        yield f"For your {user}{'' if is_as_given else ', with the planned model'}:"
        yield from runtime.settings


def _why_it_misses(result: Plan | TablePlan, verdict: Verdict) -> Iterator[str]:
    from memplan_viz.text.explanation import proof_line, short_explanation

    if answer.runtime_of(result).target == "torch":  # it follows no pass and no layout of ours
        yield "`memplan explain` lists the tensors at the peak."
    elif isinstance(result, Plan):
        yield from ("", *useful_ladder_lines(result.ladder)) if result.ladder else ()
        yield from ("", *short_explanation(result, verdict))
    elif result.summary.proof:
        yield proof_line(result)


def _warnings(result: Plan | TablePlan, source: Source, stored: StoredPlan | None) -> Iterator[str]:
    """All that could make the plan wrong for its user, and what the passes cost."""
    if isinstance(result, TablePlan):
        yield from result.table.notes
        return
    if (largest := result.largest) and largest.value and largest.next not in _NEXT_VALUE:
        reason = largest.next.removeprefix(f"{source.name}: ")
        yield from f"{largest.value + 1:,} cannot be planned: {reason}.".splitlines()
    yield from (*result.runtime.warnings, *result.runtime.notes)
    yield from (note for note in result.graph.notes if note != f"{result.runtime.cannot_run}.")  # that came first
    if result.status == "fits" or not result.ladder:  # else the table of passes has the prices
        yield from price_lines(result)
    yield from assumption_lines(result.assumptions)
    if stored and source.is_plan and (dropped := _options_dropped(stored.plan, result)):
        yield f"The plan in the file was made with {joined(dropped, 'and')}. A new plan does not inherit options."
        if stored.plan.runtime.tail_bytes:
            yield "So the runtime's tail is not counted here. For the whole arena, plan the model itself again."
    if stored and _is_below_floor(stored, result):
        yield "The file's own plan is smaller than these options allow. It used a pass such as --overlap, or is unsafe."


def _is_below_floor(stored: StoredPlan, plan: Plan) -> bool:
    """An option that restricts the plan raises the floor above what the file's plan need respect."""
    is_stricter = plan.options.keep_inputs > stored.plan.options.keep_inputs
    if is_stricter or plan.graph.alignment > stored.plan.graph.alignment or plan.runtime.unmet_flags:
        return False
    is_comparable = plan.options.mode == "offsets" and plan.options.inplace and answer.uses_arena(plan.runtime)
    return is_comparable and stored.plan.summary.arena_bytes < plan.summary.lower_bound_bytes


def _options_dropped(old: Plan, new: Plan) -> list[str]:
    """Those that a caller may rely on, since they restrict the plan."""
    dropped = {
        "--keep-inputs": old.options.keep_inputs and not new.options.keep_inputs,
        "--no-inplace": new.options.inplace and not old.options.inplace,
        "--mode blocks": old.options.mode == "blocks" and new.options.mode != "blocks",
        f"--target {old.options.target}": old.options.target and not new.options.target,
        "--capacity": old.options.capacity and not new.options.capacity,
    }
    return [flag for flag, is_dropped in dropped.items() if is_dropped]


def _what_is_counted(result: Plan | TablePlan) -> Iterator[str]:
    if not isinstance(result, Plan):
        return
    runtime, outside = result.runtime, size_text(result.summary.external_bytes)
    if len(result.memories) > 1:
        yield answer.memories_line(result.needed_bytes)
    yield from runtime.not_counted
    if not result.summary.external_bytes:
        return
    if runtime.head_bytes is not None or answer.is_head_only(runtime):
        yield f"Weights take {outside}. They stay in flash, outside the arena."
    elif runtime.target in (None, "custom"):
        what = "external registers" if nouns_of(result.graph) == GRAPH_FILE else "weights and other data"
        yield f"Not counted: {outside} of {what}, which stay outside the arena."


def _quality_lines(result: Plan | TablePlan, verdict: Verdict) -> Iterator[str]:
    summary, runtime = result.summary, answer.runtime_of(result)
    if summary.cut_short:
        yield "The search was cut short, so another run may give another plan."
    if not answer.uses_arena(runtime):
        return
    sentences = [] if runtime.cannot_run else [f"The plan is verified safe{answer.with_waits(result)}."]
    if not verdict.capacity:  # with one, the search stops at the first plan that fits
        gap = size_text(summary.arena_bytes - summary.lower_bound_bytes)
        limit = "no layout is smaller" if summary.optimal else f"a layout could be at most {gap} smaller"
        if not summary.optimal and summary.arena_bytes == summary.lower_bound_bytes:  # the file's plan was kept
            limit = "memplan found no smaller layout"
        has_order = isinstance(result, Plan) and nouns_of(result.graph) != INTERVALS
        sentences.append(f"With {'this order and ' * has_order}these options, {limit}.")
    if sentences:
        yield " ".join(sentences)
