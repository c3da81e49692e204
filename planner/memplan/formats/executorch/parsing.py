"""From the bytes of a .pte file to a program. The numbers of slots and kinds are those of ExecuTorch's program.fbs."""

from collections.abc import Sequence
from enum import IntEnum

from memplan.formats.executorch import xnnpack
from memplan.formats.executorch.program import (
    DELEGATE,
    FREE,
    JUMP,
    KERNEL,
    MOVE,
    Instruction,
    Method,
    Place,
    Program,
    Tensor,
    Value,
    ValueList,
)
from memplan.formats.flat import FlatFile, FlatTable
from memplan.model.dtypes import tensor_bytes
from memplan.util.errors import InputError, located, quoted
from memplan.util.large_files import Content
from memplan.util.units import MAX_BYTES

IDENTIFIER, HEADER_MAGIC = b"ET12", b"eh00"
HEADER_SIZES = 16  # where the header has the size of the FlatBuffer, and then the start of the segments

Root = IntEnum("Root", "VERSION METHODS CONSTANTS DELEGATE_DATA SEGMENTS CONSTANT_SEGMENT MUTABLE NAMED", start=0)
MethodSlot = IntEnum(
    "MethodSlot", "NAME CONTAINERS VALUES INPUTS OUTPUTS CHAINS OPERATORS DELEGATES BUFFER_SIZES DEVICES", start=0
)
ChainSlot = IntEnum("ChainSlot", "INPUTS OUTPUTS INSTRUCTIONS STACK_TRACES", start=0)
TensorSlot = IntEnum(
    "TensorSlot", "TYPE STORAGE_OFFSET SIZES DIM_ORDER REQUIRES_GRAD DATA ALLOCATION LAYOUT DYNAMISM EXTRA", start=0
)
ValueKind = IntEnum("ValueKind", "NULL INT BOOL DOUBLE TENSOR STRING INTS DOUBLES BOOLS TENSORS OPTIONAL_TENSORS")
CallKind = IntEnum("CallKind", "KERNEL DELEGATE MOVE JUMP FREE")

_DTYPES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])),
    **dict(enumerate(["complex32", "complex64", "complex128", "bool"], 8)),
    **dict(enumerate(["int8", "uint8", "int32", "bfloat16", "uint8", "uint8"], 12)),  # quantised ones as they are kept
    **dict(enumerate(["uint16", "float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"], 22)),
    **dict(enumerate(["uint16", "uint32", "uint64"], 27)),
}
_STATIC, _UNBOUNDED = 0, 2


def parse_program(content: Content) -> Program:
    file = FlatFile(content)
    if (identifier := content[4:8]) != IDENTIFIER:
        raise _unknown(f"the identifier {quoted(identifier.decode(errors='replace'))}")
    size, segments_start, has_header = _read_header(file)
    root = _known(file.root(), len(Root), "the program")
    if version := root.number(Root.VERSION, "I"):
        raise _unknown(f"the schema version {version}")
    inline = [table.vector(0) for table in root.children(Root.DELEGATE_DATA)]
    segments = [_segment(table, segments_start) for table in root.children(Root.SEGMENTS)]
    methods: dict[str, Method] = {}
    for table in root.children(Root.METHODS):
        if (name := table.text(MethodSlot.NAME)) in methods:
            raise InputError(f"the program is damaged: two methods are named {quoted(name)}")
        with located(f"method {quoted(name)}"):
            methods[name] = _method(name, table, (inline, segments))
    return Program(list(methods.values()), size, segments_start, has_header)


def _unknown(what: str) -> InputError:
    return InputError(
        f"it has {what}, which memplan does not know. The file is damaged, or from a newer ExecuTorch than 1.6"
    )


def _known(table: FlatTable, slots: int, subject: str) -> FlatTable:
    """A field that we do not know might refer to planned bytes, which we would then move from under it."""
    if any(table.fields[slots:]):
        raise _unknown(f"a new field in {subject}")
    return table


