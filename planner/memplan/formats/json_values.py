"""JSON text, and checks on the values in it. A check returns the value in the model's form."""

import json
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from memplan.errors import InputError, listed, quoted, suggestion
from memplan.units import MAX_BYTES

T = TypeVar("T")
Check = Callable[[Any], Any]


def parse_json(content: str) -> Any:
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        ended = error.pos >= len(content.rstrip()) or error.msg.startswith("Unterminated")
        cause = "the file is cut off" if ended else error.msg.removesuffix(" at")
        raise InputError(f"line {error.lineno}, column {error.colno}: not valid JSON: {cause}") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None
    except ValueError:
        raise InputError("the JSON holds a number with thousands of digits") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                owner = f" with the id {quoted(result['id'])}" if "id" in result else ""
                raise InputError(f"the key {quoted(key)} stands twice in an object{owner}")
            seen.add(key)
    return result


def record(value: Any, checks: Mapping[str, Check], required: Collection[str] = ()) -> dict[str, Any]:
    """An object's checked values by key. A null counts as absent."""
    result = {}
    for key, item in mapping(value).items():
        check = checks.get(key)
        if check is None:
            advice = suggestion(str(key), checks) or "; free-form data goes under 'attrs'"
            raise InputError(f"unknown key {quoted(key)}{advice}")
        if item is not None:
            try:
                result[key] = check(item)
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
    for key in required:
        if key not in result:
            raise InputError(f"the key {quoted(key)} is missing")
    return result


def mapping(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, dict | Mapping):
        raise InputError(f"expected an object, not {quoted(value)}")
    return value


def free_form(value: Any) -> Any:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"cannot be stored as JSON: {error}") from None
    return value


def array(value: Any) -> list[Any] | tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise InputError(f"expected a list, not {quoted(value)}")
    return value


def tuple_of(check: Callable[[Any], T], value: Any) -> tuple[T, ...]:
    return tuple(map(check, array(value)))


def dict_of(check: Callable[[Any], T], value: Any) -> dict[str, T]:
    return {key: check(item) for key, item in mapping(value).items()}


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"expected text, not {quoted(value)}")
    return value


def identifier(value: Any) -> str:
    if isinstance(value, str):
        return value
    if type(value) is not int:
        raise InputError(f"an id is a string or an integer, not {quoted(value)}")
    return str(value)


def identifiers(value: Any) -> tuple[str, ...]:
    return tuple_of(identifier, value)


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"expected true or false, not {quoted(value)}")
    return value


def integer(value: Any) -> int:
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if type(value) is not int:
        raise InputError(f"expected a whole number, not {quoted(value)}")
    if abs(value) > MAX_BYTES:
        raise InputError(f"{quoted(value)} is past the limit of 2^62")
    return value


def count(value: Any) -> int:
    result = integer(value)
    if result < 0:
        raise InputError(f"{result} is negative")
    return result


def positive(value: Any) -> int:
    result = integer(value)
    if result < 1:
        raise InputError(f"must be 1 or more, not {result}")
    return result


def number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise InputError(f"expected a number, 0 or more, not {quoted(value)}")
    return value


def choice(choices: Collection[str], value: Any) -> str:
    if text(value) not in choices:
        raise InputError(f"expected one of {listed(choices)}, not {quoted(value)}")
    return str(value)
