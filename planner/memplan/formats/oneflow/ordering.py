"""A new order of tasks, as ranks in the Plan and as the waits that make OneFlow's actors follow it."""

from collections import defaultdict
from itertools import compress, pairwise

from memplan.formats.oneflow.dependencies import lanes, ordered_updates, regst_edges
from memplan.formats.oneflow.document import PlanDocument
from memplan.model.graph import Graph
from memplan.model.plans import CtrlRegister, Plan
from memplan.util.errors import OutputError
from memplan.util.paths import Pair, has_path, pair_array


def write_ranks(graph: Graph, target: PlanDocument, given: Graph) -> None:
    """The Plan's own numbers are dealt out again: over all tasks, or in the layout of 1.0 within each chain."""
    if [task.id for task in graph.tasks] == [task.id for task in given.tasks]:
        return
    groups = defaultdict(list)
    for task in graph.tasks:
        node = target.tasks[int(task.id)]
        if node.has("task_set_info"):
            groups["order_in_graph", 0].append(node.child("task_set_info"))
        elif node.has("order_in_chain"):
            groups["order_in_chain", task.chain_id].append(node)
    for (field, _), nodes in groups.items():
        for node, rank in zip(nodes, sorted(node.get(field) for node in nodes), strict=True):
            node.set(field, rank)


def all_waits(plan: Plan, target: PlanDocument, given: Graph) -> list[CtrlRegister]:
    """The plan's ctrl registers and, for the ordering regsts that it dropped, those of its own order."""
    graph = plan.graph
    kept = {register.id for register in graph.registers}
    loosened = {task.chain_id for task in given.tasks if not kept.issuperset(task.writes)}
    if not loosened:
        return list(plan.ctrl_registers)
    position = {task.id: index for index, task in enumerate(graph.tasks)}
    edges = regst_edges(graph)
    links = _links(graph, target, loosened, set(edges))
    forward = [(position[ctrl.source], position[ctrl.target]) for ctrl in plan.ctrl_registers if ctrl.lag == 0]
    updates = [(position[given.tasks[a].id], position[given.tasks[b].id]) for a, b in ordered_updates(target, given)]
    for wanted in (forward, sorted(set(updates))):
        links += _not_implied(graph, edges + links, wanted)
    waits = [CtrlRegister(graph.tasks[first].id, graph.tasks[second].id, 0, "schedule") for first, second in links]
    return [*waits, *(ctrl for ctrl in plan.ctrl_registers if ctrl.lag)]


def _links(graph: Graph, target: PlanDocument, loosened: set[int], edges: set[Pair]) -> list[Pair]:
    """From each task to the next, in the chains that lost an ordering regst."""
    tasks = graph.tasks
    return [
        (first, second)
        for lane in lanes(target, graph)
        for first, second in pairwise(lane)
        if tasks[first].chain_id in loosened
        and (first, second) not in edges
        and tasks[first].runs == tasks[second].runs
    ]


def _not_implied(graph: Graph, edges: list[Pair], wanted: list[Pair]) -> list[Pair]:
    for one, other in wanted:
        if one > other:
            names = f"{graph.tasks[one].id} and {graph.tasks[other].id}"
            raise OutputError(f"tasks {names} use a regst that one of them changes, and the new order swaps them")
    missing = list(compress(wanted, ~has_path(pair_array(edges), pair_array(wanted))))
    for first, second in ((graph.tasks[one], graph.tasks[other]) for one, other in missing):
        if first.runs != second.runs:
            raise OutputError(f"task {second.id} must wait for {first.id}, but no ctrl regst can join their rates")
    return missing
