"""What `memplan oneflow` prints for each graph."""

from collections.abc import Iterator

from memplan.model.plans import Plan
from memplan_viz.text.answer import with_waits
from memplan_viz.text.terminal import assumption_lines


def replacement_lines(plan: Plan) -> Iterator[str]:
    summary, before, after = plan.summary, plan.runtime.original_total_bytes, plan.runtime.total_bytes
    private = summary.arena_bytes - summary.shared_bytes
    shared, unshared = summary.shared_bytes, summary.unshared_bytes - private
    yield f"{plan.graph.name} now needs {after:,} B. It needed {before:,} B with OneFlow's own plan."
    yield f"The regsts that can share memory take {shared:,} B, down from {unshared:,} B."
    yield f"The plan is verified safe{with_waits(plan)}."
    yield from assumption_lines(plan.assumptions)
