"""The work of `memplan check`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from memplan.errors import InputError, OutputError
from memplan.formats.config import FILE_NAME, Config
from memplan.formats.files import make_folder, write_whole
from memplan.gate.judging import Request, judge
from memplan.gate.orphans import departures, judge_orphans
from memplan.gate.projects import find_config, targets_of, unused_settings
from memplan.gate.protection import guard_baselines, is_same_file, refuse_output
from memplan.gate.target import Target, parse_tolerance
from memplan.gate.verdicts import Result, exit_status
from memplan.model.options import EACH_MEMORY, size_option
from memplan_cli.diffing import show_listings
from memplan_cli.documents import Documents
from memplan_cli.inputs import given, take_bindings
from memplan_cli.output import say, show
from memplan_viz import gate_ci, gate_text
from memplan_viz.diff_text import terminal_table
from memplan_viz.escaping import log_text

_LONGEST_FILE_NAME = 200


@dataclass(frozen=True)
class Selection:
    targets: list[Target]
    config: Config | None = None  # which they come from
    is_whole: bool = False  # they are all that it lists


def select_targets(
    request: Request,
    *,
    path: str | None,
    baseline: str | None,
    config: str | None,
    tolerance: str | None,
    capacity: dict[str, str],
    as_is: bool,
    **options: Any,
) -> Selection:
    options = given(options)
    sizes = {memory: size_option("capacity", size) for memory, size in capacity.items()}
    if baseline is not None and (path is None or config is not None):
        raise click.UsageError("--baseline needs an INPUT, and no --config")
    if path == "-" and request.against is not None:
        raise click.UsageError("--against needs a file, not standard input")
    has_own_limit = baseline is not None or request.against is not None or (sizes and not request.update)
    project = None
    if path is not None and config is None and has_own_limit:
        if tolerance is not None and baseline is None and request.against is None:
            raise click.UsageError("--tolerance needs --baseline or --against")
        file = None if baseline is None else Path(baseline)
        targets = [Target(path=path, baseline=file, bindings=take_bindings(options), options=options, as_is=as_is)]
    else:
        project = find_config(config)
        targets = _configured(path, project)
        if as_is or set(options) - {"threads"}:
            raise click.UsageError("a configured model takes its planning options from the configuration")
        targets = [replace(target, options={**target.options, **options}) for target in targets]
    if tolerance is not None:
        targets = [replace(target, tolerance=parse_tolerance(tolerance)) for target in targets]
    return Selection([_with_capacity(target, sizes) for target in targets], project, is_whole=path is None)


def _with_capacity(target: Target, sizes: dict[str, int]) -> Target:
    own: Any = target.capacity
    kept = {} if own is None or EACH_MEMORY in sizes else own if isinstance(own, dict) else {EACH_MEMORY: own}
    return replace(target, capacity=kept | sizes)


def _configured(path: str | None, config: Config | None) -> list[Target]:
    if config is None and path is None:
        raise InputError(f"there is no {FILE_NAME} or [tool.memplan] here or above; `memplan init` writes one")
    targets = targets_of(config) if config else []
    if path is not None:
        targets = [target for target in targets if is_same_file(target.path, path)]
    if not targets:
        raise click.UsageError("no configuration lists INPUT, so it needs --baseline, --against or --capacity")
    return targets


def run_check(selection: Selection, request: Request, documents: Documents, report: str | None) -> int:
    config = selection.config
    inputs = [] if config else [file for one in selection.targets for file in (one.path, one.baseline) if file]
    documents.refuse_overwriting(inputs, config)
    results = _results(selection, request)
    for result in results:
        if result.error is not None:
            cause = result.error.removeprefix(f"{result.target.path}: ")
            click.echo(log_text(f"Error: {result.target.label}: {cause}"), err=True)
    if not documents.takes_stdout:
        _print(results, request)
    documents.write(
        lambda: gate_text.gate_entry(results),
        markdown=lambda: gate_text.gate_markdown(results),
        junit=lambda: gate_ci.junit_xml(results),
        csv=lambda: gate_text.gate_csv(results),
    )
    if os.environ.get("GITHUB_ACTIONS") == "true":
        _tell_github(results, documents.takes_stdout)
    if report is not None:
        _write_reports(results, Path(report), [*inputs, *documents.files], config)
    return exit_status(results)


def _results(selection: Selection, request: Request) -> list[Result]:
    config, targets = selection.config, selection.targets
    results = [judge(target, request) for target in (guard_baselines(targets, config) if request.update else targets)]
    warnings = list(unused_settings(config)) if config else []
    if config and selection.is_whole:
        results += judge_orphans(config, targets, request.update)
        warnings += [] if request.against is None else departures(config, request.against)
    for warning in warnings:
        click.echo(log_text(f"Warning: {warning}"), err=True)
    return results


def _print(results: Sequence[Result], request: Request) -> None:
    for result in gate_text.worst_first(results):
        if (result.updated and result.plan) or not (lines := (*result.failures, *result.notes)):
            continue
        say(log_text(f"{result.status.upper()} {result.target.label}"))
        for line in lines:
            say(log_text(f"- {line}"))
        show_listings(gate_text.details(result))
        say()
    show(terminal_table(gate_text.overview(results)))
    say()
    say(f"{gate_text.tally(results)}.")
    grown = (r for r in results if r.failures and r.comparison and any(m.delta > 0 for m in r.comparison.memories))
    if request.against is None and any(grown):
        say("If the growth is meant, run again with --update and commit the baselines.")


def _tell_github(results: Sequence[Result], stdout_is_taken: bool) -> None:
    folder = "."
    with suppress(ValueError):  # on Windows, for a folder on another drive
        folder = os.path.relpath(Path.cwd(), os.environ.get("GITHUB_WORKSPACE") or ".")
    for line in gate_ci.annotations(results, "" if folder == "." else f"{Path(folder).as_posix()}/"):
        click.echo(line.encode(), err=stdout_is_taken)  # the runner reads both streams
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(summary).open("ab") as stream:
                stream.write(gate_ci.step_summary(results, gate_ci.MOST_SUMMARY_BYTES - stream.tell()))
        except OSError as error:
            raise OutputError(f"{summary}: the step summary cannot be written: {error.strerror}") from None


def _write_reports(results: Sequence[Result], folder: Path, taken: Sequence[str | Path], config: Config | None) -> None:
    from memplan_viz.page import report_html  # late: it is seldom needed

    names: set[str] = set()
    for result in results:
        if result.plan is None or not result.failures:
            continue
        label = result.target.label
        name = quote(os.fsencode(label.replace("/", "_").replace(" [", ".").removesuffix("]")), safe="")
        name = name[-_LONGEST_FILE_NAME:].lstrip("._")
        while name.lower() in names:
            name += "_"
        names.add(name.lower())
        page = report_html(result.plan, title=label, baseline=result.comparison.old if result.comparison else None)
        refuse_output(path := folder / f"{name}.html", taken, config)
        make_folder(folder)
        write_whole(path, page.encode(errors="backslashreplace"))
        click.echo(log_text(f"Wrote {path}."), err=True)
