"""`memplan check`."""

import os
from typing import Any

import click

from memplan.model.registry import all_options
from memplan_cli.command import Command, Heading, is_quiet
from memplan_cli.options import (
    PATH,
    as_is_option,
    csv_option,
    document_option,
    fitting_options,
    json_option,
    markdown_option,
    option,
    quiet_option,
)


@click.command(cls=Command, short_help="Fail if a model needs more than its baseline or capacity.")
@click.argument("path", type=PATH, metavar="[INPUT]", required=False)
@option(
    Heading.COMPARISON,
    "--baseline",
    type=PATH,
    metavar="FILE",
    help="Compare INPUT with this baseline or plan file. No configuration is needed.",
)
@option(Heading.COMPARISON, "--update", is_flag=True, help="Accept the change, by writing the baselines again.")
@option(
    Heading.COMPARISON,
    "--tolerance",
    metavar="2%|SIZE",
    help="Let each arena grow by this share of its baseline, or by this many bytes.  [default: 0]",
)
@option(
    Heading.COMPARISON,
    "--base",
    metavar="REVISION",
    help="Also show what has changed since your branch left this git revision: growth that was accepted, models that "
    "are no longer checked, and looser limits. It does not change the exit status.  [default: the base branch of a "
    "pull or merge request on GitHub or GitLab]",
)
@option(
    Heading.COMPARISON,
    "--against",
    metavar="REVISION",
    help="Use no baselines, and compare each model with itself as this git revision has it.",
)
@option(Heading.COMPARISON, "--allow-new", is_flag=True, help="With --against, accept a model that the revision lacks.")
@option(
    Heading.PROJECT,
    "--config",
    type=PATH,
    metavar="FILE",
    help="Read the list of models from this file.  [default: the nearest memplan.toml, or pyproject.toml with a "
    "tool.memplan table]",
)
@fitting_options
@as_is_option
@json_option
@markdown_option
@document_option("--junit", "Write JUnit XML, with a test case for each model.")
@csv_option
@option(
    Heading.OUTPUT,
    "--report",
    type=PATH,
    metavar="DIR",
    help="Write an HTML report into this folder for each model that fails.",
)
@quiet_option
def check(path: str | None, as_json: bool, report: str | None, **options: Any) -> None:
    """Check that no model needs more memory than its baseline records, or than its capacity allows.

    A baseline is a file that records what a model needed when you last accepted it. Without INPUT, every model in
    memplan.toml is checked, with the options that this file gives it. `memplan init` writes both kinds of file. The
    options for planning below are for an INPUT that you check with --baseline, --against or --capacity.

    A model is judged as `memplan plan -o` would write it. With --as-is, the file is judged as it stands.

    The exit status is 1 if an arena grew by more than the tolerance, a model does not fit, or a plan is unsafe. It is
    2 if a model or its baseline is missing or cannot be used. On GitHub Actions the command also writes annotations
    and the job summary.

    \b
    Examples:
      memplan check
      memplan check --update
      memplan check --base main
      memplan check --against main
      memplan check model.onnx --baseline plan.json --tolerance 2%
    """
    from memplan.api import gate
    from memplan.api.saving import refuse_outputs
    from memplan.util.errors import log_text
    from memplan_cli.output import Documents, echo, say, say_if_quiet
    from memplan_viz import ci
    from memplan_viz.text import gate as text

    documents = Documents(as_json, **{kind: options.pop(kind) for kind in ("markdown", "junit", "csv")})
    update = None if options["against"] is not None else _update_command(path, options)
    selection = gate.select(path, request_branch=gate.branch_of_request(), **options)
    own = [] if selection.config else [file for one in selection.entries for file in (one.path, one.baseline) if file]
    refuse_outputs(documents.files, own, selection.config)
    checked, review = gate.run_checks(selection)
    results = checked.models
    for line in text.problem_lines(checked):
        echo(log_text(line), err=True)
    if not documents.takes_stdout:
        say(*text.gate_output(results, review, update))
    warnings = (*text.warning_lines(results), *text.accepted_lines(results))
    say_if_quiet((*text.failure_lines(results), *text.advice_lines(results, update)), warnings)
    documents.write(
        lambda: text.gate_entry(checked),
        markdown=lambda: text.gate_markdown(checked, review, update),
        junit=lambda: ci.junit_xml(results),
        csv=lambda: text.gate_csv(results),
    )
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in ci.annotations(results, checked.warnings):
            echo(line.encode(), err=documents.takes_stdout or is_quiet())  # the runner reads both streams
        ci.append_job_summary(text.gate_markdown(checked, review, update))
    for page in () if report is None else gate.write_reports(results, selection, report, [*own, *documents.files]):
        if not is_quiet():
            echo(log_text(f"Wrote {page}."), err=True)
    raise SystemExit(checked.exit_status)


def _update_command(path: str | None, options: dict[str, Any]) -> str:
    """In words that a sentence can hold."""
    import shlex

    files = [part for name in ("config", "baseline") if options[name] for part in (f"--{name}", options[name])]
    command = shlex.join(["memplan", "check", *([] if path is None else [path]), *files, "--update"])
    is_planned_by_flags = any(options[name] not in (None, {}) for name in (*all_options(), "dims", "shapes", "sizes"))
    return f"`{command}`{' with the same options' * (is_planned_by_flags or options['as_is'])}"
