"""Whether a promise to run chains one at a time can be kept."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, pairwise

from memplan.model.graph import Graph, task_columns


def interleaved_chains(graph: Graph) -> tuple[int, ...]:
    """The first group of exclusive chains whose ranks do not put them one after the other."""
    return next(iter(_interleaved_groups(graph)), ())


def _interleaved_groups(graph: Graph) -> list[tuple[int, ...]]:
    if not graph.exclusive_chains:
        return []
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for turn, (chain, _) in enumerate(groupby(task_columns(graph)["chain_id"])):
        first.setdefault(chain, turn)
        last[chain] = turn
    by_start = {group: sorted({*group} & first.keys(), key=first.__getitem__) for group in graph.exclusive_chains}
    return [group for group, chains in by_start.items() if any(last[a] > first[b] for a, b in pairwise(chains))]


def deadlocked_chains(graph: Graph, edges: Iterable[tuple[int, int]]) -> list[int]:
    """Exclusive chains that wait for each other in a cycle, so that none can run wholly first.

    `edges` run forward, between positions in `graph.tasks`.
    """
    if not (groups := _interleaved_groups(graph)):
        return []  # their ranks give an order
    chains, own = task_columns(graph)["chain_id"], defaultdict(list)
    for position, chain in enumerate(chains):
        own[chain].append(position)
    later: list[list[int]] = [[] for _ in chains]
    in_chains = [pair for tasks in own.values() for pair in pairwise(tasks)] if graph.execution == "sequential" else []
    for source, target in (*edges, *in_chains):
        later[source].append(target)
    return next(filter(None, (_cycle_among({chain: own[chain] for chain in group}, later) for group in groups)), [])


def _cycle_among(members: Mapping[int, Sequence[int]], later: Sequence[Sequence[int]]) -> list[int]:
    """With each chain as one node, a cycle through two of them is a deadlock. One through a single chain is none."""
    chains = list(members)
    node = {task: -1 - number for number, chain in enumerate(chains) for task in members[chain]}
    tasks = range(min(node), max(node))
    steps = {(node.get(task, task), node.get(other, other)) for task in tasks for other in later[task]}
    if not (steps := {(one, other) for one, other in steps if one != other}):
        return []
    import networkx as nx  # late: it is slow to import

    cycles = ([chains[-1 - n] for n in found if n < 0] for found in nx.strongly_connected_components(nx.DiGraph(steps)))
    return min((sorted(cycle) for cycle in cycles if len(cycle) > 1), default=[])
