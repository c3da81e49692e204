"""Recomputation in one pool of shared bytes, as plain numbers.

A schedule lists tasks, each as often as it runs. Its first run is the original, and the others are clones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memplan.util.paths import Pair

# Which run of its writer the users of a value read. A lasting value is the first run's, and never dies.
LATEST, FIRST, LASTING = range(3)
ANY_COST = 2**62


@dataclass(frozen=True)
class RecomputeProblem:
    cost: Sequence[int]  # by task: of a clone, or 0 if there may be none
    size: Sequence[int]  # by value
    binding: Sequence[int]
    reads: Sequence[Pair]  # task and value
    writes: Sequence[Pair]
    inplace: Sequence[Pair]  # a result and the value that it may overwrite, by preference
    edges: Sequence[Pair]  # between first runs
    updaters: Sequence[Pair]  # a task, and one that updates its operand: no clone may follow that
    reorder: bool  # whether first runs may move

    @property
    def floor(self) -> int:
        """No schedule has a lower peak: each task needs its operands, and what lasts is all there at the end."""
        need = [0] * len(self.cost)
        overwriting = {result for result, _ in self.inplace}
        for task, value in (*self.reads, *(pair for pair in self.writes if pair[1] not in overwriting)):
            need[task] += self.size[value]
        return max(
            *need, sum(size for size, binding in zip(self.size, self.binding, strict=True) if binding == LASTING)
        )


class RunSequence(NamedTuple):
    runs: Sequence[int]
    peak: int
    cost: int

    def rank(self, capacity: int) -> tuple[int, int]:
        return max(self.peak, capacity), self.cost
