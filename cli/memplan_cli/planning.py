"""The work of `memplan plan`: one plan, or one for each value of some dimensions."""

import json
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any

import click

from memplan.formats.plan_json import summary_entry
from memplan.formats.sources import CSV
from memplan.planning import plan_source
from memplan.saving import output_format, save_verified
from memplan.shapes import ModelFile
from memplan_cli import plan_summary
from memplan_cli.inputs import given, open_input
from memplan_cli.output import progress_line, show
from memplan_viz.terminal import dims_table


def plan_once(path: str, output: str | None, details: Collection[str], as_json: bool, options: dict[str, Any]) -> bool:
    with progress_line() as progress:
        source = open_input(path, options)
        wanted = CSV if output is None else output_format(output, source.content.origin)
        as_graph = wanted != CSV or "registers" in details
        result = plan_source(source, as_graph=as_graph, progress=progress, **given(options))
    if output is not None:
        save_verified(result, output)
    if as_json:
        plan_summary.print_json(result)
    else:
        plan_summary.print_text(result, source, details, output)
    return result.summary.status == "fits"


def plan_each(path: str, dims: Mapping[str, Sequence[int]], as_json: bool, options: dict[str, Any]) -> bool:
    model = ModelFile(path, options.pop("shapes"), options.pop("sizes"))
    bindings = [dict(zip(dims, values, strict=True)) for values in product(*dims.values())]
    with progress_line() as progress:
        rows = [(bound, model.plan(bound, progress=progress, **given(options)).summary) for bound in bindings]
    if as_json:
        click.echo(json.dumps({"plans": [{"dims": bound, **summary_entry(summary)} for bound, summary in rows]}))
    else:
        show(dims_table(rows, judged=bool(options["capacity"])))
    return all(summary.status == "fits" for _, summary in rows)
