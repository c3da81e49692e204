"""Checks that a plan means what its graph means, whoever made it.

The question is never whether two intervals overlap. It is whether each read finds the value that was written
for it, in every order that the execution model allows. Nothing here uses the planner's lifetimes, aliases or
edges or path queries: it imports only the model and helpers for arrays.
"""

from collections.abc import Sequence
from typing import NamedTuple

from memplan.model.faults import Fault
from memplan.model.graph import DEFAULT_MEMORY, Graph
from memplan.model.plans import Plan
from memplan.model.source import Source, StoredPlan
from memplan.model.table import Table
from memplan.util.activity import activity
from memplan.util.bulk import paused_gc
from memplan.util.errors import InternalError, located
from memplan.verifier.clobbers import find_clobbers
from memplan.verifier.structure import structure_faults
from memplan.verifier.table import check_table, table_height
from memplan.verifier.uses import read_uses
from memplan.verifier.waits import deadlocks, wait_edges

__all__ = ["check_table"]  # beside what is defined here


class Verification(NamedTuple):
    faults: list[Fault]
    assumptions: list[str]  # promises that the plan relies on, and that nothing in it can show
    memory_bytes: dict[str, int]


def check_plan(plan: Plan) -> Verification:
    with paused_gc(), activity("verifying"):
        uses = read_uses(plan)
        edges = wait_edges(uses)
        clobbers, assumptions = find_clobbers(uses, edges)
        faults = [*clobbers, *deadlocks(uses, edges), *structure_faults(uses)]
    return Verification(faults, assumptions, {name: memory.bytes for name, memory in plan.memories.items()})


def check_stored(stored: StoredPlan) -> Verification:
    faults, assumptions, memory_bytes = check_plan(stored.plan)
    return Verification([*faults, *stored.faults], [*assumptions, *stored.assumptions], memory_bytes)


def check_source(source: Source) -> Verification:
    """The placement that a file holds, whoever made it."""
    if not isinstance(table := source.content, Table):
        return check_stored(source.stored_plan())
    with located(source.name):
        height = table_height(table)
    assumptions = [f"this is what you meant: {note[0].lower()}{note[1:].removesuffix('.')}" for note in table.notes]
    return Verification(check_table(table, table.offset, height), assumptions, {DEFAULT_MEMORY: height})


def check_rewrite(before: Graph, after: Graph) -> list[Fault]:
    """Whether the graph that a pass has made means what the one before it meant."""
    from memplan.verifier import rewrites  # late: most plans have no pass

    with activity("checking"):
        return rewrites.check_rewrite(before, after)


def find_deadlocks(plan: Plan) -> list[Fault]:
    uses = read_uses(plan)
    return list(deadlocks(uses, wait_edges(uses)))


def require_safe(faults: Sequence[Fault]) -> None:
    if faults:
        raise InternalError(f"memplan made an unsafe plan and has discarded it; please report this: {faults[0]}")
