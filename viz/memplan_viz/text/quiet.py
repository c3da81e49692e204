"""What must still be said when --quiet leaves out the summary."""

from collections.abc import Iterator

from memplan.model.plans import Assessment, Plan, Verdict
from memplan.model.table import TablePlan
from memplan.util.units import size_text
from memplan_viz.text.terminal import assumption_lines


def safety_warnings(result: Plan | TablePlan, verdict: Verdict | None = None, is_written: bool = False) -> list[str]:
    """Whatever could make the plan wrong for its user, or its figure too small."""
    if isinstance(result, TablePlan):
        return list(result.table.notes)
    lines = (
        *runtime_warnings(result.runtime, verdict, is_written),
        *assumption_lines(result.assumptions),
        *result.graph.notes,
    )
    return list(dict.fromkeys(lines))


def runtime_warnings(runtime: Assessment, verdict: Verdict | None, is_written: bool = False) -> Iterator[str]:
    if runtime.cannot_run:
        yield f"{runtime.cannot_run}."
    if runtime.obstacle and runtime.node_order is None:  # a runtime that takes only an order never follows offsets
        yield from runtime.notes
    yield from runtime.warnings
    if runtime.target or (verdict and verdict.capacity):  # then the figure is taken for all that is needed
        yield from runtime.not_counted
    as_it_stands = runtime.original_total_bytes or 0
    if verdict and verdict.fits and not is_written and len(verdict.capacity) == len(verdict.needed_bytes) == 1:
        (capacity,) = verdict.capacity.values()
        if as_it_stands > capacity:
            yield f"The file as it stands needs {size_text(as_it_stands)}. Only what `memplan plan -o` writes will fit."
