"""What all commands have in common: options under headings in --help, --quiet, and the line of progress."""

import sys
from enum import Enum
from typing import Any

import click

_QUIET = "memplan.quiet"


class Heading(Enum):
    """In the order in which --help shows them."""

    SUBJECT = "What to show"
    COMPARISON = "What to compare with"
    PROJECT = "The configuration"
    TRAINING = "How training is divided"
    TRIAL = "How to run the plan"
    LIMIT = "What the model must fit"
    PASSES = "Passes that lower the peak"
    SIZES = "Sizes that the model leaves open"
    LAYOUT = "Rules for the layout"
    SEARCH = "How long to search"
    OUTPUT = "Output"
    OTHER = "Other options"


class Option(click.Option):
    def __init__(self, *declarations: Any, heading: Heading, **settings: Any) -> None:
        super().__init__(*declarations, **settings)
        self.heading = heading


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [one for one in self.get_params(ctx) if isinstance(one, click.Option)]
        for heading in Heading:
            records = (one.get_help_record(ctx) for one in options if getattr(one, "heading", Heading.OTHER) is heading)
            if rows := [record for record in records if record]:
                with formatter.section(heading.value):
                    formatter.write_dl(rows, col_max=24)

    def invoke(self, ctx: click.Context) -> Any:
        # The terminal is not ours to draw on while the user's own program runs, or while the user types the input.
        is_taken = self.name == "oneflow" or ("-" in sys.argv and sys.stdin and sys.stdin.isatty())
        if sys.stderr and sys.stderr.isatty() and not is_taken and not is_quiet():
            from memplan_cli.progress import showing_progress

            ctx.with_resource(showing_progress(f"running memplan {self.name}"))
        return super().invoke(ctx)


def record_quiet(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta[_QUIET] = value


def is_quiet() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(_QUIET))
