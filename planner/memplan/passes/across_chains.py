"""Different chains share bytes: where that is free, and at the price of ctrl registers if a capacity demands it."""

from memplan.model.registry import WAITS, Pass, imported_late

_mergeable_chains = imported_late("memplan.lifetimes.sharing:mergeable_chains")

PASS = Pass(
    name="across_chains",
    help="Let tasks on different threads or streams share bytes, by making one wait for another.",
    changes=WAITS,
    applies_to=lambda graph: bool(_mergeable_chains(graph)),
    obstacle=lambda plan: None if _mergeable_chains(plan.graph) else "there are no two chains that could share",
    affects_order=True,
)
