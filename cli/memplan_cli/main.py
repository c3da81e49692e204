"""The command group. Commands import the library only when they run, so that --help is quick."""

import importlib
import pkgutil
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
def main() -> None:
    """Find the least memory that a model needs, and a safe place in it for every tensor.

    memplan lays a model's tensors out in one arena, so that those which are never needed at the same time share their
    bytes. Start with `memplan plan MODEL`. `memplan COMMAND --help` describes each command.

    The exit status is 0 if the answer is yes. It is 1 if the answer is no: the model does not fit, a plan is unsafe,
    or memory has grown. It is 2 if the input or the options cannot be used.

    \b
    Example:
      memplan plan model.tflite --target cortex-m4 --capacity 256K
    """
