"""One index for each graph, in columns: positions, writers, users, storages and live ranges.

A row is a place in `graph.registers`, and a position is one in `graph.tasks`. A storage is a register that is no
view, together with all views of it, and goes by that register's row.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from memplan.model.graph import Graph, register_columns
from memplan.model.numbering import Numbering, kept_with_columns, number_graph
from memplan.util.bulk import Ints
from memplan.util.ragged import Ragged, group_by_owner

START = -1  # the position before the first task, at which inputs are live


@dataclass(frozen=True, eq=False, repr=False)
class GraphIndex(Numbering):
    """What follows from the registers and tasks alone, under any options."""

    views: list[tuple[int, int]]  # the rows of each view and its base, bases before their views
    # By row:
    storage: Ints
    start: Ints  # in bytes, into its storage
    writer: Ints  # START if it has none
    users: Ragged  # of a storage, rising and with its writer; empty for a view

    @cached_property
    def updaters(self) -> Ragged:
        """By row, and like `users`."""
        return group_by_owner(self.storage[self.updates.items], self.updates.owners, len(self.storage))

    @cached_property
    def first_user(self) -> Ints:
        """By row; START if it has none."""
        return np.where(self.users.lengths > 0, np.append(self.users.items, START)[self.users.starts], START)

    @cached_property
    def last_user(self) -> Ints:
        """By row. A storage is live from its `writer` up to this position, unless a rule holds it for longer."""
        return np.where(self.users.lengths > 0, np.append(START, self.users.items)[self.users.stops], START)

    @cached_property
    def writers(self) -> Mapping[str, int]:
        """By id, for the registers that have one."""
        return {
            name: position for name, position in zip(self.row, self.writer.tolist(), strict=True) if position != START
        }


@kept_with_columns
def index_of(graph: Graph) -> GraphIndex:
    numbers, registers = number_graph(graph), register_columns(graph)
    views, count = list(_sort_views(graph, numbers)), len(registers)
    storage, start, writer = np.arange(count), np.zeros(count, dtype=np.int64), np.full(count, START)
    for view, base in views:
        storage[view], start[view] = storage[base], start[base] + registers["view_offset"][view]
    writer[numbers.writes.items] = numbers.writes.owners
    used, user = numbers.uses()
    users = group_by_owner(storage[used], user, count)
    shared = {field.name: getattr(numbers, field.name) for field in fields(numbers)}
    return GraphIndex(**shared, views=views, storage=storage, start=start, writer=writer, users=users)


def _sort_views(graph: Graph, numbers: Numbering) -> Iterator[tuple[int, int]]:
    registers = register_columns(graph)
    base_of = {row: numbers.row[registers["view_of"][row]] for row in registers.rows_with("view_of")}
    for row in list(base_of):
        unresolved = []
        while row in base_of:
            unresolved.append((row, base_of[row]))
            row = base_of.pop(row)
        yield from reversed(unresolved)
