"""What a .tflite file says about memory, as plain data with every index checked."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple, TypeVar

from memplan.formats.flat import FlatFile, FlatTable
from memplan.formats.tflite.kernels import builtin_names
from memplan.formats.tflite.shapes import RESIZING, KernelCall, Shape, ShapeMismatch, result_shape
from memplan.model.dtypes import tensor_bytes
from memplan.util.errors import InputError, located, quoted
from memplan.util.limits import MAX_INLINED_STEPS, MAX_NESTING

Item = TypeVar("Item")

PLAN_ENTRY = "OfflineMemoryAllocation"
TARGET_ENTRY = "memplan_target"
UNPLANNED = -1
ALIGNMENT = 16

_TYPE_NAMES = (
    "float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant "
    "uint32 uint16 int4 bfloat16"
)
_TYPES = dict(enumerate(_TYPE_NAMES.split()))
_HELD_AS = {"int4": "int8", "resource": "int32", "string": None, "variant": None}  # in the arena
_INTEGER_CODES = {"int32": "i", "int64": "q"}
_MOST_VALUES = 16  # enough for any list of axes or paddings
_CUSTOM = 32
_SUBGRAPHS_CALLED = {"IF": 2, "WHILE": 2, "CALL_ONCE": 1}


class Root(IntEnum):
    VERSION = 0
    OPERATOR_CODES = 1
    SUBGRAPHS = 2
    BUFFERS = 4
    METADATA = 6


class Key(NamedTuple):
    subgraph: int
    tensor: int

    @property
    def id(self) -> str:
        """Names may be missing or repeat, so a register is known by its tensor's position."""
        return f"s{self.subgraph}.t{self.tensor}" if self.subgraph else f"t{self.tensor}"


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    shape: Shape  # once the kernels have resized their results
    stored_shape: Shape
    type: str
    buffer: int
    constant_bytes: int
    is_variable: bool
    is_resizable: bool
    is_outside: bool  # its data lies after the FlatBuffer, where the runtime does not look
    values: tuple[int, ...] | None  # of a short integer constant

    @property
    def has_shape(self) -> bool:
        return min(self.shape, default=0) >= 0

    @property
    def is_resized(self) -> bool:
        """Whether its kernel changes the number of its elements."""
        return math.prod(self.shape) != math.prod(self.stored_shape)

    @property
    def dtype(self) -> str | None:
        """Of an element in the arena, if that has a fixed size."""
        return _HELD_AS.get(self.type, self.type) if self.type in _TYPES.values() else None

    @property
    def bytes(self) -> int | None:
        if self.dtype is None or not self.has_shape:
            return None
        return tensor_bytes(self.shape, self.dtype)


@dataclass(frozen=True, slots=True)
class Operation:
    op: str
    subgraph: int
    position: int
    operands: tuple[Key | None, ...]  # None where one is omitted
    results: tuple[Key, ...]
    calls: tuple[int, ...]  # subgraphs: then and else, cond and body, or init
    table: FlatTable = field(compare=False, repr=False)

    @property
    def id(self) -> str:
        return f"s{self.subgraph}.{self.op}#{self.position}" if self.subgraph else f"{self.op}#{self.position}"

    @property
    def reads(self) -> tuple[Key, ...]:
        return tuple(key for key in self.operands if key is not None)


@dataclass(frozen=True, slots=True)
class Subgraph:
    name: str
    inputs: tuple[Key, ...]
    outputs: tuple[Key, ...]
    operations: tuple[Operation, ...]


@dataclass(frozen=True)
class Model:
    root: FlatTable
    tensors: dict[Key, Tensor]  # in the order of the plan's offsets
    subgraphs: tuple[Subgraph, ...]
    metadata: dict[str, int]  # the buffer of each entry; of two with one name, the later

    @property
    def operations(self) -> list[Operation]:
        """Of every subgraph, since the runtime prepares them all, whether they are called or not."""
        return [operation for subgraph in self.subgraphs for operation in subgraph.operations]

    def label(self, key: Key) -> str:
        """A tensor in a message: its name, or else its number, as a model viewer shows it."""
        if name := self.tensors[key].name:
            return quoted(name)
        return f"number {key.tensor}{f' of subgraph {key.subgraph}' * (key.subgraph > 0)}"

    def reached(self) -> set[int]:
        """The subgraphs that an invoke can reach."""
        return {0, *(called for operation in self.walk() for called in operation.calls)}

    def walk(self, subgraph: int = 0) -> Iterator[Operation]:
        """Every operation that an invoke can reach, once for each call of its subgraph."""
        for operation in self.subgraphs[subgraph].operations:
            yield operation
            for called in operation.calls:
                yield from self.walk(called)


