"""From a graph and the user's options to the verified plan that its runtime would run."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from memplan.lifetimes.guards import without_guards
from memplan.lifetimes.unused_claims import with_notes_on_unused
from memplan.model.graph import DEFAULT_MEMORY, Graph
from memplan.model.options import check_options, options_for, passes_named
from memplan.model.plans import Plan
from memplan.model.registry import ALWAYS, IN_FIT, all_passes, flag_of
from memplan.model.source import Source
from memplan.model.table import Table, TablePlan
from memplan.model.validation import validate_graph
from memplan.passes.driver.ladder import fit_to_capacity, run_passes
from memplan.runtimes import Runtime
from memplan.runtimes.registry import runtime_for
from memplan.runtimes.verdict import with_status
from memplan.solve.budget import budget_for
from memplan.solve.tables import plan_table
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, located
from memplan.verifier import check_plan, require_safe


def plan_graph(graph: Graph, given: Mapping[str, Any], *, with_ladder: bool = False) -> Plan:
    """`given` are the options of `memplan.plan`. With a ladder, it stops as soon as the plan fits."""
    with paused_gc(), located(graph.origin.name if graph.origin else None):
        given = check_options(given)
        runtime = runtime_for(graph.origin, given.get("target"))
        graph = replace(graph, alignment=given["align"]) if "align" in given else graph
        graph = without_guards(graph)
        if "execution" in given:
            graph = validate_graph(replace(graph, execution=given["execution"]))
        graph = runtime.adjust(graph)
        memories = sorted({r.memory for r in graph.registers if r.view_of is None and not r.external})
        options = options_for(given, graph.mode, memories, (ALWAYS, IN_FIT) if with_ladder else (ALWAYS,))
        with budget_for(given) as budget:
            if with_ladder:
                plan = fit_to_capacity(
                    graph, options, budget, runtime.reserved_bytes(graph), partial(_with_assessment, runtime)
                )
            else:
                plan = run_passes(graph, options, budget, runtime.reserved_bytes(graph))
            plan = _with_history_of(plan, _best_candidate(runtime, plan))
        verification = check_plan(plan)
        require_safe(verification.faults)
        plan = with_notes_on_unused(plan) if plan.graph._stated_by_user else plan
        return replace(plan, assumptions=tuple(verification.assumptions))


def _best_candidate(runtime: Runtime, plan: Plan) -> Plan:
    candidates = runtime.candidates(plan, partial(_place_again, plan))
    return min(candidates, key=lambda candidate: sum(candidate.needed_bytes.values()))


def _place_again(plan: Plan, graph: Graph, passes: set[str]) -> Plan:
    """No clock reaches this far, so an effort that was meant to be ended by a time limit is not passed on."""
    effort = 0 if plan.summary.cut_short else min(plan.options.effort, 1)
    options = replace(plan.options.with_passes(passes), capacity={}, effort=effort)
    with budget_for({"effort": effort}) as budget:
        return run_passes(graph, options, budget, {})


def _with_assessment(runtime: Runtime, plan: Plan) -> Plan:
    """The passes go on from our own plan, but are judged by the one that would be written."""
    best = _best_candidate(runtime, plan)
    extra = {
        name: size - plan.memories[name].bytes for name, size in best.needed_bytes.items() if name in plan.memories
    }
    return with_status(replace(plan, runtime=replace(best.runtime, extra_bytes=extra)))


def _with_history_of(plan: Plan, chosen: Plan) -> Plan:
    """A pass whose result the chosen plan does without has changed nothing."""
    records = []
    for record in plan.passes:
        if record["changed"] and record["pass"] not in chosen.options.passes:
            sizes = dict.fromkeys(("bytes_before", "bytes_after"), chosen.summary.arena_bytes)
            record = {"pass": record["pass"], "changed": False, **sizes, "price": "no gain in the runtime"}
        records.append(record)
    proof = plan.summary.proof if chosen.summary.lower_bound_bytes == plan.summary.lower_bound_bytes else ()
    summary = replace(chosen.summary, cut_short=plan.summary.cut_short, proof=proof)
    return with_status(
        replace(chosen, options=plan.options, passes=tuple(records), ladder=plan.ladder, summary=summary)
    )


def plan_source(source: Source, given: Mapping[str, Any], *, as_graph: bool, with_ladder: bool) -> Plan | TablePlan:
    """Like `plan_graph`, with the same result, but a table stays in columns unless a graph is needed."""
    if not isinstance(table := source.content, Table):
        return plan_graph(table, given, with_ladder=with_ladder)
    with paused_gc(), located(source.name):
        given = check_options(given)
        for name in passes_named(given):
            raise InputError(f"{flag_of(name)} needs a graph of tasks, and a CSV has only fixed lifetimes")
    table = _with_notes_on_options(table, given)
    if as_graph or "target" in given or given.get("execution", "sequential") != "sequential":
        with paused_gc():
            return plan_graph(replace(source, content=table).graph(), given)
    with budget_for(given) as budget:
        table = table.aligned(given["align"]) if "align" in given else table
        return with_status(plan_table(table, options_for(given, None, [DEFAULT_MEMORY], (ALWAYS,)), budget))


def _with_notes_on_options(table: Table, given: Mapping[str, Any]) -> Table:
    notes = list(table.notes)
    if given.get("keep_inputs"):
        notes.append("--keep-inputs has no effect, because a CSV does not say which buffers are inputs.")
    for name in (name for name, step in all_passes().items() if step.default == ALWAYS and name in given):
        notes.append(f"{flag_of(name, given[name])} has no effect, because no buffer of a CSV may overwrite another.")
    return replace(table, notes=tuple(notes))
