"""ExecuTorch, which follows the offsets in a .pte file. The rules are imported only when used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memplan.formats import executorch
from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.runtimes import PlaceAgain, Runtime


@dataclass(frozen=True)
class ExecuTorchRuntime(Runtime):
    name: str | None = None
    formats = (executorch.FORMAT.id,)
    versions = "ExecuTorch 1.4.1, portable and optimised kernels"
    checked = "run in that package"
    bounds_total = True

    def adjust(self, graph: Graph) -> Graph:
        from memplan.runtimes.executorch.state import with_state_updated_in_place

        return with_state_updated_in_place(graph)

    def reserved_bytes(self, graph: Graph) -> Mapping[str, int]:
        from memplan.runtimes.executorch.assessment import padding_of

        return padding_of(graph)

    def assess(self, plan: Plan) -> Plan:
        from memplan.runtimes.executorch.assessment import assess

        return assess(plan)

    def candidates(self, plan: Plan, place_again: PlaceAgain) -> Sequence[Plan]:
        from memplan.runtimes.executorch.candidates import find_candidates

        return find_candidates(plan, place_again)


DEFAULT = ExecuTorchRuntime()
EXECUTORCH = ExecuTorchRuntime("executorch")
