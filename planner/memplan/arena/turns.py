"""Orders of steps that keep every wait, and the promise that exclusive chains take turns."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from memplan.arena.schedule import Turn
from memplan.util.errors import InputError, listed

Dag = list[list[int]]  # for each node, those that it waits for


class DeadlockError(InputError):
    """Some steps of a plan can never run."""


def followers_of(dag: Dag) -> Dag:
    followers: Dag = [[] for _ in dag]
    for node, sources in enumerate(dag):
        for source in sources:
            followers[source].append(node)
    return followers


def first_order(dag: Dag) -> list[int]:
    """Next is always the lowest node that is ready."""
    followers, missing = followers_of(dag), [len(sources) for sources in dag]
    ready = [node for node, count in enumerate(missing) if not count]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for follower in followers[order[-1]]:
            missing[follower] -= 1
            if not missing[follower]:
                heapq.heappush(ready, follower)
    if len(order) < len(dag):
        raise DeadlockError("the plan deadlocks: its ctrl registers make tasks wait for each other in a cycle")
    return order


def take_turns(dag: Dag, turns: Sequence[Turn], priority: Mapping[int, float] | None = None) -> list[Turn]:
    """Add waits to `dag` that keep these turns of different chains apart, and return them in order.

    With a `priority` for each chain, a chain goes on for as many iterations as it can, so that those overlap.
    """
    opened_before = [0] * len(dag)  # a bit for each turn
    for index, turn in enumerate(turns):
        opened_before[turn.open] |= 1 << index
    for node in first_order(dag):
        for source in dag[node]:
            opened_before[node] |= opened_before[source]
    needs = [opened_before[turn.close] & ~(1 << index) for index, turn in enumerate(turns)]
    order = list(_order_turns(turns, needs, priority))
    if stuck := set(turns).difference(order):
        chains = listed(sorted({turn.chain for turn in stuck}))
        raise DeadlockError(
            f"the plan deadlocks: the exclusive chains {chains} wait for each other, "
            "so none can finish before the others start"
        )
    for one, other in pairwise(order):
        if one.chain != other.chain:
            dag[other.open].append(one.close)
    return order


def _order_turns(turns: Sequence[Turn], needs: Sequence[int], priority: Mapping[int, float] | None) -> Iterator[Turn]:
    """Each turn that can ever run, after those whose bits it `needs`."""
    held_up_by: list[list[int]] = [[] for _ in turns]
    ready: list[tuple[float, int]] = []
    ready_in: dict[int, list[tuple[float, int]]] = defaultdict(list)  # the same again, by chain
    done, offered, going_on = 0, list(range(len(turns))), ready
    while True:
        for index in offered:
            if missing := needs[index] & ~done:
                held_up_by[missing.bit_length() - 1].append(index)
                continue
            chain = turns[index].chain
            for heap in (ready, ready_in[chain]):
                heapq.heappush(heap, (priority[chain] if priority else 0, index))
        for heap in (ready, going_on):
            while heap and done >> heap[0][1] & 1:
                heapq.heappop(heap)
        if not ready:
            return
        _, index = (going_on or ready)[0]
        yield turns[index]
        done |= 1 << index
        offered, going_on = held_up_by[index], ready_in[turns[index].chain] if priority else ready
