"""Protobuf's text format, read with positions.

The library's own parser is several times slower, and drops the fields that it does not know.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf.text_encoding import CUnescape

from memplan.formats.proto.schema import BOOL, INT, STRING, UNKNOWN_ENUM, Field, Schema
from memplan.util.errors import InputError, quoted

_SPACE = r"\s*+(?:\#[^\n]*+\s*+)*"
_STRING = r""" "[^"\\\n]*+(?:\\.[^"\\\n]*+)*" | '[^'\\\n]*+(?:\\.[^'\\\n]*+)*' """
_SCALAR = rf"[\w.+-]++ | (?:{_STRING})(?:{_SPACE}(?:{_STRING}))*"
_VALUE = rf"(?P<open>[{{<]) | (?P<list>\[) | (?P<scalar>{_SCALAR})"
_NEXT_FIELD = re.compile(
    rf"""{_SPACE} (?:[,;]{_SPACE})?
    (?: (?P<name>\w++|\[[\w./]++\]) {_SPACE} (?::{_SPACE})? (?:{_VALUE}) | (?P<close>[}}>]) | (?P<eof>\Z) )""",
    re.VERBOSE,
)
_NEXT_ITEM = re.compile(rf"{_SPACE} (?:,{_SPACE})? (?: {_VALUE} | (?P<close>\]) )", re.VERBOSE)
_NEXT_BRACKET = re.compile(rf"""[^{{}}<>"'\#]*+ (?: ([{{<]) | ([}}>]) | {_STRING} | \#[^\n]*+ )""", re.VERBOSE)
_STRING_PART = re.compile(rf"\#[^\n]*+ | ({_STRING})", re.VERBOSE)
_BOOLS = dict.fromkeys(("true", "True", "t", "1"), True) | dict.fromkeys(("false", "False", "f", "0"), False)


class Entry(NamedTuple):
    """One value of a field, and the text from the field's name to the value's end."""

    value: Any
    start: int
    end: int
    in_list: bool = False  # written as name: [a, b], so that it cannot be edited alone


@dataclass(slots=True)
class Message:
    kind: str
    start: int
    close: int = -1  # where its closing bracket stands
    fields: dict[str, list[Entry]] = field(default_factory=dict)


def line_number(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


class TextReader:
    def __init__(self, text: str, schema: Schema) -> None:
        self.text = text
        self.schema = schema

    def read(self, root: str) -> Message:
        return self._message(root, 0, 0, "eof")

    def _error(self, position: int, cause: str) -> InputError:
        return InputError(f"line {line_number(self.text, position)}: {cause}")

    def _stuck(self, position: int) -> InputError:
        rest = self.text[position:].lstrip()
        if "\n" not in rest.rstrip() and "}" not in rest:
            return self._error(len(self.text.rstrip()), "the file is cut off in the middle of a message")
        return self._error(len(self.text) - len(rest), f"unexpected text {quoted(rest.splitlines()[0])}")

    def _message(self, kind: str, start: int, position: int, ending: str = "close") -> Message:
        message = Message(kind, start)
        known = self.schema[kind]
        while match := _NEXT_FIELD.match(self.text, position):
            name = match["name"]
            if name is None:
                if match.lastgroup != ending:
                    break
                message.close = match.start(ending)
                return message
            if match.lastgroup == "list":
                position = self._list(message, known, match)
            elif name in known:
                entry = self._entry(name, known[name], match, match.start("name"))
                self._store(message, name, entry)
                position = entry.end
            else:
                position = self._skip(match)
        raise self._stuck(position)

    def _store(self, message: Message, name: str, entry: Entry) -> None:
        entries = message.fields.setdefault(name, [])
        if entries and not self.schema[message.kind][name].repeated:
            raise self._error(entry.start, f"the field {name} appears twice")
        entries.append(entry)

    def _list(self, message: Message, known: Mapping[str, Field], opening: re.Match[str]) -> int:
        name, position = opening["name"], opening.end()
        while (match := _NEXT_ITEM.match(self.text, position)) and match.lastgroup != "list":
            if match.lastgroup == "close":
                return match.end()
            if name in known:
                entry = self._entry(name, known[name], match, match.start())
                self._store(message, name, entry._replace(in_list=True))
                position = entry.end
            else:
                position = self._skip(match)
        raise self._stuck(position)

    def _entry(self, name: str, field: Field, match: re.Match[str], start: int) -> Entry:
        if (field.kind in self.schema) != (match.lastgroup == "open"):
            raise self._error(start, f"{name} must be {'a message' if match['scalar'] else 'a single value'}")
        if match.lastgroup == "open":
            message = self._message(field.kind, start, match.end())
            return Entry(message, start, message.close + 1)
        try:
            return Entry(_scalar(field, match["scalar"]), start, match.end())
        except (ValueError, KeyError):
            raise self._error(start, f"{name} cannot be {quoted(match['scalar'])}") from None

    def _skip(self, value: re.Match[str]) -> int:
        position, depth = value.end(), int(value.lastgroup == "open")
        text, next_bracket = self.text, _NEXT_BRACKET.match
        while depth:
            match = next_bracket(text, position)
            if not match:
                raise self._error(value.end(), "this message never ends: the file is cut off or damaged")
            position = match.end()
            if match.lastindex:
                depth += 1 if match.lastindex == 1 else -1
        return position


def _scalar(field: Field, token: str) -> int | bool | str:
    if field.kind == INT:
        if field.enum is not None and token[0].isalpha():
            return field.enum.get(token, UNKNOWN_ENUM)
        digits = token.lstrip("-")
        value = int(token, 8 if digits[:1] == "0" and digits.isdigit() else 0)
        if not -(2**63) <= value < 2**63:
            raise ValueError(token)
        return value
    if field.kind == BOOL:
        return _BOOLS[token]
    if field.kind != STRING or token[0] not in "\"'":
        raise ValueError(token)
    content = "".join(part[1:-1] for part in _STRING_PART.findall(token))
    return CUnescape(content).decode(errors="replace") if "\\" in content else content
