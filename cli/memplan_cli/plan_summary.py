"""What `memplan plan` prints."""

import json
from collections.abc import Collection, Iterator

import click

from memplan import InputError, Plan
from memplan.errors import counted, listed
from memplan.formats.plan_json import summary_entry
from memplan.formats.source import Source, Stored
from memplan.model.plans import overshoots
from memplan.model.table import TablePlan
from memplan_cli.output import say, show
from memplan_cli.tflite_head import cannot_run, head_choice, head_entry, head_lines
from memplan_viz import terminal
from memplan_viz.ladder_text import ladder_lines, pass_lines
from memplan_viz.terminal import size_text


def print_json(result: Plan | TablePlan) -> None:
    entry = summary_entry(result.summary)
    entry["memories"] = {name: memory._asdict() for name, memory in result.memories.items()}
    entry["notes"] = result.graph.notes if isinstance(result, Plan) else result.table.notes
    if isinstance(result, Plan):
        entry |= _steps_entry(result)
    if choice := head_choice(result):
        entry["tflite"] = head_entry(choice)
    click.echo(json.dumps(entry))


def _steps_entry(plan: Plan) -> dict[str, object]:
    entry: dict[str, object] = {"passes": plan.passes} if plan.passes else {}
    if plan.ladder:
        entry["ladder"] = [rung._asdict() for rung in plan.ladder]
        if over := _over(plan):
            from memplan_viz.explanation import limit_of

            entry["limit"] = limit_of(plan, over[0])
    return entry


def print_text(result: Plan | TablePlan, source: Source, details: Collection[str], output: str | None) -> None:
    say(f"{source.name}: {_contents(result)}, mode {result.options.mode}")
    stored = _stored(source)
    show(terminal.summary_table(result.summary, (stored.maker, stored.plan.summary) if stored else None))
    if isinstance(result, Plan) and (result.ladder or result.passes):
        say()
        for line in ladder_lines(result.ladder) if result.ladder else pass_lines(result):
            say(line)
        say()
    if (
        stored
        and result.options.mode == "offsets"
        and stored.plan.summary.arena_bytes < result.summary.lower_bound_bytes
    ):
        say("The plan in the file is below this floor: it had other options, such as --overlap, or it is unsafe.")
    choice = head_choice(result)
    for line in (*_verdict(result), *_capacity_lines(result), *(head_lines(choice) if choice else ())):
        say(line)
    if isinstance(result, Plan) and stored and source.is_plan and (dropped := _options_dropped(stored.plan, result)):
        say(f"The plan in the file was made with {' and '.join(dropped)}. Options are not carried over to a new plan.")
    if output is not None:
        say(f"Wrote {output}.")
    if "chains" in details:
        say()
        show(terminal.region_table(result.regions, result.memories))
    if "registers" in details and isinstance(result, Plan):
        say()
        show(terminal.register_table(result))
        for line in terminal.ctrl_lines(result):
            say(line)


def _contents(result: Plan | TablePlan) -> str:
    if isinstance(result, TablePlan):
        return counted(len(result.table.ids), "buffer")
    graph = result.graph
    return f"{counted(len(graph.tasks), 'task')}, {counted(len(graph.registers), 'register')}, {graph.execution}"


def _stored(source: Source) -> Stored | None:
    try:
        return source.read_stored() if source.read_stored else None
    except InputError:
        return None  # a damaged old placement is no obstacle to a new one


def _options_dropped(old: Plan, new: Plan) -> list[str]:
    """Those that a caller may rely on, since they restrict the plan."""
    dropped = {
        "--keep-inputs": old.options.keep_inputs and not new.options.keep_inputs,
        "--no-inplace": new.options.inplace and not old.options.inplace,
        "--mode blocks": old.options.mode == "blocks" and new.options.mode != "blocks",
        "--capacity": old.options.capacity and not new.options.capacity,
    }
    return [flag for flag, is_dropped in dropped.items() if is_dropped]


def _verdict(result: Plan | TablePlan) -> Iterator[str]:
    summary = result.summary
    gap = summary.arena_bytes - summary.lower_bound_bytes
    quality = "Proved optimal." if summary.optimal else f"At most {size_text(gap)} above the optimum."
    if isinstance(result, Plan) and result.passes:
        quality = f"{quality[:-1]} for these tasks in this order."
    elif isinstance(result, Plan) and result.ladder and not result.options.inplace:
        quality = f"{quality[:-1]} with nothing run in place."
    with_ctrl = f", with {counted(summary.ctrl_registers, 'ctrl register')}" if summary.ctrl_registers else ""
    yield quality if cannot_run(result) else f"{quality} Verified safe{with_ctrl}."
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


def _over(result: Plan | TablePlan) -> list[str]:
    return list(overshoots(result.memories, result.options.capacity))


def _capacity_lines(result: Plan | TablePlan) -> Iterator[str]:
    over = _over(result)
    if result.summary.status != "fits" and not over:
        yield "Does not fit: the plan itself would, but the head below is larger than the capacity."
        return
    for name, capacity in result.options.capacity.items():
        where = size_text(capacity) + (f" of {name}" if len(result.memories) > 1 else "")
        needed = result.memories[name].bytes if name in result.memories else 0
        if needed <= capacity:
            yield f"Fits in {where}, with {size_text(capacity - needed)} to spare."
        else:
            yield f"Does not fit in {where}: the best plan found takes {size_text(needed)}."
    if result.summary.status == "infeasible":
        as_it_stands = " as it now stands" if isinstance(result, Plan) and (result.ladder or result.passes) else ""
        yield f"It cannot fit{as_it_stands}: these registers alone need more: {listed(result.summary.proof, 20)}."
    if result.summary.status == "unknown":
        within, remedy = (
            ("in time", "allow more") if result.summary.cut_short else ("within this effort", "try a higher --effort")
        )
        yield f"No fit was found {within}, and none is ruled out; {remedy}."
    if over and isinstance(result, Plan):
        from memplan_viz.explanation import short_explanation

        yield from short_explanation(result, over[0])
