"""An interval table as a graph: one task for each step at which something starts or stops."""

from collections import defaultdict

from memplan.model.graph import Graph, Register, Task
from memplan.model.table import UNSET, Table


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