def _read_header(file: FlatFile) -> tuple[int, int, bool]:
    magic = file.content[8:12]
    if not (magic.startswith(b"eh") and magic[2:].isdigit()):
        return file.size, 0, False
    if magic != HEADER_MAGIC:
        raise _unknown(f"the header {quoted(magic.decode())}")
    if (length := file.numbers(12, "I")[0]) not in (24, 32):
        raise _unknown(f"a header of {length:,} bytes")
    size, segments_start, *segments_size = file.numbers(HEADER_SIZES, "Q", (length - 8) // 8)
    file.require(0, size)
    file.require(segments_start, sum(segments_size))
    if 0 < segments_start < size or size < 8 + length:
        raise InputError(f"the header is damaged: it has a program of {size:,} B, and segments from {segments_start:,}")
    return size, segments_start, True


def _segment(table: FlatTable, segments_start: int) -> range:
    start, size = segments_start + table.number(0, "Q"), table.number(1, "Q")
    if size and not segments_start:
        raise InputError("the program is damaged: it has segments, but no header that says where they start")
    table.file.require(start if size else 0, size)
    return range(start, start + size)


def _index(index: int, count: int, noun: str) -> int:
    if not 0 <= index < count:
        raise InputError(f"the program is damaged: it refers to {noun} {index:,}, and has {count:,}")
    return index


def _indices(indices: Sequence[int], count: int) -> tuple[int, ...]:
    return tuple(_index(index, count, "value") for index in indices)


def _required(table: FlatTable | None, what: str) -> FlatTable:
    if table is None:
        raise InputError(f"the program is damaged: {what} is missing")
    return table


def _longs(table: FlatTable, slot: int) -> tuple[int, ...]:
    items = table.vector(slot, 8)
    return table.file.numbers(items.start, "q", len(items))


def _method(name: str, table: FlatTable, blobs: Sequence[Sequence[range]]) -> Method:
    """`blobs` are where the data of delegates may lie: in the FlatBuffer, and in segments."""
    _known(table, len(MethodSlot), "the method")
    if len(chains := table.children(MethodSlot.CHAINS)) != 1:
        raise _unknown(f"{len(chains):,} chains of instructions")
    sizes = _longs(table, MethodSlot.BUFFER_SIZES)
    if not all(0 <= size <= MAX_BYTES for size in sizes[1:]):
        raise InputError(f"the program is damaged: its buffers have the sizes {quoted(list(sizes[1:]))}")
    reader = _MethodReader(table, len(sizes), blobs)
    calls = _known(chains[0], len(ChainSlot), "the chain").children(ChainSlot.INSTRUCTIONS)
    instructions = []
    for index, call in enumerate(calls):
        with located(f"instruction {index}"):
            instructions.append(reader.instruction(call, len(calls)))
    return Method(
        name=name,
        values=reader.values,
        inputs=_indices(table.ints(MethodSlot.INPUTS), reader.count),
        outputs=_indices(table.ints(MethodSlot.OUTPUTS), reader.count),
        instructions=instructions,
        buffer_sizes=sizes,
        table=table,
        chain=chains[0],
    )


class _MethodReader:
    def __init__(self, table: FlatTable, buffers: int, blobs: Sequence[Sequence[range]]) -> None:
        self.buffers, self.blobs = buffers, blobs
        self.operators = [_operator_name(operator) for operator in table.children(MethodSlot.OPERATORS)]
        self.delegates = table.children(MethodSlot.DELEGATES)
        entries = table.children(MethodSlot.VALUES)
        self.count = len(entries)
        self.values: list[Value] = []
        for index, entry in enumerate(entries):
            with located(f"value {index}"):
                self.values.append(self._value(entry))
        for value in self.values:
            if isinstance(value, ValueList) and any(isinstance(self.values[item], ValueList) for item in value.items):
                raise InputError("the program is damaged: a list of values holds another list")

    def _value(self, entry: FlatTable) -> Value:
        kind = entry.number(0, "B")
        if not ValueKind.NULL <= kind <= len(ValueKind):
            raise _unknown(f"a value of kind {kind}")
        if kind == ValueKind.NULL:
            return None
        table = _required(entry.child(1), "its content")
        match kind:
            case ValueKind.INT:
                return table.number(0, "q")
            case ValueKind.TENSOR:
                return self._tensor(_known(table, len(TensorSlot), "a tensor"))
            case ValueKind.INTS:
                return ValueList(_indices(_longs(table, 0), self.count))
            case ValueKind.TENSORS | ValueKind.OPTIONAL_TENSORS:
                return ValueList(_indices([item for item in table.ints(0) if item != -1], self.count))
        return 0.0

    def _tensor(self, table: FlatTable) -> Tensor:
        shape, order = table.ints(TensorSlot.SIZES), table.vector(TensorSlot.DIM_ORDER)
        dim_order = table.file.numbers(order.start, "B", len(order))
        if (code := table.number(TensorSlot.TYPE, "b")) not in _DTYPES:
            raise _unknown(f"the element type {code}")
        if (dynamism := table.number(TensorSlot.DYNAMISM, "B")) > _UNBOUNDED:
            raise _unknown(f"a dynamic shape of kind {dynamism}")
        if table.number(TensorSlot.STORAGE_OFFSET, "i"):
            raise _unknown("a storage offset")
        if min(shape, default=0) < 0 or sorted(dim_order) != list(range(len(shape))):
            raise InputError(
                f"the program is damaged: a tensor has the shape {quoted(shape)} and the dim order {quoted(dim_order)}"
            )
        size, extra = tensor_bytes(shape, _DTYPES[code]), table.child(TensorSlot.EXTRA)
        name = _known(extra, 5, "a tensor's extra information").text(1) if extra else ""
        return Tensor(
            shape=shape,
            dtype=_DTYPES[code],
            bytes=size,
            dim_order=dim_order,
            is_static=dynamism == _STATIC,
            is_unbounded=dynamism == _UNBOUNDED,
            place=self._place(table.child(TensorSlot.ALLOCATION), size),
            name=name or None,
            data=name if extra and extra.number(2, "B") else table.number(TensorSlot.DATA, "I") or None,
            allocation=table.place(TensorSlot.ALLOCATION),
        )

    def _place(self, table: FlatTable | None, size: int) -> Place | None:
        if table is None:
            return None
        memory_id, low, high = (_known(table, 3, "an allocation").number(slot, "I") for slot in range(3))
        if not 0 < memory_id < self.buffers:
            raise InputError(f"the program is damaged: it has no planned buffer {memory_id:,}")
        if (offset := high << 32 | low) + size > MAX_BYTES:
            raise InputError(f"the program is damaged: it has {size:,} B at the offset {offset:,}")
        return Place(memory_id, offset, size)

    def instruction(self, entry: FlatTable, instructions: int) -> Instruction:
        kind, call = entry.number(0, "B"), _required(entry.child(1), "its content")
        if not CallKind.KERNEL <= kind <= len(CallKind):
            raise _unknown(f"an instruction of kind {kind}")
        first = _known(call, 3 if kind == CallKind.DELEGATE else 2, "an instruction").number(0, "i")
        match kind:
            case CallKind.KERNEL:
                op = self.operators[_index(first, len(self.operators), "operator")]
                if not (arguments := _indices(call.ints(1), self.count)):
                    raise InputError(f"the program is damaged: {quoted(op)} has no arguments")
                return Instruction(kind=KERNEL, op=op, arguments=arguments)
            case CallKind.DELEGATE:
                return self._delegate_call(self.delegates[_index(first, len(self.delegates), "delegate")], call)
            case CallKind.MOVE:
                return Instruction(kind=MOVE, op=MOVE, arguments=_indices([first, call.number(1, "i")], self.count))
            case CallKind.JUMP:
                destination = _index(call.number(1, "i"), instructions + 1, "instruction")
                return Instruction(kind=JUMP, op=JUMP, arguments=_indices([first], self.count), destination=destination)
        return Instruction(kind=FREE, op=FREE, arguments=_indices([first], self.count))

    def _delegate_call(self, delegate: FlatTable, call: FlatTable) -> Instruction:
        backend, arguments, written = delegate.text(0), _indices(call.ints(1), self.count), None
        reference = _required(delegate.child(1), "the delegate's data")
        blobs = self.blobs[_index(reference.number(0, "B"), len(self.blobs), "kind of location")]
        blob = blobs[_index(reference.number(1, "I"), len(blobs), "delegate data")]
        if backend == xnnpack.BACKEND and (positions := xnnpack.output_positions(call.file, blob)) is not None:
            written = tuple(arguments[_index(position, len(arguments), "argument")] for position in positions)
        first = len(self.values)
        self.values += map(self._scratch, call.children(2))
        scratch = tuple(range(first, len(self.values)))
        return Instruction(kind=DELEGATE, op=backend, arguments=arguments, written=written, scratch=scratch)

    def _scratch(self, table: FlatTable) -> Tensor:
        size = _known(table, 2, "a delegate's scratch").number(1, "Q")
        place = self._place(_required(table.child(0), "the place of the delegate's scratch"), size)
        return Tensor(shape=(size,), dtype="uint8", bytes=size, dim_order=(0,), place=place, allocation=table.place(0))


def _operator_name(table: FlatTable) -> str:
    return ".".join(filter(None, [table.text(0).removeprefix("aten::"), table.text(1)]))
