"""Helpers for work on millions of values."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]


def ints(values: ArrayLike) -> Ints:
    return np.ascontiguousarray(values, dtype=np.int64)


def exact_sum(values: Ints) -> int:
    """The sum of non-negative values, which may be past what an int64 holds."""
    return (int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum())


def indices_by_label(labels: Ints) -> dict[int, Ints]:
    """Where each label stands, with labels and places in rising order."""
    order = np.argsort(labels, kind="stable")
    names, starts = np.unique(labels[order], return_index=True)
    return dict(zip(names.tolist(), np.split(order, starts[1:]), strict=False))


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
