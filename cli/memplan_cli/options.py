"""The options that the commands share."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from memplan.model.registry import all_options, flag_of

Command = TypeVar("Command", bound=Callable[..., Any])

_NUMBER = r"\d{1,19}"
PATH = click.Path(readable=False)  # checks nothing, but lets a shell complete file names


def _by_name(values: Sequence[str], pattern: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for value in values:
        name, _equals, text = value.rpartition("=")
        if not name or not re.fullmatch(pattern, text, re.ASCII):
            raise click.BadParameter(f"{value!r} is not {form}")
        if found.setdefault(name, text) != text:
            raise click.BadParameter(f"{name!r} is given two values")
    return found


def _dims(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, int]:
    texts = _by_name(values, _NUMBER, "NAME=N with a whole number, as in batch=8")
    return {name: int(text) for name, text in texts.items()}


def _dim_lists(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, list[int]]:
    texts = _by_name(values, f"{_NUMBER}(,{_NUMBER})*", "NAME=N with whole numbers, as in batch=8 or batch=1,8,32")
    return {name: list(map(int, text.split(","))) for name, text in texts.items()}


def _shapes(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, tuple[int, ...]]:
    texts = _by_name(values, f"({_NUMBER}([x,]{_NUMBER})*)?", "TENSOR=SHAPE, as in image=1x3x224x224")
    return {name: tuple(map(int, re.findall(_NUMBER, text))) for name, text in texts.items()}


def _sizes(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    return _by_name(values, ".+", "TENSOR=BYTES, as in boxes=4KiB")


def _capacities(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    sizes: dict[str, str] = {}
    for value in values:
        memory, _equals, size = value.rpartition("=")
        if sizes.setdefault(memory or "*", size) != size:
            raise click.BadParameter(f"{memory or 'each memory'} is given two sizes")
    return sizes


capacity_option = click.option(
    "--capacity",
    metavar="[MEMORY=]SIZE",
    multiple=True,
    callback=_capacities,
    help="Bytes that this memory, or each, may take, such as 256KiB.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
as_is_option = click.option("--as-is", is_flag=True, help="Take the placement that the file holds, and do not plan.")
all_option = click.option("--all", "show_all", is_flag=True, help="Draw everything, however large the picture becomes.")
dim_option = click.option(
    "--dim", "dims", metavar="NAME=N", multiple=True, callback=_dims, help="Bind a named dimension."
)
dim_list_option = click.option(
    "--dim",
    "dims",
    metavar="NAME=N[,N...]",
    multiple=True,
    callback=_dim_lists,
    help="Bind a named dimension. Several values give a row each.",
)

_SIZING_OPTIONS = (
    click.option(
        "--shape",
        "shapes",
        metavar="TENSOR=SHAPE",
        multiple=True,
        callback=_shapes,
        help="Give a shape, such as 1x3x224x224, to an input or any tensor that cannot be sized.",
    ),
    click.option(
        "--size",
        "sizes",
        metavar="TENSOR=BYTES",
        multiple=True,
        callback=_sizes,
        help="Give the bytes of a tensor whose shape depends on data.",
    ),
)
_TYPES = {"amount": float, "seconds": float, "count": int}
_METAVARS = {"seconds": "SECONDS", "size": "SIZE", "name": "NAME"}


def declared_option(name: str) -> Callable[[Command], Command]:
    """An option that is not given is None, so that the library can tell."""
    option, flag = all_options()[name], flag_of(name)
    text = option.help + (f"  [default: {option.default_text}]" if option.default_text else "")
    if option.kind == "flag":
        flags = f"{flag}/{flag_of(name, False)}" if option.default_text else flag
        return click.option(flags, is_flag=True, default=None, help=text)
    kind = click.Choice(option.choices) if option.choices else _TYPES.get(option.kind, str)
    return click.option(flag, type=kind, metavar=_METAVARS.get(option.kind), help=text)


def planning_options(command: Command) -> Command:
    """All but --dim and --capacity, which mean more in some commands than in others."""
    return _with_options(command, list(all_options()))


def fitting_options(command: Command) -> Command:
    """For a command that makes one plan, and holds it against a capacity."""
    return capacity_option(dim_option(planning_options(command)))


def packing_options(command: Command) -> Command:
    """Those that size registers and pack them, and leave the tasks and their order alone."""
    return _with_options(command, [name for name, option in all_options().items() if option.is_packing])


def _with_options(command: Command, names: Sequence[str]) -> Command:
    for option in reversed((*_SIZING_OPTIONS, *map(declared_option, names))):
        command = option(command)
    return command
