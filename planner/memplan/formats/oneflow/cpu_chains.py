"""Makes a Plan that OneFlow compiled for the CPU ready to share memory, as its compiler does only for a GPU.

The result is not yet a Plan to run: planning it adds the offsets and the waits, and settles what runs in place.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import count

from memplan.formats.oneflow import schema
from memplan.formats.oneflow.blocks import BlockEditor
from memplan.formats.oneflow.cpu_inplace import offer_in_place
from memplan.formats.oneflow.document import PlanDocument, Regst
from memplan.formats.oneflow.regsts import BODY_ALIGNMENT, header_bytes, tensor_of
from memplan.formats.oneflow.tasks import device_of, stated_chain
from memplan.model.dtypes import tensor_bytes
from memplan.model.graph import Graph, Task
from memplan.util.errors import InputError
from memplan.util.units import round_up

# OneFlow keeps a host regst's header apart only if the regst names a variable. It looks no such name up.
_HEADER_APART = "memplan"
# These act once for each value that they read, so a guard that they consume comes back when they are done with it.
_GUARDABLE = {schema.TASK_TYPES[name] for name in ("kNormalForward", "kDeviceTick", "kPack", "kAcc", "kSliceBoxing")}


def check_cpu_plan(plan: PlanDocument) -> None:
    if plan.legacy or not all(task.has("task_set_info") for task in plan.tasks.values()):
        raise InputError("the target oneflow-cpu needs a Plan from OneFlow 0.9, and this one is from another version")
    for task in plan.tasks.values():
        if device_of(task)[0] != schema.CPU:
            raise InputError(
                f"{task.place}: task {task.get('task_id')} runs on a device, "
                "but the target oneflow-cpu is only for jobs that run wholly on the CPU"
            )


def with_cpu_chains(plan: PlanDocument, graph: Graph) -> bytes:
    """Edits `plan`, whose graph is `graph`: it forms chains, and parts each header from data that can be shared."""
    tasks = {int(task.id): task for task in graph.tasks}
    chains = _form_chains(plan, tasks)
    for chain_id, members in zip(count(max(stated_chain(plan, t) for t in plan.tasks.values()) + 1), chains):
        for member in members:
            plan.tasks[member].child("task_set_info").set("chain_id", chain_id)
    chained, blocks = {member for members in chains for member in members}, BlockEditor(plan, set())
    residents = defaultdict(list)
    for regst in plan.regsts.values():
        residents[regst.node.get("mem_block_id")].append(regst)
    alone = (regst for regst, *others in residents.values() if not others)
    shareable = [regst for regst in alone if regst.producer in chained and _can_share(plan, regst, tasks)]
    for regst in shareable:
        _move_header(regst, blocks)
    blocks.finish()
    with_data = {regst.id for regst in shareable if blocks.resized[regst.node.get("mem_block_id")]}
    for member in sorted(chained):
        offer_in_place(plan, tasks[member], with_data)
    return plan.document.serialize()


def _form_chains(plan: PlanDocument, tasks: Mapping[int, Task]) -> list[list[int]]:
    """One for each rank and rate, since no ctrl regst can join tasks that run a different number of times."""
    chains = defaultdict(list)
    for task_id, task in tasks.items():
        node = plan.tasks[task_id]
        if node.get("task_type") == schema.TASK_TYPES["kNormalForward"] and _computes(plan, task):
            chains[node.get("machine_id", 0), device_of(node), task.runs].append(task_id)
    return list(chains.values())


def _computes(plan: PlanDocument, task: Task) -> bool:
    """False for variables, inputs, outputs and ticks, and for the buffers between the stages of a pipeline."""
    results = [plan.regsts[int(name)].node for name in task.writes]
    is_user_op = plan.attributes[int(task.id)].child("op_conf").has("user_conf")
    has_copies = any(result.get("register_num", 1) > 1 for result in results)
    return not has_copies and (is_user_op or any(result.get("enable_reuse_mem", False) for result in results))


def _can_share(plan: PlanDocument, regst: Regst, tasks: Mapping[int, Task]) -> bool:
    node, rank = regst.node, plan.tasks[regst.producer].get("machine_id", 0)
    if regst.is_ctrl or not node.get("enable_reuse_mem", False) or node.get("variable_op_name"):
        return False
    return not node.child("mem_case").has("pinned_device_type") and all(
        plan.tasks[consumer].get("task_type") in _GUARDABLE
        and plan.tasks[consumer].get("machine_id", 0) == rank
        and tasks[consumer].runs == tasks[regst.producer].runs
        for consumer in regst.consumers
    )


def _move_header(regst: Regst, blocks: BlockEditor) -> None:
    """A header holds the shape. OneFlow writes it once, at start-up, so shared bytes must never cover it."""
    node = regst.node
    shape, dtype = tensor_of(node.child("regst_desc_type", "data_regst_desc", "lbi2blob_desc", "blob_desc"))
    block_id = node.get("mem_block_id")
    blocks.resized[block_id] = round_up(tensor_bytes(shape, dtype), BODY_ALIGNMENT)
    node.set("mem_block_offset", 0)
    node.set("variable_op_name", _HEADER_APART)
    if header := header_bytes(shape):
        node.set("separated_header_mem_block_id", blocks.add_private(block_id, header))
