"""The answer with which a summary starts: whether it fits, what it needs, and what it needed before."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memplan.model.faults import Fault
from memplan.model.plans import Assessment, Plan, Verdict, verdict_as_given
from memplan.model.registry import COPIES, MODEL, TASKS, all_passes
from memplan.model.source import Source, StoredPlan
from memplan.model.table import TablePlan
from memplan.model.wording import Names, nouns_of
from memplan.util.errors import counted
from memplan.util.units import size_text
from memplan_viz.text.labels import percent
from memplan_viz.text.terminal import capacity_words, excess_lines, first_lines, short_name

_MOST_MEMORIES = 3
# What a target's total is, where it is no arena.
_TOTALS = {
    "executorch": "of planned memory in ExecuTorch",
    "oneflow-cpu": "in OneFlow on the CPU, weights included",
    "onnxruntime": "at its peak in onnxruntime, weights and inputs included",
    "torch": "at its peak in eager PyTorch, weights and inputs included",
}


class Before(NamedTuple):
    """What the input needed without memplan."""

    bytes: int
    how: str  # completes "it needs so many bytes ..."


def runtime_of(result: Plan | TablePlan) -> Assessment:
    return result.runtime if isinstance(result, Plan) else Assessment()


def total_bytes(result: Plan | TablePlan) -> int:
    return sum(result.needed_bytes.values())


def uses_arena(runtime: Assessment) -> bool:
    """False for a runtime that allocates each tensor by itself."""
    return runtime.resident_bytes is None


def is_head_only(runtime: Assessment) -> bool:
    """A TFLite model with no target. No other input has a figure of its own without one."""
    return runtime.target is None and runtime.original_total_bytes is not None


def head_only_lines(runtime: Assessment) -> tuple[str, ...]:
    """For `verify`, whose figure could be taken for the arena. The notes give that for a file that names its target."""
    if not is_head_only(runtime) or runtime.obstacle:
        return ()
    return runtime.notes or runtime.not_counted


def cannot_run_lines(runtime: Assessment) -> list[str]:
    """One line for each reason."""
    if not runtime.cannot_run:
        return []
    first, *others = f"{runtime.cannot_run}.".split("; ")
    return [first, *(f"  and {reason.removeprefix('and ')}" for reason in others)]


def verdict_lines(verdict: Verdict, runtime: Assessment) -> Iterator[str]:
    """Nothing without a capacity."""
    if not verdict.fits:
        lines = list(excess_lines(verdict))
        yield from lines[:_MOST_MEMORIES]
        if rest := lines[_MOST_MEMORIES:]:
            yield f"{len(rest):,} more of its memories {'does' if len(rest) == 1 else 'do'} not fit either."
    elif verdict.capacity:
        given = verdict_as_given(verdict)
        spare = {name: size - given.needed_bytes.get(name, 0) for name, size in given.capacity.items()}
        name = min(spare, key=spare.__getitem__)
        where = capacity_words(verdict, name)
        scope = ", counting only its tensors" * is_head_only(runtime)
        others = " The other memories fit too." * (len(spare) > 1)
        fits = "If it could run, what is counted would fit" if runtime.cannot_run else "Fits"
        yield f"{fits} in {where}, with {size_text(spare[name])} to spare{scope}.{others}"


def unavoidable_line(result: Plan | TablePlan, capacity: Mapping[str, int]) -> str | None:
    """If what is there before a run starts is already too much. No tensor is then to blame, and no pass can help."""
    runtime, has_one = runtime_of(result), len(result.memories) == 1
    for memory, limit in capacity.items():
        if (weights := runtime.weight_bytes.get(memory, 0)) > limit:
            where = "" if has_one else f" in {short_name(memory)}"
            return (
                f"The weights alone exceed the capacity: they take {size_text(weights)}{where}. No pass shrinks them."
            )
        if has_one and (resident := runtime.resident_bytes or 0) > limit:
            what = "weights, state and inputs" if runtime.target == "torch" else "weights and inputs"
            return f"The {what} alone exceed the capacity: they take {size_text(resident)} before a run starts."
    return None


def need_text(total: int, runtime: Assessment, memories: int) -> str:
    """Completes "it needs ...", with the whole figure that the runtime needs."""
    size = size_text(total)
    if runtime.target in _TOTALS:
        return f"{size} {_TOTALS[runtime.target]}"
    if is_head_only(runtime):
        return f"{size} for its tensors in TFLite Micro"
    if memories > 1:
        return f"{size} in {memories:,} memories"
    return f"an arena of {size}" + (f" on {runtime.target}" if runtime.target not in (None, "custom") else "")


def need_line(name: str | None, result: Plan | TablePlan) -> str:
    return f"{name or 'The plan'} needs {need_text(total_bytes(result), runtime_of(result), len(result.memories))}."


def layout_to_compare(runtime: Assessment, source: Source) -> StoredPlan | None:
    """The input's own layout, if it is one that this target would otherwise use."""
    if runtime.head_bytes is not None:
        return None  # it would need the chip's scratch added, and the runtime has a figure for that
    stored = source.stored_plan_if_any()
    if runtime.target == "custom" and stored and stored.maker == "the runtime":
        return None  # that is the framework's runtime, which will not run the model
    return stored


