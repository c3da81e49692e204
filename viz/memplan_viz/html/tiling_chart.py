"""Tiling's curve: the arena against the operators that are added."""

from collections.abc import Sequence
from typing import Any

from memplan.model.plans import TilingPoint

_WIDTH, _HEIGHT = 620, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 596, 22, 206  # of the plot
_MOST_TICKS = 6


def tiling_view(curve: Sequence[TilingPoint], capacity: int | None) -> dict[str, Any] | None:
    if not curve:
        return None
    least, most = (pick(point.added_operators for point in curve) for pick in (min, max))
    byte_step, operator_step = _step(curve[0].total_bytes, 1024), _step(max(most - least, 1), 10)
    top, last = -(-curve[0].total_bytes // byte_step) * byte_step, max(-(-most // operator_step) * operator_step, 1)

    def x_of(operators: int) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (operators - least) / (last - least)

    def y_of(size: int) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * size / top

    return {
        "size": (_WIDTH, _HEIGHT),
        "plot": (_LEFT, _RIGHT, _TOP, _BOTTOM),
        "points": [(x_of(point.added_operators), y_of(point.total_bytes), point) for point in curve],
        "x_ticks": [(x_of(count), count) for count in range(0, last + 1, operator_step)],
        "y_ticks": [(y_of(size), size) for size in range(0, top + 1, byte_step)],
        "capacity": y_of(capacity) if capacity is not None and capacity <= top else None,
    }


def _step(extent: int, base: int) -> int:
    """The least round number of which a few cover the extent."""
    factors, unit = (1, 2, 5) if base == 10 else tuple(1 << power for power in range(10)), 1
    while unit * factors[-1] * _MOST_TICKS < extent:
        unit *= base
    return next(unit * factor for factor in factors if unit * factor * _MOST_TICKS >= extent)
