"""The command group. Commands import the library only when they run, so that --help is quick."""

from typing import Any

import click

from memplan_cli.options import EXIT_INTERRUPTED, Unusable
from memplan_cli.plan import plan
from memplan_cli.verify import verify


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(EXIT_INTERRUPTED)  # click would exit 1, which means "no"
        except MemoryError:
            raise Unusable("there is not enough memory for this input") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="memplan", prog_name="memplan")
def main() -> None:
    """Lay a model's registers out in the smallest arena that is safe, and prove it.

    Exit status: 0 yes; 1 no (does not fit, or unsafe); 2 the input or the call is unusable.

    \b
    Example:
      memplan plan model.json --capacity 256KiB -o plan.json
    """


main.add_command(plan)
main.add_command(verify)
