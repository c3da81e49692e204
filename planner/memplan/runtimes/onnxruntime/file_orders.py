"""Orders for a file's nodes, and whether onnxruntime would be the worse for one."""

from collections.abc import Sequence
from dataclasses import replace

from memplan.formats.onnx.node_order import complete_order, node_index, planned_nodes, predecessors
from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.model.registry import all_passes
from memplan.runtimes.onnxruntime.allocation import peak_bytes
from memplan.runtimes.onnxruntime.model_file import file_of
from memplan.runtimes.onnxruntime.orders import deciding_pairs, default_order, priority_order
from memplan.runtimes.onnxruntime.program import Order, Program, roughly_optimized
from memplan.util.paths import Pair


def default_peak(program: Program, file: Order) -> int:
    return peak_bytes(program, default_order(program, file))


def priority_peak(program: Program, file: Order) -> int:
    return peak_bytes(program, priority_order(program, file))


def is_harmless(program: Program, file: Order) -> bool:
    """Whether a session, in either order, needs no more for this file than its default order does for the input."""
    for form in (program, roughly_optimized(program)):
        orders = (default_order(form, list(program.nodes)), default_order(form, file), priority_order(form, file))
        for reuses in (True, False):
            before, *after = (peak_bytes(form, order, reuses=reuses) for order in orders)
            if max(after) > before:
                return False
    return True


def pairs_to_keep(graph: Graph, program: Program) -> list[Pair]:
    """Those that decide the default order. In a file that is not sorted, some go against the data, and are left out."""
    places = {step.index: place for place, step in enumerate(file_of(graph).main.steps)}
    forms = (program, roughly_optimized(program))
    pairs = {pair for form in forms for pair in deciding_pairs(form, list(program.nodes))}
    return sorted(pair for pair in pairs if places[pair[0]] < places[pair[1]])


def with_pairs_kept(graph: Graph, pairs: Sequence[Pair]) -> Graph:
    """For a graph in the file's order. A pair also holds through nodes that have no task."""
    ids = {index: task.id for task in graph.tasks if (index := node_index(task)) is not None}
    earlier, waits = predecessors(file_of(graph).main.steps, pairs), dict[int, set[str]]()
    for index in (step.index for step in file_of(graph).main.steps):
        waits[index] = {name for one in earlier[index] for name in ([ids[one]] if one in ids else waits[one])}
    by_task = {name: sorted(waits[index]) for index, name in ids.items()}
    tasks = (replace(t, after=tuple(dict.fromkeys((*t.after, *by_task.get(t.id, ()))))) for t in graph.tasks)
    return replace(graph, tasks=tuple(tasks))


def file_order(graph: Graph, pairs: Sequence[Pair] = ()) -> list[int]:
    return complete_order(file_of(graph).main.steps, planned_nodes(graph), pairs)


def passes_without(plan: Plan, *changes: str) -> set[str]:
    return {name for name in plan.options.passes if all_passes()[name].changes not in changes}
