"""Names by which people know registers and tasks, and the layers that they roll up into."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from memplan.analysis.peaks import LivePart
from memplan.lifetimes.timeline import LiveRange
from memplan.model.graph import Register, Task

NO_LAYER = "(no layer)"
_LEVEL = re.compile(r"[./]*[^./]+")
_MOST_LEVELS = 6


def register_name(register: Register) -> str:
    return register.name or register.id


def step_layers(steps: Sequence[Task | None]) -> list[str]:
    """Each step's layer path, cut to the least depth at which no layer holds a third of the tasks.

    A task with no layer goes under its operator, or else its role.
    """
    paths = [_LEVEL.findall(task.layer) if task and task.layer else [] for task in steps]
    named = [path for path in paths if path]
    for depth in range(1, _MOST_LEVELS + 1):
        counts = Counter(tuple(path[:depth]) for path in named)
        if 3 * max(counts.values(), default=0) <= len(named):
            break
    return [
        "".join(path[:depth]) or (task and (task.op or task.role)) or NO_LAYER
        for path, task in zip(paths, steps, strict=True)
    ]


def layer_of(span: LiveRange, layers: Sequence[str]) -> str:
    """`layers` are those of the steps."""
    return layers[span.writer] if span.writer is not None else "(inputs)" if span.is_input else "(state)"


def group_by_layer(live: Iterable[LivePart], layers: Sequence[str]) -> list[tuple[str, int, int]]:
    """Layer, registers and bytes; largest first."""
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for entry in live:
        layer = layer_of(entry.span, layers)
        counts[layer] += 1
        sizes[layer] += entry.bytes
    return [(layer, counts[layer], size) for layer, size in sizes.most_common()]
