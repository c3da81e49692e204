"""What a user should know of how a program was read."""

from collections.abc import Iterator

from memplan.model.graph import Graph
from memplan.training.partition.costing import mostly_stated, stated_and_estimated
from memplan.training.partition.roles import NO_BACKWARD, has_backward, is_inferred
from memplan.util.errors import counted, quoted


def reading_notes(staged: Graph) -> Iterator[str]:
    yield from staged.notes
    if inferred := sum(map(is_inferred, staged.tasks)):
        yield (
            f"The file gives no role (forward, backward and so on) for {counted(inferred, 'task')}, "
            "so memplan inferred it."
        )
    stated, estimated = stated_and_estimated(staged)
    if stated and estimated:
        in_flops = "in flops. Check that each 'cost' in the file is in flops too"
        unit = "on the scale of the other costs" if mostly_stated(staged) else in_flops
        yield f"The file gives no cost for {counted(estimated, 'task')}, so memplan estimated it, {unit}."
    if not has_backward(staged):
        yield f"{NO_BACKWARD[0].upper()}{NO_BACKWARD[1:]}."
    yield from _shared_optimizer(staged)


def _shared_optimizer(staged: Graph) -> Iterator[str]:
    """A tied weight is no cause for a remark: the optimizer's stage uses it too."""
    used = {name for task in staged.tasks if task.role in ("forward", "backward") for name in task.reads + task.updates}
    copies = {
        str(r.attrs["replica_of"]) for r in staged.registers if r.id in used and r.attrs and "replica_of" in r.attrs
    }
    for task in staged.tasks:
        foreign = [name for name in task.updates if name in copies and name not in used]
        if task.role == "optimizer" and foreign:
            yield (
                f"Task {quoted(task.id)} updates {quoted(foreign[0])}, which only other stages use, so stage "
                f"{task.stage} holds it too; give each stage an optimizer task of its own to avoid that."
            )
            return
