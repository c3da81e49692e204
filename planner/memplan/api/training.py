"""`pipeline`, and the runtime graph of a training step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from memplan.api.loading import Model, open_source, split_options
from memplan.api.reports import plan_svg
from memplan.api.saving import check_output, save_verified
from memplan.formats.files import write_whole
from memplan.formats.memplan_json.plans import write_graph
from memplan.formats.oneflow.reading import NO_REUSE_ON_CPU
from memplan.gate.protection import refuse_output
from memplan.model.columns import evolve
from memplan.model.graph import Graph
from memplan.passes.driver.planning import plan_graph
from memplan.runtimes import CUSTOM
from memplan.training.partition.grains import coarse_graph, fine_staging
from memplan.training.partition.nodes import RuntimeGraph, runtime_graph_of
from memplan.training.partition.notes import reading_notes
from memplan.training.partition.spans import Span
from memplan.training.pipeline.figures import PipelinePlan
from memplan.training.pipeline.planner import plan_pipelines
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, OutputError, located, quoted

_GRAPH_KINDS = {".json": "json", ".dot": "dot", ".gv": "dot", ".svg": "svg"}
_ALL_NEEDS_SVG = "--all is for a picture, so it needs -o with a .svg file"
_CPU_REUSE = "On the CPU, OneFlow reuses memory only in a Plan that `memplan plan --target oneflow-cpu` has written."


def pipeline(
    model: Model,
    *,
    microbatches: int,
    schedule: str = "1f1b",
    stages: int | None = None,
    chunks: int | None = None,
    split_at: Sequence[str] = (),
    **options: Any,
) -> PipelinePlan:
    """One training step, unrolled under a pipeline schedule. `model` is the program of one micro-batch.

    `split_at` names the layers or operators at which the stages after the first start.
    `options` are those of `load`, `capacity`, `recompute`, and those of `plan` that leave the tasks alone.
    """
    if chunks is not None and schedule != "interleaved":
        raise InputError("chunks is for the schedule 'interleaved'")
    if not isinstance(split_at, list | tuple) or not all(isinstance(name, str) for name in split_at):
        raise InputError(f"split_at must be a list of names, not {quoted(split_at)}")
    return plan_schedules(
        model, [schedule], None, microbatches=microbatches, stages=stages, chunks=chunks, split_at=split_at, **options
    )[0]


def plan_schedules(
    model: Model,
    schedules: Sequence[str],
    output: str | None,
    *,
    microbatches: int,
    stages: int | None,
    chunks: int | None,
    split_at: Sequence[str] = (),
    show_all: bool = False,
    **options: Any,
) -> list[PipelinePlan]:
    """The first plan is written to `output`, or its schedule is drawn there."""
    bindings, given = split_options(options)
    source = open_source(model, bindings)
    is_picture = output is not None and Path(output).suffix.lower() == ".svg"
    if output is not None and not is_picture:
        if _kind_of(output) != "json":
            raise OutputError(f"{output}: a pipeline's plan is written only as .json, and its schedule as .svg")
        check_output(output, source.content.origin)
    if show_all and not is_picture:
        raise OutputError(_ALL_NEEDS_SVG)
    graph = _with_cpu_note(source.graph(), f"These figures assume that memory is reused. {_CPU_REUSE}")
    results = plan_pipelines(
        graph,
        schedules,
        microbatches,
        stages=stages,
        chunks=2 if chunks is None else chunks,
        split_at=split_at,
        **given,
    )
    if output is not None and is_picture:
        write_whole(Path(output), plan_svg(results[0].plan, "schedule", show_all=show_all).encode())
    elif output is not None:
        save_verified(results[0].plan, output)
    return results


def _kind_of(output: str) -> str | None:
    return _GRAPH_KINDS.get(Path(Path(output).name.lower().removesuffix(".gz")).suffix)


def _with_cpu_note(graph: Graph, note: str) -> Graph:
    """The loader's own note advises --target, which these commands do not have."""
    if NO_REUSE_ON_CPU not in graph.notes:
        return graph
    return evolve(graph, notes=tuple(note if old == NO_REUSE_ON_CPU else old for old in graph.notes))


def build_runtime_graph(
    path: str,
    grain: str,
    stages: int | None,
    split_at: Sequence[str],
    output: str | None,
    options: Mapping[str, Any],
    show_all: bool = False,
) -> tuple[RuntimeGraph, Sequence[Span], list[str]]:
    """With the span of each stage, and the notes on how the program was read."""
    if output is not None:
        refuse_output(output, [path])
        if (kind := _kind_of(output)) is None:
            raise OutputError(f"{Path(output)}: a runtime graph's name must end in .json, .dot or .svg")
    if show_all and (output is None or kind != "svg"):
        raise OutputError(_ALL_NEEDS_SVG)
    bindings, given = split_options(options)
    source = open_source(path, bindings)
    with paused_gc(), located(source.name):
        if not isinstance(graph := source.content, Graph):
            raise InputError("a CSV has only fixed lifetimes, and no tasks to build a runtime graph of")
        graph = replace(graph, alignment=given.get("align", graph.alignment), mode=given.get("mode", graph.mode))
        fine, spans = fine_staging(_with_cpu_note(graph, f"No memory is reused. {_CPU_REUSE}"), stages, split_at)
        graph = fine
        if grain == "coarse":
            graph = coarse_graph(fine, partial(plan_graph, given=given | {"target": CUSTOM.name}))
        nodes = runtime_graph_of(graph)
    if output is not None and kind == "json":
        write_whole(Path(output), write_graph(graph))
    elif output is not None:
        from memplan_viz.charts.views import draw_runtime_graph

        title, is_coarse = Path(source.name or "memplan").name, grain == "coarse"
        picture = draw_runtime_graph(nodes, title, is_coarse=is_coarse, as_svg=kind == "svg", show_all=show_all)
        write_whole(Path(output), picture.encode())
    return nodes, spans, list(reading_notes(fine))
