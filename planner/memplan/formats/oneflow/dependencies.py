"""What a pass must keep of a Plan's order, and which ctrl regsts it may drop."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from memplan.formats.oneflow.document import PlanDocument
from memplan.lifetimes.edges import edges_around_updates
from memplan.lifetimes.guards import without_guards
from memplan.lifetimes.index import index_of
from memplan.lifetimes.storages import map_storages
from memplan.model.graph import Graph, Task
from memplan.util.paths import Pair, has_path, pair_array

_BATCH_NORMS = ("normalization", "normalization_add_relu")  # their operands are mutable only in training


def with_dependencies(plan: PlanDocument, graph: Graph) -> Graph:
    """The graph with its `updates` and its `ordering` registers.

    `updates` promise edges, and OneFlow honours only regsts. So where the regsts do not order an update against
    every other user, it stays a read, and its users keep their order instead.
    """
    mutable = {task.id: _mutable_operands(plan, task) for task in graph.tasks}
    pinned: set[str] = set()
    if any(mutable.values()):
        claimed = without_guards(_with_updates(graph, mutable))
        storage_map = map_storages(claimed)
        loose = {name for name, _, ordered in _update_orders(claimed) if not ordered}
        loose |= {storage_map.aliases[r.id].storage.register.id for r in claimed.registers if r.register_num > 1}
        for storage in storage_map.storages:
            if storage.updaters and storage.register.id in loose:
                pinned.update(graph.tasks[user].id for user in storage.users)
        for task_id, names in mutable.items():
            mutable[task_id] = {name for name in names if storage_map.aliases[name].storage.register.id not in loose}
    graph = _with_updates(graph, mutable)
    ordering = set(_ordering_regsts(plan, graph, {task.chain_id for task in graph.tasks if task.id in pinned}))
    return replace(
        graph,
        tasks=tuple(replace(task, effects=True) if task.id in pinned else task for task in graph.tasks),
        registers=tuple(replace(r, ordering=True) if r.id in ordering else r for r in graph.registers),
    )


def regst_edges(graph: Graph) -> list[Pair]:
    """The edges that OneFlow's actors honour, between positions in `graph.tasks`."""
    index = index_of(graph)
    uses = (
        zip(index.writer[use.items].tolist(), use.owners.tolist(), strict=True) for use in (index.reads, index.updates)
    )
    return [pair for pairs in uses for pair in pairs]


def ordered_updates(plan: PlanDocument, graph: Graph) -> list[Pair]:
    """The users of a mutable operand, one of them its updater, that the Plan's regsts put in order."""
    claimed = _with_updates(graph, {task.id: _mutable_operands(plan, task) for task in graph.tasks})
    return [pair for _, pair, ordered in _update_orders(claimed) if ordered]


def _update_orders(graph: Graph) -> Iterator[tuple[str, Pair, bool]]:
    edges = edges_around_updates(index_of(graph)).tolist()
    wanted = [(graph.registers[row].id, (source, target)) for row, source, target in edges]
    ordered = has_path(pair_array(regst_edges(graph)), pair_array([pair for _, pair in wanted]))
    return ((name, pair, found) for (name, pair), found in zip(wanted, ordered.tolist(), strict=True))


def stream_orders(plan: PlanDocument, graph: Graph) -> list[list[int]]:
    """The positions of the tasks of each chain on each stream. OneFlow links each of them to the next."""
    found = defaultdict(list)
    for position, task in enumerate(graph.tasks):
        found[task.chain_id, plan.tasks[int(task.id)].get("thrd_id")].append(position)
    return list(found.values())


def _mutable_operands(plan: PlanDocument, task: Task) -> set[str]:
    modifiers = plan.attributes[int(task.id)].child("arg_modifier_signature").children("ibn2input_blob_modifier")
    slots = {entry.get("key") for entry in modifiers if entry.child("value").get("is_mutable", False)}
    bindings = plan.tasks[int(task.id)].child("exec_sequence", "exec_node").children("bn_in_op2regst_desc_id")
    return {str(entry.get("value")) for entry in bindings if entry.get("key") in slots}.intersection(task.reads)


def _with_updates(graph: Graph, mutable: dict[str, set[str]]) -> Graph:
    tasks = (_mark_updates(task, mutable[task.id]) if mutable[task.id] else task for task in graph.tasks)
    return replace(graph, tasks=tuple(tasks))


def _mark_updates(task: Task, names: set[str]) -> Task:
    updates = (*task.updates, *(name for name in task.reads if name in names))
    reads = tuple(name for name in task.reads if name not in names)
    return replace(task, reads=reads, updates=updates, statistics=updates if task.op in _BATCH_NORMS else ())


def _ordering_regsts(plan: PlanDocument, graph: Graph, pinned_chains: set[int]) -> Iterator[str]:
    """Ctrl regsts from a task to the next of its chain, for which the operator did not ask."""
    pairs = (pair for order in stream_orders(plan, graph) for pair in pairwise(order))
    for first, second in ((graph.tasks[one], graph.tasks[other]) for one, other in pairs):
        asked_for = plan.attributes[int(second.id)].child("op_conf").values("ctrl_in_op_name")
        if first.chain_id in pinned_chains or None in (first.layer, second.layer) or first.layer in asked_for:
            continue
        for regst in (plan.regsts[int(name)] for name in first.writes):
            if regst.is_ctrl and not regst.is_guard and regst.consumers == (int(second.id),):
                yield str(regst.id)
