"""Writes .pte files without ExecuTorch, and makes random programs that its runtime can run."""

import math
import random
import struct
from dataclasses import dataclass, field

import flatbuffers

SEGMENT_ALIGNMENT = 128
_CODES = {"B": "Uint8", "i": "Int32", "I": "Uint32", "q": "Int64", "Q": "Uint64"}


def encode(builder, item):
    """A dict is a table by slot, a list is a vector of tables, and a tuple is a type's code with a number or a list."""
    if isinstance(item, str):
        return builder.CreateString(item)
    if isinstance(item, bytes):
        builder.Prep(16, len(item))
        return builder.CreateByteVector(item)
    if isinstance(item, dict):
        numbers = {slot: one for slot, one in item.items() if isinstance(one, tuple) and isinstance(one[1], int)}
        children = {slot: encode(builder, one) for slot, one in item.items() if slot not in numbers}
        builder.StartObject(max(item, default=0) + 1)
        for slot, (code, number) in numbers.items():
            getattr(builder, f"Prepend{_CODES[code]}Slot")(slot, number, 0)
        for slot, child in children.items():
            builder.PrependUOffsetTRelativeSlot(slot, child, 0)
        return builder.EndObject()
    code, items = item if isinstance(item, tuple) else ("", [encode(builder, one) for one in item])
    builder.StartVector(size := struct.calcsize(code or "I"), len(items), size)
    for one in reversed(items):
        getattr(builder, f"Prepend{_CODES.get(code, 'UOffsetTRelative')}")(one)
    return builder.EndVector()


