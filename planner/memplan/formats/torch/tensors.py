"""Declares the tensors of an exported program, each as storage of its own or as a view of another's."""

from collections.abc import Mapping
from typing import Any

from memplan.errors import located, quoted
from memplan.formats.inlining import InliningBuilder
from memplan.formats.torch.layouts import DTYPES, Layout, layout_of, memory_of, why_unsupported
from memplan.formats.torch.symbols import Unbound, bind, unbound_advice
from memplan.model.dtypes import BITS
from memplan.model.graph import Register
from memplan.model.tensors import TensorMeta


class Tensors:
    def __init__(self, builder: InliningBuilder, inputs: Mapping[str, list[Any]], ranges: Mapping[str, Any]) -> None:
        self.builder = builder
        self.inputs = inputs  # the sizes of each of the user's inputs
        self.values = bind(inputs, ranges, builder.bindings)
        self.layouts: dict[str, Layout | None] = {}
        self._why_unsized: dict[str, str] = {}

    def measure(self, name: str, meta: Any) -> None:
        self.layouts[name] = None
        try:
            with located(f"tensor {quoted(name)}"):
                if why := why_unsupported(meta):
                    self._why_unsized[name] = why
                else:
                    self.layouts[name] = layout_of(meta, self.values)
        except Unbound as unbound:
            self._why_unsized[name] = unbound_advice(unbound.args[0], self.inputs)

    def declare(self, name: str, meta: Any, *, label: str | None = None, **keys: Any) -> None:
        layout, described = self.layouts[name], None
        if layout:
            frozen = not meta["requires_grad"]
            described = TensorMeta(shape=layout.shape, dtype=layout.dtype, stop_gradient=frozen, name=label)
            if not layout.is_contiguous and name not in self.builder.bindings.sizes:
                keys["strides"] = layout.strides
        keys |= {"dtype": DTYPES.get(meta["dtype"]), "memory": memory_of(meta)}
        self.builder.declare(name, described, why_unsized=self._why_unsized.get(name, ""), **keys)

    def declare_view(self, name: str, meta: Any, operand: str) -> bool:
        """False if it does not fit the operand's storage, and so has been given bytes of its own."""
        builder = self.builder
        root = builder.registers[builder.root(operand)]
        layout, base = self.layouts[name], self.layouts[root.id]
        if layout is None or base is None or root.shape is None:  # wherever it lies, it is within the storage
            builder.registers[name] = Register(id=name, bytes=root.bytes, view_of=root.id, memory=root.memory)
            if name in builder.bindings.sizes:
                self.declare(name, meta, view_of=root.id)
            return True
        self.declare(name, meta)
        size = builder.registers[name].bytes
        start = layout.start - base.start if size else 0
        if fits := 0 <= start <= root.bytes - size and layout.memory == root.memory:
            builder.change(name, view_of=root.id, view_offset=start)
        return fits

    def lies_alike(self, operand: str, result: str) -> bool:
        """Each element of the result can take the place of the operand's element that it is made from."""
        one, other = self.layouts[operand], self.layouts[result]
        if one is None or other is None or self.builder.registers[result].view_of is not None:
            return False
        same_width = BITS[one.dtype] == BITS[other.dtype]
        return same_width and one.is_dense and (one.shape, one.steps) == (other.shape, other.steps)
