"""The passes that `fit` tried, and those of a plan, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from memplan.model.plans import LadderStep, Plan
from memplan.model.registry import IN_FIT, all_passes, flag_of
from memplan.util.errors import printable
from memplan.util.units import format_size, size_text
from memplan_viz.text.terminal import columns, joined

_NAMES = {"packing": "no pass", "inplace": "in place", "all": "all of these"}  # the rows that are no flag to give
_NO_GAIN = "no gain"  # how the price of a pass starts if it was taken back


def step_name(step: str) -> str:
    return _NAMES.get(step) or flag_of(printable(step))


def bounded_bytes(row: LadderStep) -> int:
    """The figure of a row that a capacity bounds."""
    return row.arena_bytes if row.memory_bytes is None else row.memory_bytes


def flags_for(row: LadderStep, ladder: Sequence[LadderStep]) -> str:
    """What to add to the command to get that row."""
    if row.step != "all":
        return step_name(row.step)
    others = (one for one in ladder if not (one.allowed or one is row or one.price.startswith(_NO_GAIN)))
    return " ".join(step_name(one.step) for one in others)


def useful_ladder_lines(ladder: Sequence[LadderStep]) -> Iterator[str]:
    """A pass that was not allowed, and would gain nothing, is only named."""
    idle = [row for row in ladder if not row.allowed and row.price.startswith(_NO_GAIN)]
    yield from ladder_lines([row for row in ladder if row not in idle])
    if idle:
        yield f"memplan found no gain from {joined([step_name(row.step) for row in idle], 'or')}."


def ladder_lines(ladder: Sequence[LadderStep]) -> Iterator[str]:
    rows = [
        (
            f"{bounded_bytes(row):,} B",
            format_size(bounded_bytes(row)),
            "" if row.memory is None else f"in {printable(row.memory)}",
            step_name(row.step),
            "fits" * row.fits,
            printable(row.price),
        )
        for row in ladder
    ]
    yield "What `memplan fit` reaches after each pass, and the price of the pass:"
    for index, line in enumerate(columns(rows, 2)):
        if index and ladder[index - 1].allowed and not ladder[index].allowed:
            yield "What it would reach if you added one more:"
        yield line


def price_lines(plan: Plan) -> Iterator[str]:
    """What each pass that was kept costs its user, and which of those that were asked for did nothing."""
    for record in plan.passes:
        flag, price = step_name(record["pass"]), record["price"]
        if record["changed"]:
            # What a runtime adds can change with the pass, so the layout's saving need not be the runtime's.
            saved = 0 if plan.runtime.may_add_bytes else record["bytes_before"] - record["bytes_after"]
            used = f"{flag} saves {size_text(saved)}" if saved > 0 else f"The plan uses {flag}"
            yield f"{used}, at no cost." if price == "free" else f"{used}. The price: {price}."
        elif record["pass"] == "overlap" and any("overlap their inputs" in one for one in plan.assumptions):
            yield f"{flag} saves nothing by itself, but the plan uses it together with the other passes."
        elif not (plan.ladder and all_passes()[record["pass"]].default == IN_FIT):
            is_tried = price.startswith(_NO_GAIN)
            yield f"{flag} saves nothing{price.removeprefix(_NO_GAIN)}." if is_tried else f"{flag} was {price}."


def pass_lines(plan: Plan) -> Iterator[str]:
    for record in plan.passes:
        yield f"{step_name(record['pass'])}: {_effect(record)}."


def _effect(record: Mapping[str, Any]) -> str:
    if not record["changed"]:
        return str(record["price"])
    return f"from {record['bytes_before']:,} B to {size_text(record['bytes_after'])}; {record['price']}"
