"""A plan's order and waits, written as the Plan's ranks and as the ctrl regsts that OneFlow's actors follow."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress, pairwise
from typing import Any

from memplan.formats.oneflow import schema
from memplan.formats.oneflow.blocks import BlockEditor
from memplan.formats.oneflow.dependencies import ordered_updates, regst_edges, stream_orders
from memplan.formats.oneflow.document import PlanDocument, Regst
from memplan.formats.proto.schema import Node
from memplan.lifetimes.index import index_of
from memplan.model.graph import Graph
from memplan.model.plans import NOT_SHARED, CtrlRegister, Plan
from memplan.model.wording import Names
from memplan.util.errors import OutputError, quoted
from memplan.util.paths import Pair, has_path, pair_array

_CTRL_TABLE = "ctrl_regst_desc_id2producer_task_id"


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
    position = index_of(graph).position
    edges = regst_edges(graph)
    links = _chain_edges(graph, target, loosened, set(edges))
    forward = [(position[ctrl.source], position[ctrl.target]) for ctrl in plan.ctrl_registers if ctrl.lag == 0]
    updates = [(position[given.tasks[a].id], position[given.tasks[b].id]) for a, b in ordered_updates(target, given)]
    for wanted in (forward, sorted(set(updates))):
        links += _not_implied(graph, edges + links, wanted)
    waits = [CtrlRegister(graph.tasks[first].id, graph.tasks[second].id, 0, "schedule") for first, second in links]
    return [*waits, *(ctrl for ctrl in plan.ctrl_registers if ctrl.lag)]


def _chain_edges(graph: Graph, target: PlanDocument, loosened: set[int], edges: set[Pair]) -> list[Pair]:
    """From each task to the next, in the chains that lost an ordering regst."""
    tasks = graph.tasks
    return [
        (first, second)
        for order in stream_orders(target, graph)
        for first, second in pairwise(order)
        if tasks[first].chain_id in loosened
        and (first, second) not in edges
        and tasks[first].runs == tasks[second].runs
    ]


def _not_implied(graph: Graph, edges: list[Pair], wanted: list[Pair]) -> list[Pair]:
    names = Names(graph)
    for one, other in wanted:
        if one > other:
            both = " and ".join(quoted(names.task(graph.tasks[position])) for position in (one, other))
            raise OutputError(f"tasks {both} use a regst that one of them changes, and the new order swaps them")
    missing = list(compress(wanted, ~has_path(pair_array(edges), pair_array(wanted))))
    for first, second in ((graph.tasks[one], graph.tasks[other]) for one, other in missing):
        if first.runs != second.runs:
            raise OutputError(
                f"task {quoted(names.task(second))} must wait for {quoted(names.task(first))}, "
                "but a ctrl regst cannot link tasks that run a different number of times in an iteration"
            )
    return missing


def _wanted_ctrl_regsts(
    waits: list[CtrlRegister], spare_ids: Iterator[int]
) -> Iterator[tuple[int, str, int, list[int]]]:
    """The id, key, producer and consumers of each new regst."""
    guards: dict[int, list[int]] = defaultdict(list)
    for ctrl in waits:
        if ctrl.lag == 0:
            regst_id = next(spare_ids)
            yield regst_id, f"out_ctrl_{regst_id}", int(ctrl.source), [int(ctrl.target)]
        else:
            # A producer cannot run again until its consumers hand the regst back: that is the wait.
            guards[int(ctrl.target)].append(int(ctrl.source))
    for producer, consumers in guards.items():
        yield next(spare_ids), schema.GUARD_KEY, producer, consumers


def write_ctrl_regsts(
    waits: list[CtrlRegister], target: PlanDocument, stale: list[Regst], blocks: BlockEditor | None
) -> None:
    stale_ids = {regst.id for regst in stale}
    for producer in {regst.producer for regst in stale}:
        task = target.tasks[producer]
        ids = [entry.child("value").get("regst_desc_id") for entry in task.children("produced_regst_desc")]
        task.remove("produced_regst_desc", [i for i, key in enumerate(ids) if key in stale_ids])
    new_inputs: dict[int, list[int]] = {consumer: [] for regst in stale for consumer in regst.consumers}
    producers = {}
    for regst_id, key, producer, consumers in _wanted_ctrl_regsts(waits, target.spare_ids(target.regsts)):
        task = target.tasks[producer]
        regst = _ctrl_regst(regst_id, task, consumers, blocks)
        task.add("produced_regst_desc", {"key": key, "value": regst})
        producers[regst_id] = producer
        for consumer in consumers:
            new_inputs.setdefault(consumer, []).append(regst_id)
    for consumer, added in new_inputs.items():
        _edit_ctrl_inputs(target.tasks[consumer], stale_ids, added)
    # A text dump is made before this table is filled in, and OneFlow fills it in later.
    if not target.legacy and target.document.root.has("ctrl_regst_desc_info"):
        table = target.document.root.child("ctrl_regst_desc_info")
        rows = table.children(_CTRL_TABLE)
        table.remove(_CTRL_TABLE, [i for i, row in enumerate(rows) if row.get("key") in stale_ids])
        for regst_id, producer in producers.items():
            table.add(_CTRL_TABLE, {"key": regst_id, "value": producer})


def _ctrl_regst(regst_id: int, producer: Node, consumers: list[int], blocks: BlockEditor | None) -> dict[str, Any]:
    host: dict[str, Any] = {"device_type": schema.CPU, "device_id": 0}
    regst = {
        "regst_desc_id": regst_id,
        "producer_task_id": producer.get("task_id"),
        "consumer_task_id": consumers,
        "min_register_num": 1,
        "max_register_num": 1,
        "register_num": 1,
        "mem_case": host if blocks else {"host_mem": {}},
        "regst_desc_type": {"ctrl_regst_desc": {}},
    }
    if blocks is None:
        return regst | {"enable_mem_sharing": False, "mem_shared_id": NOT_SHARED}
    block = {
        "job_id": [producer.get("job_id", 0)],
        "machine_id": producer.get("machine_id", 0),
        "mem_case": host,
        "enable_reuse_mem": False,
        "mem_size": 0,
        "thrd_id_hint": producer.get("thrd_id", -1),
    }
    return regst | {"enable_reuse_mem": False, "mem_block_id": blocks.add(block), "mem_block_offset": 0}


def _edit_ctrl_inputs(task: Node, stale_ids: set[int], added: list[int]) -> None:
    entries = task.children("consumed_regst_desc_id")
    index = next((i for i, entry in enumerate(entries) if entry.get("key") == schema.CTRL_INPUT_KEY), None)
    if index is None:
        if added:
            task.add("consumed_regst_desc_id", {"key": schema.CTRL_INPUT_KEY, "value": {"regst_desc_id": added}})
        return
    id_set = entries[index].child("value")
    ids = id_set.values("regst_desc_id")
    if not added and stale_ids.issuperset(ids):
        task.remove("consumed_regst_desc_id", [index])
        return
    id_set.remove("regst_desc_id", [i for i, key in enumerate(ids) if key in stale_ids])
    for regst_id in added:
        id_set.add("regst_desc_id", regst_id)
