"""Bare intervals in columns: a million rows are too many to turn into objects."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from memplan.model.graph import Gap, Graph, Origin, Register, Task
from memplan.model.options import Options
from memplan.model.plans import Memory, Region, Summary
from memplan.util.bulk import Ints
from memplan.util.errors import InputError
from memplan.util.units import MAX_BYTES

UNSET = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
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
        if math.lcm(unit, *np.unique(self.alignment).tolist()) > MAX_BYTES:
            raise InputError(f"an alignment of {unit} is too large for this table")
        return replace(self, size=self.size + -self.size % unit, alignment=np.lcm(self.alignment, unit))


@dataclass(frozen=True, eq=False, kw_only=True)
class TablePlan:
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
    writes: dict[int, list[str]] = defaultdict(list)
    reads: dict[int, list[str]] = defaultdict(list)
    steps: set[int] = set()
    registers = []
    columns = (table.lower, table.upper, table.size, table.alignment, table.offset, table.hint)
    for row, (name, *numbers) in enumerate(zip(map(str, table.ids), *(c.tolist() for c in columns), strict=True)):
        lower, upper, size, alignment, offset, hint = numbers
        gaps = table.gaps.get(row, ())
        writes[lower].append(name)
        if upper - 1 > lower:
            reads[upper - 1].append(name)
        steps.update(step for gap in gaps for step in (gap.lower, gap.upper) if step < upper)
        register = Register(
            id=name,
            bytes=size,
            alignment=alignment,
            pinned_offset=None if offset == UNSET else offset,
            hint=None if hint == UNSET else hint,
            gaps=gaps,
        )
        registers.append(register)
    tasks = (
        Task(id=f"step {step}", reads=tuple(reads[step]), writes=tuple(writes[step]), order_in_graph=step, effects=True)
        for step in sorted(steps.union(writes, reads))
    )
    return Graph(registers=tuple(registers), tasks=tuple(tasks), notes=table.notes, origin=table.origin)
