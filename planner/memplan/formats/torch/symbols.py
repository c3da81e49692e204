"""Symbolic sizes. They are parsed into a tree of known arithmetic, and never run as code."""

import ast
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from memplan.formats import json_values as check
from memplan.formats.operators import for_each
from memplan.util.errors import InputError, quoted
from memplan.util.limits import MAX_EXPRESSION_LENGTH
from memplan.util.units import MAX_BYTES


class Unbound(Exception):
    """Its argument is a symbol that has no value."""


def _power(base: float, exponent: float) -> Any:
    if abs(exponent) > 64:
        raise OverflowError("the exponent is too large")
    return base**exponent


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Sub": operator.sub,
    "Neg": operator.neg,
    "Max": max,
    "Min": min,
    "Abs": abs,
    "CeilDiv": lambda x, y: -(-x // y),
    "ModularIndexing": lambda x, y, modulus: x // y % modulus,
    "OpaqueUnaryFn_sqrt": math.sqrt,
    "RoundToInt": round,
    **for_each("Integer Identity", operator.pos),
    **for_each("Float ToFloat", float),
    **for_each("FloorDiv CleanDiv", operator.floordiv),
    **for_each("Mod PythonMod", operator.mod),
    **for_each("Pow PowByNatural FloatPow", _power),
    **for_each("Rational IntTrueDiv FloatTrueDiv", operator.truediv),
    **for_each("floor FloorToInt", math.floor),
    **for_each("ceiling CeilToInt", math.ceil),
    **for_each("TruncToInt TruncToFloat", math.trunc),
}
# Older versions write 2*s0 for Mul(Integer(2), Symbol('s0')).
_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.FloorDiv: "FloorDiv", ast.Mod: "Mod", ast.Pow: "Pow"}


@lru_cache(maxsize=4096)
def _tree(text: str) -> ast.expr:
    if len(text) > MAX_EXPRESSION_LENGTH or "\\" in text:
        raise InputError(f"the size {quoted(text)} is not a short formula")
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise InputError(f"the size {quoted(text)} is not a formula") from None


def symbol_in(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]) | ast.Name(id=name):
            return name
    return None


def _symbols(node: ast.AST) -> Iterator[str]:
    if name := symbol_in(node):
        yield name
    else:
        for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
            yield from _symbols(child)


def operation(node: ast.expr) -> tuple[str | float, list[ast.expr]]:
    """A key of `FUNCTIONS` with its operands, or a number with none."""
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return number, []
        case ast.Call(func=ast.Name(id="Float"), args=[ast.Constant(value=str(digits))]):
            return float(digits), []
        case ast.Call(func=ast.Name(id=function), args=arguments) if function in FUNCTIONS:
            return function, arguments
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return "Neg", [operand]
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)], [left, right]
    raise ValueError("it uses something other than known arithmetic")


def _value(node: ast.expr, values: Mapping[str, int]) -> Any:
    if name := symbol_in(node):
        if name not in values:
            raise Unbound(name)
        return values[name]
    function, operands = operation(node)
    numbers = [_value(operand, values) for operand in operands]
    result = FUNCTIONS[function](*numbers) if isinstance(function, str) else function
    if abs(result) > MAX_BYTES:
        raise OverflowError("it is past the limit of 2^62")
    return result


def evaluate(size: Any, values: Mapping[str, int]) -> int:
    """A size, stride or offset as the archive has it. Its hint is only the example's value, and is never used."""
    if "as_int" in size:
        return check.integer(size["as_int"])
    text = check.text(size["as_expr"]["expr_str"])
    try:
        return check.integer(_value(_tree(text), values))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise InputError(f"the size {quoted(text)} cannot be worked out: {error}") from None


def formula_of(size: Any) -> ast.expr:
    return _tree(check.text(size["as_expr"]["expr_str"]))


def symbols_of(size: Any) -> tuple[str, ...]:
    return () if "as_int" in size else _distinct_symbols(formula_of(size))


def symbols_of_all(sizes: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(symbol for size in sizes for symbol in symbols_of(size)))


@lru_cache(maxsize=4096)
def _distinct_symbols(formula: ast.expr) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_symbols(formula)))
