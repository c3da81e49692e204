"""A Paddle program, whichever of the two formats it came from. Operators have their PIR names and positions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

OPEN = -1  # a dimension that the file does not give

Shape = tuple[int, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class PaddleValue:
    id: str
    shape: Shape | None = None  # None where the type has none, as for a tensor array
    dtype: str | None = None
    type: str = "dense"
    persistable: bool = False
    weight: bool = False
    stop_gradient: bool | None = None


Slot = tuple[PaddleValue, ...]  # one operand or result: empty if it is omitted, longer for a vector


class PaddleBlock(NamedTuple):
    ops: Sequence["Op"]
    args: Slot = ()
    yields: Slot = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Op:
    name: str
    place: str  # where it stands in the file, for messages
    label: str  # its name in the file
    operands: Sequence[Slot] = ()
    results: Sequence[Slot] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)  # one that variables give is their Slot
    role: str | None = None
    layer: str | None = None
    blocks: Sequence[PaddleBlock] = ()
    understood: bool = True  # false if its operands could not be put in their PIR positions
    attribute_operands: int = 0  # so many operands, the last ones, only give attributes their values


class PaddleProgram(NamedTuple):
    main: PaddleBlock
    inputs: Sequence[PaddleValue]
    given: Sequence[PaddleValue]  # weights and state
    notes: Sequence[str] = ()


def flatten_values(slots: Sequence[Slot]) -> list[PaddleValue]:
    return [value for slot in slots for value in slot]


def is_open(shape: Shape) -> bool:
    """Paddle at times computes with OPEN as if it were a size, so any negative extent is open."""
    return any(extent < 0 for extent in shape)


def agrees(saved: Shape, shape: Shape) -> bool:
    return len(saved) == len(shape) and all(one < 0 or one == other for one, other in zip(saved, shape, strict=True))


def all_ops(block: PaddleBlock) -> Iterator[Op]:
    for op in block.ops:
        yield op
        for inner in op.blocks:
            yield from all_ops(inner)


def layer_path(scope: object) -> str | None:
    return scope.strip("/") or None if isinstance(scope, str) else None
