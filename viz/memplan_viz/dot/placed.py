"""A drawing in DOT. Every position is given, so Graphviz lays nothing out and its time is linear."""

import math
from html import escape
from typing import Any

from memplan_viz.dot.styles import dot_label, new_chart
from memplan_viz.drawing.lettering import text_width
from memplan_viz.drawing.shapes import PAPER, Box, Boxes, Drawing, Line, Point, Rect, Text
from memplan_viz.drawing.svg import HEAD_LENGTH

_SIDES = {"start": (1, "left"), "middle": (0, "center"), "end": (-1, "right")}


def dot_of(drawing: Drawing, name: str, *, directed: bool = True) -> str:
    """A pixel becomes a point, and at 96 dots to the inch three quarters of the size gives the pixel back."""
    inches = f"{drawing.width / 96:.3f},{drawing.height / 96:.3f}"
    chart = new_chart(name, directed=directed, layout="nop2", splines="line", outputorder="nodesfirst", size=inches)
    chart.graph_attr.update(pad="0")
    chart.node_attr.update(fixedsize="true", margin="0", label="")
    _add_box(chart, "paper", Box(Rect(0, 0, drawing.width, drawing.height), PAPER))
    for index, shape in enumerate(drawing.shapes):
        match shape:
            case Box():
                _add_box(chart, shape.name or f"box{index}", shape)
            case Boxes():
                for number, rect in enumerate(shape.rects):
                    _add_box(chart, f"box{index}_{number}", Box(rect, shape.fill))
            case Text() if shape.text:
                _add_text(chart, f"text{index}", shape)
            case Line():
                _add_line(chart, f"line{index}", shape)
    return str(chart.source)


def _add_box(chart: Any, name: str, box: Box) -> None:
    styles = ["filled"] * bool(box.fill) + ["rounded"] * bool(box.radius) + ["dashed"] * box.dashed
    chart.node(
        name,
        pos=_place((box.rect.x + box.rect.width / 2, box.rect.middle)),
        width=f"{box.rect.width / 72:.4f}",
        height=f"{box.rect.height / 72:.4f}",
        style=",".join(styles),
        fillcolor=box.fill,
        color=box.stroke or box.fill,
        penwidth=f"{box.thickness if box.stroke else 0:g}",
        tooltip=dot_label(box.tip) if box.tip else None,
    )


def _add_text(chart: Any, name: str, text: Text) -> None:
    width, (side, align) = text_width(text.text, text.size, bold=text.bold), _SIDES[text.anchor]
    words = escape(text.text, quote=False).replace("\\", "\\\\")
    cell = f'<td align="{align}">{f"<b>{words}</b>" if text.bold else words}</td>'
    chart.node(
        name,
        f'<<table border="0" cellpadding="0" cellspacing="0" width="{round(width)}"><tr>{cell}</tr></table>>',
        shape="plaintext",
        style="",
        fontsize=str(text.size),
        fontcolor=text.colour,
        fixedsize="false",
        pos=_place((text.x + side * width / 2, text.y)),
        width=f"{width / 72:.4f}",
        height=f"{(text.size + 5) / 72:.4f}",
    )


def _add_line(chart: Any, name: str, line: Line) -> None:
    first, last = line.points[0], line.points[-1]
    ends = line.joins or (f"{name}a", f"{name}b")
    for end, point in zip(ends, (first, last), strict=True) if line.joins is None else ():
        chart.node(end, shape="point", style="invis", width="0.01", pos=_place(point))
    points = list(line.points) if len(line.points) == 4 else [first, first, last, last]
    if line.heads:
        before = line.points[-2]
        share = HEAD_LENGTH / max(math.dist(before, last), HEAD_LENGTH)
        points[-1] = (last[0] + (before[0] - last[0]) * share, last[1] + (before[1] - last[1]) * share)
    chart.edge(
        *ends,
        pos=f"e,{_place(last)} " * bool(line.heads) + " ".join(map(_place, points)),
        color=line.colour,
        penwidth=f"{line.thickness:g}",
        style="dashed" if line.dashes.strip("0") else "solid",
        dir="forward" if line.heads else "none",
        tooltip=dot_label(line.tip) if line.tip else None,
    )


def _place(point: Point) -> str:
    return f"{point[0]:.2f},{-point[1]:.2f}"
