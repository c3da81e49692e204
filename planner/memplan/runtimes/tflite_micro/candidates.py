"""The plans that TFLite Micro could run for a model: ours, its own planner's, and the one that the file holds."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from memplan.formats import original_of
from memplan.formats.tflite import support, vela
from memplan.formats.tflite.head import head_of
from memplan.formats.tflite.model import ALIGNMENT, PLAN_ENTRY, Model, parse_model, stored_offsets
from memplan.formats.tflite.order import follow_plan, offsets_of
from memplan.formats.tflite.reading import read_graph
from memplan.formats.tflite.stored import layout_of, plan_of_layout, read_stored
from memplan.model.graph import DEFAULT_MEMORY
from memplan.model.plans import Assessment, Memory, Plan, Region
from memplan.model.registry import LAYOUT, ORDER, all_passes
from memplan.model.source import Bindings
from memplan.runtimes import PlaceAgain
from memplan.runtimes.tflite_micro.scratch_room import ScratchRoom
from memplan.runtimes.verdict import judge
from memplan.util.errors import InputError, OutputError, listed
from memplan.util.units import size_text
from memplan.verifier import check_plan, check_stored


def assess_stored(plan: Plan) -> Plan:
    head, placed_by = (
        plan.summary.arena_bytes,
        "the file" if stored_offsets(parse_model(original_of(plan).data)) else "the runtime",
    )
    return replace(plan, runtime=Assessment(total_bytes=head, original_total_bytes=head, placed_by=placed_by))


def find_candidates(plan: Plan, place_again: PlaceAgain) -> list[Plan]:
    model = parse_model(original_of(plan).data)
    if defects := support.defects(model):
        obstacle = support.cannot_run_message(defects)
        return [
            replace(plan, runtime=Assessment(total_bytes=plan.summary.arena_bytes, obstacle=obstacle, can_run=False))
        ]
    try:
        return _Candidates(model, place_again).of(plan)
    except (InputError, OutputError) as error:
        return [_assess_unfollowable(plan, model, str(error), place_again)]


def _assess_unfollowable(plan: Plan, model: Model, obstacle: str, place_again: PlaceAgain) -> Plan:
    """A plan that the file cannot hold is for a runtime of the user's own. That counts only if it saves a byte."""
    arena, note = plan.summary.arena_bytes, f"TFLite Micro cannot follow this plan: {obstacle}."
    assessment = Assessment(total_bytes=arena, obstacle=obstacle, notes=(note,))
    passes = {name for name in plan.options.passes if all_passes()[name].changes in (ORDER, LAYOUT)}
    try:
        plain = place_again(replace(read_graph(model, Bindings()), origin=plan.graph.origin), passes)
        best = min(_Candidates(model, place_again).of(plain), key=lambda one: one.summary.arena_bytes)
    except (InputError, OutputError):
        return replace(plan, runtime=assessment)
    head = best.summary.arena_bytes
    is_own = not plain.summary.arena_bytes <= arena < head
    consequence = (
        f"Its figures hold only for a runtime of your own. TFLite Micro needs a head of {size_text(head)}."
        if is_own
        else f"Nor does the plan save a byte over one that it could follow, so it needs a head of {size_text(head)}."
    )
    assessment = replace(assessment, notes=(note, consequence), can_run=best.runtime.can_run)
    if not is_own:
        assessment = replace(assessment, total_bytes=head, extra_bytes={DEFAULT_MEMORY: head - arena})
    return replace(plan, runtime=assessment)


