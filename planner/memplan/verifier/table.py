"""Offsets for an interval table. With no tasks to order, safety is that no two rows meet."""

from collections.abc import Iterator

import numpy as np

from memplan import _native
from memplan.model.faults import Fault
from memplan.model.graph import DEFAULT_MEMORY
from memplan.model.table import UNSET, Table
from memplan.util.bulk import Ints, ints
from memplan.util.errors import InputError, listed, quoted
from memplan.util.units import MAX_BYTES

MAX_FAULTS = 1000  # of each kind


def table_height(table: Table) -> int:
    if len(missing := np.flatnonzero(table.offset == UNSET)):
        raise InputError(f"there is no offset to verify for {listed(table.ids[row] for row in missing.tolist())}")
    for row in np.flatnonzero(table.offset > MAX_BYTES - table.size)[:1].tolist():
        raise InputError(f"{quoted(table.ids[row])} ends past the limit of 2^62 bytes")
    return int((table.offset + table.size).max())


def check_table(table: Table, offsets: Ints, height: int) -> list[Fault]:
    checks = (
        ("bounds", (offsets < 0) | (offsets > height - table.size), "outside the arena"),
        ("alignment", offsets % table.alignment != 0, "which is not a multiple of its alignment"),
        (
            "placement",
            (table.offset != UNSET) & (table.offset != offsets),
            "and not at the offset that the input fixes for it",
        ),
    )
    faults = list(_clobbers(table, offsets))
    for kind, wrong, problem in checks:
        for row in np.flatnonzero(wrong)[:MAX_FAULTS].tolist():
            name = str(table.ids[row])
            faults.append(Fault(kind, f"{quoted(name)} is at offset {offsets[row]}, {problem}", (name,)))
    return faults


def _uses(table: Table) -> Ints:
    """Five rows: the table row, the steps from and to, and the bytes from and to that it uses then."""
    rows = np.arange(len(table.size))
    whole = np.stack([rows, table.lower, table.upper, np.zeros_like(rows), table.size])
    pieces = []
    for row, gaps in table.gaps.items():
        edges = [table.lower[row], *(step for gap in gaps for step in gap[:2]), table.upper[row]]
        pieces += [(row, *steps, 0, table.size[row]) for steps in zip(edges[::2], edges[1::2], strict=True)]
        pieces += [(row, *gap) for gap in gaps]
    uses = np.hstack([np.delete(whole, ints(list(table.gaps)), axis=1), ints(pieces).reshape(-1, 5).T])
    return ints(uses[:, (uses[1] < uses[2]) & (uses[3] < uses[4])])


def _clobbers(table: Table, offsets: Ints) -> Iterator[Fault]:
    row, lower, upper, begin, end = _uses(table)
    begin, end = begin + offsets[row], end + offsets[row]
    for pair in _native.collisions(lower, upper, begin, end, MAX_FAULTS):
        old, new = (str(table.ids[index]) for index in row[pair].tolist())
        overlap = int(begin[pair].max()), int(end[pair].min())
        step = int(lower[pair].max())
        yield Fault(
            kind="clobber",
            message=f"{quoted(old)} and {quoted(new)} both use bytes {overlap[0]} to {overlap[1]} at time {step}",
            registers=(old, new),
            tasks=(f"step {step}",),
            memory=DEFAULT_MEMORY,
            bytes=overlap,
        )
