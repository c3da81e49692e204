"""What `memplan plan` prints for several values of a dimension."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memplan.formats.memplan_json.plans import summary_entry
from memplan.model.plans import Assessment, Plan, Summary
from memplan.util.units import format_size
from memplan_viz.text.answer import total_bytes
from memplan_viz.text.terminal import Output, assumption_lines, plain_table, runtime_entry, short_name

_VERDICTS = {"fits": "fits", "infeasible": "cannot fit", "unknown": "does not fit"}


class DimsRow(NamedTuple):
    """What is kept of each plan, since there may be many."""

    dims: Mapping[str, int]
    summary: Summary
    runtime: Assessment
    total_bytes: int
    remarks: Sequence[str]


def dims_row(dims: Mapping[str, int], plan: Plan) -> DimsRow:
    runtime = plan.runtime
    remarks = (*runtime.warnings, *plan.graph.notes, *assumption_lines(plan.assumptions), *runtime.not_counted)
    return DimsRow(dims, plan.summary, runtime, total_bytes(plan), remarks)


def dims_entry(rows: Sequence[DimsRow]) -> dict[str, Any]:
    return {"plans": [{"dims": row.dims, **summary_entry(row.summary), **runtime_entry(row.runtime)} for row in rows]}


def dims_output(rows: Sequence[DimsRow], judged: bool) -> Output:
    """A target's figure stands alone, as a floor or a layout with no reuse would not be counted in the same way."""
    runtime = rows[0].runtime
    figures = [">arena bytes", ">", ">floor", ">no reuse"]
    if is_whole := runtime.target is not None and runtime.may_add_bytes:
        figures = [f">bytes on {runtime.target}", ">"]
    headers = [*(f">{short_name(name)}" for name in rows[0].dims), *figures, ""]
    yield plain_table(headers, (list(_cells(row, is_whole, judged)) for row in rows))
    if remarks := dict.fromkeys(remark for row in rows for remark in row.remarks):
        yield from ("", *remarks)


def _cells(row: DimsRow, is_whole: bool, judged: bool) -> Iterator[str | int]:
    yield from (*row.dims.values(), row.total_bytes)
    yield format_size(row.total_bytes)
    yield from () if is_whole else (row.summary.lower_bound_bytes, row.summary.unshared_bytes)
    yield _VERDICTS[row.summary.status] if judged else ""
