"""The two searches for a schedule with clones, held against brute force."""

import numpy as np
import pytest

from memplan import _native
from memplan.passes.recompute.exact import improve_exactly
from memplan.passes.recompute.problem import ANY_COST
from memplan.passes.recompute.search import anneal, cheapest_runs, given_runs
from memplan.solve.budget import Budget, Clock
from recompute_cases import least_cost, random_problem, replayed


def budget(effort=1.0):
    return Budget(effort, 1, Clock(None))


def small_cases(seeds):
    """Each capacity that some schedule with clones meets, and its least cost."""
    for seed in seeds:
        problem = random_problem(seed, 10)
        given = given_runs(problem, budget())
        for capacity in range(given.peak - 1, 0, -1):
            if (cost := least_cost(problem, capacity)) is None:
                break
            yield problem, given, capacity, cost


@pytest.mark.parametrize("reorder", [False, True])
def test_annealing_gives_valid_schedules_and_measures_them_rightly(reorder):
    lowered = 0
    for seed in range(40):
        problem = random_problem(seed, 8 + 2 * seed, reorder)
        given = given_runs(problem, budget())
        found = anneal(problem, given.runs, given.peak * 2 // 3, ANY_COST, budget(0.02))
        assert replayed(problem, given.runs) == (given.peak, 0)
        assert replayed(problem, found.runs) == (found.peak, found.cost)
        assert problem.floor <= found.peak <= given.peak
        lowered += found.peak < given.peak
    assert lowered > 30


def test_small_problems_get_the_least_cost():
    cases = list(small_cases(range(12)))
    for problem, given, capacity, cost in cases:
        found = cheapest_runs(problem, given, capacity, budget(0.2))
        assert found.rank(capacity) == (capacity, cost)
    assert len(cases) > 12


def test_cp_sat_alone_finds_the_least_cost():
    for problem, given, capacity, cost in small_cases(range(12, 24)):
        peak, paid = replayed(problem, improve_exactly(problem, given, capacity, ANY_COST, budget()))
        assert (max(peak, capacity), paid) == (capacity, cost)


@pytest.mark.parametrize("seed", range(6))
def test_a_capacity_out_of_reach_gives_the_lowest_peak_within_the_cost(seed):
    problem, most_cost = random_problem(seed, 10), [3, ANY_COST][seed % 2]
    found = cheapest_runs(problem, given_runs(problem, budget()), 0, budget(0.2), most_cost)
    assert found.cost == least_cost(problem, found.peak) <= most_cost
    lower = least_cost(problem, found.peak - 1)
    assert lower is None or lower > most_cost


def test_a_failure_of_cp_sat_costs_only_its_improvement(monkeypatch):
    problem, given, capacity, _ = next(small_cases(range(12)))
    monkeypatch.setattr("ortools.sat.python.cp_model.CpSolver.solve", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="CP-SAT failed"):
        assert cheapest_runs(problem, given, capacity, budget()).peak <= capacity


GOOD = {
    "cost": [1, 0, 1],
    "size": [4, 4, 8],
    "binding": [0, 0, 2],
    "reads": [1, 0, 2, 0, 2, 1],
    "writes": [0, 0, 1, 1, 2, 2],
    "inplace": [1, 0],
    "edges": [0, 2],
    "updaters": [0, 2],
    "sequence": [0, 1, 0, 2],
}
LIMITS = {"capacity": 0, "most_cost": 9, "reorder": True, "moves": 100, "heat": 1.0, "keep_going": lambda *_: True}


def call(**changes):
    given = GOOD | LIMITS | changes
    return _native.recompute(**{key: np.array(v, np.int64) if key in GOOD else v for key, v in given.items()})


def test_a_useless_clone_is_removed():
    runs, peak, cost = call()
    assert (runs.tolist(), peak, cost) == ([0, 1, 2], 16, 0)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"cost": []}, "empty"),
        ({"cost": [1, -1, 1]}, "cost is out of bounds"),
        ({"cost": [1, 2**62, 1]}, "cost is out of bounds"),
        ({"size": [4, 4]}, "lengths differ"),
        ({"size": [4, 0, 8]}, "size is out of bounds"),
        ({"size": [2**60, 2**60, 8]}, "size is out of bounds"),
        ({"binding": [0, 3, 0]}, "binding"),
        ({"reads": [1]}, "pairs"),
        ({"reads": [3, 0]}, "index"),
        ({"reads": [1, -1]}, "index"),
        ({"reads": [1, 1]}, "backwards"),
        ({"writes": [0, 0, 1, 0]}, "two writers"),
        ({"inplace": [2, 1]}, "in place"),
        ({"inplace": [0, 1]}, "in place"),
        ({"edges": [2, 0]}, "backwards"),
        ({"updaters": [1, 1]}, "backwards"),
        ({"sequence": [0, 1]}, "never runs"),
        ({"sequence": [0, 1, 3]}, "index"),
        ({"sequence": [1, 0, 2]}, "out of order"),
        ({"sequence": [0, 1, 2, 0]}, "out of order"),
        ({"sequence": [0, 1, 1, 2]}, "runs twice"),
        ({"capacity": -1}, "limit"),
        ({"most_cost": -1}, "limit"),
        ({"moves": -1}, "moves"),
        ({"heat": float("nan")}, "heat"),
    ],
)
def test_the_native_search_refuses_bad_input(changes, complaint):
    with pytest.raises(ValueError, match=complaint):
        call(**changes)


def test_the_caller_can_end_the_search():
    assert call(moves=2**50, keep_going=lambda *_: False)[1] == 16
    with pytest.raises(ZeroDivisionError):
        call(moves=2**50, keep_going=lambda *_: 1 / 0)
