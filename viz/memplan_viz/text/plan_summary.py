"""What `memplan plan` prints."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from memplan.formats.memplan_json.plans import summary_entry
from memplan.model.graph import register_columns, task_columns
from memplan.model.plans import Plan, Summary, Verdict
from memplan.model.source import Source
from memplan.model.table import TablePlan
from memplan.util.errors import counted, listed
from memplan.util.units import size_text
from memplan_viz.text import terminal
from memplan_viz.text.ladder import ladder_lines, pass_lines
from memplan_viz.text.terminal import Output, runtime_entry

_NEXT_VALUE = {"infeasible": "cannot fit", "unknown": "was not found to fit within this effort"}


def plan_entry(result: Plan | TablePlan, verdict: Verdict) -> dict[str, Any]:
    entry = summary_entry(result.summary)
    entry["memories"] = {name: memory._asdict() for name, memory in result.memories.items()}
    entry["notes"] = (*result.graph.notes, *result.runtime.warnings) if isinstance(result, Plan) else result.table.notes
    if isinstance(result, Plan):
        entry |= _steps_entry(result, verdict) | runtime_entry(result.runtime) | dict(result.runtime.details)
    if isinstance(result, Plan) and result.largest:
        entry |= {"largest": {result.largest.name: result.largest.value}, "next": result.largest.next}
    return entry


def each_entry(rows: Sequence[tuple[Mapping[str, int], Summary]]) -> dict[str, Any]:
    return {"plans": [{"dims": bound, **summary_entry(summary)} for bound, summary in rows]}


def largest_lines(result: Plan | TablePlan) -> Iterator[str]:
    if isinstance(result, Plan) and result.largest:
        name, value, why = result.largest
        beyond = _NEXT_VALUE.get(why, f"cannot be planned: {why}")
        yield (
            f"The largest {name} that fits is {value:,}; {value + 1:,} {beyond}."
            if value
            else f"Even {name}=1 {beyond}."
        )


def _steps_entry(plan: Plan, verdict: Verdict) -> dict[str, object]:
    entry: dict[str, object] = {"passes": plan.passes} if plan.passes else {}
    if plan.ladder:
        entry["ladder"] = [step._asdict() for step in plan.ladder]
        if over := list(verdict.excess_bytes):
            from memplan_viz.text.explanation import limit_of

            entry["limit"] = limit_of(plan, over[0])
    return entry


def plan_output(
    result: Plan | TablePlan, source: Source, verdict: Verdict, details: Collection[str], output: str | None
) -> Output:
    yield f"{source.name}: {_contents(result)}, mode {result.options.mode}"
    # With a target, the file's own layout would need its scratch added, and the runtime's lines say what that gives.
    stored = None if isinstance(result, Plan) and result.runtime.head_bytes is not None else source.stored_plan_if_any()
    yield terminal.summary_table(result.summary, (stored.maker, stored.plan.summary) if stored else None)
    if isinstance(result, Plan) and (result.ladder or result.passes):
        yield ""
        yield from ladder_lines(result.ladder) if result.ladder else pass_lines(result)
        yield ""
    if (
        stored
        and result.options.mode == "offsets"
        and stored.plan.summary.arena_bytes < result.summary.lower_bound_bytes
    ):
        yield "The plan in the file is below this floor: it had other options, such as --overlap, or it is unsafe."
    yield from (*_quality_lines(result), *_capacity_lines(result, verdict))
    if isinstance(result, Plan):
        yield from (*filter(None, [result.runtime.headline]), *result.runtime.notes, *result.runtime.not_counted)
        yield from result.runtime.warnings
    if isinstance(result, Plan) and stored and source.is_plan and (dropped := _options_dropped(stored.plan, result)):
        yield f"The plan in the file was made with {' and '.join(dropped)}. Options are not carried over to a new plan."
        if stored.plan.runtime.tail_bytes:
            yield "So the runtime's tail is not counted here. For the whole arena, plan the model itself again."
    if output is not None:
        yield f"Wrote {output}."
    if "chains" in details:
        yield ""
        yield terminal.region_table(result.regions, result.memories)
    if "registers" in details and isinstance(result, Plan):
        yield ""
        yield terminal.register_table(result)
        yield from terminal.ctrl_lines(result)
    if isinstance(result, Plan) and result.runtime.settings:
        runtime = result.runtime
        is_as_given = runtime.total_bytes == runtime.original_total_bytes or runtime.node_order == ()
        is_unchanged = is_as_given or output is not None
        yield ""
        user = "firmware" if runtime.resident_bytes is None else "program"
        yield f"For your {user}{'' if is_unchanged else ', with the model that -o writes'}:"
        yield from runtime.settings


def _contents(result: Plan | TablePlan) -> str:
    if isinstance(result, TablePlan):
        return counted(len(result.table.ids), "buffer")
    graph = result.graph
    tasks, registers = len(task_columns(graph)), len(register_columns(graph))
    return f"{counted(tasks, 'task')}, {counted(registers, 'register')}, {graph.execution}"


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


def _quality_lines(result: Plan | TablePlan) -> Iterator[str]:
    summary = result.summary
    gap = summary.arena_bytes - summary.lower_bound_bytes
    quality = "Proved optimal." if summary.optimal else f"At most {size_text(gap)} above the optimum."
    if isinstance(result, Plan) and result.passes:
        quality = f"{quality[:-1]} for these tasks in this order."
    elif isinstance(result, Plan) and result.ladder and not result.options.inplace:
        quality = f"{quality[:-1]} with nothing run in place."
    with_ctrl = f", with {counted(summary.ctrl_registers, 'ctrl register')}" if summary.ctrl_registers else ""
    yield quality if isinstance(result, Plan) and result.runtime.cannot_run else f"{quality} Verified safe{with_ctrl}."
    if summary.cut_short:
        yield "The search was cut short, so another run may give another plan."
    if len(result.memories) > 1:
        yield ("Memories: " + ", ".join(f"{name} {size_text(m.bytes)}" for name, m in result.memories.items()) + ".")
    if summary.external_bytes:
        yield f"External registers take another {size_text(summary.external_bytes)}."
    if isinstance(result, Plan):
        yield from (f"Assumed: {assumption}." for assumption in result.assumptions)
        yield from result.graph.notes
    else:
        yield from result.table.notes


def _is_at_floor(result: Plan | TablePlan) -> bool:
    """Then it is what the runtime adds that does not fit, and more effort would not help."""
    return isinstance(result, Plan) and result.summary.optimal and bool(result.runtime.extra_bytes)


def _capacity_lines(result: Plan | TablePlan, verdict: Verdict) -> Iterator[str]:
    over = list(verdict.excess_bytes)
    for name, capacity in verdict.capacity.items():
        where = size_text(capacity) + (f" of {name}" if len(result.memories) > 1 else "")
        needed = verdict.needed_bytes.get(name, 0)
        if name not in over:
            yield f"Fits in {where}, with {size_text(capacity - needed)} to spare."
        else:
            yield f"Does not fit in {where}: the best plan found takes {size_text(needed)}."
    if result.summary.status == "infeasible":
        company = "and the tail" if isinstance(result, Plan) and result.runtime.tail_bytes else "alone"
        company = "and the weights" if isinstance(result, Plan) and result.runtime.resident_bytes else company
        as_it_stands = " as it now stands" if isinstance(result, Plan) and (result.ladder or result.passes) else ""
        yield f"It cannot fit{as_it_stands}: these registers {company} need more: {listed(result.summary.proof, 20)}."
    is_ours = not isinstance(result, Plan) or not (result.runtime.placed_by != "memplan" or result.runtime.obstacle)
    if result.summary.status == "unknown" and is_ours and not _is_at_floor(result):
        within, remedy = (
            ("in time", "allow more") if result.summary.cut_short else ("within this effort", "try a higher --effort")
        )
        yield f"No fit was found {within}, and none is ruled out; {remedy}."
    if over and isinstance(result, Plan):
        from memplan_viz.text.explanation import short_explanation

        yield from short_explanation(result, over[0])
