"""JSON text, and checks on the values in it. A check returns the value in the model's form."""

import json
import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeVar

from memplan.model.options import size_option
from memplan.model.registry import Option
from memplan.util.errors import InputError, listed, quoted, suggestion
from memplan.util.limits import MAX_AMOUNT, MAX_JSON_VALUES, MAX_NESTING
from memplan.util.units import MAX_BYTES

T = TypeVar("T")
Check = Callable[[Any], Any]

_COMMON_MISTAKES = {
    ("//", "/*", "#"): "JSON has no comments; put notes under 'attrs'",
    ("<<<<<<<", "=======", ">>>>>>>"): "the file has an unresolved merge conflict",
    ("'", "\u201c", "\u201d", "\u2018"): 'text must be in straight double quotes (")',
    ("True", "False", "None"): "write true, false and null, as json.dump does",
    ("\u00a0",): "this is a no-break space; replace it with an ordinary one",
}
# For a graph file's keys, what other tools call the same thing.
_OTHER_WORDS = {
    "registers": "tensors buffers values variables regsts",
    "tasks": "operators operations ops nodes layers kernels steps",
    "bytes": "size nbytes size_bytes length",
    "shape": "dims dimensions",
    "external": "const constant weight weights",
    "persistable": "state persistent",
    "pinned_offset": "pin address",
    "view_of": "alias alias_of base",
    "may_overwrite": "inplace in_place",
    "register_num": "copies",
    "reads": "input inputs in operands",
    "writes": "output outputs out results",
    "after": "deps dependencies depends_on waits_for",
    "chain_id": "thread thread_id stream stream_id core queue chain",
    "order_in_graph": "order position",
    "op": "type op_type operator",
}


def refuse_too_many_values(content: str) -> None:
    if len(content) > MAX_JSON_VALUES and sum(map(content.count, ",[{")) > MAX_JSON_VALUES:
        raise InputError(f"the JSON holds more than {MAX_JSON_VALUES:,} values, which is past the limit")


def parse_json(content: str) -> Any:
    refuse_too_many_values(content)
    try:
        return json.loads(content, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}, column {error.colno}: not valid JSON: {_cause(error)}") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None
    except ValueError:
        raise InputError("the JSON holds a number with thousands of digits") from None


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip("\0 \t\r\n")
    if not rest or error.msg.startswith("Unterminated"):
        return "the file is cut off"
    if error.msg.startswith("Illegal trailing comma") or (before.endswith(",") and rest.startswith(("]", "}"))):
        return "a comma must not follow the last item"
    for openings, cause in _COMMON_MISTAKES.items():
        if rest.startswith(openings):
            return cause
    return error.msg.removesuffix(" at")


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                owner = f" with the id {quoted(result['id'])}" if "id" in result else ""
                raise InputError(f"the key {quoted(key)} appears twice in an object{owner}")
            seen.add(key)
    return result


def record(value: Any, checks: Mapping[str, Check], required: Collection[str] = ()) -> dict[str, Any]:
    """An object's checked values by key. A null counts as absent."""
    result = {}
    for key, item in mapping(value).items():
        check = checks.get(key)
        if check is None:
            raise InputError(f"unknown key {quoted(key)}{_advice_on_key(str(key), checks)}")
        if item is not None:
            try:
                result[key] = check(item)
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
    for key in required:
        if key not in result:
            raise InputError(f"the key {quoted(key)} is missing")
    return result


def _advice_on_key(key: str, known: Collection[str]) -> str:
    """A word with the same meaning comes before one with a like spelling."""
    meant = (ours for ours, others in _OTHER_WORDS.items() if ours in known and key.lower() in others.split())
    if ours := next(meant, None):
        return f"; did you mean {quoted(ours)}?"
    return suggestion(key, known) or "; free-form data goes under 'attrs'"


def refuse_later(noun: str, version: Any, known: int) -> None:
    """Before any other check, since a later format may have keys that this one does not."""
    if type(version) is int and version > known:
        raise InputError(f"this {noun} has format {version}, from a later memplan; upgrade to read it")


def mapping(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, dict | Mapping):
        raise InputError(f"expected an object, not {quoted(value)}")
    return value


def _nests_too_deeply(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        holders = {id(item): item for item in level if isinstance(item, dict | list | tuple)}.values()
        if not holders:
            return False
        level = [item for holder in holders for item in (holder.values() if isinstance(holder, dict) else holder)]
    return True


def free_form(value: Any) -> Any:
    if _nests_too_deeply(value):
        raise InputError(f"it is nested more than {MAX_NESTING} deep")
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot be stored as JSON: {error}") from None
    return value


def attributes(value: Any) -> Any:
    return free_form(mapping(value))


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
    if value > MAX_AMOUNT:
        raise InputError(f"{quoted(value)} is past the limit of {MAX_AMOUNT:g}")
    return value


def choice(choices: Collection[str], value: Any) -> str:
    """Choices are in lower case."""
    if (word := text(value).strip().lower()) not in choices:
        raise InputError(f"expected one of {listed(choices)}, not {quoted(value)}")
    return word


def size(value: Any) -> int:
    return size_option("a size", value)


def option_check(option: Option) -> Check:
    """A file's value must have the very type, where the library would also take 0 for False."""
    checks: dict[str, Check] = {"flag": flag, "name": text, "count": positive, "size": size}
    return partial(choice, option.choices) if option.choices else checks.get(option.kind, number)
