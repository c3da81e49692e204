"""A .pte file as plain data. Weights are never read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memplan.formats.flat import FlatTable


class Place(NamedTuple):
    """The bytes that the file gives a tensor. A view has the same place as its base."""

    memory_id: int
    offset: int
    bytes: int

    @property
    def end(self) -> int:
        return self.offset + self.bytes

    def overlaps(self, other: "Place") -> bool:
        return self.memory_id == other.memory_id and max(self.offset, other.offset) < min(self.end, other.end)


@dataclass(frozen=True, slots=True, kw_only=True)
class Tensor:
    shape: tuple[int, ...]  # the upper bounds, unless it is static
    dtype: str
    bytes: int
    dim_order: tuple[int, ...]  # its axes as they lie in memory, from the outermost
    is_static: bool = True
    is_unbounded: bool = False
    place: Place | None = None
    name: str | None = None
    data: int | str | None = None  # what the runtime loads it with: a number in this file, or a key in a .ptd file
    allocation: int | None = None  # where in the file the pointer to its place is


class ValueList(NamedTuple):
    items: tuple[int, ...]  # indices of values


Value = Tensor | ValueList | int | float | None  # `float` also stands for the kinds that no rule looks at

KERNEL, DELEGATE, MOVE, JUMP, FREE = "kernel", "delegate", "move", "jump", "free"


@dataclass(frozen=True, slots=True, kw_only=True)
class Instruction:
    kind: str
    op: str  # a kernel's name without "aten::", a delegate's backend, or else the kind
    arguments: tuple[int, ...]  # indices of values. A kernel's last is what it returns; a move's are from and to
    written: tuple[int, ...] | None = None  # by a delegate, among its arguments, if that is known
    scratch: tuple[int, ...] = ()  # of a delegate
    destination: int = 0  # of a jump


@dataclass(frozen=True, kw_only=True)
class Method:
    name: str
    values: Sequence[Value]  # the delegates' scratch follows the file's own
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    instructions: Sequence[Instruction]
    buffer_sizes: tuple[int, ...]  # by memory id; the first is not used
    table: FlatTable
    chain: FlatTable

    def flattened(self, indices: Sequence[int]) -> Iterator[int]:
        """With each list replaced by its items."""
        for index in indices:
            yield from value.items if isinstance(value := self.values[index], ValueList) else (index,)

    def tensors(self, indices: Sequence[int] | None = None) -> dict[int, Tensor]:
        chosen = range(len(self.values)) if indices is None else self.flattened(indices)
        return {index: value for index in chosen if isinstance(value := self.values[index], Tensor)}


class Program(NamedTuple):
    methods: Sequence[Method]
    size: int  # of the FlatBuffer, which starts the file
    segments_start: int  # 0 if none follow it
    has_header: bool
