"""Options, exit codes and error handling that the commands share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

EXIT_NO = 1
EXIT_INTERRUPTED = 130


class Unusable(click.ClickException):
    exit_code = 2


@contextmanager
def reported_errors() -> Iterator[None]:
    from memplan import MemplanError

    try:
        yield
    except MemplanError as error:
        raise Unusable(str(error)) from None


def _dims(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, int]:
    dims: dict[str, int] = {}
    for value in values:
        name, _equals, extent = value.rpartition("=")
        if not name or not extent.isascii() or not extent.isdigit() or len(extent) > 19:
            raise click.BadParameter(f"{value!r} is not NAME=N with a whole number, as in batch=8")
        if dims.setdefault(name, int(extent)) != int(extent):
            raise click.BadParameter(f"{name!r} is given two values")
    return dims


def _capacities(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    sizes: dict[str, str] = {}
    for value in values:
        memory, _equals, size = value.rpartition("=")
        if sizes.setdefault(memory or "*", size) != size:
            raise click.BadParameter(f"{memory or 'each memory'} is given two sizes")
    return sizes


dim_option = click.option(
    "--dim", "dims", metavar="NAME=N", multiple=True, callback=_dims, help="Bind a named dimension."
)
capacity_option = click.option(
    "--capacity",
    metavar="[MEMORY=]SIZE",
    multiple=True,
    callback=_capacities,
    help="Bytes that this memory, or each, may take, such as 256KiB.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
