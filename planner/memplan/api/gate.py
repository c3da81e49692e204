"""The memory gate: `check`, the same as an assertion, and a project's first configuration."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from memplan.analysis.compare import Comparison, wording
from memplan.api.explaining import with_ladder
from memplan.api.loading import Model, open_source, split_options
from memplan.api.reports import subject_of, with_usage
from memplan.formats.files import is_same_file, make_folder, write_whole
from memplan.formats.registry import read_source
from memplan.gate.accepted import compare_with_base
from memplan.gate.base_branch import branch_of_request
from memplan.gate.checking import NO_TIME_LIMIT, CheckRequest, check_entry
from memplan.gate.config import FILE_NAME, Config, toml_value
from memplan.gate.entries import ModelEntry, parse_tolerance
from memplan.gate.orphans import check_orphans, departed_models
from memplan.gate.projects import entries_of, find_config, unused_settings
from memplan.gate.protection import guard_baselines, refuse_output
from memplan.gate.results import CheckResult, ModelResult, Review
from memplan.gate.starting import start_project
from memplan.model.options import EACH_MEMORY, Capacity, Size, check_path, flag_option, named_values, size_option
from memplan.model.plans import Plan, Verdict
from memplan.model.registry import flag_of
from memplan.model.source import Dims, Shapes, Sizes
from memplan.util.errors import InputError, quoted

__all__ = ["branch_of_request", "start_project"]  # beside what is defined here

_CHANGES_SHOWN = 10
_LONGEST_FILE_NAME = 200
_BINDING_FLAGS = {"dims": "--dim", "shapes": "--shape", "sizes": "--size"}

Place = str | os.PathLike[str] | None


class Selection(NamedTuple):
    entries: list[ModelEntry]
    request: CheckRequest
    config: Config | None  # which they come from


def check(
    model: Model | None = None,
    *,
    baseline: Place = None,
    against: str | None = None,
    base: str | None = None,
    allow_new: bool = False,
    update: bool = False,
    tolerance: Size | None = None,
    capacity: Capacity = None,
    config: Place = None,
    as_is: bool = False,
    **options: Any,
) -> CheckResult:
    """Judge a model against its baseline and its capacity, or with no model every one in the configuration.

    The arguments are those of `memplan check`, and `options` those of `load` and `plan`. A model that cannot be
    judged gets the status "error", so that it does not hide the others.
    """
    options |= {"against": against, "allow_new": allow_new, "update": update, "as_is": as_is, "config": config}
    return run_checks(select(model, base=base, baseline=baseline, tolerance=tolerance, capacity=capacity, **options))[0]


def assert_memory(
    model: Model,
    *,
    baseline: Place = None,
    tolerance: Size = 0,
    capacity: Capacity = None,
    update: bool = False,
    as_is: bool = False,
    dims: Dims = None,
    shapes: Shapes = None,
    sizes: Sizes = None,
    **options: Any,
) -> None:
    """Raise AssertionError where `memplan check` would exit 1, and InputError where it would exit 2.

    `options` are those of `memplan.plan`. With `update` the baseline is written instead of compared.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    request = CheckRequest(update=flag_option("update", update))
    options |= {"dims": dims, "shapes": shapes, "sizes": sizes}
    entry = _entry_of(model, baseline, flag_option("as_is", as_is), options)
    if baseline is None and (request.update or capacity in (None, {})):
        raise InputError("give a baseline" if update else "give a baseline or a capacity, or nothing could fail")
    if baseline is None and tolerance:
        warnings.warn("the tolerance is not used: it applies to a baseline, and not to a capacity", stacklevel=2)
    result = check_entry(replace(entry, capacity=capacity, tolerance=parse_tolerance(tolerance)), request)
    if result.error is not None:
        raise InputError(result.error.replace("--update", "update=True"))
    if result.failures:
        rows = _change_lines(result.comparison) if result.comparison else ()
        raise AssertionError("\n".join([f"{result.label} fails its memory check.", *result.messages, *rows]))
    if result.unfit_file:
        advice = result.unfit_file.replace("set `as_is = true` (--as-is)", "pass as_is=True")
        warnings.warn(f"{result.label}: {advice}", stacklevel=2)


def _change_lines(comparison: Comparison) -> Iterator[str]:
    for change in comparison.changes[:_CHANGES_SHOWN]:
        _, register = wording.shown_names(comparison, change)
        yield f"{wording.signed(change.delta):>14} B  {wording.kind_text(change)} {register!r}"


