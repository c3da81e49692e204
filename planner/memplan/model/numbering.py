"""A graph with numbers for names. On a large one, looking names up again and again takes most of the time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from itertools import chain, count
from typing import TypeVar

import numpy as np

from memplan.model.dtypes import element_size
from memplan.model.graph import Graph, register_columns, task_columns
from memplan.util.bulk import Ints
from memplan.util.ragged import Ragged

Derived = TypeVar("Derived")


@dataclass(frozen=True, eq=False, repr=False)
class Numbering:
    """Registers go by their row, and tasks by their position."""

    row: Mapping[str, int]  # in `graph.registers`
    position: Mapping[str, int]  # in `graph.tasks`
    # For each task:
    reads: Ragged
    writes: Ragged
    updates: Ragged
    after: Ragged

    def uses(self) -> tuple[Ints, Ints]:
        """The register and the task of every read, update and write."""
        parts = (self.reads, self.updates, self.writes)
        return np.concatenate([part.items for part in parts]), np.concatenate([part.owners for part in parts])


def kept_with_columns(derive: Callable[[Graph], Derived]) -> Callable[[Graph], Derived]:
    """For what depends on nothing but a graph's registers and tasks. It is worked out once."""

    @wraps(derive)
    def lookup(graph: Graph) -> Derived:
        registers, kept = register_columns(graph), task_columns(graph).derived
        if derive not in kept or kept[derive][0] is not registers:
            kept[derive] = registers, derive(graph)
        return kept[derive][1]  # type: ignore[no-any-return]

    return lookup


@kept_with_columns
def number_graph(graph: Graph) -> Numbering:
    tasks = task_columns(graph)
    row, position = dict(zip(register_columns(graph)["id"], count())), dict(zip(tasks["id"], count()))
    return Numbering(
        row=row,
        position=position,
        reads=_numbers(tasks["reads"], row),
        writes=_numbers(tasks["writes"], row),
        updates=_numbers(tasks["updates"], row),
        after=_numbers(tasks["after"], position),
    )


@kept_with_columns
def number_overwritable(graph: Graph) -> Ragged:
    """For each register, its `may_overwrite`."""
    return _numbers(register_columns(graph)["may_overwrite"], number_graph(graph).row)


def element_sizes(graph: Graph) -> Ints:
    dtypes = register_columns(graph)["dtype"]
    sizes = {dtype: element_size(dtype) for dtype in set(dtypes)}
    return np.fromiter(map(sizes.__getitem__, dtypes), np.int64, len(dtypes))


def _numbers(names: Sequence[Sequence[str]], number: Mapping[str, int]) -> Ragged:
    items = np.fromiter(map(number.__getitem__, chain.from_iterable(names)), np.int64)
    return Ragged(items, np.fromiter(map(len, names), np.int64) if len(items) else np.zeros(len(names), np.int64))
