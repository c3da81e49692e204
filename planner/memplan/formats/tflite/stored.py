"""The layout that the runtime will give a file: its offsets, and the runtime's own choice for the rest."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from memplan.formats.tflite import decoding, support, vela
from memplan.formats.tflite.graph import build_graph
from memplan.formats.tflite.head import HeadLayout, head_of
from memplan.formats.tflite.model import ALIGNMENT, Model, recorded_target, stored_offsets
from memplan.model.faults import Fault
from memplan.model.graph import DEFAULT_MEMORY, Graph, Origin
from memplan.model.plans import Assessment, Memory, Placement, Plan, Summary
from memplan.model.source import Bindings, StoredPlan
from memplan.model.wording import Names
from memplan.util.errors import listed, quoted
from memplan.util.units import round_up
from memplan.verifier import check_plan


def layout_of(model: Model) -> HeadLayout:
    fixed = stored_offsets(model)
    return head_of(model, fixed).lay_out(fixed)


def read_stored(model: Model, origin: Origin | None = None) -> StoredPlan:
    stored = _stored_layout(model, origin)
    faults, assumptions = [*stored.faults, *decoding.overwritten_results(model)], stored.assumptions
    if defects := support.defects(model):
        faults.insert(0, Fault("model", support.cannot_run_message(defects)))
    if missing := support.missing_kernels(model):
        assumptions += (
            f"your firmware registers kernels of its own, since without them {support.cannot_run_message(missing)}",
        )
    if target := recorded_target(model):
        assumptions += (target_assumption(target),)
    return replace(stored, faults=tuple(faults), assumptions=assumptions)


def target_assumption(target: str) -> str:
    return (
        f"the model runs on the target {quoted(target)}, which it was planned for; "
        "--target verifies it for that target or another"
    )


def plan_of_layout(
    model: Model,
    layout: HeadLayout,
    origin: Origin | None,
    adjust: Callable[[Graph], Graph] = lambda graph: graph,
    scratch: Mapping[str, int] | None = None,
) -> Plan:
    """`adjust` gives the graph a target's rules and scratch registers, whose offsets are in `scratch`."""
    graph = adjust(replace(build_graph(model, Bindings(), layout.offsets), origin=origin))
    if any(offset % ALIGNMENT for offset in layout.offsets.values()):
        graph = replace(graph, alignment=1)  # the runtime asks only that elements be aligned
    offsets = {key.id: offset for key, offset in layout.offsets.items()}
    return _plan_of_offsets(graph, {**offsets, **(scratch or {})}, layout.head)


def _stored_layout(model: Model, origin: Origin | None) -> StoredPlan:
    plan = plan_of_layout(model, layout := layout_of(model), origin)
    if vela.is_compiled(model):
        return _vela_stored(model, plan.graph, layout)
    if stored_offsets(model):
        return StoredPlan("the file", plan)
    assumed = (
        "you meant to verify TFLite Micro's own plan, since the file holds no offsets; "
        "the kernels' scratch is counted only with --target"
    )
    return StoredPlan("the runtime", plan, assumptions=(assumed,))


def _vela_stored(model: Model, graph: Graph, layout: HeadLayout) -> StoredPlan:
    scratch, offsets = vela.scratch_ids(model), {key.id: offset for key, offset in layout.offsets.items()}
    others = tuple(replace(r, external=True) if r.id in scratch else r for r in graph.registers)
    found = check_plan(_plan_of_offsets(replace(graph, registers=others), offsets, layout.head)).faults
    deliberate = [fault for fault in found if vela.is_deliberate(fault, graph)]
    overlapping = sorted(scratch.intersection(offsets).union(*(fault.registers for fault in deliberate)))
    shown = listed(map(Names(graph).register, overlapping), 4)
    assumed = (
        f"the offsets are still the compiler's own: Arm Vela overlaps {shown} on purpose, which memplan cannot verify"
    )
    block = vela.as_one_block(graph, layout.offsets, layout.head)
    plan = _plan_of_offsets(block, {**offsets, vela.ARENA: 0}, layout.head)
    faults = tuple(fault for fault in found if fault not in deliberate)
    return StoredPlan("Vela", plan, faults, (assumed,) if overlapping else ())


def _plan_of_offsets(graph: Graph, offsets: Mapping[str, int], head: int) -> Plan:
    placed = [register for register in graph.registers if not register.external]
    placements = {}
    for register in placed:
        offset = offsets.get(register.id, 0)  # an empty tensor has none
        overwritten = (name for name in register.may_overwrite if offsets.get(name) == offset)
        placements[register.id] = Placement(offset, 0, next(overwritten, None))
    size = round_up(head, graph.alignment)
    runtime = Assessment(total_bytes=size, placed_by="the file")
    summary = Summary(
        arena_bytes=size,
        shared_bytes=size - sum(round_up(r.bytes, graph.alignment) for r in placed if r.persistable),
        lower_bound_bytes=0,
        unshared_bytes=sum(round_up(r.bytes, graph.alignment) for r in placed if r.view_of is None),
        external_bytes=sum(register.bytes for register in graph.registers if register.external),
    )
    memories = {DEFAULT_MEMORY: Memory(size, ALIGNMENT)}
    return Plan(graph=graph, placements=placements, memories=memories, summary=summary, runtime=runtime)
