"""The runtime graph as task nodes and variable nodes, each knowing what is upstream and downstream of it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from memplan.lifetimes.storages import Storage
from memplan.model.graph import Graph
from memplan.model.wording import Names
from memplan.training.partition.contraction import is_workspace
from memplan.training.partition.costing import step_costs
from memplan.training.partition.flow import DataFlow, is_handed_out, is_state
from memplan.training.partition.roles import is_inferred

Ids = tuple[str, ...]


@dataclass(frozen=True)
class TaskNode:
    id: str
    op: str | None
    role: str
    inferred: bool  # the role, or that of one of its members
    stage: int
    cost: float  # of one run
    runs: int
    members: Ids
    workspace_bytes: int
    reads: Ids
    writes: Ids
    updates: Ids
    upstream: Ids  # tasks
    downstream: Ids
    name: str = ""  # what to show for it


@dataclass(frozen=True)
class VariableNode:
    """A register with all its views."""

    id: str
    name: str | None
    kind: str  # input, state, output or value
    bytes: int  # all its copies
    memory: str
    stage: int
    upstream: Ids  # the task that writes or feeds it, and the tasks that write it again
    downstream: Ids  # the tasks that read or update it


@dataclass(frozen=True)
class StageTotals:
    stage: int
    operators: int
    cost: float
    state_bytes: int
    variable_bytes: int  # with no reuse
    workspace_bytes: int  # the largest


@dataclass(frozen=True)
class RuntimeGraph:
    stages: list[StageTotals]
    tasks: list[TaskNode]
    variables: list[VariableNode]


def runtime_graph_of(graph: Graph) -> RuntimeGraph:
    """Of a graph whose tasks have roles and stages."""
    flow, names = DataFlow(graph), Names(graph)
    tasks = list(_tasks(flow, names))
    variables = [_variable(flow, s, names) for s in flow.storage_map.storages if not is_workspace(s.register)]
    return RuntimeGraph(list(_stages(tasks, variables)), tasks, variables)


def _tasks(flow: DataFlow, names: Names) -> Iterator[TaskNode]:
    for position, (task, cost) in enumerate(zip(flow.tasks, step_costs(flow.graph), strict=True)):
        made = [storage for storage in flow.storages(task.writes) if storage.writer == position]
        yield TaskNode(
            id=task.id,
            name=names.task(task),
            op=task.op,
            role=task.role or "",
            inferred=is_inferred(task),
            stage=task.stage or 0,
            cost=cost,
            runs=task.runs,
            members=task.members,
            workspace_bytes=sum(storage.size for storage in made if is_workspace(storage.register)),
            reads=tuple(storage.register.id for storage in flow.storages(task.reads)),
            writes=tuple(storage.register.id for storage in made if not is_workspace(storage.register)),
            updates=tuple(storage.register.id for storage in flow.storages(task.updates)),
            upstream=tuple(flow.tasks[other].id for other in flow.upstream[position]),
            downstream=tuple(flow.tasks[other].id for other in flow.downstream[position]),
        )


def _variable(flow: DataFlow, storage: Storage, names: Names) -> VariableNode:
    register, tasks = storage.register, flow.tasks
    feeds = [user for user in storage.users[:1] if storage.is_input and tasks[user].role == "feed"]
    first = feeds if storage.writer is None else [storage.writer]
    lasts = is_state(storage) or is_handed_out(storage, tasks)
    kinds = {"input": storage.is_input, "state": lasts, "output": storage.outlives_graph, "value": True}
    return VariableNode(
        id=register.id,
        name=names.name_to_keep(register),
        kind=next(kind for kind, holds in kinds.items() if holds),
        bytes=register.bytes * register.register_num,
        memory=register.memory,
        stage=(tasks[storage.users[0]].stage or 0) if storage.users else 0,
        upstream=tuple(tasks[writer].id for writer in dict.fromkeys(first + storage.updaters)),
        downstream=tuple(tasks[user].id for user in storage.users if user not in first),
    )


def _stages(tasks: list[TaskNode], variables: list[VariableNode]) -> Iterator[StageTotals]:
    by_stage: dict[int, list[TaskNode]] = defaultdict(list)
    sizes: dict[tuple[int, bool], int] = defaultdict(int)
    for task in tasks:
        by_stage[task.stage].append(task)
    for variable in variables:
        sizes[variable.stage, variable.kind == "state"] += variable.bytes
    for stage, own in sorted(by_stage.items()):
        yield StageTotals(
            stage=stage,
            operators=sum(len(task.members) or 1 for task in own),
            cost=sum(task.cost * task.runs for task in own),
            state_bytes=sizes[stage, True],
            variable_bytes=sizes[stage, False],
            workspace_bytes=max(task.workspace_bytes for task in own),
        )
