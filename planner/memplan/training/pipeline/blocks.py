"""The coarse graph that is unrolled: a few blocks for each part of the model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from itertools import pairwise
from typing import NamedTuple

from memplan.model.columns import evolve
from memplan.model.graph import Task
from memplan.training.partition.contraction import Place, contract_blocks
from memplan.training.partition.flow import DataFlow
from memplan.training.pipeline.program import PHASES, RECEIVE, REPEATED, SEND, SETUP, STEP, TrainingProgram, stage_of
from memplan.training.pipeline.schedules import BACKWARD, FORWARD, WEIGHTS
from memplan.util.bulk import amend
from memplan.util.errors import InputError, quoted

_WORK = "work"
_TURNS = (RECEIVE, "feed", _WORK, SEND)  # of the blocks of one pass
_NAMES = {SETUP: "setup", FORWARD: "forward", BACKWARD: "backward", WEIGHTS: "weight_grad", STEP: "optimizer"}
_ROLES = {SETUP: "optimizer", FORWARD: "forward", BACKWARD: "backward", WEIGHTS: "backward", STEP: "optimizer"}
_LINKED = (
    "The file does not link some stages to their neighbours. "
    "memplan assumes that the forward pass runs through the stages in order, and the backward pass in reverse."
)


class _Block(NamedTuple):
    phase: str
    part: int
    turn: str
    number: int = 0  # a phase that runs once is cut at each transfer, which may go in any direction


def coarse_program(program: TrainingProgram, devices: int, place: Place) -> TrainingProgram:
    """Part p of the model lies on device p mod `devices`, which is the `chain_id` of its blocks."""
    members = _blocks(program)
    chunked = any(block.part >= devices for block in members)
    names = {block: _name(block, devices, chunked) for block in members}
    _check_directions(program, {names[block]: tasks for block, tasks in members.items()})
    positions = {names[block]: [task.order_in_graph for task in tasks] for block, tasks in members.items()}
    graph = contract_blocks(DataFlow(evolve(program.graph, outputs=())), positions, place)
    tasks = (_label_block(task, *entry, devices) for task, entry in zip(graph.tasks, members.items(), strict=True))
    phases = {names[block]: block.phase for block in members}
    return _link_stages(TrainingProgram(evolve(graph, tasks=tuple(tasks)), phases))


def _name(block: _Block, devices: int, chunked: bool) -> str:
    chunk, device = divmod(block.part, devices)
    words = [f"stage{device}.{chunk}" if chunked else f"stage{device}", _NAMES[block.phase]]
    return "/".join(words + [block.turn] * (block.turn != _WORK) + [str(block.number)] * (block.number > 0))


def _blocks(program: TrainingProgram) -> dict[_Block, list[Task]]:
    members: dict[_Block, list[Task]] = defaultdict(list)
    cuts: dict[tuple[str, int], int] = defaultdict(int)
    tasks = program.graph.tasks
    followed = {other.id for task in tasks for other in program.awaited(task) if _same_pass(program, task, other)}
    for task in tasks:
        phase, part = program.phases[task.id], stage_of(task)
        if phase in REPEATED:
            members[_Block(phase, part, _turn(program, task, followed))].append(task)
            continue
        transfers = task.op in (SEND, RECEIVE)
        cuts[phase, part] += transfers or any(stage_of(source) != part for source in program.awaited(task))
        members[_Block(phase, part, str(task.op) if transfers else _WORK, cuts[phase, part])].append(task)
    return {block: members[block] for block in sorted(members, key=_rank)}


def _rank(block: _Block) -> tuple[int, ...]:
    """Blocks that run once keep the order of their first tasks."""
    if block.phase not in REPEATED:
        return (PHASES.index(block.phase),)
    return PHASES.index(block.phase), block.part if block.phase == FORWARD else -block.part, _TURNS.index(block.turn)


def _turn(program: TrainingProgram, task: Task, followed: Set[str]) -> str:
    """A task that must keep its place among the stage's work is part of that."""
    conflicts = (other for other in program.conflicts(task) if _same_pass(program, task, other))
    if task.op == SEND:
        later = (other.order_in_graph > task.order_in_graph for other in conflicts)
        return _WORK if task.id in followed or any(later) else SEND
    awaited = program.awaited(task)
    if task.role == "feed" and not awaited:
        turn = "feed"
    elif task.role == "communication" and (task.op == RECEIVE or any(t.stage != task.stage for t in awaited)):
        turn = RECEIVE
    else:
        return _WORK
    earlier = [*awaited, *(other for other in conflicts if other.order_in_graph < task.order_in_graph)]
    return _WORK if any(_same_pass(program, task, other) for other in earlier) else turn


def _same_pass(program: TrainingProgram, one: Task, other: Task) -> bool:
    return one.stage == other.stage and program.phases[one.id] == program.phases[other.id]


def _check_directions(program: TrainingProgram, members: Mapping[str, Sequence[Task]]) -> None:
    places = {task.id: (rank, name) for rank, (name, tasks) in enumerate(members.items()) for task in tasks}
    for task in program.graph.tasks:
        for source in program.awaited(task):
            if places[source.id] > places[task.id]:
                raise InputError(
                    f"task {quoted(task.id)} in {places[task.id][1]} waits for {quoted(source.id)} in "
                    f"{places[source.id][1]}, but the forward pass must run through the stages in order, "
                    "and the backward pass in reverse"
                )


def _label_block(task: Task, block: _Block, members: Sequence[Task], devices: int) -> Task:
    extra_cost = sum(member.cost or 0.0 for member in members if member.clone_of)
    return amend(
        task,
        op=_NAMES[block.phase] if block.turn == _WORK else block.turn,
        role={_WORK: _ROLES[block.phase], "feed": "feed"}.get(block.turn, "communication"),
        chain_id=block.part % devices,
        attrs={"extra_cost": extra_cost} if extra_cost else None,
    )


def _link_stages(coarse: TrainingProgram) -> TrainingProgram:
    """A pass goes from stage to stage, even if the file does not say which send belongs to which receive.

    The blocks come in the order of the passes: up the stages, and then down.
    """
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
    tasks = (amend(t, after=(*t.after, links[t.id])) if t.id in links else t for t in coarse.graph.tasks)
    return coarse.with_graph(tasks=tuple(tasks), notes=(*coarse.graph.notes, _LINKED))
