"""A pipelined graph as a marked graph, in which the copies of some registers are yet to be chosen."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple

from memplan.lifetimes.edges import runtime_edges
from memplan.lifetimes.storages import Storage, map_storages
from memplan.model.graph import Graph, Register
from memplan.model.plans import Plan
from memplan.passes.buffers.cycles import Cycles, MarkedEdge, sweep_order
from memplan.passes.context import PassContext
from memplan.passes.costs import task_costs
from memplan.util.errors import InputError, quoted

Copies = tuple[int, ...]  # one for each choice


class CopyRange(NamedTuple):
    storage: Storage  # with the fewest copies; if it may share, it stops at two
    least: int
    most: int
    given: int


class MarkedGraph:
    """Tasks are positions in `graph.tasks`. After them comes one that costs nothing for each input: its refilling."""

    def __init__(self, graph: Graph, context: PassContext) -> None:
        self.graph = graph
        ranges = ranges_of(graph)
        fewest = _with_copies(graph, {name: least for name, (least, _) in ranges.items()})
        self.storage_map = map_storages(fewest, context.options.keep_inputs, context.merge_chains)
        inputs = [storage for storage in self.storage_map.storages if storage.is_input]
        self._refills = {storage: len(graph.tasks) + index for index, storage in enumerate(inputs)}
        # Through their decimal form, so that 0.1 + 0.2 is no slower than 0.3.
        costs = [Fraction(str(cost)) * task.runs for cost, task in zip(task_costs(graph), graph.tasks, strict=True)]
        self.elapsed = [Fraction(0), *accumulate(costs)]  # before each task, if they ran one at a time
        self.cycles = Cycles(costs + [Fraction(0)] * len(inputs))
        self.serial_time = self.elapsed[-1]
        enough = math.ceil(self.serial_time / (self.cycles.slowest_task or 1))  # to hide any cycle
        given = {register.id: register.register_num for register in graph.registers}
        self.choices = [
            CopyRange(self.storage_map.storage_of(name), least, min(most, max(enough, given[name], 2)), given[name])
            for name, (least, most) in ranges.items()
        ]
        self.choice_of = {choice.storage: index for index, choice in enumerate(self.choices)}
        waits = [*self._edges(), *self._waits_for_copies(), *self._waits_of_view_writers()]
        self.waits = sorted(dict.fromkeys(waits), key=sweep_order)

    def _edges(self) -> Iterator[MarkedEdge]:
        """All that does not depend on copies: with two of everything, no wait for a copy is within one iteration."""
        count = len(self.graph.tasks)
        doubled = _with_copies(self.graph, {register.id: 2 for register in self.graph.registers})
        for source, target in runtime_edges(map_storages(doubled)).tolist():
            if source < count and source != target % count:
                yield MarkedEdge(source, target % count, target // count)
        for storage, refill in self._refills.items():
            yield from (MarkedEdge(refill, user, 0) for user in storage.users)

    def _waits_for_copies(self) -> Iterator[MarkedEdge]:
        for storage in self.storage_map.storages:
            writer, choice = self._refills.get(storage, storage.writer), self.choice_of.get(storage)
            if writer is not None:
                lag = storage.register.register_num if choice is None else 0
                yield from (MarkedEdge(user, writer, lag, choice) for user in storage.users if user != writer)

    def _waits_of_view_writers(self) -> Iterator[MarkedEdge]:
        """A view's writer waits too. Only if its base has no writer can that be the slowest cycle."""
        registers, writers = self.storage_map.registers, self.storage_map.index.writers
        for user, task in enumerate(self.graph.tasks):
            for name in task.reads + task.writes + task.updates:
                storage, view = self.storage_map.aliases[name].storage, registers[name]
                while storage.writer is None and not storage.is_input and view.view_of is not None:
                    if writers.get(view.id, user) != user:
                        yield MarkedEdge(user, writers[view.id], max(view.register_num, storage.register.register_num))
                    view = registers[view.view_of]

    def waits_in(self, plan: Plan) -> list[MarkedEdge]:
        at = self.storage_map.index.position
        ctrl = [MarkedEdge(at[ctrl.source], at[ctrl.target], ctrl.lag, is_ctrl=True) for ctrl in plan.ctrl_registers]
        return sorted(self.waits + ctrl, key=sweep_order)

    def with_copies(self, copies: Sequence[int]) -> Graph:
        names = (choice.storage.register.id for choice in self.choices)
        return _with_copies(self.graph, dict(zip(names, copies, strict=True)))


def _with_copies(graph: Graph, copies: Mapping[str, int]) -> Graph:
    registers = tuple(
        register if count == register.register_num else replace(register, register_num=count)
        for register in graph.registers
        for count in [copies.get(register.id, register.register_num)]
    )
    return replace(graph, registers=registers)


def ranges_of(graph: Graph) -> dict[str, tuple[int, int]]:
    ranges = {}
    for register in graph.registers:
        given = register.register_num
        least, most = register.min_register_num or given, register.max_register_num or given
        if not least <= given <= most:
            raise InputError(
                f"--buffers: register {quoted(register.id)} has register_num {given}, but its min_register_num and "
                f"max_register_num make the range {least} to {most}"
            )
        least = least if register.bytes else given  # there is nothing to save
        if least < most and _may_change(register):
            ranges[register.id] = least, most
    return ranges


def _may_change(register: Register) -> bool:
    is_given = register.external or register.persistable or register.pinned_offset is not None
    return register.view_of is None and not is_given
