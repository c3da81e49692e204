"""Which tasks wait for which: path queries on a graph whose edges all run from lower to higher numbers."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from memplan import _native
from memplan.util.bulk import Bools, Ints, ints
from memplan.util.ragged import Ragged

Pair = tuple[int, int]

_MAX_DIRECT_QUERIES = 4
_NO_JOIN = -1


def pair_array(pairs: Iterable[Pair]) -> Ints:
    return np.fromiter(chain.from_iterable(pairs), np.int64).reshape(-1, 2)


def two_iterations(tasks: int, same: Ints, following: Ints) -> Ints:
    """Edges of lag 0 and of lag 1 as one graph, in which task t of the second iteration is `tasks + t`."""
    return np.concatenate([same, same + tasks, following + ints([0, tasks])])


def has_edge(edges: Ints, queries: Ints) -> Bools:
    if not len(edges):
        return np.zeros(len(queries), dtype=np.bool_)
    known, asked = edges[:, 0] << 32 | edges[:, 1], queries[:, 0] << 32 | queries[:, 1]
    known.sort()
    return np.asarray(known[np.searchsorted(known[:-1], asked)] == asked, dtype=np.bool_)


def has_detour(edges: Ints, queries: Ints) -> Bools:
    """For each (from, to), whether a path of two or more edges joins them."""
    return _native.detours(ints(edges), ints(queries)).astype(bool)


def has_path(edges: Ints, queries: Ints) -> Bools:
    if not len(queries):
        return np.zeros(0, dtype=np.bool_)
    found = has_detour(edges, queries)
    found[~found] = has_edge(edges, queries[~found])
    return found


def _drop_implied(edges: Ints, groups: Ragged) -> Ragged:
    """Each rising list without the tasks that the next one in it waits for."""
    tasks = groups.items
    steps = np.flatnonzero(np.diff(groups.owners) == 0)
    latest = np.ones(len(tasks), dtype=np.bool_)
    latest[steps] = ~has_path(edges, np.column_stack([tasks[steps], tasks[steps + 1]]))
    return groups.only(latest)


def _find_joins(edges: Ints, groups: Ragged) -> Ints:
    """For each wide group, a task that waits for all of it, if its last member's first follower does."""
    joins = np.full(len(groups.lengths), _NO_JOIN)
    wide = np.flatnonzero(groups.lengths > _MAX_DIRECT_QUERIES)
    if not len(wide):
        return joins
    members = groups.take(wide)
    beyond = max(int(edges.max(initial=0)), int(members.items.max())) + 1
    follower = np.full(beyond, beyond)
    np.minimum.at(follower, edges[:, 0], edges[:, 1])
    joins[wide] = follower[members.items[members.stops - 1]]
    group = wide[members.owners]
    joins[group[~has_path(edges, np.column_stack([members.items, joins[group]]))]] = _NO_JOIN
    return joins


def missing_waits(edges: Ints, groups: Ragged, demands: Ints) -> Ints:
    """A demand (g, t) is that task t wait for all of the rising list g of `groups`.

    Returns (index of the demand, task that it does not wait for), less tasks that a later one in the list implies.
    Many readers, a join and many writers would make a query of every pair, so the join is tried first.
    """
    named, group = np.unique(demands[:, 0], return_inverse=True)
    latest = _drop_implied(edges, groups.take(named))
    join, waiter = _find_joins(edges, latest)[group], demands[:, 1]
    met = join != _NO_JOIN
    met[met] = has_path(edges, np.column_stack([join[met], waiter[met]]))
    unmet = np.flatnonzero(~met)
    awaited = latest.take(group[unmet])
    demand = unmet[awaited.owners]
    return np.column_stack([demand, awaited.items])[~has_path(edges, np.column_stack([awaited.items, waiter[demand]]))]
