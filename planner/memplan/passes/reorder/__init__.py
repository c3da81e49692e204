"""A new order of the tasks, with fewer bytes live at the peak."""

from memplan.model.registry import IN_FIT, ORDER, Pass, imported_late

PASS = Pass(
    name="reorder",
    help="Run the operators in another order that has a lower peak.",
    changes=ORDER,
    run=imported_late("memplan.passes.reorder.search:reorder_tasks"),
    price="the work runs in another order",
    default=IN_FIT,
    keeps_tie=lambda old, new: new.summary.lower_bound_bytes < old.summary.lower_bound_bytes,
)
