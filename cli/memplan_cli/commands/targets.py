"""`memplan targets`."""

import click

from memplan_cli.command import Command
from memplan_cli.options import json_option


@click.command(cls=Command, short_help="List the chips and runtimes that --target can name.")
@json_option
def targets(as_json: bool) -> None:
    """List the targets. A target is the runtime, and for a microcontroller the chip, that will run your model.

    For each one, the list says which formats it runs, which kernels memplan follows, and how that was checked.

    \b
    Example:
      memplan targets
    """
    from memplan.api.targets import list_targets
    from memplan_cli.output import say, say_json

    if as_json:
        say_json({"targets": list_targets()})
        return
    say("Give one of these names to --target, and memplan counts what that runtime really needs.", "")
    for target in list_targets():
        aliases = f" (also {', '.join(target['aliases'])})" if target["aliases"] else ""
        facts = {"Input": ", ".join(target["formats"]), "Runtime": target["versions"], "Checked": target["checked"]}
        say(f"{target['name']}{aliases}", *(f"  {label}: {fact}" for label, fact in facts.items() if fact))
