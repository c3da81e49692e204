"""Declares the tensors of an exported program, each as storage of its own or as a view of another's."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from memplan.formats.inlining import InliningBuilder
from memplan.formats.torch.dimensions import Dimensions
from memplan.formats.torch.layouts import DTYPES, TensorLayout, layout_of, memory_of, why_unsupported
from memplan.formats.torch.ranges import Range, Ranges, largest_size, maximise, size_range
from memplan.formats.torch.symbols import symbols_of, symbols_of_all
from memplan.model.dtypes import element_size
from memplan.model.graph import Register
from memplan.model.tensors import TensorMeta
from memplan.util.errors import InputError, listed, located, quoted
from memplan.util.units import MAX_BYTES

_MOST_SAMPLED_SYMBOLS = 4
_FURTHEST_SAMPLE = 2**20  # stands in for an end of a range that is further out


class TorchSizer:
    """A tensor whose size depends on data has the layout at which it takes the most bytes."""

    def __init__(self, builder: InliningBuilder, dimensions: Dimensions) -> None:
        self.builder = builder
        self.dimensions = dimensions
        self.layouts: dict[str, TensorLayout | None] = {}
        self.bounded: dict[str, None] = {}  # the symbols whose range has sized a tensor
        self._metas: dict[str, Any] = {}
        self._shapeless: dict[str, int] = {}  # the most bytes of each tensor that has no one largest shape
        self._unplaced: set[str] = set()  # views that may lie anywhere in their storage
        self._reported: set[str] = set()  # unbound symbols that the user is already asked for
        self._maxima: dict[str, tuple[int, TensorLayout | None]] = {}

    def measure(self, name: str, meta: Any) -> None:
        self.layouts[name], self._metas[name] = None, meta
        with located(f"tensor {quoted(name)}"):
            if why_unsupported(meta) or self._unbound(meta):
                return
            symbols = _size_symbols(meta)
            if self._offset_varies(meta):
                meta = {**meta, "storage_offset": {"as_int": 0}}
            if not (varying := self.dimensions.varying(symbols)):
                self.layouts[name] = layout_of(meta, self.dimensions.values)
                return
            if (key := repr(meta)) not in self._maxima:
                self._maxima[key] = _largest(meta, {symbol: self.dimensions.ranges[symbol] for symbol in symbols})
        size, self.layouts[name] = self._maxima[key]
        self.bounded |= dict.fromkeys(varying)
        if self.layouts[name] is None and size <= MAX_BYTES:
            self._shapeless[name] = size

    def declare(self, name: str, meta: Any, *, label: str | None = None, **keys: Any) -> None:
        builder, layout, described = self.builder, self.layouts[name], None
        if layout:
            frozen = not meta["requires_grad"]
            described = TensorMeta(shape=layout.shape, dtype=layout.dtype, stop_gradient=frozen, name=label)
            if not layout.is_contiguous and name not in builder.bindings.sizes:
                keys["strides"] = layout.strides
        keys |= {"dtype": DTYPES.get(meta["dtype"]), "memory": memory_of(meta)}
        if described is None and label:
            keys["name"] = label
        builder.declare(name, described, **keys)
        if described is None and (label or name) in builder.unsized:
            del builder.unsized[label or name]
            if name in self._shapeless:
                builder.change(name, bytes=self._shapeless[name])
            elif why := self._why_unsized(meta):
                builder.unsized[label or name] = why

    def declare_view(self, name: str, meta: Any, operand: str) -> bool:
        """False if it does not fit the operand's storage, and so has been given bytes of its own."""
        builder = self.builder
        root = builder.registers[builder.root(operand)]
        layout, base = self.layouts[name], self.layouts[root.id]
        moves = operand in self._unplaced or any(map(self._offset_varies, (meta, self._metas.get(root.id, meta))))
        if layout is None or base is None or root.shape is None or moves:
            self.declare_anywhere_in(name, meta, root.id)
            return True
        self.declare(name, meta)
        size = builder.registers[name].bytes
        start = layout.start - base.start if size else 0
        if fits := 0 <= start <= root.bytes - size and layout.memory == root.memory:
            builder.change(name, view_of=root.id, view_offset=start)
        elif fits := self._varies(name):  # its bound is looser than the storage allows
            self.declare_anywhere_in(name, meta, root.id)
        return fits

    def declare_anywhere_in(self, name: str, meta: Any, storage: str) -> None:
        """A view whose place is not known is taken to cover all of its storage."""
        builder, root = self.builder, self.builder.registers[storage]
        self._unplaced.add(name)
        if name in builder.bindings.sizes:
            self.declare(name, meta, view_of=root.id)
            if builder.registers[name].bytes >= root.bytes or not self._offset_varies(meta):
                return
        builder.registers[name] = Register(id=name, bytes=root.bytes, view_of=root.id, memory=root.memory)

    def may_overwrite_operand(self, operand: str, result: str) -> bool:
        """Each element of the result can take the place of the operand's element that it is made from."""
        if operand in self._unplaced or self.builder.registers[result].view_of is not None:
            return False
        if self._varies(operand, result) and self._metas[operand]["sizes"] != self._metas[result]["sizes"]:
            return False
        pairs = self.layout_pairs(operand, result)
        return bool(pairs) and all(one.has_same_order(other) for one, other in pairs)

    def mark_concatenation(self, operands: Sequence[str], result: str) -> None:
        """A view of complex numbers may be conjugated lazily, and its copy then has other bytes."""
        builder, names = self.builder, (*operands, result)
        is_complex = any("complex" in (builder.registers[builder.root(name)].dtype or "") for name in names)
        if all(name in self._metas for name in names) and not (is_complex or self._varies(*names)):
            builder.mark_concatenation(operands, result)

    def layout_pairs(self, operand: str, result: str) -> list[tuple[TensorLayout, TensorLayout]]:
        """The layouts of both, at the ends and inside the range of each symbol. Empty if they are not known."""
        one, other = self.layouts[operand], self.layouts[result]
        if one and other and not self._varies(operand, result):
            return [(one, other)]
        if any(self.layouts[name] is None and name not in self._shapeless for name in (operand, result)):
            return []
        metas = self._metas[operand], self._metas[result]
        symbols = self.dimensions.varying(_layout_symbols(*metas))
        if len(symbols) > _MOST_SAMPLED_SYMBOLS or not set(symbols) <= self.dimensions.ranges.keys():
            return []
        pairs = []
        for sample in product(*(_samples(self.dimensions.ranges[symbol]) for symbol in symbols)):
            values = self.dimensions.values | dict(zip(symbols, sample, strict=True))
            try:
                pairs.append((layout_of(metas[0], values), layout_of(metas[1], values)))
            except InputError:
                continue  # the program cannot run with these values
        return [pair for pair in pairs if 0 not in pair[1].shape] or pairs

    def _varies(self, *names: str) -> bool:
        return any(self.dimensions.varying(_layout_symbols(self._metas[name])) for name in names)

    def _offset_varies(self, meta: Any) -> bool:
        return bool(self.dimensions.varying(symbols_of(meta["storage_offset"])))

    def _unbound(self, meta: Any) -> list[str]:
        return [symbol for symbol in _size_symbols(meta) if symbol not in self.dimensions.given]

    def _why_unsized(self, meta: Any) -> str | None:
        """None if its size follows from what the user is already asked for."""
        if why := why_unsupported(meta):
            return f"{why}, so it needs --size"
        unbound = self._unbound(meta)
        symbols = unbound or self.dimensions.varying(_size_symbols(meta))
        new = [symbol for symbol in symbols if symbol not in self._reported]
        self._reported.update(new)
        if new and not unbound:
            return f"its size has no limit over the values that {listed(new)} may take"
        return self.dimensions.advice(new) if new else None


