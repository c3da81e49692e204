"""`memplan check`."""

import os
from typing import Any

import click

from memplan_cli.options import PATH, as_is_option, fitting_options, json_option


@click.command(short_help="Fail if a model needs more memory than its baseline or its capacity.")
@click.argument("path", type=PATH, metavar="[INPUT]", required=False)
@click.option("--baseline", type=PATH, metavar="PLAN", help="Compare INPUT with this baseline or plan file.")
@click.option("--against", metavar="REVISION", help="Compare with each model as this git revision has it.")
@click.option("--allow-new", is_flag=True, help="With --against, pass a model that the revision lacks.")
@click.option("--update", is_flag=True, help="Write the baselines, and so accept the change.")
@click.option("--tolerance", metavar="2%|SIZE", help="How far each memory may grow.  [default: 0]")
@click.option(
    "--config", type=PATH, metavar="FILE", help="[default: the nearest memplan.toml, or pyproject.toml's tool.memplan]"
)
@fitting_options
@as_is_option
@json_option
@click.option("--markdown", type=PATH, metavar="FILE", help="Write Markdown to FILE, or to standard output for -.")
@click.option("--junit", type=PATH, metavar="FILE", help="Write JUnit XML, likewise.")
@click.option("--csv", type=PATH, metavar="FILE", help="Write a row for each arena and each change, likewise.")
@click.option("--report", type=PATH, metavar="DIR", help="Write an HTML report there for each model that fails.")
def check(path: str | None, as_json: bool, report: str | None, **options: Any) -> None:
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
    from memplan.api import gate
    from memplan.api.saving import refuse_outputs
    from memplan.util.errors import log_text
    from memplan_cli.output import Documents, echo, say
    from memplan_viz import ci
    from memplan_viz.text.gate import gate_csv, gate_entry, gate_markdown, gate_output

    documents = Documents(as_json, **{kind: options.pop(kind) for kind in ("markdown", "junit", "csv")})
    selection = gate.select(path, **options)
    own = [] if selection.config else [file for one in selection.entries for file in (one.path, one.baseline) if file]
    refuse_outputs(documents.files, own, selection.config)
    results = (checked := gate.run_checks(selection)).models
    errors = (f"Error: {r.label}: {r.error.removeprefix(f'{r.path}: ')}" for r in results if r.error is not None)
    for line in (*(f"Warning: {warning}" for warning in checked.warnings), *errors):
        echo(log_text(line), err=True)
    if not documents.takes_stdout:
        say(*gate_output(results, has_baselines=options["against"] is None))
    documents.write(
        lambda: gate_entry(checked),
        markdown=lambda: gate_markdown(results),
        junit=lambda: ci.junit_xml(results),
        csv=lambda: gate_csv(results),
    )
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in ci.annotations(results):
            echo(line.encode(), err=documents.takes_stdout)  # the runner reads both streams
        ci.append_step_summary(results)
    for page in () if report is None else gate.write_reports(results, selection, report, [*own, *documents.files]):
        echo(log_text(f"Wrote {page}."), err=True)
    raise SystemExit(checked.exit_status)
