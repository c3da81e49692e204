"""Fusion: tasks become members of one kernel, and the registers between them vanish."""

from memplan.model.registry import TASKS, Pass, imported_late

_has_fusible_tasks = imported_late("memplan.passes.fuse.proposals:has_fusible_tasks")

PASS = Pass(
    name="fuse",
    help="Join operators into single kernels, so that the tensors between them need no memory. Your runtime must have "
    "these kernels.",
    changes=TASKS,
    run=imported_late("memplan.passes.fuse.proposals:fuse_tasks"),
    price="your runtime must supply the fused kernels",
    applies_to=_has_fusible_tasks,
    obstacle=lambda plan: None if _has_fusible_tasks(plan.graph) else "nothing here can be fused",
    keeps_tie=lambda old, new: True,
    affects_order=True,
    shows_in=lambda graph: graph._states("members"),
    why_unwritable="a fusion is a new kernel, which its runtime does not have",
)
