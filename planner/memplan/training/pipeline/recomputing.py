"""How much each stage recomputes: the least that makes it fit or, with no capacity, whatever makes it smallest."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from memplan.model.columns import evolve
from memplan.solve.budget import Clock
from memplan.training.pipeline.checkpoints import CheckpointChoice, Recomputer
from memplan.training.pipeline.figures import PipelinePlan, Stage, in_flight
from memplan.training.pipeline.program import TrainingProgram
from memplan.verifier import check_rewrite, require_safe

Fronts = Mapping[int, Sequence[CheckpointChoice]]  # by part of the model
Choices = dict[int, CheckpointChoice]

_MOST_ROUNDS = 6  # a choice rests on an estimate, which the plan may prove wrong


def with_recomputation(
    program: TrainingProgram, planner: Callable[[TrainingProgram], PipelinePlan], clock: Clock
) -> PipelinePlan:
    latest = planner(program)
    if latest.plan.options.capacity and latest.fits:
        return latest
    recomputer = Recomputer(program)
    fronts = [dict(_fronts(recomputer, latest, stage)) for stage in latest.stages]
    chosen = [{part: front[0] for part, front in own.items()} for own in fronts]
    tried = [(chosen, latest)]
    for _ in range(_MOST_ROUNDS):
        wanted = _bytes_to_save(latest) if latest.plan.options.capacity else [math.inf] * len(fronts)
        chosen = list(map(_advance, fronts, chosen, wanted))
        if chosen == tried[-1][0] or clock.must_stop():
            break
        latest = planner(_apply_choices(recomputer, chosen))
        tried.append((chosen, latest))
    # A stage that gained nothing from a round goes back to its earlier, cheaper choice.
    chosen = [_best_for(index, tried) for index in range(len(fronts))]
    if all(chosen != earlier for earlier, _ in tried) and not clock.must_stop():
        tried.append((chosen, planner(_apply_choices(recomputer, chosen))))
    best = min((planned for _, planned in tried), key=lambda p: (sum(_bytes_to_save(p)), p.plan.summary.extra_cost))
    return replace(best, plan=evolve(best.plan, summary=replace(best.plan.summary, cut_short=clock.cut_short)))


def _fronts(
    recomputer: Recomputer, figures: PipelinePlan, stage: Stage
) -> Iterator[tuple[int, list[CheckpointChoice]]]:
    for chunk in range(figures.chunks):
        if (part := chunk * len(figures.stages) + stage.stage) in recomputer.parts:
            slots = [busy for busy in figures._slots[stage.stage] if busy.slot.chunk == chunk]
            yield part, recomputer.choices(part, in_flight(slots))


def _bytes_to_save(planned: PipelinePlan) -> list[float]:
    return [stage.excess_bytes if planned.plan.options.capacity else stage.arena_bytes for stage in planned.stages]


def _advance(fronts: Fronts, chosen: Choices, wanted: float) -> Choices:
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


def _apply_choices(recomputer: Recomputer, chosen: Sequence[Choices]) -> TrainingProgram:
    program = recomputer.apply_choices({part: choice for own in chosen for part, choice in own.items()})
    require_safe(check_rewrite(recomputer.program.graph, program.graph))
    return program


def _best_for(index: int, tried: Sequence[tuple[Sequence[Choices], PipelinePlan]]) -> Choices:
    return min(tried, key=lambda entry: _bytes_to_save(entry[1])[index])[0][index]
