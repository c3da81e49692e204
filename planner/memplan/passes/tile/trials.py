"""A tiling as a written model with a placement, and the bytes that its runtime then needs."""

from collections.abc import Set
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from memplan.formats import original_of
from memplan.formats.tflite.graph import build_graph
from memplan.formats.tflite.model import Model
from memplan.formats.tflite.order import offsets_of
from memplan.model.graph import Graph, Register
from memplan.model.plans import Plan
from memplan.model.source import Bindings
from memplan.passes.context import PassContext
from memplan.passes.tile.costs import EVERYWHERE, IN_WHOLE_LAYERS, NOWHERE, ModelCosts
from memplan.passes.tile.layers import find_layers, is_folded
from memplan.passes.tile.rewriting import Run, TiledModel, write_tiled
from memplan.passes.tile.selection import Tiling, find_tilings
from memplan.runtimes.registry import runtime_for
from memplan.runtimes.tflite_micro import HEAD_ONLY, MicroRuntime
from memplan.runtimes.tflite_micro.builds import Build, build_for
from memplan.runtimes.tflite_micro.kernels import REFERENCE


class Trial(NamedTuple):
    graph: Graph
    tiling: Tiling
    bytes: int  # that the runtime needs


class Trials:
    def __init__(self, model: Model, whole: Plan, context: PassContext) -> None:
        self.model, self.whole, self.context, self.layers = model, whole, context, find_layers(model)
        runtime = runtime_for(whole.graph.origin, whole.options.target)
        self.runtime = runtime if isinstance(runtime, MicroRuntime) else HEAD_ONLY
        self.tilings = self._find_tilings(EVERYWHERE if whole.options.overlap else NOWHERE)
        self.made: dict[tuple[Run, ...], Trial] = {}

    @cached_property
    def cautious_tilings(self) -> list[Tiling]:
        """Those that count on less overlap. Packing may still take any."""
        return self._find_tilings(IN_WHOLE_LAYERS) + self._find_tilings(NOWHERE) if self.whole.options.overlap else []

    def _find_tilings(self, overlap: int) -> list[Tiling]:
        """Without a chip's name, operators are priced as the reference kernels would have it."""
        costs = ModelCosts(
            self.model, self.layers, self.whole.graph, self.whole.options, self.runtime.kernels or REFERENCE, overlap
        )
        has_fold = any(is_folded(self.model, layer) for layer in self.layers)
        return [tiling for tiling in find_tilings(costs, self.context.budget.clock) if tiling.runs or has_fold]

    def estimate(self, tiling: Tiling) -> int:
        return tiling.bytes + (self.whole.runtime.tail_bytes or 0) if self.runtime.kernels else tiling.peak

    def trial_of(self, tiling: Tiling) -> Trial:
        if tiling.runs not in self.made:
            plan = self.context.place(self._graph_of(write_tiled(self.model, self.layers, tiling.runs)))
            build = self.build_of(plan.graph)
            head = build.head_of(build.model, {})
            self.made[tiling.runs] = Trial(
                plan.graph, tiling, build.needs(head.lay_out(offsets_of(plan, head)).head).total
            )
        return self.made[tiling.runs]

    def build_of(self, graph: Graph) -> Build:
        return build_for(graph, self.runtime.name, self.runtime.kernels)

    def _graph_of(self, tiled: TiledModel) -> Graph:
        old, origin = self.whole.graph, replace(original_of(self.whole), rewritten=tiled.data)
        graph = build_graph(self.build_of(replace(old, origin=origin)).model, Bindings())
        copies = {register.id for register in graph.registers if register.copy_of}
        registers = tuple(_for_packing(register, tiled.kept_rows, copies) for register in graph.registers)
        graph = replace(graph, registers=registers, origin=origin, alignment=old.alignment, execution=old.execution)
        return self.runtime.adjust(graph)


def _for_packing(register: Register, kept_rows: Set[str], copies: Set[str]) -> Register:
    """Kept rows get bytes of their own, since inside a strip they would hold that strip's place for a long time.

    And a result had better not overwrite a slice, which could then no longer lie inside its operand.
    """
    claims = tuple(claim for claim in register.copy_of if kept_rows.isdisjoint((claim.register, register.id)))
    overwritten = tuple(sorted(register.may_overwrite, key=copies.__contains__))
    is_same = (claims, overwritten) == (register.copy_of, register.may_overwrite)
    return register if is_same else replace(register, copy_of=claims, may_overwrite=overwritten)
