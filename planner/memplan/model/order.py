"""Ranks for tasks that have none, and the cycles that prevent them."""

import heapq
from collections.abc import Sequence

from memplan.util.errors import InputError, quoted


def first_ready_order(names: Sequence[str], waits_for: Sequence[Sequence[int]]) -> list[int]:
    """Indices in running order: next is always the ready task with the lowest index."""
    successors: list[list[int]] = [[] for _ in names]
    missing = [len(earlier) for earlier in waits_for]
    for task, earlier in enumerate(waits_for):
        for other in earlier:
            successors[other].append(task)
    ready = [task for task, count in enumerate(missing) if count == 0]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for successor in successors[order[-1]]:
            missing[successor] -= 1
            if missing[successor] == 0:
                heapq.heappush(ready, successor)
    if len(order) < len(names):
        cycle = [quoted(names[task]) for task in _find_cycle(waits_for, missing)]
        shown = cycle if len(cycle) <= 12 else [*cycle[:10], f"({len(cycle) - 10:,} more)"]
        raise InputError(f"tasks wait for each other in a cycle: {' -> '.join([*shown, cycle[0]])}")
    return order


def _find_cycle(waits_for: Sequence[Sequence[int]], missing: Sequence[int]) -> list[int]:
    task = next(index for index, count in enumerate(missing) if count)
    visited: dict[int, int] = {}
    while task not in visited:
        visited[task] = len(visited)
        task = next(other for other in waits_for[task] if missing[other])
    return list(visited)[visited[task] :][::-1]
