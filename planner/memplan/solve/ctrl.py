"""Ctrl registers: the fewest waits that make a placement safe in every order the runtime may choose.

Every wait that reuse calls for is added to the graph. A wait is then kept only if no other path implies it,
which is the transitive reduction, taken over two iterations when they overlap.
"""

import numpy as np

from memplan import _native
from memplan.lifetimes.edges import runtime_edges
from memplan.lifetimes.storages import StorageMap
from memplan.model.columns import Columns
from memplan.model.graph import Graph, register_columns, task_columns
from memplan.model.plans import CtrlRegister
from memplan.util.bulk import Ints, indices_by_label, ints
from memplan.util.paths import has_detour, missing_waits, pair_array, two_iterations
from memplan.util.ragged import Ragged, group_by_owner


def ctrl_registers(storage_map: StorageMap, offsets: Ints) -> Columns[CtrlRegister]:
    """`offsets` are by row."""
    graph, index, sharing = storage_map.graph, storage_map.index, storage_map.sharing
    tasks, sequential = task_columns(graph), graph.execution == "sequential"
    if sequential and not storage_map.merged_chains:
        return Columns.of(CtrlRegister, ())
    shares = sharing.may_share & (index.users.lengths > 0)
    if sequential:  # a chain keeps its own tasks in turn
        shares &= sharing.region == storage_map.merged_chains[0]
    users, first_user, count = index.users, index.first_user, len(tasks)
    reuses = _reuses(storage_map, np.flatnonzero(shares), offsets)
    if sequential:
        chain = tasks.ints("chain_id")
        reuses = reuses[sharing.leaves_chain[reuses[:, 0]] | (sharing.chain[reuses[:, 0]] != chain[reuses[:, 1]])]
    edges, waits = runtime_edges(storage_map), pair_array([])
    runs = np.tile(tasks.ints("runs"), 2)
    rates = np.maximum(runs[first_user[reuses[:, 0]]], runs[reuses[:, 1]])
    for rate, group in reversed(indices_by_label(rates).items()):
        # An edge through a slower task holds back only one in several runs of a faster one.
        usable = edges if rate == 1 else edges[(runs[edges] == rate).all(axis=1)]
        needed = _needed_waits(graph, users, reuses[group], usable)
        edges = np.concatenate([edges, _in_both_iterations(needed, count)]) if rate > 1 else edges
        waits = np.concatenate([waits, needed])
    source, target = waits[np.lexsort(waits.T)].T
    ends = {"source": source, "target": target % max(count, 1)}
    names = {field: list(map(tasks["id"].__getitem__, column.tolist())) for field, column in ends.items()}
    return Columns(CtrlRegister, len(waits), names | {"lag": ints(target >= count).tolist()})


def _in_both_iterations(waits: Ints, count: int) -> Ints:
    lagged = waits[:, 1] >= count
    return two_iterations(count, waits[~lagged], waits[lagged] - ints([0, count]))


def _needed_waits(graph: Graph, users: Ragged, reuses: Ints, edges: Ints) -> Ints:
    count = len(task_columns(graph))
    reuse, user = missing_waits(edges, users, reuses).T
    waiters = group_by_owner(user, reuses[reuse, 1], count)
    waits = np.column_stack([waiters.owners, waiters.items])[waiters.owners != waiters.items]
    added = _in_both_iterations(waits, count) if graph.execution == "pipelined" else waits
    return ints(waits[~has_detour(np.concatenate([edges, added]), waits)])


def _reuses(storage_map: StorageMap, sharers: Ints, offsets: Ints) -> Ints:
    """Pairs of a storage and a task that writes over it; past the last task, in the next iteration.

    Only neighbours in time on each byte: the order of the others follows from theirs.
    """
    graph, index, sharing = storage_map.graph, storage_map.index, storage_map.sharing
    sharers = sharers[np.argsort(index.writer[sharers], kind="stable")]
    region = np.unique(sharing.region[sharers], return_inverse=True)[1]
    reuses = [pair_array([])]
    for places in indices_by_label(register_columns(graph).labels("memory")[sharers] << 32 | region).values():
        own = sharers[places]
        begin = ints(offsets[own])
        old, new = _native.handovers(begin, begin + ints(sharing.size[own]), graph.execution == "pipelined").T
        writers = np.append(index.first_user[own], index.first_user[own] + index.task_count)
        reuses.append(np.column_stack([own[old], writers[new]]))
    return np.concatenate(reuses)
