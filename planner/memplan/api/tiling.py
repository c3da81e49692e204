"""Arena against price: what tiling gives at several capacities, from the model as it is down to the smallest arena."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from memplan.formats import original_of
from memplan.model.graph import Graph
from memplan.model.plans import Plan, TilingPoint
from memplan.model.registry import ALWAYS, all_options, flag_of
from memplan.passes.driver.planning import plan_graph
from memplan.passes.tile import PASS
from memplan.util.activity import activity

_MOST_BETWEEN = 5  # points between the two ends
_KIB = 1024


@activity("finding what less tiling would give")
def tiling_curve(graph: Graph, given: Mapping[str, Any], smallest: Plan) -> tuple[TilingPoint, ...]:
    """`smallest` is the plan for the options `given`. Each point is a real plan, so its command gives just that."""
    if not _record_of(smallest):
        return ()
    whole = {**given, PASS.name: False}
    points, last = [_point(plan_graph(graph, whole), whole)], _point(smallest, given)
    for wanted in np.geomspace(points[0].total_bytes, last.total_bytes, _MOST_BETWEEN + 2)[1:-1].tolist():
        if last.total_bytes < (capacity := int(wanted) // _KIB * _KIB) < points[-1].total_bytes:
            point = _point(plan_graph(graph, bounded := {**given, "capacity": capacity}), bounded)
            is_between = last.total_bytes < point.total_bytes <= capacity
            points += [point] if is_between and point.added_operators < last.added_operators else []
    return (*points, last)


def _record_of(plan: Plan) -> Mapping[str, Any]:
    return next((record for record in plan.passes if record["pass"] == PASS.name and record["changed"]), {})


def _point(plan: Plan, given: Mapping[str, Any]) -> TilingPoint:
    record, origin = _record_of(plan), original_of(plan)
    prices = {key: record.get(key, 0) for key in ("added_operators", "copied_bytes", "added_file_bytes")}
    output = f"planned{origin.path.suffix if origin.path and origin.wrapper else '.tflite'}"
    model = "MODEL" if origin.path is None else f"./{origin.name}" if origin.name.startswith("-") else origin.name
    command = shlex.join(["memplan", "plan", model, *_flags(given), "-o", output])
    new = tuple(record.get("new_operators", ()))
    return TilingPoint(sum(plan.needed_bytes.values()), **prices, new_operators=new, command=command)


def _flags(given: Mapping[str, Any]) -> Iterator[str]:
    for name, option in all_options().items():
        if (value := given.get(name)) is not None and option.kind != "flag":
            yield from (flag_of(name), str(value))
        elif value is not None and bool(value) != (option.default_text == ALWAYS):
            yield flag_of(name, bool(value))
    if "capacity" in given:
        yield from ("--capacity", f"{given['capacity'] // _KIB}KiB")
