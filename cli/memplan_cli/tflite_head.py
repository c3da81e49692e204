"""What a plan of a TFLite model means for TFLite Micro's head."""

from collections.abc import Iterator
from dataclasses import replace

from memplan import InputError, OutputError, Plan, plan
from memplan.errors import listed
from memplan.formats import tflite
from memplan.formats.tflite import support
from memplan.formats.tflite.choice import Choice, checked_choice
from memplan.formats.tflite.model import PLAN_ENTRY, parse_model
from memplan.model.table import TablePlan
from memplan_viz.terminal import size_text


def cannot_run(result: Plan | TablePlan) -> bool:
    """Whether this is the plan of a model that TFLite Micro cannot run. The graph's notes say why."""
    return isinstance(result, Plan) and any(note.startswith(support.CANNOT_RUN) for note in result.graph.notes)


def head_choice(result: Plan | TablePlan) -> Choice | None:
    origin = result.graph.origin if isinstance(result, Plan) else None
    if origin is None or not isinstance(result, Plan) or not tflite.recognises(origin.data):
        return None
    try:
        model = parse_model(origin.data)
        return None if support.defects(model) else checked_choice(result, model, plan)
    except (InputError, OutputError):
        return None  # the runtime could not follow this plan; -o says why


def head_entry(choice: Choice) -> dict[str, object]:
    return {
        "runtime_head_bytes": choice.runtime_head,
        "head_bytes": choice.head,
        "writes_offsets": bool(choice.offsets),
        "writes_order": choice.reordered,
        "reason": choice.reason,
        "scratch_operators": choice.scratch_operators,
    }


def head_lines(choice: Choice) -> Iterator[str]:
    if choice.runtime_head is not None:
        own, ours = size_text(choice.runtime_head), size_text(choice.head)
        yield f"TFLite Micro's head: {own} by the runtime's own planner, {ours} in a .tflite from memplan."
    if choice.offsets:
        yield f"The .tflite gets {'a new order and offsets' if choice.reordered else 'offsets'}: {choice.reason}."
    else:
        yield f"The .tflite gets no offsets, so TFLite Micro will plan it itself: {choice.reason}."
        if PLAN_ENTRY in choice.model.metadata:
            yield f"The {PLAN_ENTRY} entry that the model came with is left out."
    if choice.scratch_operators:
        yield f"The tail, and any scratch for {listed(choice.scratch_operators)}, come on top of the head."
    else:
        yield "The tail comes on top of the head, as does any scratch for optimised kernels."


def judged_by_head(result: Plan) -> Plan:
    """A plan that the runtime cannot be given does not make the model fit."""
    choice = head_choice(result) if result.options.capacity and result.summary.status == "fits" else None
    if choice is None or choice.head <= min(result.options.capacity.values()):
        return result
    return replace(result, summary=replace(result.summary, status="unknown"))
