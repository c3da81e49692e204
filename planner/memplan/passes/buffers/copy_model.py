"""The CP-SAT model: the copies that take the fewest bytes and give every known cycle enough lag."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from memplan.lifetimes.storages import Storage
from memplan.passes.buffers.marked_graph import Copies, MarkedGraph
from memplan.solve import cpsat
from memplan.solve.budget import Clock

if TYPE_CHECKING:
    from ortools.sat.python.cp_model import IntVar, LinearExprT

_MOST_UNITS = 2**36

Sharing = frozenset[tuple[int, bool]]  # for some choices, whether the register has one copy and so shares


class CycleConstraint(NamedTuple):
    """A cycle. If it runs through ctrl registers, it exists only while registers share as they did."""

    cost: Fraction
    lag: int
    choices: tuple[int, ...]  # whose copies add to the lag
    exists_if: Sharing = frozenset()


class PackedMemory(NamedTuple):
    """What a memory was seen to need beside the registers that were given bytes of their own."""

    memory: str
    bytes: int
    sharing: Sharing


class CopyProblem(NamedTuple):
    time: Fraction
    capacity: Mapping[str, int]
    cycles: Iterable[CycleConstraint]
    packed: Iterable[PackedMemory]
    apart: Iterable[int]  # choices that must not share


class CopySolution(NamedTuple):
    copies: Copies
    bytes: dict[str, int]  # by memory, as the model has it


class CopyModel:
    """Shared bytes count as the most that are live at once, which the packer has to confirm."""

    def __init__(self, marked: MarkedGraph, problem: CopyProblem) -> None:
        self.marked, self.model = marked, cpsat.new_model()
        storages = [storage for storage in marked.storage_map.storages if not storage.register.external]
        total = sum(s.size * s.register.register_num for s in storages)
        total += sum(choice.storage.size * choice.most for choice in marked.choices)
        self.unit = max(math.gcd(*(storage.size for storage in storages)), -(-total // _MOST_UNITS), 1)
        self.top = 2 * (self._units(total) + len(storages) + sum(choice.most for choice in marked.choices))
        self.copies = [self.model.new_int_var(choice.least, choice.most, "") for choice in marked.choices]
        self.shares = {i: self._one_copy(i) for i, choice in enumerate(marked.choices) if choice.storage.may_share}
        by_memory = defaultdict(list)
        for storage in storages:
            by_memory[storage.register.memory].append(storage)
        self.rest = {memory: self._rest(own) for memory, own in by_memory.items()}
        self.totals = {memory: self._total(memory, own) for memory, own in by_memory.items()}
        self._add_problem(problem)

    def solve(self, work: float, clock: Clock) -> tuple[CopySolution | None, float]:
        values, _, spent = cpsat.solve(self.model, work, clock, linearization_level=2)
        if values is None:
            return None, spent
        sizes = {memory: values[total.index] * self.unit for memory, total in self.totals.items()}
        return CopySolution(tuple(values[count.index] for count in self.copies), sizes), spent

    def _add_problem(self, problem: CopyProblem) -> None:
        for cycle in problem.cycles:
            if (missing := math.ceil(cycle.cost / problem.time) - cycle.lag) > 0:
                enough = self.model.add(sum(self.copies[choice] for choice in cycle.choices) >= missing)
                enough.only_enforce_if(self._literals(cycle.exists_if))
        for memory, size, sharing in problem.packed:
            self.model.add(self.rest[memory] >= self._units(size)).only_enforce_if(self._literals(sharing))
        for choice in problem.apart:
            self.model.add(self.shares[choice] == 0)
        for memory, total in self.totals.items():
            if memory in problem.capacity:
                self.model.add(total <= min(problem.capacity[memory] // self.unit, self.top))
        free = [index for index, choice in enumerate(self.marked.choices) if not choice.storage.size]
        most_free = sum(self.marked.choices[index].most for index in free)
        weight = min(1 + most_free, cpsat.MAX_OBJECTIVE // (self.top + 1))
        self.model.minimize(weight * sum(self.totals.values()) + sum(self.copies[index] for index in free))

    def _literals(self, sharing: Sharing) -> list["IntVar"]:
        return [self.shares[choice] if shares else ~self.shares[choice] for choice, shares in sorted(sharing)]  # type: ignore[misc]

    def _units(self, size: int) -> int:
        return -(-size // self.unit)

    def _one_copy(self, choice: int) -> "IntVar":
        shares, most = self.model.new_bool_var(""), self.marked.choices[choice].most
        self.model.add(self.copies[choice] >= 2 - shares)
        self.model.add(self.copies[choice] <= most - (most - 1) * shares)
        return shares

    def _total(self, memory: str, storages: Sequence[Storage]) -> "IntVar":
        chosen = [(self.marked.choice_of[s], self._units(s.size)) for s in storages if s in self.marked.choice_of]
        total = self.model.new_int_var(0, self.top, "")
        own = sum(size * (self.copies[choice] - self.shares.get(choice, 0)) for choice, size in chosen)
        self.model.add(total == self.rest[memory] + own)
        return total

    def _rest(self, storages: Sequence[Storage]) -> "IntVar":
        fixed = [s for s in storages if not s.may_share and s not in self.marked.choice_of]
        regions = defaultdict(list)
        for storage in storages:
            if storage.may_share:
                regions[storage.region].append(storage)
        rest = self.model.new_int_var(0, self.top, "")
        peaks = [self._peak(own) for own in regions.values()]
        # Exclusive chains lie on each other.
        for counted in [[peak] for peak in peaks] if self.marked.graph.exclusive_chains else [peaks]:
            self.model.add(rest >= self._units(sum(s.size * s.register.register_num for s in fixed)) + sum(counted))
        return rest

    def _peak(self, storages: Sequence[Storage]) -> "IntVar":
        """A running level, stated wherever a register is about to end, keeps the model linear in size."""
        aliases = self.marked.storage_map.aliases
        yielding = {
            (aliases[name].storage, result.writer)
            for result in storages
            for name in (*result.register.may_overwrite, *(overlap.register for overlap in result.register.may_overlap))
        }
        events = [(storage.users[0], 1, index) for index, storage in enumerate(storages)]
        for index, storage in enumerate(storages):
            if not storage.lasting:
                events.append((storage.users[-1] + ((storage, storage.users[-1]) not in yielding), -1, index))
        peak = self.model.new_int_var(0, self.top, "")
        terms: list[LinearExprT] = []
        is_rising = False
        for _, sign, index in sorted(events):
            if is_rising and sign < 0:
                level = self.model.new_int_var(0, self.top, "")
                self.model.add(level == sum(terms))
                self.model.add(peak >= level)
                terms = [level]
            shares = self.shares.get(self.marked.choice_of.get(storages[index], -1), 1)
            terms.append(sign * self._units(storages[index].size) * shares)
            is_rising = sign > 0
        self.model.add(peak >= sum(terms))
        return peak
