"""The task graph: Graphviz lays it out, and it is cut down until its text can be read in the column."""

from memplan_viz.charts import panels
from memplan_viz.charts.subject import Subject
from memplan_viz.charts.task_graph import FONT_SIZE, MOST_TASKS, NEIGHBOURHOOD, TASK_FILL, TaskGraph, task_graph
from memplan_viz.dot.graphviz_runner import bare_svg, size_of, svg_of_dot
from memplan_viz.drawing.furniture import Key, add_legend, add_sentence
from memplan_viz.drawing.shapes import ACCENT, FAINT, MARGIN, PEAK_FILL, Drawing, Inset, Rect

_ATTEMPTS = (MOST_TASKS, NEIGHBOURHOOD, 16, 11, 7, 4, 1)  # tasks
_SMALLEST_SCALE, _LARGEST_SCALE = 10.2 / FONT_SIZE, 1.1  # pixels to the point
_FOOT = 76


def _title(subject: Subject) -> str:
    return f"the {subject.task_noun}s and the bytes that they pass on"


def task_chart(subject: Subject) -> Drawing:
    drawing = panels.start_chart(subject, _title(subject), [peak.memory for peak in subject.peaks])
    panels.add_memory_heading(drawing, subject, subject.peaks[0])
    count = len(subject.plan.graph.tasks)
    for most in [count] if subject.show_all else dict.fromkeys(min(most, count) for most in _ATTEMPTS):
        if most == MOST_TASKS < count:
            continue  # so many are worth drawing only if they are all
        graph = task_graph(subject, most)
        svg = bare_svg(svg_of_dot(graph.source))
        width, height = size_of(svg)
        scale = min((drawing.right - MARGIN) / width, (drawing.room - _FOOT) / height, _LARGEST_SCALE)
        if scale >= _SMALLEST_SCALE:
            break
    if subject.show_all:
        scale, drawing.width = 1, max(drawing.width, round(width) + 2 * MARGIN)
    drawing.add(Inset(Rect((drawing.width - width * scale) / 2, drawing.y, width * scale, height * scale), svg))
    drawing.y += height * scale + 4
    box = f"one {subject.task_noun}, with the bytes that are live while it runs"
    keys = [Key(box, TASK_FILL, FAINT), Key("the peak", PEAK_FILL, ACCENT)]
    keys += [Key("data", FAINT, dashes="0"), Key("a wait that carries no data", FAINT, dashes="1 3")]
    keys += [Key(subject.names.ctrl_noun, ACCENT, dashes="5 2")] * bool(subject.plan.ctrl_registers)
    add_legend(drawing, keys + [panels.FAULT_KEY] * bool(subject.faults))
    add_sentence(drawing, f"{graph.caption}." + " --all draws everything." * (most < count), "omitted")
    return drawing


def task_source(subject: Subject) -> str:
    """In DOT, which is written without running Graphviz, so nothing tells how wide it will be."""
    title = panels.chart_title(subject, _title(subject), [peak.memory for peak in subject.peaks])
    return default_graph(subject, [title, *(text for text, _ in panels.verdict_lines(subject))]).source


def default_graph(subject: Subject, heading: list[str] | None = None) -> TaskGraph:
    count = len(subject.plan.graph.tasks)
    return task_graph(subject, count if subject.show_all or count <= MOST_TASKS else NEIGHBOURHOOD, heading)
