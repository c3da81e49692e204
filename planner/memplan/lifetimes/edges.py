"""The waits that the runtime honours without being told."""

import numpy as np

from memplan.lifetimes.index import START, GraphIndex
from memplan.lifetimes.storages import StorageMap
from memplan.model.graph import Graph, register_columns, task_columns
from memplan.util.bulk import Ints, ints
from memplan.util.paths import pair_array, two_iterations


def runtime_edges(storage_map: StorageMap) -> Ints:
    """Edges between task positions. If iterations overlap, those of two iterations; longer lags never help."""
    graph, same = storage_map.graph, _within_iteration(storage_map)
    if graph.execution != "pipelined":
        return same
    return two_iterations(storage_map.index.task_count, same, _into_next_iteration(storage_map))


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
    updates = edges_around_updates(storage_map.index)[:, 1:]
    return np.concatenate([incoming[np.argsort(incoming[:, 1], kind="stable")], views, updates])


def edges_around_updates(index: GraphIndex) -> Ints:
    """Rows of a storage and two tasks: each user with the updaters next before and after it. The other pairs follow."""
    users, updaters = index.users.only(index.updaters.lengths[index.users.owners] > 0), index.updaters
    storage, user = users.owners, users.items
    place = np.searchsorted(updaters.owners << 32 | updaters.items, storage << 32 | user)
    previous, following = updaters.items[place - 1], np.append(updaters.items, START)[place]
    from_previous = np.column_stack([storage, previous, user])[place > updaters.starts[storage]]
    to_next = np.column_stack([storage, user, following])[(place < updaters.stops[storage]) & (following != user)]
    edges = np.concatenate([from_previous, to_next])
    return ints(edges[np.argsort(edges[:, 0] << 32 | edges[:, 2], kind="stable")])


def _between_tasks(edges: Ints) -> Ints:
    return ints(edges[(edges[:, 0] != START) & (edges[:, 0] != edges[:, 1])])


def _chain_order_edges(graph: Graph) -> Ints:
    """From each task of a sequential chain to the next."""
    if graph.execution != "sequential":
        return pair_array([])
    chain = task_columns(graph).labels("chain_id")
    order = np.argsort(chain, kind="stable")
    return ints(np.column_stack([order[:-1], order[1:]])[np.diff(chain[order]) == 0])


def _into_next_iteration(storage_map: StorageMap) -> Ints:
    used, user = storage_map.index.uses()
    waiter = _outermost_writers(storage_map)[used]
    held = np.column_stack([user, waiter])[(waiter != START) & (waiter != user)]
    index, in_turn = storage_map.index, np.arange(storage_map.index.task_count).repeat(2).reshape(-1, 2)
    users = index.users.only(index.updaters.lengths[index.users.owners] > 0)
    first, last = (index.updaters.items[at[users.owners]] for at in (index.updaters.starts, index.updaters.stops - 1))
    late, early = users.items >= last, users.items <= first
    around = np.concatenate([np.column_stack([users.items, first])[late], np.column_stack([last, users.items])[early]])
    around = around[np.argsort(np.append(users.owners[late], users.owners[early]), kind="stable")]
    return np.concatenate([held[np.argsort(held[:, 0], kind="stable")], around, in_turn])


def _outermost_writers(storage_map: StorageMap) -> Ints:
    """Among each register and its bases, the first writer that waits for a single copy."""
    single = register_columns(storage_map.graph).ints("register_num") == 1
    outermost = np.where(single, storage_map.index.writer, START)
    for view, base in storage_map.index.views:
        if outermost[base] != START or not single[storage_map.index.storage[view]]:
            outermost[view] = outermost[base]
    return outermost
