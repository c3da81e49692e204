"""onnxruntime, which takes no offsets and sorts a file's nodes itself. The rules are imported only when used."""

from collections.abc import Mapping, Sequence

from memplan.formats import onnx
from memplan.model.graph import DEFAULT_MEMORY, Graph
from memplan.model.plans import Plan
from memplan.runtimes import PlaceAgain, Runtime


class AnyOnnxRuntime(Runtime):
    """With no target the figures are the arena's, but the file may still be run by onnxruntime."""

    formats = (onnx.FORMAT.id,)

    def candidates(self, plan: Plan, place_again: PlaceAgain) -> Sequence[Plan]:
        nodes = [task.attrs["node"] for task in plan.graph.tasks if task.attrs and "node" in task.attrs]
        if nodes == sorted(nodes) or any(task.clone_of or task.members for task in plan.graph.tasks):
            return [self.assess(plan)]  # nothing has moved, or no ONNX file can hold the plan
        from memplan.runtimes.onnxruntime.harmless import with_harmless_order

        return [with_harmless_order(plan, place_again)]


class OnnxRuntime(Runtime):
    name = "onnxruntime"
    formats = (onnx.FORMAT.id,)
    versions = "onnxruntime 1.32.0 on the CPU, with its arena and its graph optimizations off"
    checked = "against the order and the allocations of that package, on x86-64"

    def adjust(self, graph: Graph) -> Graph:
        from memplan.runtimes.onnxruntime.graph import graph_in_default_order

        return graph_in_default_order(graph)

    def reserved_bytes(self, graph: Graph) -> Mapping[str, int]:
        from memplan.runtimes.onnxruntime.reading import program_of

        return {DEFAULT_MEMORY: program_of(graph).resident_bytes}

    def assess(self, plan: Plan) -> Plan:
        from memplan.runtimes.onnxruntime.assessment import assess
        from memplan.runtimes.onnxruntime.reading import program_of

        return assess(plan, program_of(plan.graph), None)

    def candidates(self, plan: Plan, place_again: PlaceAgain) -> Sequence[Plan]:
        from memplan.runtimes.onnxruntime.candidates import best_candidate

        return [best_candidate(plan, place_again)]


DEFAULT = AnyOnnxRuntime()
ONNXRUNTIME = OnnxRuntime()
