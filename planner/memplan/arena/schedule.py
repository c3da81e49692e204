"""One iteration as steps, and what each waits for: all that the execution model promises, and nothing more.

This is read from the plan alone. It shares no code with the planner or the verifier, so that a run is a second opinion.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memplan.arena.byte_ranges import ByteRange
from memplan.model.graph import Task
from memplan.model.plans import Plan
from memplan.util.errors import InputError, quoted

TASK, FEED, TAKE, OPEN, CLOSE = "task", "feed", "take", "open", "close"
_MOST_REPEATS = 2_000_000

Edge = tuple[int, int, int]  # source, target and lag, between actors


class Actor(NamedTuple):
    """A task; the caller, who feeds inputs and takes outputs; or an end of an exclusive chain's turn."""

    kind: str
    task: Task
    runs: int = 1


class ActorStep(NamedTuple):
    actor: int
    run: int


class Turn(NamedTuple):
    chain: int
    open: int  # the step before all others of the chain
    close: int  # the step after them


@dataclass(frozen=True)
class StepSchedule:
    plan: Plan
    spans: dict[str, ByteRange]
    actors: list[Actor]
    writer: dict[str, int]  # an actor, by register
    users: dict[str, list[int]]  # rising actors, by root
    steps: list[ActorStep]
    waits: list[set[tuple[int, int]]]  # for each step: other steps, and how many iterations earlier
    turns: list[list[Turn]]  # for each group of exclusive chains

    def epoch(self, root: str, step: ActorStep, iteration: int) -> int:
        """Which of the values that `root` is given, counting from 0, this step deals with."""
        if root not in self.writer:
            return 0
        runs = self.actors[self.writer[root]].runs
        return iteration * runs + (step.run if self.actors[step.actor].runs == runs else runs - 1)


def used_by(task: Task) -> tuple[str, ...]:
    return task.reads + task.updates + task.writes


def may_share(root: ByteRange) -> bool:
    register = root.register
    barred = register.external or register.persistable or register.type == "other"
    return register.enable_mem_sharing and register.register_num == 1 and not barred


def schedule_of(plan: Plan, spans: dict[str, ByteRange]) -> StepSchedule:
    actors = _actors(plan)
    if sum(actor.runs - 1 for actor in actors) > _MOST_REPEATS:
        raise InputError(f"its tasks repeat more than {_MOST_REPEATS:,} times in one iteration, which is too many")
    writer = {name: index for index, actor in enumerate(actors) for name in actor.task.writes}
    users = defaultdict(list)
    for index, actor in enumerate(actors):
        for root in dict.fromkeys(spans[name].root.id for name in used_by(actor.task)):
            users[root].append(index)
    steps = [ActorStep(index, run) for index, actor in enumerate(actors) for run in range(actor.runs)]
    first = {step.actor: index for index, step in enumerate(steps) if step.run == 0}
    ends = {(a.kind, a.task.chain_id): index for index, a in enumerate(actors) if a.kind in (OPEN, CLOSE)}
    turns = [
        [Turn(chain, first[ends[OPEN, chain]], first[ends[CLOSE, chain]]) for chain in dict.fromkeys(group)]
        for group in plan.graph.exclusive_chains
    ]
    schedule = StepSchedule(plan, spans, actors, writer, dict(users), steps, [set() for _ in steps], turns)
    edges = (*_data_edges(schedule), *_update_edges(schedule), *_order_edges(schedule), *_turn_edges(schedule, ends))
    for source, target, lag in set(edges):
        runs = actors[source].runs
        if runs != actors[target].runs:
            schedule.waits[first[target]].add((first[source] + runs - 1, lag))
        elif lag or source != target:  # tasks of one rate keep step, so their lags count runs
            for run in range(runs):
                iterations, earlier = divmod(run - lag, runs)
                schedule.waits[first[target] + run].add((first[source] + earlier, -iterations))
    return schedule


def _actors(plan: Plan) -> list[Actor]:
    graph, pipelined = plan.graph, plan.graph.execution == "pipelined"
    results = tuple(dict.fromkeys(graph.outputs + (graph.inputs if plan.options.keep_inputs else ())))
    inputs = tuple(dict.fromkeys(graph.inputs))
    feeds = [(name,) for name in inputs] if pipelined else [inputs]
    takes = [(name,) for name in results] if pipelined else [results]
    chains = sorted({chain for group in graph.exclusive_chains for chain in group})
    return [
        *(Actor(FEED, Task(id=FEED, writes=names, order_in_graph=0)) for names in feeds),
        *(Actor(OPEN, Task(id=OPEN, chain_id=chain, order_in_graph=0)) for chain in chains),
        *(Actor(TASK, task, task.runs if pipelined else 1) for task in graph.tasks),
        *(Actor(CLOSE, Task(id=CLOSE, chain_id=chain, order_in_graph=0)) for chain in chains),
        *(Actor(TAKE, Task(id=TAKE, reads=names, order_in_graph=0)) for names in takes),
    ]


