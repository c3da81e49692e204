"""Options, exit codes and error handling that the commands share."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_NUMBER = r"\d{1,19}"
EXIT_NO = 1
PATH = click.Path(readable=False)  # checks nothing, but lets a shell complete file names


class Unusable(click.ClickException):
    exit_code = 2


@contextmanager
def reported_errors() -> Iterator[None]:
    from memplan import MemplanError

    try:
        yield
    except MemplanError as error:
        raise Unusable(str(error)) from None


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

# An option that is not given is None or empty, so that a command can tell.
_PACKING_OPTIONS = (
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
    click.option(
        "--mode",
        type=click.Choice(["offsets", "blocks"]),
        help="An offset for each register, or whole shared blocks.  [default: the graph's, else offsets]",
    ),
    click.option("--effort", type=float, help="Scale the work spent searching; 0 takes the first plan.  [default: 1]"),
    click.option("--time-limit", type=float, metavar="SECONDS", help="Stop by the clock, with the best plan so far."),
    click.option("--threads", type=int, help="The result does not depend on it.  [default: all cores]"),
    click.option("--align", metavar="SIZE", help="Round sizes and offsets to this, in place of the graph's alignment."),
    click.option(
        "--inplace/--no-inplace", default=None, help="Let results overwrite inputs that allow it.  [default: on]"
    ),
)
_PLANNING_OPTIONS = (
    *_PACKING_OPTIONS,
    click.option(
        "--execution",
        type=click.Choice(["sequential", "dataflow", "pipelined"]),
        help="How the runtime orders tasks.  [default: the graph's]",
    ),
    click.option("--keep-inputs", is_flag=True, default=None, help="Never reuse the bytes of an input."),
    click.option("--reorder/--no-reorder", default=None, help="Order the tasks for a lower peak.  [default: in fit]"),
    click.option("--overlap", is_flag=True, default=None, help="Let a result lie partly over an input that dies."),
    click.option("--across-chains", is_flag=True, default=None, help="Let different chains share bytes."),
    click.option("--fuse", is_flag=True, default=None, help="Join tasks into kernels, whose inner registers vanish."),
    click.option("--recompute", is_flag=True, default=None, help="Compute results again in place of keeping them."),
    click.option("--buffers", is_flag=True, default=None, help="Spend spare capacity on copies that speed a pipeline."),
)


def planning_options(command: Command) -> Command:
    """All but --dim and --capacity, which mean more in some commands than in others."""
    return _with_options(command, _PLANNING_OPTIONS)


def packing_options(command: Command) -> Command:
    """Those that size registers and pack them, and leave the tasks and their order alone."""
    return _with_options(command, _PACKING_OPTIONS)


def _with_options(command: Command, options: Sequence[Callable[[Command], Command]]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command
