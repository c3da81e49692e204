"""The ladder: ever stronger passes towards a capacity. A pass that does not lower the bytes is taken back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from memplan.model.columns import evolve
from memplan.model.graph import Graph
from memplan.model.options import Options
from memplan.model.plans import LadderStep, Plan
from memplan.model.registry import ALWAYS, COPIES, LAYOUT, MODEL, ORDER, TASKS, Pass, all_passes
from memplan.passes.driver.placer import Assessor, Placer, TimeShares, Unplaceable
from memplan.passes.driver.steps import SearchState, apply_pass, skip_pass, without_needless_waits
from memplan.runtimes.registry import runtime_for
from memplan.runtimes.verdict import judge, with_status
from memplan.solve.budget import Budget

_TASKS_PREVIEWED_IN_FULL = 500


def run_passes(
    graph: Graph, options: Options, budget: Budget, reserved: Mapping[str, int], assess: Assessor | None = None
) -> Plan:
    """The plan after every pass that `options` asks for."""
    steps = [step for step in map(all_passes().__getitem__, options.passes) if step.default != ALWAYS]
    state = _start(graph, options, steps, budget, reserved, assess, False)
    for step in steps:
        state = _advance(state, step)
    return _finish(without_needless_waits(state), steps, ())


def fit_to_capacity(
    graph: Graph, options: Options, budget: Budget, reserved: Mapping[str, int], assess: Assessor
) -> Plan:
    """The first plan that fits, with its ladder. If there is none, the ladder goes on to the passes not allowed."""
    steps = [all_passes()[name] for name in options.passes]
    spends_the_rest = any(step.changes == COPIES for step in steps)
    state = _start(graph, options, steps, budget, reserved, assess, True)
    ladder, unrewritten = [_ladder_step("packing", None, state)], state
    for step in steps:
        # Copies spend what is left, and a pass that is always on leaves more for nothing.
        if not state.fits or (spends_the_rest and (step.default == ALWAYS or step.changes == COPIES)):
            before, state = state, _advance(state, step)
            ladder.append(_ladder_step(step.name, before, state))
        unrewritten = state if state.plan.graph.origin is graph.origin else unrewritten
    if (last := without_needless_waits(state)) is not state:
        ladder.append(_ladder_step(last.records[-1]["pass"], state, last))
    if not last.fits:
        others = [p for p in all_passes().values() if p not in steps and p.changes != COPIES]
        if last.plan.graph.origin is graph.origin:
            ladder += _preview(last, [p for p in others if p.changes != MODEL or p.applies_to(graph)])
        else:
            ladder += _preview_rewritten(unrewritten, others, steps)
    return _finish(last, steps, tuple(ladder))


def _start(
    graph: Graph,
    options: Options,
    steps: Sequence[Pass],
    budget: Budget,
    reserved: Mapping[str, int],
    assess: Assessor | None,
    assesses_all: bool,
) -> SearchState:
    for step in steps:
        step.check_graph(graph)
    first = options.with_passes(set(options.passes) - {step.name for step in steps})
    placer = Placer(first, TimeShares(budget, is_shared=bool(steps)), assess, reserved, assesses_all)
    if options.capacity:
        placer = replace(placer, bounds_total=runtime_for(graph.origin, options.target).bounds_total)
    try:
        return SearchState(placer, placer.place(graph))
    except Unplaceable:  # pins may put a result on its operand
        placer = placer.allowing(*(step.name for step in steps if step.changes == LAYOUT))
        return SearchState(placer, placer.place(graph))


def _advance(state: SearchState, step: Pass) -> SearchState:
    """A pass that is always on is tried however late it is, since every plain plan has it."""
    is_too_late = step.default != ALWAYS and state.placer.time.is_up()
    return skip_pass(state, step) if is_too_late else apply_pass(state, step)


def _preview(state: SearchState, steps: Sequence[Pass]) -> list[LadderStep]:
    """Nobody asked for these passes, so on a large graph they get only a part of the effort."""
    time, share = state.placer.time, min(1, _TASKS_PREVIEWED_IN_FULL / max(len(state.plan.graph.tasks), 1))
    start = replace(state, placer=replace(state.placer, time=replace(time, budget=time.budget.share(share))))
    ends = {step.name: apply_pass(start, step) for step in steps if not time.is_up()}
    useful = [step for step in steps if step.name in ends and _has_moved(start, ends[step.name])]
    needed_together = set()  # passes that gain nothing alone, but change the combined result
    if len(useful) > 1 and not any(end.fits for end in ends.values()):
        last = ends[useful[0].name]
        for step in steps[steps.index(useful[0]) + 1 :]:
            before, last = last, last if last.fits or time.is_up() else apply_pass(last, step)
            if step not in useful and _has_moved(before, last):
                needed_together.add(step.name)
        if last.fits or _needed_bytes(last) < min(map(_needed_bytes, ends.values())):
            ends["all"] = last
    previews = []
    for name, end in ends.items():
        row = _ladder_step(name, start, end)._replace(allowed=False)
        is_rough = share < 1 and not end.fits and _has_moved(start, end)
        if name in needed_together and "all" in ends:
            row = row._replace(price="helps only together with the others")
        previews.append(row._replace(price=f"{row.price}; from a quick search") if is_rough else row)
    return previews


def _preview_rewritten(start: SearchState, others: Sequence[Pass], allowed: Sequence[Pass]) -> list[LadderStep]:
    """With another order or other rules, the model would be rewritten in another way. Its file can hold no more."""
    rewrites, previews = [step for step in allowed if step.changes == MODEL], []
    for step in (step for step in others if step.changes in (ORDER, LAYOUT) and not start.placer.time.is_up()):
        end = reduce(apply_pass, [step, *rewrites], start)
        previews.append(_ladder_step(step.name, start, end)._replace(allowed=False))
    return previews


def _needed_bytes(state: SearchState) -> int:
    """With what the runtime adds, since a tiled model has a smaller layout and more records."""
    return sum(state.plan.needed_bytes.values())


def _has_moved(start: SearchState, end: SearchState) -> bool:
    changed = any(record["changed"] for record in end.records[len(start.records) :])
    return changed or end.placer.merge_chains != start.placer.merge_chains


def _ladder_step(name: str, before: SearchState | None, reached: SearchState) -> LadderStep:
    from memplan.passes.driver.prices import describe_price

    plan = reached.plan
    words = [describe_price(before.plan, plan, reached.records[len(before.records) :])] if before else []
    is_idle = before is not None and _is_lost_on_runtime(name, before.plan, plan)
    words = ["no gain in the runtime"] if is_idle else words
    as_run = plan.runtime.head_bytes or plan.runtime.total_bytes
    has_layout = plan.runtime.resident_bytes is None
    if has_layout and plan.runtime.placed_by != "memplan" and as_run != plan.summary.arena_bytes and not is_idle:
        words.append(f"with {plan.runtime.placed_by}'s own layout")
    needed, limits = plan.needed_bytes, plan.options.capacity
    row = LadderStep(name, sum(needed.values()), reached.fits, "; ".join(words))
    if len(needed) < 2 or not limits or judge(plan).capacity != limits:  # then one capacity bounds the sum
        return row
    tightest = min(limits, key=lambda memory: limits[memory] - needed.get(memory, 0))
    return row._replace(memory=tightest, memory_bytes=needed.get(tightest, 0))


def _is_lost_on_runtime(name: str, before: Plan, after: Plan) -> bool:
    """The pass changed our graph, but a runtime that does not run that graph needs what it did."""
    if after.graph is before.graph or after.needed_bytes != before.needed_bytes:
        return False
    changes_tasks = name in all_passes() and all_passes()[name].changes == TASKS
    return after.runtime.node_order is not None or (changes_tasks and after.runtime.original_total_bytes is not None)


def _finish(state: SearchState, steps: Sequence[Pass], ladder: tuple[LadderStep, ...]) -> Plan:
    records = tuple(record for record in state.records if all_passes()[record["pass"]].default != ALWAYS)
    extra_cost = sum(record.get("extra_cost", 0) for record in records)
    summary = replace(state.plan.summary, extra_cost=extra_cost, cut_short=state.placer.time.ran_out())
    if summary.cut_short and any(step.default != ALWAYS for step in steps):
        summary = replace(summary, proof=())  # with more time, a pass might have made room
    return with_status(evolve(state.plan, options=state.placer.options, passes=records, ladder=ladder, summary=summary))
