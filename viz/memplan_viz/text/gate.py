"""The gate's results as a table, in Markdown, JSON and CSV."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from memplan.analysis.compare.wording import describe_arena_change, memory_cell, percent, signed
from memplan.gate.results import BaselineChange, CheckResult, ModelResult, Review
from memplan.model.plans import TotalVerdict
from memplan.model.wording import EXPLANATORY_NOTES
from memplan.util.errors import counted, log_text, quoted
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
    remarks = (not applies for applies in _remarks(result).values())
    return _WORST_FIRST.index(result.status), *remarks, -growth


def count_statuses(results: Sequence[ModelResult], review: Review) -> str:
    """With what a bare "passed" would hide."""
    models = [result for result in results if not result.is_orphan]
    counts = Counter(result.status for result in models)
    words = {"error": "could not be checked"}
    parts = (f"{counts[status]:,} {words.get(status, status)}" for status in _WORST_FIRST if counts[status])
    doubts = {
        "CANNOT RUN": sum(bool(result.cannot_run) for result in models),
        "WILL NOT FIT unless planned by memplan": sum(bool(result.unfit_file) for result in models),
        "grew, and this change accepts that": sum(result.accepts_growth for result in models),
        "grew within the tolerance": sum(map(_is_tolerated, models)),
    }
    buts = " and ".join(f"{count:,} {doubt}" for doubt, count in doubts.items() if count)
    verdict = f"{counted(len(models), 'model')}: {', '.join(parts)}" + (f", but {buts}" if buts else "")
    return ". ".join([verdict, *_count_changes(results, review)])


def _is_tolerated(result: ModelResult) -> bool:
    memories = result.comparison.memories if result.comparison and result.status == "passed" else ()
    return any(memory.delta > 0 for memory in memories)


def _count_changes(results: Sequence[ModelResult], review: Review) -> Iterator[str]:
    """Of the set of models that are checked, and of their limits."""
    changes = {
        "added": sum(result.base is not None and result.base.comparison is None for result in results),
        "no longer checked": review.dropped,
        "checked more loosely": review.loosened,
    }
    if parts := [f"{count:,} {change}" for change, count in changes.items() if count]:
        yield f"Against the base branch: {', '.join(parts)}"
    orphans = Counter(result.updated for result in results if result.is_orphan)
    if orphans[True]:
        yield f"Removed {counted(orphans[True], 'baseline')} that had no model"
    if orphans[False]:
        yield f"Found {counted(orphans[False], 'baseline')} with no model"


def _remarks(result: ModelResult) -> dict[str, bool]:
    return {
        "CANNOT RUN": bool(result.cannot_run),
        "TOO BIG AS IT STANDS": bool(result.unfit_file),
        "growth accepted": result.accepts_growth,
    }


def status_text(result: ModelResult) -> str:
    status = "removed" if result.is_orphan and result.updated else result.status
    return ", ".join([status, *(remark for remark, applies in _remarks(result).items() if applies)])


def warnings_of(result: ModelResult) -> list[str]:
    """Those that bear on safety. Every summary has them, and --quiet keeps them."""
    # The gate has its own sentence for a file that fits only once it is written.
    lines = safety_warnings(result.plan, result.verdict, is_written=True) if result.plan else []
    return [line for line in (*lines, result.unfit_file) if line and line not in EXPLANATORY_NOTES]


def notes_of(result: ModelResult) -> list[str]:
    return list(dict.fromkeys((*result.notes, *warnings_of(result))))


def messages_of(result: ModelResult) -> list[str]:
    return list(dict.fromkeys((*result.messages, *warnings_of(result))))


def overview(results: Sequence[ModelResult]) -> Listing:
    now = ">new bytes" if any(result.comparison for result in results) else ">bytes"
    headers = ("result", "model", "memory", ">old bytes", now, ">change", ">", ">capacity", ">against the base branch")
    rows = [(status_text(r), r.label, *figures) for r in worst_first(results) for figures in _memory_rows(r)]
    return diff.without_empty_columns(Listing("Models", headers, rows))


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
    limits = {} if isinstance(result.verdict, TotalVerdict) else _capacities(result)
    for name, row in figures.items():
        yield memory_cell(name, figures), *row, limits.get(name, ""), _against_base(result.base, name)
    if isinstance(total := result.verdict, TotalVerdict):
        yield "all together", "", sum(total.needed_bytes.values()), "", "", sum(total.capacity.values()), ""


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


def gate_output(results: Sequence[ModelResult], review: Review, update: str | None) -> Output:
    for result in worst_first(results):
        is_routine = result.updated and result.plan and not (any(_remarks(result).values()) or result.base)
        if lines := warnings_of(result) if is_routine else [*result.failures, *notes_of(result)]:
            title = f"{status_text(result).upper()} {result.label}"
            yield from map(log_text, (title, *(f"- {line}" for line in lines)))
            yield from (*diff.listing_output(details(result)), "")
    yield from (diff.terminal_table(overview(results)), "", f"{count_statuses(results, review)}.")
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
    return (f"{r.label}: {line.removeprefix('Warning: ')}" for r in results for line in warnings_of(r))


def accepted_lines(results: Sequence[ModelResult]) -> Iterator[str]:
    """For --quiet."""
    for result in results:
        if result.base and (comparison := result.base.comparison):
            start = f"{result.label}: This change accepts growth against {quoted(result.base.revision)}."
            grown = (memory for memory in comparison.memories if memory.delta > 0)
            yield from (f"{start} {describe_arena_change(comparison, memory)}" for memory in grown)


def gate_markdown(checked: CheckResult, review: Review, update: str | None) -> str:
    results = checked.models
    lines = [f"## Memory check of {count_statuses(results, review)}", ""]
    grave = ((r.label, line) for r in results for line in (r.cannot_run and f"{r.cannot_run}.", r.unfit_file) if line)
    stuck = (f"{code_span(log_text(label))}: {markdown_prose(line)}" for label, line in grave)
    for warning in (*stuck, *map(markdown_prose, checked.warnings)):
        lines += ["> [!WARNING]", f"> {warning}", ""]
    lines += diff.markdown_table(overview(results))
    for advice in advice_lines(results, update):  # above the details, since a long job summary loses its end
        lines += [markdown_prose(advice), ""]
    for result in worst_first(results):
        if messages := messages_of(result):
            lines += [f"### {code_span(log_text(result.label))}: {status_text(result)}", ""]
            lines += [*(f"- {markdown_prose(message)}" for message in messages), ""]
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
        "notes": notes_of(result),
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
    yield from (("message", "", "", "", "", "", "", message) for message in messages_of(result))
