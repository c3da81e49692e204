"""A OneFlow Plan's tasks: their chains, ranks, operators and rates, and their roles in a training step."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from memplan.formats.oneflow.document import PlanDocument, required
from memplan.formats.operators import UNKNOWN, Operator, operator_table
from memplan.formats.proto.schema import Node
from memplan.model.graph import Graph, Task
from memplan.model.order import first_ready_order
from memplan.util.errors import InputError, quoted
from memplan.util.limits import MAX_RANK
from memplan.util.units import MAX_BYTES

NO_CHAIN = -1
_INTERFACE = {"input": "feed", "output": "fetch"}
_ADDED = {"copy_comm_net": "communication", "System-Boxing-": "communication", "Sys-DiffScale-": "optimizer"}


def device_of(task: Node) -> tuple[int, int]:
    """The type and index of the device that runs a task, from the bits of its thread id."""
    thread = task.get("thrd_id", 0)
    return (thread >> 19) & 0x1F, (thread >> 12) & 0x7F


def stated_chain(plan: PlanDocument, task: Node) -> int:
    holder = task.child("task_set_info") if plan.legacy or task.has("task_set_info") else task
    return int(holder.get("chain_id", NO_CHAIN))


def operator_named(op: str | None) -> Operator:
    return operator_table("memplan.formats.oneflow").get(op or "", UNKNOWN)


def read_tasks(plan: PlanDocument) -> dict[int, Task]:
    chains = _chains(plan)
    ranks = _ranks(plan, chains)
    reads: dict[int, list[str]] = defaultdict(list)
    writes: dict[int, list[str]] = defaultdict(list)
    runs = dict.fromkeys(plan.tasks, 1)
    for regst in plan.regsts.values():
        writes[regst.producer].append(str(regst.id))
        for consumer in regst.consumers:
            # In 2018 a model update feeds the next iteration's forward pass, against the ranks.
            if not plan.legacy or ranks[consumer] > ranks[regst.producer]:
                reads[consumer].append(str(regst.id))
        if not plan.legacy:
            times = regst.node.child("regst_desc_type", "data_regst_desc", "time_shape").values("dim")
            if len(times) > MAX_RANK or not 0 <= math.prod(times) <= MAX_BYTES:
                raise InputError(
                    f"{regst.node.place}: regst {regst.id} has the time_shape {quoted(times)}, "
                    "which is negative or too large"
                )
            for user in (regst.producer, *regst.consumers):
                runs[user] = max(runs[user], math.prod(times))
    tasks = {}
    for task_id in plan.tasks:
        conf = None if plan.legacy else plan.attributes[task_id].child("op_conf")
        op = _operator_type(conf) if conf else None
        operator = operator_named(op)
        tasks[task_id] = Task(
            id=str(task_id),
            op=op,
            layer=conf.get("name") if conf else None,
            reads=tuple(reads[task_id]),
            writes=tuple(writes[task_id]),
            chain_id=chains[task_id],
            order_in_graph=ranks[task_id],
            runs=runs[task_id],
            kind=operator.kind,
            effects=operator.effects,
        )
    return tasks


def _chains(plan: PlanDocument) -> dict[int, int]:
    """Chain ids that are unique over the plan. OneFlow's own is kept wherever it already is."""
    keys = {}
    for task_id, task in plan.tasks.items():
        chain = stated_chain(plan, task)
        device = (0, 0) if plan.legacy else device_of(task)
        keys[task_id] = (task.get("machine_id", 0), *device, chain, task_id if chain == NO_CHAIN else 0)
    spare = max(key[3] for key in keys.values()) + 1
    numbers, taken = {}, {NO_CHAIN}
    for key in sorted(set(keys.values())):
        if key[3] in taken:
            numbers[key], spare = spare, spare + 1
        else:
            numbers[key] = key[3]
            taken.add(key[3])
    return {task_id: numbers[key] for task_id, key in keys.items()}


def _ranks(plan: PlanDocument, chains: dict[int, int]) -> dict[int, int]:
    if plan.legacy or any(task.has("task_set_info") for task in plan.tasks.values()):
        return {key: required(task.child("task_set_info"), "order_in_graph") for key, task in plan.tasks.items()}
    # 1.0 ranks tasks only within their chain; the edges and the ids settle the rest.
    ids = sorted(plan.tasks)
    index = {task_id: position for position, task_id in enumerate(ids)}
    waits_for: list[list[int]] = [[] for _ in ids]
    for regst in plan.regsts.values():
        for consumer in regst.consumers:
            waits_for[index[consumer]].append(index[regst.producer])
    in_chain = sorted((chains[key], task.get("order_in_chain", -1), key) for key, task in plan.tasks.items())
    for one, other in pairwise(in_chain):
        if one[0] == other[0] and one[1] < other[1]:
            waits_for[index[other[2]]].append(index[one[2]])
    order = first_ready_order([str(task_id) for task_id in ids], waits_for)
    return {ids[position]: rank for rank, position in enumerate(order)}


def _operator_type(operator: Node) -> str | None:
    for kind in ("variable", "input", "output"):
        if operator.has(f"{kind}_conf"):
            return kind
    name: str | None = operator.child("user_conf").get("op_type_name")
    return name


def with_roles(plan: PlanDocument, graph: Graph) -> Graph:
    """The job names its losses and their gradients: forward leads to the first, and backward follows the second."""
    jobs = plan.document.root.child("job_confs").children("job_id2job_conf")
    training = [job.child("value", "train_conf") for job in jobs]
    data = {str(regst.id) for regst in plan.regsts.values() if not regst.is_ctrl}
    losses = _operators(name for conf in training for name in conf.values("loss_lbn"))
    gradients = _operators(name for conf in training for name in conf.values("loss_grad_lbn"))
    roles = {task.id: role for task in graph.tasks if (role := _own_role(task))}
    _propagate_role(reversed(graph.tasks), losses, "forward", roles, data)
    _propagate_role(graph.tasks, gradients, "backward", roles, data)
    roles.update((task.id, role) for task in graph.tasks if (role := _added_role(task)))
    return replace(graph, tasks=tuple(replace(task, role=roles.get(task.id)) for task in graph.tasks))


def _operators(blob_names: Iterable[str]) -> set[str]:
    return {name.rpartition("/")[0] for name in blob_names}


def _own_role(task: Task) -> str | None:
    if task.op is not None and task.op.endswith("_update") and task.updates:
        return "optimizer"
    return _INTERFACE.get(task.op or "")


def _added_role(task: Task) -> str | None:
    """Of a task that the compiler adds on the way from one operator to the next."""
    return next((role for start, role in _ADDED.items() if (task.layer or "").startswith(start)), None)


def _propagate_role(tasks: Iterable[Task], seeds: set[str], role: str, roles: dict[str, str], data: set[str]) -> None:
    """From the operators in `seeds` along data regsts, in the order of `tasks`, up to tasks that have a role."""
    reached: set[str] = set()
    for task in tasks:
        near, far = (task.writes, task.reads) if role == "forward" else (task.reads, task.writes)
        if task.id in roles or task.op == "variable":
            continue
        if task.layer in seeds or not reached.isdisjoint(near):
            roles[task.id] = role
            if task.op != "cast_to_tick":
                reached.update(data.intersection(far))
