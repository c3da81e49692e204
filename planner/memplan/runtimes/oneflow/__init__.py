"""OneFlow's actor runtime on the CPU, where OneFlow itself shares no memory. The rules are imported only when used."""

from collections.abc import Mapping, Sequence

from memplan.formats import oneflow
from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.runtimes import PlaceAgain, Runtime


class OneFlowCpuRuntime(Runtime):
    name = "oneflow-cpu"
    formats = (oneflow.BINARY.id, oneflow.TEXT.id)
    versions = "OneFlow 0.9.0 on the CPU"
    checked = "trained in that package, through `memplan oneflow`"

    def adjust(self, graph: Graph) -> Graph:
        from memplan.runtimes.oneflow.sharing import with_sharing

        return with_sharing(graph)

    def reserved_bytes(self, graph: Graph) -> Mapping[str, int]:
        from memplan.runtimes.oneflow.assessment import bytes_beside_arena

        return bytes_beside_arena(graph)

    def assess(self, plan: Plan) -> Plan:
        from memplan.runtimes.oneflow.assessment import assess

        return assess(plan, self.name)

    def candidates(self, plan: Plan, place_again: PlaceAgain) -> Sequence[Plan]:
        from memplan.runtimes.oneflow.sharing import with_given_tasks

        return [self.assess(with_given_tasks(plan, place_again))]


CPU = OneFlowCpuRuntime()
