"""Ctrl registers: the fewest waits that make a placement safe in every order the runtime may choose.

Every wait that reuse calls for is added to the graph. A wait is then kept only if no other path implies it,
which is the transitive reduction, taken over two iterations when they overlap.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from memplan.lifetimes.edges import runtime_edges
from memplan.lifetimes.storages import Storage, StorageMap
from memplan.model.graph import Graph
from memplan.model.plans import CtrlRegister
from memplan.util.bulk import Ints, indices_by_label, ints, labels_of
from memplan.util.paths import Pair, has_detour, missing_waits, pair_array, two_iterations
from memplan.util.ragged import Ragged, group_by_owner, ragged

_NOBODY = -1


def ctrl_registers(storage_map: StorageMap, offsets: Mapping[Storage, int]) -> tuple[CtrlRegister, ...]:
    graph, count = storage_map.graph, len(storage_map.graph.tasks)
    sequential = graph.execution == "sequential"
    if sequential and not storage_map.merged_chains:
        return ()
    sharers = [s for s in storage_map.storages if s.may_share and s.users]
    if sequential:  # a chain keeps its own tasks in turn
        sharers = [s for s in sharers if s.region == storage_map.merged_chains[0]]
    users = ragged([storage.users for storage in sharers])
    first_user = users.items[users.starts]
    reuses = _reuses(graph, sharers, first_user, ints([offsets[storage] for storage in sharers]))
    if sequential:
        chain = labels_of(task.chain_id for task in graph.tasks)
        leaves_chain = np.array([bool(storage.outside_chains) for storage in sharers], dtype=np.bool_)
        reuses = reuses[leaves_chain[reuses[:, 0]] | (chain[first_user[reuses[:, 0]]] != chain[reuses[:, 1]])]
    edges, waits = runtime_edges(storage_map), pair_array([])
    runs = ints([task.runs for task in graph.tasks] * 2)
    rates = np.maximum(runs[first_user[reuses[:, 0]]], runs[reuses[:, 1]])
    for rate, group in reversed(indices_by_label(rates).items()):
        # An edge through a slower task holds back only one in several runs of a faster one.
        usable = edges if rate == 1 else edges[(runs[edges] == rate).all(axis=1)]
        needed = _needed_waits(graph, users, reuses[group], usable)
        edges = np.concatenate([edges, _in_both_iterations(needed, count)])
        waits = np.concatenate([waits, needed])
    return tuple(
        CtrlRegister(graph.tasks[source].id, graph.tasks[target % count].id, target // count)
        for source, target in zip(*waits[np.lexsort(waits.T)].T.tolist(), strict=True)
    )


def _in_both_iterations(waits: Ints, count: int) -> Ints:
    lagged = waits[:, 1] >= count
    return two_iterations(count, waits[~lagged], waits[lagged] - ints([0, count]))


def _needed_waits(graph: Graph, users: Ragged, reuses: Ints, edges: Ints) -> Ints:
    count = len(graph.tasks)
    reuse, user = missing_waits(edges, users, reuses).T
    waiters = group_by_owner(user, reuses[reuse, 1], count)
    waits = np.column_stack([waiters.owners, waiters.items])[waiters.owners != waiters.items]
    added = _in_both_iterations(waits, count) if graph.execution == "pipelined" else waits
    return ints(waits[~has_detour(np.concatenate([edges, added]), waits)])


def _reuses(graph: Graph, sharers: Sequence[Storage], first_user: Ints, begin: Ints) -> Ints:
    """Pairs of an index in `sharers` and a task that writes over it; past the last task, in the next iteration.

    Only neighbours in time on each byte: the order of the others follows from theirs.
    """
    spans = np.column_stack([begin, begin + ints([storage.size for storage in sharers])])
    by_birth = np.argsort(ints([-1 if s.writer is None else s.writer for s in sharers]), kind="stable")
    regions = labels_of((storage.register.memory, storage.region) for storage in sharers)
    reuses = [pair_array([])]
    for places in indices_by_label(regions[by_birth]).values():
        own = by_birth[places]
        old, new = pair_array(_handovers(spans[own], graph.execution == "pipelined")).T
        writers = np.append(first_user[own], first_user[own] + len(graph.tasks))
        reuses.append(np.column_stack([own[old], writers[new]]))
    return np.concatenate(reuses)


def _handovers(spans: Ints, twice: bool) -> Iterator[Pair]:
    """Who last held the bytes of each span, and that span. The second round counts on from the first."""
    addresses, numbers = np.unique(spans.ravel(), return_inverse=True)  # so that splitting a run moves nothing
    holder, is_boundary = [_NOBODY] * len(addresses), bytearray(len(addresses))
    is_boundary[0] = True
    begins, ends = numbers.reshape(-1, 2).T.tolist()
    for new, (begin, end) in enumerate(zip(begins * (1 + twice), ends * (1 + twice), strict=True)):
        run = is_boundary.rfind(True, 0, begin + 1)
        while run >= 0:
            if (old := holder[run]) != _NOBODY:
                yield old, new
            if (run := is_boundary.find(True, begin + 1, end)) >= 0:
                is_boundary[run] = False
        if not is_boundary[end]:
            holder[end] = old
        holder[begin] = new if new < len(spans) else _NOBODY
        is_boundary[begin] = is_boundary[end] = True
