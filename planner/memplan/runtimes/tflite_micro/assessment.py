"""What a plan means for a build of TFLite Micro, in figures and in sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memplan.formats.tflite.model import PLAN_ENTRY, Model, stored_offsets
from memplan.model.graph import DEFAULT_MEMORY
from memplan.model.plans import Assessment, Plan
from memplan.runtimes.tflite_micro.builds import Build
from memplan.runtimes.tflite_micro.kernels import Kernels
from memplan.runtimes.tflite_micro.resolver import resolver_lines
from memplan.runtimes.tflite_micro.tail import kernel_sums_bytes
from memplan.util.errors import listed
from memplan.util.units import size_text

_OVERLAP_WARNING = (
    "Warning: without --target, --overlap is safe only with the reference kernels. With CMSIS-NN it corrupts results, "
    "and no error says so."
)
_VELA_ADVICE = "Only Arm Vela can change this layout. For a smaller one, compile the original model with it again."


def assess_head(plan: Plan, build: Build, head: int, file_head: int | None, placed_by: str) -> Plan:
    """`file_head` is that of the input as it stands."""
    needs, original = build.needs(head), None if file_head is None else build.original.needs(file_head)
    extra = needs.total - plan.summary.arena_bytes
    assessment = Assessment(
        target=build.target,
        total_bytes=needs.total,
        original_total_bytes=original.total if original else None,
        original_plan=_original_plan(build.original.model) if original else None,
        extra_bytes={DEFAULT_MEMORY: extra} if extra else {},
        placed_by=placed_by,
        cannot_run=build.why_it_cannot_run,
        not_counted=tuple(build.not_counted()),
    )
    if build.kernels is None:
        return replace(plan, runtime=assessment)
    settings = (_size_line(needs.total, kernel_sums_bytes(build.model, build.kernels)), *resolver_lines(build.model))
    assessment = replace(
        assessment,
        head_bytes=head,
        tail_bytes=needs.tail,
        original_head_bytes=file_head,
        original_tail_bytes=original.tail if original else None,
        warnings=tuple(_build_warnings(build.model, build.kernels)),
        settings=() if assessment.cannot_run else settings,
    )
    return replace(plan, runtime=assessment)


def _size_line(total: int, more_for_speed: int) -> str:
    """It must work in the Makefile's default build, which is the one for speed."""
    remark = f"  // {total} is enough with KERNELS_OPTIMIZED_FOR_SIZE" if more_for_speed else ""
    return f"constexpr int kTensorArenaSize = {total + more_for_speed};{remark}"


def _original_plan(model: Model) -> str:
    return "with the offsets that the file has now" if stored_offsets(model) else "with TFLite Micro's own planner"


def with_overruns(plan: Plan, operators: Sequence[str]) -> Plan:
    warning = (
        f"Warning: ESP-NN's kernel writes past its scratch in {listed(operators)}, and corrupts what lies there. "
        "Reshape the operand to two dimensions before the softmax."
    )
    return (
        replace(plan, runtime=replace(plan.runtime, warnings=(*plan.runtime.warnings, warning))) if operators else plan
    )


def with_reason(plan: Plan, build: Build, own_head: int | None, reason: str, is_reordered: bool) -> Plan:
    """For an assessed plan that will be written. `own_head` is that of the runtime's planner; None with Vela."""
    runtime = plan.runtime
    details = {
        "runtime_head_bytes": own_head,
        "head_bytes": plan.summary.arena_bytes if runtime.head_bytes is None else runtime.head_bytes,
        "writes_offsets": runtime.placed_by != "the runtime",
        "writes_order": is_reordered,
        "reason": reason,
        "scratch_operators": build.scratch_operators,
    }
    background = tuple(_describe(plan, build, own_head, reason, is_reordered))
    drops_entry = runtime.placed_by == "the runtime" and PLAN_ENTRY in build.model.metadata
    notes = (f"A model that memplan writes loses the {PLAN_ENTRY} entry that this one has.",) if drops_entry else ()
    advice = (_VELA_ADVICE,) if own_head is None else ()
    warnings = (_OVERLAP_WARNING,) if plan.options.overlap and build.kernels is None else runtime.warnings
    runtime = replace(runtime, notes=notes, background=background, advice=advice, warnings=warnings)
    return replace(plan, runtime=replace(runtime, planned_total_bytes=runtime.total_bytes, details={"tflite": details}))


def _build_warnings(model: Model, kernels: Kernels) -> Iterator[str]:
    if more := kernel_sums_bytes(model, kernels):
        yield (
            "Warning: these figures are for kernels built with KERNELS_OPTIMIZED_FOR_SIZE. With "
            f"KERNELS_OPTIMIZED_FOR_SPEED, which TFLite Micro's Makefile sets by default, add {size_text(more)}."
        )


def _describe(plan: Plan, build: Build, own_head: int | None, reason: str, is_reordered: bool) -> Iterator[str]:
    if own_head is not None:
        subject = "The tensors take" if build.kernels is None else "The arena takes"
        own, ours = size_text(build.original.needs(own_head).total), size_text(plan.runtime.total_bytes)
        yield f"{subject} {own} with TFLite Micro's own planner, and {ours} with memplan."
    if plan.runtime.placed_by != "the runtime":
        yield f"A written model gets {'a new order and offsets' if is_reordered else 'offsets'}, because {reason}."
    else:
        yield f"A written model gets no offsets, because {reason}. TFLite Micro will plan it itself."


def assess_unfollowable(plan: Plan, build: Build, obstacle: str, plain: tuple[Plan, Plan] | None) -> Plan:
    """For a plan that the file cannot hold. `plain` are our plan that it could hold, and the one that would win.

    With no target such a plan is for a runtime of the user's own, but that counts only if it saves a byte.
    """
    arena, notes = plan.summary.arena_bytes, (f"TFLite Micro cannot follow this plan: {obstacle}.",)
    if plain is None:
        runtime = assess_head(plan, build, arena, None, "memplan").runtime
        return replace(plan, runtime=replace(runtime, obstacle=obstacle, notes=notes, settings=()))
    ours, best = plain[0].summary.arena_bytes, plain[1].runtime
    if build.kernels is None and not ours <= arena < best.total_bytes:
        own = f"The figure holds only for a runtime of your own. TFLite Micro needs {size_text(best.total_bytes)}."
        runtime = Assessment(total_bytes=arena, obstacle=obstacle, cannot_run=best.cannot_run, notes=(*notes, own))
        return replace(plan, runtime=runtime)
    needs = f"The figure of {size_text(best.total_bytes)} is for the best plan that TFLite Micro can follow."
    extra = {DEFAULT_MEMORY: best.total_bytes - arena}
    runtime = replace(best, placed_by="memplan", obstacle=obstacle, extra_bytes=extra, notes=(*notes, needs))
    return replace(plan, runtime=replace(runtime, details={}, settings=()))
