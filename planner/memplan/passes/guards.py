"""Guards protect the placement that a file came with, so a new plan starts without them."""

from dataclasses import replace

from memplan.model.graph import Graph


def without_guards(graph: Graph) -> Graph:
    guards = {register.id for register in graph.registers if register.guard}
    if not guards:
        return graph
    tasks = [
        task
        if guards.isdisjoint(task.reads + task.writes)
        else replace(task, reads=_without(task.reads, guards), writes=_without(task.writes, guards))
        for task in graph.tasks
    ]
    registers = [register for register in graph.registers if not register.guard]
    return replace(graph, registers=tuple(registers), tasks=tuple(tasks))


def _without(names: tuple[str, ...], unwanted: set[str]) -> tuple[str, ...]:
    return tuple(name for name in names if name not in unwanted)
