"""Clone producers, so that their results need not be kept. docs/concepts/recompute.md has the rules."""

from memplan.model.registry import TASKS, Pass, imported_late

PASS = Pass(
    name="recompute",
    help="Compute a result again when it is needed, in place of keeping it. This takes more time.",
    changes=TASKS,
    run=imported_late("memplan.passes.recompute.regions:recompute_results"),
    obstacle=lambda plan: "it fits without recomputing" if plan.options.capacity and plan.status == "fits" else None,
    shows_in=lambda graph: graph._states("clone_of"),
    why_unwritable="computing a result again takes new operators, and memplan adds none to a framework's file",
)
