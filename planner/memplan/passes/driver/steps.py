"""One step of the ladder: a pass changes the graph or the rules, and is kept only if the plan is better."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.model.registry import COPIES, MODEL, ORDER, TASKS, WAITS, Pass, all_passes, flag_of
from memplan.passes.context import PassContext, PassResult
from memplan.passes.driver.placer import Placer, Unplaceable, ranking, with_floor_of
from memplan.passes.fillers import has_fillers, with_filler_waits, with_fillers_as_updaters, with_updates_as_in
from memplan.runtimes.registry import runtime_for
from memplan.runtimes.verdict import with_status
from memplan.util.activity import activity
from memplan.util.errors import InputError
from memplan.verifier import check_rewrite, require_safe

SHARE_FOR_A_MODEL = 0.02  # of the effort, since a pass that rewrites models tries many


@dataclass(frozen=True, eq=False, repr=False)
class SearchState:
    """The best plan so far, and the steps that led to it."""

    placer: Placer
    plan: Plan
    records: tuple[Mapping[str, Any], ...] = ()

    @property
    def fits(self) -> bool:
        return self.plan.status == "fits"


def apply_pass(state: SearchState, step: Pass) -> SearchState:
    with activity(f"trying {flag_of(step.name)}"):
        state = _try_pass(replace(state, placer=state.placer.allowing(step.name)), step)
    options = state.placer.options
    if not (state.fits and options.capacity) and _may_change_the_best_order(state, step):
        for ordering in (p for p in all_passes().values() if p.changes == ORDER and p.name in options.passes):
            with activity(f"trying {flag_of(ordering.name)} again"):
                again = _try_pass(state, ordering)
            state = state if again.plan is state.plan else again
    return state


def skip_pass(state: SearchState, step: Pass) -> SearchState:
    return _record(state, step, state.plan, changed=False, tried=False)


def without_needless_waits(state: SearchState) -> SearchState:
    """A later pass may have made so much room that the chains need not wait for each other."""
    taken = [all_passes()[record["pass"]].changes for record in state.records if record["changed"]]
    if not (state.placer.merge_chains and state.fits and taken and taken[-1] in (ORDER, TASKS)):
        return state
    freed = replace(state, placer=replace(state.placer, merge_chains=False))
    free = freed.placer.place(state.plan.graph)
    if free.status != "fits" or free.ctrl_registers == state.plan.ctrl_registers:
        return state
    merging = next(step for step in all_passes().values() if step.changes == WAITS)
    return _record(freed, merging, free, **_added_waits(freed, free))


def _try_pass(state: SearchState, step: Pass) -> SearchState:
    try:
        if not step.changes_graph:
            return _try_rule(state, step)
        if step.changes == MODEL:
            return _try_models(state, step)
        return _try_copies(state, step) if step.changes == COPIES else _try_rewrite(state, step)
    except Unplaceable as error:
        return _record(state, step, state.plan, changed=False, obstacle=f"with it, {error}")


def _may_change_the_best_order(state: SearchState, step: Pass) -> bool:
    if not step.affects_order:
        return False
    if step.changes_graph:
        return bool(state.records[-1]["changed"])
    return state.placer.merge_chains if step.changes == WAITS else step.applies_to(state.plan.graph)


def _run(state: SearchState, step: Pass, graph: Graph, place: Callable[[Graph], Plan]) -> PassResult | None:
    placer = state.placer
    context = PassContext(
        placer.solver_options, placer.merge_chains, placer.time.next_budget(), place, state.plan.graph
    )
    return step.run(graph, context) if step.run and step.applies_to(graph) else None


def _try_rewrite(state: SearchState, step: Pass) -> SearchState:
    old = state.plan
    marked = with_fillers_as_updaters(old.graph)
    if result := _run(state, step, marked, state.placer.pack):
        graph = result.graph
        if marked is not old.graph:
            graph = _without_new_races(old.graph, with_updates_as_in(old.graph, graph))
        new = state.placer.place(graph)
        if ranking(new) < ranking(old) or (ranking(new) == ranking(old) and step.keeps_tie(old, new)):
            return _record(state, step, new, **result.record)
    return _record(state, step, old, changed=False)


def _without_new_races(old: Graph, new: Graph) -> Graph:
    try:
        return with_filler_waits(old, new)
    except InputError as error:
        raise Unplaceable(str(error)) from None


def _try_copies(state: SearchState, step: Pass) -> SearchState:
    """The time depends on the ctrl registers, so the search has to see the very plans that would be returned."""
    old = state.plan
    placed = {tuple(register.register_num for register in old.graph.registers): old}

    def place(graph: Graph) -> Plan:
        copies = tuple(register.register_num for register in graph.registers)
        if copies not in placed:
            placed[copies] = state.placer.place(graph)
        return placed[copies]

    if result := _run(state, step, old.graph, place):
        # More copies let a writer run further ahead, which changes no wait within an iteration.
        new = place(_without_new_races(old.graph, result.graph) if has_fillers(old.graph) else result.graph)
        if new.status == "fits" or ranking(new) < ranking(old):
            return _record(state, step, new, **result.record)
    return _record(state, step, old, changed=False)


def _try_models(state: SearchState, step: Pass) -> SearchState:
    """Each model has its own needs beyond the arena, so only the runtime can say which of two is the better."""
    placer, assess = state.placer, state.placer.assess or with_status
    old = assess(replace(state.plan, options=placer.options)) if step.applies_to(state.plan.graph) else state.plan
    # A capacity would end a search early, and a model's bytes would then depend on it.
    time = replace(placer.time, budget=placer.time.budget.share(SHARE_FOR_A_MODEL))
    free = replace(placer, options=replace(placer.options, capacity={}), time=time, assess=None, _recent={})
    placed = {id(old.graph): old}

    def place(graph: Graph) -> Plan:
        if id(graph) not in placed:
            placed[id(graph)] = replace(free.place(graph), options=placer.options)
        return placed[id(graph)]

    result = None if old.status == "fits" and old.options.capacity else _run(state, step, old.graph, place)
    if result is None or result.graph is old.graph:
        return _record(state, step, old, changed=False, **(result.record if result else {}))
    new = assess(place(result.graph))
    if sum(new.needed_bytes.values()) >= sum(old.needed_bytes.values()):
        return _record(state, step, old, changed=False)
    reserved = runtime_for(new.graph.origin, new.options.target).reserved_bytes(new.graph)
    return _record(replace(state, placer=replace(placer, reserved=reserved, time=time)), step, new, **result.record)


def _try_rule(state: SearchState, step: Pass) -> SearchState:
    old, applies = state.plan, step.applies_to(state.plan.graph)
    new = state.placer.place(old.graph) if applies else old
    if step.changes == WAITS and applies and "fits" not in (new.status, old.status):
        # The chains stay merged even where that gains nothing yet: what later passes free may be what sets the peak.
        state = replace(state, placer=replace(state.placer, merge_chains=True))
        new = min(new, state.placer.place(old.graph), key=ranking)
    if ranking(new) >= ranking(old):
        return _record(state, step, with_floor_of(new, old), changed=False)
    return _record(state, step, new, **(_added_waits(state, new) if step.changes == WAITS else {}))


def _added_waits(state: SearchState, new: Plan) -> dict[str, Any]:
    return {"added_ctrl_registers": len(new.ctrl_registers) - len(state.plan.ctrl_registers)}


def _record(state: SearchState, step: Pass, plan: Plan, changed: bool = True, **figures: Any) -> SearchState:
    from memplan.passes.driver.prices import describe_price

    if plan.graph is not state.plan.graph and step.changes != MODEL:
        require_safe(check_rewrite(state.plan.graph, plan.graph))
    sizes = {"bytes_before": state.plan.summary.arena_bytes, "bytes_after": plan.summary.arena_bytes}
    entry = {"pass": step.name, "changed": changed, **sizes, **figures}
    entry["price"] = describe_price(state.plan, plan, [entry])
    return SearchState(state.placer, plan, (*state.records, entry))