def select(
    model: Model | None, *, baseline: Place, tolerance: Size | None, capacity: Capacity, config: Place, **options: Any
) -> Selection:
    """What `check` would judge. `request_branch` is the base in CI, for want of one that the user names."""
    update, allow_new, as_is = (flag_option(name, options.pop(name)) for name in ("update", "allow_new", "as_is"))
    against, base, branch = options.pop("against"), options.pop("base"), options.pop("request_branch", None)
    _refuse_if(not isinstance(base, str | None), f"base must be the name of a git revision, not {quoted(base)}")
    _refuse_if(base is not None and against is not None, "--base compares baselines, and --against uses none")
    request = CheckRequest(update=update, against=against, allow_new=allow_new, base=base)
    if base is None and against is None and branch:
        request = replace(request, base=branch, is_request=True)
    each = capacity if isinstance(capacity, Mapping) or capacity is None else {EACH_MEMORY: capacity}
    sizes = {memory: size_option("capacity", size) for memory, size in named_values("capacity", each).items()}
    has_file, has_old = isinstance(model, str | os.PathLike), baseline is not None or request.against is not None
    _refuse_if(
        request.against is not None and (update or baseline is not None),
        "--against uses no baseline, so it goes with neither --baseline nor --update",
    )
    _refuse_if(allow_new and request.against is None, "--allow-new needs --against")
    _refuse_if(
        baseline is not None and (model is None or config is not None), "--baseline needs an INPUT, and no --config"
    )
    _refuse_if(
        request.against is not None and model is not None and (not has_file or model == "-"),
        "--against needs a file, not standard input",
    )
    if model is not None and config is None and (has_old or (sizes and not update)):
        _refuse_if(tolerance is not None and not has_old, "--tolerance needs --baseline or --against")
        _refuse_if(base is not None and not has_old, "--base compares baselines, so it needs --baseline or --config")
        project, entries = None, [_entry_of(model, baseline, as_is, options)]
    else:
        if config is not None:
            check_path("config", config)
        project, (bindings, given) = find_config(config), split_options(options)
        entries = [replace(entry, options={**entry.options, **given}) for entry in _configured(model, project)]
        _refuse_overrides({**vars(bindings), **given, "as_is": as_is or {}}, project)
        flags = () if config is None else ("--config", os.fspath(config))
        request = replace(request, is_whole=model is None, config_flags=flags)
    if tolerance is not None:
        entries = [replace(entry, tolerance=parse_tolerance(tolerance)) for entry in entries]
    return Selection([_with_capacity(entry, sizes) for entry in entries], request, project)


def _refuse_if(is_wrong: bool, message: str) -> None:
    if is_wrong:
        raise InputError(message)


def _refuse_overrides(options: Mapping[str, Any], config: Config | None) -> None:
    """A baseline holds only for the options that it was made with, so they have to stand in the file."""
    _refuse_if("time_limit" in options, NO_TIME_LIMIT)
    if config and (given := {key: value for key, value in options.items() if value != {} and key != "threads"}):
        flags = ", ".join(_BINDING_FLAGS.get(key) or flag_of(key, value) for key, value in given.items())
        lines = " and ".join(f"`{key} = {toml_value(value)}`" for key, value in given.items())
        raise InputError(
            f"{flags} cannot be given here, because {config.path} says how its models are planned. Put {lines} in the "
            "model's table in that file, and run `memplan check --update`"
        )


def _entry_of(model: Model, baseline: Place, as_is: bool, options: Mapping[str, Any]) -> ModelEntry:
    bindings, given = split_options(options)
    if baseline is not None:
        check_path("baseline", baseline)
    file = None if baseline is None else Path(baseline)
    entry = ModelEntry(path="the model", baseline=file, bindings=bindings, options=given, as_is=as_is)
    if isinstance(model, str | os.PathLike):
        check_path("the model", model)
        return replace(entry, path=os.fspath(model))
    return replace(entry, source=open_source(model, bindings))


def _with_capacity(entry: ModelEntry, sizes: dict[str, int]) -> ModelEntry:
    own: Any = entry.capacity
    kept = {} if own is None or EACH_MEMORY in sizes else own if isinstance(own, dict) else {EACH_MEMORY: own}
    return replace(entry, capacity=kept | sizes)


def _configured(model: Model | None, config: Config | None) -> list[ModelEntry]:
    if config is None and model is None:
        raise InputError(f"there is no {FILE_NAME} or [tool.memplan] here or above; `memplan init` writes one")
    entries = entries_of(config) if config else []
    if model is not None:
        entries = [e for e in entries if isinstance(model, str | os.PathLike) and is_same_file(e.path, Path(model))]
    _refuse_if(
        not entries,
        "no configuration lists this model; add it with `memplan init`, or give --baseline, --against or --capacity",
    )
    return entries


def run_checks(selection: Selection) -> tuple[CheckResult, Review]:
    entries, request, config = selection
    results = [
        check_entry(entry, request) for entry in (guard_baselines(entries, config) if request.update else entries)
    ]
    results, review = compare_with_base(entries, results, request, config)
    cautions = [*(unused_settings(config) if config else ()), *review.warnings]
    if config and request.is_whole:
        results += check_orphans(config, entries, request.update)
        cautions += [] if request.against is None else departed_models(config, request.against)
    return CheckResult(tuple(results), tuple(cautions)), review


def write_reports(
    results: Sequence[ModelResult], selection: Selection, folder: str, taken: Sequence[str | Path]
) -> Iterator[Path]:
    """An HTML page for each model that has failed."""
    from memplan_viz.html.page import report_html  # late: it is seldom needed

    names: set[str] = set()
    for entry, result in zip(selection.entries, results, strict=False):  # those past the entries have no plan
        if result.plan is None or result.verdict is None or not result.failures:
            continue
        name = quote(os.fsencode(result.label.replace("/", "_").replace(" [", ".").removesuffix("]")), safe="")
        name = name[-_LONGEST_FILE_NAME:].lstrip("._")
        while name.lower() in names:
            name += "_"
        names.add(name.lower())
        old = result.comparison.old if result.comparison else None
        plan = _with_way_to_fit(entry, result.plan, result.verdict)
        subject = with_usage(subject_of(plan, result.verdict, result.label))
        page = report_html(subject, baseline=old, failures=result.failures)
        refuse_output(path := Path(folder, f"{name}.html"), taken, selection.config)
        make_folder(path.parent)
        write_whole(path, page.encode(errors="backslashreplace"))
        yield path


def _with_way_to_fit(entry: ModelEntry, plan: Plan, verdict: Verdict) -> Plan:
    """With the passes that `fit` would try, unless the model came through a pipe, and cannot be read again."""
    if verdict.fits or entry.as_is or not (entry.source or Path(entry.path).is_file()):
        return plan
    try:
        return with_ladder(plan, entry.source or read_source(entry.path, entry.bindings), entry.options, verdict)
    except InputError:  # the page then only points to `fit`, and the check keeps its own exit status
        return plan
