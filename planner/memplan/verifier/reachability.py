"""Whether one task waits for another. The planner has other code for this, so that no bug can reach both."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from memplan import _native
from memplan.util.bulk import Ints, ints
from memplan.util.ragged import Ragged

Edge = tuple[int, int]

_FEW_USERS = 4


def edge_array(edges: Iterable[Edge]) -> Ints:
    return ints([end for edge in edges for end in edge]).reshape(-1, 2)


def leads_to(edges: Ints, sources: Ints, targets: Ints) -> NDArray[np.bool_]:
    """For each source, whether one or more edges lead from it to its target. Edges run from lower to higher numbers."""
    return _native.reachable(ints(edges), ints(np.column_stack([sources, targets]))).astype(np.bool_)


def unawaited_users(edges: Ints, users: Ragged, lists: Ints, writers: Ints) -> Ints:
    """Writer k must wait for all of the rising list `lists[k]` of `users`. Rows of k and a user that it does not.

    A user that the next one in its list waits for is left out.
    """
    distinct, own_list = np.unique(lists, return_inverse=True)
    tasks = users.take(distinct)
    has_next = np.append(tasks.owners[1:] == tasks.owners[:-1], False)[: len(tasks.items)]
    covered = leads_to(edges, tasks.items, np.where(has_next, np.roll(tasks.items, -1), -1))
    last_users = tasks.only(~covered)
    doubtful = np.flatnonzero(~_waits_through_collector(edges, last_users, own_list, writers))
    asked = last_users.take(own_list[doubtful])
    rows = np.column_stack([doubtful[asked.owners], asked.items])
    return ints(rows[~leads_to(edges, rows[:, 1], writers[rows[:, 0]])])


def _waits_through_collector(edges: Ints, users: Ragged, lists: Ints, writers: Ints) -> NDArray[np.bool_]:
    """Many users and many writers would make a query of every pair, but mostly one task stands between them all."""
    settled = np.zeros(len(lists), dtype=np.bool_)
    candidates = np.flatnonzero(users.lengths[lists] > _FEW_USERS)
    if not len(candidates) or not len(edges):
        return settled
    ordered = np.sort(edges[:, 0] << 32 | edges[:, 1])
    long_lists, own_list = np.unique(lists[candidates], return_inverse=True)
    members = users.take(long_lists)
    collector = ordered[np.searchsorted(ordered[:-1], members.items[members.stops - 1] << 32)] & 0xFFFFFFFF
    strays = members.only(~leads_to(edges, members.items, collector[members.owners])).lengths
    settled[candidates] = (strays[own_list] == 0) & leads_to(edges, collector[own_list], writers[candidates])
    return settled
