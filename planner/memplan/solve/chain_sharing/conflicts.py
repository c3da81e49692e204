"""Which storages of different chains can be needed at the same time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from memplan.lifetimes.edges import runtime_edges
from memplan.lifetimes.storages import Storage, StorageMap
from memplan.util.bulk import ints


def find_conflicts(storage_map: StorageMap, members: Sequence[Storage]) -> NDArray[np.bool_]:
    """Whether two storages have to lie apart: neither the rules of one chain nor the graph's edges order them."""
    count = len(storage_map.graph.tasks)
    first = ints([-1 if storage.writer is None else storage.writer for storage in members])
    last = ints([count if storage.lasting else max(storage.users, default=-1) for storage in members])
    chain = ints([storage.chain for storage in members])
    stays_home = np.array([not storage.outside_chains for storage in members])
    now, next_time = _writers_after_users(storage_map, members)
    ordered = now & next_time.T if storage_map.graph.execution == "pipelined" else now
    follows = (last[:, None] < first) & (ordered | ((chain[:, None] == chain) & stays_home[:, None]))
    return np.asarray(~(follows | follows.T))


def _writers_after_users(storage_map: StorageMap, members: Sequence[Storage]) -> NDArray[np.bool_]:
    """[k, a, b]: whether b's writer, k iterations later, waits for all users of a."""
    count, rows = len(storage_map.graph.tasks), len(members)
    written, reached = [0] * 2 * count, [0] * 2 * count
    for row, storage in enumerate(members):
        if storage.writer is not None:
            written[storage.writer] |= 1 << row
            written[storage.writer + count] |= 1 << (row + rows)
    edges = runtime_edges(storage_map)
    for source, target in edges[np.argsort(-edges[:, 0])].tolist():
        reached[source] |= reached[target] | written[target]
    packed = bytearray()
    for storage in members:
        common = (1 << 2 * rows) - 1
        for user in storage.users:
            common &= reached[user]
        packed += common.to_bytes(rows // 4 + 1, "little")
    bits = np.unpackbits(np.frombuffer(packed, np.uint8).reshape(rows, -1), axis=1, count=2 * rows, bitorder="little")
    return bits.view(np.bool_).reshape(rows, 2, rows).swapaxes(0, 1)
