"""The gate's results as a table, in Markdown, JSON and CSV."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from memplan.compare.wording import percent, signed
from memplan.errors import counted
from memplan.gate.verdicts import Result, exit_status
from memplan.model.options import capacity_by_memory
from memplan_viz import diff_text
from memplan_viz.diff_rows import Listing, Row, comparison_entry, register_listings
from memplan_viz.escaping import code_span, csv_text, log_text, markdown_prose

_WORST_FIRST = ("error", "failed", "updated", "improved", "passed")


def worst_first(results: Sequence[Result]) -> list[Result]:
    return sorted(results, key=lambda r: (_WORST_FIRST.index(r.status), -r.comparison.delta if r.comparison else 0))


def tally(results: Sequence[Result]) -> str:
    counts = Counter(result.status for result in results)
    words = {"error": "could not be checked"}
    parts = (f"{counts[status]:,} {words.get(status, status)}" for status in _WORST_FIRST if counts[status])
    return f"{counted(len(results), 'model')}: {', '.join(parts)}"


def overview(results: Sequence[Result]) -> Listing:
    headers = ("result", "model", "memory", ">old bytes", ">new bytes", ">change", ">", ">capacity")
    rows = [(r.status, r.target.label, *figures) for r in worst_first(results) for figures in _memory_rows(r)]
    used = [column for column in range(len(headers)) if any(row[column] != "" for row in rows)]
    return Listing(tally(results), [headers[c] for c in used], [[row[c] for c in used] for row in rows])


def _capacities(result: Result) -> dict[str, int]:
    return capacity_by_memory(result.target.capacity, result.plan.memories) if result.plan else {}


def _memory_rows(result: Result) -> Iterator[Row]:
    limits = _capacities(result)
    if result.comparison:
        for m in result.comparison.memories:
            yield m.memory, m.old_bytes, m.new_bytes, signed(m.delta), percent(m), limits.get(m.memory, "")
    elif result.plan:
        for name, memory in result.plan.memories.items():
            yield name, "", memory.bytes, "", "", limits.get(name, "")
    else:
        yield "", "", "", "", "", ""


def details(result: Result) -> list[Listing]:
    return register_listings(result.comparison) if result.comparison and result.failures else []


def gate_markdown(results: Sequence[Result]) -> str:
    lines = [f"## Memory check of {tally(results)}", "", *diff_text.markdown_table(overview(results))]
    for result in worst_first(results):
        if result.messages:
            lines += [f"### {code_span(log_text(result.target.label))}: {result.status}", ""]
            lines += [*(f"- {markdown_prose(message)}" for message in result.messages), ""]
            lines += diff_text.markdown_listings(details(result))
    return "\n".join(lines)


def gate_entry(results: Sequence[Result]) -> dict[str, Any]:
    return {"passed": exit_status(results) == 0, "models": [_result_entry(result) for result in results]}


def _result_entry(result: Result) -> dict[str, Any]:
    return {
        "path": result.target.path,
        "name": result.target.variant,
        "status": result.status,
        "error": result.error,
        "failures": result.failures,
        "notes": result.notes,
        "only_version": result.only_version,
        "memories": {name: memory.bytes for name, memory in result.plan.memories.items()} if result.plan else {},
        "capacity": _capacities(result),
        "diff": comparison_entry(result.comparison) if result.comparison else None,
    }


def gate_csv(results: Sequence[Result]) -> str:
    rows = ((result.target.label, result.status, *row) for result in results for row in _csv_rows(result))
    return csv_text(("model", "status", *diff_text.CSV_COLUMNS), rows)


def _csv_rows(result: Result) -> Iterator[Row]:
    if result.comparison:
        yield from diff_text.csv_rows(result.comparison)
    elif result.plan:
        yield from (("arena", name, "", "", "", memory.bytes, "", "") for name, memory in result.plan.memories.items())
    yield from (("message", "", "", "", "", "", "", message) for message in result.messages)
