"""Records held as one list for each field, and made into objects only when a caller asks for them.

A graph of 100,000 tasks goes from the loader to the writer without one `Task` being made. Reading `graph.tasks`
makes them all, once, as an ordinary tuple. So does `dataclasses.replace`, which reads every field; `evolve` does not.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, fields
from functools import cache
from itertools import compress, repeat
from operator import attrgetter, ne
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from memplan.util.bulk import Bools, Ints, exact_ints, labels_of, paused_gc

Record = TypeVar("Record")
Derived = TypeVar("Derived")
Owner = TypeVar("Owner", bound="Columnar")


class Held:
    """The value of a field, in columns."""

    def objects(self) -> Any:
        raise NotImplementedError


class Columnar:
    """The base of a frozen dataclass. A field that is `Held` is left unset until it is read."""

    __slots__ = ("_held",)
    _held: dict[str, Any]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name != "_held" and name not in self._held:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)
            value = {} if name == "_held" else self._held[name].objects()
            object.__setattr__(self, name, value)
            return value


def evolve(old: Owner, **changes: Any) -> Owner:
    """Like `dataclasses.replace`, but fields stay in columns, and a new value may be `Held`."""
    new, names = object.__new__(type(old)), _defaults(type(old))
    if unknown := changes.keys() - names.keys():
        raise TypeError(f"{type(old).__name__} has no field {min(unknown)!r}")
    held = {name: value for name, value in (old._held | changes).items() if isinstance(value, Held)}
    object.__setattr__(new, "_held", held)
    for name in names:
        if name not in held:
            object.__setattr__(new, name, changes[name] if name in changes else getattr(old, name))
    return new


class Columns(Held, Generic[Record]):
    """Frozen dataclasses or named tuples. Made from lists or from objects, it derives the other form on request."""

    def __init__(self, kind: type[Record], count: int, lists: Mapping[str, Sequence[Any]]) -> None:
        """A field with no list is at its default throughout."""
        self.kind, self.defaults = kind, _defaults(kind)
        self._count, self._lists, self._stated = count, dict(lists), tuple(lists)
        self._objects: tuple[Record, ...] | None = None
        self.derived: dict[object, Any] = {}  # whatever is worked out from these columns, and kept with them

    @staticmethod
    def of(kind: type[Record], records: Iterable[Record]) -> "Columns[Record]":
        objects = tuple(records)
        columns = Columns(kind, len(objects), {})
        columns._objects, columns._stated = objects, tuple(columns.defaults)
        return columns

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, field: str) -> Sequence[Any]:
        if field not in self._lists:
            stated = field in self._stated
            self._lists[field] = list(map(attrgetter(field), self.objects())) if stated else self._filled(field)
        return self._lists[field]

    def _kept(self, key: object, derive: Callable[[], Derived]) -> Derived:
        if (value := self.derived.get(key)) is None:
            value = self.derived[key] = derive()
        return value

    def _filled(self, field: str) -> list[Any]:
        """Fields with one default share one list."""
        return self._kept(("filled", repr(self.defaults[field])), lambda: [self.defaults[field]] * self._count)

    def _differences(self, field: str) -> Iterable[bool]:
        return map(ne, self[field], repeat(self.defaults[field])) if field in self._stated else ()

    def states(self, field: str) -> bool:
        """Whether it is anywhere not at its default."""
        return any(self._differences(field))

    def rows_with(self, field: str) -> list[int]:
        """Those in which the field is not at its default."""
        return self._kept(("rows", field), lambda: list(compress(range(self._count), self._differences(field))))

    def has(self, field: str) -> Bools:
        """For each row, whether the field is not at its default."""
        mask = np.zeros(self._count, dtype=np.bool_)
        mask[self.rows_with(field)] = True
        return mask

    def ints(self, field: str, unset: int | None = None) -> Ints:
        """It cannot be written to. `unset` stands for None. See `exact_ints` on very large values."""
        return self._kept(("ints", field, unset), lambda: self._as_ints(field, unset))

    def _as_ints(self, field: str, unset: int | None) -> Ints:
        values = self[field] if field in self._stated else [self.defaults[field]]
        array = exact_ints(values if unset is None else [unset if value is None else value for value in values])
        return np.broadcast_to(array, self._count)

    def labels(self, field: str) -> Ints:
        """A number for each distinct value, from 0 in the order in which they first appear."""
        if field not in self._stated:
            return np.zeros(self._count, dtype=np.int64)
        return self._kept(("labels", field), lambda: labels_of(self[field]))

    def at(self, row: int) -> Record:
        """One object, without making the others."""
        if self._objects is not None:
            return self._objects[row]
        return self.kind(**{field: self._lists[field][row] for field in self._stated})

    def objects(self) -> tuple[Record, ...]:
        if self._objects is None:
            with paused_gc():
                self._objects = tuple(self._make_objects())
        return self._objects

    def _make_objects(self) -> Iterable[Any]:
        if issubclass(self.kind, tuple):
            return map(self.kind, *map(self.__getitem__, self.defaults)) if self._count else ()
        rows = zip(*map(self.__getitem__, self._stated), strict=True)
        return (self.kind(**keywords) for keywords in map(dict, map(zip, repeat(self._stated), rows)))

    def take(self, rows: Sequence[int]) -> "Columns[Record]":
        if self._objects is not None:
            return Columns.of(self.kind, map(self._objects.__getitem__, rows))
        return Columns(self.kind, len(rows), {f: list(map(self[f].__getitem__, rows)) for f in self._stated})

    def with_lists(self, **lists: Sequence[Any]) -> "Columns[Record]":
        return Columns(self.kind, self._count, {f: self[f] for f in self._stated if self.states(f)} | lists)

    def joined(self, other: "Columns[Record]") -> "Columns[Record]":
        if not len(other):
            return self
        stated = [field for field in self.defaults if self.states(field) or other.states(field)]
        return Columns(self.kind, len(self) + len(other), {field: [*self[field], *other[field]] for field in stated})


def columns_of(owner: Columnar, field: str, kind: type[Record]) -> Columns[Record]:
    if field not in owner._held:
        records = getattr(owner, field)
        if not isinstance(records, tuple):  # it may yet be changed
            return Columns.of(kind, records)
        owner._held[field] = Columns.of(kind, records)
    return owner._held[field]  # type: ignore[no-any-return]


def _read_defaults(kind: Any) -> dict[str, Any]:
    if issubclass(kind, tuple):
        return {name: kind._field_defaults.get(name, MISSING) for name in kind._fields}
    return {field.name: field.default for field in fields(kind)}


_defaults: Callable[[Any], dict[str, Any]] = cache(_read_defaults)
