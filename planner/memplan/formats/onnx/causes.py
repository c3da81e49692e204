"""Which tensors need the user's help, as opposed to those whose size would follow from another's."""

from collections.abc import Iterable

from onnx import TensorProto

from memplan.formats.onnx.blocks import OnnxBlock, OnnxNode
from memplan.formats.onnx.folding import FOLDABLE
from memplan.formats.onnx.inference import has_rule
from memplan.formats.onnx.sizing import OnnxSizer

Origins = frozenset[str]


def find_root_causes(unsized: Iterable[str], main: OnnxBlock, sizer: OnnxSizer) -> dict[str, str]:
    """Why each tensor that these wait for has no size, in the model's order."""
    tracer = _CauseTracer(sizer)
    tracer.trace(main, frozenset())
    needed = set[str]().union(*(tracer.origins.get(name, {name}) for name in unsized))
    return {name: value.why or "its type is not known" for name, value in sizer.sizes.values.items() if name in needed}


class _CauseTracer:
    def __init__(self, sizer: OnnxSizer) -> None:
        self.sizer = sizer
        self.values = sizer.sizes.values
        self.origins: dict[str, Origins] = {}  # for an unsized value, and for one that holds the shape of such a value

    def trace(self, block: OnnxBlock, inherited: Origins) -> None:
        for name in (*block.weights, *block.inputs):
            if self.values[name].bytes is None:
                self.origins[name] = inherited or frozenset({name})
        for step in block.steps:
            origins = self._origins_of(step.needs)
            for body in step.bodies:
                if body in self.sizer.sizes.reached:
                    self.trace(body, self._origins_of(step.operands))
                    origins |= self._origins_of((*body.inputs, *body.outputs))
            for name in filter(None, step.results):
                if self.values[name].bytes is None:
                    self.origins[name] = origins | {name} if not origins or self._needs_help(step, name) else origins
                elif origins and self._is_shape_arithmetic(step):
                    self.origins[name] = origins

    def _origins_of(self, names: Iterable[str | None]) -> Origins:
        return frozenset[str]().union(*(self.origins[name] for name in names if name in self.origins))

    def _needs_help(self, step: OnnxNode, name: str) -> bool:
        """Whether it would have no size even if its operands had their shapes."""
        if self.values[name].element == TensorProto.STRING:
            return not step.operator.views and not step.op.startswith("ai.onnx.ml.")
        return not has_rule(step, self.sizer.opsets) and not self.sizer.declarations.may_size(name)

    def _is_shape_arithmetic(self, step: OnnxNode) -> bool:
        operands = [(name, self.values[name]) for name in step.needs]
        would_be_known = all(v.contents or (name in self.origins and v.bytes is not None) for name, v in operands)
        return step.op in ("Shape", "Size") or (step.op in (*FOLDABLE, "Identity") and would_be_known)
