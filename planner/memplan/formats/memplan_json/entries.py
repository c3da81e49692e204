"""The lists of registers and tasks, checked a column at a time. Only a fault is then searched for row by row."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from types import NoneType
from typing import Any

from memplan.formats import json_values as check
from memplan.model.columns import Columns, Record
from memplan.util.errors import InputError, quoted

Checks = Mapping[str, check.Check]
Names = dict[str, str]  # each id to itself, so that a name is held once however often it stands in the file

_RANGES = (check.integer, check.count, check.positive)  # what lies between two values that pass, passes too


def unchecked(value: Any) -> Any:
    return value


class Entries:
    """JSON objects with an `id`, as a list of checked values for each key. None stands for a key that is absent."""

    def __init__(self, checks: Checks) -> None:
        self.checks, self.count = checks, 0
        self.lists: dict[str, list[Any]] = {}

    def __getitem__(self, key: str) -> list[Any]:
        return self.lists.get(key) or [None] * self.count

    def extend(self, objects: Sequence[Any], names: Names) -> None:
        """Its errors do not say where the fault is."""
        if set(map(type, objects)) - {dict}:
            objects = [dict(check.mapping(entry)) for entry in objects]
        keys = set(chain.from_iterable(objects))
        if not keys <= self.checks.keys():
            raise InputError("a key is unknown")
        for key in keys.union(self.lists, ["id"]):
            values = list(map(dict.get, objects, repeat(key)))
            if key == "id" and None in values:
                raise InputError("an id is missing")
            self.lists[key] = self[key]
            self.lists[key] += _checked(values, self.checks[key], names)
        self.count += len(objects)

    def columns(self, kind: type[Record], **given: Sequence[Any]) -> Columns[Record]:
        """Keys that are no field of `kind` are left out."""
        defaults, lists = Columns(kind, 0, {}).defaults, dict(given)
        for key, values in self.lists.items():
            if key in defaults and key not in given:
                is_whole = (default := defaults[key]) is None or None not in values
                lists[key] = values if is_whole else [default if value is None else value for value in values]
        return Columns(kind, self.count, {"id": []} | lists)


def entry_list(value: Any) -> Any:
    return value if isinstance(value, Entries) else check.array(value)


def as_entries(key: str, objects: Sequence[Any] | Entries, checks: Checks) -> Entries:
    if isinstance(objects, Entries):
        return objects
    try:
        (entries := Entries(checks)).extend(objects, {})
    except InputError:
        _raise_first_fault(key, objects, checks)
        raise
    return entries


def _raise_first_fault(key: str, objects: Sequence[Any], checks: Checks) -> None:
    for index, value in enumerate(objects):
        try:
            check.record(value, checks, ("id",))
        except InputError as error:
            name = f" ({quoted(value['id'])})" if isinstance(value, dict) and "id" in value else ""
            raise InputError(f"{key}[{index}]{name}: {error}") from None


def _checked(values: list[Any], rule: check.Check, names: Names) -> Iterable[Any]:
    types = set(map(type, values))
    if NoneType not in types:
        return _checked_values(values, types, rule, names)
    present = iter(_checked_values([value for value in values if value is not None], types - {NoneType}, rule, names))
    return [None if value is None else next(present) for value in values]


def _checked_values(values: list[Any], types: set[type], rule: check.Check, names: Names) -> Iterable[Any]:
    """The same as `map(rule, values)`, with shortcuts for the usual types."""
    if rule is unchecked:
        return values
    if types == {str} and rule is check.identifier:
        return map(names.setdefault, values, values)
    if types == {int} and rule in _RANGES:
        rule(min(values)), rule(max(values))
        return values
    if types == {dict} and rule is check.attributes:
        with suppress(InputError):  # together they are nested one level deeper
            return list(check.free_form(values))
    if types == {list} and (inner := set(map(type, items := list(chain.from_iterable(values))))) <= {str, int}:
        if rule is check.identifiers and inner <= {str}:
            return map(tuple, map(islice, repeat(map(names.setdefault, items, items)), map(len, values)))
        return _checked_once_each(list(map(tuple, values)), values, rule)
    return _checked_once_each(values, values, rule) if types in ({str}, {bool}) else map(rule, values)


def _checked_once_each(keys: list[Any], values: list[Any], rule: check.Check) -> Iterable[Any]:
    results = {key: rule(value) for key, value in dict(zip(keys, values, strict=True)).items()}
    return map(results.__getitem__, keys)
