"""The only source of "fits", for every command, the gate, the reports and the library."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeVar

from memplan.model.columns import evolve
from memplan.model.options import Capacity, capacity_by_memory
from memplan.model.plans import Plan, TotalVerdict, Verdict
from memplan.model.table import TablePlan

AnyPlan = TypeVar("AnyPlan", Plan, TablePlan)


def judge(plan: Plan | TablePlan, capacity: Capacity = None) -> Verdict:
    """What the plan's runtime needs, against `capacity`, or else against the one that the plan was made for."""
    limits = plan.options.capacity if capacity is None else capacity_by_memory(capacity, plan.memories)
    return judge_bytes(plan.needed_bytes, limits, is_total=isinstance(plan, Plan) and plan.runtime.bounds_total)


def judge_bytes(needed: Mapping[str, int], capacity: Mapping[str, int], *, is_total: bool = False) -> Verdict:
    """For bytes that were measured. Fusion can leave a capacity with no memory at all."""
    if is_total := is_total and is_one_for_all(capacity, needed):
        capacity = _divide(max(capacity.values()), needed)
    excess = {name: needed[name] - limit for name, limit in capacity.items() if needed.get(name, 0) > limit}
    return (TotalVerdict if is_total else Verdict)(needed, capacity, excess)


def is_one_for_all(capacity: Mapping[str, int], memories: Collection[str]) -> bool:
    """Whether there are several memories, and they were all given the same capacity."""
    return len(memories) > 1 and capacity.keys() == set(memories) and len(set(capacity.values())) == 1


def _divide(total: int, needed: Mapping[str, int]) -> dict[str, int]:
    """The smaller memories get what they need, and the largest gets the rest."""
    *smaller, largest = sorted(needed, key=needed.__getitem__)
    shares = {}
    for name in smaller:
        shares[name] = min(needed[name], total)
        total -= shares[name]
    return shares | {largest: total}


def with_status(plan: AnyPlan, *, is_ruled_out: bool = False) -> AnyPlan:
    """A miss is "infeasible" if a solver has proved it, and "unknown" otherwise."""
    if (verdict := judge(plan)).fits:
        return evolve(plan, summary=replace(plan.summary, status="fits", proof=()))
    if isinstance(verdict, TotalVerdict) and not plan.summary.cut_short:
        is_ruled_out |= plan.summary.lower_bound_bytes > sum(verdict.capacity.values())
    status = "infeasible" if is_ruled_out or plan.summary.proof else "unknown"
    return evolve(plan, summary=replace(plan.summary, status=status))
