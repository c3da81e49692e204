"""A model with a new list of operators in its main subgraph. Tensors that stay in use keep their indices."""

from collections.abc import Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from memplan.formats.tflite.extending import ModelExtension, Numbers
from memplan.formats.tflite.kernels import builtin_names
from memplan.formats.tflite.model import Key, Model, Operation, Root
from memplan.formats.tflite.shapes import Shape
from memplan.formats.tflite.windows import OPTION_WIDTHS
from memplan.util.errors import OutputError

OMITTED = -1  # in place of an operand

_INT32 = 2
_CONCATENATION_OPTIONS = 10  # a member of the union
# The first version of each operator that takes int8, and int16. Every version takes floats.
_VERSIONS = {"SLICE": (2, 4), "CONCATENATION": (2, 3), "PAD": (2, 3), "PADV2": (2, 3)}
_SUBGRAPH_SLOTS, _OPERATOR_SLOTS, _TENSOR_SLOTS = 6, 14, 11


class _Operator(NamedTuple):
    operands: Sequence[int]
    result: int
    offsets: dict[int, int]
    numbers: Numbers


class EditedModel(NamedTuple):
    data: bytes
    indices: dict[int, int]  # in the new file, of each tensor that was added


class ModelEditor:
    """A tensor goes by its index in the main subgraph. Those that are added count on from the last."""

    def __init__(self, model: Model) -> None:
        self.model, self.extension = model, ModelExtension(model)
        self._main = self.extension.root.children(Root.SUBGRAPHS)[0]
        self._old_tensors, self._old_buffers = self._main.children(0), self.extension.root.children(Root.BUFFERS)
        self._codes = [self.extension.old(table) for table in model.root.children(Root.OPERATOR_CODES)]
        self._tensors: dict[int, int] = {}  # the new tables
        self._operators: list[Operation | _Operator] = []
        self._made: dict[object, int] = {}  # constants, codes and options, each made only once

    def add_tensor(self, like: Key, shape: Shape, name: str) -> int:
        """With the type and the quantisation of another that holds no data."""
        table = self._old_tensors[like.tensor]
        fields = self.extension.old_fields(table, [4], _TENSOR_SLOTS) | {3: self.extension.builder.CreateString(name)}
        return self._add_tensor(shape, table.number(1, "b"), self.model.tensors[like].buffer, fields)

    def add_integers(self, values: Sequence[int], shape: Shape) -> int:
        if (key := (tuple(values), shape)) not in self._made:
            buffer = self.extension.add_buffer(np.array(values, "<i4").tobytes())
            self._made[key] = self._add_tensor(shape, _INT32, buffer, {})
        return self._made[key]

    def add_lowest_value(self, like: Key) -> int:
        """A scalar that no element of the other tensor lies below."""
        if like not in self._made:
            dtype, table = np.dtype(self.model.tensors[like].type).newbyteorder("<"), self._old_tensors[like.tensor]
            lowest = np.array(-np.inf if dtype.kind == "f" else np.iinfo(dtype).min, dtype)
            buffer, fields = (
                self.extension.add_buffer(lowest.tobytes()),
                self.extension.old_fields(table, [4], _TENSOR_SLOTS),
            )
            self._made[like] = self._add_tensor((), table.number(1, "b"), buffer, fields)
        return self._made[like]

    def add_channels_of(self, constant: Key, axis: int, channels: range) -> int:
        """A copy of some channels of weights or of a bias. A FlatBuffer cannot point into the middle of a vector."""
        tensor, table = self.model.tensors[constant], self._old_tensors[constant.tensor]
        data = self._old_buffers[tensor.buffer].array(0, "u1").reshape(*tensor.shape, -1).take(channels, axis)
        fields = {}
        if quantisation := table.child(4):
            columns = {2: quantisation.array(2, "<f4"), 3: quantisation.array(3, "<i8")}
            if any(1 < len(own) < tensor.shape[axis] for own in columns.values()):
                raise OutputError(f"the quantisation of {constant.id} leaves out some of its channels")
            cut = {slot: own[channels] if len(own) > 1 else own for slot, own in columns.items() if len(own)}
            vectors = {slot: self.extension.builder.CreateNumpyVector(own) for slot, own in cut.items()}
            fields[4] = self.extension.table(vectors, {6: ("i", axis)})
        return self._add_tensor(
            data.shape[:-1], table.number(1, "b"), self.extension.add_buffer(data.tobytes()), fields
        )

    def keep(self, operation: Operation) -> None:
        self._operators.append(operation)

    def repeat(self, operation: Operation, operands: Sequence[int], result: int, padding: int | None = None) -> None:
        """The operator on other tensors. One that has a window may get another scheme of padding."""
        table = operation.table
        offsets = self.extension.old_fields(table, [4], _OPERATOR_SLOTS)
        if padding is not None and (options := table.child(4)) and padding != options.number(0, "b"):
            if (key := (operation, padding)) not in self._made:
                widths = enumerate(OPTION_WIDTHS[operation.op])
                numbers = {slot: (code, options.number(slot, code)) for slot, code in widths if options.place(slot)}
                self._made[key] = self.extension.table({}, numbers | {0: ("b", padding)})
            offsets[4] = self._made[key]
        numbers = {0: ("i", table.number(0, "i")), 3: ("b", table.number(3, "b"))}
        self._operators.append(_Operator(operands, result, offsets, numbers))

    def add_copy(self, op: str, element_type: str, operands: Sequence[int], result: int, axis: int = 0) -> None:
        """A SLICE, a PAD, a PADV2, or a CONCATENATION along `axis`."""
        version = dict(zip(("int8", "int16"), _VERSIONS[op], strict=True)).get(element_type, 1)
        if (op, version) not in self._made:
            code = next(code for code, name in builtin_names().items() if name == op)
            self._made[op, version] = len(self._codes)
            self._codes.append(self.extension.table({}, {0: ("b", code), 2: ("i", version), 3: ("i", code)}))
        offsets, numbers = {}, {0: ("i", self._made[op, version])}
        if op == "CONCATENATION":
            if (op, "axis", axis) not in self._made:
                self._made[op, "axis", axis] = self.extension.table({}, {0: ("i", axis)})
            offsets[4], numbers[3] = self._made[op, "axis", axis], ("b", _CONCATENATION_OPTIONS)
        self._operators.append(_Operator(operands, result, offsets, numbers))

    def finish(self) -> EditedModel:
        """The runtime keeps a record of every tensor, and even places unused ones. So new ones take their indices."""
        extension, free = self.extension, self._unused_tensors()
        indices = dict(zip(self._tensors, chain(free, count(len(self._old_tensors))), strict=False))
        tensors = dict(enumerate(map(extension.old, self._old_tensors)))
        tensors |= dict.fromkeys(free, extension.table({0: self._integers((0,))}))
        tensors |= {indices[added]: table for added, table in self._tensors.items()}
        operators = [self._operator_table(operator, indices) for operator in self._operators]
        fields = extension.old_fields(self._main, [1, 2, 4], _SUBGRAPH_SLOTS)
        main = extension.table(fields | {0: extension.tables(list(tensors.values())), 3: extension.tables(operators)})
        subgraphs = extension.tables([main, *map(extension.old, extension.root.children(Root.SUBGRAPHS)[1:])])
        data = extension.finish({Root.SUBGRAPHS: subgraphs, Root.OPERATOR_CODES: extension.tables(self._codes)})
        return EditedModel(data, indices)

    def _unused_tensors(self) -> list[int]:
        main = self.model.subgraphs[0]
        used = {key.tensor for key in main.inputs + main.outputs}
        for operator in self._operators:
            used.update(
                _tensors_of(operator) if isinstance(operator, Operation) else (*operator.operands, operator.result)
            )
        return sorted({index for operation in main.operations for index in _tensors_of(operation)} - used)

    def _operator_table(self, operator: Operation | _Operator, indices: dict[int, int]) -> int:
        if isinstance(operator, Operation):
            return self.extension.old(operator.table)
        *operands, result = (indices.get(tensor, tensor) for tensor in (*operator.operands, operator.result))
        lists = {1: self._integers(operands), 2: self._integers([result])}
        return self.extension.table(operator.offsets | lists, operator.numbers)

    def _add_tensor(self, shape: Shape, element_type: int, buffer: int, fields: dict[int, int]) -> int:
        index, numbers = len(self._old_tensors) + len(self._tensors), {1: ("b", element_type), 2: ("i", buffer)}
        self._tensors[index] = self.extension.table(fields | {0: self._integers(shape)}, numbers)
        return index

    def _integers(self, values: Sequence[int]) -> int:
        return int(self.extension.builder.CreateNumpyVector(np.array(values, "<i4")))


def _tensors_of(operation: Operation) -> list[int]:
    return [key.tensor for key in operation.reads + operation.results]
