"""Extents that are exact or only bounded, and what the shape rules do with them."""

from collections.abc import Sequence

from memplan.formats.paddle.program import Shape
from memplan.util.errors import InputError

NOT_MONOTONE = "it is computed from a size that depends on data, in a way that gives no upper limit"


class Unknown(Exception):
    """A shape or an element cannot be worked out. The message says why."""


class AtMost(int):
    """An extent that depends on data, and lies between 0 and this number.

    Arithmetic that grows with the extent gives another bound. Any other raises, since the result would be largest
    where the extent is smallest. One object stands for one extent, so `is` tells that two are equal in every run.
    """

    def __add__(self, other: int) -> "AtMost":
        return AtMost(int(self) + int(other))

    def __mul__(self, other: int) -> "AtMost":
        if other < 0 or other != int(other):
            raise Unknown(NOT_MONOTONE)
        return AtMost(int(self) * int(other))

    def __sub__(self, other: int) -> "AtMost":
        if isinstance(other, AtMost):
            raise Unknown(NOT_MONOTONE)
        return AtMost(int(self) - other)

    def __floordiv__(self, other: int) -> "AtMost":
        if isinstance(other, AtMost) or other <= 0:
            raise Unknown(NOT_MONOTONE)
        return AtMost(int(self) // other)

    def _refuse(self, other: int = 0) -> "AtMost":
        raise Unknown(NOT_MONOTONE)

    __radd__, __rmul__ = __add__, __mul__
    __rsub__ = __rfloordiv__ = __mod__ = __rmod__ = __neg__ = _refuse


def is_bounded(extents: Sequence[float]) -> bool:
    return any(isinstance(extent, AtMost) for extent in extents)


def always_equal(one: Shape, other: Shape) -> bool:
    return one == other and all(a is b or not is_bounded((a, b)) for a, b in zip(one, other, strict=True))


def renew_bounds(shape: Shape) -> Shape:
    """The same bounds, for a tensor whose extents need not be the same in a run."""
    return tuple(AtMost(extent) if isinstance(extent, AtMost) else extent for extent in shape)


def holds(outer: Shape, inner: Shape) -> bool:
    """Whether `outer` describes every tensor that `inner` does."""
    return len(outer) == len(inner) and all(
        n <= most if isinstance(most, AtMost) else n == most and not isinstance(n, AtMost)
        for most, n in zip(outer, inner, strict=True)
    )


def join_shapes(shapes: Sequence[Shape]) -> Shape:
    """For a tensor that has one of these shapes, as data decides."""
    if len(set(map(len, shapes))) > 1:
        raise Unknown("its number of axes depends on data")
    return tuple(_join_extents(column) for column in zip(*shapes, strict=True))


def _join_extents(extents: Sequence[int]) -> int:
    return extents[0] if all(always_equal((extents[0],), (n,)) for n in extents) else AtMost(max(extents))


def shared_extent(extents: Sequence[int]) -> int | None:
    """The extent that a run can succeed only if all these have; None if they cannot agree."""
    exact = {extent for extent in extents if not isinstance(extent, AtMost)}
    if len(exact) > 1:
        return None
    return exact.pop() if exact else _join_extents(extents)


def broadcast(*shapes: Shape) -> Shape:
    rank, result = max(map(len, shapes)), []
    for column in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        extent = shared_extent([n for n in column if n != 1 or isinstance(n, AtMost)] or [1])
        if extent is None:
            raise InputError(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(extent)
    return tuple(result)


def replace_axis(shape: Shape, axis: int, *extents: int) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def divide_up(extent: int, divisor: int) -> int:
    return (extent + (divisor - 1)) // divisor
