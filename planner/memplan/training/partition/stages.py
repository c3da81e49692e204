"""Each task's pipeline stage: from its `stage`, from the file's placement, from the user's cuts or from our own."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from memplan.lifetimes.guards import without_guards, without_ordering
from memplan.lifetimes.storages import Storage
from memplan.model.columns import evolve
from memplan.model.graph import Graph, Register
from memplan.model.options import whole_number
from memplan.training.partition.balancing import balance_stages
from memplan.training.partition.devices import is_placed, placed_stages
from memplan.training.partition.flow import DataFlow, is_state, reach
from memplan.training.partition.forward_matching import match_to_forward
from memplan.training.partition.roles import is_inferred, phases_of, with_roles
from memplan.training.partition.spans import Outline, Span, spans_of, stages_split_at
from memplan.util.bulk import amend
from memplan.util.errors import InputError, listed, quoted

DATA_PARALLEL = (
    "it is data-parallel: its devices work side by side, and not one after the other, so they count as one stage; "
    "to cut it into a pipeline, give the single-device program"
)
_GRADIENTS_KEPT = (
    "The program has no optimizer, so a result of the backward pass that nothing reads, and that has a weight's size, "
    "is kept as that weight's gradient."
)


class Staging(NamedTuple):
    graph: Graph
    spans: tuple[Span, ...]  # by stage


def assign_stages(graph: Graph, count: int | None = None, split_at: Sequence[str] = ()) -> Staging:
    """Every task gets a role and a stage. The file's stages stand unless `count` or `split_at` asks for others."""
    if not graph.tasks:
        raise InputError("there are no tasks to put into stages")
    graph = with_roles(without_ordering(without_guards(graph)))
    flow = DataFlow(graph)
    if gradients := _unread_gradients(flow):
        graph = evolve(graph, outputs=(*graph.outputs, *gradients), notes=(*graph.notes, _GRADIENTS_KEPT))
        flow = DataFlow(graph)
    count = None if count is None else whole_number("stages", count, 1)
    if split_at and count not in (None, len(split_at) + 1):
        raise InputError(f"--split-at makes {len(split_at) + 1} stages, but --stages is {count}; leave out --stages")
    outline, placed = Outline(flow, phases_of(flow)), is_placed(graph)
    stages = _stages(outline, count, split_at, placed)
    tasks = tuple(amend(task, stage=stage) for task, stage in zip(graph.tasks, stages, strict=True))
    spans = spans_of(outline, stages, is_placed=placed, may_move=not (placed or split_at))
    return Staging(evolve(graph, tasks=tasks), tuple(spans))


def stage_count(graph: Graph) -> int:
    return 1 + max(task.stage or 0 for task in graph.tasks)


def _stages(outline: Outline, count: int | None, split_at: Sequence[str], placed: bool) -> list[int]:
    flow, phases = outline.flow, outline.phases
    stated = [task.stage for task in flow.tasks]
    if count == 1 and not placed:
        return [0] * len(phases)
    if placed and all(stage is None for stage in stated):
        stated = placed_stages(flow, phases)
    own_count = 1 + max(stage or 0 for stage in stated)
    if not split_at and count in (None, own_count):
        return _complete_stages(flow, phases, stated) if own_count > 1 else [0] * len(phases)
    if placed:
        raise InputError(
            f"it is already placed on several devices, as {own_count} stages, so it cannot be cut anew; "
            f"leave out {'--split-at' if split_at else '--stages'}, or give the program from before it was split"
            if own_count > 1
            else DATA_PARALLEL
        )
    if count is None or split_at:
        return stages_split_at(outline, split_at)
    return balance_stages(flow, phases, outline.sequence, outline.on_data, count)


