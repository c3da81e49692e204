"""Orders in which a runtime may run two iterations of a plan file, by the oracle's edges and the exclusive chains."""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import count, pairwise, permutations, product

from oracle import Oracle

ITERATIONS = 2


def unrolled_waits(document):
    """For each (task, iteration), those that it waits for. Iterations that do not overlap follow each other."""
    oracle = Oracle(document)
    waits = {(task, iteration): set() for iteration in range(ITERATIONS) for task in oracle.rank}
    for source, target, lag in oracle.edges():
        for iteration in range(lag, ITERATIONS):
            waits[target, iteration].add((source, iteration - lag))
    if not oracle.pipelined:
        for task, iteration in product(oracle.rank, range(1, ITERATIONS)):
            waits[task, iteration].update((other, iteration - 1) for other in oracle.rank)
    return waits


def allowed_orders(document, rng):
    """Without end. By turns, the latest task in the file goes first, or a few chance tasks go as late as they can."""
    waits = unrolled_waits(document)
    for attempt in count(rng.randrange(3)):
        priority = {step: -index for index, step in enumerate(waits)} if attempt % 3 == 0 else _by_chance(waits, rng)
        yield _by_priority(_with_turns(waits, document, rng), priority)


def _by_chance(waits, rng):
    return {step: rng.random() + (rng.random() < 0.2) for step in waits}


def _with_turns(waits, document, rng):
    chains = defaultdict(list)
    for task in document["tasks"]:
        chains[task["chain_id"]].append(task["id"])
    for group in document.get("exclusive_chains", []):
        orders = list(permutations(group))
        rng.shuffle(orders)
        waits = next(filter(None, (_in_turn(waits, [chains[chain] for chain in order]) for order in orders)))
    return waits


def _in_turn(waits, chains):
    """None if they cannot run in this order."""
    waits = {step: set(earlier) for step, earlier in waits.items()}
    turns = [[(task, iteration) for task in tasks] for iteration in range(ITERATIONS) for tasks in chains]
    for one, other in pairwise(turns):
        for step in other:
            waits[step].update(one)
    try:
        TopologicalSorter(waits).prepare()
    except CycleError:
        return None
    return waits


def _by_priority(waits, priority):
    sorter, ready, order = TopologicalSorter(waits), [], []
    sorter.prepare()
    while sorter.is_active():
        ready += sorter.get_ready()
        order.append(min(ready, key=priority.get))
        ready.remove(order[-1])
        sorter.done(order[-1])
    return order
