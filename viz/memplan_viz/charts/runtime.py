"""The runtime graph, with a band for each stage from the first down.

In a band the tasks stand in one column, in their order, with state and inputs to the left and values to the right.
Every edge runs in the gaps between the columns.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from memplan.training.partition.nodes import RuntimeGraph, StageTotals, TaskNode
from memplan.util.errors import counted
from memplan.util.units import format_size
from memplan_viz.dot.runtime_chart import (
    ROLE_COLOURS,
    STATE_FILL,
    Bundle,
    bare_edges,
    bundle_name,
    bundles_of,
    legend_of,
    member_names,
)
from memplan_viz.drawing.furniture import Key, add_legend, add_sentence
from memplan_viz.drawing.lettering import short_names, text_width
from memplan_viz.drawing.shapes import (
    ACCENT,
    FAINT,
    GRID,
    INK,
    LABEL_INK,
    MARGIN,
    PAPER,
    Box,
    Drawing,
    Line,
    Rect,
    Text,
)
from memplan_viz.text.labels import label

_LEFT, _TASKS, _RIGHT = Rect(18, 0, 190, 0), Rect(282, 0, 270, 0), Rect(602, 0, 210, 0)
_TALLEST_ROW, _LOWEST_ROW, _BAND_HEAD, _BAND_FOOT = 26, 17, 24, 12
_TO_THE_LEFT = ("state", "input")
_FOOT = 90  # pixels for the legend and the notes


class _Band(NamedTuple):
    totals: StageTotals
    tasks: Sequence[TaskNode]
    left: Sequence[Bundle]
    right: Sequence[Bundle]

    @property
    def rows(self) -> int:
        return max(len(self.tasks), len(self.left), len(self.right))


def runtime_drawing(nodes: RuntimeGraph, title: str, *, bundled: bool, show_all: bool = False) -> tuple[Drawing, bool]:
    """Also whether it has every task and variable."""
    drawing = Drawing(title)
    add_sentence(drawing, drawing.title, "title", INK, 15, bold=True)
    every, room = list(_bands(nodes, bundled)), drawing.room - _FOOT
    bands = every if show_all else list(_bands_that_fit(every, room))
    rows = max(sum(band.rows for band in bands), 1)
    pitch = int(min(max((room - (_BAND_HEAD + _BAND_FOOT) * len(bands)) / rows, _LOWEST_ROW), _TALLEST_ROW))
    tasks: dict[str, Rect] = {}
    names = _variable_names(bands)
    for band in bands:
        tasks |= _add_band(drawing, band, pitch, names)
    _add_task_edges(drawing, nodes, [bundle for band in every for bundle in (*band.left, *band.right)], tasks)
    add_legend(drawing, _keys(nodes))
    notes = legend_of(nodes)
    add_sentence(drawing, notes + " +3 after a name stands for 3 more variables that the same tasks use." * bundled)
    variables = sum(len(b.left) + len(b.right) for b in every) - sum(len(b.left) + len(b.right) for b in bands)
    if is_cut := bands != every:
        hidden = f"{counted(len(nodes.tasks) - len(tasks), 'task')} and {counted(variables, 'oval')}"
        add_sentence(drawing, f"Left out: {hidden}. --all draws everything.", "omitted")
    return drawing, not is_cut


def _bands(nodes: RuntimeGraph, bundled: bool) -> Iterator[_Band]:
    position = {task.id: index for index, task in enumerate(nodes.tasks)}
    tasks, sides = defaultdict(list), defaultdict(list)
    for task in nodes.tasks:
        tasks[task.stage].append(task)
    for bundle in bundles_of(nodes.variables, bundled):
        sides[bundle[0].stage, bundle[0].kind in _TO_THE_LEFT].append(bundle)
    for side in sides.values():
        side.sort(key=lambda bundle: sorted(position[user] for user in bundle[0].upstream + bundle[0].downstream))
    for totals in nodes.stages:
        yield _Band(totals, tasks[totals.stage], sides[totals.stage, True], sides[totals.stage, False])


def _bands_that_fit(bands: Sequence[_Band], room: float) -> Iterator[_Band]:
    """The first is cut short if even it is too tall."""
    for band in bands:
        rows = int(room - _BAND_HEAD - _BAND_FOOT) // _LOWEST_ROW
        if band.rows > rows:
            yield from [_Band(band.totals, band.tasks[:rows], band.left[:rows], band.right[:rows])] * (band is bands[0])
            return
        yield band
        room -= _BAND_HEAD + _BAND_FOOT + _LOWEST_ROW * band.rows


def _variable_names(bands: Sequence[_Band]) -> dict[str, str]:
    """Shortened all at once, so that they differ from band to band too."""
    widths: dict[str, float] = {}
    for band in bands:
        for bundle in (*band.left, *band.right):
            (name, more), column = bundle_name(bundle), _LEFT if bundle[0].kind in _TO_THE_LEFT else _RIGHT
            width = column.width - 18 - text_width(_size(bundle) + more)
            widths[name] = min(width, widths.get(name, width))
    return short_names(widths)


def _size(bundle: Bundle) -> str:
    return format_size(sum(variable.bytes for variable in bundle))


def _add_band(drawing: Drawing, band: _Band, pitch: int, variable_names: Mapping[str, str]) -> dict[str, Rect]:
    """Returns where its tasks are."""
    totals, top, height = band.totals, drawing.y + 4 + _BAND_HEAD, pitch * band.rows
    frame = Rect(MARGIN, drawing.y + 4, drawing.right - MARGIN, _BAND_HEAD + height + _BAND_FOOT - 8)
    facts = f"{counted(totals.operators, 'operator')} · {format_size(totals.state_bytes)} of state"
    drawing.add(Box(frame, None, GRID, radius=6, thickness=1.5))
    drawing.add(Text(_LEFT.x, frame.y + 13, f"stage {totals.stage}", "stage", size=12, bold=True))
    drawing.add(Text(_RIGHT.right, frame.y + 13, facts, "facts", FAINT, "end"))
    area = Rect(0, top, 0, height)
    tasks = dict(zip((task.id for task in band.tasks), _spread(_TASKS, area, len(band.tasks), pitch), strict=True))
    facts_of = {task.id: _task_facts(task) for task in band.tasks}
    names = short_names({task.name: _TASKS.width - 18 - text_width(facts_of[task.id]) for task in band.tasks})
    for task in band.tasks:
        tip = label(" · ".join([task.name, task.role + " (inferred)" * task.inferred, *member_names(task)]), 600)
        box = Box(tasks[task.id], ROLE_COLOURS[task.role], FAINT, "task", tip, radius=3, dashed=task.inferred)
        _add_node(drawing, box, names[task.name], facts_of[task.id])
    for column, bundles in ((_LEFT, band.left), (_RIGHT, band.right)):
        _add_variables(drawing, bundles, _spread(column, area, len(bundles), pitch), tasks, variable_names)
    drawing.y += _BAND_HEAD + height + _BAND_FOOT
    return tasks


def _spread(column: Rect, area: Rect, count: int, pitch: int) -> list[Rect]:
    height = min(pitch - 2, 20)
    return [
        column._replace(y=area.y + area.height * (i + 0.5) / count - height / 2, height=height) for i in range(count)
    ]


def _task_facts(task: TaskNode) -> str:
    facts = [f"{task.runs:,} runs"] * (task.runs > 1)
    return " · ".join(facts + [f"workspace {format_size(task.workspace_bytes)}"] * bool(task.workspace_bytes))


def _add_node(drawing: Drawing, box: Box, name: str, facts: str) -> None:
    drawing.add(box, Text(box.rect.x + 7, box.rect.middle, name, "label", LABEL_INK))
    if facts:
        drawing.add(Text(box.rect.right - 7, box.rect.middle, facts, "size", LABEL_INK, "end"))


def _add_variables(
    drawing: Drawing,
    bundles: Sequence[Bundle],
    rects: Sequence[Rect],
    tasks: Mapping[str, Rect],
    names: Mapping[str, str],
) -> None:
    for bundle, rect in zip(bundles, rects, strict=True):
        first, size, (name, more) = bundle[0], _size(bundle), bundle_name(bundle)
        tip = label(f"{first.kind}: " + ", ".join(variable.name or variable.id for variable in bundle[:20]), 600)
        fill = STATE_FILL if first.kind == "state" else PAPER
        _add_node(drawing, Box(rect, fill, FAINT, "variable", tip, radius=rect.height / 2), names[name] + more, size)
        for user in (user for user in dict.fromkeys(first.upstream + first.downstream) if user in tasks):
            is_left, task = rect.x < _TASKS.x, tasks[user]
            ends = [(rect.right if is_left else rect.x, rect.middle), (task.x if is_left else task.right, task.middle)]
            reads, writes = user in first.downstream, user in first.upstream
            start, end = ends if reads else reversed(ends)
            drawing.add(Line([start, end], FAINT, "use", thickness=0.8, heads=1 + (reads and writes)))


def _add_task_edges(
    drawing: Drawing, nodes: RuntimeGraph, bundles: Sequence[Bundle], tasks: Mapping[str, Rect]
) -> None:
    """A variable that another stage uses is drawn once, and an arc leads from its writer to that user."""
    stages = {task.id: task.stage for task in nodes.tasks}
    arcs = dict.fromkeys(bare_edges(nodes), "order")
    for first, *_ in bundles:
        users = first.upstream + first.downstream
        home = next((user for user in users if stages[user] == first.stage), users[0])
        arcs |= {(home, user): "sent" for user in users if stages[user] != first.stage}
    for (source, target), role in arcs.items():
        if source in tasks and target in tasks:
            x, (y0, y1) = _TASKS.x, (tasks[source].middle, tasks[target].middle)
            far = x - min(20 + abs(y1 - y0) / 4, 90)
            arc = Line([(x, y0), (far, y0), (far, y1), (x, y1)], ACCENT, role, thickness=1.5, heads=1)
            drawing.add(arc if role == "sent" else arc._replace(colour=FAINT, dashes="1 3", thickness=1))


def _keys(nodes: RuntimeGraph) -> Iterator[Key]:
    used = {task.role for task in nodes.tasks}
    yield from (Key(role, colour, FAINT) for role, colour in ROLE_COLOURS.items() if role in used)
    yield Key("state", STATE_FILL, FAINT)
    yield from [Key("goes to another stage", ACCENT, dashes="0")] * (len(nodes.stages) > 1)
    yield Key("a wait that carries no data", FAINT, dashes="1 3")
