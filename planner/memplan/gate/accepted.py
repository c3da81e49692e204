"""What a change accepts by updating its baselines. A reviewer should see that, though the check passes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from memplan.analysis.compare import compare_plans, wording
from memplan.formats.files import read_origin
from memplan.gate.base_branch import Base, base_of_request, base_of_revision
from memplan.gate.baseline import parse_baseline
from memplan.gate.entries import ModelEntry
from memplan.gate.results import BaselineChange, ModelResult
from memplan.gate.revisions import file_at, is_ignored
from memplan.util.errors import InputError, located, quoted


def compare_with_base(
    entries: Sequence[ModelEntry], results: Sequence[ModelResult], revision: str, is_request: bool
) -> tuple[list[ModelResult], list[str]]:
    """The results with what each baseline has accepted, and warnings. Nothing here changes a result's status."""
    files = [entry.baseline if entry.baseline and entry.baseline.is_file() else None for entry in entries]
    if (first := next(filter(None, files), None)) is None:
        return list(results), []
    try:
        base = (base_of_request if is_request else base_of_revision)(revision, first.parent)
    except InputError as error:
        unknown = "Growth that this change accepts by updating a baseline is not shown"
        return list(results), [f"{unknown}, because {quoted(revision)} cannot be read: {error}."]
    compared, warnings = list(results), [base.warning] if base.warning else []
    for index, (file, result) in enumerate(zip(files, results, strict=True)):
        try:
            if file and result.error is None and (change := _baseline_change(file, result, base)):
                compared[index] = replace(result, base=change, notes=(*_describe(change), *result.notes))
        except InputError as error:
            warnings.append(f"The baseline of {result.label} was not compared with {quoted(base.name)}: {error}.")
    return compared, warnings


def _baseline_change(file: Path, result: ModelResult, base: Base) -> BaselineChange | None:
    if (before := file_at(base.commit, file)) is None:
        if is_ignored(file.resolve()):
            raise InputError(f"git ignores {file}, so no revision has it")
        return BaselineChange(base.name, base.commit, None)
    if before.data == (data := read_origin(file).data):
        return None
    with located(before.name):
        old = parse_baseline(before.data).plan
    # The model's own plan has better names than its baseline, and serves in its place where the two agree.
    is_current = result.updated or (result.comparison is not None and result.comparison.same)
    new = result.plan if result.plan and is_current else parse_baseline(data).plan
    return BaselineChange(base.name, base.commit, compare_plans(old, new))


def _describe(change: BaselineChange) -> Iterator[str]:
    revision = quoted(change.revision)
    if (comparison := change.comparison) is None:
        yield f"Its baseline is new: {revision} has none to compare it with."
    elif any(memory.delta for memory in comparison.memories):
        verb = "accepts growth against" if change.has_grown else "records a saving against"
        yield f"This change updates its baseline, and so {verb} {revision}."
        yield from wording.describe_changes(comparison)
        if settings := wording.describe_settings(*map(wording.settings_of, (comparison.old, comparison.new))):
            yield f"Its options changed too: {'; '.join(settings)}."
