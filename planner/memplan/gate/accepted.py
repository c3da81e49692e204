"""What a change accepts, drops or loosens against its base. A reviewer should see that, though the check passes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from memplan.analysis.compare import compare_plans, wording
from memplan.formats.files import read_origin
from memplan.gate.base_branch import Base, base_of_request, base_of_revision
from memplan.gate.base_config import describe_loosening, entries_at
from memplan.gate.baseline import Baseline, parse_baseline
from memplan.gate.checking import CheckRequest
from memplan.gate.config import Config
from memplan.gate.entries import ModelEntry
from memplan.gate.projects import entries_of
from memplan.gate.results import BaselineChange, ModelResult, Review, describe_other_options, total_text
from memplan.gate.revisions import file_at, is_ignored
from memplan.util.errors import InputError, listed, located, quoted


class _Earlier(NamedTuple):
    """A model as the base had it."""

    entry: ModelEntry
    baseline: Baseline


def compare_with_base(
    entries: Sequence[ModelEntry], results: Sequence[ModelResult], request: CheckRequest, config: Config | None
) -> tuple[list[ModelResult], Review]:
    """The results with what each baseline has accepted. Nothing here changes a result's status."""
    files = [config.path] if config else [e.baseline for e in entries if e.baseline and e.baseline.is_file()]
    if request.base is None or not files:
        return list(results), Review()
    try:
        base = (base_of_request if request.is_request else base_of_revision)(request.base, files[0].parent)
    except InputError as error:
        unknown = "Growth that this change accepts by updating a baseline is not shown"
        return list(results), Review((f"{unknown}, because {quoted(request.base)} cannot be read: {error}.",))
    return _Reviewer(base, config).review(entries, results, request.is_whole)


class _Reviewer:
    def __init__(self, base: Base, config: Config | None) -> None:
        self.base, self.revision = base, quoted(base.name)
        self.warnings = [base.warning] if base.warning else []
        # As the files have them, since a flag such as --tolerance is no part of the change.
        self.now = {entry.label: entry for entry in entries_of(config)} if config else {}
        self.then: dict[str, ModelEntry] = {}
        try:
            self.then = {entry.label: entry for entry in entries_at(base.commit, config.path)} if config else {}
        except InputError as error:
            self.warnings.append(f"Models and limits that this change removes are not shown: {error}.")
        self.gone = self._departed()
        self.loosened: dict[str, list[str]] = defaultdict(list)  # the labels, by what has changed for them

    def review(
        self, entries: Sequence[ModelEntry], results: Sequence[ModelResult], is_whole: bool
    ) -> tuple[list[ModelResult], Review]:
        compared = list(results)
        for index, (entry, result) in enumerate(zip(entries, results, strict=True)):
            try:
                if entry.baseline and entry.baseline.is_file() and result.error is None:
                    compared[index] = self._compare(entry.baseline, result)
            except InputError as error:
                self.warnings.append(f"The baseline of {result.label} was not compared with {self.revision}: {error}.")
        gone = self.gone if is_whole else {}
        warnings = [*self.warnings, *(self._describe_departure(label, old) for label, old in gone.items())]
        for change, labels in self.loosened.items():
            warnings.append(f"The check of {listed(labels, 3)} is looser than on {self.revision}: {change}.")
        loosened = sum(map(len, self.loosened.values()))
        return _with_likely_rename(compared, gone, self.now), Review(tuple(warnings), len(gone), loosened)

    def _departed(self) -> dict[str, _Earlier]:
        kept, gone = {entry.baseline for entry in self.now.values()}, {}
        for label, entry in self.then.items():
            try:
                if label not in self.now and entry.baseline not in kept and (old := self._at_base(entry.baseline)):
                    gone[label] = _Earlier(entry, old)
            except InputError as error:
                self.warnings.append(f"No longer checked: {label}. Its baseline cannot be read: {error}.")
        return gone

    def _at_base(self, file: Path | None) -> Baseline | None:
        if file is None or (origin := file_at(self.base.commit, file)) is None:
            return None
        with located(origin.name):
            return parse_baseline(origin.data)

    def _describe_departure(self, label: str, old: _Earlier) -> str:
        return f"No longer checked: {label}, which needed {total_text(old.baseline.plan)} on {self.revision}."

    def _compare(self, file: Path, result: ModelResult) -> ModelResult:
        same_file = (entry for entry in self.then.values() if entry.baseline == file)
        entry = self.then.get(result.label) or next(same_file, None)
        data, before = read_origin(file).data, file_at(self.base.commit, (entry and entry.baseline) or file)
        if before is not None and before.data == data:
            self._note_loosening(entry, result)
            return result
        new, notes = parse_baseline(data), []
        if before is not None:
            with located(before.name):
                old = parse_baseline(before.data)
        elif is_ignored(file.resolve()):
            raise InputError(f"git ignores {file}, so no revision has it")
        elif label := self._former_name(new):
            entry, old = self.gone.pop(label)
            notes.append(f"It is the same file as {label} on {self.revision}.")
        else:
            note = f"Its baseline is new: {self.revision} has none to compare it with."
            return _with_change(result, BaselineChange(self.base.name, self.base.commit, None), [note])
        self._note_loosening(entry, result)
        # The model's own plan has better names than its baseline, and serves in its place where the two agree.
        is_current = result.updated or (result.comparison is not None and result.comparison.same)
        comparison = compare_plans(old.plan, result.plan if result.plan and is_current else new.plan)
        change = BaselineChange(self.base.name, self.base.commit, comparison)
        options = describe_other_options(old, new.plan, new.bindings)
        if entry and (now := self.now.get(result.label)):
            options = list(dict.fromkeys([*options, *wording.describe_settings(_unrecorded(entry), _unrecorded(now))]))
        return _with_change(result, change, [*notes, *_describe(change, options)])

    def _former_name(self, new: Baseline) -> str | None:
        same = (label for label, old in self.gone.items() if old.baseline.input_sha256 == new.input_sha256)
        return next(same, None) if new.input_sha256 else None

    def _note_loosening(self, old: ModelEntry | None, result: ModelResult) -> None:
        new, needed = self.now.get(result.label), result.plan.needed_bytes if result.plan else {}
        if old and new and (change := "; ".join(describe_loosening(old, new, needed))):
            self.loosened[change].append(result.label)


