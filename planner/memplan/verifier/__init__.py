"""Checks that a plan means what its graph means, whoever made it.

The question is never whether two intervals overlap. It is whether each read finds the value that was written
for it, in every order that the execution model allows. Nothing here uses the planner's lifetimes, aliases or
edges or path queries: it imports only the model and helpers for arrays.
"""

from collections.abc import Sequence
from typing import NamedTuple

from memplan.bulk import paused_gc
from memplan.errors import InternalError
from memplan.model.faults import Fault
from memplan.model.plans import Plan
from memplan.verifier.clobbers import find_clobbers
from memplan.verifier.program import read_program
from memplan.verifier.rewrites import check_rewrite
from memplan.verifier.structure import structure_faults
from memplan.verifier.table import check_table
from memplan.verifier.waits import deadlocks, wait_edges

__all__ = ["Verdict", "check_plan", "check_rewrite", "check_table", "find_deadlocks", "insist_safe"]


class Verdict(NamedTuple):
    faults: list[Fault]
    assumptions: list[str]  # promises that the plan relies on, and that nothing in it can show
    memory_bytes: dict[str, int]


def check_plan(plan: Plan) -> Verdict:
    with paused_gc():
        program = read_program(plan)
        edges = wait_edges(program)
        clobbers, assumptions = find_clobbers(program, edges)
        faults = [*clobbers, *deadlocks(program, edges), *structure_faults(program)]
    return Verdict(faults, assumptions, {name: memory.bytes for name, memory in plan.memories.items()})


def find_deadlocks(plan: Plan) -> list[Fault]:
    program = read_program(plan)
    return list(deadlocks(program, wait_edges(program)))


def insist_safe(faults: Sequence[Fault]) -> None:
    if faults:
        raise InternalError(f"memplan made an unsafe plan and has discarded it; please report this: {faults[0]}")
