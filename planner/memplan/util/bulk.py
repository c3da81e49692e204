"""Helpers for work on millions of values."""

import gc
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import field, fields, make_dataclass
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

_MOST_EXACT = 2**62

_Fields = ParamSpec("_Fields")
_Record = TypeVar("_Record")


def ints(values: ArrayLike) -> Ints:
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
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def indices_by_label(labels: Ints) -> dict[int, Ints]:
    """Where each label stands, with labels and places in rising order."""
    if not len(labels):
        return {}
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    cuts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(order)]
    return {label: order[a:b] for label, a, b in zip(ordered[cuts[:-1]].tolist(), cuts, cuts[1:], strict=False)}


def quick_constructor(frozen: Callable[_Fields, _Record]) -> Callable[_Fields, _Record]:
    """For a frozen dataclass with slots and keyword fields, whose own constructor makes a call for every field.

    This one fills in a twin that is not frozen, and which then takes on the real class.
    """

    def freeze(twin: Any) -> None:
        twin.__class__ = frozen

    layout = [(own.name, own.type, field(default=own.default)) for own in fields(cast(Any, frozen))]
    return make_dataclass(frozen.__name__, layout, namespace={"__post_init__": freeze}, slots=True, kw_only=True)


@contextmanager
def paused_gc() -> Iterator[None]:
    """Graphs hold no reference cycles, yet the collector would walk them again and again as they grow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
