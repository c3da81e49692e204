"""The shapes that a file declares: those of its inputs, bound by the user, and the rest, which may be stale."""

from dataclasses import dataclass, replace

import onnx

from memplan.errors import InputError, listed, quoted, suggestion
from memplan.formats.onnx.blocks import Block, Step
from memplan.formats.onnx.values import Value, value_of_type
from memplan.formats.source import Bindings

Dims = tuple[int | str | None, ...]
_NO_NAMES = ("", "?", "*", "-1", "None", "null", "unk", "unknown", "dynamic")  # exporters' ways to say "unnamed"


@dataclass(frozen=True)
class Declared:
    value: Value
    dims: Dims | None

    @property
    def names(self) -> set[str]:
        return {dim for dim in self.dims or () if isinstance(dim, str)}


def _declared(proto: onnx.TypeProto) -> Declared:
    value = value_of_type(proto)
    if value.shape is None:
        return Declared(value, None)
    while proto.HasField("optional_type"):
        proto = proto.optional_type.elem_type
    names = (dim.dim_param for dim in proto.tensor_type.shape.dim)
    dims = zip(names, value.shape, strict=True)
    return Declared(value, tuple(n if isinstance(n, str) and n not in _NO_NAMES else extent for n, extent in dims))


class Declarations:
    def __init__(self, main: Block, bindings: Bindings) -> None:
        self.by_id = {
            block.ids[entry.name]: _declared(entry.type)
            for block in main.nested()
            for entry in (*block.graph.value_info, *block.graph.output, *block.graph.input)
            if entry.name in block.ids
        }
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
            if name not in self.inputs:
                raise InputError(f"--shape: there is no input {quoted(name)}; the inputs are {listed(self.inputs)}")
            declared = self.inputs[name]
            if not declared.value.is_tensor:
                raise InputError(f"--shape: input {quoted(name)} is no tensor; give its bytes with --size TENSOR=BYTES")
            if declared.dims is not None and len(declared.dims) != len(shape):
                raise InputError(f"--shape: input {quoted(name)} has {len(declared.dims)} dimensions, not {len(shape)}")
            if any(extent >= 2**63 for extent in shape):
                raise InputError(f"--shape: a dimension of {quoted(name)} is past ONNX's limit of 2^63")

    def _bind_names(self) -> None:
        """A --shape binds the names in its input's shape, for the other inputs too."""
        found: dict[str, set[int]] = {}
        for name, shape in self.bindings.shapes.items():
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

    def _bound(self, declared: Declared) -> Value:
        if declared.dims is None:
            return declared.value
        return replace(
            declared.value, shape=tuple(self.dims.get(d) if isinstance(d, str) else d for d in declared.dims)
        )

    def input_values(self) -> dict[str, Value]:
        values = {}
        for name, declared in self.inputs.items():
            value = self._bound(declared)
            value = replace(value, shape=self.bindings.shapes.get(name, value.shape))
            if value.is_tensor and value.extents is None and name not in self.bindings.sizes:
                raise InputError(self._open_input(name, declared))
            values[name] = replace(value, why="it is an input whose size depends on data")
        return values

    def _open_input(self, name: str, declared: Declared) -> str:
        start = f"input {quoted(name)} cannot be sized"
        option = "give its shape with --shape INPUT=SHAPE, as in 1x3x224x224"
        if declared.dims is None:
            return f"{start}: the file declares no shape; {option}"
        if None in declared.dims:
            shape = ["?" if dim is None else dim for dim in declared.dims]
            return f"{start}: its shape {quoted(shape)} has dimensions without a name; {option}"
        unbound = sorted(self.input_names - self.dims.keys())
        return f"{start}: unbound dimensions: {listed(unbound)}; bind each with --dim NAME=N, or {option}"

    def completed(self, name: str, found: Value, step: Step | None, operands: list[Value | None]) -> Value:
        """An unsized result, with what its declaration can safely add. `step` is given if its operator has no rule."""
        declared = self.by_id.get(name)
        if declared is None:
            return found
        stated = self._bound(declared)
        found = replace(found, element=found.element or stated.element, is_tensor=found.is_tensor and stated.is_tensor)
        if declared.dims is None or stated.shape is None:
            return found
        if step and stated.extents is not None and self._is_current(declared, step, operands):
            return stated
        # A dimension that no input has depends on data, and only --dim can have given it a value: a bound.
        shape = found.shape if found.shape is not None else (None,) * len(declared.dims)
        if len(shape) == len(declared.dims):
            own = {dim: self.dims.get(dim) for dim in declared.names - self.input_names}
            dims = zip(shape, declared.dims, strict=True)
            case = Value(shape=tuple(own.get(d) if n is None and isinstance(d, str) else n for n, d in dims)).extents
            if case is not None:
                return replace(found, cases=(case,))
            if unbound := sorted(dim for dim, extent in own.items() if extent is None):
                return replace(found, why=f"{found.why}; --dim NAME=N can bound {listed(unbound)}")
        if stated.bytes is not None:
            return replace(found, why=f"{found.why}; the file's {stated.bytes} bytes may not hold for these inputs")
        return found

    def _is_current(self, declared: Declared, step: Step, operands: list[Value | None]) -> bool:
        """A declaration is believed if its operands' still hold, and it varies with every name that they vary with."""
        if self.rebound:
            return False
        for name, operand in zip(step.operands, operands, strict=True):
            before = self.by_id.get(name or "")
            if before and before.dims is not None and operand:
                if self._bound(before).shape != operand.shape or not before.names <= declared.names:
                    return False
            elif operand and not operand.is_weight and not self.input_names <= declared.names:
                return False
        return True
