"""How much each stage recomputes: the least that makes it fit or, with no capacity, whatever makes it smallest."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from memplan.pipeline.checkpoints import Choice, Recomputer
from memplan.pipeline.figures import Figures, Planned, Stage, excess, in_flight
from memplan.pipeline.program import Program
from memplan.solve.budget import Clock
from memplan.verifier import check_rewrite, insist_safe

Fronts = Mapping[int, Sequence[Choice]]  # by part of the model
Chosen = dict[int, Choice]

_MOST_ROUNDS = 6  # a choice rests on an estimate, which the plan may belie


def with_recomputation(program: Program, planner: Callable[[Program], Planned], clock: Clock) -> Planned:
    latest = planner(program)
    if latest.plan.options.capacity and latest.plan.status == "fits":
        return latest
    recomputer = Recomputer(program)
    fronts = [dict(_fronts(recomputer, latest.figures, stage)) for stage in latest.figures.stages]
    chosen = [{part: front[0] for part, front in own.items()} for own in fronts]
    tried = [(chosen, latest)]
    for _ in range(_MOST_ROUNDS):
        wanted = _to_save(latest) if latest.plan.options.capacity else [math.inf] * len(fronts)
        chosen = list(map(_further, fronts, chosen, wanted))
        if chosen == tried[-1][0] or clock.must_stop():
            break
        latest = planner(_applied(recomputer, chosen))
        tried.append((chosen, latest))
    # A stage that gained nothing from a round goes back to its earlier, cheaper choice.
    chosen = [_best_for(index, tried) for index in range(len(fronts))]
    if all(chosen != earlier for earlier, _ in tried) and not clock.must_stop():
        tried.append((chosen, planner(_applied(recomputer, chosen))))
    best = min((planned for _, planned in tried), key=lambda p: (sum(_to_save(p)), p.plan.summary.extra_cost))
    return best._replace(plan=replace(best.plan, summary=replace(best.plan.summary, cut_short=clock.cut_short)))


def _fronts(recomputer: Recomputer, figures: Figures, stage: Stage) -> Iterator[tuple[int, list[Choice]]]:
    for chunk in range(figures.chunks):
        if (part := chunk * len(figures.stages) + stage.stage) in recomputer.parts:
            yield part, recomputer.choices(part, in_flight([busy for busy in stage.slots if busy.slot.chunk == chunk]))


def _to_save(planned: Planned) -> list[float]:
    plan, figures = planned
    return [excess(plan, stage) if plan.options.capacity else stage.arena_bytes for stage in figures.stages]


def _further(fronts: Fronts, chosen: Chosen, wanted: float) -> Chosen:
    """Along the fronts of one device's parts, by the cheapest steps, until `wanted` bytes are saved."""
    chosen = dict(chosen)
    while wanted > 0:
        steps = [
            (choice.cost - chosen[part].cost, part, choice)
            for part, front in fronts.items()
            for choice in front
            if choice.bytes < chosen[part].bytes
        ]
        if not steps:
            break
        _, part, choice = min(steps, key=lambda step: step[:2])
        wanted -= chosen[part].bytes - choice.bytes
        chosen[part] = choice
    return chosen


def _applied(recomputer: Recomputer, chosen: Sequence[Chosen]) -> Program:
    program = recomputer.applied({part: choice for own in chosen for part, choice in own.items()})
    insist_safe(check_rewrite(recomputer.program.graph, program.graph))
    return program


def _best_for(index: int, tried: Sequence[tuple[Sequence[Chosen], Planned]]) -> Chosen:
    return min(tried, key=lambda entry: _to_save(entry[1])[index])[0][index]