def before_of(result: Plan | TablePlan, stored: StoredPlan | None) -> Before | None:
    """None where no figure is known that is counted in the same way."""
    runtime = runtime_of(result)
    if runtime.original_total_bytes is not None and runtime.original_plan:
        return Before(runtime.original_total_bytes, runtime.original_plan)
    if runtime.may_add_bytes:
        return None
    if stored:
        return Before(stored.plan.summary.arena_bytes, f"with {stored.maker}'s own plan")
    if isinstance(result, Plan) and any(_adds_registers(record) for record in result.passes):
        return Before(result.passes[0]["bytes_before"], "before the passes")  # no reuse would count what they added
    noun = nouns_of(result.graph if isinstance(result, Plan) else result.table).register
    return Before(result.summary.unshared_bytes, f"if no two {noun}s share bytes")


def _adds_registers(record: Mapping[str, Any]) -> bool:
    return bool(record["changed"]) and all_passes()[record["pass"]].changes in (TASKS, COPIES, MODEL)


def comparison_line(total: int, before: Before) -> str:
    if total == before.bytes:
        return f"It needs the same {before.how}, so this plan saves nothing."
    change = f"{percent(abs(before.bytes - total), before.bytes)} " if before.bytes else ""
    direction = "less" if total < before.bytes else "more"
    return f"That is {change}{direction} than the {size_text(before.bytes)} that it needs {before.how}."


def memories_line(needed: Mapping[str, int], most: int | None = _MOST_MEMORIES + 1) -> str:
    """The largest come first."""
    names = sorted(needed, key=lambda name: -needed[name])[:most]
    rest = f", and {len(needed) - len(names):,} more" if len(needed) > len(names) else ""
    return f"By memory: {', '.join(f'{short_name(name)} needs {size_text(needed[name])}' for name in names)}{rest}."


def safety_lines(
    name: str | None, faults: Sequence[Fault], arena: int, runtime: Assessment, memories: int
) -> list[str]:
    """The answer of `verify`, with the same figure as `plan` gives."""
    if faults:
        return [f"{name}: unsafe, with {counted(len(faults), 'fault')}.", *first_lines(faults)]
    return [f"{name}: safe. It needs {need_text(arena + sum(runtime.extra_bytes.values()), runtime, memories)}."]


def with_waits(result: Plan | TablePlan) -> str:
    if not (isinstance(result, Plan) and (count := result.summary.ctrl_registers)):
        return ""
    noun = Names(result.graph).ctrl_noun
    return f", with {counted(count, 'added wait')} ({noun}{'s' * (count > 1)})"
