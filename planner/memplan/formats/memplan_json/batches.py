"""Parses a graph file so that its registers and tasks go into columns a batch at a time.

Parsed whole, a large file's objects would take several times the memory of all that follows.
"""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from memplan.formats.json_values import refuse_too_many_values, without_repeats
from memplan.formats.memplan_json.entries import Checks, Entries, Names
from memplan.util.errors import InputError

_BATCH = 1 << 17  # characters
_MOST_TRIES = 8  # to find where a batch can end

_SPACE = "[ \\t\\n\\r]*"
_MARK = re.compile(f"{_SPACE}(.?){_SPACE}", re.DOTALL)
_BETWEEN_OBJECTS = re.compile(f"}}{_SPACE},{_SPACE}(?={{)")
_parse = json.JSONDecoder(object_pairs_hook=without_repeats).raw_decode


def parse_in_batches(text: str, tables: Mapping[str, Checks]) -> dict[str, Any] | None:
    """A JSON object, with `Entries` for the lists that `tables` names. None if anything at all is amiss."""
    refuse_too_many_values(text)
    try:
        return without_repeats(list(_members(text, tables)))
    except (InputError, ValueError, RecursionError):
        return None


def _members(text: str, tables: Mapping[str, Checks]) -> Iterator[tuple[str, Any]]:
    names: Names = {}
    mark, at = _expect(text, 0, "{")
    while mark != "}":
        key, at = _parse(text, at)
        if not isinstance(key, str):
            raise ValueError(key)
        _, at = _expect(text, at, ":")
        is_table = key in tables and text.startswith("[", at)
        value, at = _entries(text, at + 1, tables[key], names) if is_table else _parse(text, at)
        yield key, value
        mark, at = _expect(text, at, ",}")
    if at < len(text):
        raise ValueError(at)


def _expect(text: str, at: int, marks: str) -> tuple[str, int]:
    """The next character, and where what follows it starts."""
    found = _MARK.match(text, at)
    if not (found and found[1] and found[1] in marks):
        raise ValueError(at)
    return found[1], found.end()


def _entries(text: str, at: int, checks: Checks, names: Names) -> tuple[Entries, int]:
    entries, is_last = Entries(checks), False
    while not is_last:
        objects, at, is_last = _next_batch(text, at)
        entries.extend(objects, names)
    return entries, at


def _next_batch(text: str, at: int) -> tuple[list[Any], int, bool]:
    """Some objects of a list, where the rest starts, and whether the list has ended.

    What looks like the place between two of them may lie in a string or an inner list. The text up to there then
    does not parse.
    """
    for cut in islice(_BETWEEN_OBJECTS.finditer(text, at + _BATCH), _MOST_TRIES):
        batch = f"[{text[at : cut.start() + 1]}]"
        try:
            objects, end = _parse(batch)
        except json.JSONDecodeError:
            continue
        return (objects, cut.end(), False) if end == len(batch) else (objects, at + end - 1, True)
    objects, end = _parse(f"[{text[at:]}")
    return objects, at + end - 1, True
