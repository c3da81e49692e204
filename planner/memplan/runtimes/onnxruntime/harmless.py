"""With no target, a file gets a new order only if onnxruntime needs no more for that than for the file as it is."""

from dataclasses import replace
from typing import Any

from memplan.formats import original_of
from memplan.formats.onnx.node_order import node_index, planned_nodes
from memplan.model.graph import Graph
from memplan.model.plans import Assessment, Plan
from memplan.model.registry import COPIES, ORDER, TASKS
from memplan.runtimes import PlaceAgain
from memplan.runtimes.onnxruntime.file_orders import (
    file_order,
    is_harmless,
    pairs_to_keep,
    passes_without,
    with_pairs_kept,
)
from memplan.runtimes.onnxruntime.model_file import file_of
from memplan.runtimes.onnxruntime.reading import program_of

_FOLLOWED = (
    "onnxruntime follows a file's order only with execution_order = PRIORITY_BASED, and saves memory by it only with "
    "enable_cpu_mem_arena and enable_mem_pattern off.",
    "Its default order may already be as good. To compare the two, add `--target onnxruntime`.",
)
_OBSTACLE = "onnxruntime would need more for the new order than it does in its default one"
_ADVICE = "If another runtime will run the model, use --target custom."
_CALLERS_OWN = "Warning: onnxruntime would need more for this graph's order than it does for the file as it is."


def with_harmless_order(plan: Plan, place_again: PlaceAgain) -> Plan:
    """A plan that is being made for an .onnx file changes to suit it. Any other stays, and says what a file gets."""
    given = _in_file_order(plan.graph)
    if given.tasks == plan.graph.tasks:
        return _assessed(plan)
    program = program_of(given)
    if is_harmless(program, file := file_order(plan.graph)):
        return _assessed(plan, node_order=tuple(file), notes=_FOLLOWED)
    if not plan.options.reorder:
        return _assessed(plan, warnings=(_CALLERS_OWN,))
    if not original_of(plan).gets_order:
        note = f"An .onnx file would not get this order, since {_OBSTACLE}. {_ADVICE}"
        return _assessed(plan, node_order=(), obstacle=_OBSTACLE, notes=(note,))
    pairs = pairs_to_keep(given, program)
    again = place_again(with_pairs_kept(given, pairs), passes_without(plan, TASKS, COPIES))
    has_moved = planned_nodes(again.graph) != planned_nodes(given)
    if has_moved and is_harmless(program, file := file_order(again.graph, pairs)):
        return _assessed(again, node_order=tuple(file), notes=_FOLLOWED)
    unmoved = place_again(given, passes_without(plan, TASKS, COPIES, ORDER))
    return _assessed(unmoved, node_order=(), notes=(f"The file keeps its order, since {_OBSTACLE}. {_ADVICE}",))


def _assessed(plan: Plan, **findings: Any) -> Plan:
    return replace(plan, runtime=Assessment(total_bytes=plan.summary.arena_bytes, **findings))


def _in_file_order(graph: Graph) -> Graph:
    """The tasks of a body stay behind their node's."""
    places = {step.index: place for place, step in enumerate(file_of(graph).main.steps)}
    place, keys = 0, {}
    for task in graph.tasks:
        place = keys[task.id] = places.get(index, place) if (index := node_index(task)) is not None else place
    tasks = zip(sorted(graph.tasks, key=lambda task: keys[task.id]), graph.tasks, strict=True)
    return replace(graph, tasks=tuple(replace(task, order_in_graph=old.order_in_graph) for task, old in tasks))
