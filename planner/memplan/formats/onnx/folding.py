"""The contents of small tensors that decide shapes, worked out only when a shape asks for them."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

MAX_ELEMENTS = 1 << 17

# Operators whose work is in proportion to their operands and results.
_ARITHMETIC = "Abs Add Ceil Clip Div Exp Floor Log Max Min Mod Mul Neg Pow Reciprocal Relu Round Sign Sqrt Sub Sum"
_LOGIC = "And Equal Greater GreaterOrEqual Less LessOrEqual Not Or Where Xor"
_MOVES = "Cast CastLike Concat Expand Flatten Gather GatherElements GatherND Identity Pad Reshape ScatterElements"
_OTHERS = "ScatterND Slice Split Squeeze Tile Transpose Unsqueeze ConstantOfShape CumSum Range"
_REDUCTIONS = "ArgMax ArgMin ReduceMax ReduceMin ReduceProd ReduceSum"
SELECTIONS = frozenset({"NonZero", "Compress"})  # their shape shows only once they have run
FOLDABLE = SELECTIONS.union(*map(str.split, (_ARITHMETIC, _LOGIC, _MOVES, _OTHERS, _REDUCTIONS)))

Array = NDArray[Any]


@dataclass(eq=False, repr=False)
class ConstantFolder:
    """An array, a stored tensor, or one result of a node whose operands all have contents."""

    array: Array | None = None
    source: onnx.TensorProto | onnx.NodeProto | None = None  # None once it has been tried
    operands: Sequence["ConstantFolder | None"] = ()
    position: int = 0
    opsets: Mapping[str, int] = field(default_factory=dict)
    element: int = 0
    extents: tuple[int, ...] | None = None

    @staticmethod
    def stored(tensor: onnx.TensorProto) -> "ConstantFolder | None":
        if tensor.data_location == onnx.TensorProto.EXTERNAL or math.prod(tensor.dims) > MAX_ELEMENTS:
            return None
        return ConstantFolder(source=tensor)

    def get(self) -> Array | None:
        pending = [self]
        while pending:
            if waiting := [operand for operand in pending[-1].operands if operand and operand.source is not None]:
                pending += waiting
            elif (ready := pending.pop()).source is not None:
                ready.array, ready.source, ready.operands = ready._compute(), None, ()
        return self.array

    def _compute(self) -> Array | None:
        try:
            if isinstance(self.source, onnx.TensorProto):
                return onnx.numpy_helper.to_array(self.source)
            if self.source is None or any(operand and operand.array is None for operand in self.operands):
                return None
            arrays = [operand.array if operand else None for operand in self.operands]
            array = np.asarray(_run(self.source, arrays, self.opsets)[self.position])
            array = array.astype(onnx.helper.tensor_dtype_to_np_dtype(self.element))
        except Exception:  # NumPy and the evaluator raise all kinds; what depends on this value is then refused
            return None
        return array if self.extents in (None, array.shape) else None


def _run(node: onnx.NodeProto, arrays: Sequence[Array | None], opsets: Mapping[str, int]) -> Sequence[Any]:
    from onnx.reference import ReferenceEvaluator  # late: most models never need it

    feeds = {name: array for name, array in zip(node.input, arrays, strict=True) if name}
    graph = onnx.GraphProto(
        node=[node],
        input=[onnx.ValueInfoProto(name=name) for name in feeds],
        output=[onnx.ValueInfoProto(name=name) for name in node.output],
    )
    graph.node[0].domain = ""
    with warnings.catch_warnings(action="ignore"):
        return list(ReferenceEvaluator(graph, opsets={"": opsets[""]}).run(None, feeds))
