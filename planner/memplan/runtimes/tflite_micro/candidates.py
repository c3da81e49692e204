"""The plans that TFLite Micro could run for a model: ours, its own planner's, and the one that the file holds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from memplan.formats.tflite import support, vela
from memplan.formats.tflite.head import HeadLayout, HeadTensors
from memplan.formats.tflite.model import ALIGNMENT, Model, stored_offsets
from memplan.formats.tflite.order import follow_plan, offsets_of
from memplan.formats.tflite.reading import read_graph
from memplan.formats.tflite.stored import plan_of_layout, read_stored
from memplan.lifetimes.overlap import covered_operands
from memplan.lifetimes.storages import map_storages
from memplan.model.graph import DEFAULT_MEMORY, Graph, Origin
from memplan.model.plans import Memory, Placement, Plan, Region
from memplan.model.registry import LAYOUT, ORDER, all_passes
from memplan.model.source import Bindings
from memplan.runtimes import PlaceAgain
from memplan.runtimes.tflite_micro.assessment import assess_head, assess_unfollowable, with_overruns, with_reason
from memplan.runtimes.tflite_micro.builds import Build
from memplan.runtimes.tflite_micro.scratch_room import ScratchRoom, join_scratch, with_inputs_on_top
from memplan.runtimes.verdict import judge
from memplan.util.errors import InputError, OutputError, listed
from memplan.util.units import round_up
from memplan.verifier import check_plan, check_stored

_NO_BETTER = "the runtime's own planner does as well"


def assess_file(plan: Plan, build: Build) -> Plan:
    """`plan` is the file's layout without scratch."""
    model, fixed = build.model, stored_offsets(build.model)
    layout = (head := build.head_of(model, fixed)).lay_out(fixed)
    if build.kernels and not vela.is_compiled(model):
        plan = replace(
            _plan_of_layout(build, layout, plan.graph.origin), options=replace(plan.options, target=build.target)
        )
    assessed = assess_head(plan, build, layout.head, layout.head, "the file" if fixed else "the runtime")
    return with_overruns(assessed, build.overruns(head, layout))


def find_candidates(plan: Plan, build: Build, place_again: PlaceAgain) -> list[Plan]:
    if defects := support.defects(build.model):
        runtime = assess_head(plan, build, plan.summary.arena_bytes, None, "memplan").runtime
        return [replace(plan, runtime=replace(runtime, obstacle=support.cannot_run_message(defects)))]
    try:
        return _Candidates(build, place_again).of(plan)
    except (InputError, OutputError) as error:
        return [assess_unfollowable(plan, build, str(error), _plain_plans(plan, build, place_again))]


def _plain_plans(plan: Plan, build: Build, place_again: PlaceAgain) -> tuple[Plan, Plan] | None:
    """Our plan with only what the file can hold, and the candidate that would then win."""
    passes = {name for name in plan.options.passes if all_passes()[name].changes in (ORDER, LAYOUT)}
    with suppress(InputError, OutputError):
        plain = place_again(_fresh_graph(build, plan), passes)
        return plain, min(_Candidates(build, place_again).of(plain), key=lambda one: one.runtime.total_bytes)
    return None


def _fresh_graph(build: Build, plan: Plan) -> Graph:
    return build.adjust(replace(read_graph(build.model, Bindings()), origin=plan.graph.origin))


def _plan_of_layout(build: Build, layout: HeadLayout, origin: Origin | None) -> Plan:
    return plan_of_layout(build.model, layout, origin, build.adjust, build.scratch_offsets(layout))


