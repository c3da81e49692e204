"""The waits that the runtime honours without being told."""

import numpy as np

from memplan.lifetimes.index import START
from memplan.lifetimes.storages import StorageMap, pairs_around_updates
from memplan.model.graph import Graph
from memplan.util.bulk import Ints, ints, labels_of
from memplan.util.paths import Pair, pair_array, two_iterations


def runtime_edges(storage_map: StorageMap) -> Ints:
    """Edges between task positions. If iterations overlap, those of two iterations; longer lags never help."""
    graph, same = storage_map.graph, _within_iteration(storage_map)
    if graph.execution != "pipelined":
        return same
    return two_iterations(len(graph.tasks), same, _into_next_iteration(storage_map))


def _within_iteration(storage_map: StorageMap) -> Ints:
    nearest = storage_map.index.writer.copy()  # the last writer among each register and its bases
    for view, base in storage_map.index.views:
        if nearest[view] == START:
            nearest[view] = nearest[base]
    after, (used, user) = storage_map.index.after, storage_map.index.uses()
    data = _between_tasks(np.column_stack([nearest[used], user]))
    in_chains = _chain_order_edges(storage_map.graph)
    incoming = np.concatenate([in_chains, np.column_stack([after.items, after.owners]), data])
    views = _between_tasks(nearest[pair_array((base, view) for view, base in sorted(storage_map.index.views))])
    updates = pair_array(
        pair for storage in storage_map.storages if storage.updaters for pair in pairs_around_updates(storage)
    )
    return np.concatenate([incoming[np.argsort(incoming[:, 1], kind="stable")], views, updates])


def _between_tasks(edges: Ints) -> Ints:
    return ints(edges[(edges[:, 0] != START) & (edges[:, 0] != edges[:, 1])])


def _chain_order_edges(graph: Graph) -> Ints:
    """From each task of a sequential chain to the next."""
    if graph.execution != "sequential":
        return pair_array([])
    chain = labels_of(task.chain_id for task in graph.tasks)
    order = np.argsort(chain, kind="stable")
    return ints(np.column_stack([order[:-1], order[1:]])[np.diff(chain[order]) == 0])


def _into_next_iteration(storage_map: StorageMap) -> Ints:
    used, user = storage_map.index.uses()
    waiter = _outermost_writers(storage_map)[used]
    held = np.column_stack([user, waiter])[waiter != START]
    following: list[Pair] = []
    for storage in storage_map.storages:
        if storage.updaters:
            first, last = storage.updaters[0], storage.updaters[-1]
            following += [(task, first) for task in storage.users if task >= last]
            following += [(last, task) for task in storage.users if task <= first]
    following += [(index, index) for index in range(len(storage_map.graph.tasks))]
    return np.concatenate([held[np.argsort(held[:, 0], kind="stable")], pair_array(following)])


def _outermost_writers(storage_map: StorageMap) -> Ints:
    """Among each register and its bases, the first writer that waits for a single copy."""
    registers = storage_map.graph.registers
    single = np.array([register.register_num == 1 for register in registers], dtype=np.bool_)
    outermost = np.where(single, storage_map.index.writer, START)
    for view, base in storage_map.index.views:
        if outermost[base] != START or storage_map.aliases[registers[view].id].storage.register.register_num > 1:
            outermost[view] = outermost[base]
    return outermost
