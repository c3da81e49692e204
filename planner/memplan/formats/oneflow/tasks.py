"""A OneFlow Plan's tasks: their chains, ranks, operators and rates."""

import math
from collections import defaultdict
from itertools import pairwise

from memplan.formats.oneflow.document import PlanDocument, required
from memplan.formats.proto.schema import Node
from memplan.model.graph import Task
from memplan.model.order import first_ready_order

NO_CHAIN = -1


def device_of(task: Node) -> tuple[int, int]:
    """The type and index of the device that runs a task, from the bits of its thread id."""
    thread = task.get("thrd_id", 0)
    return (thread >> 19) & 0x1F, (thread >> 12) & 0x7F


def stated_chain(plan: PlanDocument, task: Node) -> int:
    holder = task.child("task_set_info") if plan.legacy or task.has("task_set_info") else task
    return int(holder.get("chain_id", NO_CHAIN))


def read_tasks(plan: PlanDocument) -> dict[int, Task]:
    chains = _chains(plan)
    ranks = _ranks(plan, chains)
    operators = {} if plan.legacy else _operators(plan)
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
            for user in (regst.producer, *regst.consumers):
                runs[user] = max(runs[user], math.prod(times))
    return {
        task_id: Task(
            id=str(task_id),
            op=_operator_type(operators[task_id]) if operators else None,
            layer=operators[task_id].get("name") if operators else None,
            reads=tuple(reads[task_id]),
            writes=tuple(writes[task_id]),
            chain_id=chains[task_id],
            order_in_graph=ranks[task_id],
            runs=runs[task_id],
        )
        for task_id in plan.tasks
    }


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


def _operators(plan: PlanDocument) -> dict[int, Node]:
    by_name = {
        (job.get("key"), entry.get("key")): entry.child("value", "op_conf")
        for job in plan.document.root.children("job_id2op_attribute_ref_table")
        for entry in job.child("value").children("op_name2op_attribute")
    }
    operators = {}
    for task_id, task in plan.tasks.items():
        kernel = task.child("exec_sequence", "exec_node", "kernel_conf")
        reference = (task.get("job_id"), kernel.get("op_attribute_ref"))
        operators[task_id] = by_name.get(reference) or kernel.child("op_attribute", "op_conf")
    return operators


def _operator_type(operator: Node) -> str | None:
    for kind in ("variable", "input", "output"):
        if operator.has(f"{kind}_conf"):
            return kind
    name: str | None = operator.child("user_conf").get("op_type_name")
    return name
