"""Users' names, and figures, as they appear in charts and pages."""

from typing import TYPE_CHECKING

from memplan.model.graph import Register
from memplan.util.errors import printable

if TYPE_CHECKING:  # every summary needs this module, and few need a timeline
    from memplan.lifetimes.timeline import Timeline

# Okabe and Ito's colours, lightened so that dark text reads on each.
PALETTE = ("#8ecbf0", "#f2c266", "#6fcfb2", "#e2aecb", "#f3ec8a", "#eb9c66", "#7fa6d6", "#c4c9d1")
_ROUND_STEPS: list[int] = [n * 10**power for power in range(20) for n in (1, 2, 5)]


def label(text: str, most: int = 60) -> str:
    """Free of control characters, and shortened in the middle, since names tend to differ at their ends."""
    if len(text) > most:
        tail = (most - 1) // 2
        text = f"{text[: most - 1 - tail]}…{text[len(text) - tail :]}"
    return printable(text)


def shape_text(register: Register) -> str:
    shape = "" if register.shape is None else f"[{', '.join(map(str, register.shape))}]"
    return f"{register.dtype or ''}{shape}"


def step_number(timeline: "Timeline", step: int) -> str:
    """People know a step by its task's order_in_graph."""
    task = timeline.steps[step]
    return str(task.order_in_graph) if task else "start"


def percent(part: int, whole: int) -> str:
    """Neither a little nor nearly all is rounded away."""
    share = part / whole if whole else 0.0
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def round_step(extent: int, most: int) -> int:
    """The least of 1, 2, 5, 10, 20, ... that marks off `extent` in at most `most` steps."""
    return next(step for step in _ROUND_STEPS if step * most >= extent)
