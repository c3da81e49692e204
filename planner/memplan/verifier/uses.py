"""What a plan's tasks do to which bytes. Tasks are positions in `graph.tasks`; registers are rows."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from memplan.model.graph import Graph, Register
from memplan.model.numbering import Numbering, number_graph
from memplan.model.plans import Placement, Plan
from memplan.util.bulk import Ints
from memplan.util.ragged import Ragged, group_by_owner

GIVEN = -1  # the writer of what is there before any task runs


@dataclass(frozen=True)
class MemoryUses:
    plan: Plan
    numbers: Numbering
    views: list[tuple[int, int]]  # each with its base; bases come before their views
    start: dict[int, int]  # how far into its root each view starts
    placed: list[tuple[int, Placement]]  # the roots that have an offset in an arena
    results: frozenset[int]  # roots that the caller reads after the last task
    private: dict[int, str]  # by root: why no other register may ever lie on its bytes
    # For each register:
    root: Ints  # the one whose bytes it is
    writer: Ints
    users: Ragged  # of a root: every task that names it or a view of it, rising
    extents: list[int]  # the bytes of all its copies

    def task_name(self, position: int) -> str:
        return self.plan.graph.tasks[position].id

    def register(self, name: str) -> Register:
        return self.plan.graph.registers[self.numbers.row[name]]

    def root_name(self, name: str) -> str:
        return self.plan.graph.registers[int(self.root[self.numbers.row[name]])].id

    def start_of(self, name: str) -> int:
        return self.start.get(self.numbers.row[name], 0)

    def writer_of(self, name: str) -> int:
        return int(self.writer[self.numbers.row[name]])


def read_uses(plan: Plan) -> MemoryUses:
    graph, numbers = plan.graph, number_graph(plan.graph)
    registers, count = graph.registers, len(graph.registers)
    views, root, start = _views(graph, numbers), np.arange(count), dict[int, int]()
    for view, base in views:
        root[view], start[view] = root[base], start.get(base, 0) + registers[view].view_offset
    writer = np.full(count, GIVEN)
    writer[numbers.writes.items] = numbers.writes.owners
    used, users = numbers.uses()
    spots = (
        (row, plan.placements.get(r.id)) for row, r in enumerate(registers) if r.view_of is None and not r.external
    )
    inputs = [numbers.row[name] for name in graph.inputs]
    taken = [numbers.row[name] for name in graph.outputs] + (inputs if plan.options.keep_inputs else [])
    results = frozenset(root[taken].tolist())
    lent = (*inputs, *results) if graph.execution == "pipelined" else ()
    return MemoryUses(
        plan=plan,
        numbers=numbers,
        views=views,
        start=start,
        placed=[(row, spot) for row, spot in spots if spot],
        results=results,
        private=dict.fromkeys(lent, "is in the caller's hands while other iterations run")
        | {int(root[row]): ban for row, register in enumerate(registers) if (ban := _sharing_ban(register))},
        root=root,
        writer=writer,
        users=group_by_owner(root[used], users, count),
        extents=[padded(register, graph.alignment) * register.register_num for register in registers],
    )


def padded(register: Register, alignment: int) -> int:
    return (register.bytes + alignment - 1) // alignment * alignment


def _views(graph: Graph, numbers: Numbering) -> list[tuple[int, int]]:
    by_base = defaultdict(list)
    for row, register in enumerate(graph.registers):
        if register.view_of is not None:
            by_base[numbers.row[register.view_of]].append(row)
    views = [(view, base) for base, own in by_base.items() if graph.registers[base].view_of is None for view in own]
    for base, _ in views:  # grows as views of views are found
        views += [(view, base) for view in by_base.get(base, ())]
    return views


def _sharing_ban(register: Register) -> str | None:
    if register.persistable:
        return "is state"
    if not register.enable_mem_sharing or register.type == "other":
        return "may not share"
    return f"has {register.register_num} copies in flight" if register.register_num > 1 else None