@dataclass(eq=False)
class Tensor:
    """Of float32. Without an offset it gets the lowest that is free while it lives."""

    index: int
    shape: tuple
    offset: int | None = None
    base: "Tensor | None" = None
    is_dynamic: bool = False
    life: list = field(default_factory=list)  # the instructions that use it
    more_slots: dict = field(default_factory=dict)

    @property
    def bytes(self):
        return -(-4 * math.prod(self.shape) // 16) * 16

    def table(self):
        place = {0: ("I", 1), 1: ("I", (self.base or self).offset)}
        slots = {0: ("B", 6), 2: ("i", list(self.shape)), 3: ("B", list(range(len(self.shape)))), 6: place}
        return {0: ("B", 5), 1: slots | {8: ("B", int(self.is_dynamic))} | self.more_slots}


class Method:
    def __init__(self, name="forward"):
        self.name, self.values, self.instructions, self.operators, self.delegates = name, [], [], [], []
        self.inputs, self.outputs, self.padding = [], [], 0

    def tensor(self, *shape, **keys):
        self.values.append(Tensor(len(self.values), shape, **keys))
        return self.values[-1]

    def state(self, *shape, **keys):
        return self.tensor(*shape, life=[-1, math.inf], **keys)

    def input(self, *shape, **keys):
        self.inputs.append(self.tensor(*shape, life=[-1], **keys))
        return self.inputs[-1]

    def view(self, base, *shape):
        return self.tensor(*shape, base=base.base or base)

    def output(self, *tensors):
        self.outputs += tensors
        for tensor in tensors:
            (tensor.base or tensor).life.append(math.inf)

    def index_of(self, value):
        if isinstance(value, Tensor):
            (value.base or value).life.append(len(self.instructions))
            return value.index
        if isinstance(value, list):
            items, of_tensors = list(map(self.index_of, value)), isinstance(value[0], Tensor)
            kind, table = (10, {0: ("i", items)}) if of_tensors else (7, {0: ("q", items)})
        elif isinstance(value, bool):
            kind, table = 3, {0: ("B", int(value))}
        else:
            kind, table = (1, {}) if value is None else (2, {0: ("q", value)})
        self.values.append({0: ("B", kind), 1: table})
        return len(self.values) - 1

    def add(self, kind, first, arguments, more_slots=None):
        table = {0: ("i", first), 1: ("i", list(map(self.index_of, arguments)))} | (more_slots or {})
        self.instructions.append({0: ("B", kind), 1: table})

    def kernel(self, op, *arguments):
        name, _, overload = (op if "::" in op else f"aten::{op}").partition(".")
        self.operators.append({0: name, 1: overload})
        self.add(1, len(self.operators) - 1, arguments)

    def call(self, op, *arguments, shape=None, **keys):
        """A kernel with one result, which has the shape of its first argument unless another is given."""
        result = self.tensor(*(shape or arguments[0].shape), **keys)
        self.kernel(op, *arguments, result, result)
        return result

    def jump_unless(self, condition, destination):
        self.instructions.append({0: ("B", 4), 1: {0: ("i", self.index_of(condition)), 1: ("i", destination)}})

    def move(self, source, target):
        self.instructions.append({0: ("B", 3), 1: {0: ("i", self.index_of(source)), 1: ("i", self.index_of(target))}})

    def delegate(self, backend, *arguments, scratch=()):
        """`scratch` has the offset and the size of each."""
        self.delegates.append({0: backend, 1: {}, 2: []})
        tables = [{0: {0: ("I", 1), 1: ("I", offset)}, 1: ("Q", size)} for offset, size in scratch]
        self.add(2, len(self.delegates) - 1, arguments, {2: tables} if tables else None)

    def table(self):
        tensors = [value for value in self.values if isinstance(value, Tensor) and not value.base]
        for tensor in sorted((one for one in tensors if one.offset is None), key=lambda one: -one.bytes):
            first, last, offset = min(tensor.life), max(tensor.life), 0
            live = (
                one for one in tensors if one.offset is not None and min(one.life) <= last and first <= max(one.life)
            )
            for other in sorted(live, key=lambda one: one.offset):
                offset = max(offset, other.offset + other.bytes) if other.offset < offset + tensor.bytes else offset
            tensor.offset = offset
        return {
            0: self.name,
            1: {0: "", 1: ""},
            2: [value.table() if isinstance(value, Tensor) else value for value in self.values],
            3: ("i", [tensor.index for tensor in self.inputs]),
            4: ("i", [tensor.index for tensor in self.outputs]),
            5: [{0: ("i", []), 1: ("i", []), 2: self.instructions}],
            6: self.operators,
            7: self.delegates,
            8: ("q", [0, max(one.offset + one.bytes for one in tensors) + self.padding]),
        }


def program(*methods, segment=b"", inline=b"blob", more_slots=None):
    """`segment` follows the FlatBuffer, and `inline` is the data of every delegate."""
    builder = flatbuffers.Builder()
    root = {1: [method.table() for method in methods], 3: [{0: inline}], 4: [{1: ("Q", len(segment))}]}
    builder.Finish(encode(builder, root | {5: {1: ("Q", [0])}} | (more_slots or {})), b"ET12")
    flat = bytes(builder.Output())
    if not segment:
        return flat
    size = len(flat) + 32
    start = -(-size // SEGMENT_ALIGNMENT) * SEGMENT_ALIGNMENT
    root_offset = struct.unpack_from("<I", flat)[0] + 32
    header = struct.pack("<I4s4sI3Q", root_offset, b"ET12", b"eh00", 32, size, start, len(segment))
    return (header + flat[8:]).ljust(start, b"\0") + segment


def random_method(seed):
    """Kernels in place, copies of parts, views and state, on tensors with rows of four elements."""
    rng, method = random.Random(seed), Method()
    states = [method.state(rng.choice([2, 4]), 4) for _ in range(rng.randrange(3))]
    pool, updates = [*states, *(method.input(rng.choice([2, 4]), 4) for _ in range(2))], {}
    for _ in range(rng.randrange(4, 25)):
        x = rng.choice(pool[-4:] if rng.random() < 0.7 else pool)
        pool += (made := _random_step(rng, method, x, pool))
        if x in states and made[0].shape == x.shape and not made[0].base:
            updates[x] = made[0]
    for state, value in updates.items():
        method.kernel("copy_", state, value, False, state)
    method.output(*(method.call("sin.out", x) if (x.base or x) in states else x for x in rng.sample(pool[-4:], 2)))
    for tensor in method.inputs:
        tensor.life.append(0)
    return method


def _random_step(rng, method, x, pool):
    rows, start = x.shape[0], rng.randrange(x.shape[0])
    match rng.choice(["unary", "binary", "binary", "cat", "slice", "split", "select", "view", "clone", "flip"]):
        case "binary":
            y = rng.choice([one for one in pool if one.shape[0] in (rows, 1)])
            return [method.call("add.out", *rng.sample([x, y], 2), 1, shape=x.shape)]
        case "cat" if rows < 20:
            parts = rng.sample([x, *rng.choices(pool[-5:], k=(count := rng.randint(1, 2)))], count + 1)
            return [method.call("cat.out", parts, 0, shape=(sum(part.shape[0] for part in parts), 4))]
        case "slice":
            stop = rng.randint(start + 1, rows)
            first = rng.choice([start, start - rows])
            return [method.call("slice_copy.Tensor_out", x, 0, first, stop, 1, shape=(stop - start, 4))]
        case "split" if start:
            parts = [method.tensor(start, 4), method.tensor(rows - start, 4)]
            method.kernel("split_with_sizes_copy.out", x, [start, rows - start], 0, parts, parts)
            return parts
        case "select":
            return [method.view(method.call("select_copy.int_out", x, 0, start, shape=(4,)), 1, 4)]
        case "view":
            return [method.view(method.call("cos.out", method.view(x, 4, rows)), rows, 4), method.view(x, rows, 4)]
        case "clone":
            return [method.call("alias_copy.out", x)]
        case "flip":
            return [method.call("flip.out", x, [0, 1])]
    return [method.call("_softmax.out", x, 1, False) if rng.random() < 0.3 else method.call("sin.out", x)]
