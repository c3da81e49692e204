"""`memplan targets`."""

import click

from memplan_cli.options import json_option


@click.command(short_help="List the chips and runtimes that --target can name.")
@json_option
def targets(as_json: bool) -> None:
    """List each target, with the kernels that it follows and how its rules were checked.

    \b
    Example:
      memplan targets
    """
    from memplan.api.targets import list_targets
    from memplan_cli.output import say, say_json

    if as_json:
        say_json({"targets": list_targets()})
        return
    for target in list_targets():
        aliases = f" (also {', '.join(target['aliases'])})" if target["aliases"] else ""
        facts = {"Runs": ", ".join(target["formats"]), "Kernels": target["versions"], "Checked": target["checked"]}
        say(f"{target['name']}{aliases}", *(f"  {label}: {fact}" for label, fact in facts.items() if fact))
