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


def ladder_lines(ladder: Sequence[LadderStep]) -> Iterator[str]:
    rows = [
        (f"{r.arena_bytes:,} B", format_size(r.arena_bytes), step_name(r.step), "fits" * r.fits, printable(r.price))
        for r in ladder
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
