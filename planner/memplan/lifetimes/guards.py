"""Registers that serve only the placement, or the order, that a file came with."""

from dataclasses import replace

from memplan.model.graph import Graph, register_columns


def without_guards(graph: Graph) -> Graph:
    return _without_registers(graph, "guard")


def without_ordering(graph: Graph) -> Graph:
    return _without_registers(graph, "ordering")


def _without_registers(graph: Graph, key: str) -> Graph:
    columns = register_columns(graph)
    unwanted = {columns["id"][row] for row in columns.rows_with(key)}
    if not unwanted:
        return graph
    tasks = [
        task
        if unwanted.isdisjoint(task.reads + task.writes)
        else replace(task, reads=_without(task.reads, unwanted), writes=_without(task.writes, unwanted))
        for task in graph.tasks
    ]
    registers = [register for register in graph.registers if register.id not in unwanted]
    return replace(graph, registers=tuple(registers), tasks=tuple(tasks))


def _without(names: tuple[str, ...], unwanted: set[str]) -> tuple[str, ...]:
    return tuple(name for name in names if name not in unwanted)
