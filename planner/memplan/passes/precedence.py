"""Which tasks must stay before which when a pass changes their order."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from memplan.lifetimes.edges import runtime_edges
from memplan.lifetimes.guards import without_ordering
from memplan.lifetimes.storages import Storage, StorageMap, map_storages
from memplan.model.exclusion import interleaved_chains
from memplan.model.graph import Graph, Task
from memplan.model.validation import validate_graph
from memplan.util.bulk import Ints
from memplan.util.paths import Pair, pair_array


def precedence_edges(graph: Graph, storage_map: StorageMap | None = None) -> Ints:
    """Distinct, sorted rows (earlier, later) of positions in `graph.tasks`. Every order that keeps them is valid.

    They are the graph's edges, less those of `ordering` registers, and what keeps effects, the turns of exclusive
    chains, pins and gaps as they are. `storage_map`, that of `without_ordering(graph)`, saves making it again.
    """
    storage_map = storage_map or map_storages(without_ordering(graph))
    edges = runtime_edges(replace(storage_map, graph=replace(storage_map.graph, execution="dataflow")))
    kept = list(pairwise(position for position, task in enumerate(graph.tasks) if task.effects))
    kept += _exclusive_chain_edges(graph)
    kept += _pin_edges(storage_map)
    kept += _edges_between_stretches(_split(len(graph.tasks), gap_bounds(graph)))
    pairs = np.concatenate([edges, pair_array(kept)])
    keys = np.unique(pairs[:, 0] * len(graph.tasks) + pairs[:, 1])
    return np.stack(np.divmod(keys, max(len(graph.tasks), 1)), axis=1)


def apply_order(graph: Graph, tasks: Sequence[Task]) -> Graph:
    """The validated graph that runs its `tasks` in this order, without `ordering` registers."""
    ranks = [task.order_in_graph for task in graph.tasks]
    ranked = tuple(
        task if task.order_in_graph == rank else replace(task, order_in_graph=rank)
        for task, rank in zip(tasks, ranks, strict=True)
    )
    registers = graph.registers
    if any(register.gaps for register in registers) and not _keeps_gaps(graph, tasks):
        registers = tuple(replace(register, gaps=()) for register in registers)
    return validate_graph(without_ordering(replace(graph, tasks=ranked, registers=registers)))


def gap_bounds(graph: Graph) -> list[int]:
    """The positions at which some gap begins or ends."""
    bounds = {rank for register in graph.registers for gap in register.gaps for rank in (gap.lower, gap.upper)}
    ranks = [task.order_in_graph for task in graph.tasks] if bounds else []
    return sorted({bisect_left(ranks, rank) for rank in bounds})


def _split(count: int, bounds: Sequence[int]) -> list[range]:
    return [range(start, stop) for start, stop in pairwise([0, *bounds, count]) if start < stop]


def _keeps_gaps(graph: Graph, tasks: Sequence[Task]) -> bool:
    """Gaps are stated in ranks, so they hold only while the same tasks, on the same registers, lie between them."""
    return all(
        {_footprint(graph.tasks[at]) for at in stretch} == {_footprint(tasks[at]) for at in stretch}
        for stretch in _split(len(tasks), gap_bounds(graph))
    )


def _footprint(task: Task) -> tuple[object, ...]:
    return task.id, task.reads, task.writes, task.updates


def _edges_between_stretches(stretches: Sequence[Sequence[int]]) -> Iterator[Pair]:
    """Each stretch wholly before the next. Holding the next one's first task in place takes few pairs."""
    for earlier, (first, *rest) in pairwise(stretches):
        yield from ((position, first) for position in earlier)
        yield from ((first, position) for position in rest)


def _pin_edges(storage_map: StorageMap) -> Iterator[Pair]:
    """Where registers are pinned on the same bytes, the users of each come before the writer of the next."""
    pinned: dict[str, list[tuple[int, Storage]]] = {}
    for storage in storage_map.storages:
        if storage.register.pinned_offset is not None and storage.size and storage.users:
            pinned.setdefault(storage.register.memory, []).append((storage.register.pinned_offset, storage))
    for pins in pinned.values():
        pins.sort(key=lambda pin: -1 if pin[1].writer is None else pin[1].writer)
        bounds = sorted({bound for offset, storage in pins for bound in (offset, offset + storage.size)})
        holders = np.full(len(bounds), -1)  # from each bound to the next: the latest of `pins` there
        for index, (offset, storage) in enumerate(pins):
            covered = holders[bisect_left(bounds, offset) : bisect_left(bounds, offset + storage.size)]
            if (writer := storage.writer) is not None:
                users = (user for old in np.unique(covered[covered >= 0]) for user in pins[old][1].users)
                yield from ((user, writer) for user in users if user < writer)
            covered[:] = index


def _exclusive_chain_edges(graph: Graph) -> Iterator[Pair]:
    chains = [task.chain_id for task in graph.tasks]
    if not interleaved_chains(graph):
        for group in map(set, graph.exclusive_chains):
            members = (position for position, chain in enumerate(chains) if chain in group)
            yield from _edges_between_stretches([list(turn) for _, turn in groupby(members, chains.__getitem__)])
    elif graph.execution == "sequential":  # a new order in any chain could leave two waiting for each other
        for _, positions in groupby(sorted(range(len(chains)), key=chains.__getitem__), chains.__getitem__):
            yield from pairwise(positions)
