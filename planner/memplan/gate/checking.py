"""From an entry to its result: plan the model, find what to compare it with, and judge or update."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from memplan.analysis.compare import compare_plans
from memplan.analysis.compare.outline import outline_of
from memplan.formats.files import make_folder, read_origin, refuse_overwriting, write_whole
from memplan.formats.memplan_json.plans import write_plan
from memplan.formats.registry import parse_source, read_source, unwrap
from memplan.gate import results
from memplan.gate.baseline import Baseline, is_baseline, load_baseline, parse_baseline, write_baseline
from memplan.gate.entries import ModelEntry
from memplan.gate.results import ModelResult
from memplan.gate.revisions import file_at, is_ignored
from memplan.model.plans import Plan
from memplan.model.source import Source
from memplan.passes.driver.inputs import InputPlan, plan_of_input
from memplan.runtimes.verdict import judge
from memplan.util.activity import activity
from memplan.util.errors import InputError, MemplanError, OutputError, located, quoted
from memplan.verifier import check_plan

NO_TIME_LIMIT = "--time-limit would make the result depend on the machine; use --effort to shorten the search"


@dataclass(frozen=True, kw_only=True)
class CheckRequest:
    """What is asked for all entries alike."""

    update: bool = False
    against: str | None = None  # a git revision, in place of the baselines
    allow_new: bool = False  # of a model that the revision lacks
    base: str | None = None  # a git revision, whose baselines show what the change has accepted
    is_request: bool = False  # the base is the branch of this CI job's pull or merge request
    is_whole: bool = False  # the entries are all that a configuration lists
    config_flags: tuple[str, ...] | None = None  # with which a command finds that configuration, if there is one


def check_entry(entry: ModelEntry, request: CheckRequest) -> ModelResult:
    """Bad input is a result too, so that one model does not hide the others."""
    try:
        if entry.problem is not None:
            raise InputError(entry.problem)
        with activity(f"checking {entry.label}"):
            found = _plan_of(entry.source or read_source(entry.path, entry.bindings), entry)
            return _check_plan(entry, found, request)
    except (MemplanError, OSError) as error:
        return ModelResult(path=entry.path, name=entry.variant, error=str(error))
    except MemoryError:
        return ModelResult(path=entry.path, name=entry.variant, error="there is not enough memory for this input")


def _plan_of(source: Source, entry: ModelEntry) -> InputPlan:
    if "time_limit" in entry.options:
        raise InputError(NO_TIME_LIMIT)
    found = plan_of_input(source, entry.options, entry.as_is)
    if found.plan.summary.cut_short and not found.is_kept:
        raise KeyboardInterrupt  # nothing else stops the search early
    return found


def _check_plan(entry: ModelEntry, found: InputPlan, request: CheckRequest) -> ModelResult:
    new, faults, is_kept = found
    verdict = judge(new, {} if entry.capacity is None else entry.capacity)
    failures, notes = (*results.describe_faults(faults), *results.describe_excess(verdict)), new.runtime.caveats
    result = ModelResult(path=entry.path, name=entry.variant, plan=new, verdict=verdict, failures=failures, notes=notes)
    if faults:
        return result
    if not is_kept and (warning := results.describe_unfit_file(new, verdict)):
        result = _add_note(replace(result, unfit_file=warning), warning)
    if not any(register.bytes for register in new.graph.registers if register.id in new.placements):
        raise InputError(f"{entry.path}: the model is empty: it has no bytes to place")
    try:
        if request.against is not None:
            return _against_revision(entry, result, new, request.against, request.allow_new)
        if entry.baseline is None:
            return result
        if not (request.update or entry.baseline.exists()):
            raise InputError(f"there is no baseline at {entry.baseline}; {_how_to_add_baseline(entry, request)}")
        return (_update_baseline if request.update else _against_baseline)(entry, result, new, entry.baseline)
    except MemplanError as error:
        return replace(result, error=str(error))


def _how_to_add_baseline(entry: ModelEntry, request: CheckRequest) -> str:
    """A bare --update would accept the growth of every other model too."""
    if request.config_flags is None:
        return "write it with --update, and commit it"
    command = shlex.join(["memplan", "check", entry.path, *request.config_flags, "--update"])
    advice = f". If this file should not be checked, exclude it from {quoted(entry.pattern)}" if entry.pattern else ""
    return f"write it with `{command}`, and commit it{advice}"


def _add_note(result: ModelResult, note: str) -> ModelResult:
    return replace(result, notes=(*result.notes, note))


def _input_sha256(new: Plan) -> str | None:
    return new.graph.origin.sha256() if new.graph.origin else None


def _against_revision(entry: ModelEntry, result: ModelResult, new: Plan, revision: str, allow_new: bool) -> ModelResult:
    origin = file_at(revision, Path(entry.path))
    if origin is None and not (allow_new and entry.capacity) and is_ignored(Path(entry.path).resolve()):
        raise InputError("git ignores this file, so no revision has it to compare with; use a baseline or a capacity")
    if origin is None and allow_new:
        return _add_note(result, f"It is new since {quoted(revision)}, so there is nothing to compare it with.")
    if origin is None:
        raise InputError(f"{quoted(revision)} has no such file to compare with; --allow-new lets a new model pass")
    with located(origin.name):
        origin = unwrap(origin)
    if origin.sha256() == _input_sha256(new):
        return _compare(entry, result, new, new, same_file=True)
    with located(origin.name):
        source = parse_source(origin, entry.bindings)
    old = _plan_of(source, entry).plan  # if it was unsafe then, the change that mends it must be able to pass
    if old.summary.cut_short:
        raise InputError(f"{origin.name}: its search was cut short by the clock, so it cannot serve as a baseline")
    return _compare(entry, result, old, new, same_file=False)


def _against_baseline(entry: ModelEntry, result: ModelResult, new: Plan, path: Path) -> ModelResult:
    baseline = _load_usable_baseline(entry, new, path)
    result = _compare(entry, result, baseline.plan, new, baseline.input_sha256 == (_input_sha256(new) or ""))
    if result.status == "improved":
        return _add_note(result, "Run with --update to record the saving, or the model can grow back unnoticed.")
    if baseline.plan.options.capacity and not baseline.plan.summary.optimal:
        note = "The baseline's search stopped as soon as it fitted a capacity, so it may hide growth; use --update."
        return _add_note(result, note)
    return result


def _load_usable_baseline(entry: ModelEntry, new: Plan, path: Path) -> Baseline:
    if new.graph.origin and new.graph.origin.path and path.samefile(new.graph.origin.path):
        raise InputError(f"{path}: this is the input itself, so the check could never fail")
    baseline = load_baseline(path)
    with located(str(path)):
        results.refuse_other_options(baseline, new, entry.bindings)
        if not baseline.is_outline and (faults := check_plan(baseline.plan).faults):
            raise InputError(f"it is unsafe, so it cannot serve as a baseline: {faults[0]}")
    return baseline


def _compare(entry: ModelEntry, result: ModelResult, old: Plan, new: Plan, same_file: bool) -> ModelResult:
    comparison = compare_plans(old, new)
    versions = results.version_change(comparison)
    only_version = bool(versions) and (same_file or not comparison.changes)
    failures, notes = results.describe_arena_changes(comparison, entry.tolerance, only_version)
    if only_version:
        notes.append(f"The model is unchanged: the difference comes from the new version alone ({versions}).")
    elif same_file and any(memory.delta for memory in comparison.memories) and new.runtime.placed_by != "memplan":
        maker = new.runtime.placed_by
        notes.append(f"The model is unchanged. It is now judged by the layout that will really run, from {maker}.")
    elif versions:
        notes.append(f"The version changed too ({versions}); --against plans both models with one version.")
    return replace(
        result,
        comparison=comparison,
        failures=(*failures, *result.failures),
        notes=(*notes, *result.notes),
        only_version=only_version,
    )


def _update_baseline(entry: ModelEntry, result: ModelResult, new: Plan, path: Path) -> ModelResult:
    if result.failures:
        return _add_note(result, "The baseline was not updated, since a model that fails cannot be accepted.")
    if new.summary.cut_short:
        raise InputError("this plan's search was cut short by the clock, so it cannot serve as a baseline")
    refuse_overwriting(path, new.graph.origin)
    with located(str(path)):
        data = read_origin(path).data if path.exists() else b""
    old = _read_old_baseline(data, path)
    if old is not None and not old.is_outline:
        content = write_plan(new)  # whoever keeps a whole plan may use it for more than this
    else:
        content = write_baseline(outline_of(new), entry.bindings, _input_sha256(new))
    result = replace(result, comparison=compare_plans(old.plan, new) if old else None)
    if content == data:
        return result
    make_folder(path.parent)
    write_whole(path, content)
    return _add_note(replace(result, updated=True), f"Wrote {path}.")


def _read_old_baseline(data: bytes, path: Path) -> Baseline | None:
    try:
        return parse_baseline(data)
    except InputError:
        if data.strip() and not is_baseline(data):
            raise OutputError(f"{path}: this is neither a baseline nor a plan file, so it was left alone") from None
        return None
