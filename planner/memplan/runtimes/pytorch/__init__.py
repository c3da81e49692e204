"""Eager PyTorch, which runs operators in the program's order and allocates each result when it is made."""

from collections.abc import Mapping

from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.runtimes import Runtime

GENERATOR_STATE = "get_rng_state"  # the operator of a task that saves it, so that the next draw can be repeated
# Keys in the attrs of a captured step's registers.
CATEGORY, LAYER, FREED_AFTER = "category", "layer", "freed_after"
# The categories.
WEIGHT, OPTIMIZER_STATE, BATCH = "weight", "optimizer_state", "batch"
ACTIVATION, GRADIENT, TEMPORARY = "activation", "gradient", "temporary"


def allocation_unit(device: str) -> int:
    """torch's CUDA allocator rounds each request up to this."""
    return 512 if device.startswith("cuda") else 1


class EagerRuntime(Runtime):
    name = "torch"
    versions = "PyTorch 2.11 to 2.13, eager; for a .pt2 file or a captured step"
    checked = "against its real peaks on a CPU, and on one GPU"

    def adjust(self, graph: Graph) -> Graph:
        from memplan.runtimes.pytorch.eager import as_run_eagerly

        return as_run_eagerly(graph)

    def reserved_bytes(self, graph: Graph) -> Mapping[str, int]:
        from memplan.runtimes.pytorch.assessment import external_bytes

        return external_bytes(graph)

    def assess(self, plan: Plan) -> Plan:
        from memplan.runtimes.pytorch.assessment import assess

        return assess(plan)


EAGER = EagerRuntime()
