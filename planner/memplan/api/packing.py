"""`memplan.pack`: offsets for arrays of intervals, with no graph."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from memplan.model.graph import DEFAULT_MEMORY
from memplan.model.options import Size, check_options, options_for
from memplan.model.table import UNSET, Table
from memplan.runtimes.verdict import with_status
from memplan.solve.budget import Progress, budget_for
from memplan.solve.tables import plan_table
from memplan.util.bulk import Ints, ints
from memplan.util.errors import InputError
from memplan.util.units import MAX_BYTES


@dataclass(frozen=True, eq=False, kw_only=True)
class Packing:
    """What `memplan.pack` returns."""

    offsets: Ints = field(repr=False)  # one for each buffer, in the order given
    height: int
    lower_bound: int  # proved
    optimal: bool
    status: str  # against the capacity: "fits", "infeasible" or "unknown"
    cut_short: bool  # by the time limit or Ctrl-C
    proof: tuple[int, ...] = ()  # if infeasible: buffers that by themselves cannot fit


def pack(
    lower: ArrayLike,
    upper: ArrayLike,
    size: ArrayLike,
    *,
    capacity: Size | None = None,
    effort: float | None = None,
    threads: int | None = None,
    time_limit: float | None = None,
    alignment: ArrayLike = 1,
    pinned: ArrayLike = UNSET,
    progress: Progress | None = None,
) -> Packing:
    """Offsets for buffers that are each live from `lower` up to, but not including, `upper`.

    `alignment` and `pinned` (a fixed offset, or -1) are one value for all buffers, or one for each.
    """
    sizes = _column("size", size, 0)
    table = Table(
        ids=range(len(sizes)),
        lower=_column("lower", lower, -MAX_BYTES, len(sizes)),
        upper=_column("upper", upper, -MAX_BYTES, len(sizes)),
        size=sizes,
        alignment=_column("alignment", _broadcast(alignment, len(sizes)), 1, len(sizes)),
        offset=_column("pinned", _broadcast(pinned, len(sizes)), UNSET, len(sizes)),
        hint=np.full_like(sizes, UNSET),
    )
    for row in np.flatnonzero(table.upper <= table.lower)[:1]:
        raise InputError(f"buffer {row}: the lifetime [{table.lower[row]}, {table.upper[row]}) is empty")
    given = check_options({"effort": effort, "threads": threads, "time_limit": time_limit, "progress": progress})
    with budget_for(given) as budget:
        result = with_status(
            plan_table(table, options_for(given | {"capacity": capacity}, None, [DEFAULT_MEMORY]), budget)
        )
    return Packing(
        offsets=result.offsets,
        height=result.summary.arena_bytes,
        lower_bound=result.summary.lower_bound_bytes,
        optimal=result.summary.optimal,
        status=result.summary.status,
        cut_short=result.summary.cut_short,
        proof=tuple(map(int, result.summary.proof)),
    )


def _broadcast(values: Any, count: int) -> Any:
    return np.full(count, values) if np.isscalar(values) else values


def _column(name: str, values: ArrayLike, least: int, count: int | None = None) -> Ints:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must be a flat sequence of whole numbers") from None
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a flat sequence of whole numbers up to 2^62")
    if count is not None and len(array) != count:
        raise InputError(f"{name} has {len(array)} values, but size has {count}")
    good = (array >= least) & (array <= MAX_BYTES)
    if array.dtype.kind == "f":
        good &= (np.floor(array) == array) & (np.abs(array) <= 2 ** np.finfo(array.dtype).nmant)
    for row in np.flatnonzero(~good)[:1]:
        low = "-2^62" if least == -MAX_BYTES else least
        raise InputError(f"{name}[{row}] is {array[row]}; it must be an exact whole number from {low} to 2^62")
    return ints(array)
