"""The ladder of `fit`, and the passes of a plan, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from memplan.model.plans import LadderStep, Plan
from memplan.model.registry import flag_of
from memplan.util.errors import printable
from memplan.util.units import format_size, size_text
from memplan_viz.text.terminal import columns

_NAMES = {"packing": "packing", "inplace": "in place", "all": "all of these"}  # the rows that are no flag to give


def step_name(step: str) -> str:
    return _NAMES.get(step) or flag_of(printable(step))


def bounded_bytes(row: LadderStep) -> int:
    """The figure of a row that a capacity bounds."""
    return row.arena_bytes if row.memory_bytes is None else row.memory_bytes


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
    yield "The ladder, with each step's arena and price:"
    for index, line in enumerate(columns(rows, 2)):
        if index and ladder[index - 1].allowed and not ladder[index].allowed:
            yield "Not allowed yet, and what each would give from there:"
        yield line


def pass_lines(plan: Plan) -> Iterator[str]:
    for record in plan.passes:
        yield f"{step_name(record['pass'])}: {_effect(record)}."


def _effect(record: Mapping[str, Any]) -> str:
    if not record["changed"]:
        return str(record["price"])
    return f"{record['bytes_before']:,} B to {size_text(record['bytes_after'])}; {record['price']}"
