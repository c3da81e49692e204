"""What a summary tells its reader to do next. It promises no figure that was not computed."""

from collections.abc import Iterator, Sequence

from memplan.formats import Format
from memplan.formats.registry import all_formats
from memplan.model.graph import Origin
from memplan.model.plans import LadderStep, Plan, Verdict
from memplan.model.registry import ALWAYS, COPIES, ORDER, all_passes, flag_of
from memplan.model.table import TablePlan
from memplan.model.wording import INTERVALS, nouns_of
from memplan.util.units import size_text
from memplan_viz.text.answer import Before, runtime_of, total_bytes, uses_arena
from memplan_viz.text.ladder import bounded_bytes, step_name
from memplan_viz.text.terminal import joined, short_name

# By format: the framework that places tensors by itself, and the target that counts what it then needs.
_OWN_ALLOCATORS = {"onnx": ("onnxruntime", "onnxruntime"), "torch": ("Eager PyTorch", "torch")}
_LAST_RESORT = "a larger capacity, or less data at its peak"


def after_success(result: Plan | TablePlan, before: Before | None, output: str | None, fits: bool) -> Iterator[str]:
    """`fits` is true if there was a capacity, which the plan meets."""
    runtime, saves = runtime_of(result), before is not None and total_bytes(result) < before.bytes
    suffix = _model_suffix(result) if isinstance(result, Plan) else None
    if output is not None:
        yield f"Wrote {output}."
    if runtime.cannot_run and output is None:
        return
    if isinstance(result, Plan) and suffix and output is not None and _holds_model(result, output):
        if runtime.placed_by == "the runtime":
            yield "No offsets were written. TFLite Micro will plan this model itself."
    elif suffix and before and total_bytes(result) != before.bytes:
        aim = "get this saving" if saves else "run this plan"
        yield f"To {aim}, write the planned model with `-o planned{suffix}`, and use it in place of the original."
    elif saves and output is None and uses_arena(runtime) and not runtime.advice:
        example = "offsets.csv" if _is_table(result) else "plan.json"
        yield f"To write the offsets for a runtime of your own, add `-o {example}`."
    yield from runtime.advice
    if isinstance(result, Plan):
        if hint := _target_hint(result):
            yield hint
        elif not (saves or fits or runtime.advice) and (flags := _untried_flags(result)):
            yield f"A pass may lower it: try {joined(flags, 'or')}, or run `memplan fit` with a --capacity."


def after_miss(result: Plan | TablePlan, verdict: Verdict, output: str | None) -> Iterator[str]:
    runtime = runtime_of(result)
    if isinstance(result, Plan) and result.ladder:
        yield _way_to_fit(result.ladder)
    elif isinstance(result, Plan) and (flags := _untried_flags(result)):
        yield f"A pass may make it fit. Run `memplan fit` with the same options to try {joined(flags, 'and')}."
    elif not (runtime.advice or _could_search_more(result)):
        yield f"To fit, it needs {_LAST_RESORT}."
    yield from () if uses_arena(runtime) else runtime.advice
    if _could_search_more(result):
        yield (
            "The search ran out of time, and a layout that fits may exist. Try a longer --time-limit."
            if result.summary.cut_short
            else "A layout that fits may exist, although the search found none. Try a higher --effort."
        )
    if output is not None:
        yield f"The plan was written to {output} all the same, but it does not fit."


def _untried_flags(plan: Plan) -> list[str]:
    """Of the passes that have something to work on, and whose result the input's own format can hold."""
    if _is_table(plan) or not plan.summary.shared_bytes or plan.runtime.target == "torch":
        return []
    written_back = _written_back(plan.graph.origin) if plan.runtime.target != "custom" else None
    return [
        flag_of(one.name)
        for one in all_passes().values()
        if one.default != ALWAYS and one.changes != COPIES and one.name not in plan.options.passes
        if written_back is None or one.changes in written_back.expresses
        if (one.changes == ORDER or uses_arena(plan.runtime)) and one.applies_to(plan.graph)
    ]


def _is_table(result: Plan | TablePlan) -> bool:
    return isinstance(result, TablePlan) or nouns_of(result.graph) == INTERVALS


def _way_to_fit(ladder: Sequence[LadderStep]) -> str:
    others = [row for row in ladder if not row.allowed]
    every_flag = " ".join(step_name(row.step) for row in others if row.step != "all")
    flags = {row.step: every_flag if row.step == "all" else step_name(row.step) for row in others}
    if ways := [f"{flags[row.step]} ({_bytes_text(row)})" for row in others if row.fits]:
        return f"It fits if you add {joined(ways, 'or')}."
    best = min(ladder, key=bounded_bytes)
    if best.allowed:
        return f"No pass that memplan tried makes it fit, so it needs {_LAST_RESORT}."
    return (
        f"No pass that memplan tried makes it fit. The nearest is {_bytes_text(best)}, if you add {flags[best.step]}."
    )


def _bytes_text(row: LadderStep) -> str:
    size = bounded_bytes(row)
    return f"{size:,} B" if row.memory is None else f"{size_text(size)} of memory {short_name(row.memory)}"


def _could_search_more(result: Plan | TablePlan) -> bool:
    """Not if the layout is the runtime's own, or if it is optimal and what the runtime adds is what does not fit."""
    runtime = runtime_of(result)
    is_ours = runtime.placed_by == "memplan" and not runtime.obstacle
    return result.summary.status == "unknown" and is_ours and not (result.summary.optimal and runtime.extra_bytes)


def _written_back(origin: Origin | None) -> Format | None:
    if origin is None or origin.format_id == "memplan":
        return None
    format_id = (origin.wrapper or origin).format_id
    return next((one for one in all_formats() if one.id == format_id and one.is_written_back), None)


def _model_suffix(plan: Plan) -> str | None:
    """That of the input's own format, if the saving reaches the runtime through such a file."""
    runtime, found = plan.runtime, _written_back(plan.graph.origin)
    changes = {all_passes()[record["pass"]].changes for record in plan.passes if record["changed"]}
    if found is None or runtime.target == "custom" or not changes <= found.expresses:
        return None
    if found.limits_order:
        return found.suffixes[0] if runtime.node_order and runtime.target else None
    return None if runtime.obstacle or runtime.advice else found.suffixes[0]


def _holds_model(plan: Plan, output: str) -> bool:
    """False for a plan file, and for a table or a header of offsets."""
    is_wrapped = bool(plan.graph.origin and plan.graph.origin.wrapper)
    return not output.lower().removesuffix(".gz").endswith((".json", ".csv", *(() if is_wrapped else (".h",))))


def _target_hint(plan: Plan) -> str | None:
    origin = plan.graph.origin
    if plan.options.target or origin is None or plan.runtime.notes:
        return None
    if origin.format_id in _OWN_ALLOCATORS:
        framework, target = _OWN_ALLOCATORS[origin.format_id]
        return f"{framework} does not use these offsets. To see what it needs, add `--target {target}`."
    return None
