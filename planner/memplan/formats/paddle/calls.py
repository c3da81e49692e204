"""What is known of an operator's operands: their shapes and, for small tensors, their elements."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from memplan.formats.paddle.extents import Unknown
from memplan.formats.paddle.program import Op, Shape, Slot

Numbers = tuple[float, ...]


class Pending(Exception):
    """The answer follows from a tensor whose shape the user has yet to give."""


# A rule that meets a missing attribute or a rank that it does not expect has no answer.
RULE_FAILURES = (Unknown, LookupError, TypeError, ValueError, ArithmeticError, AttributeError)


@dataclass(frozen=True)
class PaddleCall:
    op: Op
    known_shapes: Mapping[str, Shape | None]
    known_numbers: Mapping[str, Numbers]
    pending: Set[str]

    def has(self, position: int) -> bool:
        return position < len(self.op.operands) - self.op.attribute_operands and bool(self.op.operands[position])

    def shapes(self, position: int) -> list[Shape]:
        shapes = []
        for value in self.op.operands[position]:
            if value.id in self.pending:
                raise Pending
            if (shape := self.known_shapes.get(value.id)) is None:
                raise Unknown(f"the shape of {value.id} is not known")
            shapes.append(shape)
        return shapes

    def shape(self, position: int = 0) -> Shape:
        (shape,) = self.shapes(position)
        return shape

    def attr(self, *names: str, default: Any = None) -> Any:
        """The first that is there: the two formats often name an attribute differently."""
        given = next((self.op.attrs[name] for name in names if name in self.op.attrs), default)
        return self._elements(given) if given and isinstance(given, tuple) else given

    def numbers(self, position: int, *names: str) -> list[float]:
        """The operand's elements or, where it is omitted, the attribute's."""
        if self.has(position):
            return self._elements(self.op.operands[position])
        given = self.attr(*names)
        return list(given) if isinstance(given, list) else [given if isinstance(given, int) else float(given)]

    def ints(self, position: int, *names: str) -> list[int]:
        return [number if isinstance(number, int) else int(number) for number in self.numbers(position, *names)]

    def _elements(self, slot: Slot) -> list[float]:
        missing = [value.id for value in slot if value.id not in self.known_numbers]
        if data := [name for name in missing if name not in self.pending]:
            raise Unknown(f"it depends on the data in {data[0]}")
        if missing:
            raise Pending
        return [number for value in slot for number in self.known_numbers[value.id]]


Results = Sequence[Shape | list[Shape]]  # in order; a vector's shapes are a list
Rule = Callable[[PaddleCall], Results]
