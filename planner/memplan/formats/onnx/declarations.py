"""The shapes that a file declares: those of its inputs, bound by the user, and the rest, which may be stale."""

from dataclasses import dataclass, replace

import onnx

from memplan.formats.onnx.blocks import OnnxBlock, OnnxNode
from memplan.formats.onnx.values import OnnxValue, Operands, value_of_type
from memplan.model.source import Bindings
from memplan.util.errors import InputError, listed, quoted, suggestion

Dims = tuple[int | str | None, ...]
_NO_NAMES = ("", "?", "*", "-1", "None", "null", "unk", "unknown", "dynamic")  # exporters' ways to say "unnamed"
_DATA_INPUT = "it is an input whose size depends on data"


@dataclass(frozen=True)
class DeclaredShape:
    value: OnnxValue
    dims: Dims | None

    @property
    def names(self) -> set[str]:
        return {dim for dim in self.dims or () if isinstance(dim, str)}


def _declared_shape(proto: onnx.TypeProto) -> DeclaredShape:
    value = value_of_type(proto)
    if value.shape is None:
        return DeclaredShape(value, None)
    while proto.HasField("optional_type"):
        proto = proto.optional_type.elem_type
    names = (dim.dim_param for dim in proto.tensor_type.shape.dim)
    dims = zip(names, value.shape, strict=True)
    return DeclaredShape(value, tuple(n if isinstance(n, str) and n not in _NO_NAMES else extent for n, extent in dims))


def _limit_extent(found: OnnxValue, limits: list[int | None]) -> OnnxValue | None:
    """With the user's limits on its open axes. None if they add nothing, or leave an axis without a bound."""
    shape = found.shape if found.shape is not None else (None,) * len(limits)
    if len(shape) != len(limits) or all(n is not None or most is None for n, most in zip(shape, limits, strict=True)):
        return None
    cases = []
    for case in found.cases or [shape]:
        axes = zip(shape, case, limits, found.least or (0,) * len(shape), strict=True)
        bounds = [(n, [most for most in pair if most is not None], least) for n, *pair, least in axes]
        if not all(mosts for _, mosts, _ in bounds):
            return None
        cases.append(tuple(max(min(mosts), least or 0) if n is None else n for n, mosts, least in bounds))
    if cases == [found.least]:
        return replace(found, shape=found.least)
    limited = replace(found, shape=shape, cases=tuple(cases), most_bytes=None)
    is_looser = found.bytes is not None and (limited.bytes or 0) > found.bytes
    return replace(limited, most_bytes=found.bytes) if is_looser else limited


