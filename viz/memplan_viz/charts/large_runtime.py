"""A runtime graph that is too large for the column. Graphviz lays out one stage at a time.

Given them all, it would put them in whatever order has the fewest crossings.
"""

from dataclasses import replace

from memplan.training.partition.nodes import Ids, RuntimeGraph
from memplan_viz.dot.graphviz_runner import bare_svg, size_of, svg_of_dot
from memplan_viz.dot.runtime_chart import legend_of, runtime_chart
from memplan_viz.drawing.furniture import add_sentence
from memplan_viz.drawing.shapes import INK, MARGIN, Drawing, Inset, Rect

_PIXELS_PER_POINT = 4 / 3
_REPEATS = (
    "An oval with no outline repeats a variable beside a distant task that uses it. "
    "A dotted arrow is a wait that carries no data; those that are long, or leave a stage, are left out."
)


def large_runtime_drawing(nodes: RuntimeGraph, title: str) -> Drawing:
    drawing = Drawing(title)
    add_sentence(drawing, title, "title", INK, 15, bold=True)
    add_sentence(drawing, f"{legend_of(nodes)} {_REPEATS}")
    for totals in nodes.stages:
        add_sentence(drawing, f"stage {totals.stage}", "stage", INK, 15, bold=True)
        source = runtime_chart(_one_stage(nodes, totals.stage), (), bundled=False, short_edges=True)
        svg = bare_svg(svg_of_dot(source))
        width, height = (_PIXELS_PER_POINT * points for points in size_of(svg))
        drawing.add(Inset(Rect(MARGIN, drawing.y, width, height), svg))
        drawing.width, drawing.y = max(drawing.width, round(width) + 2 * MARGIN), drawing.y + height
    return drawing


def _one_stage(nodes: RuntimeGraph, stage: int) -> RuntimeGraph:
    """A value that is sent is in both its stages."""
    own = {task.id for task in nodes.tasks if task.stage == stage}

    def kept(names: Ids) -> Ids:
        return tuple(filter(own.__contains__, names))

    tasks = [replace(t, upstream=kept(t.upstream), downstream=kept(t.downstream)) for t in nodes.tasks if t.id in own]
    used = (v for v in nodes.variables if not own.isdisjoint(v.upstream + v.downstream))
    variables = [replace(v, stage=stage, upstream=kept(v.upstream), downstream=kept(v.downstream)) for v in used]
    return RuntimeGraph([], tasks, variables)
