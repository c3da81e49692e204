"""`diff`: what changed between two plans or models."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from memplan.analysis.compare import Comparison, compare_plans
from memplan.api.loading import Model, open_source, origin_of, split_options
from memplan.formats.memplan_json.plans import is_plan
from memplan.formats.registry import parse_source
from memplan.gate.baseline import is_baseline, parse_baseline
from memplan.model.graph import Graph
from memplan.model.options import flag_option
from memplan.model.plans import Plan
from memplan.model.source import Bindings, Source
from memplan.passes.driver.inputs import FOR_ANY_PLAN, plan_of_input
from memplan.util.activity import activity
from memplan.util.errors import InputError, located


def diff(old: Model, new: Model, *, as_is: bool = False, **options: Any) -> Comparison:
    """How each arena and register differs, and why an arena grew. Ids need not agree, and neither plan is verified.

    Each side may also be a baseline file. `options` are those of `load` and `plan`, and apply to whichever is a model.
    """
    if isinstance(old, str) and old == new == "-":
        raise InputError("only one of the two can come from standard input")
    bindings, given = split_options(options)
    if "capacity" in given:
        raise InputError("diff only compares, so it takes no capacity; use `memplan check` to hold a model to one")
    as_is, sources = flag_option("as_is", as_is), [open_to_compare(side, bindings) for side in (old, new)]
    is_asked = bindings != Bindings() or any(name not in FOR_ANY_PLAN for name in given)
    if is_asked and all(as_is or source.is_plan for source in sources):
        raise InputError(
            "both sides keep the layout that they have, so no option for planning can apply; run `memplan plan` first"
        )
    return compare_plans(*(plan_to_compare(source, given, as_is) for source in sources))


def plan_to_compare(source: Source, given: dict[str, Any], as_is: bool) -> Plan:
    own = {name: given[name] for name in FOR_ANY_PLAN if name in given} if as_is or source.is_plan else given
    return plan_of_input(source, own, as_is, verify=False).plan


def _is_plan(model: Model) -> bool:
    return isinstance(model, Plan) or (isinstance(model, Mapping) and is_plan(model))


def open_to_compare(model: Model, bindings: Bindings) -> Source:
    """The bindings are meant for the other side if this one is a plan or a baseline, whose sizes are all known."""
    if isinstance(model, Graph | Plan | Mapping):
        return open_source(model, Bindings() if _is_plan(model) else bindings)
    origin = origin_of(model)
    with located(origin.name), activity(f"reading {origin.name}"):
        if is_baseline(origin.data):
            return open_source(parse_baseline(origin.data).plan, Bindings())
        if bindings != Bindings() and b'"memories"' in origin.data:
            with suppress(InputError):
                return open_source(parse_baseline(origin.data).plan, Bindings())
        return parse_source(origin, bindings)
