"""The only source of "fits", for every command, the gate, the reports and the library."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from memplan.model.options import Capacity, capacity_by_memory
from memplan.model.plans import Plan, Verdict
from memplan.model.table import TablePlan

AnyPlan = TypeVar("AnyPlan", Plan, TablePlan)


def judge(plan: Plan | TablePlan, capacity: Capacity = None) -> Verdict:
    """What the plan's runtime needs, against `capacity`, or else against the one that the plan was made for."""
    limits = plan.options.capacity if capacity is None else capacity_by_memory(capacity, plan.memories)
    return judge_bytes(plan.needed_bytes, limits)


def judge_bytes(needed: Mapping[str, int], capacity: Mapping[str, int]) -> Verdict:
    """For bytes that were measured. Fusion can leave a capacity with no memory at all."""
    excess = {name: needed[name] - limit for name, limit in capacity.items() if needed.get(name, 0) > limit}
    return Verdict(needed, capacity, excess)


def with_status(plan: AnyPlan, *, is_ruled_out: bool = False) -> AnyPlan:
    """A miss is "infeasible" if a solver has proved it, and "unknown" otherwise."""
    if judge(plan).fits:
        return replace(plan, summary=replace(plan.summary, status="fits", proof=()))
    status = "infeasible" if is_ruled_out or plan.summary.proof else "unknown"
    return replace(plan, summary=replace(plan.summary, status=status))
