"""Helpers for work on millions of values."""

import gc
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import field, fields, make_dataclass
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]

_Fields = ParamSpec("_Fields")
_Record = TypeVar("_Record")


def ints(values: ArrayLike) -> Ints:
    return np.ascontiguousarray(values, dtype=np.int64)


def exact_sum(values: Ints) -> int:
    """The sum of non-negative values, which may be past what an int64 holds."""
    return (int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum())


def labels_of(keys: Iterable[Hashable]) -> Ints:
    """A number for each key, from 0 in the order in which they first appear."""
    labels: dict[Hashable, int] = {}
    return ints([labels.setdefault(key, len(labels)) for key in keys])


def indices_by_label(labels: Ints) -> dict[int, Ints]:
    """Where each label stands, with labels and places in rising order."""
    order = np.argsort(labels, kind="stable")
    names, starts = np.unique(labels[order], return_index=True)
    return dict(zip(names.tolist(), np.split(order, starts[1:]), strict=False))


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
