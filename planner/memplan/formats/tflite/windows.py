"""The window that a convolution or a pooling slides over its operand."""

from collections.abc import Sequence
from typing import NamedTuple

from memplan.formats.flat import FlatTable

SAME, VALID = 0, 1
UNION_MEMBERS = {"CONV_2D": 1, "DEPTHWISE_CONV_2D": 2, "AVERAGE_POOL_2D": 5, "MAX_POOL_2D": 5}  # of their options
# The width of each field of those options, as `struct` names it. The first is the scheme of padding.
OPTION_WIDTHS = {
    "CONV_2D": "biibiib",
    "DEPTHWISE_CONV_2D": "biiibii",
    "AVERAGE_POOL_2D": "biiiib",
    "MAX_POOL_2D": "biiiib",
}


class WindowAxis(NamedTuple):
    """A window along one axis."""

    taps: int
    stride: int
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1


def window_axes(op: str, options: FlatTable, weights: Sequence[int]) -> list[WindowAxis]:
    """Down, then across. The options give each pair the other way round."""

    def pair(slot: int, default: int = 0) -> list[int]:
        return [default if options.place(at) is None else options.number(at, "i") for at in (slot + 1, slot)]

    if op.endswith("POOL_2D"):
        return list(map(WindowAxis, pair(3), pair(1)))
    return list(map(WindowAxis, weights[1:3], pair(1), pair(4 if op == "CONV_2D" else 5, 1)))


def pad_before(padding: int, axis: WindowAxis, extent: int, windows: int) -> int | None:
    """What the kernel adds above or to the left. None if this scheme would not give so many windows."""
    if min(axis) < 1 or padding not in (SAME, VALID):
        return None
    if windows != (extent + axis.stride - (1 if padding == SAME else axis.reach)) // axis.stride:
        return None
    return max((windows - 1) * axis.stride + axis.reach - extent, 0) // 2
