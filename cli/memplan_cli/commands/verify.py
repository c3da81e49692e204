"""`memplan verify`."""

import click

from memplan_cli.options import EXIT_NO, capacity_option, json_option, reported_errors

_FAULTS_SHOWN = 20


@click.command(short_help="Check a placement: ours, OneFlow's, or another tool's CSV.")
@click.argument("path", metavar="PLAN")
@capacity_option
@json_option
def verify(path: str, capacity: dict[str, str], as_json: bool) -> None:
    """Check the placement in PLAN, without planning: a plan file, a OneFlow Plan, or a CSV with offsets.

    The exit status is 1 if any read can find the wrong bytes, the plan can deadlock, or a capacity is passed.

    \b
    Examples:
      memplan verify plan.json
      memplan verify offsets.csv --capacity 1MiB
    """
    import json
    from dataclasses import asdict

    from memplan.loading import check_source, open_source
    from memplan.model.options import capacity_by_memory
    from memplan_cli.output import say
    from memplan_viz.terminal import counted, size_text

    with reported_errors():
        source = open_source(path)
        faults, assumptions, memories = check_source(source)
        limits = capacity_by_memory(capacity, memories)
    over = {name: limit for name, limit in limits.items() if memories[name] > limit}
    arena = sum(memories.values())
    if as_json:
        report = {"safe": not faults, "fits": not over, "arena_bytes": arena, "assumptions": assumptions}
        click.echo(json.dumps(report | {"faults": [asdict(fault) for fault in faults]}))
    else:
        verdict = f"unsafe, with {counted(len(faults), 'fault')}" if faults else f"safe, in {size_text(arena)}"
        say(f"{source.name}: {verdict}.")
        for fault in faults[:_FAULTS_SHOWN]:
            say(f"  {fault}")
        if len(faults) > _FAULTS_SHOWN:
            say("  ... --json lists the rest.")
        for assumption in assumptions:
            say(f"Assumed: {assumption}.")
        for name, limit in over.items():
            say(f"Does not fit: {name} takes {size_text(memories[name])}, and has {size_text(limit)}.")
    if faults or over:
        raise SystemExit(EXIT_NO)
