"""From a graph and the user's options to the verified plan that its runtime would run."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

from memplan.lifetimes.guards import without_guards
from memplan.lifetimes.unused_claims import with_notes_on_unused
from memplan.model.columns import evolve
from memplan.model.graph import DEFAULT_MEMORY, Graph, register_columns
from memplan.model.numbering import drop_derived
from memplan.model.options import check_options, options_for, passes_named
from memplan.model.plans import Plan, share_placements
from memplan.model.registry import ALWAYS, IN_FIT, MODEL, all_passes, flag_of
from memplan.model.source import Source
from memplan.model.table import Table, TablePlan
from memplan.model.validation import validate_graph
from memplan.passes.driver.ladder import fit_to_capacity, run_passes
from memplan.passes.driver.steps import SHARE_FOR_A_MODEL
from memplan.runtimes import Runtime
from memplan.runtimes.registry import runtime_for
from memplan.runtimes.verdict import with_status
from memplan.solve.budget import budget_for
from memplan.solve.tables import plan_table
from memplan.util.activity import activity
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, located
from memplan.verifier import check_plan, require_safe


def plan_graph(graph: Graph, given: Mapping[str, Any], *, with_ladder: bool = False) -> Plan:
    """`given` are the options of `memplan.plan`. With a ladder, it stops as soon as the plan fits."""
    with paused_gc(), located(graph.origin.name if graph.origin else None):
        given = check_options(given)
        runtime = runtime_for(graph.origin, given.get("target"))
        graph = evolve(graph, alignment=given["align"]) if "align" in given else graph
        graph = without_guards(graph)
        if "execution" in given:
            graph = validate_graph(evolve(graph, execution=given["execution"]))
        with activity("applying the runtime's rules"):
            graph = runtime.adjust(graph)
        registers = register_columns(graph)
        memories = sorted(set(compress(registers["memory"], ~(registers.has("view_of") | registers.has("external")))))
        options = options_for(given, graph.mode, memories, (ALWAYS, IN_FIT) if with_ladder else (ALWAYS,))
        with budget_for(given) as budget:
            chooser = _Chooser(runtime)
            search = fit_to_capacity if with_ladder else run_passes
            plan = search(graph, options, budget, runtime.reserved_bytes(graph), chooser.with_assessment)
            plan = _with_history_of(plan, chooser.best_candidate(plan))
        plan = with_notes_on_unused(plan) if plan.graph._stated_by_user else plan
        drop_derived(plan.graph)  # the verifier needs as much memory again, and has no use for the planner's index
        verification = check_plan(plan)
        require_safe(verification.faults)
        return evolve(plan, assumptions=tuple(verification.assumptions))


class _Chooser:
    """Asks the runtime which plan it would run. It remembers the last answer, which is mostly the final one."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._last: tuple[Plan, Plan] | None = None

    def best_candidate(self, plan: Plan) -> Plan:
        if self._last is None or not _is_same_layout(self._last[0], plan):
            with activity("counting what the runtime needs"):
                candidates = self.runtime.candidates(plan, partial(_place_again, plan))
            self._last = plan, min(candidates, key=lambda candidate: sum(candidate.needed_bytes.values()))
        return self._last[1]

    def with_assessment(self, plan: Plan) -> Plan:
        """The passes go on from our own plan, but are judged by the one that would be written."""
        best = self.best_candidate(plan)
        extra = {n: size - plan.memories[n].bytes for n, size in best.needed_bytes.items() if n in plan.memories}
        return with_status(evolve(plan, runtime=replace(best.runtime, extra_bytes=extra)))


def _is_same_layout(one: Plan, other: Plan) -> bool:
    is_same = one.graph is other.graph and share_placements(one, other) and one.options == other.options
    return is_same and one.summary == other.summary


def _place_again(plan: Plan, graph: Graph, passes: set[str]) -> Plan:
    """No clock reaches this far, so an effort that was meant to be ended by a time limit is not passed on."""
    effort = 0 if plan.summary.cut_short else min(plan.options.effort, 1)
    effort *= SHARE_FOR_A_MODEL if graph.origin and graph.origin.rewritten else 1
    options = replace(plan.options.with_passes(passes), capacity={}, effort=effort)
    with budget_for({"effort": effort}) as budget:
        return run_passes(graph, options, budget, {})


def _with_history_of(plan: Plan, chosen: Plan) -> Plan:
    """A pass whose result the chosen plan does without has changed nothing."""
    records = []
    for record in plan.passes:
        is_in_model = all_passes()[record["pass"]].changes == MODEL
        if record["changed"] and record["pass"] not in chosen.options.passes and not is_in_model:
            sizes = dict.fromkeys(("bytes_before", "bytes_after"), chosen.summary.arena_bytes)
            record = {"pass": record["pass"], "changed": False, **sizes, "price": "no gain in the runtime"}
        elif record["changed"] and chosen.runtime.node_order:  # the runtime may have had the order found again
            record = next((again for again in chosen.passes if again["pass"] == record["pass"]), record)
        records.append(record)
    proof = plan.summary.proof if chosen.summary.lower_bound_bytes == plan.summary.lower_bound_bytes else ()
    summary = replace(chosen.summary, cut_short=plan.summary.cut_short, proof=proof)
    return with_status(evolve(chosen, options=plan.options, passes=tuple(records), ladder=plan.ladder, summary=summary))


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
