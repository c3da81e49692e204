"""Every option of planning and every pass, declared once.

The library, the command line, the configuration and the plan file all read these tables. `--help` does too, so
neither this module nor a pass's declaration may import anything that is slow to load.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from memplan.model.graph import Graph
    from memplan.model.plans import Plan

# In the order in which they are tried.
_PASSES = (
    "memplan.passes.inplace:PASS",
    "memplan.passes.reorder:PASS",
    "memplan.passes.overlap:PASS",
    "memplan.passes.tile:PASS",
    "memplan.passes.across_chains:PASS",
    "memplan.passes.fuse:PASS",
    "memplan.passes.recompute:PASS",
    "memplan.passes.buffers:PASS",
)

EXECUTIONS = ("sequential", "dataflow", "pipelined")
MODES = ("offsets", "blocks")
VIEWS = ("lifetimes", "arena", "graph", "conflicts", "schedule", "training", "tiling")  # of a report
SCHEDULES = ("1f1b", "gpipe", "interleaved", "zb-h1")  # of a pipeline
# What a pass can change. The last two are rules for the layout, and leave the graph as it is.
ORDER, TASKS, COPIES, LAYOUT, WAITS = "order", "tasks", "copies", "layout", "waits"
MODEL = "model"  # the pass writes another model in the input's own format, and checks it by that format's rules
ALL_CHANGES = frozenset((ORDER, TASKS, COPIES, LAYOUT, WAITS, MODEL))
ALWAYS, IN_FIT, WHEN_NAMED = "on", "in fit", ""


class Pass(NamedTuple):
    name: str
    help: str
    changes: str
    run: Callable[[Graph, Any], Any] | None = None  # from a PassContext to a PassResult or None; a rule has none
    price: str = ""  # in words, apart from the cost and the ctrl registers that it adds
    default: str = WHEN_NAMED  # one that is ALWAYS on is a part of packing, and gets no record in the plan
    applies_to: Callable[[Graph], bool] = lambda graph: True
    obstacle: Callable[[Plan], str | None] = lambda plan: None  # why it had nothing to work on
    keeps_tie: Callable[[Plan, Plan], bool] = lambda old, new: False  # whether it is kept when it saves no bytes
    affects_order: bool = False  # the best order may be another after it
    check_graph: Callable[[Graph], None] = lambda graph: None  # raises if asking for the pass was a mistake
    shows_in: Callable[[Graph], bool] | None = None  # for a graph whose record of passes is lost
    why_unwritable: str = "memplan does not make such a change to a framework's file"

    @property
    def changes_graph(self) -> bool:
        return self.run is not None


class Option(NamedTuple):
    name: str
    kind: str  # "flag", "choice", "name", "amount", "seconds", "count" or "size"
    help: str
    default_text: str = ""  # for the help
    choices: tuple[str, ...] = ()
    is_packing: bool = False  # it leaves the tasks and their order alone, so `graph` and `pipeline` take it too
    is_recorded: bool = False  # among a plan file's options


_OPTIONS = (
    Option(
        "target",
        "name",
        "Count all that this runtime or chip needs, and not only the tensors. `memplan targets` lists the names, such "
        "as cortex-m4.",
        is_recorded=True,
    ),
    Option(
        "mode",
        "choice",
        "Give each tensor an offset of its own (offsets), or let tensors take turns in whole blocks (blocks).",
        "what the input asks for, or else offsets",
        MODES,
        is_packing=True,
        is_recorded=True,
    ),
    Option(
        "effort",
        "amount",
        "Multiply the work that is spent on the search by this. With 0, the first plan is taken.",
        "1",
        is_packing=True,
        is_recorded=True,
    ),
    Option(
        "time_limit",
        "seconds",
        "Stop after this long, with the best plan so far. The result then depends on the machine.",
        is_packing=True,
    ),
    Option(
        "threads",
        "count",
        "Search on this many threads. The plan is the same for any number.",
        "all cores",
        is_packing=True,
    ),
    Option(
        "align",
        "size",
        "Round every size and offset up to a multiple of this, in place of the input's own alignment.",
        is_packing=True,
    ),
    Option(
        "execution",
        "choice",
        "Say how the runtime starts tasks: in order on each chain (sequential), as soon as their inputs are ready "
        "(dataflow), or also before the previous iteration has ended (pipelined).",
        "what the input says",
        EXECUTIONS,
    ),
    Option(
        "keep_inputs",
        "flag",
        "Never reuse the bytes of the model's inputs, so that you can still read them after a run.",
        is_recorded=True,
    ),
)


@cache
def all_passes() -> dict[str, Pass]:
    return {declared.name: declared for declared in map(resolve_name, _PASSES)}


@cache
def all_options() -> dict[str, Option]:
    flags = (
        Option(p.name, "flag", p.help, p.default, is_packing=p.default == ALWAYS, is_recorded=True)
        for p in all_passes().values()
    )
    return {option.name: option for option in (*_OPTIONS, *flags)}


def flag_of(name: str, value: object = True) -> str:
    """An option as the command line spells it."""
    return f"--{'no-' * (value is False)}{name.replace('_', '-')}"


def imported_late(name: str) -> Callable[..., Any]:
    """The function "module:function", whose module is imported only when it is called."""
    return lambda *arguments: resolve_name(name)(*arguments)
