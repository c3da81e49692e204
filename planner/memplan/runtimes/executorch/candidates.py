"""The plans that could go into a .pte file: the one that it holds, and ours if no buffer grows by it."""

from dataclasses import replace

from memplan.formats import original_of
from memplan.formats.executorch.buffers import lost_sharing
from memplan.formats.executorch.graph import with_room_to_grow
from memplan.formats.executorch.reading import ProgramFile, program_file, stored_plan
from memplan.formats.executorch.stored import THE_FILE
from memplan.formats.executorch.writing import offsets_of, runs_the_instructions
from memplan.model.graph import Graph
from memplan.model.plans import Assessment, Plan
from memplan.model.registry import COPIES, ORDER, TASKS, all_passes
from memplan.runtimes import PlaceAgain
from memplan.runtimes.executorch.assessment import assess
from memplan.runtimes.executorch.state import kernels_in_place_on_state, with_state_updated_in_place
from memplan.util.errors import InputError, listed
from memplan.util.units import size_text
from memplan.verifier import check_plan


def find_candidates(plan: Plan, place_again: PlaceAgain) -> list[Plan]:
    file = program_file(original_of(plan))
    _require_same_sizes(plan.graph, file)
    if not _can_be_written(plan, file):
        plan = _without(plan, file.lowered.graph, place_again, TASKS, COPIES)
    ours, own = _as_ours(plan), _plan_of_file(plan, file)
    if own and _is_worse_somewhere(ours, own, file) and plan.options.reorder:
        ours = _as_ours(_without(plan, file.lowered.graph, place_again, TASKS, COPIES, ORDER))
    if own is None:
        if any(lost_sharing(file.lowered.buffers, offsets_of(ours))):
            roomy = with_room_to_grow(file.lowered.graph, file.lowered.buffers)
            ours = _as_ours(_without(plan, roomy, place_again, TASKS, COPIES))
        unmet = () if file.faults else _unmet_flags(plan)
        return [_with_outcome(replace(ours, runtime=replace(ours.runtime, unmet_flags=unmet)), file)]
    return [_with_outcome(one, file) for one in ([own] if _is_worse_somewhere(ours, own, file) else [own, ours])]


def _require_same_sizes(graph: Graph, file: ProgramFile) -> None:
    """The file's own plan is a candidate, and it would be returned for sizes that it was not made for."""
    sizes = {register.id: register.bytes for register in file.lowered.graph.registers}
    if changed := [r.id for r in graph.registers if sizes.get(r.id, r.bytes) != r.bytes]:
        raise InputError(
            f"the sizes of the tensors {listed(changed)} have been changed since the program was read; "
            "export it again, or set the graph's origin to None to plan it for a runtime of your own"
        )


def _as_ours(plan: Plan) -> Plan:
    """Between passes, the driver lets our plan carry the assessment of whichever candidate won."""
    return assess(replace(plan, runtime=Assessment()))


def _can_be_written(plan: Plan, file: ProgramFile) -> bool:
    """The target puts results on state before it knows the options, so that may have to be taken back too."""
    views = [sum(register.view_of is not None for register in g.registers) for g in (plan.graph, file.lowered.graph)]
    return runs_the_instructions(plan.graph, file) and (plan.options.inplace or views[0] == views[1])


def _without(plan: Plan, graph: Graph, place_again: PlaceAgain, *changes: str) -> Plan:
    """A plan of a graph that is fresh from the file, without the passes that make these changes."""
    graph = _with_settings_of(plan, graph)
    passes = {name for name in plan.options.passes if all_passes()[name].changes not in changes}
    return place_again(with_state_updated_in_place(graph) if plan.options.inplace else graph, passes)


def _with_settings_of(plan: Plan, graph: Graph) -> Graph:
    return replace(graph, origin=plan.graph.origin, alignment=plan.graph.alignment, execution=plan.graph.execution)


def _plan_of_file(ours: Plan, file: ProgramFile) -> Plan | None:
    """None unless it is safe, and meets the user's options too."""
    stored = stored_plan(original_of(ours)).plan
    graph = _with_settings_of(ours, stored.graph)
    graph = graph if ours.options.inplace else _with_nothing_in_place(graph)
    floor = min(ours.summary.lower_bound_bytes, stored.summary.arena_bytes)
    optimal = ours.summary.lower_bound_bytes == stored.summary.arena_bytes  # a higher floor proves nothing of it
    summary = replace(stored.summary, lower_bound_bytes=floor, optimal=optimal)
    options = ours.options.with_passes({"inplace"}.intersection(ours.options.passes))
    plan = replace(stored, graph=graph, summary=summary, options=options, made_by=ours.made_by)
    return None if file.faults or check_plan(plan).faults else assess(plan)


def _with_nothing_in_place(graph: Graph) -> Graph:
    return replace(graph, registers=tuple(replace(r, may_overwrite=(), copy_of=()) for r in graph.registers))


def _unmet_flags(ours: Plan) -> tuple[str, ...]:
    """The file's own plan is verified under each of the user's restrictions in turn."""
    stored, options, settings = stored_plan(original_of(ours)).plan, ours.options, ours.graph
    graph = stored.graph
    trials = {
        "--keep-inputs": replace(stored, options=replace(stored.options, keep_inputs=options.keep_inputs)),
        "--no-inplace": stored if options.inplace else replace(stored, graph=_with_nothing_in_place(graph)),
        f"--align {settings.alignment}": replace(stored, graph=replace(graph, alignment=settings.alignment)),
        f"--mode {options.mode}": replace(stored, options=replace(stored.options, mode=options.mode)),
        f"--execution {settings.execution}": replace(stored, graph=replace(graph, execution=settings.execution)),
    }
    return tuple(flag for flag, trial in trials.items() if trial != stored and check_plan(trial).faults)


def _is_worse_somewhere(ours: Plan, own: Plan, file: ProgramFile) -> bool:
    """A program may give each buffer a memory of its own, so a smaller total does not make up for a larger buffer."""
    has_grown = any(size > own.needed_bytes[name] for name, size in ours.needed_bytes.items())
    return has_grown or any(lost_sharing(file.lowered.buffers, offsets_of(ours)))


def _with_outcome(plan: Plan, file: ProgramFile) -> Plan:
    runtime = plan.runtime
    background = list(runtime.background)
    if runtime.placed_by == THE_FILE:
        background.append("The file keeps its own plan: memplan found none that is smaller and lets no buffer grow.")
    elif file.faults:
        background.append(f"The file's own plan takes {size_text(file.stored.plan.runtime.total_bytes)}.")
    warnings = [f"Warning: the file's own plan is unsafe: {fault}." for fault in file.faults[:1]]
    if file.misleading_faults:
        warnings.append("Its views and its state may therefore have been misread, and it cannot be rewritten.")
    elif file.faults:
        warnings.append("The new plan mends that, so use the file that -o writes. Its outputs may differ.")
    if not plan.options.inplace and (ops := kernels_in_place_on_state(file.lowered.graph)):
        warnings.append(
            f"Warning: the file already runs {listed(ops)} in place on state, and --no-inplace does not undo that. "
            "Start from a program that ExecuTorch has planned."
        )
    runtime = replace(runtime, background=tuple(background), warnings=tuple(warnings))
    return replace(plan, runtime=replace(runtime, planned_total_bytes=runtime.total_bytes))
