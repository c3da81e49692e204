"""The search for one pool's schedule: annealing, and CP-SAT after it where the pool is small."""

from collections.abc import Sequence

from memplan import _native
from memplan.passes.recompute.exact import improve_exactly
from memplan.passes.recompute.problem import ANY_COST, RecomputeProblem, RunSequence
from memplan.solve import cpsat
from memplan.solve.budget import Budget
from memplan.util.bulk import ints
from memplan.util.paths import pair_array

_MOVES_PER_TASK = 3000
_MOST_MOVES = 4_000_000  # unless that leaves a task too few to be tried at all
_FEWEST_MOVES_PER_TASK = 200
_FEW_TASKS = 2000  # with more than twice as many, saving clones gets less than half of the effort again
_WARM = 0.1  # the heat at which a good schedule is adjusted, not forgotten


def measure_runs(problem: RecomputeProblem, runs: Sequence[int], budget: Budget) -> RunSequence:
    return anneal(problem, runs, 0, ANY_COST, budget.aside(0))


def given_runs(problem: RecomputeProblem, budget: Budget) -> RunSequence:
    return measure_runs(problem, range(len(problem.cost)), budget)


def cheapest_runs(
    problem: RecomputeProblem, start: RunSequence, capacity: int, budget: Budget, most_cost: int = ANY_COST
) -> RunSequence:
    """The cheapest schedule found within `capacity`, or else the one with the lowest peak."""
    capacity = max(capacity, problem.floor)
    best = anneal(problem, start.runs, capacity, most_cost, budget, _WARM if start.cost else 1)
    if best.peak > capacity and best.cost:  # it has paid for clones towards a capacity that it did not reach
        best = anneal(
            problem, best.runs, best.peak, most_cost, budget.share(min(0.5, _FEW_TASKS / len(problem.cost))), _WARM
        )
    with cpsat.warn_on_failure():
        if runs := improve_exactly(problem, best, capacity, most_cost, budget):
            best = min(best, measure_runs(problem, runs, budget), key=lambda schedule: schedule.rank(capacity))
    return best


def anneal(
    problem: RecomputeProblem, runs: Sequence[int], capacity: int, most_cost: int, budget: Budget, heat: float = 1
) -> RunSequence:
    pairs = (problem.reads, problem.writes, problem.inplace, problem.edges, problem.updaters)
    reads, writes, inplace, edges, updaters = map(pair_array, pairs)
    tasks = len(problem.cost)
    moves = max(min(_MOVES_PER_TASK * tasks, _MOST_MOVES), _FEWEST_MOVES_PER_TASK * tasks)
    found, peak, cost = _native.recompute(
        *(ints(problem.cost), ints(problem.size), ints(problem.binding), reads, writes, inplace, edges, updaters),
        sequence=ints(runs),
        capacity=capacity,
        most_cost=most_cost,
        reorder=problem.reorder,
        moves=int(min(budget.effort * moves, 2**50)),
        heat=heat,
        keep_going=budget.aside(0).keep_going,
    )
    return RunSequence(found.tolist(), peak, cost)
