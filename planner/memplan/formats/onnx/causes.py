"""Which tensors need the user's help, as opposed to those whose size would follow from another's."""

import shlex
from collections.abc import Iterable, Mapping, Sequence

from onnx import TensorProto

from memplan.formats.onnx.blocks import OnnxBlock, OnnxNode
from memplan.formats.onnx.folding import FOLDABLE
from memplan.formats.onnx.inference import has_rule
from memplan.formats.onnx.sizing import OnnxSizer
from memplan.formats.unsized import unsized_text
from memplan.util.errors import listed, printable, quoted

Origins = frozenset[str]
_MOST_DIMS = 12


def refusal_text(causes: Mapping[str, str], sizer: OnnxSizer) -> str:
    """It starts with what most likely helps, which is seldom to size a tensor by hand."""
    declarations = sizer.declarations
    if unbound := {name: dims for name in causes if (dims := declarations.unbound_names(name))}:
        text = _dims_text(list(dict.fromkeys(dim for dims in unbound.values() for dim in dims)))
        others = {name: cause for name, cause in causes.items() if name not in unbound}
        return f"{text}\nAlso, {unsized_text(others)}" if others else text
    given = [f"{dim}={extent}" for dim, extent in declarations.bindings.dims.items()]
    shapes = declarations.bindings.shapes
    given += [f"{name}={'x'.join(map(str, shapes[name]))}" for name in declarations.inputs if name in shapes]
    rejected = (cause for name, cause in causes.items() if sizer.sizes.values[name].is_rejected)
    if given and (cause := next(rejected, None)):
        return f"the model does not accept inputs with {printable(', '.join(given))}, since {cause}"
    return unsized_text(causes)


def _dims_text(dims: Sequence[str]) -> str:
    shown = dims[:_MOST_DIMS]
    flags = " ".join(f"--dim {shlex.quote(printable(dim) + '=N')}" for dim in shown)
    entries = ", ".join(f"{quoted(dim)}: N" for dim in shown)
    rest = f", and the same for {listed(dims[_MOST_DIMS:])}" if dims[_MOST_DIMS:] else ""
    return f"its inputs have dimensions with no value; give {flags} (in Python, dims={{{entries}}}){rest}"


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