def _data_edges(schedule: StepSchedule) -> Iterator[Edge]:
    nearest: dict[str | None, int] = {}  # the writer of the register, or of the nearest base that has one
    held: dict[str | None, list[tuple[int, int]]] = {None: []}  # writers that its users hold back, by falling lag
    for name, span in schedule.spans.items():
        base, writer = span.register.view_of, schedule.writer.get(name)
        held[name] = held[base]
        if base in nearest:
            nearest[name] = nearest[base]
        if writer is not None:
            yield nearest.get(name, writer), writer, 0
            nearest[name] = writer
            lag = max(span.register.register_num, span.copies)
            if not held[name] or lag < held[name][-1][1]:
                held[name] = [*held[name], (writer, lag)]
    for index, actor in enumerate(schedule.actors):
        for name in used_by(actor.task):
            yield nearest.get(name, index), index, 0
            for writer, lag in held[name] if schedule.plan.graph.execution == "pipelined" else ():
                # A writer that repeats goes through all its copies in one iteration.
                yield index, writer, lag if schedule.actors[writer].runs in (1, actor.runs) else 1


def updaters_of(schedule: StepSchedule) -> dict[str, list[int]]:
    updaters = defaultdict(list)
    for index, actor in enumerate(schedule.actors):
        for root in dict.fromkeys(schedule.spans[name].root.id for name in actor.task.updates):
            updaters[root].append(index)
    return dict(updaters)


def _update_edges(schedule: StepSchedule) -> Iterator[Edge]:
    for root, updaters in updaters_of(schedule).items():
        for user in schedule.users[root]:
            before, after = bisect_left(updaters, user), bisect_right(updaters, user)
            yield updaters[before - 1], user, 0 if before else 1
            yield user, updaters[after % len(updaters)], 0 if after < len(updaters) else 1


def _order_edges(schedule: StepSchedule) -> Iterator[Edge]:
    execution, last = schedule.plan.graph.execution, len(schedule.actors) - 1
    tasks = {actor.task.id: index for index, actor in enumerate(schedule.actors) if actor.kind == TASK}
    previous: dict[int, int] = {}
    for index in tasks.values():
        task = schedule.actors[index].task
        yield from ((tasks[name], index, 0) for name in task.after)
        if execution == "sequential":
            yield previous.get(task.chain_id, index), index, 0
            previous[task.chain_id] = index
    for index in range(last + 1):
        yield from [(index, index, 1)] if execution == "pipelined" else [(0, index, 0), (index, last, 0), (last, 0, 1)]
    for source, target, lag, _ in schedule.plan.ctrl_registers:
        if source not in tasks or target not in tasks or lag < 0 or (source == target and not lag):
            raise InputError(f"the ctrl register {quoted(source)} -> {quoted(target)} with lag {lag} cannot be obeyed")
        yield tasks[source], tasks[target], lag


def _turn_edges(schedule: StepSchedule, ends: dict[tuple[str, int], int]) -> Iterator[Edge]:
    for index, (kind, task, _) in enumerate(schedule.actors):
        if kind == TASK and (OPEN, task.chain_id) in ends:
            yield ends[OPEN, task.chain_id], index, 0
            members = [index, *_outside_users(schedule, task)] if task.runs > 1 else [index]
            yield from ((member, ends[CLOSE, task.chain_id], 0) for member in members)


def _outside_users(schedule: StepSchedule, task: Task) -> Iterator[int]:
    """No ctrl register can join tasks of different rates, so the turn of a task that repeats lasts for its users."""
    groups = schedule.plan.graph.exclusive_chains
    rivals = {chain for group in groups if task.chain_id in group for chain in group} - {task.chain_id}
    for name in task.writes:
        if name in schedule.users and schedule.spans[name].pitch and may_share(schedule.spans[name]):
            users: Sequence[int] = schedule.users[name]
            if all(schedule.actors[u].kind == TASK and schedule.actors[u].task.chain_id not in rivals for u in users):
                yield from users
