"""From the name of a view to its chart."""

from memplan.training.partition.nodes import RuntimeGraph
from memplan.training.pipeline.figures import figures_of
from memplan.util.errors import InputError, OutputError, counted
from memplan_viz.charts.arena import arena_chart
from memplan_viz.charts.conflicts import conflict_chart
from memplan_viz.charts.large_runtime import large_runtime_drawing
from memplan_viz.charts.lifetimes import lifetime_chart
from memplan_viz.charts.runtime import runtime_drawing
from memplan_viz.charts.schedule import schedule_chart
from memplan_viz.charts.subject import Subject
from memplan_viz.charts.tasks import task_chart, task_source
from memplan_viz.charts.tiling import tiling_chart
from memplan_viz.charts.training import training_chart
from memplan_viz.dot.placed import dot_of
from memplan_viz.dot.runtime_chart import legend_of, runtime_chart
from memplan_viz.drawing.shapes import Drawing
from memplan_viz.drawing.svg import svg_of
from memplan_viz.text.labels import label

_MOST_DRAWN = 2000  # tasks in a picture of the runtime graph


def draw_chart(subject: Subject, view: str, *, as_svg: bool) -> str:
    if view != "arena" and not subject.peaks:
        raise InputError("all of its data lies outside the arena, so there is nothing to draw")
    if view == "graph" and not as_svg:
        return task_source(subject)
    drawing = _drawing(subject, view)
    return svg_of(drawing) if as_svg else dot_of(drawing, view, directed=view != "conflicts")


def _drawing(subject: Subject, view: str) -> Drawing:
    if view == "schedule":
        if (figures := figures_of(subject.plan, subject.verdict)) is None:
            raise InputError("it has no schedule; --view schedule is for a plan that `memplan pipeline -o` has written")
        return schedule_chart(subject, figures)
    if view == "training":
        if subject.usage is None:
            raise InputError(
                "it has no backward pass, or is a pipeline's plan; --view training is for one whole training step"
            )
        return training_chart(subject, subject.usage)
    if view == "tiling":
        if not subject.tiling:
            raise InputError("it has no tiling curve; --view tiling is for a model that --tile makes smaller")
        return tiling_chart(subject)
    charts = {"lifetimes": lifetime_chart, "arena": arena_chart, "conflicts": conflict_chart, "graph": task_chart}
    return charts[view](subject)


def draw_runtime_graph(nodes: RuntimeGraph, name: str, *, is_coarse: bool, as_svg: bool, show_all: bool) -> str:
    """A fine graph that is too large for the column is left to Graphviz, whole and at whatever size that takes."""
    if as_svg and len(nodes.tasks) > _MOST_DRAWN:
        raise OutputError(
            f"{len(nodes.tasks):,} tasks are too many to draw (the most is {_MOST_DRAWN:,}); write a .dot or .json file"
        )
    title = f"{label(name)}: the runtime graph, in {counted(len(nodes.stages), 'stage')}"
    if not as_svg:
        return runtime_chart(
            nodes, [title, legend_of(nodes), "A dotted arrow is a wait that carries no data."], bundled=is_coarse
        )
    drawing, is_whole = runtime_drawing(nodes, title, bundled=is_coarse, show_all=show_all and is_coarse)
    return svg_of(drawing if is_coarse or is_whole else large_runtime_drawing(nodes, title))