class _Candidates:
    def __init__(self, build: Build, place_again: PlaceAgain) -> None:
        self.build, self.model, self.place_again = build, build.model, place_again
        self.room = ScratchRoom(build.head_of(self.model, {}), build.unknown_scratch)
        self.own, self.file_head = build.own_layout, build.original.file_head

    def of(self, plan: Plan) -> list[Plan]:
        """Raises OutputError if the file cannot hold the plan."""
        ordered = follow_plan(plan, self.model)
        if vela.is_compiled(self.model):
            return [with_reason(assess_file(plan, self.build), self.build, None, "Arm Vela has chosen them", False)]
        own, reason = _in_place_of(plan, _plan_of_layout(self.build, self.own, plan.graph.origin)), None
        if demand := _demand(plan):
            reason = f"the runtime's planner would not {demand}, though it may need less"
        elif check_plan(own).faults:
            reason = "the runtime's own plan could not be shown to be safe"
        if reason:
            return [self._assess(self._as_demanded(plan, ordered), "memplan", reason)]
        better, reason = self._leave_room(plan, ordered)
        found = [self._assess(own, "the runtime", _NO_BETTER if better else reason)]
        found += [self._assess(better, "memplan", reason)] if better else []
        return [*found, *self._kept_if_better(plan, found)] if plan.options.inplace else found

    def _as_demanded(self, plan: Plan, ordered: Model) -> Plan:
        if not (plan.options.keep_inputs and self.build.requests):
            return self._as_run(plan, plan, self.build.head_of(ordered, {}))[0]
        rules = {name for name in plan.options.passes if all_passes()[name].changes == LAYOUT}
        placed = plan if (joined := join_scratch(plan.graph)) is plan.graph else self.place_again(joined, rules)
        return self._as_run(plan, with_inputs_on_top(placed), self.build.head_of(ordered, {}))[0]

    def _as_run(self, plan: Plan, placed: Plan, head: HeadTensors) -> tuple[Plan, HeadLayout]:
        """`plan` with the tensors where `placed` has them, and scratch where the runtime then puts it."""
        layout = head.lay_out(offsets_of(placed, head))
        scratch = {name: Placement(offset, 0) for name, offset in self.build.scratch_offsets(layout).items()}
        if plan.options.mode == "blocks" or plan.graph.alignment > ALIGNMENT or plan.graph.execution != "sequential":
            scratch = {}  # the runtime knows none of these rules, so its choice may break them; ours shows the room
        return _with_head(plan, {**placed.placements, **scratch}, layout.head), layout

    def _leave_room(self, plan: Plan, ordered: Model) -> tuple[Plan | None, str]:
        """Our plan, or another of ours, that beats the runtime's even once scratch is added; and why, or why not."""
        head = self.build.head_of(ordered, {})
        rules = {name for name in plan.options.passes if all_passes()[name].changes == LAYOUT}
        chosen, layout = self._as_run(plan, plan, head)
        if layout.head > plan.summary.arena_bytes and (joined := join_scratch(plan.graph)) is not plan.graph:
            # The runtime takes the lowest gap for each request, and may so spoil the gap that we left for the next.
            again = self._as_run(plan, self.place_again(joined, rules), head)
            chosen, layout = again if again[1].head < layout.head else (chosen, layout)
        if layout.head >= self.own.head:
            return None, _NO_BETTER
        if crowded := list(self.room.operators_without_room(head, layout)):
            chosen, layout = self._as_run(plan, self.place_again(self.room.reserve(plan), rules), head)
            if layout.head >= self.own.head or any(self.room.operators_without_room(head, layout)):
                if ordered is not self.model or plan.options.overlap:
                    return self._without_a_pass(plan, rules, is_reordered=ordered is not self.model)
                culprits = listed(operation.id for operation in crowded)
                return None, f"the scratch of {culprits} is not known, and could make them need more than no offsets"
        if overruns := self.build.overruns(head, layout):
            return None, f"with them, {listed(overruns)} would write past its scratch"
        saved = f"they save {self.own.head - layout.head:,} B{' before scratch' if self.room.ceilings else ''}"
        return chosen, saved + (", and were laid out again to leave room for it" if crowded else "")

    def _without_a_pass(self, plan: Plan, rules: set[str], is_reordered: bool) -> tuple[Plan | None, str]:
        """A pass must not cost the file the offsets that it would have had without it."""
        plainer = self.place_again(_fresh_graph(self.build, plan), rules if is_reordered else rules - {"overlap"})
        better, reason = self._leave_room(plainer, self.model)
        dropped = "the new order" if is_reordered else "overlap"
        return better, f"{reason}; {dropped} left no room for scratch" if better else reason

    def _kept_if_better(self, plan: Plan, others: Sequence[Plan]) -> Iterator[Plan]:
        """The file's own offsets: if only they fit, or on a target if they need less under the same options."""
        if self.file_head is None or not stored_offsets(self.model):
            return
        is_needed = not any(judge(one).fits for one in others)
        is_smaller = self.build.needs(self.file_head).total < min(one.runtime.total_bytes for one in others)
        if not (is_needed or (self.build.kernels and is_smaller)):
            return
        stored = read_stored(self.model, plan.graph.origin)
        stored = replace(stored, plan=assess_file(stored.plan, self.build))
        if is_needed and judge(stored.plan, plan.options.capacity).fits:
            reason = "they are the file's own, which fit where a new plan would not"
        elif self.build.kernels and (
            plan.options.overlap or not covered_operands(stored.plan, map_storages(stored.plan.graph))
        ):
            reason = "they are the file's own, which need less than a new plan would"
        else:
            return
        if not check_stored(stored).faults:
            yield self._assess(_in_place_of(plan, stored.plan), "the file", reason)

    def _assess(self, plan: Plan, placed_by: str, reason: str) -> Plan:
        ordered = follow_plan(plan, self.model) if placed_by == "memplan" else self.model
        head, overruns = plan.summary.arena_bytes, []
        if self.build.kernels:
            tensors = self.build.head_of(ordered, {})
            layout = tensors.lay_out(offsets_of(plan, tensors))
            head, overruns = layout.head if placed_by == "memplan" else head, self.build.overruns(tensors, layout)
        assessed = with_overruns(
            assess_head(plan, self.build.in_order(ordered), head, self.file_head, placed_by), overruns
        )
        return with_reason(
            assessed, self.build, self.build.original.own_layout.head, reason, is_reordered=ordered is not self.model
        )


