"""The largest value of a dimension at which a model fits."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from memplan.model.graph import Graph
from memplan.model.plans import Largest, Plan
from memplan.model.registry import all_passes
from memplan.passes.driver.planning import plan_graph
from memplan.util.activity import activity
from memplan.util.errors import InputError, located, quoted

MOST_EXTENT = 2**31


def find_largest(
    graph_at: Callable[[Mapping[str, int]], Graph], dims: Mapping[str, int], name: str, given: Mapping[str, Any]
) -> Plan:
    """By doubling, then halving. It assumes that a larger dimension never needs less memory."""
    if name in dims:
        raise InputError(f"{quoted(name)} is the dimension to search, so --dim cannot also give it a value")
    best = _settle(graph_at({**dims, name: 1}), given)
    if best.status != "fits":
        return replace(best, largest=Largest(name, None, _why_not(best)))
    low, high, reason = 1, None, ""
    while high is None or high - low > 1:
        value = 2 * low if high is None else (low + high) // 2
        if value > MOST_EXTENT:
            with located(best.graph.origin.name if best.graph.origin else None):
                raise InputError(f"it still fits at {name}={low:,}, so memory hardly depends on that")
        try:
            with activity(f"trying {name}={value}"):
                tried = _settle(graph_at({**dims, name: value}), given)
        except InputError as error:
            high, reason = value, str(error)
            continue
        if tried.status == "fits":
            low, best = value, tried
        else:
            high, reason = value, _why_not(tried)
    return replace(best, largest=Largest(name, low, reason))


def _why_not(missed: Plan) -> str:
    """A proof holds for the graph as the passes left it, and other choices of theirs might fit."""
    return "unknown" if any(all_passes()[name].changes_graph for name in missed.options.passes) else missed.status


def _settle(graph: Graph, given: Mapping[str, Any]) -> Plan:
    """Most values are settled by the first plan or by the floor, with no search."""
    quick = plan_graph(graph, {**given, "effort": 0})
    is_settled = quick.status == "fits" or (quick.status == "infeasible" and not quick.passes)
    return quick if is_settled else plan_graph(graph, given)
