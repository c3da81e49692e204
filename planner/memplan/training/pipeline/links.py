"""A pass goes from stage to stage, even if the file does not say which send belongs to which receive."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from memplan.model.graph import Task
from memplan.training.pipeline.program import TrainingProgram, stage_of
from memplan.training.pipeline.schedules import BACKWARD, FORWARD

_LINKED = "Some stages wait for no other in the file, so they are taken to wait for their neighbour's pass."


def link_transfers(coarse: TrainingProgram) -> TrainingProgram:
    """Its blocks come in the order of the passes: up the stages, and then down."""
    links: dict[str, str] = {}
    for phase in (FORWARD, BACKWARD):
        parts: dict[int, list[Task]] = defaultdict(list)
        for block in coarse.graph.tasks:
            if coarse.phases[block.id] == phase:
                parts[stage_of(block)].append(block)
        for before, own in pairwise(parts.values()):
            awaited = (source for block in own for source in coarse.awaited(block))
            if not any(source.stage != own[0].stage and coarse.phases[source.id] == phase for source in awaited):
                links[own[0].id] = before[-1].id
    if not links:
        return coarse
    tasks = (replace(t, after=(*t.after, links[t.id])) if t.id in links else t for t in coarse.graph.tasks)
    return TrainingProgram(
        replace(coarse.graph, tasks=tuple(tasks), notes=(*coarse.graph.notes, _LINKED)), coarse.phases
    )
