"""A picture as plain data. Places are in pixels, from the top left corner."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

WIDTH, MOST_HEIGHT = 830, 1600  # the column of a pull request, and about two screens
MARGIN, FONT_SIZE = 12, 11

INK, FAINT, GRID, WELL, PAPER = "#1b2430", "#5a6675", "#dde2e9", "#f4f6f9", "#ffffff"
BLUE, WASH, ACCENT, GOOD, BAD = "#0072b2", "#dcecf7", "#c24f00", "#00745a", "#c4122f"
PEAK_FILL, BAD_FILL, GREY = "#fde6cf", "#fbe3e6", "#c4c9d1"
LABEL_INK = "#10161e"  # for text on a coloured box, which stays light in the page's dark theme

Point = tuple[float, float]


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def middle(self) -> float:
        return self.y + self.height / 2

    def meets(self, other: "Rect") -> bool:
        """By more than a rounding error."""
        across = min(self.right, other.right) - max(self.x, other.x)
        return min(across, min(self.y + self.height, other.y + other.height) - max(self.y, other.y)) > 0.5


class Box(NamedTuple):
    rect: Rect
    fill: str | None
    stroke: str | None = None
    role: str = ""  # what it stands for; the class of its element
    tip: str = ""
    name: str = ""  # of its node in DOT, if a line joins it
    radius: float = 0
    dashed: bool = False
    thickness: float = 1


class Boxes(NamedTuple):
    """Many of one colour, as one element."""

    rects: Sequence[Rect]
    fill: str
    role: str = ""
    tip: str = ""


class Text(NamedTuple):
    x: float
    y: float  # of its middle
    text: str
    role: str = ""
    colour: str = INK
    anchor: str = "start"  # or "middle" or "end"
    size: int = FONT_SIZE
    bold: bool = False
    tip: str = ""
    upright: bool = False  # it runs upwards from its place


class Line(NamedTuple):
    points: Sequence[Point]  # two for a straight line, or four for a Bézier curve
    colour: str
    role: str = ""
    dashes: str = ""  # in SVG's notation
    thickness: float = 1
    heads: int = 0  # 1 for an arrow at its end, 2 for one at each
    joins: tuple[str, str] | None = None  # the names of two boxes
    tip: str = ""


class Inset(NamedTuple):
    """A picture that Graphviz has made."""

    rect: Rect
    svg: str


Shape = Box | Boxes | Text | Line | Inset


@dataclass
class Drawing:
    """It is filled from the top down, and `y` is how far that has come."""

    title: str
    width: int = WIDTH
    y: float = MARGIN
    shapes: list[Shape] = field(default_factory=list)

    @property
    def height(self) -> int:
        return round(self.y + MARGIN)

    @property
    def room(self) -> float:
        """What is left of the height that a chart may have."""
        return MOST_HEIGHT - MARGIN - self.y

    @property
    def right(self) -> int:
        return self.width - MARGIN

    def add(self, *shapes: Shape) -> None:
        self.shapes += shapes
