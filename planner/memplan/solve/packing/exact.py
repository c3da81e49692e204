"""CP-SAT on small packing problems. Unlike the native search, it is complete for buffers of any shape."""

from typing import TYPE_CHECKING

import numpy as np

from memplan import _native
from memplan.model.table import UNSET
from memplan.solve import cpsat
from memplan.solve.bounds import sections
from memplan.solve.budget import Budget
from memplan.solve.problem import Intervals, Solution
from memplan.util.bulk import ints

if TYPE_CHECKING:
    from ortools.sat.python.cp_model import CpModel, IntVar

MAX_RECTANGLES = 60
_WORK = 0.5  # at effort 1


def close_gap(intervals: Intervals, best: Solution, budget: Budget) -> Solution:
    parts = intervals.rectangles
    if len(parts.owner) > MAX_RECTANGLES:
        return best
    lengths = [intervals.size, np.maximum(intervals.pin, 0), parts.begin, parts.end]
    unit = int(np.gcd.reduce(np.concatenate(lengths)))
    if (unit % intervals.alignment).any():
        unit = int(np.gcd.reduce(intervals.alignment[intervals.alignment > 1], initial=unit))
    if best.height // unit > cpsat.MAX_OBJECTIVE // MAX_RECTANGLES**2 or budget.clock.must_stop():
        return best
    model, variables = _model(intervals, unit, -(-best.floor // unit), (best.height - 1) // unit)
    answer = cpsat.solve(model, _WORK * budget.effort, budget.clock)
    if answer.values is not None:
        offsets = ints([answer.values[variable.index] for variable in variables]) * unit
        at = offsets[parts.owner]
        if len(_native.collisions(parts.lower, parts.upper, at + parts.begin, at + parts.end, 1)):
            return best
        best = best._replace(offsets=offsets, height=int((offsets + intervals.size).max()))
    return best._replace(floor=best.height) if answer.complete else best


def _model(intervals: Intervals, unit: int, floor: int, ceiling: int) -> tuple["CpModel", list["IntVar"]]:
    model = cpsat.new_model()
    height = model.new_int_var(floor, ceiling, "")
    offsets = [model.new_int_var(0, ceiling, "") for _ in range(len(intervals))]
    columns = (intervals.size.tolist(), intervals.alignment.tolist(), intervals.pin.tolist())
    for offset, size, alignment, pin in zip(offsets, *columns, strict=True):
        model.add(offset + size // unit <= height)
        if pin != UNSET:
            model.add(offset == pin // unit)
        elif alignment > unit:
            step = min(alignment // unit, ceiling + 1)
            model.add(offset == step * model.new_int_var(0, ceiling // step, ""))
    parts = intervals.rectangles
    first, stop = sections(parts.lower, parts.upper)
    rows = np.stack([parts.owner, first, stop, parts.begin // unit, parts.end // unit], axis=1).tolist()
    model.add_no_overlap_2d(
        [model.new_fixed_size_interval_var(a, b - a, "") for _, a, b, _, _ in rows],
        [model.new_fixed_size_interval_var(offsets[i] + x, y - x, "") for i, _, _, x, y in rows],
    )
    model.minimize(height)
    return model, offsets