def _complete_stages(flow: DataFlow, phases: Sequence[str], stated: Sequence[int | None]) -> list[int]:
    forward = [position for position, phase in enumerate(phases) if phase == "forward"]
    known = {position: stage for position in forward if (stage := stated[position]) is not None}
    for links, order, pick in ((flow.upstream, forward, max), (flow.downstream, forward[::-1], min)):
        for position in order:
            if position not in known and (near := [known[other] for other in links[position] if other in known]):
                known[position] = pick(near)
    sequence = sorted(forward, key=lambda position: known.get(position, 0))
    _check_none_is_empty({known.get(position, 0) for position in forward}, stated, flow)
    places = match_to_forward(sequence, flow, phases)
    stages = [known.get(sequence[p], 0) if stage is None else stage for p, stage in zip(places, stated, strict=True)]
    _check_direction(flow, phases, stages)
    _check_loops(flow, stages)
    return stages


def _check_none_is_empty(working: set[int], stated: Sequence[int | None], flow: DataFlow) -> None:
    last = max(range(len(stated)), key=lambda position: stated[position] or 0)
    empty = next(stage for stage in range(len(working) + 1) if stage not in working)
    if empty <= (stated[last] or 0):
        raise InputError(
            f"stage {empty} is empty: no forward task is in it, though task {quoted(flow.tasks[last].id)} is in "
            f"stage {stated[last]}; number the stages from 0 without gaps"
        )


def _check_direction(flow: DataFlow, phases: Sequence[str], stages: Sequence[int]) -> None:
    """A forward value may be sent to an earlier stage, for the backward pass or a report."""
    within = [[other for other in sources if phases[other] == "forward"] for sources in flow.upstream]
    for target in sorted(reach((p for p, task in enumerate(flow.tasks) if task.role == "forward"), within)):
        for source in within[target]:
            if stages[source] > stages[target]:
                one, other = flow.tasks[source], flow.tasks[target]
                carried = [name for name in other.reads + other.updates if name in one.writes + one.updates]
                raise InputError(
                    f"the edge {quoted(one.id)} -> {quoted(other.id)}"
                    f"{f' (register {quoted(carried[0])})' if carried else ''} runs backwards through the forward "
                    f"pass, from stage {stages[source]} to stage {stages[target]}"
                    + "; the roles are inferred, so give a 'role' to any task that is not forward"
                    * is_inferred(other)
                )


def _check_loops(flow: DataFlow, stages: Sequence[int]) -> None:
    for loop in flow.loops:
        if len(found := sorted({stages[position] for position in loop})) > 1:
            end = quoted(flow.tasks[loop[-1]].id)
            raise InputError(f"the loop that ends in task {end} lies in stages {listed(found)}, and must lie in one")


def _unread_gradients(flow: DataFlow) -> list[str]:
    """Those that a step with no optimizer has to keep, unless the file shows in some other way which they are."""
    graph = flow.graph
    if any(task.role == "optimizer" for task in graph.tasks):
        return []
    backward = {position for position, task in enumerate(graph.tasks) if task.role == "backward"}
    storages = flow.storage_map.storages
    if any(not backward.isdisjoint(s.updaters) for s in storages if is_state(s)):
        return []
    weights = Counter(_size_key(s.register) for s in storages if is_state(s) and _roles(flow, s.users) & {"forward"})
    first = min(backward, default=len(graph.tasks))
    late = [s for s in storages if s.writer is not None and s.writer >= first and _is_finished_gradient(flow, s)]
    weights -= Counter(_size_key(s.register) for s in late if s.outlives_graph)
    kept = []
    for storage in late:
        if not storage.outlives_graph and storage.size and weights[_size_key(storage.register)]:
            weights[_size_key(storage.register)] -= 1
            kept.append(storage.register.id)
    return kept


def _size_key(register: Register) -> object:
    return register.bytes if register.shape is None else register.shape


def _roles(flow: DataFlow, positions: list[int]) -> set[str | None]:
    return {flow.tasks[position].role for position in positions}


def _is_finished_gradient(flow: DataFlow, storage: Storage) -> bool:
    readers = [user for user in storage.users[1:] if user not in storage.updaters]
    made_by = flow.tasks[storage.users[0]].role
    return made_by in ("backward", "communication") and (storage.outlives_graph or _roles(flow, readers) <= {"fetch"})
