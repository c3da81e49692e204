"""Helpers for work on millions of values."""

import gc
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import MISSING, dataclass, fields
from typing import TYPE_CHECKING, Any, TypeVar, cast, dataclass_transform

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Ints = np.ndarray[tuple[Any, ...], np.dtype[np.int64]]  # as NDArray, whose module is slow to import
Bools = np.ndarray[tuple[Any, ...], np.dtype[np.bool_]]

_MOST_EXACT = 2**62
_MANY_OBJECTS = 100_000

_Record = TypeVar("_Record")


def ints(values: "ArrayLike") -> Ints:
    return np.ascontiguousarray(values, dtype=np.int64)


def exact_ints(values: Sequence[int]) -> Ints:
    """If any is past 2^62, the array holds Python's own integers, on which NumPy is slow but never overflows."""
    with suppress(OverflowError):
        array = np.array(values, dtype=np.int64)
        if array.min(initial=0) >= -_MOST_EXACT and array.max(initial=0) <= _MOST_EXACT:
            return array
    return np.array(values, dtype=object)


def exact_product(one: Ints, other: Ints) -> Ints:
    """Of non-negative values, and like `exact_ints` if it could pass 2^62."""
    fits = int(one.max(initial=0)) * int(other.max(initial=0)) < _MOST_EXACT
    return one * other if fits else one.astype(object) * other.astype(object)


def exact_sum(values: Ints) -> int:
    """The sum of non-negative values, which may be past what an int64 holds."""
    return (int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum())


def labels_of(keys: Iterable[Hashable]) -> Ints:
    """A number for each key, from 0 in the order in which they first appear."""
    listed = list(keys)
    labels = {key: label for label, key in enumerate(dict.fromkeys(listed))}
    return np.fromiter(map(labels.__getitem__, listed), np.int64, len(listed))


def is_among(values: Ints, known: Ints) -> Bools:
    """As `np.isin`, which is slower on large arrays, and imports much on first use."""
    ordered = np.sort(known)
    return np.asarray(np.searchsorted(ordered, values, side="right") > np.searchsorted(ordered, values))


def distinct(values: Ints) -> Ints:
    """As `np.unique`, for the same reasons."""
    ordered = np.sort(values)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def indices_by_label(labels: Ints) -> dict[int, Ints]:
    """Where each label stands, with labels and places in rising order."""
    if not len(labels):
        return {}
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    cuts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(order)]
    return {label: order[a:b] for label, a, b in zip(ordered[cuts[:-1]].tolist(), cuts, cuts[1:], strict=False)}


@dataclass_transform(kw_only_default=True, frozen_default=True)
def quick_record(plain: type[_Record]) -> type[_Record]:
    """A frozen dataclass with slots and keyword fields, whose usual constructor would make a call for every field.

    This one's lends the record, while it fills it in, to a twin class that is not frozen.
    """
    kind: Any = dataclass(plain, init=False, frozen=True, slots=True, kw_only=True)
    twin = type(kind.__name__, (), {"__slots__": kind.__slots__})
    filling = "".join(f"    self.{name} = {name}\n" for name in kind.__slots__)
    copying = "".join(f"    copy.{name} = self.{name}\n" for name in kind.__slots__)
    source = (
        f"def __init__(self, *, {', '.join(kind.__slots__)}):\n"
        f"    _lend(self, '__class__', _twin)\n{filling}    self.__class__ = _frozen\n"
        f"def _thawed(self):\n    copy = _twin()\n{copying}    return copy\n"
    )
    made: dict[str, Any] = {"_lend": object.__setattr__, "_twin": twin, "_frozen": kind}
    exec(source, made)
    kind.__init__, kind._thawed = made["__init__"], made["_thawed"]
    kind.__init__.__qualname__ = f"{kind.__name__}.__init__"
    kind.__init__.__kwdefaults__ = {own.name: own.default for own in fields(kind) if own.default is not MISSING}
    return cast(type[_Record], kind)


def amend(record: _Record, **changes: Any) -> _Record:
    """`dataclasses.replace` for a `quick_record`, at a fifth of the time."""
    copy = cast(Any, record)._thawed()
    for name, value in changes.items():
        setattr(copy, name, value)
    copy.__class__ = type(record)
    return cast(_Record, copy)


@contextmanager
def paused_gc() -> Iterator[None]:
    """Graphs hold no reference cycles, yet the collector would walk them again and again as they grow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
                gc.freeze()  # together these two put all among the oldest objects, with no walk
                gc.unfreeze()
            gc.enable()
