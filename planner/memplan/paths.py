"""Which tasks wait for which: path queries on a graph whose edges all run from lower to higher numbers."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from memplan import _native
from memplan.bulk import Ints, ints

Pair = tuple[int, int]


def pair_array(pairs: Sequence[Pair]) -> Ints:
    return np.fromiter(chain.from_iterable(pairs), np.int64, 2 * len(pairs)).reshape(-1, 2)


def two_iterations(tasks: int, same: Ints, following: Ints) -> Ints:
    """Edges of lag 0 and of lag 1 as one graph, in which task t of the second iteration is `tasks + t`."""
    return np.concatenate([same, same + tasks, following + ints([0, tasks])])


def has_edge(edges: Ints, queries: Ints) -> NDArray[np.bool_]:
    known = np.append(np.sort(edges[:, 0] << 32 | edges[:, 1]), -1)
    asked = queries[:, 0] << 32 | queries[:, 1]
    return np.asarray(known[np.searchsorted(known[:-1], asked)] == asked, dtype=np.bool_)


def has_detour(edges: Ints, queries: Ints) -> NDArray[np.bool_]:
    """For each (from, to), whether a path of two or more edges joins them."""
    return _native.detours(ints(edges), ints(queries)).astype(bool)


def has_path(edges: Ints, queries: Ints) -> NDArray[np.bool_]:
    found = has_edge(edges, queries)
    found[~found] = has_detour(edges, queries[~found])
    return found


def latest_of(edges: Ints, groups: Sequence[Sequence[int]]) -> list[list[int]]:
    """Each rising list without the tasks that the next one in it waits for."""
    steps = [(group[i], group[i + 1]) for group in groups for i in range(len(group) - 1)]
    implied = iter(has_path(edges, pair_array(steps)).tolist())
    return [[*(task for task in group[:-1] if not next(implied)), *group[-1:]] for group in groups]
