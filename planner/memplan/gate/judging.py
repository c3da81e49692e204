"""From a target to its result: plan the model, find what to compare it with, and judge or update."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from memplan.bulk import paused_gc
from memplan.compare import compare_plans
from memplan.compare.outline import outline
from memplan.errors import InputError, MemplanError, OutputError, listed, located, quoted
from memplan.formats import plan_json
from memplan.formats.baseline import Baseline, is_baseline, load_baseline, parse_baseline, write_baseline
from memplan.formats.files import make_folder, read_origin, refuse_overwriting, write_whole
from memplan.formats.source import Source
from memplan.formats.sources import parse_source, read_source
from memplan.gate import verdicts
from memplan.gate.revisions import file_at, is_ignored
from memplan.gate.target import Target
from memplan.gate.verdicts import Result
from memplan.loading import check_source, stored_placement
from memplan.model.faults import Fault
from memplan.model.plans import Plan
from memplan.planning import plan
from memplan.verifier import check_plan


@dataclass(frozen=True, kw_only=True)
class Request:
    """What is asked for all targets alike."""

    update: bool = False
    against: str | None = None  # a git revision, in place of the baselines
    allow_new: bool = False  # of a model that the revision lacks


def judge(target: Target, request: Request) -> Result:
    """Bad input is a result too, so that one model does not hide the others."""
    try:
        if target.problem is not None:
            raise InputError(target.problem)
        with paused_gc():
            source = read_source(target.path, target.bindings)
        return judge_plan(target, *plan_of(source, target), request)
    except (MemplanError, OSError) as error:
        return Result(target=target, error=str(error))
    except MemoryError:
        return Result(target=target, error="there is not enough memory for this input")


def plan_of(source: Source, target: Target) -> tuple[Plan, list[Fault]]:
    if "time_limit" in target.options:
        raise InputError("a time limit would make the result depend on the machine; use effort")
    if target.as_is or source.is_plan:
        if refused := [name for name in target.options if name != "threads"]:
            raise InputError(f"{source.name}: its own placement is kept, so {listed(refused)} cannot apply")
        return stored_placement(source).plan, check_source(source).faults
    result = plan(source.graph(), **target.options)
    if result.summary.cut_short:
        raise KeyboardInterrupt  # nothing else stops the search early
    return result, []


def judge_plan(target: Target, new: Plan, faults: list[Fault], request: Request) -> Result:
    failures = (*verdicts.unsafe(faults), *verdicts.missed_capacities(new, target.capacity))
    result = Result(target=target, plan=new, failures=failures)
    if faults:
        return result
    if not any(register.bytes for register in new.graph.registers if register.id in new.placements):
        raise InputError(f"{target.path}: the model is empty: it has no bytes to place")
    try:
        if request.against is not None:
            return _against_revision(result, new, request.against, request.allow_new)
        if target.baseline is None:
            return result
        return (_updated if request.update else _against_baseline)(result, new, target.baseline)
    except MemplanError as error:
        return replace(result, error=str(error))


def _digest(new: Plan) -> str | None:
    return hashlib.sha256(new.graph.origin.data).hexdigest() if new.graph.origin else None


def _against_revision(result: Result, new: Plan, revision: str, allow_new: bool) -> Result:
    target = result.target
    origin = file_at(revision, Path(target.path))
    if origin is None and not (allow_new and target.capacity) and is_ignored(Path(target.path).resolve()):
        raise InputError("git ignores this file, so no revision has it to compare with; use a baseline or a capacity")
    if origin is None and allow_new:
        return replace(result, notes=(f"It is new since {quoted(revision)}, so only a capacity can apply.",))
    if origin is None:
        raise InputError(f"{quoted(revision)} has no such file to compare with; --allow-new lets a new model pass")
    if new.graph.origin and origin.data == new.graph.origin.data:
        return _compared(result, new, new, same_file=True)
    with paused_gc(), located(origin.name):
        source = parse_source(origin, target.bindings)
    old, _ = plan_of(source, target)  # if it was unsafe then, the change that mends it must be able to pass
    if old.summary.cut_short:
        raise InputError(f"{origin.name}: its search was cut short by the clock, so it cannot serve as a baseline")
    return _compared(result, old, new, same_file=False)


def _against_baseline(result: Result, new: Plan, path: Path) -> Result:
    baseline = _usable_baseline(result.target, new, path)
    result = _compared(result, baseline.plan, new, baseline.input_sha256 == (_digest(new) or ""))
    if result.status == "improved":
        return replace(result, notes=(*result.notes, "Run with --update to keep the gain."))
    if baseline.plan.options.capacity and not baseline.plan.summary.optimal:
        loose = "The baseline's search stopped as soon as it fitted a capacity, so it may hide growth; use --update."
        return replace(result, notes=(*result.notes, loose))
    return result


def _usable_baseline(target: Target, new: Plan, path: Path) -> Baseline:
    if not path.exists():
        raise InputError(f"there is no baseline at {path}; write it with --update, and commit it")
    if new.graph.origin and new.graph.origin.path and path.samefile(new.graph.origin.path):
        raise InputError(f"{path}: this is the input itself, so the check could never fail")
    baseline = load_baseline(path)
    with located(str(path)):
        verdicts.refuse_unlike(baseline, new, target.bindings)
        if not baseline.is_outline and (faults := check_plan(baseline.plan).faults):
            raise InputError(f"it is unsafe, so it cannot serve as a baseline: {faults[0]}")
    return baseline


def _compared(result: Result, old: Plan, new: Plan, same_file: bool) -> Result:
    comparison = compare_plans(old, new)
    versions = verdicts.version_change(comparison)
    only_version = bool(versions) and (same_file or not comparison.changes)
    failures, notes = verdicts.movements(comparison, result.target.tolerance, only_version)
    if only_version:
        notes.append(f"The model is unchanged: the difference comes from the new version alone ({versions}).")
    elif versions:
        notes.append(f"The version changed too ({versions}); --against plans both models with one version.")
    return replace(
        result,
        comparison=comparison,
        failures=(*failures, *result.failures),
        notes=tuple(notes),
        only_version=only_version,
    )


def _updated(result: Result, new: Plan, path: Path) -> Result:
    if result.failures:
        return replace(result, notes=("The baseline was left as it is.",))
    if new.summary.cut_short:
        raise InputError("this plan's search was cut short by the clock, so it cannot serve as a baseline")
    refuse_overwriting(path, new.graph.origin)
    with located(str(path)):
        data = read_origin(path).data if path.exists() else b""
    old = _replaceable(data, path)
    if old is not None and not old.is_outline:
        fresh = plan_json.write_plan(new)  # whoever keeps a whole plan may use it for more than this
    else:
        fresh = write_baseline(outline(new), result.target.bindings, _digest(new))
    result = replace(result, comparison=compare_plans(old.plan, new) if old else None)
    if fresh == data:
        return result
    make_folder(path.parent)
    write_whole(path, fresh)
    return replace(result, updated=True, notes=(f"Wrote {path}.",))


def _replaceable(data: bytes, path: Path) -> Baseline | None:
    try:
        return parse_baseline(data)
    except InputError:
        if data.strip() and not is_baseline(data):
            raise OutputError(f"{path}: this is neither a baseline nor a plan file, so it was left alone") from None
        return None
