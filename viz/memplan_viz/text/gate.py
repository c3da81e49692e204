"""The gate's results as a table, in Markdown, JSON and CSV."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from memplan.analysis.compare.wording import percent, signed
from memplan.gate.results import CheckResult, ModelResult
from memplan.util.errors import counted, log_text
from memplan_viz.text import diff
from memplan_viz.text.diff import Listing, Row
from memplan_viz.text.escaping import code_span, csv_text, markdown_prose
from memplan_viz.text.terminal import Output, runtime_entry

_WORST_FIRST = ("error", "failed", "updated", "improved", "passed")


def worst_first(results: Sequence[ModelResult]) -> list[ModelResult]:
    return sorted(results, key=lambda r: (_WORST_FIRST.index(r.status), -r.comparison.delta if r.comparison else 0))


def count_statuses(results: Sequence[ModelResult]) -> str:
    counts = Counter(result.status for result in results)
    words = {"error": "could not be checked"}
    parts = (f"{counts[status]:,} {words.get(status, status)}" for status in _WORST_FIRST if counts[status])
    return f"{counted(len(results), 'model')}: {', '.join(parts)}"


def overview(results: Sequence[ModelResult]) -> Listing:
    headers = ("result", "model", "memory", ">old bytes", ">new bytes", ">change", ">", ">capacity")
    rows = [(r.status, r.label, *figures) for r in worst_first(results) for figures in _memory_rows(r)]
    used = [column for column in range(len(headers)) if any(row[column] != "" for row in rows)]
    return Listing(count_statuses(results), [headers[c] for c in used], [[row[c] for c in used] for row in rows])


def _capacities(result: ModelResult) -> Mapping[str, int]:
    return result.verdict.capacity if result.verdict else {}


def _memory_rows(result: ModelResult) -> Iterator[Row]:
    limits = _capacities(result)
    if result.comparison:
        for m in result.comparison.memories:
            yield m.memory, m.old_bytes, m.new_bytes, signed(m.delta), percent(m), limits.get(m.memory, "")
    elif result.plan:
        for name, size in result.plan.needed_bytes.items():
            yield name, "", size, "", "", limits.get(name, "")
    else:
        yield "", "", "", "", "", ""


def details(result: ModelResult) -> list[Listing]:
    return diff.register_listings(result.comparison) if result.comparison and result.failures else []


def gate_output(results: Sequence[ModelResult], has_baselines: bool) -> Output:
    for result in worst_first(results):
        if not (result.updated and result.plan) and (lines := (*result.failures, *result.notes)):
            yield from map(log_text, (f"{result.status.upper()} {result.label}", *(f"- {line}" for line in lines)))
            yield from (*diff.listing_output(details(result)), "")
    yield from (diff.terminal_table(overview(results)), "", f"{count_statuses(results)}.")
    grown = (r for r in results if r.failures and r.comparison and any(m.delta > 0 for m in r.comparison.memories))
    if has_baselines and any(grown):
        yield "If the growth is meant, run again with --update and commit the baselines."


def gate_markdown(results: Sequence[ModelResult]) -> str:
    lines = [f"## Memory check of {count_statuses(results)}", "", *diff.markdown_table(overview(results))]
    for result in worst_first(results):
        if result.messages:
            lines += [f"### {code_span(log_text(result.label))}: {result.status}", ""]
            lines += [*(f"- {markdown_prose(message)}" for message in result.messages), ""]
            lines += diff.markdown_listings(details(result))
    return "\n".join(lines)


def gate_entry(checked: CheckResult) -> dict[str, Any]:
    return {"passed": checked.passed, "models": [_result_entry(result) for result in checked.models]}


def _result_entry(result: ModelResult) -> dict[str, Any]:
    return {
        "path": result.path,
        "name": result.name,
        "status": result.status,
        "error": result.error,
        "failures": result.failures,
        "notes": result.notes,
        "only_version": result.only_version,
        "memories": result.plan.needed_bytes if result.plan else {},
        "capacity": _capacities(result),
        "diff": diff.comparison_entry(result.comparison) if result.comparison else None,
        **(runtime_entry(result.plan.runtime) if result.plan else {}),
    }


def gate_csv(results: Sequence[ModelResult]) -> str:
    rows = ((result.label, result.status, *row) for result in results for row in _csv_rows(result))
    return csv_text(("model", "status", *diff.CSV_COLUMNS), rows)


def _csv_rows(result: ModelResult) -> Iterator[Row]:
    if result.comparison:
        yield from diff.csv_rows(result.comparison)
    elif result.plan:
        yield from (("arena", name, "", "", "", size, "", "") for name, size in result.plan.needed_bytes.items())
    yield from (("message", "", "", "", "", "", "", message) for message in result.messages)
