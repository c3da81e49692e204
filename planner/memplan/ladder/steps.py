"""One step of the ladder: it changes the graph or the rules, and is kept only if the plan is better."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from memplan.errors import InputError
from memplan.ladder.prices import price
from memplan.ladder.rules import Rules, Unplaceable, excess, need, with_floor_of
from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.passes.buffers import buffered
from memplan.passes.fillers import has_fillers, with_filler_waits, with_fillers_as_updaters, with_updates_as_in
from memplan.passes.fuse import fused
from memplan.passes.goal import Changed, Goal
from memplan.passes.recompute import recomputed
from memplan.passes.reorder import reordered
from memplan.storage import mergeable_chains
from memplan.verifier import check_rewrite, insist_safe

_REWRITES: Mapping[str, Callable[[Graph, Goal], Changed | None]] = {
    "reorder": reordered,
    "fuse": fused,
    "recompute": recomputed,
}


@dataclass(frozen=True)
class Position:
    rules: Rules
    plan: Plan
    records: tuple[Mapping[str, Any], ...] = ()

    @property
    def fits(self) -> bool:
        return self.plan.status == "fits"


def after(position: Position, step: str) -> Position:
    moved = _tried(replace(position, rules=position.rules.allowing(**{step: True})), step)
    options = moved.rules.options
    if options.reorder and not (moved.fits and options.capacity) and _may_change_the_best_order(moved, step):
        again = _tried(moved, "reorder")
        return moved if again.plan is moved.plan else again
    return moved


def skipped(position: Position, step: str) -> Position:
    return _recorded(position, step, position.plan, changed=False, tried=False)


def without_needless_waits(position: Position) -> Position:
    """A later pass may have made so much room that the chains need not wait for each other."""
    taken = [record["pass"] for record in position.records if record["changed"]]
    if not (position.rules.one_clock and position.fits and taken and taken[-1] in _REWRITES):
        return position
    freed = replace(position, rules=replace(position.rules, one_clock=False))
    free = freed.rules.place(position.plan.graph)
    if free.status != "fits" or free.ctrl_registers == position.plan.ctrl_registers:
        return position
    return _recorded(freed, "across_chains", free, **_added_waits(freed, free))


def _tried(position: Position, step: str) -> Position:
    try:
        if step == "buffers":
            return _with_buffers(position)
        return _rewritten(position, step) if step in _REWRITES else _under_new_rules(position, step)
    except Unplaceable as error:
        return _recorded(position, step, position.plan, changed=False, obstacle=f"with it, {error}")


def _may_change_the_best_order(position: Position, step: str) -> bool:
    if step == "overlap":
        return _can_matter(step, position.plan.graph)
    if step == "across_chains":
        return position.rules.one_clock
    return step == "fuse" and position.records[-1]["changed"]


def _rewritten(position: Position, step: str) -> Position:
    rules, old = position.rules, position.plan
    marked = with_fillers_as_updaters(old.graph)
    goal = Goal(rules.options, rules.one_clock, rules.time.turn(), rules.pack, unmarked=old.graph)
    if changed := _REWRITES[step](marked, goal):
        graph = changed.graph
        if marked is not old.graph:
            graph = _without_new_races(old.graph, with_updates_as_in(old.graph, graph))
        new = rules.place(graph)
        if _is_better(step, old, new):
            return _recorded(position, step, new, **changed.record)
    return _recorded(position, step, old, changed=False)


def _without_new_races(old: Graph, new: Graph) -> Graph:
    try:
        return with_filler_waits(old, new)
    except InputError as error:
        raise Unplaceable(str(error)) from None


def _is_better(step: str, old: Plan, new: Plan) -> bool:
    if step != "reorder" and old.status != "fits" and not excess(old):
        # The judge found that a runtime needs more. That it cannot run new tasks, and so says nothing, is no gain.
        return new.summary.arena_bytes < old.summary.arena_bytes
    if need(new) != need(old):
        return need(new) < need(old)
    return step == "fuse" or (step == "reorder" and new.summary.lower_bound_bytes < old.summary.lower_bound_bytes)


def _with_buffers(position: Position) -> Position:
    """The time depends on the ctrl registers, so the search has to see the very plans that would be returned."""
    rules, old = position.rules, position.plan
    placed: dict[tuple[int, ...], Plan] = {}

    def place(graph: Graph) -> Plan:
        copies = tuple(register.register_num for register in graph.registers)
        if copies not in placed:
            placed[copies] = rules.place(graph)
        return placed[copies]

    placed[tuple(register.register_num for register in old.graph.registers)] = old
    if changed := buffered(old.graph, Goal(rules.options, rules.one_clock, rules.time.turn(), place)):
        # More copies let a writer run further ahead, which changes no wait within an iteration.
        new = place(_without_new_races(old.graph, changed.graph) if has_fillers(old.graph) else changed.graph)
        if new.status == "fits" or need(new) < need(old):
            return _recorded(position, "buffers", new, **changed.record)
    return _recorded(position, "buffers", old, changed=False)


def _under_new_rules(position: Position, step: str) -> Position:
    old = position.plan
    new = position.rules.place(old.graph) if _can_matter(step, old.graph) else old
    if step == "across_chains" and "fits" not in (new.status, old.status) and mergeable_chains(old.graph):
        # Later passes keep this clock even where it gains nothing yet: what they free may be what sets the peak.
        position = replace(position, rules=replace(position.rules, one_clock=True))
        new = min(new, position.rules.place(old.graph), key=need)
    if need(new) >= need(old):
        return _recorded(position, step, with_floor_of(new, old), changed=False)
    return _recorded(position, step, new, **(_added_waits(position, new) if step == "across_chains" else {}))


def _can_matter(step: str, graph: Graph) -> bool:
    if step == "across_chains":
        return bool(mergeable_chains(graph))
    return any(register.may_overwrite if step == "inplace" else register.may_overlap for register in graph.registers)


def _added_waits(position: Position, new: Plan) -> dict[str, Any]:
    return {"added_ctrl_registers": len(new.ctrl_registers) - len(position.plan.ctrl_registers)}


def _recorded(position: Position, step: str, plan: Plan, changed: bool = True, **figures: Any) -> Position:
    if plan.graph is not position.plan.graph:
        insist_safe(check_rewrite(position.plan.graph, plan.graph))
    sizes = {"bytes_before": position.plan.summary.arena_bytes, "bytes_after": plan.summary.arena_bytes}
    entry = {"pass": step, "changed": changed, **sizes, **figures}
    entry["price"] = price(position.plan, plan, [entry])
    return Position(position.rules, plan, (*position.records, entry))
