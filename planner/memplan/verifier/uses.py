"""What a plan's tasks do to which bytes. Tasks are positions in `graph.tasks`; registers are rows."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from memplan.model.columns import Columns
from memplan.model.graph import Register, Task, register_columns, task_columns
from memplan.model.numbering import Numbering, number_graph
from memplan.model.plans import PlacementColumns, Plan, placement_columns
from memplan.model.wording import Names, memory_words
from memplan.util.bulk import Bools, Ints, exact_product
from memplan.util.errors import printable, quoted
from memplan.util.ragged import Ragged, group_by_owner

GIVEN = -1  # the writer of what is there before any task runs


class MemoryUses(NamedTuple):
    plan: Plan
    names: Names
    registers: Columns[Register]
    tasks: Columns[Task]
    numbers: Numbering
    spots: PlacementColumns
    views: list[tuple[int, int]]  # each with its base; bases come before their views
    results: frozenset[int]  # roots that the caller reads after the last task
    private: dict[int, str]  # by root: why no other register may ever lie on its bytes
    # For each register:
    is_placed: Bools  # it is a root, and has an offset in an arena
    root: Ints  # the one whose bytes it is
    start: Ints  # how far into that it starts
    writer: Ints
    users: Ragged  # of a root: every task that names it or a view of it, rising
    padded: Ints  # the bytes of one copy
    extents: Ints  # and of all

    def task_id(self, position: int) -> str:
        return str(self.tasks["id"][position])

    def name(self, row: int) -> str:
        return str(self.registers["id"][row])

    def shown(self, name: str) -> str:
        """The register with this id, for a message."""
        return quoted(self.names.register(name))

    def shown_pair(self, one: str, other: str) -> tuple[str, str]:
        """Two registers may have one name, and then only their ids tell them apart."""
        first, second = self.shown(one), self.shown(other)
        if first != second or one == other:
            return first, second
        return f"{first} (id {printable(one)})", f"{second} (id {printable(other)})"

    def shown_task(self, position: int) -> str:
        """With its noun, as in "operator 'ADD#3'"."""
        return self.names.task_phrase(self.tasks.at(position))

    def shown_memory(self, memory: str) -> str:
        return printable(memory_words(memory, self.plan.memories))

    def register(self, name: str) -> Register:
        return self.registers.at(self.numbers.row[name])

    def root_name(self, name: str) -> str:
        return self.name(self.root[self.numbers.row[name]])

    def start_of(self, name: str) -> int:
        return int(self.start[self.numbers.row[name]])

    def offset_of(self, name: str) -> int:
        return int(self.spots.offset[self.numbers.row[name]])

    def writer_of(self, name: str) -> int:
        return int(self.writer[self.numbers.row[name]])

    def spans(self, rows: Ints) -> tuple[Ints, Ints]:
        """Where placed roots begin and end. A damaged plan's ends may be past what an int64 holds."""
        begin, extent = self.spots.offset[rows], self.extents[rows]
        if int(begin.max(initial=0)) + int(extent.max(initial=0)) >= 2**63:
            begin, extent = begin.astype(object), extent.astype(object)
        return begin, begin + extent


def read_uses(plan: Plan) -> MemoryUses:
    graph, numbers, spots = plan.graph, number_graph(plan.graph), placement_columns(plan)
    registers, count = register_columns(graph), len(spots.ids)
    views, root, start = _views(registers, numbers), np.arange(count), np.zeros(count, dtype=np.int64)
    for view, base in views:
        root[view], start[view] = root[base], start[base] + registers["view_offset"][view]
    writer = np.full(count, GIVEN)
    writer[numbers.writes.items] = numbers.writes.owners
    used, users = numbers.uses()
    inputs = [numbers.row[name] for name in graph.inputs]
    taken = [numbers.row[name] for name in graph.outputs] + (inputs if plan.options.keep_inputs else [])
    results = frozenset(root[taken].tolist())
    lent = (*inputs, *results) if graph.execution == "pipelined" else ()
    padded = -(-registers.ints("bytes") // graph.alignment) * graph.alignment
    return MemoryUses(
        plan=plan,
        names=Names(graph),
        registers=registers,
        tasks=task_columns(graph),
        numbers=numbers,
        spots=spots,
        views=views,
        results=results,
        private=dict.fromkeys(lent, "is an input or output, which the caller may use while other iterations run")
        | {int(root[row]): ban for row, ban in sorted(_sharing_bans(registers).items())},
        is_placed=spots.is_placed & ~registers.has("view_of") & ~registers.has("external"),
        root=root,
        start=start,
        writer=writer,
        users=group_by_owner(root[used], users, count),
        padded=padded,
        extents=exact_product(padded, registers.ints("register_num")),
    )


def _views(registers: Columns[Register], numbers: Numbering) -> list[tuple[int, int]]:
    by_base, bases = defaultdict(list), registers["view_of"]
    for row in registers.rows_with("view_of"):
        by_base[numbers.row[bases[row]]].append(row)
    views = [(view, base) for base, own in by_base.items() if bases[base] is None for view in own]
    for base, _ in views:  # grows as views of views are found
        views += [(view, base) for view in by_base.get(base, ())]
    return views


def _sharing_bans(registers: Columns[Register]) -> dict[int, str]:
    copies = registers["register_num"]
    bans = {
        row: f"has {copies[row]} copies, and so may not share its bytes" for row in registers.rows_with("register_num")
    }
    bans |= {row: "may not share its bytes" for row in registers.rows_with("type") if registers["type"][row] == "other"}
    bans |= dict.fromkeys(registers.rows_with("enable_mem_sharing"), "may not share its bytes")
    return bans | dict.fromkeys(registers.rows_with("persistable"), "must keep its value from one run to the next")
