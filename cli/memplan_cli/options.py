"""The options that the commands share."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from memplan.model.registry import IN_FIT, all_options, all_passes, flag_of
from memplan_cli.command import Heading, Option, is_quiet, record_quiet

Function = TypeVar("Function", bound=Callable[..., Any])

_NUMBER = r"\d{1,19}"
PATH = click.Path(readable=False)  # checks nothing, but lets a shell complete file names


def option(heading: Heading, *flags: str, **settings: Any) -> Callable[[Function], Function]:
    return click.option(*flags, cls=Option, heading=heading, **settings)


def _refuse_list(value: str) -> None:
    """As in batch=1,tokens=32, which would otherwise be taken for one long name."""
    if re.match(r"[^=]+=\d[\w.]*(,\d+)*[,; ]+[^=]+=", value):
        raise click.BadParameter(f"{value!r} gives several names; repeat the option, once for each")


def _by_name(values: Sequence[str], pattern: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for value in values:
        _refuse_list(value)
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
    return _by_name(values, ".+", "TENSOR=SIZE, as in boxes=4K")


def _capacities(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    sizes: dict[str, str] = {}
    for value in values:
        _refuse_list(value)
        memory, _equals, size = value.rpartition("=")
        if sizes.setdefault(memory or "*", size) != size:
            raise click.BadParameter(f"{memory or 'each memory'} is given two sizes")
    return sizes


def _names(_: click.Context, __: click.Parameter, values: Sequence[str]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",")]


def capacity_option_for(subject: str, naming: str) -> Callable[[Function], Function]:
    sizes = "written as in 65536, 64K, 0x10000 or 1.5GiB. K and M count in 1024s."
    text = f"Allow {subject} at most SIZE bytes, {sizes} {naming}"
    return option(Heading.LIMIT, "--capacity", metavar="[MEMORY=]SIZE", multiple=True, callback=_capacities, help=text)


def output_option(text: str, required: bool = False) -> Callable[[Function], Function]:
    return option(Heading.OUTPUT, "-o", "--output", type=PATH, metavar="OUT", required=required, help=text)


def document_option(flag: str, text: str) -> Callable[[Function], Function]:
    return option(Heading.OUTPUT, flag, type=PATH, metavar="FILE", help=f"{text} A FILE of - is standard output.")


def refuse_quiet_show(show: Sequence[str]) -> None:
    if show and is_quiet():
        raise click.UsageError("--show adds to the summary, which --quiet leaves out; give only one of them")


show_option = option(
    Heading.OUTPUT,
    "--show",
    type=click.Choice(["details", "chains", "registers"]),
    multiple=True,
    help="Add to the summary: the figures behind the answer, the bytes of each chain of tasks, or the offset of each "
    "register (the storage of one tensor). May be repeated.",
)
capacity_option = capacity_option_for(
    "the arena",
    "Where there are several memories it holds for each, unless you name one, as in cuda:0=2G. "
    "In a .pte file it holds for all the planned buffers together.",
)
split_at_option = option(
    Heading.TRAINING,
    "--split-at",
    metavar="NAME,...",
    multiple=True,
    callback=_names,
    help="Choose the cuts yourself: start a new stage at each of these layers or operators, as in layers.2,layers.4.",
)
json_option = option(
    Heading.OUTPUT, "--json", "as_json", is_flag=True, help="Print one JSON object in place of the summary."
)
quiet_option = option(
    Heading.OUTPUT,
    "-q",
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=record_quiet,
    help="Print no progress and no summary. Errors, the reason for an exit status of 1, and warnings that bear on "
    "safety go to standard error.",
)
as_is_option = option(
    Heading.LAYOUT, "--as-is", is_flag=True, help="Keep the layout that the file already has, and make no new plan."
)
all_option = option(
    Heading.OUTPUT, "--all", "show_all", is_flag=True, help="Draw everything, however large the picture becomes."
)
csv_option = document_option("--csv", "Write a CSV file with a row for each arena and each change.")
markdown_option = document_option("--markdown", "Write the summary as Markdown, as for a comment on a pull request.")
_DIM_HELP = "Give a value to a dimension that the model names, as in batch=8."
dim_option = option(Heading.SIZES, "--dim", "dims", metavar="NAME=N", multiple=True, callback=_dims, help=_DIM_HELP)
dim_list_option = option(
    Heading.SIZES,
    "--dim",
    "dims",
    metavar="NAME=N[,N...]",
    multiple=True,
    callback=_dim_lists,
    help=f"{_DIM_HELP} With several values, as in batch=1,8,32, a table shows the bytes for each.",
)

_SIZING_OPTIONS = (
    option(
        Heading.SIZES,
        "--shape",
        "shapes",
        metavar="TENSOR=SHAPE",
        multiple=True,
        callback=_shapes,
        help="Give the shape of an input, or of another tensor that memplan cannot size, as in image=1x3x224x224.",
    ),
    option(
        Heading.SIZES,
        "--size",
        "sizes",
        metavar="TENSOR=SIZE",
        multiple=True,
        callback=_sizes,
        help="Give the bytes of a tensor whose shape depends on the data, as in boxes=4K.",
    ),
)
_TYPES = {"amount": float, "seconds": float, "count": int}
_METAVARS = {"amount": "FACTOR", "seconds": "SECONDS", "count": "N", "size": "SIZE", "name": "NAME"}
_HEADINGS = {"target": Heading.LIMIT, **dict.fromkeys(("effort", "time_limit", "threads"), Heading.SEARCH)}


def declared_option(name: str) -> Callable[[Function], Function]:
    """An option that is not given is None, so that the library can tell."""
    declared, flag = all_options()[name], flag_of(name)
    heading = Heading.PASSES if name in all_passes() else _HEADINGS.get(name, Heading.LAYOUT)
    default = "on in `memplan fit`, and off elsewhere" if declared.default_text == IN_FIT else declared.default_text
    text = declared.help + (f"  [default: {default}]" if default else "")
    if declared.kind == "flag":
        flags = f"{flag}/{flag_of(name, False)}" if default else flag
        return option(heading, flags, is_flag=True, default=None, help=text)
    kind = click.Choice(declared.choices) if declared.choices else _TYPES.get(declared.kind, str)
    return option(heading, flag, type=kind, metavar=_METAVARS.get(declared.kind), help=text)


def planning_options(command: Function) -> Function:
    """All but --dim and --capacity, which mean more in some commands than in others."""
    return _with_options(command, list(all_options()))


def fitting_options(command: Function) -> Function:
    """For a command that makes one plan, and holds it against a capacity."""
    return capacity_option(dim_option(planning_options(command)))


def packing_options(command: Function) -> Function:
    """Those that size registers and pack them, and leave the tasks and their order alone."""
    return _with_options(command, [name for name, declared in all_options().items() if declared.is_packing])


def _with_options(command: Function, names: Sequence[str]) -> Function:
    for decorate in reversed((*_SIZING_OPTIONS, *map(declared_option, names))):
        command = decorate(command)
    return command
