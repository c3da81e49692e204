"""Assembles a graph from a framework's tensors and operators, in program order."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from memplan.formats.operators import EVERY_RESULT, UNKNOWN, Operator
from memplan.formats.unsized import refuse_unsized
from memplan.model.dtypes import BITS, tensor_bytes
from memplan.model.graph import Copy, Graph, Register, Task
from memplan.model.source import Bindings
from memplan.model.tensors import TensorMeta
from memplan.model.validation import validate_graph
from memplan.util.errors import InputError, listed, quoted

Slots = Sequence[str | None]  # operands or results by position; None where one is omitted


class GraphBuilder:
    """Declare each tensor, then add the operators that use it. `finish` refuses tensors that have no size."""

    def __init__(self, operators: Mapping[str, Operator], bindings: Bindings) -> None:
        self.operators = operators
        self.bindings = bindings
        self.registers: dict[str, Register] = {}
        self.tasks: list[Task] = []
        self.unsized: dict[str, str] = {}  # why, for each tensor that needs a shape or a size from the user
        self._writer: dict[str, str] = {}
        self._sized_by_user: set[str] = set()

    def declare(self, name: str, meta: TensorMeta | None, /, *, why_unsized: str = "", **keys: Any) -> None:
        """`meta` is None for a tensor whose shape is unknown. `keys` are further fields of the register."""
        label = meta.name if meta and meta.name else keys.get("name", name)
        if meta:
            described = {"dtype": meta.dtype, "stop_gradient": meta.stop_gradient, "persistable": meta.persistable}
            keys = described | {"name": meta.name, "type": meta.type, "memory": meta.place} | keys
        if given := [key for key in (name, label) if key in self.bindings.sizes]:
            self._sized_by_user.add(given[0])
            self.registers[name] = Register(id=name, bytes=self.bindings.sizes[given[0]], **keys)
            return
        if meta is None:
            self.unsized[label] = why_unsized
            self.registers[name] = Register(id=name, bytes=0, **keys)  # lets reading go on; `finish` refuses it
            return
        try:
            shape = meta.bound(self.bindings.dims).extents
            size = tensor_bytes(shape, meta.dtype, keys.get("strides"))
        except InputError as error:
            raise InputError(f"tensor {quoted(label)}: {error}") from None
        self.registers[name] = Register(id=name, bytes=size, shape=shape, **keys)

    def change(self, name: str, /, **keys: Any) -> None:
        self.registers[name] = replace(self.registers[name], **keys)

    def allow_overwrite(self, result: str, operand: str) -> None:
        self.change(result, may_overwrite=tuple(dict.fromkeys((*self.registers[result].may_overwrite, operand))))

    def mark_concatenation(self, operands: Sequence[str], result: str) -> None:
        """For a task that has been added. Nothing is marked unless each operand is one run of the result's bytes."""
        runs = _runs_of([self.registers[name] for name in operands], self.registers[result])
        self.change(result, copy_of=tuple(Copy(name, start) for name, start in runs))

    def mark_split(self, operand: str, results: Sequence[str]) -> None:
        """Likewise, for results that together are the operand, in order."""
        for name, start in _runs_of([self.registers[name] for name in results], self.registers[operand]):
            self.change(name, copy_of=(Copy(operand, -start),))

    def mark_slice(self, operand: str, result: str, starts: Sequence[int]) -> None:
        """Likewise, for a slice with steps of 1 that keeps every axis, and begins at these indices."""
        whole, part = self.registers[operand], self.registers[result]
        outer, inner = whole.shape or (), part.shape or ()
        if not (part.bytes and _are_dense_and_alike(part, whole) and len(starts) == len(outer)):
            return
        is_inside = all(0 <= at <= most - size for at, size, most in zip(starts, inner, outer, strict=True))
        cut = max((axis for axis in range(len(outer)) if inner[axis] != outer[axis]), default=0)
        if is_inside and math.prod(inner[:cut]) == 1:
            first = sum(at * math.prod(outer[axis + 1 :]) for axis, at in enumerate(starts))
            self.change(result, copy_of=(Copy(operand, -first * (part.bytes // math.prod(inner))),))

    def mark_slice_of_axes(self, operand: str, result: str, axes: Sequence[int], starts: Sequence[int]) -> None:
        """Likewise, with starts for only some axes. Axes and starts that are negative count from the back."""
        shape = self.registers[operand].shape or ()
        given = {axis + len(shape) * (axis < 0): start for axis, start in zip(axes, starts, strict=False)}
        if starts and len(given) == len(axes) == len(starts) and given.keys() <= set(range(len(shape))):
            firsts = [slice(given.get(axis), None).indices(extent)[0] for axis, extent in enumerate(shape)]
            self.mark_slice(operand, result, firsts)

    def operate(
        self, op: str, operands: Slots, results: Slots, *, operator: Operator | None = None, **keys: Any
    ) -> None:
        """Add an operator with the aliases that its table entry, or `operator`, allows."""
        operator = operator or self.operators.get(op, UNKNOWN)
        stored = list(_named_pairs(operator.stores, operands, results))
        for operand, result in (*_named_pairs(operator.views, operands, results), *stored):
            if self.registers[result].bytes <= self.registers[operand].bytes:
                self.change(result, view_of=operand, memory=self.registers[operand].memory, persistable=False)
        for operand, result in _named_pairs(operator.inplace, operands, results):
            register = self.registers[result]
            if register.view_of is None and _have_same_layout(self.registers[operand], register):
                self.allow_overwrite(result, operand)
        read = [name for index, name in enumerate(operands) if name is not None and index not in operator.shape_only]
        measured = [name for name in operands if name is not None and name not in read]
        self.add_task(
            op,
            reads=read,
            writes=[name for name in results if name is not None],
            updates=tuple(dict.fromkeys(operand for operand, _ in stored)),
            after=tuple(dict.fromkeys(self._writer[name] for name in measured if name in self._writer)),
            **{"kind": operator.kind, "effects": operator.effects} | keys,
        )

    def add_task(self, op: str, reads: Iterable[str] = (), writes: Iterable[str] = (), **keys: Any) -> None:
        """A task as it is given: for control flow, or to keep values alive to the end of a loop."""
        position = len(self.tasks)
        keys = {"id": f"{op}#{position}"} | keys
        task = Task(op=op, reads=tuple(dict.fromkeys(reads)), writes=tuple(writes), order_in_graph=position, **keys)
        self._writer.update(dict.fromkeys(task.writes, task.id))
        self.tasks.append(task)

    def finish(self, inputs: Iterable[str], outputs: Iterable[str], **keys: Any) -> Graph:
        """`keys` are further fields of the graph."""
        refuse_unsized(self.unsized)
        if unused := [name for name in self.bindings.sizes if name not in self._sized_by_user]:
            raise InputError(f"--size: there is no tensor {listed(unused)}")
        graph = Graph(
            inputs=tuple(dict.fromkeys(inputs)),
            outputs=tuple(dict.fromkeys(outputs)),
            registers=tuple(self.registers.values()),
            tasks=tuple(self.tasks),
            dims=dict(self.bindings.dims),
            **keys,
        )
        return validate_graph(graph)


def _named_pairs(pairs: Iterable[tuple[int, int]], operands: Slots, results: Slots) -> Iterable[tuple[str, str]]:
    for position, result_position in pairs:
        operand = operands[position] if position < len(operands) else None
        for result in results if result_position == EVERY_RESULT else results[result_position : result_position + 1]:
            if operand is not None and result is not None:
                yield operand, result


def _have_same_layout(operand: Register, result: Register) -> bool:
    """Element i of the one lies exactly on element i of the other: no broadcast, no strides, no change of width."""
    if operand.shape is None or result.shape is None or operand.dtype is None or result.dtype is None:
        return False
    same_layout = operand.bytes == result.bytes and operand.strides is None and result.strides is None
    return same_layout and BITS[operand.dtype] == BITS[result.dtype]


def _are_dense_and_alike(part: Register, whole: Register) -> bool:
    if part.shape is None or whole.shape is None or part.dtype is None or part.dtype != whole.dtype:
        return False
    is_dense = part.strides is None and whole.strides is None and BITS[part.dtype] % 8 == 0
    return is_dense and len(part.shape) == len(whole.shape)


def _runs_of(parts: Sequence[Register], whole: Register) -> list[tuple[str, int]]:
    """The id and the start of each part that is not empty, if they lie end to end. The shapes show the axis."""
    parts, outer = [part for part in parts if part.bytes], whole.shape or ()
    if not all(_are_dense_and_alike(part, whole) for part in parts) or sum(p.bytes for p in parts) != whole.bytes:
        return []
    cut = {axis for part in parts for axis, extent in enumerate(part.shape or ()) if extent != outer[axis]}
    if len(cut) > 1 or math.prod(outer[: min(cut, default=0)]) != 1:
        return []
    return list(zip((part.id for part in parts), accumulate((part.bytes for part in parts), initial=0), strict=False))
