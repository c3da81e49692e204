"""What the graph allows: which tasks may be fused, who needs their results, and how late they may run."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable

from memplan.lifetimes.storages import Storage, StorageMap
from memplan.model.exclusion import interleaved_chains
from memplan.model.graph import Register, Task
from memplan.passes.costs import task_costs

FUSIBLE = ("elementwise", "broadcast", "injective", "reduction")  # from the most regular pattern to the least


class Fusibility:
    """Tasks are positions in `graph.tasks`."""

    def __init__(self, storage_map: StorageMap) -> None:
        graph = storage_map.graph
        self.storage_map, self.tasks, self.registers = storage_map, graph.tasks, storage_map.registers
        self.storage = {name: alias.storage for name, alias in storage_map.aliases.items()}
        self.costs = task_costs(graph)
        self.source = self._sources()
        self.needed_by: dict[str, list[int]] = defaultdict(list)  # by source
        self.awaited_by: dict[str, list[int]] = defaultdict(list)  # by task id
        self._changers: dict[Storage, list[int]] = defaultdict(list)
        for position, task in enumerate(graph.tasks):
            self._record_uses(position, task)
        observed = (*graph.outputs, *(register.id for register in graph.registers if _asks_for_bytes(register)))
        self.must_exist = {self.source[name] for name in observed}
        # Who waits for a member comes to wait for its whole fusion, which could leave exclusive chains in a deadlock.
        self.allows_new_waits = not interleaved_chains(graph)
        self.settings = [self._setting(task) for task in graph.tasks]

    def _sources(self) -> dict[str, str]:
        """Each register stands for itself, except that a view with no writer comes and goes with its base."""
        sources: dict[str, str] = {}
        for name in self.storage_map.aliases:
            base = self.registers[name].view_of
            sources[name] = name if base is None or name in self.storage_map.index.writers else sources[base]
        return sources

    def _record_uses(self, position: int, task: Task) -> None:
        for name in (*task.reads, *task.updates, *self._bases(task)):
            self.needed_by[self.source[name]].append(position)
        for name in task.after:
            self.awaited_by[name].append(position)
        # An unknown operator has effects, and nothing says that it leaves its operands as they were.
        for name in task.updates + task.reads if task.effects else task.updates:
            self._changers[self.storage[name]].append(position)

    def _bases(self, task: Task) -> list[str]:
        return [base for name in task.writes if (base := self.registers[name].view_of) is not None]

    def _setting(self, task: Task) -> Hashable | None:
        """What the members of one fusion have in common; None for a task that stays as it is."""
        if task.kind not in FUSIBLE or task.effects or task.updates or task.members:
            return None
        results = [self.storage[name].register for name in task.writes if self.registers[name].bytes]
        memories = {result.memory for result in results}
        is_fixed = any(_is_fixed(self.storage[name].register) for name in task.reads + task.writes)
        if len(memories) != 1 or is_fixed or not set(self._bases(task)) <= set(task.reads):
            return None
        return task.chain_id, task.stage, task.role, task.runs, memories.pop()

    def writes_view(self, position: int) -> bool:
        return bool(self._bases(self.tasks[position]))

    def deadline(self, position: int) -> float:
        """The first later task that may change one of this task's operands."""
        soonest = math.inf
        for name in self.tasks[position].reads:
            changers = self._changers.get(self.storage[name], ())
            if (index := bisect_right(changers, position)) < len(changers):
                soonest = min(soonest, changers[index])
        return soonest


def _asks_for_bytes(register: Register) -> bool:
    return not register.enable_mem_sharing or register.register_num > 1


def _is_fixed(register: Register) -> bool:
    """Pins and gaps were chosen for the present lifetimes, and only dense tensors can be taken element by element."""
    return (
        register.pinned_offset is not None or bool(register.gaps) or (register.type != "dense" and register.bytes > 0)
    )