def _size_symbols(meta: Any) -> list[str]:
    """Those that decide how many bytes it spans."""
    return symbols_of_all([*meta["sizes"], *meta["strides"]])


def _layout_symbols(*metas: Any) -> list[str]:
    return symbols_of_all(size for meta in metas for size in (*meta["sizes"], *meta["strides"], meta["storage_offset"]))


def _samples(values: Range) -> list[int]:
    start = min(max(values.low, 0), values.high)
    low, high = max(values.low, start - _FURTHEST_SAMPLE), min(values.high, start + _FURTHEST_SAMPLE)
    inner = (start, start + 1, start + 2, (start + high) // 2, high - 1)
    return sorted({low, high, *(value for value in inner if low <= value <= high)})


def _largest(meta: Mapping[str, Any], ranges: Ranges) -> tuple[int, TensorLayout | None]:
    """The most bytes that a tensor spans, and its layout then, provided that no dimension is ever larger than there."""
    elements, values = maximise(partial(_most_elements, meta), ranges)
    size = elements * element_size(DTYPES[meta["dtype"]])
    if values is None or size > MAX_BYTES:
        return size, None
    try:
        layout = layout_of(meta, values)
    except InputError:
        return size, None
    extents = tuple(largest_size(extent, ranges) for extent in meta["sizes"])
    return size, layout if layout.shape == extents else None


def _most_elements(meta: Mapping[str, Any], ranges: Ranges) -> int:
    extents, strides = ([int(size_range(size, ranges).high) for size in meta[key]] for key in ("sizes", "strides"))
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(extents, strides, strict=True))
    return span if math.prod(extents) else 0
