"""CP-SAT, run so that its answer is reproducible, can be interrupted, and is read only when there is one."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from memplan.solve.budget import Clock

if TYPE_CHECKING:
    from ortools.sat.python.cp_model import CpModel

# Objectives pass through doubles, and sums of domains must fit an int64.
MAX_OBJECTIVE = 2**50


class SolverResult(NamedTuple):
    values: list[int] | None  # by variable index
    complete: bool  # the values are optimal or, if there are none, none exist
    work: float  # in CP-SAT's deterministic units


@contextmanager
def warn_on_failure() -> Iterator[None]:
    """Around all work with OR-Tools. If it cannot be imported, or fails, the caller goes on with what it had."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"CP-SAT failed, so a better plan may exist: {error!r:.200}", RuntimeWarning, stacklevel=1)


def new_model() -> "CpModel":
    from ortools.sat.python import cp_model  # late: the import takes most of a second

    return cp_model.CpModel()


def solve(model: "CpModel", work: float, clock: Clock, **parameters: object) -> SolverResult:
    from concurrent.futures import ThreadPoolExecutor, wait

    from ortools.sat.python import cp_model

    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1  # more are not deterministic
    solver.parameters.max_deterministic_time = work
    solver.parameters.catch_sigint_signal = False  # its handler would stay installed and kill Python
    for name, value in parameters.items():
        setattr(solver.parameters, name, value)
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(solver.solve, model)
        try:
            while not wait([search], timeout=0.05).done:
                if clock.must_stop():
                    solver.stop_search()
        finally:
            solver.stop_search()
    status = search.result()
    found = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    # A stopped search has been known to report OPTIMAL.
    complete = status in (cp_model.OPTIMAL, cp_model.INFEASIBLE) and not clock.cut_short
    return SolverResult(list(solver.response_proto.solution) if found else None, complete, solver.deterministic_time)
