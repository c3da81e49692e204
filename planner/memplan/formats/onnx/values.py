"""What is known of a value before the model runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from operator import le

import numpy as np
import onnx

from memplan.formats.onnx.folding import Array, ConstantFolder
from memplan.model.dtypes import BITS, check_rank

Shape = tuple[int | None, ...]  # None is an extent that is not known, and equal to no other
MAX_CASES = 16

_DTYPES = {
    "FLOAT": "float32",
    "DOUBLE": "float64",
    "FLOAT4E2M1": "float4_e2m1fn",
    **{f"FLOAT8{form.upper()}": f"float8_{form}" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "FLOAT8E8M0": "float8_e8m0fnu",
}
_ODD_BITS = {"int2": 2, "uint2": 2, "float6e2m3": 6, "float6e3m2": 6}  # sized, though a graph has no such dtype
DTYPES = {code: _DTYPES.get(name, name.lower()) for name, code in onnx.TensorProto.DataType.items()}


@dataclass(frozen=True)
class OnnxValue:
    element: int = 0  # a TensorProto.DataType; 0 if it is not known
    shape: Shape | None = None
    is_tensor: bool = True
    items: tuple["OnnxValue", ...] | None = None  # of a sequence
    cases: tuple[tuple[int, ...], ...] = ()  # for an open shape: it is at most one of these, axis by axis
    most_bytes: int | None = None  # a bound, where the shape gives none
    least: tuple[int, ...] | None = field(default=None, compare=False)  # for a cache: the shape of the old one
    contents: ConstantFolder | None = field(default=None, compare=False)
    value_range: tuple[Array, Array] | None = field(default=None, compare=False)  # its least and greatest contents
    why: str = field(default="", compare=False)  # it has no size
    is_rejected: bool = field(default=False, compare=False)  # its node cannot run on such operands
    is_weight: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        check_rank(self.shape or ())

    @property
    def bits(self) -> int | None:
        dtype = DTYPES.get(self.element, "")
        return BITS.get(dtype) or _ODD_BITS.get(dtype)

    @cached_property
    def extents(self) -> tuple[int, ...] | None:
        if self.shape is None or None in self.shape:
            return None
        return tuple(extent for extent in self.shape if extent is not None)

    @property
    def count(self) -> int | None:
        return None if (extents := self.extents) is None else math.prod(extents)

    @property
    def largest_shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.cases if (extents := self.extents) is None else (extents,)

    @cached_property
    def bytes(self) -> int | None:
        if self.most_bytes is not None:
            return self.most_bytes
        if self.items is not None:
            sizes = [item.bytes for item in self.items]
            return None if None in sizes else sum(filter(None, sizes))
        if self.bits is None or not self.largest_shapes:
            return None
        return -(-max(map(math.prod, self.largest_shapes)) * self.bits // 8)

    def array(self) -> Array | None:
        """Its contents, if they can be worked out."""
        return self.contents.get() if self.contents else None

    def without_contents(self) -> "OnnxValue":
        items = self.items and tuple(item.without_contents() for item in self.items)
        return replace(self, contents=None, value_range=None, items=items)

    def admits(self, extents: tuple[int, ...]) -> bool:
        """Whether all that is known of its shape allows this one."""
        if self.shape is None:
            return self.is_tensor
        if len(self.shape) != len(extents) or any(n not in (None, e) for n, e in zip(self.shape, extents, strict=True)):
            return False
        is_below_a_case = any(all(map(le, extents, case)) for case in self.cases or [extents])
        return is_below_a_case and all(map(le, self.least or (), extents))

    def limited_to(self, size: int) -> "OnnxValue":
        """With the size that the user gave. If only one extent is open, that bounds it too."""
        known = [extent for extent in self.shape or () if extent is not None]
        if self.shape is None or self.bits is None or len(known) != len(self.shape) - 1 or 0 in known:
            return replace(self, most_bytes=size)
        most = size * 8 // self.bits // math.prod(known)
        return replace(self, most_bytes=size, cases=(tuple(most if d is None else d for d in self.shape),))


Operands = Sequence[OnnxValue | None]  # None where one is left out


def optional_operand(operands: Operands, position: int) -> OnnxValue | None:
    return operands[position] if position < len(operands) else None


def operand_at(operands: Operands, position: int) -> OnnxValue:
    """Nothing is known of one that is left out."""
    return optional_operand(operands, position) or OnnxValue()


def known_constant(array: object, element: int = onnx.TensorProto.INT64) -> OnnxValue:
    contents = np.asarray(array, onnx.helper.tensor_dtype_to_np_dtype(element))
    return OnnxValue(element, contents.shape, contents=ConstantFolder(contents))


def int_value(value: OnnxValue | None) -> int | None:
    """The one integer or truth value that a tensor holds, if that is known."""
    array = value.array() if value and value.count == 1 else None
    return int(array.item()) if array is not None and array.dtype.kind in "biu" else None


def has_axes(shape: Shape, *axes: int) -> bool:
    return all(-len(shape) <= axis < len(shape) for axis in axes)


def broadcast_shape(shapes: Sequence[Shape]) -> Shape | None:
    """None if they do not go together."""
    extents = []
    for axis in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        if len(fixed := set(axis) - {None, 1}) > 1:
            return None
        extents.append(fixed.pop() if fixed else None if None in axis else 1)
    return tuple(extents[::-1])


def join_values(values: Sequence[OnnxValue]) -> OnnxValue:
    """What holds for a value that may be any of these."""
    first = values[0]
    if all(value == first for value in values[1:]):
        return first if len(values) == 1 else first.without_contents()
    sizes = [value.bytes for value in values]
    why = next((value.why for value in values if value.bytes is None), "")
    most = None if None in sizes else max(filter(None, sizes), default=0)
    if not all(value.is_tensor and value.element == first.element for value in values):
        return OnnxValue(is_tensor=all(value.is_tensor for value in values), most_bytes=most, why=why)
    shapes = [value.shape for value in values if value.shape is not None]
    shape = None
    if len(shapes) == len(values) and len(set(map(len, shapes))) == 1:
        shape = tuple(axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True))
    cases: tuple[tuple[int, ...], ...] = ()
    if shape is not None and all(value.largest_shapes for value in values):
        cases = _maximal_shapes([case for value in values for case in value.largest_shapes])
    return OnnxValue(first.element, shape, cases=cases, most_bytes=most, why=why)


def _maximal_shapes(shapes: Sequence[tuple[int, ...]]) -> tuple[tuple[int, ...], ...]:
    kept: list[tuple[int, ...]] = []
    for shape in sorted(set(shapes), reverse=True):
        if not any(all(map(le, shape, other)) for other in kept):
            kept.append(shape)
        if len(kept) > MAX_CASES:
            return ()
    return tuple(kept)


def value_of_type(proto: onnx.TypeProto) -> OnnxValue:
    """Names of dimensions are dropped. An optional value takes the room of the one that it may hold."""
    if proto.HasField("optional_type"):
        return value_of_type(proto.optional_type.elem_type)
    if not proto.HasField("tensor_type"):
        return OnnxValue(is_tensor=proto.WhichOneof("value") is None)
    tensor = proto.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim
    )
    return OnnxValue(tensor.elem_type, shape if tensor.HasField("shape") else None)


def value_of_weight(weight: onnx.TensorProto | onnx.SparseTensorProto) -> OnnxValue:
    """Sized from its header, so it makes no difference where the data lies. Runtimes make sparse weights dense."""
    check_rank(weight.dims)
    if any(extent < 0 for extent in weight.dims):
        return OnnxValue(why="it is a weight with a negative dimension")
    if isinstance(weight, onnx.SparseTensorProto):
        return OnnxValue(weight.values.data_type, tuple(weight.dims))
    text_bytes = sum(map(len, weight.string_data)) if weight.data_type == onnx.TensorProto.STRING else None
    contents = ConstantFolder.stored(weight)
    return OnnxValue(weight.data_type, tuple(weight.dims), most_bytes=text_bytes, contents=contents, is_weight=True)
