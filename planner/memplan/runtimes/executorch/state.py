"""Updating state where it lies.

An export computes the new value of a buffer, such as a KV cache, into a tensor of its own, and copies that back at the
end. If the kernel can run in place and nothing needs the old value afterwards, its result can be the buffer itself.
"""

from collections import defaultdict
from dataclasses import replace

from memplan.formats.executorch.kernels import COPY_INTO, kernel_table
from memplan.formats.executorch.program import JUMP
from memplan.model.graph import Graph
from memplan.model.validation import validate_graph


def with_state_updated_in_place(graph: Graph) -> Graph:
    """The same graph if there is no such state. Every view in it names its last base."""
    registers, tasks = {register.id: register for register in graph.registers}, list(graph.tasks)
    roots = {name: register.view_of or name for name, register in registers.items()}
    users: dict[str, list[int]] = defaultdict(list)
    updaters: dict[str, list[int]] = defaultdict(list)
    for position, task in enumerate(tasks):
        for root in {roots[name] for name in task.reads + task.writes + task.updates}:
            users[root].append(position)
        for root in {roots[name] for name in task.updates}:
            updaters[root].append(position)
    branching = {task.chain_id for task in tasks if task.op == JUMP}
    outputs, moved = {roots[name] for name in graph.outputs}, {}
    for position, copy in enumerate(graph.tasks):
        if copy.op != COPY_INTO or copy.chain_id in branching or len(copy.reads) != 2 or len(copy.updates) != 1:
            continue
        state, result = (roots[name] for name in copy.reads)
        if not registers[state].persistable or result in outputs or result in moved or updaters[result]:
            continue
        writer = tasks[written := users[result][0]]
        operands = [name for name in writer.reads if roots[name] == state]
        is_allowed = len(operands) == 1 and operands[0] in registers[result].may_overwrite
        is_free = registers[result].memory == registers[state].memory and registers[result].pinned_offset is None
        if is_allowed and is_free and [user for user in users[state] if user > written] == [position]:
            moved[result] = state
            writes = tuple(name for name in writer.writes if name != result)
            tasks[written] = replace(writer, writes=writes, updates=(*writer.updates, result))
    if not moved:
        return graph
    for name, register in registers.items():
        if roots[name] in moved:
            registers[name] = replace(register, view_of=moved[roots[name]], may_overwrite=(), copy_of=(), alignment=1)
    return validate_graph(replace(graph, registers=tuple(registers.values()), tasks=tuple(tasks)))


def kernels_in_place_on_state(graph: Graph) -> list[str]:
    """Those that have a result of their own, which the graph makes a view of state."""
    state = {register.id for register in graph.registers if register.persistable}
    views = {register.id for register in graph.registers if register.view_of in state}
    ops = {task.op for task in graph.tasks if not views.isdisjoint(task.updates)}
    return sorted(op for op, kernel in kernel_table().items() if kernel.inplace and op in ops)