def parse_model(data: bytes) -> Model:
    root = FlatFile(data).root()
    buffers = [_buffer(table) for table in root.children(Root.BUFFERS)]
    ops = [_op_name(table) for table in root.children(Root.OPERATOR_CODES)]
    tensors: dict[Key, Tensor] = {}
    subgraphs = []
    for index, table in enumerate(root.children(Root.SUBGRAPHS)):
        with located(f"subgraph {index}"):
            own = {Key(index, n): _tensor(entry, n, buffers) for n, entry in enumerate(table.children(0))}
            tensors |= own
            subgraphs.append(_subgraph(table, index, list(own), ops))
    if not subgraphs:
        raise InputError("the model has no subgraph")
    _count_steps(subgraphs, (0,), {})
    metadata = {entry.text(0): entry.number(1, "I") for entry in root.children(Root.METADATA)}
    for subgraph in subgraphs:
        _resize_results(subgraph, tensors)
    return Model(root, tensors, tuple(subgraphs), metadata)


def call_of(tensors: Mapping[Key, Tensor], operation: Operation) -> KernelCall:
    """For an operation that has a result."""
    operands = [tensors[key] for key in operation.reads]
    shapes, values = [tensor.shape for tensor in operands], operands[1].values if len(operands) > 1 else None
    return KernelCall(
        operation.op, shapes, values, operation.table.child(4), tensors[operation.results[0]].stored_shape
    )


def _resize_results(subgraph: Subgraph, tensors: dict[Key, Tensor]) -> None:
    """Do what the kernels do before the runtime plans. Where one would fail, the stored shape stays."""
    for operation in subgraph.operations:
        if operation.op in RESIZING and operation.results and all(tensors[key].has_shape for key in operation.reads):
            call, key = call_of(tensors, operation), operation.results[0]
            if operation.op != "RESHAPE" or call.stored.count(-1) < 2:
                with suppress(ShapeMismatch):
                    tensors[key] = replace(tensors[key], shape=result_shape(call))


def plan_entry(model: Model) -> range | None:
    """Where the bytes of the file's own plan lie."""
    if PLAN_ENTRY not in model.metadata:
        return None
    with located(PLAN_ENTRY):
        return _item(model.root.children(Root.BUFFERS), model.metadata[PLAN_ENTRY], "buffer").vector(0)


def recorded_target(model: Model) -> str | None:
    """The target that the model's offsets were planned for."""
    buffers, index = model.root.children(Root.BUFFERS), model.metadata.get(TARGET_ENTRY)
    if index is None or index >= len(buffers) or PLAN_ENTRY not in model.metadata:
        return None
    place = buffers[index].vector(0)
    return model.root.file.data[place.start : place.stop].decode(errors="replace")


