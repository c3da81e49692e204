"""Whether a plan's offsets and order go into the file, or the runtime is left to plan.

Kernels ask for scratch at start-up, and the runtime fits it around our offsets, so a smaller plan can end in a
larger head. Offsets are written when they beat the simulated planner and one of two things holds:

- No operator can ask for scratch. The simulation is then exact.
- Our head is at most the original's peak live bytes, and at each operator that may ask, no live tensor ends above
  the bytes that are live there in the original. Its scratch then ends no higher than those bytes plus scratch,
  which the runtime's own plan needs too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from memplan.errors import OutputError, listed
from memplan.formats.source import Bindings
from memplan.formats.tflite import vela
from memplan.formats.tflite.decoding import COMPRESSED, DECODE
from memplan.formats.tflite.kernels import without_scratch
from memplan.formats.tflite.model import ALIGNMENT, Key, Model, Operation
from memplan.formats.tflite.order import in_order_of
from memplan.formats.tflite.reading import read_graph
from memplan.formats.tflite.runtime import Head, Layout, head_of
from memplan.formats.tflite.stored import layout_of
from memplan.model.graph import Graph, Register
from memplan.model.plans import Plan

_LARGEST_OFFSET = 2**31 - 1

Planner = Callable[..., Plan]  # `memplan.plan`, which is built on the formats and so has to be handed in
Ceilings = Mapping[Operation, int]  # for each operator that may ask for scratch: the bytes live there in the original


@dataclass(frozen=True, kw_only=True)
class Choice:
    model: Model  # with its operators in the order that is written
    offsets: Mapping[Key, int]  # empty if none are worth writing
    head: int  # of the file that is written, without scratch
    runtime_head: int | None  # with no offsets; None if the model cannot run so
    reason: str
    scratch_operators: tuple[str, ...]
    reordered: bool = False


def checked_choice(plan: Plan, model: Model, planner: Planner) -> Choice:
    ordered = in_order_of(plan.graph, model)
    if plan.graph.alignment % ALIGNMENT:
        raise OutputError(f"TFLite Micro aligns tensors to {ALIGNMENT} bytes, so --align must be a multiple of that")
    if vela.is_compiled(model) and (plan.options.keep_inputs or plan.graph.alignment != ALIGNMENT):
        raise OutputError("--keep-inputs and --align cannot apply: Arm Vela compiled its offsets into this model")
    choice = _choose(plan, model, ordered, planner)
    if choice.head > _LARGEST_OFFSET:
        raise OutputError(f"a head of {choice.head:,} B is more than the runtime's 32-bit offsets can span")
    return choice


def _choose(plan: Plan, model: Model, ordered: Model, planner: Planner) -> Choice:
    original, head = head_of(model, {}), head_of(ordered, {})
    asking = [operation for operation in original.steps if _may_ask_for_scratch(model, operation)]
    ceilings = {op: int(original.size[original.live_at(original.steps[op][0])].sum()) for op in asking}
    own, offsets = original.lay_out({}).head, _offsets(plan, head)
    ours = head.lay_out(offsets)
    names = tuple(dict.fromkeys(operation.op for operation in asking))
    unplanned = Choice(model=model, offsets={}, head=own, runtime_head=own, reason="", scratch_operators=names)
    planned = replace(unplanned, model=ordered, offsets=offsets, head=ours.head, reordered=ordered is not model)
    if vela.is_compiled(model):
        kept = layout_of(model)
        return replace(planned, offsets=kept.offsets, head=kept.head, runtime_head=None, reason="they are Vela's")
    if plan.options.keep_inputs or plan.graph.alignment > ALIGNMENT:
        asked = "keep the inputs" if plan.options.keep_inputs else f"align to {plan.graph.alignment}"
        return replace(planned, reason=f"the runtime's planner would not {asked}, though its head may be smaller")
    if ours.head >= own:
        return replace(unplanned, reason="the runtime's own planner does as well")
    if spoilers := list(_spoilers(original, head, ours, ceilings)):
        offsets = _offsets(_again(plan, _with_room(plan, ceilings), planner, plan.options.overlap), head)
        ours = head.lay_out(offsets)
        if ours.head >= own or any(_spoilers(original, head, ours, ceilings)):
            if planned.reordered or plan.options.overlap:
                return _more_modestly(plan, model, planned.reordered, planner)
            culprits = listed(operation.id for operation in spoilers)
            return replace(unplanned, reason=f"scratch for {culprits} could make our head larger than the runtime's")
    saved = f"they save {own - ours.head:,} B before scratch" if asking else f"they save {own - ours.head:,} B"
    moved = ", and were laid out again to leave room for it" if spoilers else ""
    return replace(planned, offsets=offsets, head=ours.head, reason=saved + moved)


def _more_modestly(plan: Plan, model: Model, reordered: bool, planner: Planner) -> Choice:
    """A pass must not cost the file the offsets that it would have had without it."""
    graph = read_graph(model, Bindings())
    choice = _choose(_again(plan, graph, planner, plan.options.overlap and reordered), model, model, planner)
    dropped = "the new order" if reordered else "overlap"
    return replace(choice, reason=f"{choice.reason}; {dropped} left no room for scratch") if choice.offsets else choice


def _may_ask_for_scratch(model: Model, operation: Operation) -> bool:
    """Packed or compressed weights are unpacked into scratch, whatever the operator."""
    tensors = [model.tensors[key] for key in operation.reads]
    packed = any(tensor.type == "int4" or tensor.bytes is None for tensor in tensors)
    compressed = COMPRESSED in model.metadata and any(tensor.constant_bytes for tensor in tensors)
    return packed or compressed or operation.op not in without_scratch() | {DECODE}


def _offsets(plan: Plan, head: Head) -> dict[Key, int]:
    return {key: plan.placements[key.id].offset for key in head.keys if key.id in plan.placements}


def _spoilers(original: Head, head: Head, layout: Layout, ceilings: Ceilings) -> Iterator[Operation]:
    if ceilings and layout.head > original.peak_live():
        yield from ceilings
        return
    ends = head.size + list(layout.offsets.values())
    steps: dict[int, list[int]] = defaultdict(list)  # by where an operator's table lies, which no order changes
    for operation, calls in head.steps.items():
        steps[operation.table.position] += calls
    for operation, ceiling in ceilings.items():
        step, *later_calls = steps[operation.table.position]
        # The runtime holds the scratch of an operator from its first call to its last, or across its subgraphs.
        if later_calls or operation.calls or ends[head.live_at(step)].max(initial=0) > ceiling:
            yield operation


def _with_room(plan: Plan, ceilings: Ceilings) -> Graph:
    """The plan's graph, with everything above the ceiling of each asking operator held free."""
    top, rooms = plan.summary.arena_bytes, {}
    for operation, ceiling in ceilings.items():
        if ceiling < top and not operation.calls:
            rooms[operation.id] = Register(id=f"room for {operation.id}", bytes=top - ceiling, pinned_offset=ceiling)
    tasks = tuple(replace(t, writes=(*t.writes, rooms[t.id].id)) if t.id in rooms else t for t in plan.graph.tasks)
    return replace(plan.graph, tasks=tasks, registers=(*plan.graph.registers, *rooms.values()), execution="sequential")


def _again(plan: Plan, graph: Graph, planner: Planner, overlap: bool) -> Plan:
    """No clock reaches this far, so an effort that was meant to be ended by a time limit is not passed on."""
    effort = 0 if plan.summary.cut_short else min(plan.options.effort, 1)
    return planner(graph, mode="offsets", effort=effort, inplace=plan.options.inplace, overlap=overlap)
