"""Sizes whose symbols depend on data, and so may take any value in a range.

A size need not grow with its symbols, so bounds come from interval arithmetic on its formula.
"""

import ast
import heapq
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import count, product
from typing import Any, NamedTuple

from memplan.formats.torch.symbols import FUNCTIONS, evaluate, formula_of, operation, symbol_in, symbols_of
from memplan.util.errors import InputError
from memplan.util.units import MAX_BYTES

_MOST_SPLITS = 2000  # a search that stops here returns a bound that is safe, but perhaps never reached
_DIVISIONS = ("FloorDiv", "CleanDiv", "CeilDiv", "Rational", "IntTrueDiv", "FloatTrueDiv")
_POWERS = ("Pow", "PowByNatural", "FloatPow")


class _Undefined(Exception):
    """The formula divides by zero throughout the ranges, so the program fails there and needs no bytes."""


class Range(NamedTuple):
    """Both ends are included."""

    low: Any
    high: Any


Ranges = Mapping[str, Range]
ANY_VALUE = Range(-(2**512), 2**512)


def size_range(size: Any, ranges: Ranges) -> Range:
    """It holds every value that a size or a stride can take. Neither is ever negative."""
    if "as_int" in size:
        return Range(evaluate(size, {}), evaluate(size, {}))
    try:
        low, high = _range(formula_of(size), ranges)
        return Range(max(math.floor(low), 0), max(math.ceil(high), 0))
    except _Undefined:
        return Range(0, 0)
    except ArithmeticError:
        return Range(0, ANY_VALUE.high)


def _range(node: ast.expr, ranges: Ranges) -> Range:
    if name := symbol_in(node):
        return ranges[name]
    function, operands = operation(node)
    if not isinstance(function, str):
        return Range(function, function)
    result = _apply(function, [_range(operand, ranges) for operand in operands])
    if max(map(abs, result)) > sys.float_info.max:
        raise OverflowError("nested powers would take all the memory")
    return result


def _apply(function: str, operands: list[Range]) -> Range:
    if function in ("Add", "Mul", "Max", "Min"):
        return reduce(lambda one, other: _at_corners(function, [one, other]), operands)
    if function == "ModularIndexing":
        return _apply("Mod", [_apply("FloorDiv", operands[:2]), operands[2]])
    if function in ("Mod", "PythonMod"):
        return _remainder(*operands)
    if function in _DIVISIONS and operands[1].low <= 0 <= operands[1].high:
        return _divide_across_zero(function, *operands)
    if function == "OpaqueUnaryFn_sqrt":
        operands = [Range(max(operands[0].low, 0), max(operands[0].high, 0))]
    if function in _POWERS and operands[0].low < 0 and operands[1].low != operands[1].high:
        return ANY_VALUE
    if function in ("Abs", *_POWERS) and operands[0].low < 0 < operands[0].high:
        halves = (Range(operands[0].low, 0), Range(0, operands[0].high))
        return _enclosing_range([_at_corners(function, [half, *operands[1:]]) for half in halves])
    return _at_corners(function, operands)


def _at_corners(function: str, operands: Sequence[Range]) -> Range:
    """For a function that is monotonic in each operand over these ranges."""
    if len(operands) > 2:
        raise ValueError(f"{function} has too many operands")
    results = [FUNCTIONS[function](*corner) for corner in product(*operands)]
    return Range(min(results), max(results))


def _enclosing_range(parts: Sequence[Range]) -> Range:
    return Range(min(part.low for part in parts), max(part.high for part in parts))


def _divide_across_zero(function: str, dividend: Range, divisor: Range) -> Range:
    if divisor.low == divisor.high:
        raise _Undefined
    sides = [side for side in (Range(divisor.low, -1), Range(1, divisor.high)) if side.low <= side.high]
    if not all(isinstance(end, int) for end in divisor):
        return ANY_VALUE
    return _enclosing_range([_at_corners(function, [dividend, side]) for side in sides])


def _remainder(dividend: Range, modulus: Range) -> Range:
    if modulus.low == modulus.high > 0 and dividend.low // modulus.low == dividend.high // modulus.low:
        return Range(dividend.low % modulus.low, dividend.high % modulus.low)
    return Range(min(modulus.low + 1, 0), max(modulus.high - 1, 0))


def maximise(bound: Callable[[Ranges], int], ranges: Ranges) -> tuple[int, dict[str, int] | None]:
    """The largest value of a function, and the symbols' values there, or None if the search did not find them.

    `bound` is at least the function's value anywhere in the ranges that it is given, and exact on single values.
    """
    newest_first = count(0, -1)
    parts = [(-bound(ranges), next(newest_first), dict(ranges))]
    for _ in range(_MOST_SPLITS):
        negated, _order, part = heapq.heappop(parts)
        for end in (1, 0):
            corner = {name: Range(ends[end], ends[end]) for name, ends in part.items()}
            if bound(corner) >= -negated:
                return bound(corner), {name: ends.low for name, ends in corner.items()}
        widest = max(part, key=lambda name: part[name].high - part[name].low)
        low, high = part[widest]
        for half in (Range(low, (low + high) // 2), Range((low + high) // 2 + 1, high)):
            heapq.heappush(parts, (-bound(part | {widest: half}), next(newest_first), part | {widest: half}))
    return -parts[0][0], None


def largest_size(size: Any, ranges: Ranges) -> int:
    own = {symbol: ranges[symbol] for symbol in symbols_of(size)}
    return maximise(lambda part: int(size_range(size, part).high), own)[0]


def narrow(size: Any, symbol: str, extent: int, ranges: Ranges) -> Range:
    """The symbol's range, less the values at either end that make the size larger than `extent`."""

    def is_too_large(low: int, high: int) -> bool:
        return bool(size_range(size, {**ranges, symbol: Range(low, high)}).low > extent)

    low, high = ranges[symbol]
    for step in (1 << bit for bit in reversed(range((high - low).bit_length()))):
        if step <= high - low and is_too_large(high - step + 1, high):
            high -= step
        if step <= high - low and is_too_large(low, low + step - 1):
            low += step
    return Range(low, high)


def exported_range(constraint: Mapping[str, Any]) -> Range:
    low, high = constraint.get("min_val"), constraint.get("max_val")
    low = -MAX_BYTES if low is None else max(math.ceil(low), -MAX_BYTES)
    high = MAX_BYTES if high is None else min(math.floor(high), MAX_BYTES)
    if low > high:
        raise InputError(f"the range from {low} to {high} is empty")
    return Range(low, high)
