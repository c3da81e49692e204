"""Bare intervals in columns: a million rows are too many to turn into objects."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from memplan.model.columns import Columnar, Columns, evolve
from memplan.model.graph import Gap, Graph, Origin, Register, Task
from memplan.model.options import Options
from memplan.model.plans import Memory, Region, Summary
from memplan.util.bulk import Ints, distinct
from memplan.util.errors import InputError
from memplan.util.units import MAX_BYTES

UNSET = -1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Table:
    """Buffers with fixed lifetimes."""

    ids: Sequence[str | int]
    lower: Ints  # the first live step
    upper: Ints  # the first step that is no longer live
    size: Ints
    alignment: Ints
    offset: Ints  # a pin, or UNSET
    hint: Ints  # a suggestion, or UNSET
    gaps: Mapping[int, tuple[Gap, ...]] = field(default_factory=dict)  # by row; sorted
    notes: tuple[str, ...] = ()  # on what in the input has no effect
    origin: Origin | None = None

    def aligned(self, unit: int) -> "Table":
        """With sizes rounded up to `unit`, and offsets held to multiples of it."""
        if math.lcm(unit, *distinct(self.alignment).tolist()) > MAX_BYTES:
            raise InputError(f"an alignment of {unit} is too large for this table")
        return replace(self, size=self.size + -self.size % unit, alignment=np.lcm(self.alignment, unit))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TablePlan(Columnar):
    """What a `Plan` is to a graph."""

    table: Table
    offsets: Ints
    memories: Mapping[str, Memory]
    summary: Summary
    options: Options
    regions: tuple[Region, ...]

    @property
    def needed_bytes(self) -> dict[str, int]:
        return {name: memory.bytes for name, memory in self.memories.items()}


def graph_of_table(table: Table) -> Graph:
    """The steps have effects, since a table does not show what ties them together: no pass may move or clone one."""
    ids = list(map(str, table.ids))
    writes: dict[int, list[str]] = defaultdict(list)
    reads: dict[int, list[str]] = defaultdict(list)
    for name, lower, upper in zip(ids, table.lower.tolist(), table.upper.tolist(), strict=True):
        writes[lower].append(name)
        if upper - 1 > lower:
            reads[upper - 1].append(name)
    turns = {step for row, gaps in table.gaps.items() for gap in gaps for step in gap[:2] if step < table.upper[row]}
    steps = sorted(turns.union(writes, reads))
    registers = {
        "id": ids,
        "bytes": table.size.tolist(),
        "alignment": table.alignment.tolist(),
        "pinned_offset": [None if offset == UNSET else offset for offset in table.offset.tolist()],
        "hint": [None if hint == UNSET else hint for hint in table.hint.tolist()],
        "gaps": [table.gaps.get(row, ()) for row in range(len(ids))],
    }
    tasks: dict[str, Sequence[object]] = {
        "id": [f"step {step}" for step in steps],
        "reads": [tuple(reads.get(step, ())) for step in steps],
        "writes": [tuple(writes.get(step, ())) for step in steps],
        "order_in_graph": steps,
        "effects": [True] * len(steps),
    }
    empty = Graph(registers=(), tasks=(), notes=table.notes, origin=table.origin)
    return evolve(empty, registers=Columns(Register, len(ids), registers), tasks=Columns(Task, len(steps), tasks))
