"""A graph with numbers for names. On a large one, looking names up again and again takes most of the time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from itertools import chain, count, islice, repeat
from typing import Any, TypeVar

import numpy as np

from memplan.model.dtypes import element_size
from memplan.model.graph import Graph, register_columns, task_columns
from memplan.model.plans import Plan, ctrl_columns
from memplan.util.bulk import Ints, ints
from memplan.util.ragged import Ragged

UNKNOWN = -1  # the number of an id that does not exist

Derived = TypeVar("Derived")


class Operands(Sequence[tuple[str, ...]]):
    """A column such as `reads`, for a maker of graphs that knows the numbers. The names follow from those."""

    def __init__(self, ids: Sequence[str], numbers: Ragged) -> None:
        self.ids, self.numbers = ids, numbers

    def __len__(self) -> int:
        return len(self.numbers.lengths)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return list(Operands(self.ids, self.numbers.take(np.arange(*at.indices(len(self))))))
        return tuple(map(self.ids.__getitem__, self.numbers.at(at)))

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        names = map(self.ids.__getitem__, self.numbers.items.tolist())
        return map(tuple, map(islice, repeat(names), self.numbers.lengths.tolist()))


class Places:
    """Where each of some ids stands."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids

    @cached_property
    def by_id(self) -> dict[str, int]:
        return dict(zip(self.ids, count()))

    def look_up(self, *columns: Sequence[str]) -> list[Ints]:
        """With UNKNOWN for what is not there. This keeps no dictionary, which on a large graph takes much memory."""
        by_id = dict(zip(self.ids, count())) if any(columns) else {}
        return [np.fromiter(map(by_id.get, names, repeat(UNKNOWN)), np.int64) for names in columns]

    def of(self, names: Sequence[Sequence[str]]) -> Ragged:
        if isinstance(names, Operands) and names.ids is self.ids:
            return names.numbers
        if not any(names):
            return Ragged(ints([]), np.zeros(len(names), np.int64))
        items = np.fromiter(map(self.by_id.__getitem__, chain.from_iterable(names)), np.int64)
        return Ragged(items, np.fromiter(map(len, names), np.int64))


@dataclass(frozen=True, eq=False, repr=False)
class Numbering:
    """Registers go by their row, and tasks by their position."""

    rows: Places
    positions: Places
    # For each task:
    reads: Ragged
    writes: Ragged
    updates: Ragged
    after: Ragged

    @cached_property
    def row(self) -> Mapping[str, int]:
        return self.rows.by_id

    @cached_property
    def position(self) -> Mapping[str, int]:
        return self.positions.by_id

    @property
    def task_count(self) -> int:
        return len(self.positions.ids)

    def uses(self) -> tuple[Ints, Ints]:
        """The register and the task of every read, update and write."""
        parts = (self.reads, self.updates, self.writes)
        return np.concatenate([part.items for part in parts]), np.concatenate([part.owners for part in parts])


def kept_with_columns(derive: Callable[[Graph], Derived]) -> Callable[[Graph], Derived]:
    """For what depends on nothing but a graph's registers and tasks. It is worked out once."""

    @wraps(derive)
    def lookup(graph: Graph) -> Derived:
        registers, kept = register_columns(graph), task_columns(graph).derived
        if (entry := kept.get(derive)) is None or entry[0] is not registers:
            entry = kept[derive] = registers, derive(graph)
        return entry[1]

    return lookup


def drop_derived(graph: Graph) -> None:
    """Frees all that has been worked out from the graph's columns, but the numbering."""
    for kept in (register_columns(graph).derived, task_columns(graph).derived):
        for key in kept.keys() - {_number_graph}:
            kept.pop(key, None)


def _number_graph(graph: Graph) -> Numbering:
    tasks = task_columns(graph)
    rows, positions = Places(register_columns(graph)["id"]), Places(tasks["id"])
    reads, writes, updates = (rows.of(tasks[key]) for key in ("reads", "writes", "updates"))
    return Numbering(rows, positions, reads, writes, updates, positions.of(tasks["after"]))


number_graph = kept_with_columns(_number_graph)


@kept_with_columns
def number_overwritable(graph: Graph) -> Ragged:
    """For each register, its `may_overwrite`."""
    return number_graph(graph).rows.of(register_columns(graph)["may_overwrite"])


def number_ctrl(plan: Plan) -> Ints:
    """The source and the target of each ctrl register."""
    ctrl, positions = ctrl_columns(plan), number_graph(plan.graph).positions
    if (entry := ctrl.derived.get(number_ctrl)) is None or entry[0] is not positions:
        entry = ctrl.derived[number_ctrl] = (
            positions,
            np.column_stack(positions.look_up(ctrl["source"], ctrl["target"])),
        )
    return entry[1]


def element_sizes(graph: Graph) -> Ints:
    registers = register_columns(graph)
    return ints(list(map(element_size, dict.fromkeys(registers["dtype"]))))[registers.labels("dtype")]
