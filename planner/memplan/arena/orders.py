"""Orders in which a runtime may start and finish the steps of several iterations, chosen to expose a missing wait.

Node i x steps + s is step s in iteration i. An order is a list of events: 2 x node starts it, and one more finishes it.
"""

import heapq
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from memplan.arena.accesses import StepAccesses, boundaries
from memplan.arena.schedule import StepSchedule, Turn
from memplan.arena.turns import Dag, first_order, followers_of, take_turns
from memplan.util.paths import has_path, pair_array


def unroll_steps(schedule: StepSchedule, iterations: int, rng: random.Random | None = None) -> Dag:
    """With `rng`, exclusive chains take their turns in an order of its choosing."""
    count = len(schedule.steps)
    dag = [
        [(iteration - lag) * count + source for source, lag in sorted(waits) if lag <= iteration]
        for iteration in range(iterations)
        for waits in schedule.waits
    ]
    for turns in schedule.turns:
        every = [Turn(t.chain, t.open + i * count, t.close + i * count) for i in range(iterations) for t in turns]
        take_turns(dag, every, {turn.chain: rng.random() for turn in turns} if rng else None)
    return dag


def serial_order(nodes: Iterable[int]) -> list[int]:
    return [event for node in nodes for event in (2 * node, 2 * node + 1)]


def seeded_order(dag: Dag, rng: random.Random, *, run_ahead: bool) -> list[int]:
    """Events by random priority. If `run_ahead`, later steps go first, and so run as far ahead as they are let."""
    followers, missing = followers_of(dag), [len(sources) for sources in dag]

    def entry(event: int) -> tuple[float, int]:
        return rng.random() * (-event if run_ahead else 1), event

    ready = sorted(entry(2 * node) for node, count in enumerate(missing) if not count)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        node, finished = divmod(order[-1], 2)
        if not finished:
            heapq.heappush(ready, entry(2 * node + 1))
            continue
        for follower in followers[node]:
            missing[follower] -= 1
            if not missing[follower]:
                heapq.heappush(ready, entry(2 * follower))
    return order


def targeted_orders(dag: Dag, steps: Sequence[StepAccesses]) -> Iterator[list[int]]:
    """For each writer that need not wait for an earlier user of its bytes, an order in which the two overlap.

    Chance alone seldom finds the one order in which a missing wait matters. Only the bytes say whether it does.
    """
    order = first_order(dag)
    position = {node: index for index, node in enumerate(order)}
    edges = pair_array([(position[source], position[node]) for node in order for source in dag[node]])
    pairs = pair_array(sorted(set(_reuse_pairs([steps[node] for node in order], steps))))
    for user, writer in pairs[~has_path(edges, pairs)].tolist():
        slow, fast = order[user], order[writer]
        before = _ancestors(dag, [slow, fast])
        yield [
            *serial_order(node for node in order if node in before),
            *(2 * slow, 2 * fast, 2 * fast + 1, 2 * slow + 1),
            *serial_order(node for node in order if node not in before and node not in (slow, fast)),
        ]


def _reuse_pairs(in_order: Sequence[StepAccesses], steps: Sequence[StepAccesses]) -> Iterator[tuple[int, int]]:
    """Positions of a user of some bytes, and of the next to write them."""
    index = {memory: {a: i for i, a in enumerate(addresses)} for memory, addresses in boundaries(steps).items()}
    holders = {memory: np.full(len(addresses), -1) for memory, addresses in index.items()}
    users: dict[int, list[int]] = defaultdict(list)
    for position, work in enumerate(in_order):
        for _, memory, begin, end, value in work.writes:
            held = holders[memory][index[memory][begin] : index[memory][end]]
            for old in {int(held[0]), *held[1:][held[1:] != held[:-1]].tolist()}:
                yield from ((user, position) for user in users[old])
            held[:] = value
        for access in (*work.replaces, *work.writes, *work.reads):
            users[access.value].append(position)


def _ancestors(dag: Dag, nodes: list[int]) -> set[int]:
    found: set[int] = set()
    while nodes:
        fresh = set(dag[nodes.pop()]) - found
        found |= fresh
        nodes += fresh
    return found
