"""Different chains share bytes: where that is free, and at the price of ctrl registers if a capacity demands it."""

from memplan.model.registry import WAITS, Pass, imported_late

_could_share = imported_late("memplan.lifetimes.sharing:could_chains_share")

PASS = Pass(
    name="across_chains",
    help="Let tasks on different threads or streams share bytes, by making one wait for another.",
    changes=WAITS,
    applies_to=lambda graph: bool(_could_share(graph)),
    obstacle=lambda plan: None if _could_share(plan.graph) else "there are no two chains that could share",
    affects_order=True,
)
