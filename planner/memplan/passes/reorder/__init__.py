"""A new order of the tasks, with fewer bytes live at the peak."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memplan import _native
from memplan.bulk import Ints, exact_sum
from memplan.model.graph import Graph
from memplan.passes.goal import Changed, Goal
from memplan.passes.guards import without_ordering
from memplan.passes.precedence import in_order, precedence
from memplan.passes.reorder.liveness import favouring, liveness, weighted
from memplan.storage import Usage, analyse


class _Found(NamedTuple):
    order: Ints
    before: Ints  # peaks, by region
    after: Ints


def reordered(graph: Graph, goal: Goal) -> Changed | None:
    """None unless the regions' peaks exceed the capacities by less, or else add up to less, than in the given order."""
    free = without_ordering(graph)
    usage = analyse(free, goal.options.keep_inputs, goal.one_clock)
    tables, memories = liveness(usage, goal.options)
    edges, room = precedence(free, usage), _room(usage, goal.options.capacity)

    def search(weights: Ints) -> _Found:
        order, before, after = _native.reorder(
            tasks=len(free.tasks),
            edges=edges,
            effort=goal.budget.effort,
            keep_going=lambda *_: not goal.budget.clock.must_stop(),
            **weighted(tables, weights)._asdict(),
        )
        return _Found(order, before // weights, after // weights)

    def need(peaks: Ints) -> tuple[int, int]:
        return sum(_excess(peaks, memories, room).values()), exact_sum(peaks)

    found = search(favouring(tables, []))
    over = _excess(found.after, memories, room)
    if over and len(over) < len(set(memories)):  # bytes gained elsewhere are no help to a memory that is too small
        second = search(favouring(tables, [region for region, name in enumerate(memories) if name in over]))
        found = min(found, second, key=lambda candidate: need(candidate.after))
    if need(found.after) >= need(found.before):
        return None
    record = {"peak_live_bytes_before": exact_sum(found.before), "peak_live_bytes_after": exact_sum(found.after)}
    order = _delay_just_in_time(free, found.order.tolist(), edges)
    return Changed(in_order(free, [free.tasks[position] for position in order]), record)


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


def _room(usage: Usage, capacity: Mapping[str, int]) -> dict[str, int]:
    """What the registers that may not share leave of each capacity."""
    room = dict(capacity)
    for storage in usage.storages:
        if storage.register.memory in room and not (storage.may_share or storage.register.external):
            room[storage.register.memory] -= storage.size * storage.register.register_num
    return room


def _excess(peaks: Ints, memories: Sequence[str], room: Mapping[str, int]) -> dict[str, int]:
    used: Counter[str] = Counter()
    for name, peak in zip(memories, peaks.tolist(), strict=True):
        used[name] += peak
    return {name: total - room[name] for name, total in used.items() if total > room.get(name, total)}
