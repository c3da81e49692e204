"""Checking a placement: on paper, in the real interpreter, and by running it in an arena."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from memplan.api.loading import Input, open_source, split_options
from memplan.formats import tflite
from memplan.formats.files import read_origin
from memplan.formats.registry import unwrap
from memplan.model.faults import Fault
from memplan.model.measurements import InterpreterComparison
from memplan.model.options import Capacity, capacity_by_memory
from memplan.model.plans import Assessment, Plan, Verdict
from memplan.model.source import Bindings, Source
from memplan.model.table import Table
from memplan.passes.driver.inputs import plan_of_input
from memplan.runtimes.verdict import judge, judge_bytes
from memplan.util.activity import activity
from memplan.util.errors import InputError, display_name, located
from memplan.util.units import size_text
from memplan.verifier import check_source

if TYPE_CHECKING:
    from memplan.arena.devices import Device
    from memplan.arena.pattern_run import PatternRun
    from memplan.runtimes.onnx_reference.evaluation import RunComparison


def verify(plan: Plan | Input) -> list[Fault]:
    """Every way in which a plan, or the placement in a file, is unsafe. The list is empty if it is safe."""
    return check_source(open_source(plan, Bindings())).faults


class VerifiedFile(NamedTuple):
    name: str | None
    faults: list[Fault]
    assumptions: list[str]
    arena_bytes: int
    verdict: Verdict
    runtime: Assessment
    interpreter: InterpreterComparison | None


def verify_file(path: str, against: str | None, capacity: Capacity, target: str | None) -> VerifiedFile:
    """With `against`, the original of a TFLite model, and no target, the capacity bounds the measured arena."""
    source = open_source(path, Bindings())
    if isinstance(source.content, Table):
        (faults, assumptions, needed), runtime = check_source(source), Assessment()
        arena = sum(needed.values())
    else:
        plan, found, _ = plan_of_input(source, {"target": target} if target else {}, as_is=True)
        faults, assumptions, needed, runtime = list(found), list(plan.assumptions), plan.needed_bytes, plan.runtime
        arena = sum(memory.bytes for memory in plan.memories.values())
        runtime = runtime if source.is_plan else replace(runtime, cannot_run=None)  # a fault or an assumption says so
        if recorded := _recorded_target(source):
            assumptions, runtime = _with_recorded_target(source, recorded, assumptions, runtime)
    limits, measured = capacity_by_memory(capacity, needed), None
    if against is not None and source.content.origin:
        from memplan.runtimes.tflite_micro.measuring import compare_in_interpreter

        with located(display_name(against)):
            original = unwrap(read_origin(against))
        with activity("running both models in TFLite Micro"):
            measured = compare_in_interpreter(source.content.origin, original)
        faults += [Fault("outputs", measured.difference)] if measured.difference else []
        if measured.planned and measured.planned.smallest_arena and not runtime.target:
            needed = dict.fromkeys(needed, measured.planned.smallest_arena)
    verdict = judge_bytes(needed, limits, is_total=runtime.bounds_total)
    return VerifiedFile(source.name, faults, assumptions, arena, verdict, runtime, measured)


def _recorded_target(source: Source) -> str | None:
    origin = source.content.origin
    if source.is_plan or origin is None or origin.format_id != tflite.FORMAT.id:
        return None
    from memplan.formats.tflite.model import parse_model, recorded_target

    return recorded_target(parse_model(origin.data))


def _with_recorded_target(
    source: Source, recorded: str, assumptions: list[str], runtime: Assessment
) -> tuple[list[str], Assessment]:
    """What to check, and what to add, for a file that names its target. The verdict goes by --target alone."""
    from memplan.formats.tflite.stored import target_assumption

    if runtime.target:
        return [one for one in assumptions if one != target_assumption(recorded)], runtime
    try:
        plan, faults, _ = plan_of_input(source, {"target": recorded}, as_is=True)
    except InputError:  # as for a target of a newer memplan; the assumption still names it
        return assumptions, runtime
    if faults:
        note = f"Warning: it is unsafe on {recorded}, which it was planned for. `--target {recorded}` shows why."
        return assumptions, replace(runtime, notes=(note,))
    note = f"On {recorded}, which it was planned for, the whole arena is {size_text(plan.runtime.total_bytes)}."
    return list(plan.assumptions), replace(runtime, notes=(note, *plan.runtime.not_counted, *plan.runtime.warnings))


class Trial(NamedTuple):
    name: str | None
    plan: Plan
    verdict: Verdict
    device: "Device"
    faults: list[str]  # that kept it from running
    outcome: "PatternRun | None" = None
    comparison: "RunComparison | None" = None

    @property
    def clean(self) -> bool:
        if self.outcome is None or self.outcome.corruptions or self.outcome.misplacements:
            return False
        return not (self.comparison and self.comparison.differences)


def run_file(
    path: str, *, device: str, no_verify: bool, compare: bool, as_is: bool, capacity: Capacity, **options: Any
) -> Trial:
    from memplan.arena.devices import NoRoomError, choose_device
    from memplan.arena.pattern_run import run_patterns
    from memplan.arena.turns import DeadlockError
    from memplan.arena.views import Arena
    from memplan.runtimes.onnx_reference.evaluation import compare_runs, model_of

    settings = {name: options.pop(name) for name in ("iterations", "orders", "seed", "scale")}
    if compare and settings["scale"]:
        raise InputError("--compare needs every tensor at its real size, so it cannot go with --scale")
    chosen, (bindings, given) = choose_device(device), split_options(options)
    source = open_source(path, bindings)
    plan, faults, _ = plan_of_input(source, given, as_is, verify=not no_verify)
    trial = Trial(source.name, plan, judge(plan, capacity), chosen, list(map(str, faults)))
    with located(source.name), activity("running the plan"):
        model = model_of(plan.graph) if compare else None
        try:
            outcome = None if faults else run_patterns(plan, chosen, **settings)
        except DeadlockError as error:
            return trial._replace(faults=[str(error)])
        except NoRoomError as error:
            raise InputError(
                f"{error}; with --scale it runs in a smaller arena, in which the same tensors share bytes"
            ) from None
        if model is not None and outcome and not outcome.misplacements:
            arena = Arena(plan, device=chosen.name, verify=False)
            trial = trial._replace(comparison=compare_runs(model, arena, settings["seed"]))
    return trial._replace(outcome=outcome)
