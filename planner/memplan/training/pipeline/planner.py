"""From a training program to a verified plan of one step under a pipeline schedule."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

from memplan.model.columns import evolve
from memplan.model.graph import Graph
from memplan.model.options import (
    Capacity,
    Options,
    capacity_by_memory,
    check_options,
    one_of,
    options_for,
    whole_number,
)
from memplan.model.plans import Plan, ctrl_columns
from memplan.model.registry import SCHEDULES, all_options
from memplan.model.validation import validate_graph
from memplan.passes.fillers import with_fillers_as_updaters
from memplan.runtimes.verdict import judge, judge_bytes, with_status
from memplan.solve.budget import Budget, budget_for
from memplan.solve.placing import place_graph
from memplan.training.partition.devices import is_placed
from memplan.training.partition.notes import reading_notes
from memplan.training.partition.roles import require_backward, with_roles
from memplan.training.partition.spans import Span
from memplan.training.partition.stages import DATA_PARALLEL, Staging, assign_stages, stage_count
from memplan.training.partition.transfers import with_transfers
from memplan.training.pipeline.blocks import coarse_program
from memplan.training.pipeline.bundling import bundle_registers
from memplan.training.pipeline.figures import PASS_NAME, PipelinePlan, figures_of
from memplan.training.pipeline.phases import assign_phases
from memplan.training.pipeline.program import REPEATED, TrainingProgram
from memplan.training.pipeline.recomputing import with_recomputation
from memplan.training.pipeline.schedules import PipelineShape
from memplan.training.pipeline.splitting import split_backward
from memplan.training.pipeline.unrolling import schedule_ctrl, unroll
from memplan.training.pipeline.weights import heaviest_weight, with_gradient_note
from memplan.util.activity import activity
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, listed, located
from memplan.verifier import check_plan, require_safe

_MOST_TASKS = 2_000_000


class ModelParts(NamedTuple):
    graph: Graph  # its `stage`s are the chunks of all devices
    devices: int
    spans: tuple[Span, ...]  # by chunk


@dataclass(frozen=True)
class _Job:
    schedule: str
    shape: PipelineShape
    options: Options
    capacity: Capacity
    budget: Budget


def plan_pipelines(
    graph: Graph,
    schedules: Sequence[str],
    microbatches: int,
    *,
    stages: int | None = None,
    chunks: int = 2,
    split_at: Sequence[str] = (),
    **given: Any,
) -> list[PipelinePlan]:
    """One plan for each schedule. `graph` is the program of one micro-batch; `chunks` is for interleaving."""
    results = []
    with (
        paused_gc(),
        located(graph.origin.name if graph.origin else None),
        budget_for(given := check_options(given)) as budget,
    ):
        usable = ("capacity", "recompute", *(name for name, option in all_options().items() if option.is_packing))
        if refused := [name for name in given if name not in usable]:
            raise InputError(f"a pipeline does not take the option{'s' * (len(refused) > 1)} {listed(refused)}")
        whole_number("microbatches", microbatches, 1)
        whole_number("chunks", chunks, 1)
        whole_number("stages", 1 if stages is None else stages, 1)
        if split_at and chunks > 1 and "interleaved" in schedules and len(set(schedules)) > 1:
            raise InputError("--split-at names chunks for interleaved, and stages for the others; plan those apart")
        graph, capacity = evolve(graph, alignment=given.get("align", graph.alignment)), given.pop("capacity", None)
        options = options_for(given | {"across_chains": True}, graph.mode, ())
        program_of = cache(partial(_program, graph, stages, split_at))
        for schedule in schedules:
            own_chunks = chunks if one_of("schedule", schedule, SCHEDULES) == "interleaved" else 1
            program, parts = program_of(own_chunks)
            job = _Job(schedule, PipelineShape(parts.devices, microbatches, own_chunks), options, capacity, budget)
            planner = partial(_plan_schedule, job=job)
            with activity(schedule):
                result = with_recomputation(program, planner, budget.clock) if options.recompute else planner(program)
                require_safe(check_plan(result.plan).faults)
            results.append(_with_model_names(result, program, parts.spans, is_placed(graph)))
    return results


def _program(
    graph: Graph, stages: int | None, split_at: Sequence[str], chunks: int
) -> tuple[TrainingProgram, ModelParts]:
    with activity("cutting into stages"):
        parts = model_parts(graph, stages, chunks, split_at)
        return with_gradient_note(assign_phases(parts.graph)), parts


def _with_model_names(
    result: PipelinePlan, program: TrainingProgram, spans: tuple[Span, ...], placed: bool
) -> PipelinePlan:
    """What the unrolled plan no longer knows of the model."""
    stages = tuple(replace(stage, spans=spans[stage.stage :: len(result.stages)]) for stage in result.stages)
    limits = result.plan.options.capacity
    is_limited = not result.fits and len(limits) == len(result.plan.memories)
    heaviest = heaviest_weight(program) if is_limited else None
    too_heavy = heaviest if heaviest and heaviest.bytes > max(limits.values()) else None
    return replace(result, stages=stages, _is_placed=placed, _too_heavy=too_heavy)


def _plan_schedule(program: TrainingProgram, job: _Job) -> PipelinePlan:
    shape = job.shape
    clones = [task for task in program.graph.tasks if task.clone_of and program.phases[task.id] in REPEATED]
    if job.schedule == "zb-h1":
        program = split_backward(program)
    budget = job.budget.share(1 / shape.devices)  # it is spent on each memory
    chains_apart = job.options.with_passes(set(job.options.passes) - {"across_chains"})
    place_workspaces = partial(_plan_workspaces, options=chains_apart, budget=budget.share(1 / 4))
    coarse = bundle_registers(coarse_program(program, shape.devices, place_workspaces), shape.devices)
    if len(validate_graph(coarse.graph).tasks) * shape.microbatches > _MOST_TASKS:
        raise InputError(
            f"{shape.microbatches:,} micro-batches would make more than {_MOST_TASKS:,} tasks; lower --microbatches"
        )
    # Placed with each device as a sequential chain, the plan lacks only the waits that make the devices so.
    plan = place_graph(unroll(coarse, job.schedule, shape), job.options, budget, merge_chains=True)
    ctrl = schedule_ctrl(plan.graph).joined(ctrl_columns(plan))
    limits = capacity_by_memory(_with_stages_as_memories(job.capacity, coarse), plan.memories)
    extra_cost = shape.microbatches * sum(task.cost or 0.0 for task in clones)
    record = {"pass": PASS_NAME, "schedule": job.schedule, "stages": shape.devices, "microbatches": shape.microbatches}
    plan = evolve(
        plan,
        graph=evolve(plan.graph, execution="dataflow"),
        ctrl_registers=ctrl,
        options=replace(job.options, capacity=limits),
        passes=(record,),
        summary=replace(plan.summary, ctrl_registers=len(ctrl), extra_cost=extra_cost),
    )
    floors: Counter[str] = Counter()
    for region in plan.regions:
        floors[region.memory] += region.lower_bound_bytes
    figures = figures_of(with_status(plan, is_ruled_out=not judge_bytes(floors, limits).fits), judge(plan))
    assert figures is not None
    return figures


def _with_stages_as_memories(capacity: Capacity, coarse: TrainingProgram) -> Capacity:
    """`stage:0` stands for each memory of that stage, whatever the input calls them."""
    if not isinstance(capacity, Mapping):
        return capacity
    stages = {coarse.registers[name].memory: f"stage:{users[0].chain_id}" for name, users in coarse.users.items()}
    by_stage = {memory: capacity[stage] for memory, stage in stages.items() if stage in capacity.keys() - stages}
    return by_stage | {name: size for name, size in capacity.items() if name in stages or name not in stages.values()}


def _plan_workspaces(inner_graph: Graph, options: Options, budget: Budget) -> Plan:
    """The unrolled plan keeps only their sizes, so its own check could not find a fault in them."""
    plan = place_graph(inner_graph, options, budget)
    require_safe(check_plan(plan).faults)
    return plan


def model_parts(graph: Graph, stages: int | None, chunks: int, split_at: Sequence[str] = ()) -> ModelParts:
    if any("microbatch" in (task.attrs or {}) and "pass" in (task.attrs or {}) for task in graph.tasks):
        raise InputError(
            "it is already a pipeline's plan, with a task for each micro-batch; give the program that it was made from"
        )
    graph = with_fillers_as_updaters(graph)
    own = assign_stages(graph) if stages is None and not split_at else Staging(with_roles(graph), ())
    require_backward(own.graph)
    devices = _devices_for(split_at, stages, chunks) if split_at else stages or stage_count(own.graph)
    if chunks > 1:
        own = _in_chunks(graph, devices, chunks, split_at, stage_count(own.graph))
    elif stages is not None or split_at:
        own = assign_stages(graph, stages, split_at)
    staged = with_transfers(own.graph)
    return ModelParts(evolve(staged, notes=tuple(dict.fromkeys(reading_notes(staged)))), devices, own.spans)


def _devices_for(split_at: Sequence[str], stages: int | None, chunks: int) -> int:
    pieces = len(split_at) + 1
    if chunks > 1 and pieces != (stages or pieces // chunks) * chunks:
        wanted = stages * chunks if stages else f"a multiple of {chunks}"
        raise InputError(f"--split-at makes {pieces} chunks, but with {chunks} on each stage there must be {wanted}")
    return pieces // chunks


def _in_chunks(graph: Graph, devices: int, chunks: int, split_at: Sequence[str], own: int) -> Staging:
    try:
        return assign_stages(graph, devices * chunks, split_at)
    except InputError as error:
        if split_at or str(error) == DATA_PARALLEL:
            raise
        placed = "the file is already placed on devices, so give the single-device program, with --stages"
        message = f"interleaving needs the model cut into {devices} x {chunks} chunks, {chunks} for each stage: "
        message += placed if is_placed(graph) else str(error)
        if own % chunks == 0 and own not in (chunks, devices * chunks):
            message += f". Or give --stages {own // chunks}, which makes each of the file's {own} stages one chunk"
        raise InputError(message) from error
