"""`memplan check`."""

from typing import Any

import click

from memplan_cli.options import (
    PATH,
    as_is_option,
    capacity_option,
    dim_option,
    json_option,
    planning_options,
    reported_errors,
)


@click.command(short_help="Fail if a model needs more memory than its baseline or its capacity.")
@click.argument("path", type=PATH, metavar="[INPUT]", required=False)
@click.option("--baseline", type=PATH, metavar="PLAN", help="Compare INPUT with this baseline or plan file.")
@click.option("--against", metavar="REVISION", help="Compare with each model as this git revision has it.")
@click.option("--allow-new", is_flag=True, help="With --against, pass a model that the revision lacks.")
@click.option("--update", is_flag=True, help="Write the baselines, and so accept the change.")
@click.option("--tolerance", metavar="2%|SIZE", help="How far each memory may grow.  [default: 0]")
@capacity_option
@click.option(
    "--config", type=PATH, metavar="FILE", help="[default: the nearest memplan.toml, or pyproject.toml's tool.memplan]"
)
@dim_option
@planning_options
@as_is_option
@json_option
@click.option("--markdown", type=PATH, metavar="FILE", help="Write Markdown to FILE, or to standard output for -.")
@click.option("--junit", type=PATH, metavar="FILE", help="Write JUnit XML, likewise.")
@click.option("--csv", type=PATH, metavar="FILE", help="Write a row for each arena and each change, likewise.")
@click.option("--report", type=PATH, metavar="DIR", help="Write an HTML report there for each model that fails.")
def check(update: bool, against: str | None, allow_new: bool, as_json: bool, report: str | None, **rest: Any) -> None:
    """Judge INPUT, or with no INPUT every model in memplan.toml, which `memplan init` writes.

    The exit status is 1 for growth past the tolerance in any memory, a missed capacity or an unsafe plan. It is 2 if
    a model or its baseline is missing or unusable. On GitHub Actions it also writes annotations and the step summary.

    \b
    Examples:
      memplan check
      memplan check --update
      memplan check --against main
      memplan check model.onnx --baseline plan.json --tolerance 2% --capacity 256KiB
    """
    from memplan.gate.judging import Request
    from memplan_cli.checking import run_check, select_targets
    from memplan_cli.documents import Documents

    if against is not None and (update or rest["baseline"] is not None):
        raise click.UsageError("--against uses no baseline, so it goes with neither --baseline nor --update")
    if allow_new and against is None:
        raise click.UsageError("--allow-new needs --against")
    request = Request(update=update, against=against, allow_new=allow_new)
    documents = Documents(as_json, **{kind: rest.pop(kind) for kind in ("markdown", "junit", "csv")})
    with reported_errors():
        status = run_check(select_targets(request, **rest), request, documents, report)
    if status:
        raise SystemExit(status)
