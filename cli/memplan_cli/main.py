"""The command group. Commands import the library only when they run, so that --help is quick."""

import importlib
import pkgutil
import sys
import warnings
from typing import Any

import click

from memplan_cli import commands
from memplan_cli.exits import translate_exceptions


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(importlib.import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with translate_exceptions():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with translate_exceptions(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return super().invoke(ctx)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    from memplan_cli.output import echo

    echo(f"Warning: {message}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="memplan", prog_name="memplan")
@click.pass_context
def main(context: click.Context) -> None:
    """Lay a model's registers out in the smallest arena that is safe, and prove it.

    Exit status: 0 yes; 1 no (does not fit, unsafe, regressed); 2 the input or the call is unusable.

    \b
    Example:
      memplan plan model.json --capacity 256KiB -o plan.json
    """
    # The terminal is not ours to draw on while the user's own program runs, or while the user types the input.
    is_taken = context.invoked_subcommand == "oneflow" or ("-" in sys.argv and sys.stdin and sys.stdin.isatty())
    if sys.stderr and sys.stderr.isatty() and not is_taken:
        from memplan_cli.progress import showing_progress

        context.with_resource(showing_progress(str(context.invoked_subcommand)))
