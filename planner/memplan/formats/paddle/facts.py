"""What is known of an operator's operands: their shapes and, for small integer tensors, their elements."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from memplan.formats.paddle.program import Op, Shape

_MOST_ELEMENTS = 64
Numbers = tuple[float, ...]


class Unknown(Exception):
    """A shape or an element cannot be worked out. The message says why."""


# A rule that meets a missing attribute or a rank that it does not expect has no answer.
NO_ANSWER = (Unknown, LookupError, TypeError, ValueError, ArithmeticError, AttributeError)


@dataclass(frozen=True)
class Call:
    op: Op
    known_shapes: Mapping[str, Shape | None]
    known_numbers: Mapping[str, Numbers]

    def has(self, position: int) -> bool:
        return position < len(self.op.operands) and bool(self.op.operands[position])

    def shapes(self, position: int) -> list[Shape]:
        shapes = []
        for value in self.op.operands[position]:
            if (shape := self.known_shapes.get(value.id)) is None:
                raise Unknown(f"the shape of {value.id} is not known")
            shapes.append(shape)
        return shapes

    def shape(self, position: int = 0) -> Shape:
        (shape,) = self.shapes(position)
        return shape

    def attr(self, *names: str, default: Any = None) -> Any:
        """The first that is there: the two formats often name an attribute differently."""
        return next((self.op.attrs[name] for name in names if name in self.op.attrs), default)

    def numbers(self, position: int, *names: str) -> list[float]:
        """The operand's elements or, where it is omitted, the attribute's."""
        if not self.has(position):
            given = self.attr(*names)
            return list(given) if isinstance(given, list) else [float(given)]
        for value in self.op.operands[position]:
            if value.id not in self.known_numbers:
                raise Unknown(f"it depends on the data in {value.id}")
        return [number for value in self.op.operands[position] for number in self.known_numbers[value.id]]

    def ints(self, position: int, *names: str) -> list[int]:
        return [int(number) for number in self.numbers(position, *names)]


def result_numbers(call: Call, shape: Shape, dtype: str) -> Numbers | None:
    """The elements of the first result, if it is a scalar or a short list that shapes may be computed from."""
    rule = _NUMBERS.get(call.op.name)
    if rule is None or not call.op.understood or len(shape) > 1 or math.prod(shape) > _MOST_ELEMENTS:
        return None
    is_integer = dtype in ("int32", "int64")
    if not is_integer and call.op.name != "full":  # arithmetic on floats would have to round as Paddle's does
        return None
    try:
        numbers = tuple(map(int if is_integer else float, rule(call)))
    except NO_ANSWER:
        return None
    if call.op.name == "full" and len(numbers) == 1:
        numbers *= math.prod(shape)
    fits = all(abs(number) <= (2**31 - 1 if dtype == "int32" else 2**63) for number in numbers)
    return numbers if fits and len(numbers) == math.prod(shape) else None


def _pairwise(combine: Callable[[float, float], float], call: Call) -> list[float]:
    x, y = call.numbers(0), call.numbers(1)
    count = max(len(x), len(y))
    return [combine(x[i % len(x)], y[i % len(y)]) for i in range(count)]


def _quotient(x: float, y: float) -> float:
    if x < 0 or y <= 0:
        raise Unknown("Paddle's versions round a negative quotient differently")
    return x // y


def _scale(call: Call) -> list[float]:
    (factor,), bias = call.numbers(1, "scale"), call.attr("bias")
    if factor % 1 or bias % 1:
        raise Unknown("an integer is scaled by a fraction")
    if call.attr("bias_after_scale", default=True):
        return [x * factor + bias for x in call.numbers(0)]
    return [(x + bias) * factor for x in call.numbers(0)]


def _slice(call: Call) -> list[float]:
    (start,), (end,) = call.ints(1, "starts"), call.ints(2, "ends")
    return call.numbers(0)[start:end]


def _first_operand(call: Call) -> list[float]:
    return call.numbers(0)


_NUMBERS: dict[str, Callable[[Call], Sequence[float]]] = {
    "full": lambda call: call.numbers(1, "str_value", "value"),
    "full_int_array": lambda call: call.attr("value"),
    "shape": Call.shape,
    "shape64": Call.shape,
    "numel": lambda call: [math.prod(call.shape())],
    "slice": _slice,
    "scale": _scale,
    "add": partial(_pairwise, operator.add),
    "subtract": partial(_pairwise, operator.sub),
    "multiply": partial(_pairwise, operator.mul),
    "floor_divide": partial(_pairwise, _quotient),
    **dict.fromkeys(("assign", "cast", "concat", "stack", "reshape", "squeeze", "unsqueeze"), _first_operand),
}
