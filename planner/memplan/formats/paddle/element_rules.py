"""The elements of the scalars and short lists that programs compute shapes from."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from functools import partial

from memplan.formats.operators import for_each
from memplan.formats.paddle.calls import RULE_FAILURES, Numbers, PaddleCall
from memplan.formats.paddle.extents import NOT_MONOTONE, AtMost, Unknown, is_bounded
from memplan.formats.paddle.program import Shape

_MOST_ELEMENTS = 64
_LARGEST = {"int32": 2**31 - 1, "int64": 2**63, "float32": 2**63, "float64": 2**63}
_FILLS = ("full", "full_like", "full_with_tensor")


def result_numbers(call: PaddleCall, shape: Shape, dtype: str) -> Numbers | None:
    """Those of the first result, if they are known. A whole number is an int, whatever the tensor's type."""
    name, count = call.op.name, math.prod(shape)
    if name not in _RULES or dtype not in _LARGEST or not call.op.understood:
        return None
    if len(shape) > 1 or is_bounded(shape) or count > _MOST_ELEMENTS:
        return None
    try:
        numbers = tuple(_convert(number, dtype) for number in _RULES[name](call))
    except RULE_FAILURES:
        return None
    if name in _FILLS and len(numbers) == 1:
        numbers *= count
    return numbers if len(numbers) == count and all(abs(number) <= _LARGEST[dtype] for number in numbers) else None


def to_float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", float(number)))[0])  # struct.error is no rule failure


def _convert(number: float, dtype: str) -> float:
    rounded = to_float32(number) if dtype == "float32" else number
    if isinstance(number, AtMost):
        return number if rounded == number else AtMost(rounded)
    return int(rounded) if dtype.startswith("int") or not rounded % 1 else rounded


def _check_bounds(numbers: Sequence[float]) -> None:
    """A bounded number must stay a count: below 0, it would mean something else in a slice or a reshape."""
    if is_bounded(numbers) and any(number < 0 or not isinstance(number, int) for number in numbers):
        raise Unknown(NOT_MONOTONE)


def _pairwise(combine: Callable[[float, float], float], call: PaddleCall) -> list[float]:
    x, y = call.numbers(0), call.numbers(1)
    _check_bounds(x + y)
    return [combine(x[i % len(x)], y[i % len(y)]) for i in range(max(len(x), len(y)))]


def _exact(combine: Callable[[float, float], float], x: float, y: float) -> float:
    if is_bounded((x, y)):
        raise Unknown(NOT_MONOTONE)
    return combine(x, y)


def _extreme(choose: Callable[[float, float], float], x: float, y: float) -> float:
    return AtMost(choose(x, y)) if is_bounded((x, y)) else choose(x, y)


def _whole_division(divide: Callable[[float, float], float], x: float, y: float) -> float:
    if x < 0 or y <= 0 or not isinstance(x, int) or not isinstance(y, int):
        raise Unknown("Paddle's versions round such a quotient differently")
    return divide(x, y)


def _scale(call: PaddleCall) -> list[float]:
    x, dtype = call.numbers(0), call.op.operands[0][0].dtype or ""
    (factor,), bias = call.numbers(1, "scale"), call.attr("bias")
    if dtype.startswith("int") and (float(factor) % 1 or bias % 1):
        raise Unknown("an integer is scaled by a fraction")
    factor, bias = _convert(factor, dtype), _convert(bias, dtype)
    _check_bounds([*x, factor, bias])
    after = call.attr("bias_after_scale", default=True)
    first = [number * factor if after else number + bias for number in x]
    if bias and any(_convert(number, dtype) != number for number in first):
        raise Unknown("a kernel may round once or twice")
    return [number + bias if after else number * factor for number in first]


def _slice(call: PaddleCall) -> list[float]:
    (start,), (end,) = call.ints(1, "starts"), call.ints(2, "ends")
    (step,) = call.ints(3, "strides") if call.op.name == "strided_slice" else [1]
    if step < 0 or is_bounded((start, end, step)):
        raise Unknown("the elements that it takes are not known")
    return call.numbers(0)[start:end:step]


def _gather(call: PaddleCall) -> list[float]:
    if is_bounded(indices := call.ints(1)):
        raise Unknown("the elements that it takes are not known")
    return [call.numbers(0)[index] for index in indices]


def _full(call: PaddleCall) -> list[float]:
    return call.numbers(1, "str_value" if call.attr("str_value") else "value")


def _assigned(call: PaddleCall) -> list[float]:
    lists = (call.attr(name) for name in ("values", "int32_values", "int64_values", "fp32_values"))
    return next((values for values in lists if values), [])


def _rounded(rounding: Callable[[float], int], call: PaddleCall) -> list[float]:
    return [number if isinstance(number, int) else rounding(number) for number in call.numbers(0)]


def _first_operand(call: PaddleCall) -> list[float]:
    return call.numbers(0)


_RULES: dict[str, Callable[[PaddleCall], Sequence[float]]] = {
    **for_each("full_with_tensor assign cast concat stack reshape squeeze unsqueeze flatten", _first_operand),
    **for_each("full full_like", _full),
    **for_each("assign_value assign_value_", _assigned),
    **for_each("shape shape64", PaddleCall.shape),
    **for_each("slice strided_slice", _slice),
    "full_int_array": lambda call: call.attr("value"),
    "numel": lambda call: [math.prod(call.shape())],
    "gather": _gather,
    "scale": _scale,
    "floor": partial(_rounded, math.floor),
    "ceil": partial(_rounded, math.ceil),
    "add": partial(_pairwise, operator.add),
    "subtract": partial(_pairwise, partial(_exact, operator.sub)),
    "multiply": partial(_pairwise, operator.mul),
    "divide": partial(_pairwise, partial(_exact, operator.truediv)),
    "floor_divide": partial(_pairwise, partial(_whole_division, operator.floordiv)),
    "remainder": partial(_pairwise, partial(_whole_division, operator.mod)),
    "maximum": partial(_pairwise, partial(_extreme, max)),
    "minimum": partial(_pairwise, partial(_extreme, min)),
}
