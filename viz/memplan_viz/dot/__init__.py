"""Charts that Graphviz draws."""

from memplan.analysis.peaks import PeakProfile
from memplan.lifetimes.timeline import Timeline
from memplan.training.partition.nodes import RuntimeGraph
from memplan.util.errors import OutputError
from memplan_viz.dot.conflict_graph import conflict_graph
from memplan_viz.dot.graphviz_runner import svg_of_dot
from memplan_viz.dot.lifetime_chart import lifetime_chart
from memplan_viz.dot.runtime_chart import runtime_chart
from memplan_viz.dot.task_graph import task_graph

_SMALL, _MOST_DRAWN = 100, 2000  # tasks in a picture


def draw_chart(timeline: Timeline, peak: PeakProfile, view: str | None, as_svg: bool) -> str:
    if view == "graph":
        source = task_graph(timeline, peak).source
    else:
        source = (conflict_graph if view == "conflicts" else lifetime_chart)(timeline, peak)
    return svg_of_dot(source) if as_svg else source


def draw_runtime_graph(nodes: RuntimeGraph, is_coarse: bool, as_svg: bool) -> str:
    if as_svg and len(nodes.tasks) > _MOST_DRAWN:
        raise OutputError(
            f"{len(nodes.tasks):,} tasks are too many to draw (the most is {_MOST_DRAWN:,}); write a .dot or .json file"
        )
    source = runtime_chart(nodes, bundled=is_coarse, short_edges=as_svg and len(nodes.tasks) > _SMALL)
    return svg_of_dot(source) if as_svg else source
