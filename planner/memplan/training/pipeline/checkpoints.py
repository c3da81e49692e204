"""Recomputation in a pipeline. What a stage keeps for its backward pass counts once for each micro-batch in flight.

A choice names the kept values that are dropped, and the checkpoints at which the chains that remake them start.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import accumulate
from typing import NamedTuple

from memplan.lifetimes.storages import map_storages
from memplan.model.graph import Register, Task
from memplan.passes.cloning import Cloner, rewire_result, rewire_task
from memplan.training.pipeline.program import RECEIVE, REPEATED, SEND, TrainingProgram, stage_of
from memplan.training.pipeline.schedules import BACKWARD, FORWARD

_SEGMENTS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
_LEVELS = 24  # how many lengths of the list of dropped values are tried


class CheckpointChoice(NamedTuple):
    cost: float  # of the clones, for one micro-batch
    bytes: int  # an estimate
    remade: frozenset[str]  # the backward pass gets these from clones


class _Part(NamedTuple):
    forward: Sequence[Task]
    backward: Sequence[Task]
    clonable: Set[str]  # registers


class Recomputer:
    def __init__(self, program: TrainingProgram) -> None:
        self.program = program
        self.storage_map = map_storages(program.graph)
        cloner = Cloner(self.storage_map)
        passes: dict[tuple[int, str], list[Task]] = {}
        for task in program.graph.tasks:
            passes.setdefault((stage_of(task), program.phases[task.id]), []).append(task)
        self.parts = {
            part: _Part(tasks, passes.get((part, BACKWARD), ()), {n for t in tasks for n in self._remakable(t, cloner)})
            for (part, phase), tasks in passes.items()
            if phase == FORWARD
        }

    def choices(self, part: int, in_flight: int) -> list[CheckpointChoice]:
        """From no clones on: each costs more than the one before, and needs fewer bytes."""
        own = self.parts[part]
        saved = {name for task in own.backward for name in task.reads} & own.clonable
        by_price = sorted(saved, key=self._price)
        lengths = sorted({-(-len(by_price) * level // _LEVELS) for level in range(1, _LEVELS + 1)})
        tried = {
            frozenset(own.clonable - held - set(by_price[length:]))
            for held in self._checkpoints(own)
            for length in lengths
        }
        front = [self._estimate(own, frozenset(), in_flight)]
        estimates = (self._estimate(own, remade, in_flight) for remade in tried)
        for choice in sorted(estimates, key=lambda choice: (choice.cost, choice.bytes, sorted(choice.remade))):
            if choice.bytes < front[-1].bytes:
                front.append(choice)
        return front

    def apply_choices(self, chosen: Mapping[int, CheckpointChoice]) -> TrainingProgram:
        cloner, program = Cloner(self.storage_map), self.program
        replacing: dict[str, list[Task]] = {}
        registers: list[Register] = []
        for part, choice in chosen.items():
            renaming: dict[str, str] = {}
            for task, originals in self._with_clones(self.parts[part], choice.remade):
                replacing[task.id] = []
                for original in originals:
                    clone, results = cloner.clone(original, {n: renaming[n] for n in original.reads if n in renaming})
                    renaming |= {name: result.id for name, result in results.items() if name in choice.remade}
                    replacing[task.id].append(clone)
                    registers += results.values()
                replacing[task.id].append(rewire_task(task, renaming))
                registers += [rewire_result(program.registers[name], renaming) for name in task.writes]
        tasks = ((new, program.phases[old.id]) for old in program.graph.tasks for new in replacing.get(old.id, [old]))
        return program.with_tasks(tasks, registers)

    def _remakable(self, task: Task, cloner: Cloner) -> list[str]:
        """Its results, if running it later would give what the backward pass finds in them."""
        if task.role != "forward" or task.op in (SEND, RECEIVE) or not cloner.may_clone(task):
            return []
        statistics = {storage.register.id for storage in cloner.statistics(task)}
        if any(self._changes_after(name, task) for name in task.reads if name not in statistics):
            return []
        return [name for name in task.writes if not self._changes_after(name, task)]

    def _changes_after(self, name: str, task: Task) -> bool:
        is_state = self.program.registers[name].persistable  # other micro-batches change it too
        return any(
            name in user.updates and (is_state or user.order_in_graph > task.order_in_graph)
            for user in self.program.users[name]
            if self.program.phases[user.id] in REPEATED
        )

    def _price(self, name: str) -> tuple[float, int, str]:
        writer = self.program.writers[name]
        return (writer.cost or 0.0) / max(self.program.registers[name].bytes, 1), writer.order_in_graph, name

    def _checkpoints(self, part: _Part) -> Iterator[set[str]]:
        """What crosses the cuts that split the forward pass into segments of about equal bytes."""
        position = {task.id: index for index, task in enumerate(part.forward)}
        spans = {
            name: (index, max(position.get(user.id, index) for user in self.program.users[name]))
            for index, task in enumerate(part.forward)
            for name in task.writes
        }
        change, written = [0] * (len(part.forward) + 1), [0] * len(part.forward)
        for name, (first, last) in spans.items():
            size = self.program.registers[name].bytes
            change[first], written[first] = change[first] + size, written[first] + size
            change[last] -= size
        crossing, total = list(accumulate(change)), list(accumulate(written))
        for count in (count for count in _SEGMENTS if count <= len(part.forward)):
            marks = [bisect_left(total, total[-1] * step // (4 * count)) for step in range(4 * count)]
            near = [(marks[at], range(marks[at - 1], marks[at + 1] + 1)) for at in range(4, 4 * count, 4)]
            cuts = [min(window, key=lambda cut: (crossing[cut], abs(cut - aim))) for aim, window in near]
            yield {name for name, (first, last) in spans.items() if any(first <= cut < last for cut in cuts)}

    def _with_clones(self, part: _Part, remade: Set[str]) -> Iterator[tuple[Task, list[Task]]]:
        """Each backward task, with the forward tasks that run again just before it."""
        cloned: set[str] = set()
        for task in part.backward:
            originals, wanted = [], list(task.reads)
            while wanted:
                if (name := wanted.pop()) in remade and (writer := self.program.writers[name]).id not in cloned:
                    cloned.add(writer.id)
                    originals.append(writer)
                    wanted += writer.reads
            yield task, sorted(originals, key=lambda original: original.order_in_graph)

    def _estimate(self, part: _Part, remade: frozenset[str], in_flight: int) -> CheckpointChoice:
        steps = list(self._with_clones(part, remade))
        backward = [step for task, originals in steps for step in (*originals, task)]
        used = {name for task in backward for name in task.reads + task.updates}
        kept = {name for task in part.forward for name in task.writes if name in used and name not in remade}
        workspace = max(self._peak(part.forward, kept), self._peak(backward, set()))
        size = in_flight * sum(self.program.registers[name].bytes for name in kept) + workspace
        return CheckpointChoice(sum(task.cost or 0.0 for _, originals in steps for task in originals), size, remade)

    def _peak(self, tasks: Sequence[Task], apart: Set[str]) -> int:
        last = {name: index for index, task in enumerate(tasks) for name in task.reads + task.updates + task.writes}
        change = [0] * (len(tasks) + 1)
        for index, task in enumerate(tasks):
            for name in task.writes:
                if name not in apart:
                    change[index] += self.program.registers[name].bytes
                    change[last[name] + 1] -= self.program.registers[name].bytes
        return max(accumulate(change))
