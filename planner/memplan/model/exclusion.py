"""Whether a promise to run chains one at a time can be kept."""

import graphlib
from collections.abc import Iterable
from itertools import groupby

from memplan.model.graph import Graph


def interleaved_chains(graph: Graph) -> tuple[int, ...]:
    """The first group of exclusive chains whose ranks do not put them one after the other."""
    for chains in graph.exclusive_chains:
        members = set(chains)
        turns = [chain for chain, _ in groupby(task.chain_id for task in graph.tasks if task.chain_id in members)]
        if len(turns) > len(set(turns)):
            return chains
    return ()


def deadlocked_chains(graph: Graph, edges: Iterable[tuple[int, int]]) -> list[int]:
    """Exclusive chains that wait for each other in a cycle, so that none can run wholly first.

    `edges` run forward, between positions in `graph.tasks`.
    """
    if not interleaved_chains(graph):
        return []  # their ranks give an order
    earlier: list[list[int]] = [[] for _ in graph.tasks]
    for source, target in edges:
        earlier[target].append(source)
    if graph.execution == "sequential":
        previous: dict[int, int] = {}
        for position, task in enumerate(graph.tasks):
            if task.chain_id in previous:
                earlier[position].append(previous[task.chain_id])
            previous[task.chain_id] = position
    bit = {chain: 1 << index for index, chain in enumerate({c for s in graph.exclusive_chains for c in s})}
    chain_ancestors = dict.fromkeys(bit, 0)  # the bits of the chains that each waits for
    task_ancestors: list[int] = []
    for task, sources in zip(graph.tasks, earlier, strict=True):
        ancestors = bit.get(task.chain_id, 0)
        for source in sources:
            ancestors |= task_ancestors[source]
        task_ancestors.append(ancestors)
        if task.chain_id in bit:
            chain_ancestors[task.chain_id] |= ancestors
    for chains in graph.exclusive_chains:
        waits = {c: [d for d in chains if d != c and chain_ancestors[c] & bit[d]] for c in chains}
        try:
            graphlib.TopologicalSorter(waits).prepare()
        except graphlib.CycleError as error:
            return sorted(set(error.args[1]))
    return []