def stored_offsets(model: Model) -> dict[Key, int]:
    """Those that the file fixes."""
    if (entry := plan_entry(model)) is None:
        return {}
    words = model.root.file.numbers(entry.start, "i", len(entry) // 4)
    count = len(model.tensors)
    if len(words) < 3 + count or words[2] != count:
        raise InputError(f"{PLAN_ENTRY} does not hold one offset for each of the {count:,} tensors")
    offsets = {key: offset for key, offset in zip(model.tensors, words[3:], strict=False) if offset != UNPLANNED}
    for key, offset in offsets.items():
        if offset < 0:
            raise InputError(f"{PLAN_ENTRY} gives the tensor {model.label(key)} the negative offset {offset}")
    return offsets


def _item(items: Sequence[Item], index: int, noun: str) -> Item:
    if not 0 <= index < len(items):
        raise InputError(f"it refers to {noun} {index}, and there are {len(items):,}")
    return items[index]


class _Buffer(NamedTuple):
    data: range  # where its bytes lie
    is_outside: bool = False


def _buffer(table: FlatTable) -> _Buffer:
    offset, size = table.number(1, "Q"), table.number(2, "Q")
    if (data := table.vector(0)) or offset <= 1:
        return _Buffer(data)
    table.file.require(offset, size)
    return _Buffer(range(offset, offset + size), is_outside=size > 0)


def _op_name(table: FlatTable) -> str:
    code = max(table.number(0, "b"), table.number(3, "i"))
    if code != _CUSTOM:
        return builtin_names().get(code, f"BUILTIN_{code}")
    name = table.text(1)
    # A custom kernel must not inherit what is known of a builtin one.
    return f"CUSTOM_{name}" if not name or name in builtin_names().values() else name


def _tensor(table: FlatTable, position: int, buffers: Sequence[_Buffer]) -> Tensor:
    with located(f"tensor {position}"):
        code, buffer, is_variable = table.number(1, "b"), table.number(2, "I"), bool(table.number(5, "B"))
        stored = _item(buffers, buffer, "buffer") if buffer or buffers else _Buffer(range(0))
        shape, type_name = table.ints(0), _TYPES.get(code, f"number {code}")
        return Tensor(
            name=table.text(3),
            shape=shape,
            stored_shape=shape,
            type=type_name,
            buffer=buffer,
            constant_bytes=0 if is_variable else len(stored.data),
            is_variable=is_variable,
            is_resizable=-1 in table.ints(7),
            is_outside=stored.is_outside and not is_variable,
            values=None if is_variable else _values(table.file, stored.data, shape, type_name),
        )


def _values(file: FlatFile, data: range, shape: Shape, type_name: str) -> tuple[int, ...] | None:
    if type_name not in _INTEGER_CODES or len(shape) > 2 or not 0 < (count := math.prod(shape)) <= _MOST_VALUES:
        return None
    is_whole = len(data) == tensor_bytes((count,), type_name)
    return file.numbers(data.start, _INTEGER_CODES[type_name], count) if is_whole else None


def _subgraph(table: FlatTable, index: int, keys: Sequence[Key], ops: Sequence[str]) -> Subgraph:
    operations = []
    for position, entry in enumerate(table.children(3)):
        with located(f"operator {position}"):
            op = _item(ops, entry.number(0, "I"), "operator code")
            operands = tuple(None if n == -1 else _item(keys, n, "tensor") for n in entry.ints(1))
            results = tuple(_item(keys, n, "tensor") for n in entry.ints(2))
            operations.append(Operation(op, index, position, operands, results, _calls(entry, op), entry))
    inputs, outputs = (tuple(_item(keys, n, "tensor") for n in table.ints(slot)) for slot in (1, 2))
    return Subgraph(table.text(4), inputs, outputs, tuple(operations))


def _calls(entry: FlatTable, op: str) -> tuple[int, ...]:
    if op not in _SUBGRAPHS_CALLED:
        return ()
    if (options := entry.child(4)) is None:
        raise InputError(f"{op} does not say which subgraphs it calls")
    return tuple(options.number(slot, "i") for slot in range(_SUBGRAPHS_CALLED[op]))


def _count_steps(subgraphs: Sequence[Subgraph], stack: tuple[int, ...], known: dict[tuple[int, int], int]) -> int:
    """Refuses calls that a walk could not finish."""
    if (place := (stack[-1], len(stack))) in known:
        return known[place]
    subgraph = subgraphs[stack[-1]]
    steps = len(subgraph.inputs) + len(subgraph.outputs)
    for operation in subgraph.operations:
        steps += 1 + len(operation.operands) + len(operation.results)
        for called in operation.calls:
            with located(operation.id):
                _item(subgraphs, called, "subgraph")
                if called in stack:
                    raise InputError(f"subgraph {called} calls itself, so its tensors cannot have fixed offsets")
                if len(stack) > MAX_NESTING:
                    raise InputError(f"subgraphs are nested more than {MAX_NESTING} deep")
            steps += _count_steps(subgraphs, (*stack, called), known)
    if steps > MAX_INLINED_STEPS:
        raise InputError(f"with its subgraphs inlined, the model has over {MAX_INLINED_STEPS:,} operators and operands")
    known[place] = steps
    return steps
