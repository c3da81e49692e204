"""A drawing as SVG, with no style sheet or script, since sites that show pictures strip those."""

import math
import re
from html import escape

from memplan.util.errors import printable
from memplan_viz.drawing.shapes import PAPER, Box, Boxes, Drawing, Inset, Line, Point, Shape, Text

FONT = "Helvetica,Arial,Liberation Sans,sans-serif"
HEAD_LENGTH = 6


def svg_of(drawing: Drawing) -> str:
    width, height = drawing.width, drawing.height
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
            f' font-family="{FONT}" role="img" aria-label="{_escaped(drawing.title)}">',
            f'<rect width="{width}" height="{height}" fill="{PAPER}"/>',
            *map(_shape, drawing.shapes),
            "</svg>\n",
        ]
    )


def _shape(shape: Shape) -> str:
    match shape:
        case Box():
            return _box(shape)
        case Boxes():
            outlines = (f"M{_n(x)} {_n(y)}h{_n(w)}v{_n(h)}h-{_n(w)}z" for x, y, w, h in shape.rects)
            return _element("path", {"d": "".join(outlines), "fill": shape.fill}, shape.role, shape.tip)
        case Text():
            return _text(shape)
        case Line():
            return _line(shape)
        case Inset():
            place = " ".join(f'{name}="{_n(value)}"' for name, value in shape.rect._asdict().items())
            return re.sub(r'width="[^"]*" height="[^"]*"', place, shape.svg, count=1)


def _box(box: Box) -> str:
    attributes = {
        **{name: _n(value) for name, value in box.rect._asdict().items()},
        "rx": _n(box.radius) if box.radius else "",
        "fill": box.fill or "none",
        "stroke": box.stroke or "",
        "stroke-width": _n(box.thickness) if box.stroke else "",
        "stroke-dasharray": "4 2" * box.dashed,
    }
    return _element("rect", attributes, box.role, box.tip)


def _text(text: Text) -> str:
    attributes = {
        "x": _n(text.x),
        "y": _n(text.y + 0.35 * text.size),
        "font-size": str(text.size),
        "font-weight": "bold" * text.bold,
        "text-anchor": "" if text.anchor == "start" else text.anchor,
        "fill": text.colour,
        "transform": f"rotate(-90 {_point((text.x, text.y))})" * text.upright,
        "pointer-events": "" if text.tip or text.role != "label" else "none",  # the box under it has the tip
    }
    return _element("text", attributes, text.role, text.tip, _escaped(text.text))


def _line(line: Line) -> str:
    first, *rest = map(_point, line.points)
    attributes = {
        "d": f"M{first}{'C' if len(rest) == 3 else 'L'}{' '.join(rest)}",
        "fill": "none",
        "stroke": line.colour,
        "stroke-width": _n(line.thickness),
        "stroke-dasharray": line.dashes,
    }
    ends = [(line.points[-2], line.points[-1]), (line.points[1], line.points[0])][: line.heads]
    heads = "".join(f'<path d="{_head(*end)}" fill="{line.colour}"/>' for end in ends)
    return _element("path", attributes, line.role, line.tip) + heads


def _head(before: Point, tip: Point) -> str:
    angle = math.atan2(before[1] - tip[1], before[0] - tip[0])
    barbs = (
        (tip[0] + HEAD_LENGTH * math.cos(a), tip[1] + HEAD_LENGTH * math.sin(a)) for a in (angle - 0.4, angle + 0.4)
    )
    return f"M{_point(tip)}L{' '.join(map(_point, barbs))}z"


def _element(tag: str, attributes: dict[str, str], role: str, tip: str, content: str = "") -> str:
    given = "".join(f' {name}="{value}"' for name, value in {"class": role, **attributes}.items() if value)
    content += f"<title>{_escaped(tip)}</title>" if tip else ""
    return f"<{tag}{given}>{content}</{tag}>" if content else f"<{tag}{given}/>"


def _escaped(text: str) -> str:
    return escape(printable(text))


def _point(point: Point) -> str:
    return f"{_n(point[0])} {_n(point[1])}"


def _n(number: float) -> str:
    return f"{number:.2f}".rstrip("0").rstrip(".")
