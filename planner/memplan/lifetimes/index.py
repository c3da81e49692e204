"""One index for each graph, in columns: positions, writers, users, storages and live ranges.

A row is a place in `graph.registers`, and a position is one in `graph.tasks`. A storage is a register that is no
view, together with all views of it, and goes by that register's row.
"""

import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from memplan.model.graph import Graph
from memplan.model.numbering import Numbering, number_graph
from memplan.util.bulk import Ints
from memplan.util.ragged import Ragged, group_by_owner

START = -1  # the position before the first task, at which inputs are live

_indexes: dict[int, "GraphIndex"] = {}  # by the graph's id, for as long as it lives; hashing a graph would be slow


@dataclass(frozen=True, eq=False)
class GraphIndex(Numbering):
    views: list[tuple[int, int]]  # the rows of each view and its base, bases before their views
    # By row:
    storage: Ints
    writer: Ints  # START if it has none
    users: Ragged  # of a storage, rising and with its writer; empty for a view

    @cached_property
    def last_user(self) -> Ints:
        """By row. A storage is live from its `writer` up to this position, unless a rule holds it for longer."""
        last = np.full(len(self.row), START)
        np.maximum.at(last, self.users.owners, self.users.items)
        return last

    @cached_property
    def writers(self) -> Mapping[str, int]:
        """By id, for the registers that have one."""
        return {
            name: position for name, position in zip(self.row, self.writer.tolist(), strict=True) if position != START
        }


def index_of(graph: Graph) -> GraphIndex:
    if id(graph) not in _indexes:
        _indexes[id(graph)] = _build_index(graph)
        weakref.finalize(graph, _indexes.pop, id(graph), None)
    return _indexes[id(graph)]


def _build_index(graph: Graph) -> GraphIndex:
    numbers, count = number_graph(graph), len(graph.registers)
    views = list(_sort_views(graph, numbers.row))
    storage, writer = np.arange(count), np.full(count, START)
    for view, base in views:
        storage[view] = storage[base]
    writer[numbers.writes.items] = numbers.writes.owners
    used, user = numbers.uses()
    users = group_by_owner(storage[used], user, count)
    return GraphIndex(**vars(numbers), views=views, storage=storage, writer=writer, users=users)


def _sort_views(graph: Graph, row_of: Mapping[str, int]) -> Iterator[tuple[int, int]]:
    base_of = {row: row_of[r.view_of] for row, r in enumerate(graph.registers) if r.view_of is not None}
    for row in list(base_of):
        unresolved = []
        while row in base_of:
            unresolved.append((row, base_of[row]))
            row = base_of.pop(row)
        yield from reversed(unresolved)
