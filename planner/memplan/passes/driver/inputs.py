"""The plan that an input stands for: the placement that it holds, or else a new one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from memplan.model.columns import evolve
from memplan.model.faults import Fault
from memplan.model.plans import Plan
from memplan.model.registry import flag_of
from memplan.model.source import Source
from memplan.passes.driver.planning import plan_graph
from memplan.runtimes.registry import runtime_for
from memplan.util.errors import InputError, located, quoted
from memplan.verifier import check_stored

FOR_ANY_PLAN = ("threads", "progress", "target")


class InputPlan(NamedTuple):
    plan: Plan
    faults: tuple[Fault, ...]
    is_kept: bool  # it is the placement that the input holds


def plan_of_input(source: Source, given: Mapping[str, Any], as_is: bool = False, verify: bool = True) -> InputPlan:
    """A plan of ours keeps its placement, as does a model with an offline plan, and any file with `as_is`."""
    if not (as_is or source.is_plan or source.has_offline_plan):
        return InputPlan(plan_graph(source.graph(), given), (), is_kept=False)
    if (as_is or source.is_plan) and (refused := [name for name in given if name not in FOR_ANY_PLAN]):
        flags = ", ".join(flag_of(name, given[name]) for name in refused)
        raise InputError(f"{source.name}: its own plan is kept, so {flags} cannot apply; run `memplan plan` first")
    stored = source.stored_plan()
    plan, target = stored.plan, given.get("target")
    if source.is_plan and target not in (None, plan.options.target):
        made_for = f"for {quoted(plan.options.target)}" if plan.options.target else "with no target"
        raise InputError(f"{source.name}: this plan was made {made_for}; plan its model again for {quoted(target)}")
    if not source.is_plan:
        with located(source.name):
            plan = runtime_for(plan.graph.origin, target).assess(plan)
        plan = _with_planned_bytes(plan, source, given)
    if not verify:
        return InputPlan(plan, (), is_kept=True)
    verification = check_stored(replace(stored, plan=plan))
    return InputPlan(evolve(plan, assumptions=tuple(verification.assumptions)), tuple(verification.faults), True)


def _with_planned_bytes(plan: Plan, source: Source, given: Mapping[str, Any]) -> Plan:
    if plan.runtime.original_total_bytes is None:
        return plan
    new, warnings = plan_graph(source.graph(), given), plan.runtime.warnings
    if flags := " or ".join(new.runtime.unmet_flags):
        warnings += (f"Warning: the file's own plan does not meet {flags}. `memplan plan -o` writes one that does.",)
    planned = sum(new.needed_bytes.values())
    return evolve(plan, runtime=replace(plan.runtime, planned_total_bytes=planned, warnings=warnings))
