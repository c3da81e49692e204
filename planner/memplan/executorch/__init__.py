"""memplan as the memory planner of an ExecuTorch export. This package imports ExecuTorch; `memplan` does not."""

from typing import Any

from executorch.exir import memory_planning, passes

from memplan.api.planning import plan
from memplan.executorch.export_graph import graph_of_export, memory_id_of
from memplan.formats.executorch.writing import offsets_of
from memplan.runtimes.executorch.state import with_state_updated_in_place

__all__ = ["MemoryPlanningPass"]


class MemoryPlanningPass(passes.MemoryPlanningPass):  # type: ignore[misc]
    """For `ExecutorchBackendConfig(memory_planning_pass=...)`. No buffer gets larger than ExecuTorch would make it.

    `effort` and `inplace` are those of `memplan.plan`. The other keywords are those of ExecuTorch's own pass.
    """

    def __init__(self, *, effort: float | None = None, inplace: bool = True, **keywords: Any) -> None:
        suite = memory_planning.MemoryPlanningAlgorithmSuite([self._place])
        # ExecuTorch's own check would take a result in place for a mistake. Ours knows which kernels allow it.
        super().__init__(suite, **{"allow_lifetime_and_storage_overlap": True} | keywords)
        self._effort, self._inplace = effort, inplace
        self._method: Any = None

    def run(self, graph_module: Any, graph_signature: Any = None) -> Any:
        self._method = graph_module
        try:
            return super().run(graph_module, graph_signature)
        finally:
            self._method = None

    def _place(self, alignment: int, specs: Any, module: Any, signature: Any, padding: int = 0) -> Any:
        default = memory_planning.greedy(alignment, specs, module, signature, padding)  # this also aligns the specs
        if module is not self._method or not specs or _has_hidden_aliases(module, specs):
            return default
        graph, registers = graph_of_export(module, signature, specs, alignment)
        graph = with_state_updated_in_place(graph) if self._inplace else graph
        verified = plan(graph, effort=self._effort, inplace=self._inplace)
        # The branches and loops have been planned already, and lie at the start of each buffer.
        starts = dict(enumerate(getattr(module, "input_mem_buffer_sizes", None) or ()))
        offsets, result = offsets_of(verified), memory_planning.MemoryAlgoResult({}, [0] * len(default.bufsizes))
        for spec in specs:
            memory_id = memory_id_of(spec)
            # No node uses some specs, such as the one that an in-place kernel had before it took its operand's.
            offset = starts.get(memory_id, 0) + (offsets[registers[spec]] if spec in registers else 0)
            result.spec_dict[spec] = memory_planning.SpecAllocResult(memory_id, 0, offset)
            result.bufsizes[memory_id] = max(result.bufsizes[memory_id], offset + spec.allocated_memory + padding)
        has_grown = any(ours > theirs for ours, theirs in zip(result.bufsizes, default.bufsizes, strict=True))
        return default if has_grown else result


def _has_hidden_aliases(module: Any, specs: Any) -> bool:
    """Whether another pass has tied tensors together, or a branch returns one of its operands."""
    if any(vars(spec).get("inplace_base") or vars(spec).get("storage_base") for spec in specs):
        return True
    bodies = (body.graph for body in module.modules() if body is not module and hasattr(body, "graph"))
    return any(node.op == "placeholder" for body in bodies for node in body.output_node().all_input_nodes)
