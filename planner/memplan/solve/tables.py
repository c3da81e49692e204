"""A verified plan for an interval table, which needs no graph."""

from collections.abc import Sequence

import numpy as np

from memplan.model.graph import DEFAULT_MEMORY
from memplan.model.options import Options
from memplan.model.table import UNSET, Table, TablePlan
from memplan.solve.budget import Budget, budget_for
from memplan.solve.memories import solve_memories
from memplan.solve.problem import Intervals, MemoryProblem
from memplan.util.bulk import ints
from memplan.util.errors import located
from memplan.verifier import check_table, require_safe


def plan_table(table: Table, options: Options, budget: Budget) -> TablePlan:
    intervals = Intervals(table.lower, table.upper, table.size, table.alignment, table.offset, table.hint, table.gaps)
    problem = MemoryProblem(intervals, table.ids, np.zeros_like(table.size), chains=[(0,)])
    with located(table.origin.name if table.origin else None):
        outcome = solve_memories({DEFAULT_MEMORY: problem}, options, budget)
    offsets = outcome.layouts[DEFAULT_MEMORY].offsets
    require_safe(check_table(table, offsets, outcome.summary.arena_bytes))
    return TablePlan(
        table=table,
        offsets=offsets,
        memories=outcome.memories,
        summary=outcome.summary,
        options=options,
        regions=outcome.regions,
    )


def plan_intervals(lower: Sequence[int], upper: Sequence[int], size: Sequence[int], alignment: int) -> TablePlan:
    unset, aligned = np.full(len(size), UNSET), np.full(len(size), alignment)
    columns = {"lower": ints(lower), "upper": ints(upper), "size": ints(size), "alignment": aligned}
    table = Table(ids=range(len(size)), **columns, offset=unset, hint=unset, gaps={}, notes=(), origin=None)
    with budget_for({}) as budget:
        return plan_table(table, Options(), budget)
