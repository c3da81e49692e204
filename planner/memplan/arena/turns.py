"""Orders of steps that keep every wait, and the promise that exclusive chains take turns."""

import heapq
from collections.abc import Mapping, Sequence
from itertools import pairwise

from memplan.arena.schedule import Turn
from memplan.errors import InputError, listed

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
    needs = {index: opened_before[turn.close] & ~(1 << index) for index, turn in enumerate(turns)}
    order: list[Turn] = []
    done = 0
    while needs:
        ready = [index for index, needed in needs.items() if not needed & ~done]
        if not ready:
            chains = listed(sorted({turns[index].chain for index in needs}))
            raise DeadlockError(f"the plan deadlocks: of the exclusive chains {chains}, none can run wholly first")
        chosen = ready[0]
        if priority:
            going_on = [index for index in ready if order and turns[index].chain == order[-1].chain]
            chosen = min(going_on or ready, key=lambda index: priority[turns[index].chain])
        order.append(turns[chosen])
        done |= 1 << chosen
        del needs[chosen]
    for one, other in pairwise(order):
        if one.chain != other.chain:
            dag[other.open].append(one.close)
    return order
