"""A graph with numbers for names. On a large one, looking names up again and again takes most of the time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from memplan.model.graph import Graph
from memplan.util.bulk import Ints
from memplan.util.ragged import Ragged


@dataclass(frozen=True, eq=False)
class Numbering:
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


def number_graph(graph: Graph) -> Numbering:
    row = {register.id: index for index, register in enumerate(graph.registers)}
    position = {task.id: index for index, task in enumerate(graph.tasks)}
    return Numbering(
        row=row,
        position=position,
        reads=_numbers([task.reads for task in graph.tasks], row),
        writes=_numbers([task.writes for task in graph.tasks], row),
        updates=_numbers([task.updates for task in graph.tasks], row),
        after=_numbers([task.after for task in graph.tasks], position),
    )


def _numbers(names: Sequence[Sequence[str]], number: Mapping[str, int]) -> Ragged:
    items = np.fromiter(map(number.__getitem__, chain.from_iterable(names)), np.int64)
    return Ragged(items, np.fromiter(map(len, names), np.int64))