class Declarations:
    def __init__(self, main: OnnxBlock, bindings: Bindings) -> None:
        self.by_id = {
            block.ids[entry.name]: _declared_shape(entry.type)
            for block in main.nested()
            for entry in (*block.graph.value_info, *block.graph.output, *block.graph.input)
            if entry.name in block.ids
        }
        self.main = main
        self.defined = dict.fromkeys(name for block in main.nested() for name in block.ids.values())
        self.bindings = bindings
        self.inputs = {name: self.by_id[name] for name in main.inputs}
        self.input_names = {name for declared in self.inputs.values() for name in declared.names}
        self.dims = dict(bindings.dims)
        self.rebound = False  # --shape went beyond giving the named dimensions their values
        self._check_options()
        self._bind_names()

    def _check_options(self) -> None:
        names = sorted({name for declared in self.by_id.values() for name in declared.names})
        for name in self.bindings.dims:
            if name not in names:
                known = f"; the inputs have {listed(sorted(self.input_names))}" if self.input_names else ""
                raise InputError(f"--dim: there is no dimension {quoted(name)}{suggestion(name, names) or known}")
        for name, shape in self.bindings.shapes.items():
            if any(extent >= 2**63 for extent in shape):
                raise InputError(f"--shape: a dimension of {quoted(name)} is past ONNX's limit of 2^63")
            if name not in self.defined:
                hint = suggestion(name, self.defined) or f"; the inputs are {listed(self.inputs)}"
                raise InputError(f"--shape: there is no input {quoted(name)}, and no other tensor of that name{hint}")
            if name not in self.inputs:
                continue
            declared = self.inputs[name]
            if not declared.value.is_tensor:
                raise InputError(
                    f"--shape: input {quoted(name)} is not a tensor; give its bytes with --size TENSOR=BYTES"
                )
            if declared.dims is not None and len(declared.dims) != len(shape):
                raise InputError(f"--shape: input {quoted(name)} has {len(declared.dims)} dimensions, not {len(shape)}")
        # A --size may name a value that needs no register at these shapes.
        if unknown := [name for name in self.bindings.sizes if name not in self.defined]:
            raise InputError(f"--size: there is no tensor {listed(unknown)}")

    def _bind_names(self) -> None:
        """A --shape binds the names in its input's shape, for the other inputs too."""
        found: dict[str, set[int]] = {}
        for name, shape in self.bindings.shapes.items():
            if name not in self.inputs:
                continue
            dims = self.inputs[name].dims
            self.rebound |= dims is None
            for dim, extent in zip(dims or (), shape, strict=False):
                if not isinstance(dim, str):
                    self.rebound |= dim != extent
                elif self.dims.get(dim, extent) != extent:
                    raise InputError(f"--shape makes {quoted(dim)} {extent}, but --dim makes it {self.dims[dim]}")
                else:
                    found.setdefault(dim, set()).add(extent)
        self.rebound |= any(len(extents) > 1 for extents in found.values())
        self.dims |= {dim: min(extents) for dim, extents in found.items() if len(extents) == 1}

    def _bind_dims(self, declared: DeclaredShape) -> OnnxValue:
        if declared.dims is None:
            return declared.value
        shape = tuple(self.dims.get(dim) if isinstance(dim, str) else dim for dim in declared.dims)
        return replace(declared.value, shape=shape)

    def input_values(self) -> dict[str, OnnxValue]:
        values = {}
        for name, declared in self.inputs.items():
            value = self._bind_dims(declared)
            value = replace(value, shape=self.bindings.shapes.get(name, value.shape))
            is_open = value.is_tensor and value.extents is None
            values[name] = replace(value, why=self._why_open(name) if is_open else _DATA_INPUT)
        return values

    def unbound_names(self, name: str) -> list[str]:
        """The dimensions whose values would give an input its size. Empty if that takes more than --dim."""
        dims = self.inputs[name].dims if name in self.inputs and name not in self.bindings.shapes else None
        if dims is None or None in dims:
            return []
        return [dim for dim in dims if isinstance(dim, str) and dim not in self.dims]

    def _why_open(self, name: str) -> str:
        declared = self.inputs[name]
        if declared.dims is None:
            return f"the file declares no shape for input {quoted(name)}"
        if None in declared.dims:
            shape = ["?" if dim is None else dim for dim in declared.dims]
            return f"the shape {quoted(shape)} of input {quoted(name)} has dimensions without a name"
        return f"input {quoted(name)} has dimensions with no value: {listed(self.unbound_names(name))}"

    def may_size(self, name: str) -> bool:
        """Whether its declaration could give its size, once the inputs have theirs."""
        declared = self.by_id.get(name)
        if declared is None or declared.dims is None or None in declared.dims or self.rebound:
            return False
        return declared.names <= self.input_names | self.dims.keys()

    def complete_result(
        self, name: str, found: OnnxValue, step: OnnxNode, operands: Operands, *, has_rule: bool
    ) -> OnnxValue:
        """A result without a size or a shape, with what its declaration can safely add."""
        declared = self.by_id.get(name)
        if declared is None:
            return found
        stated = self._bind_dims(declared)
        found = replace(found, element=found.element or stated.element, is_tensor=found.is_tensor and stated.is_tensor)
        if declared.dims is None or stated.shape is None or found.extents is not None:
            return found
        is_bounded = found.bytes is not None
        if not has_rule and stated.extents is not None and found.admits(stated.extents):
            from_bounds = is_bounded and any(operand and operand.extents is None for operand in operands)
            if not from_bounds and self._is_current(declared, step, operands):
                return replace(stated, element=found.element, least=found.least)
        if found.least and self._is_declared_as_its_past(name, step, operands):
            return replace(found, shape=found.least)
        # A dimension that no input has depends on data, and only --dim can have given it a value: a bound.
        # A cache may also take its length from an input, such as the attention mask.
        own = {dim: self.dims.get(dim) for dim in declared.names if found.least or dim not in self.input_names}
        limits = [own.get(dim) if isinstance(dim, str) else None for dim in declared.dims]
        if (limited := _limit_extent(found, limits)) is not None:
            return limited
        if is_bounded:
            return found
        if unbound := sorted(dim for dim, extent in own.items() if extent is None):
            return replace(
                found, why=f"{found.why}; you can give the largest value of {listed(unbound)} with --dim NAME=N"
            )
        if stated.bytes is not None:
            return replace(
                found,
                why=f"{found.why}; the file declares {stated.bytes} bytes, but that may not be right for these inputs",
            )
        return found

    def _is_declared_as_its_past(self, name: str, step: OnnxNode, operands: Operands) -> bool:
        """So a file says that a cache has a fixed length."""
        for position, result in step.operator.inplace:
            before, past = self.by_id.get(step.operands[position] or ""), operands[position]
            if step.results[result : result + 1] == (name,) and before and past:
                return before.dims == self.by_id[name].dims and self._bind_dims(before).shape == past.shape
        return False

    def _is_current(self, declared: DeclaredShape, step: OnnxNode, operands: Operands) -> bool:
        """A declaration is believed if its operands' still hold, and it varies with every name that they vary with."""
        if self.rebound:
            return False
        for name, operand in zip(step.operands, operands, strict=True):
            before = self.by_id.get(name or "")
            if before and before.dims is not None and operand:
                if self._bind_dims(before).shape != operand.shape or not before.names <= declared.names:
                    return False
            elif operand and not operand.is_weight and not self.input_names <= declared.names:
                return False
        return True