def _unrecorded(entry: ModelEntry) -> dict[str, object]:
    """The baseline of a file whose own layout is kept does not have these among its options."""
    return {"target": entry.options.get("target"), "as_is": entry.as_is}


def _with_change(result: ModelResult, change: BaselineChange, notes: Sequence[str]) -> ModelResult:
    return replace(result, base=change, notes=(*notes, *result.notes))


def _describe(change: BaselineChange, options: Sequence[str]) -> Iterator[str]:
    revision, comparison = quoted(change.revision), change.comparison
    if comparison and any(memory.delta for memory in comparison.memories):
        if change.has_grown:
            yield f"This change updates its baseline, and so accepts growth against {revision}."
        elif options:
            yield f"Its baseline is smaller than on {revision}, but that may come from its options alone."
        else:
            yield f"This change updates its baseline, and so records a saving against {revision}."
        yield from wording.describe_changes(comparison)
    if options:
        yield f"Its options changed too: {'; '.join(options)}."


def _with_likely_rename(
    results: list[ModelResult], gone: Mapping[str, _Earlier], now: Mapping[str, ModelEntry]
) -> list[ModelResult]:
    """Nothing proves that the one new model stands for the one that has gone, so it is said with an "if"."""
    added = [index for index, result in enumerate(results) if result.base and result.base.comparison is None]
    if len(added) != 1 or len(gone) != 1 or (plan := (result := results[added[0]]).plan) is None:
        return results
    ((label, old),) = gone.items()
    changes = " ".join(wording.describe_changes(compare_plans(old.baseline.plan, plan)))
    note = f"If it replaces {label}, which is no longer checked, this is the difference. {changes}"
    if looser := "; ".join(describe_loosening(old.entry, now[result.label], plan.needed_bytes)):
        note += f" Its check is looser too: {looser}."
    results[added[0]] = replace(result, notes=(*result.notes[:1], note, *result.notes[1:]))
    return results
