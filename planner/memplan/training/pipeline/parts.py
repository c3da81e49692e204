"""The parts that a model is cut into, and the number of devices that they lie on."""

from dataclasses import replace

from memplan.model.graph import Graph
from memplan.passes.fillers import with_fillers_as_updaters
from memplan.training.partition.notes import reading_notes
from memplan.training.partition.roles import require_backward, with_roles
from memplan.training.partition.stages import stage_count, with_stages
from memplan.training.partition.transfers import with_transfers
from memplan.util.errors import InputError


def model_parts(graph: Graph, stages: int | None, chunks: int) -> tuple[Graph, int]:
    """The graph, whose `stage`s are `chunks` parts for each device."""
    if any("microbatch" in (task.attrs or {}) and "pass" in (task.attrs or {}) for task in graph.tasks):
        raise InputError("it is already unrolled over its micro-batches; give the program that it was made from")
    graph = with_fillers_as_updaters(graph)
    staged = with_stages(graph) if stages is None else with_roles(graph)
    require_backward(staged)
    devices = stages or stage_count(staged)
    if chunks > 1:
        staged = _in_chunks(graph, devices, chunks, stage_count(staged))
    elif stages is not None:
        staged = with_stages(graph, stages)
    staged = with_transfers(staged)
    return replace(staged, notes=tuple(dict.fromkeys(reading_notes(staged)))), devices


def _in_chunks(graph: Graph, devices: int, chunks: int, own: int) -> Graph:
    try:
        return with_stages(graph, devices * chunks)
    except InputError as error:
        foldable = own % chunks == 0 and own != devices * chunks
        hint = f"; with --stages {own // chunks}, its own {own} stages would be the parts" if foldable else ""
        raise InputError(f"interleaving needs {devices} x {chunks} parts: {error}{hint}") from error
