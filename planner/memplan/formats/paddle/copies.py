"""The operators that only copy runs of bytes."""

from memplan.formats.paddle.calls import RULE_FAILURES, PaddleCall, Pending
from memplan.formats.paddle.extents import is_bounded
from memplan.formats.paddle.program import Op, flatten_values
from memplan.formats.paddle.sizing import PaddleSizer


def mark_copies(sizer: PaddleSizer, op: Op) -> None:
    """For the task that was added last."""
    if op.name not in ("concat", "split", "split_with_num", "slice") or not (op.understood and op.operands):
        return
    builder = sizer.builder
    sources, parameters, results = (
        [value.id for value in flatten_values(slots)] for slots in (op.operands[:1], op.operands[1:], op.results)
    )
    if not (sources and results and tuple(results) == builder.tasks[-1].writes and set(sources).isdisjoint(parameters)):
        return
    if any(is_bounded(sizer.shapes.get(name) or ()) for name in (*sources, *results)):
        return
    if op.name == "concat":
        builder.mark_concatenation(sources, results[0])
    elif op.name != "slice":
        builder.mark_split(sources[0], results)
    elif found := _axes_and_starts(PaddleCall(op, sizer.shapes, sizer.numbers, sizer.pending)):
        builder.mark_slice_of_axes(sources[0], results[0], *found)


def _axes_and_starts(call: PaddleCall) -> tuple[list[int], list[int]] | None:
    try:
        axes, starts = [int(axis) for axis in call.attr("axes")], call.ints(1, "starts")
    except (Pending, *RULE_FAILURES):
        return None
    return None if is_bounded(starts) or call.attr("decrease_axis") else (axes, starts)
