"""CP-SAT on small pools.

The first runs keep the order that annealing gave them. Before each of them stand the clones that annealing put there,
and one of every task that has run already, in that order. The model chooses which of these run.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from memplan.passes.recompute.problem import LASTING, LATEST, RecomputeProblem, RunSequence
from memplan.solve.budget import Budget
from memplan.solve.cpsat import MAX_OBJECTIVE, new_model, solve

if TYPE_CHECKING:
    from ortools.sat.python.cp_model import IntVar

_MOST_TASKS = 32
_MOST_VALUES = 96
_WORK = 0.5  # in CP-SAT's deterministic units, at effort 1


class _Candidate(NamedTuple):
    task: int
    is_first: bool
    ran: bool  # in the schedule to be improved


def improve_exactly(
    problem: RecomputeProblem, best: RunSequence, capacity: int, most_cost: int, budget: Budget
) -> list[int]:
    """The runs of a schedule that is no worse than `best`, or none."""
    is_small = len(problem.cost) <= _MOST_TASKS and len(problem.size) <= _MOST_VALUES
    fits_the_solver = sum(problem.size) * _MOST_VALUES <= MAX_OBJECTIVE
    is_perfect = best.rank(capacity) == (capacity, 0)
    if is_perfect or not (is_small and fits_the_solver and budget.effort and any(problem.cost)):
        return []
    candidates = list(_candidates(problem, best.runs))
    model = _Model(problem, candidates, capacity, max(capacity, best.peak), most_cost)
    runs: list[int] = []
    for objective in (model.peak, model.cost) if best.peak > capacity else (model.cost,):
        model.model.minimize(objective)
        values = None if budget.clock.must_stop() else solve(model.model, _WORK * budget.effort, budget.clock).values
        if values is None:
            break
        runs = [candidate.task for candidate, run in zip(candidates, model.runs, strict=True) if values[run.index]]
        model.model.add(model.peak <= values[model.peak.index])
        model.suggest([bool(values[run.index]) for run in model.runs])
    return runs


def _candidates(problem: RecomputeProblem, runs: Sequence[int]) -> Iterator[_Candidate]:
    done: list[int] = []
    for task in runs:
        if task not in done:
            stale = {one for one, updater in problem.updaters if updater in done}
            yield from (_Candidate(one, False, False) for one in done if problem.cost[one] and one not in stale)
        yield _Candidate(task, task not in done, True)
        done += [task] * (task not in done)


class _Model:
    def __init__(
        self, problem: RecomputeProblem, candidates: Sequence[_Candidate], low: int, high: int, most_cost: int
    ) -> None:
        self.problem, self.model = problem, new_model()
        unit, cost_unit = math.gcd(*problem.size), math.gcd(*problem.cost)
        self.size = [size // unit for size in problem.size]
        self.peak = self.model.new_int_var(low // unit, high // unit, "")
        self.runs = [self.model.new_int_var(int(candidate.is_first), 1, "") for candidate in candidates]
        prices = [0 if candidate.is_first else problem.cost[candidate.task] // cost_unit for candidate in candidates]
        self.cost = self.model.new_int_var(0, min(most_cost // cost_unit, sum(prices)), "")
        self.model.add(self.cost == sum(price * run for price, run in zip(prices, self.runs, strict=True)))
        self.reads: dict[int, list[int]] = defaultdict(list)
        self.writes: dict[int, list[int]] = defaultdict(list)
        for by_task, pairs in ((self.reads, problem.reads), (self.writes, problem.writes)):
            for task, value in pairs:
                by_task[task].append(value)
        written = {value for _, value in problem.writes}
        # Whether each value is kept, between the last candidate that may use it and the next.
        self.kept = {value: self._new_state(value) for value in range(len(self.size)) if value not in written}
        for candidate, run in zip(candidates, self.runs, strict=True):
            self._add_step(candidate, run)
        self.suggest([candidate.ran for candidate in candidates])

    def suggest(self, chosen: Sequence[bool]) -> None:
        self.model.clear_hints()  # type: ignore[no-untyped-call]
        for run, is_chosen in zip(self.runs, chosen, strict=True):
            self.model.add_hint(run, is_chosen)

    def _new_state(self, value: int) -> "IntVar":
        return self.model.new_int_var(int(self.problem.binding[value] == LASTING), 1, "")

    def _add_step(self, candidate: _Candidate, run: "IntVar") -> None:
        results = self.writes[candidate.task]
        load = sum(self.size[value] * kept for value, kept in self.kept.items())
        load += sum(self.size[value] for value in results) * run
        for value in self.reads[candidate.task]:
            before, self.kept[value] = self.kept[value], self._new_state(value)
            self.model.add(run <= before)
            self.model.add(self.kept[value] <= before)
        for value in results:
            if candidate.is_first:
                self.kept[value] = self._new_state(value)
            elif self.problem.binding[value] == LATEST:
                before, self.kept[value] = self.kept[value], self._new_state(value)
                self.model.add(self.kept[value] <= before + run)
        self.model.add(
            load - sum(self.size[value] * taken for value, taken in self._overwrites(results, run)) <= self.peak
        )

    def _overwrites(self, results: Sequence[int], run: "IntVar") -> list[tuple[int, "IntVar"]]:
        taken = {pair: self.model.new_bool_var("") for pair in self.problem.inplace if pair[0] in results}
        for value in sorted({value for pair in taken for value in pair}):
            uses = sum(choice for pair, choice in taken.items() if value in pair)
            self.model.add(uses <= run)
            if value not in results:
                self.model.add(uses + self.kept[value] <= 1)
        return [(result, choice) for (result, _), choice in taken.items()]
