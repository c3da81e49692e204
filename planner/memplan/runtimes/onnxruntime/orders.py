"""The two orders in which onnxruntime can run a file. Both look only at where the nodes stand in it."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import pairwise

from memplan.runtimes.onnxruntime.program import Order, Program

_URGENT = ("Shape", "Size")
_ROOT = -1  # stands for the caller, who waits for every node that no other needs


def default_order(program: Program, file: Order) -> list[int]:
    """Depth first from the last nodes. Of the nodes that one needs, that which stands last in the file runs first."""
    return [index for index, _ in _walk(program, file)]


def priority_order(program: Program, file: Order) -> list[int]:
    """PRIORITY_BASED: the file's order, but a Shape or a Size runs as soon as it can."""
    keys = {index: (program.nodes[index].op not in _URGENT, place, index) for index, place in _places(program, file)}
    missing = {index: len(producers) for index, producers in program.producers.items()}
    ready, order = sorted(keys[index] for index, count in missing.items() if not count), []
    while ready:
        order.append(heapq.heappop(ready)[-1])
        for consumer in program.consumers[order[-1]]:
            missing[consumer] -= 1
            if not missing[consumer]:
                heapq.heappush(ready, keys[consumer])
    return order


def deciding_pairs(program: Program, file: Order) -> Iterator[tuple[int, int]]:
    """Pairs (earlier, later) of nodes. Every file that keeps them has the same default order as this one."""
    visited: dict[int, list[int]] = {}
    for index, consumer in _walk(program, file):
        visited.setdefault(consumer, []).append(index)
    for siblings in visited.values():
        yield from pairwise(reversed(siblings))


def _walk(program: Program, file: Order) -> Iterator[tuple[int, int]]:
    """Each node in the default order, with the one from which the search reached it."""
    places = dict(_places(program, file))

    def entries(nodes: Iterable[int], consumer: int) -> list[tuple[int, int, bool]]:
        return [(index, consumer, False) for index in sorted(nodes, key=places.__getitem__)]

    stack, seen = entries((index for index, users in program.consumers.items() if not users), _ROOT), set()
    while stack:
        index, consumer, is_done = stack.pop()
        if is_done:
            yield index, consumer
        elif index not in seen:
            seen.add(index)
            stack += [(index, consumer, True), *entries(program.producers[index], index)]


def _places(program: Program, file: Order) -> Iterator[tuple[int, int]]:
    return ((index, place) for place, index in enumerate(file) if index in program.nodes)
