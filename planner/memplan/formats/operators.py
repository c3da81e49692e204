"""What operators mean for memory: one table for each framework, kept as CSV beside its reader.

The columns are `op,kind,views,inplace,stores,shape_only,effects`. The three in the middle hold space-separated pairs
`operand>result`, by position; in `views` the result `*` stands for all of them. Lines that start with # are comments.
"""

import csv
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple, TypeVar

KINDS = ("elementwise", "broadcast", "injective", "reduction", "opaque")
EVERY_RESULT = -1

T = TypeVar("T")
Pairs = tuple[tuple[int, int], ...]


class Operator(NamedTuple):
    kind: str = "opaque"
    views: Pairs = ()  # the result is the operand's bytes, unchanged
    inplace: Pairs = ()  # the result may be written over the operand
    stores: Pairs = ()  # the result is always written into the operand
    shape_only: tuple[int, ...] = ()  # operands whose data is never read
    effects: bool = False


UNKNOWN = Operator(effects=True)


@cache
def operator_table(package: str) -> Mapping[str, Operator]:
    return {row["op"]: _operator(row) for row in table_rows(package, "operators.csv")}


def table_rows(package: str, name: str) -> Iterable[Mapping[str, str]]:
    lines = files(package).joinpath(name).read_text(encoding="utf-8").splitlines()
    return csv.DictReader(line for line in lines if not line.startswith("#"))


def for_each(names: str, rule: T) -> dict[str, T]:
    """For a table of rules. Spaces separate the names."""
    return dict.fromkeys(names.split(), rule)


def _operator(row: Mapping[str, str]) -> Operator:
    return Operator(
        kind=KINDS[KINDS.index(row["kind"])],
        views=_pairs(row["views"]),
        inplace=_pairs(row["inplace"]),
        stores=_pairs(row["stores"]),
        shape_only=tuple(map(int, row["shape_only"].split())),
        effects=bool(row["effects"]),
    )


def _pairs(cell: str) -> Pairs:
    pairs = (word.split(">") for word in cell.split())
    return tuple((int(operand), EVERY_RESULT if result == "*" else int(result)) for operand, result in pairs)
