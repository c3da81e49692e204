"""Each task's role in a training step: the file's, or else inferred."""

import math
from collections.abc import Sequence

from memplan.model.columns import evolve
from memplan.model.graph import Graph, Register, Task
from memplan.training.partition.flow import DataFlow, is_state, reach
from memplan.training.partition.naming import named_role
from memplan.util.bulk import amend
from memplan.util.errors import InputError, listed, quoted, suggestion

PHASES = ("feed", "forward", "backward", "optimizer", "fetch")  # in the order of a step
ROLES = (*PHASES, "communication")
NO_BACKWARD = (
    "the program has no backward pass: no task has the role 'backward', no operator is named as a gradient, "
    "and none leads from a loss to a weight's update or gradient"
)

Roles = list[str | None]


def with_roles(graph: Graph) -> Graph:
    for task in graph.tasks:
        if task.role is not None and task.role not in ROLES:
            hint = suggestion(task.role, ROLES) or f"; the roles are {listed(ROLES)}"
            raise InputError(f"task {quoted(task.id)}: unknown role {quoted(task.role)}{hint}")
    if all(task.role for task in graph.tasks):
        return graph
    tasks = (
        task if task.role else amend(task, role=role, attrs={**(task.attrs or {}), "inferred": True})
        for task, role in zip(graph.tasks, _infer_roles(DataFlow(graph)), strict=True)
    )
    return evolve(graph, tasks=tuple(tasks))


def is_inferred(task: Task) -> bool:
    return (task.attrs or {}).get("inferred") is True


def has_backward(graph: Graph) -> bool:
    return any(task.role == "backward" for task in graph.tasks)


def require_backward(graph: Graph) -> None:
    if not has_backward(graph):
        raise InputError(f"{NO_BACKWARD}; export the whole training step, or give its tasks a 'role'")


def phases_of(flow: DataFlow) -> list[str]:
    """The roles, with each communication task counted to the part of the step that it serves."""
    return _fill_roles(flow, [_stated_phase(task) for task in flow.tasks])


def _stated_phase(task: Task) -> str | None:
    phase = (task.attrs or {}).get("phase") if task.role == "communication" else task.role
    return phase if phase in PHASES else None


def _infer_roles(flow: DataFlow) -> list[str]:
    roles = [task.role or named_role(task) for task in flow.tasks]
    communicating = _tasks_with_role(roles, "communication")
    roles = [None if role == "communication" else role for role in roles]
    _assign(roles, _weight_updates(flow, roles), "optimizer")
    _assign(roles, reach(_tasks_with_role(roles, "feed"), flow.producers), "feed")
    on_data = _on_data(flow, roles)
    forward = _forward_pass(flow, roles, on_data)
    _assign(roles, forward, "forward")
    _backward_pass(flow, roles, forward, on_data)
    _assign(roles, on_data - reach(_tasks_with_role(roles, "optimizer"), flow.consumers), "forward")
    return ["communication" if p in communicating else role for p, role in enumerate(_fill_roles(flow, roles))]


def _tasks_with_role(roles: Roles, role: str) -> set[int]:
    return {position for position, own in enumerate(roles) if own == role}


def _assign(roles: Roles, positions: set[int], role: str) -> None:
    for position in positions:
        roles[position] = roles[position] or role


def _on_data(flow: DataFlow, roles: Roles) -> set[int]:
    """The tasks that depend on what is fed, or all if nothing is. The rest make constants, or keep time."""
    fed = {position for position, operands in enumerate(flow.operands) if any(s.is_input for s in operands)}
    fed.update(position for position, task in enumerate(flow.tasks) if task.role == "feed")
    return reach(fed, flow.consumers) or set(range(len(roles)))


def _weight_updates(flow: DataFlow, roles: Roles) -> set[int]:
    """The last word on a weight, from data that came of reading it. Unlike a cache's, it has no part in a result."""
    results = {s.writer: s for s in flow.storages(flow.graph.outputs) if s.writer is not None}
    needed = reach(results, flow.producers)
    predicting = reach((p for p, result in results.items() if not _is_scalar(result.register)), flow.producers)
    updates = set()
    for storage in flow.storage_map.storages:
        if (is_state(storage) or storage.is_input) and storage.updaters:
            last = storage.updaters[-1]
            readers = [user for user in storage.users if user < storage.updaters[0] and roles[user] != "feed"]
            # A gradient takes a step forward and a step back, so it is not the first reader's own result.
            is_trained = readers and any(p > readers[0] and p not in predicting for p in flow.producers[last])
            if is_trained and last not in needed and not flow.tasks[last].statistics:
                updates.update(storage.updaters)
    return updates


