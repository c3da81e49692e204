"""What `memplan oneflow` prints for each graph."""

from collections.abc import Iterator

from memplan.model.plans import Plan
from memplan.util.errors import counted


def replacement_lines(plan: Plan) -> Iterator[str]:
    summary, before, after = plan.summary, plan.runtime.original_total_bytes, plan.runtime.total_bytes
    private = summary.arena_bytes - summary.shared_bytes
    yield f"{plan.graph.name} takes {after:,} B in place of OneFlow's {before:,} B."
    yield f"Of that, shared data takes {summary.shared_bytes:,} B in place of {summary.unshared_bytes - private:,} B."
    yield f"Verified safe, with {counted(summary.ctrl_registers, 'ctrl register')}."
    yield from (f"Assumed: {assumption}." for assumption in plan.assumptions)
