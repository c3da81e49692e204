"""The gate's results as a table, in Markdown, JSON and CSV."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from memplan.analysis.compare.wording import memory_cell, percent, signed
from memplan.gate.results import BaselineChange, CheckResult, ModelResult
from memplan.util.errors import counted, log_text
from memplan_viz.text import diff
from memplan_viz.text.diff import Listing, Row
from memplan_viz.text.escaping import code_span, csv_text, markdown_prose
from memplan_viz.text.quiet import safety_warnings
from memplan_viz.text.terminal import Output, runtime_entry

_WORST_FIRST = ("error", "failed", "updated", "improved", "passed")


def worst_first(results: Sequence[ModelResult]) -> list[ModelResult]:
    return sorted(results, key=_severity)


def _severity(result: ModelResult) -> tuple[int, ...]:
    growth = result.comparison.delta if result.comparison else 0
    return _WORST_FIRST.index(result.status), not result.cannot_run, not result.accepts_growth, -growth


def count_statuses(results: Sequence[ModelResult]) -> str:
    """With what a bare "passed" would hide."""
    counts = Counter(result.status for result in results)
    words = {"error": "could not be checked"}
    parts = (f"{counts[status]:,} {words.get(status, status)}" for status in _WORST_FIRST if counts[status])
    stuck, grown = sum(bool(result.cannot_run) for result in results), sum(r.accepts_growth for r in results)
    buts = [
        *([f"{stuck:,} CANNOT RUN"] if stuck else []),
        *([f"{grown:,} grew, and this change accepts that"] if grown else []),
    ]
    return f"{counted(len(results), 'model')}: {', '.join(parts)}" + (f", but {' and '.join(buts)}" if buts else "")


def status_text(result: ModelResult) -> str:
    remarks = {"CANNOT RUN": result.cannot_run, "growth accepted": result.accepts_growth}
    return ", ".join([result.status, *(remark for remark, applies in remarks.items() if applies)])


def overview(results: Sequence[ModelResult]) -> Listing:
    now = ">new bytes" if any(result.comparison for result in results) else ">bytes"
    headers = ("result", "model", "memory", ">old bytes", now, ">change", ">", ">capacity", ">against the base branch")
    rows = [(status_text(r), r.label, *figures) for r in worst_first(results) for figures in _memory_rows(r)]
    return diff.without_empty_columns(Listing(count_statuses(results), headers, rows))


def _capacities(result: ModelResult) -> Mapping[str, int]:
    return result.verdict.capacity if result.verdict else {}


def _memory_rows(result: ModelResult) -> Iterator[Row]:
    figures: dict[str, Row] = {}
    if result.comparison:
        figures = {
            m.memory: (m.old_bytes, m.new_bytes, signed(m.delta), percent(m)) for m in result.comparison.memories
        }
    elif result.plan:
        figures = {name: ("", size, "", "") for name, size in result.plan.needed_bytes.items()}
    else:
        yield ("",) * 7
    for name, row in figures.items():
        yield memory_cell(name, figures), *row, _capacities(result).get(name, ""), _against_base(result.base, name)


def _against_base(base: BaselineChange | None, name: str) -> str:
    if base is None or base.comparison is None:
        return "new" if base else ""
    changed = (memory for memory in base.comparison.memories if memory.memory == name and memory.delta)
    return "".join(f"{signed(memory.delta)} ({percent(memory)})" for memory in changed)


def details(result: ModelResult) -> list[Listing]:
    """The changes behind a failure, or else those behind the growth that was accepted."""
    accepted = result.base.comparison if result.base and result.accepts_growth else None
    comparison = result.comparison if result.failures else accepted
    return diff.register_listings(comparison) if comparison else []


def advice_lines(results: Sequence[ModelResult], update: str | None) -> Iterator[str]:
    """What to do about the failures. `update` is the command that writes the baselines, if the check used any."""
    failed = [result for result in results if result.failures and result.verdict]
    fitting = [result for result in failed if result.verdict and result.verdict.fits]
    if any(result.comparison for result in fitting):
        yield (
            f"If the growth is intended, accept it: run {update}, and commit the baselines that it writes."
            if update
            else "This check compares with a git revision, so there is no baseline to update. If the growth is "
            "intended, allow for it with --tolerance, or with `tolerance` in the configuration."
        )
    if len(fitting) < len(failed):
        yield (
            "A model that is over its capacity cannot be accepted. Make it smaller (`memplan fit` shows what would "
            "help), or raise --capacity, or `capacity` in the configuration."
        )
    if any(result.comparison is None for result in fitting):
        yield "An unsafe plan cannot be accepted. Make a new one with `memplan plan`."


def gate_output(results: Sequence[ModelResult], update: str | None) -> Output:
    for result in worst_first(results):
        is_routine = result.updated and result.plan and not (result.cannot_run or result.accepts_growth)
        if not is_routine and (lines := (*result.failures, *result.notes)):
            title = f"{status_text(result).upper()} {result.label}"
            yield from map(log_text, (title, *(f"- {line}" for line in lines)))
            yield from (*diff.listing_output(details(result)), "")
    yield from (diff.terminal_table(overview(results)), "", f"{count_statuses(results)}.")
    yield from map(log_text, advice_lines(results, update))


def problem_lines(checked: CheckResult) -> Iterator[str]:
    """For standard error, whatever else is printed."""
    yield from (f"Warning: {warning}" for warning in checked.warnings)
    yield from (
        f"Error: {r.label}: {r.error.removeprefix(f'{r.path}: ')}" for r in checked.models if r.error is not None
    )


def failure_lines(results: Sequence[ModelResult]) -> Iterator[str]:
    return (f"{result.label}: {line}" for result in results for line in result.failures)


def warning_lines(results: Sequence[ModelResult]) -> Iterator[str]:
    """Those that bear on safety."""
    return (f"{r.label}: {line}" for r in results if r.plan for line in safety_warnings(r.plan, r.verdict))


def gate_markdown(checked: CheckResult, update: str | None) -> str:
    results = checked.models
    lines = [f"## Memory check of {count_statuses(results)}", ""]
    stuck = (f"{code_span(log_text(r.label))}: {markdown_prose(r.cannot_run)}." for r in results if r.cannot_run)
    for warning in (*stuck, *map(markdown_prose, checked.warnings)):
        lines += ["> [!WARNING]", f"> {warning}", ""]
    lines += diff.markdown_table(overview(results))
    for advice in advice_lines(results, update):  # above the details, since a long job summary loses its end
        lines += [markdown_prose(advice), ""]
    for result in worst_first(results):
        if result.messages:
            lines += [f"### {code_span(log_text(result.label))}: {status_text(result)}", ""]
            lines += [*(f"- {markdown_prose(message)}" for message in result.messages), ""]
            lines += diff.markdown_listings(details(result))
    return "\n".join(lines)


def gate_entry(checked: CheckResult) -> dict[str, Any]:
    return {"passed": checked.passed, "models": list(map(_result_entry, checked.models)), "warnings": checked.warnings}


def _result_entry(result: ModelResult) -> dict[str, Any]:
    return {
        "path": result.path,
        "name": result.name,
        "status": result.status,
        "error": result.error,
        "failures": result.failures,
        "notes": result.notes,
        "only_version": result.only_version,
        "cannot_run": result.cannot_run,
        "memories": result.plan.needed_bytes if result.plan else {},
        "capacity": _capacities(result),
        "diff": diff.comparison_entry(result.comparison) if result.comparison else None,
        "base": _base_entry(result.base) if result.base else None,
        **(runtime_entry(result.plan.runtime) if result.plan else {}),
    }


def _base_entry(base: BaselineChange) -> dict[str, Any]:
    changes = diff.comparison_entry(base.comparison) if base.comparison else None
    return {"revision": base.revision, "commit": base.commit, "accepts_growth": base.has_grown, "diff": changes}


def gate_csv(results: Sequence[ModelResult]) -> str:
    rows = ((result.label, result.status, *row) for result in results for row in _csv_rows(result))
    return csv_text(("model", "status", *diff.CSV_COLUMNS), rows)


def _csv_rows(result: ModelResult) -> Iterator[Row]:
    if result.comparison:
        yield from diff.csv_rows(result.comparison)
    elif result.plan:
        yield from (("arena", name, "", "", "", size, "", "") for name, size in result.plan.needed_bytes.items())
    yield from (("message", "", "", "", "", "", "", message) for message in result.messages)
