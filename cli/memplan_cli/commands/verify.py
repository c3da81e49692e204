"""`memplan verify`."""

import click

from memplan_cli.exits import exit_unless
from memplan_cli.options import PATH, capacity_option, declared_option, json_option


@click.command(short_help="Check a placement: ours, a framework's, or another tool's CSV.")
@click.argument("path", type=PATH, metavar="PLAN")
@click.option(
    "--against",
    type=PATH,
    metavar="ORIGINAL",
    help="Also run a TFLite model and its original in the real interpreter, and compare their outputs.",
)
@capacity_option
@declared_option("target")
@json_option
def verify(path: str, against: str | None, capacity: dict[str, str], target: str | None, as_json: bool) -> None:
    """Check the placement in PLAN: a plan file, a TFLite or ExecuTorch model, a OneFlow Plan, or a CSV.

    The exit status is 1 if any read can find the wrong bytes, the plan can deadlock, a capacity is passed,
    or the outputs differ from ORIGINAL's. With --against, a capacity bounds the smallest working arena.

    \b
    Examples:
      memplan verify plan.json
      memplan verify offsets.csv --capacity 1MiB
      memplan verify planned.tflite --against model.tflite
    """
    from dataclasses import asdict

    from memplan.api.verifying import verify_file
    from memplan.util.errors import counted
    from memplan.util.units import size_text
    from memplan_cli.output import say, say_json
    from memplan_viz.text.interpreter import interpreter_entry, interpreter_output
    from memplan_viz.text.terminal import excess_lines, first_lines, runtime_entry, runtime_lines

    name, faults, assumptions, arena, verdict, runtime, measured = verify_file(path, against, capacity, target)
    if as_json:
        entry = {"safe": not faults, "fits": verdict.fits, "arena_bytes": arena, "assumptions": assumptions}
        entry |= runtime_entry(runtime) | ({"interpreter": interpreter_entry(measured)} if measured else {})
        say_json(entry | {"faults": [asdict(fault) for fault in faults]})
    else:
        answer = f"unsafe, with {counted(len(faults), 'fault')}" if faults else f"safe, in {size_text(arena)}"
        say(f"{name}: {answer}.", *first_lines(faults), *(f"Assumed: {assumption}." for assumption in assumptions))
        say(*runtime_lines(runtime), *(interpreter_output(measured) if measured else ()), *excess_lines(verdict))
    exit_unless(not faults and verdict.fits)
