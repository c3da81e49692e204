"""Hands a graph's liveness to the native search, and applies the order that it finds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memplan import _native
from memplan.lifetimes.guards import without_ordering
from memplan.lifetimes.storages import StorageMap, map_storages
from memplan.model.graph import Graph
from memplan.model.plans import Summary
from memplan.passes.context import PassContext, PassResult
from memplan.passes.precedence import apply_order, precedence_edges
from memplan.passes.reorder.liveness import apply_weights, liveness_tables, region_weights
from memplan.runtimes.verdict import judge
from memplan.solve.placing import place_graph
from memplan.util.bulk import Ints, exact_sum
from memplan.util.errors import InputError

_FEW_TASKS = 500
_QUICK = 0.01  # of the effort
_LOOSE = 1.02  # times the floor


class _FoundOrder(NamedTuple):
    order: Ints
    before: Ints  # peaks, by region
    after: Ints
    weights: Ints


def reorder_tasks(graph: Graph, context: PassContext) -> PassResult | None:
    """None unless the regions' peaks exceed the capacities by less, or else add up to less, than in the given order."""
    free = without_ordering(graph)
    storage_map = map_storages(free, context.options.keep_inputs, context.merge_chains)
    tables, memories = liveness_tables(storage_map, context.options)
    edges, room = precedence_edges(free, storage_map), _room(storage_map, context.options.capacity)

    def search(weights: Ints, restores: bool = True) -> _FoundOrder:
        order, before, after = _native.reorder(
            tasks=len(free.tasks),
            edges=edges,
            effort=context.budget.effort,
            restores=restores,
            keep_going=lambda *_: not context.budget.clock.must_stop(),
            **apply_weights(tables, weights)._asdict(),
        )
        return _FoundOrder(order, before // weights, after // weights, weights)

    def ranking(peaks: Ints) -> tuple[int, int]:
        return sum(_excess(peaks, memories, room).values()), exact_sum(peaks)

    found = search(region_weights(tables, []))
    over = _excess(found.after, memories, room)
    if over and len(over) < len(set(memories)):  # bytes gained elsewhere are no help to a memory that is too small
        second = search(region_weights(tables, [region for region, name in enumerate(memories) if name in over]))
        found = min(found, second, key=lambda candidate: ranking(candidate.after))
    if ranking(found.after) >= ranking(found.before):
        return None
    record = {"peak_live_bytes_before": exact_sum(found.before), "peak_live_bytes_after": exact_sum(found.after)}
    near = _in_order(free, found.order, edges)
    # On the way back to the given order, all room below the peak gets used. That can be too tight to pack.
    if (plan := _quick_plan(near, context)) and plan.arena_bytes > _LOOSE * plan.lower_bound_bytes:
        far = _in_order(free, search(found.weights, restores=False).order, edges)
        if (rival := _quick_plan(far, context)) and rival.arena_bytes <= plan.lower_bound_bytes:
            return PassResult(far, record)
    return PassResult(near, record)


def _in_order(graph: Graph, order: Ints, edges: Ints) -> Graph:
    return apply_order(graph, [graph.tasks[position] for position in _delay_just_in_time(graph, order.tolist(), edges)])


def _quick_plan(graph: Graph, context: PassContext) -> Summary | None:
    """None for a small graph, which the full search packs well, and where no smaller plan is wanted."""
    if len(graph.tasks) < _FEW_TASKS or not context.budget.effort or context.budget.clock.must_stop():
        return None
    try:
        budget = context.budget.aside(_QUICK * context.budget.effort)
        plan = place_graph(graph, context.options, budget, context.merge_chains)
    except InputError:  # the driver will say so
        return None
    return None if context.options.capacity and judge(plan).fits else plan.summary


def _delay_just_in_time(graph: Graph, order: list[int], edges: Ints) -> list[int]:
    """Move each task whose attrs ask for it to just before its first successor, or else to the end."""
    delayed = {position for position, task in enumerate(graph.tasks) if task.attrs and task.attrs.get("just_in_time")}
    if not delayed:
        return order
    step = {position: index for index, position in enumerate(order)}
    due = step | dict.fromkeys(delayed, len(order))
    for earlier, later in reversed(edges.tolist()):  # successors first, since they may be delayed too
        if earlier in delayed:
            due[earlier] = min(due[earlier], due[later])
    return sorted(order, key=due.__getitem__)


def _room(storage_map: StorageMap, capacity: Mapping[str, int]) -> dict[str, int]:
    """What the registers that may not share leave of each capacity."""
    room = dict(capacity)
    for storage in storage_map.storages:
        if storage.register.memory in room and not (storage.may_share or storage.register.external):
            room[storage.register.memory] -= storage.size * storage.register.register_num
    return room


def _excess(peaks: Ints, memories: Sequence[str], room: Mapping[str, int]) -> dict[str, int]:
    used: Counter[str] = Counter()
    for name, peak in zip(memories, peaks.tolist(), strict=True):
        used[name] += peak
    return {name: total - room[name] for name, total in used.items() if total > room.get(name, total)}
