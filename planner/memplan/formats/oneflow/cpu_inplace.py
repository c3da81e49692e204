"""Results that may be written over an operand on the CPU. OneFlow's compiler makes such choices only for a GPU."""

from collections.abc import Collection

from memplan.formats.oneflow.document import PlanDocument
from memplan.formats.oneflow.tasks import operator_named
from memplan.model.graph import Task

# The slots of the result and of the operand. Each pair is one that the operator's kernel declares for every device.
_SLOTS = {
    "relu": ("y_0", "x_0"),
    "relu_grad": ("dx_0", "dy_0"),
    "bias_add": ("out_0", "a_0"),
    **dict.fromkeys(("add_n", "scalar_add", "scalar_mul", "scalar_div"), ("out_0", "in_0")),
    **dict.fromkeys(("reshape", "squeeze", "expand_dims"), ("out_0", "in_0")),
}


def offer_in_place(plan: PlanDocument, task: Task, shareable: Collection[int]) -> None:
    """Planning decides whether the offer is taken, and writing back removes it if not."""
    if task.op not in _SLOTS:
        return
    entries = plan.tasks[int(task.id)].child("exec_sequence", "exec_node").children("bn_in_op2regst_desc_id")
    bindings = {entry.get("key"): entry.get("value") for entry in entries}
    result, operand = (bindings.get(slot, -1) for slot in _SLOTS[task.op])
    if result not in shareable or operand not in shareable or list(bindings.values()).count(operand) > 1:
        return
    # A reshape whose operand has other readers would be read as a view, which no later choice could take back.
    is_view = operator_named(task.op).views and len(plan.regsts[operand].consumers) > 1
    if plan.regsts[result].consumers and not is_view:
        plan.regsts[result].node.set("inplace_consumed_regst_desc_id", operand)
