"""`memplan verify`."""

import click

from memplan_cli.command import Command, Heading
from memplan_cli.exits import exit_unless
from memplan_cli.options import PATH, capacity_option, declared_option, json_option, option, quiet_option


@click.command(cls=Command, short_help="Check that a layout is safe, whoever made it.")
@click.argument("path", type=PATH, metavar="PLAN")
@option(
    Heading.COMPARISON,
    "--against",
    type=PATH,
    metavar="ORIGINAL",
    help="Also run a planned TFLite model and this original in TFLite Micro itself, and compare their outputs. Without "
    "--target, --capacity then applies to the smallest arena in which the model really runs.",
)
@capacity_option
@declared_option("target")
@json_option
@quiet_option
def verify(path: str, against: str | None, capacity: dict[str, str], target: str | None, as_json: bool) -> None:
    """Check that the layout in PLAN is safe, without changing it.

    PLAN is a plan file, a TFLite or ExecuTorch model, a OneFlow Plan, or an interval CSV with offsets.

    The exit status is 1 if a task can read the wrong bytes, tasks can wait for each other for ever, the layout needs
    more than --capacity, or the outputs differ from those of ORIGINAL.

    \b
    Examples:
      memplan verify plan.json
      memplan verify offsets.csv --capacity 1M
      memplan verify planned.tflite --against model.tflite
    """
    from dataclasses import asdict

    from memplan.api.verifying import verify_file
    from memplan.model.plans import Assessment
    from memplan_cli.output import say, say_if_quiet, say_json
    from memplan_viz.text.answer import head_only_lines, safety_lines, verdict_lines
    from memplan_viz.text.interpreter import interpreter_entry, interpreter_output, mismatch_lines
    from memplan_viz.text.quiet import runtime_warnings
    from memplan_viz.text.terminal import assumption_lines, excess_lines, runtime_entry, runtime_lines

    name, faults, assumptions, arena, verdict, runtime, measured = verify_file(path, against, capacity, target)
    findings = safety_lines(name, faults, arena, runtime, len(verdict.needed_bytes))
    if measured and measured.mismatch:
        own = [fault for fault in faults if fault.kind != "outputs"]
        findings = mismatch_lines(name, against, measured) + safety_lines(name, own, arena, runtime, 1)
    assumed = list(assumption_lines(assumptions))
    if as_json:
        entry = {"safe": not faults, "fits": verdict.fits, "arena_bytes": arena, "assumptions": assumptions}
        entry |= runtime_entry(runtime) | ({"interpreter": interpreter_entry(measured)} if measured else {})
        say_json(entry | {"faults": [asdict(fault) for fault in faults]})
    else:
        judged = Assessment() if measured else runtime  # a measured arena is whole, even with no target
        say(*findings, *verdict_lines(verdict, judged), *head_only_lines(runtime), *assumed, *runtime_lines(runtime))
        say(*(interpreter_output(measured) if measured and not measured.mismatch else ()))
    say_if_quiet(
        (*(findings if faults else ()), *excess_lines(verdict)), (*assumed, *runtime_warnings(runtime, verdict))
    )
    exit_unless(not faults and verdict.fits)