def _forward_pass(flow: DataFlow, roles: Roles, on_data: set[int]) -> set[int]:
    """All that leads to the loss. With no loss in sight, all up to the first task that goes back to an old operand."""
    late = reach(_tasks_with_role(roles, "backward") | _tasks_with_role(roles, "optimizer"), flow.consumers)
    trained = [s for s in flow.storage_map.storages if any(roles[updater] == "optimizer" for updater in s.updaters)]
    deepest = max((s.users[0] for s in trained if s.users[0] in on_data and s.users[0] not in late), default=0)
    if ends := _tasks_with_role(roles, "forward") | _loss(flow, late, deepest):
        return reach(ends, flow.producers) - late
    if backward := _tasks_with_role(roles, "backward"):
        return reach(on_data.intersection(range(min(backward))) - late, flow.producers)
    if not late:
        return set(range(len(roles)))
    return set(range(_turning_point(flow, deepest))) - late


def _loss(flow: DataFlow, late: set[int], deepest: int) -> set[int]:
    """The task that makes a scalar which is an output, or which nothing reads though it comes after every weight."""
    scalars = [
        ("loss" not in f"{s.register.id} {s.register.name}".lower(), not s.outlives_graph, s.writer)
        for s in flow.storage_map.storages
        if s.writer is not None and s.writer not in late and flow.producers[s.writer] and _is_scalar(s.register)
        if s.outlives_graph or (len(s.users) == 1 and s.writer >= deepest)
    ]
    return {min(scalars)[-1]} if scalars else set()


def _is_scalar(register: Register) -> bool:
    is_real = register.dtype is None or "float" in register.dtype
    return is_real and (0 < register.bytes <= 8 if register.shape is None else math.prod(register.shape) == 1)


def _turning_point(flow: DataFlow, deepest: int) -> int:
    later = range(deepest + 1, len(flow.tasks))
    again = (p for p in later if any(user < p and user != s.writer for s in flow.operands[p] for user in s.users))
    return next(again, deepest + 1)


def _backward_pass(flow: DataFlow, roles: Roles, forward: set[int], on_data: set[int]) -> None:
    named, updates = _tasks_with_role(roles, "backward"), _tasks_with_role(roles, "optimizer")
    for_updates = reach(updates, flow.producers)
    leading = reach(named | updates | _gradient_outputs(flow, forward), flow.producers)
    saved = {s for s in flow.storage_map.storages if s.is_input or (s.writer in forward and s.writer in on_data)}
    seeds = named | {p for p in leading if roles[p] is None and not saved.isdisjoint(flow.operands[p])}
    core = {position for position in reach(seeds, flow.producers) if roles[position] in (None, "backward")}
    flowing = {storage for position in core for storage in flow.operands[position] if not is_state(storage)}
    for position in sorted(reach(seeds, flow.consumers)):
        # What only turns finished gradients into an update, such as clipping, is the optimizer's.
        follows_optimizer = any(roles[producer] == "optimizer" for producer in flow.producers[position])
        computes = flow.tasks[position].kind != "injective"
        is_finished = computes and position in for_updates and flowing.isdisjoint(flow.operands[position])
        is_late = position not in core and (follows_optimizer or is_finished)
        roles[position] = roles[position] or ("optimizer" if is_late else "backward")


def _gradient_outputs(flow: DataFlow, forward: set[int]) -> set[int]:
    """A step with no optimizer returns, beside its loss, a result in the shape of each weight."""
    weights = {s.register.shape for p in forward for s in flow.operands[p] if is_state(s) and not s.updaters}
    outputs = {r.id for r in flow.graph.registers if r.shape and r.shape in weights}.intersection(flow.graph.outputs)
    return {p for p, task in enumerate(flow.tasks) if p not in forward and not outputs.isdisjoint(task.writes)}


def _fill_roles(flow: DataFlow, roles: Sequence[str | None]) -> list[str]:
    """A task with no role goes with the first that needs its data, but never before one that it waits for."""
    known = {position: PHASES.index(role) for position, role in enumerate(roles) if role is not None}
    unknown = [position for position, role in enumerate(roles) if role is None]
    needed = dict(known)
    for position in reversed(unknown):
        if wanted := [needed[other] for other in flow.consumers[position] if other in needed]:
            needed[position] = min(wanted)
    for position in unknown:
        bounds = [known[other] for other in flow.upstream[position] if other in known]
        sends_on = flow.tasks[position].role == "communication" and bounds
        if position in needed and not sends_on:
            bounds.append(needed[position])
        if bounds:
            known[position] = max(bounds)
    for position in reversed(unknown):
        waiting = (known[other] for other in flow.downstream[position] if other in known)
        known.setdefault(position, min(waiting, default=PHASES.index("forward")))
    return [PHASES[known[position]] for position in range(len(roles))]
