"""What a summary tells its reader to do next. It promises no figure that was not computed."""

from collections.abc import Iterator, Sequence

from memplan.formats import Format
from memplan.formats.registry import all_formats
from memplan.model.graph import THREADS, Origin
from memplan.model.plans import LadderStep, Plan
from memplan.model.registry import ALWAYS, COPIES, ORDER, all_passes, flag_of
from memplan.model.table import TablePlan
from memplan.model.wording import INTERVALS, MODEL, nouns_of
from memplan.util.units import size_text
from memplan_viz.text.answer import Before, is_head_only, runtime_of, total_bytes, uses_arena
from memplan_viz.text.ladder import bounded_bytes, flags_for
from memplan_viz.text.terminal import joined, short_name

# By format: the framework that places tensors by itself, and the target that counts what it then needs.
_OWN_ALLOCATORS = {"onnx": ("onnxruntime", "onnxruntime"), "torch": ("Eager PyTorch", "torch")}


def after_success(result: Plan | TablePlan, before: Before | None, output: str | None, fits: bool) -> Iterator[str]:
    """`fits` is true if there was a capacity, which the plan meets."""
    runtime, saving = runtime_of(result), before.bytes - total_bytes(result) if before else 0
    if output is not None:
        yield f"Wrote {output}{', which cannot run either' * bool(runtime.cannot_run)}."
    if runtime.cannot_run:
        yield from _ways_to_run(runtime.cannot_run)
        return
    if output is not None and _is_header_of_model(result, output):
        yield f"{output} holds only offsets, and no model. For the model as a C array, use `-o NAME.cc`."
    yield from (*_writing_lines(result, saving, output), *runtime.advice)
    if not isinstance(result, Plan):
        return
    yield from _own_runtime_lines(result, output)
    if hint := _target_hint(result):
        yield hint
    elif fits and saving < 0 and not result.options.buffers:
        yield "The search stopped at the first plan that fits. For the smallest, run `memplan plan` with no --capacity."
    elif saving <= 0 and not (fits or runtime.advice) and (flags := _untried_flags(result)):
        yield f"A pass may lower it: try {joined(flags, 'or')}, or run `memplan fit` with a --capacity."


def _ways_to_run(reasons: str) -> Iterator[str]:
    if "no kernel for a hybrid" in reasons or " on uint8" in reasons:
        yield "Convert the model again with full int8 quantisation, of its activations as well as its weights."
    elif "no kernel for" in reasons:
        yield "Convert the model again without those operators, or register kernels of your own for them."


def _is_header_of_model(result: Plan | TablePlan, output: str) -> bool:
    runtime = runtime_of(result)
    is_for_micro = runtime.head_bytes is not None or is_head_only(runtime)
    is_header = output.lower().removesuffix(".gz").endswith(".h")
    return isinstance(result, Plan) and is_for_micro and is_header and not _holds_model(result, output)


def _writing_lines(result: Plan | TablePlan, saving: int, output: str | None) -> Iterator[str]:
    runtime = runtime_of(result)
    if not (isinstance(result, Plan) and (suffix := _model_suffix(result))):
        if saving and output is None and uses_arena(runtime) and not runtime.advice:
            example = "offsets.csv" if _is_table(result) else "plan.json"
            yield f"To write the offsets for a runtime of your own, add `-o {example}`."
    elif runtime.unmet_flags:
        yield _unmet_line(runtime.unmet_flags, -saving, None if output and _holds_model(result, output) else suffix)
    elif output is not None and _holds_model(result, output):
        if runtime.placed_by == "the runtime":
            yield "No offsets were written. TFLite Micro will plan this model itself."
    elif saving > 0 and nouns_of(result.graph) == MODEL:
        yield (
            f"To get this saving, write the planned model with `-o planned{suffix}`, "
            "and use it in place of the original."
        )
    elif saving > 0:
        yield f"`-o planned{suffix}` writes the new Plan. `memplan oneflow` can train with one, but only on the CPU."
    elif runtime.bounds_total and runtime.original_total_bytes is None:
        return  # the file's own plan is unsafe, and a warning says what to do
    elif saving < 0:
        yield f"The input needs less as it is. If you want this plan all the same, write it with `-o planned{suffix}`."


def _unmet_line(flags: Sequence[str], cost: int, suffix: str | None) -> str:
    """The input is no alternative then, however little it needs. `suffix` is None once the model is written."""
    start = f"Your options cost {size_text(cost)}, since the" if cost > 0 else "The"
    action = f" Write this plan with `-o planned{suffix}`, and use it in place of the original." if suffix else ""
    return f"{start} file's own plan does not meet {joined(flags, 'or')}.{action}"


def _own_runtime_lines(plan: Plan, output: str | None) -> Iterator[str]:
    if plan.runtime.target != "custom" or output is None or plan.graph.origin is None:
        return
    if plan.graph.origin.rewritten and not _holds_model(plan, output):
        yield "These offsets are for the tiled model. To write that too, run the same command with `-o tiled.tflite`."
    if output.lower().removesuffix(".gz").endswith((".hpp", ".inc")) and not plan.graph.origin.wrapper:
        yield f"{output} holds the model as a C array. For a header of offsets, use the suffix .h."


def after_miss(result: Plan | TablePlan, output: str | None, unavoidable: str | None) -> Iterator[str]:
    runtime, could_search_more = runtime_of(result), not unavoidable and _could_search_more(result)
    yield from _ways_to_run(runtime.cannot_run or "")
    if unavoidable:
        yield unavoidable
    elif runtime.advice and runtime.placed_by != "memplan":  # then no pass of ours reaches the layout
        yield from runtime.advice
    elif isinstance(result, Plan) and (way := _way_to_fit(result)):
        yield way
    elif not could_search_more:
        yield "To fit, it needs a larger capacity, or less data at its peak."
    if could_search_more:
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


def _way_to_fit(plan: Plan) -> str | None:
    """From what `fit` found of the passes that were not allowed. Without that, only which are worth a try."""
    if not plan.ladder:
        preview = "" if plan.largest else " `memplan fit` shows what each would give."
        untried = _untried_flags(plan)
        return f"A pass may make it fit: try {joined(untried, 'or')}.{preview}" if untried else None
    others = [row for row in plan.ladder if not row.allowed]
    flags = {row.step: flags_for(row, plan.ladder) for row in others}
    if ways := [f"{flags[row.step]} ({_bytes_text(row)})" for row in others if row.fits]:
        return f"It fits if you add {joined(ways, 'or')}."
    if (best := min(plan.ladder, key=bounded_bytes)).allowed:
        return None
    return f"No pass that memplan tried makes it fit. The nearest is {_bytes_text(best)}, with {flags[best.step]}."


def _bytes_text(row: LadderStep) -> str:
    return f"{bounded_bytes(row):,} B" + ("" if row.memory is None else f" in {short_name(row.memory)}")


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
    source = "torch" if THREADS in (plan.graph.attrs or {}) else origin.format_id  # a captured step is a graph file
    if source in _OWN_ALLOCATORS:
        framework, target = _OWN_ALLOCATORS[source]
        return f"{framework} does not use these offsets. To see what it needs, add `--target {target}`."
    return None
