"""What every chart has around its data: sentences, a legend and axes."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from memplan.util.units import format_size
from memplan_viz.drawing.lettering import fit_text, text_width, wrap
from memplan_viz.drawing.shapes import FAINT, FONT_SIZE, GRID, INK, MARGIN, WIDTH, Box, Drawing, Line, Rect, Text

LINE_HEIGHT = 16
AXIS_HEIGHT = 36
_TICK_GAP = 28  # between two labels of a byte axis


class Key(NamedTuple):
    """An entry of a legend: a box, or with `dashes` a line, where "0" is a solid one."""

    text: str
    colour: str | None
    stroke: str | None = None
    dashes: str = ""


def add_sentence(
    drawing: Drawing, text: str, role: str = "note", colour: str = FAINT, size: int = FONT_SIZE, *, bold: bool = False
) -> None:
    for line in wrap(text, WIDTH - 2 * MARGIN, size, bold=bold) if text else ():
        drawing.add(Text(MARGIN, drawing.y + (size + 5) / 2, line, role, colour, size=size, bold=bold))
        drawing.y += size + 5


def add_legend(drawing: Drawing, keys: Iterable[Key], role: str = "key") -> None:
    x: float = MARGIN
    for key in keys:
        text = fit_text(key.text, WIDTH / 2)
        if x + 20 + text_width(text) > WIDTH - MARGIN:
            x, drawing.y = MARGIN, drawing.y + LINE_HEIGHT
        y = drawing.y + LINE_HEIGHT / 2
        if key.dashes:
            drawing.add(Line([(x, y), (x + 16, y)], key.colour or INK, dashes=key.dashes, thickness=1.5))
        else:
            drawing.add(Box(Rect(x + 4, y - 5, 12, 10), key.colour, key.stroke))
        drawing.add(Text(x + 20, y, text, role))
        x += 32 + text_width(text)
    drawing.y += LINE_HEIGHT + 2


def add_byte_axis(drawing: Drawing, plot: Rect, top: int, *, ends_only: bool = False) -> None:
    """Ticks at the multiples of a power of two, from 0 at the plot's bottom to `top` at its upper edge."""
    tick = 1 << max(int(top * min(_TICK_GAP, plot.height / 2) / plot.height) - 1, 0).bit_length()
    tick = max(tick, 1024 ** ((top.bit_length() - 1) // 10) // 4)  # or two decimals would not state it exactly
    for size in range(0, top + 1, top if ends_only else tick):
        y = height_of(plot, size, top)
        drawing.add(Line([(plot.x - 3, y), (plot.right, y)], GRID))
        drawing.add(Text(plot.x - 6, y, format_size(size), "bytes", FAINT, "end"))


def add_axis_below(drawing: Drawing, plot: Rect, ticks: Iterable[tuple[float, str]], title: str) -> None:
    """At the drawing's present height. A label that would touch the one before, or the edge, is left out."""
    y, free = drawing.y, plot.x - 20
    drawing.add(Line([(plot.x, y), (plot.right, y)], FAINT))
    for x, text in ticks:
        half = text_width(text) / 2
        if free <= x - half and x + half <= drawing.width - 2:
            drawing.add(Line([(x, y), (x, y + 4)], FAINT), Text(x, y + 14, text, "tick", FAINT, "middle"))
            free = x + half + 8
    middle = (plot.x + min(plot.right, WIDTH)) / 2
    drawing.add(Text(middle, y + 28, title, "axis", FAINT, "middle"))
    drawing.y += AXIS_HEIGHT


def height_of(plot: Rect, size: int, top: int) -> float:
    return plot.y + plot.height * (1 - size / top)


def highest_by_pixel(curve: Sequence[int], pixels: int) -> list[int]:
    """Where steps outnumber pixels, each pixel has the highest of its steps, so that no peak is lost."""
    steps = len(curve)
    if steps <= pixels:
        return [curve[(2 * pixel + 1) * steps // (2 * pixels)] for pixel in range(pixels)]
    return [max(curve[pixel * steps // pixels : (pixel + 1) * steps // pixels]) for pixel in range(pixels)]


def columns(plot: Rect, sizes: Sequence[int], top: int, floor: int = 0) -> list[Rect]:
    """The area between `floor` and a curve that has a size for each pixel."""
    rects, x = [], plot.x
    for size, run in groupby(sizes):
        width = len(list(run))
        if size > floor:
            height = max(plot.height * (size - floor) / top, 1)
            rects.append(Rect(x, height_of(plot, floor, top) - height, width, height))
        x += width
    return rects