def _demand(plan: Plan) -> str | None:
    """What the user has asked for that only our offsets can give."""
    demands = {
        "keep the inputs": plan.options.keep_inputs,
        f"align to {plan.graph.alignment}": plan.graph.alignment > ALIGNMENT,
        "share whole blocks": plan.options.mode == "blocks",
        f"allow for {plan.graph.execution} execution": plan.graph.execution != "sequential",
    }
    return next((demand for demand, is_made in demands.items() if is_made), None)


def _with_head(plan: Plan, placements: Mapping[str, Placement], head: int) -> Plan:
    """Tensors that no task uses can make the head larger than the registers reach."""
    placements = {name: placements.get(name, old) for name, old in plan.placements.items()}
    sizes = {register.id: round_up(register.bytes, plan.graph.alignment) for register in plan.graph.registers}
    head = max(head, *(spot.offset + sizes[name] for name, spot in placements.items()), 0)
    if placements == plan.placements and head == plan.summary.arena_bytes:
        return plan
    floor, summary = plan.summary.lower_bound_bytes, plan.summary
    shared, unshared = summary.shared_bytes + head - summary.arena_bytes, max(summary.unshared_bytes, head)
    return replace(
        plan,
        placements=placements,
        memories={DEFAULT_MEMORY: Memory(head, plan.graph.alignment)},
        summary=replace(summary, arena_bytes=head, shared_bytes=shared, unshared_bytes=unshared, optimal=head == floor),
        regions=tuple(region._replace(bytes=shared) if region.chains else region for region in plan.regions),
    )


def _in_place_of(plan: Plan, other: Plan) -> Plan:
    """A placement that is not ours, with what we know of the model. No pass had a part in it."""
    arena, floor = other.summary.arena_bytes, plan.summary.lower_bound_bytes
    floor = floor if floor <= arena else 0  # ours does not hold for a plan that was made under other rules
    unshared = max(plan.summary.unshared_bytes, arena)
    return replace(
        other,
        graph=replace(other.graph, notes=plan.graph.notes),
        summary=replace(other.summary, lower_bound_bytes=floor, optimal=arena == floor, unshared_bytes=unshared),
        options=plan.options.with_passes(()),
        made_by=plan.made_by,
        regions=(Region(DEFAULT_MEMORY, (0,), len(other.placements), unshared, arena, floor),),
    )
