"""Time per iteration: the greatest ratio of cost to lag over the cycles of a marked graph. All of it is exact."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple


class MarkedEdge(NamedTuple):
    """`target` waits until `source` has finished the iteration `lag` before."""

    source: int
    target: int
    lag: int  # for a wait on a free copy, 0: the copies are its lag
    choice: int | None = None  # whose copies those are
    is_ctrl: bool = False


Cycle = Sequence[MarkedEdge]


class Cycles:
    def __init__(self, costs: Sequence[Fraction]) -> None:
        self._unit = math.lcm(*(cost.denominator for cost in costs))
        self._costs = [int(cost * self._unit) for cost in costs]
        self.slowest_task = max(costs, default=Fraction(0))
        self.work = 0  # waits looked at

    def cost(self, cycle: Cycle) -> Fraction:
        return Fraction(sum(self._costs[wait.source] for wait in cycle), self._unit)

    def time(self, waits: Sequence[MarkedEdge], copies: Sequence[int]) -> Fraction:
        time = self.slowest_task  # a task's iterations run in turn
        while found := self.slower_than(time, waits, copies):
            time = max(self.cost(cycle) / sum(lag(wait, copies) for wait in cycle) for cycle in found)
        return time

    def slower_than(self, time: Fraction, waits: Sequence[MarkedEdge], copies: Sequence[int]) -> list[Cycle]:
        """Some disjoint cycles that take longer than `time` for each iteration; none only if there is none.

        This is Bellman-Ford for the start times of a periodic schedule. With `waits` in `sweep_order` it needs few
        rounds. Where no schedule exists, the waits that last delayed each task close a cycle.
        """
        period, scale = (time * self._unit).as_integer_ratio()
        delays = [(w.source, w.target, self._costs[w.source] * scale - period * lag(w, copies), w) for w in waits]
        starts = [0] * len(self._costs)
        causes: dict[int, MarkedEdge] = {}
        while True:
            self.work += len(delays)
            is_settled = True
            for source, target, delay, wait in delays:
                if starts[source] + delay > starts[target]:
                    starts[target], causes[target], is_settled = starts[source] + delay, wait, False
            if is_settled:
                return []
            if found := _closed_cycles(causes):
                return found


def lag(wait: MarkedEdge, copies: Sequence[int]) -> int:
    return wait.lag if wait.choice is None else copies[wait.choice]


def sweep_order(wait: MarkedEdge) -> tuple[bool, int]:
    """Forward waits from the first task to the last, then backward ones from the last to the first."""
    is_backward = wait.source > wait.target
    return is_backward, -wait.source if is_backward else wait.source


def _closed_cycles(causes: dict[int, MarkedEdge]) -> list[Cycle]:
    cycles: list[Cycle] = []
    reached_from: dict[int, int] = {}
    for start in causes:
        task = start
        while task in causes and task not in reached_from:
            reached_from[task] = start
            task = causes[task].source
        if reached_from.get(task) == start:
            cycle = [causes[task]]
            while cycle[-1].source != task:
                cycle.append(causes[cycle[-1].source])
            cycles.append(cycle)
    return cycles
