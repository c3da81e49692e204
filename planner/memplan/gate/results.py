"""A plan against its baseline and its capacity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from memplan.analysis.compare import Comparison, wording
from memplan.gate.baseline import Baseline
from memplan.gate.entries import Tolerance, label_of
from memplan.model.faults import Fault
from memplan.model.plans import Plan, TotalVerdict, Verdict
from memplan.model.source import Bindings
from memplan.util.errors import InputError

_FAULTS_SHOWN = 5


class BaselineChange(NamedTuple):
    """How a model's baseline differs from the one on the base branch."""

    revision: str
    commit: str
    comparison: Comparison | None  # None if the base branch has no such baseline

    @property
    def has_grown(self) -> bool:
        return self.comparison is not None and any(memory.delta > 0 for memory in self.comparison.memories)


@dataclass(frozen=True, kw_only=True)
class ModelResult:
    """The gate's answer for one model. Its `status` is "passed", "improved", "updated", "failed" or "error"."""

    path: str
    name: str | None = None  # tells apart several entries of one file
    plan: Plan | None = None
    verdict: Verdict | None = None
    comparison: Comparison | None = None
    error: str | None = None  # it could not be judged in full
    failures: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    only_version: bool = False  # an arena changed with memplan's version, and not with the model
    updated: bool = False
    base: BaselineChange | None = None
    unfit_file: str | None = None  # a warning: it fits once memplan has planned it, but not as it stands
    is_orphan: bool = False  # this is no model, but a baseline that has none

    @property
    def label(self) -> str:
        return label_of(self.path, self.name)

    @property
    def status(self) -> str:
        if self.error is not None or self.failures:
            return "failed" if self.error is None else "error"
        if self.updated:
            return "updated"
        deltas = [memory.delta for memory in self.comparison.memories] if self.comparison else [0]
        return "improved" if max(deltas) <= 0 and min(deltas) < 0 else "passed"

    @property
    def cannot_run(self) -> str | None:
        """Why its runtime cannot run it. That is no failure, since the firmware may bring kernels of its own."""
        return self.plan.runtime.cannot_run if self.plan else None

    @property
    def accepts_growth(self) -> bool:
        return self.base is not None and self.base.has_grown

    @property
    def messages(self) -> tuple[str, ...]:
        return (*([] if self.error is None else [self.error]), *self.failures, *self.notes)


class CheckResult(NamedTuple):
    """What `memplan.check` returns."""

    models: tuple[ModelResult, ...]
    warnings: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    @property
    def exit_status(self) -> int:
        return max({"error": 2, "failed": 1}.get(model.status, 0) for model in self.models)


class Review(NamedTuple):
    """What a change does to the gate itself, against its base."""

    warnings: tuple[str, ...] = ()
    dropped: int = 0  # models that are no longer checked
    loosened: int = 0  # models whose limits are looser


class Setup(NamedTuple):
    """What `init` did. Nothing was written unless `checked` has passed."""

    checked: CheckResult
    file: Path
    baselines: str  # their folder
    is_new: bool  # the file did not exist
    paths: tuple[str, ...]  # of the tables that were added: patterns, and the names of single files


def describe_faults(faults: Sequence[Fault]) -> Iterator[str]:
    yield from (f"The plan is unsafe: {fault}" for fault in faults[:_FAULTS_SHOWN])
    if len(faults) > _FAULTS_SHOWN:
        yield f"`memplan verify` lists {len(faults) - _FAULTS_SHOWN:,} more faults."


def describe_excess(verdict: Verdict) -> Iterator[str]:
    if isinstance(verdict, TotalVerdict):
        size, limit = sum(verdict.needed_bytes.values()), sum(verdict.capacity.values())
        if size > limit:
            over = f"which is {size - limit:,} B over the capacity of {limit:,} B"
            yield f"Its {len(verdict.needed_bytes):,} memories do not fit: together they need {size:,} B, {over}."
        return
    for name, excess in verdict.excess_bytes.items():
        size, limit = verdict.needed_bytes[name], verdict.capacity[name]
        subject = wording.memory_subject(name, verdict.needed_bytes)
        yield f"{subject} does not fit: it needs {size:,} B, which is {excess:,} B over its capacity of {limit:,} B."


def describe_unfit_file(plan: Plan, verdict: Verdict) -> str | None:
    size, limit = plan.runtime.original_total_bytes or 0, sum(verdict.capacity.values())
    if not verdict.fits or verdict.capacity.keys() != verdict.needed_bytes.keys() or size <= limit:
        return None
    return (
        f"The file does not fit as it stands: it is {size - limit:,} B over its capacity of {limit:,} B. Ship what "
        "`memplan plan -o` writes with the same options, or set `as_is = true` (--as-is) to judge the file itself."
    )


def total_text(plan: Plan) -> str:
    return f"{sum(plan.needed_bytes.values()):,} B"


def describe_arena_changes(
    comparison: Comparison, tolerance: Tolerance, only_version: bool
) -> tuple[list[str], list[str]]:
    """Those that fail, and those that are worth a note."""
    failures, notes = [], []
    for memory in comparison.memories:
        allowed, line = tolerance.allowed(memory.old_bytes), wording.describe_arena_change(comparison, memory)
        if memory.delta > allowed:
            limit = f" The tolerance is {allowed:,} B." if allowed else ""
            cause = "" if only_version else f" {wording.describe_cause(comparison, memory)}"
            failures.append(line + cause + limit)
        elif memory.delta > 0:
            notes.append(f"{line} That is within the tolerance of {allowed:,} B.")
        elif memory.delta:
            notes.append(line)
    return failures, notes


def version_change(comparison: Comparison) -> str | None:
    """In words, if an arena changed and the two plans were made by different versions."""
    old, new = comparison.old.made_by, comparison.new.made_by
    if not any(memory.delta for memory in comparison.memories):
        return None
    return ", ".join(f"{tool} {old[tool]} -> {new[tool]}" for tool in new if old.get(tool, new[tool]) != new[tool])


def refuse_other_options(baseline: Baseline, plan: Plan, bindings: Bindings) -> None:
    """Plans made with other options can differ by any amount, so a pass would mean nothing."""
    if baseline.plan.summary.cut_short:
        raise InputError("its search was cut short by the clock, so it cannot serve as a baseline")
    if differing := describe_other_options(baseline, plan, bindings):
        advice = "give the same options, or write the baseline again with --update"
        raise InputError(f"it was made with other options ({'; '.join(differing)}); {advice}")


def describe_other_options(baseline: Baseline, plan: Plan, bindings: Bindings | None) -> list[str]:
    """Shapes and sizes are compared only if both sides record them."""
    old, new = (baseline.bindings, bindings) if baseline.bindings and bindings else (None, None)
    return wording.describe_settings(_settings(baseline.plan, old), _settings(plan, new))


def _settings(plan: Plan, bindings: Bindings | None) -> dict[str, Any]:
    settings = wording.settings_of(plan)
    if bindings:
        settings |= {"shapes": dict(bindings.shapes), "sizes": dict(bindings.sizes)}
    return settings