class _Candidates:
    def __init__(self, model: Model, place_again: PlaceAgain) -> None:
        self.model, self.place_again, self.scratch = model, place_again, ScratchRoom(model)
        self.own = self.scratch.original.lay_out({})
        self.file_head = None
        with suppress(InputError):  # a damaged offline plan is no obstacle to a new one
            self.file_head = layout_of(model).head

    def of(self, plan: Plan) -> list[Plan]:
        """Raises OutputError if the file cannot hold the plan."""
        ordered = follow_plan(plan, self.model)
        if vela.is_compiled(self.model):
            return [self._assess(plan, "the file", "they are Vela's")]
        head = head_of(ordered, {})
        ours = _with_head(plan, plan, head.lay_out(offsets_of(plan, head)).head)
        if demand := _demand(plan):
            reason = f"the runtime's planner would not {demand}, though its head may be smaller"
            return [self._assess(ours, "memplan", reason)]
        own = _in_place_of(plan, plan_of_layout(self.model, self.own, plan.graph.origin))
        if check_plan(own).faults:
            return [self._assess(ours, "memplan", "the runtime's own plan could not be shown to be safe")]
        better, reason = self._leave_room(plan, ordered)
        found = [self._assess(own, "the runtime", "the runtime's own planner does as well" if better else reason)]
        found += [self._assess(better, "memplan", reason)] if better else []
        if not any(judge(one, plan.options.capacity).fits for one in found) and plan.options.inplace:
            found += self._kept_if_it_fits(plan)
        return found

    def _leave_room(self, plan: Plan, ordered: Model) -> tuple[Plan | None, str]:
        """Our plan, or another of ours, that beats the runtime's even once scratch is added; and why, or why not."""
        head, chosen = head_of(ordered, {}), plan
        layout = head.lay_out(offsets_of(plan, head))
        if layout.head >= self.own.head:
            return None, "the runtime's own planner does as well"
        if crowded := list(self.scratch.operators_without_room(head, layout)):
            rules = {name for name in plan.options.passes if all_passes()[name].changes == LAYOUT}
            chosen = self.place_again(self.scratch.reserve(plan), rules)
            layout = head.lay_out(offsets_of(chosen, head))
            if layout.head >= self.own.head or any(self.scratch.operators_without_room(head, layout)):
                if ordered is not self.model or plan.options.overlap:
                    return self._without_a_pass(plan, rules, is_reordered=ordered is not self.model)
                culprits = listed(operation.id for operation in crowded)
                return None, f"scratch for {culprits} could make our head larger than the runtime's"
        saved = f"they save {self.own.head - layout.head:,} B{' before scratch' if self.scratch.ceilings else ''}"
        moved = ", and were laid out again to leave room for it" if crowded else ""
        return _with_head(plan, chosen, layout.head), saved + moved

    def _without_a_pass(self, plan: Plan, rules: set[str], is_reordered: bool) -> tuple[Plan | None, str]:
        """A pass must not cost the file the offsets that it would have had without it."""
        graph = replace(read_graph(self.model, Bindings()), origin=plan.graph.origin)
        better, reason = self._leave_room(
            self.place_again(graph, rules if is_reordered else rules - {"overlap"}), self.model
        )
        dropped = "the new order" if is_reordered else "overlap"
        return better, f"{reason}; {dropped} left no room for scratch" if better else reason

    def _kept_if_it_fits(self, plan: Plan) -> Iterator[Plan]:
        if self.file_head is not None and stored_offsets(self.model):
            stored = read_stored(self.model, plan.graph.origin)
            if judge(stored.plan, plan.options.capacity).fits and not check_stored(stored).faults:
                reason = "they are the file's own, which fit where a new plan would not"
                yield self._assess(_in_place_of(plan, stored.plan), "the file", reason)

    def _assess(self, plan: Plan, placed_by: str, reason: str) -> Plan:
        head, has_offsets = plan.summary.arena_bytes, placed_by != "the runtime"
        own = None if vela.is_compiled(self.model) else self.own.head
        operators = tuple(dict.fromkeys(operation.op for operation in self.scratch.ceilings))
        is_reordered = placed_by == "memplan" and follow_plan(plan, self.model) is not self.model
        notes = []
        if own is not None:
            heads = f"{size_text(own)} by the runtime's own planner, {size_text(head)} in a .tflite from memplan"
            notes.append(f"TFLite Micro's head: {heads}.")
        if has_offsets:
            notes.append(f"The .tflite gets {'a new order and offsets' if is_reordered else 'offsets'}: {reason}.")
        else:
            notes.append(f"The .tflite gets no offsets, so TFLite Micro will plan it itself: {reason}.")
            if PLAN_ENTRY in self.model.metadata:
                notes.append(f"The {PLAN_ENTRY} entry that the model came with is left out.")
        left_out = (
            f"The tail, and any scratch for {listed(operators)}, come on top of the head."
            if operators
            else "The tail comes on top of the head, as does any scratch for optimised kernels."
        )
        details = {
            "runtime_head_bytes": own,
            "head_bytes": head,
            "writes_offsets": has_offsets,
            "writes_order": is_reordered,
            "reason": reason,
            "scratch_operators": operators,
        }
        assessment = Assessment(
            total_bytes=head,
            original_total_bytes=self.file_head,
            planned_total_bytes=head,
            placed_by=placed_by,
            can_run=not support.missing_kernels(self.model),
            notes=tuple(notes),
            not_counted=(left_out,),
            details={"tflite": details},
        )
        return replace(plan, runtime=assessment)


def _demand(plan: Plan) -> str | None:
    """What the user has asked for that only our offsets can give."""
    demands = {
        "keep the inputs": plan.options.keep_inputs,
        f"align to {plan.graph.alignment}": plan.graph.alignment > ALIGNMENT,
        "share whole blocks": plan.options.mode == "blocks",
        f"allow for {plan.graph.execution} execution": plan.graph.execution != "sequential",
    }
    return next((demand for demand, is_made in demands.items() if is_made), None)


def _with_head(plan: Plan, placed: Plan, head: int) -> Plan:
    """`plan` with the offsets of `placed`. Tensors that no task uses can make the head larger than they reach."""
    if placed is plan and head <= plan.summary.arena_bytes:
        return plan
    floor, summary = plan.summary.lower_bound_bytes, plan.summary
    shared, unshared = summary.shared_bytes + head - summary.arena_bytes, max(summary.unshared_bytes, head)
    return replace(
        plan,
        placements={name: placed.placements[name] for name in plan.placements},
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
