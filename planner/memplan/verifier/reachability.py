"""Whether one task waits for another. The planner has other code for this, so that no bug can reach both."""

from collections.abc import Iterable

import numpy as np

from memplan import _native
from memplan.util.bulk import Bools, Ints, ints
from memplan.util.ragged import Ragged

Edge = tuple[int, int]

_FEW_USERS = 4
_MOST_AT_ONCE = 250_000  # queries, for the sake of memory


def edge_array(edges: Iterable[Edge]) -> Ints:
    return ints([end for edge in edges for end in edge]).reshape(-1, 2)


def leads_to(edges: Ints, sources: Ints, targets: Ints) -> Bools:
    """For each source, whether one or more edges lead from it to its target. Edges run from lower to higher numbers."""
    return _native.reachable(ints(edges), ints(np.column_stack([sources, targets]))).astype(np.bool_)


def unawaited_users(edges: Ints, users: Ragged, lists: Ints, writers: Ints) -> Ints:
    """Writer k must wait for all of the rising list `lists[k]` of `users`. Rows of k and a user that it does not.

    A user that the next one in its list waits for is left out.
    """
    distinct, own_list = np.unique(lists, return_inverse=True)
    last_users = _without_covered(edges, users.take(distinct))
    doubtful = np.flatnonzero(~_waits_through_collector(edges, last_users, own_list, writers))
    found = [edge_array([])]
    for batch in np.array_split(doubtful, 1 + int(last_users.lengths[own_list[doubtful]].sum()) // _MOST_AT_ONCE):
        asked = last_users.take(own_list[batch])
        missed = asked.only(~leads_to(edges, asked.items, writers[batch][asked.owners]))
        found.append(np.column_stack([batch[missed.owners], missed.items]))
    return np.concatenate(found)


def _without_covered(edges: Ints, users: Ragged) -> Ragged:
    covered, has_next = np.zeros(len(users.items), dtype=np.bool_), np.flatnonzero(np.diff(users.owners) == 0)
    covered[has_next] = leads_to(edges, users.items[has_next], users.items[has_next + 1])
    return users.only(~covered)


def _waits_through_collector(edges: Ints, users: Ragged, lists: Ints, writers: Ints) -> Bools:
    """Many users and many writers would make a query of every pair, but mostly one task stands between them all."""
    settled = np.zeros(len(lists), dtype=np.bool_)
    candidates = np.flatnonzero(users.lengths[lists] > _FEW_USERS)
    if not len(candidates) or not len(edges):
        return settled
    follower = np.full(int(max(edges.max(), users.items.max())) + 1, edges.max())
    np.minimum.at(follower, edges[:, 0], edges[:, 1])
    long_lists, own_list = np.unique(lists[candidates], return_inverse=True)
    members = users.take(long_lists)
    collector = follower[members.items[members.stops - 1]]
    strays = members.only(~leads_to(edges, members.items, collector[members.owners])).lengths
    settled[candidates] = (strays[own_list] == 0) & leads_to(edges, collector[own_list], writers[candidates])
    return settled
