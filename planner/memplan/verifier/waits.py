"""Everything that makes one task wait for another, and whether those waits can deadlock."""

from collections.abc import Iterator

import numpy as np

from memplan.model.faults import Fault
from memplan.model.numbering import UNKNOWN, number_ctrl
from memplan.model.plans import ctrl_columns
from memplan.util.bulk import Ints, ints
from memplan.util.errors import quoted
from memplan.util.ragged import group_by_owner
from memplan.verifier.reachability import edge_array
from memplan.verifier.turns import stuck_faults
from memplan.verifier.uses import GIVEN, MemoryUses


def wait_edges(uses: MemoryUses) -> Ints:
    """Over two iterations if they overlap. A value is at risk only until the next one, so two are enough."""
    execution, after, count = uses.plan.graph.execution, uses.numbers.after, len(uses.tasks)
    (updates, update_lag), (ctrl, ctrl_lag) = _update_waits(uses), _ctrl_waits(uses)
    is_known = (ctrl != UNKNOWN).all(axis=1)
    waits = [_data_waits(uses), np.column_stack([after.items, after.owners]), updates[update_lag == 0]]
    waits += [_chain_waits(uses)] if execution == "sequential" else []
    same = np.concatenate([*waits, ctrl[is_known & (ctrl_lag == 0)]])
    same = same[same[:, 0] < same[:, 1]]  # a backward ctrl register is reported as a deadlock
    if execution != "pipelined":
        return same
    in_turn = np.column_stack([np.arange(count)] * 2)
    lagged = [_waits_for_single_copies(uses), updates[update_lag == 1], ctrl[is_known & (ctrl_lag == 1)], in_turn]
    return np.concatenate([same, np.concatenate(lagged) + ints([0, count]), same + count])


def _ctrl_waits(uses: MemoryUses) -> tuple[Ints, Ints]:
    """Their edges and their lags."""
    ctrl = ctrl_columns(uses.plan)
    return number_ctrl(uses.plan), ctrl.ints("lag") if len(ctrl) else ints([])


def _chain_waits(uses: MemoryUses) -> Ints:
    chain = uses.tasks.ints("chain_id")
    by_chain = np.argsort(chain, kind="stable")
    steps = np.column_stack([by_chain[:-1], by_chain[1:]])
    return ints(steps[chain[steps[:, 0]] == chain[steps[:, 1]]])


def _data_waits(uses: MemoryUses) -> Ints:
    """A register is made by its writer or, if it is a view that has none, by whoever made its base."""
    made_by, to_views = uses.writer.tolist(), []
    for view, base in uses.views:
        if made_by[view] == GIVEN:
            made_by[view] = made_by[base]
        else:
            to_views.append((made_by[base], made_by[view]))
    makers, operands = ints(made_by), (uses.numbers.reads, uses.numbers.updates)
    waits = np.concatenate([edge_array(to_views), *(np.column_stack([makers[o.items], o.owners]) for o in operands)])
    return ints(waits[waits[:, 0] != GIVEN])


def _waits_for_single_copies(uses: MemoryUses) -> Ints:
    """The users of a single copy keep the earliest writer of it, or of a base of it, from running again."""
    single = ~uses.registers.has("register_num")
    held_back = np.where(single & single[uses.root], uses.writer, GIVEN)
    for view, base in uses.views:
        if held_back[base] != GIVEN:
            held_back[view] = held_back[base]
    used, user = uses.numbers.uses()
    is_wait = (held_back[used] != GIVEN) & (held_back[used] != user)  # every task waits for its own last run anyway
    return np.column_stack([user[is_wait], held_back[used[is_wait]]])


def _update_waits(uses: MemoryUses) -> tuple[Ints, Ints]:
    """Edges and lags. Each user waits for the update before it, and the one after it waits for the user.

    Where this iteration has no such update, it is the last of the iteration before, or the first of the next.
    """
    updates = uses.numbers.updates
    changes = group_by_owner(uses.root[updates.items], updates.owners, len(uses.root))
    root, user = (column[changes.lengths[uses.users.owners] > 0] for column in (uses.users.owners, uses.users.items))
    keys, first, number = changes.owners << 32 | changes.items, changes.starts[root], changes.lengths[root]
    own = root << 32 | user
    before, after = ints(keys.searchsorted(own, "left") - first), ints(keys.searchsorted(own, "right") - first)
    awaited = np.column_stack([changes.items[first + (before - 1) % number], user])
    awaiting = np.column_stack([user, changes.items[first + after % number]])
    return np.concatenate([awaited, awaiting]), ints(np.append(before == 0, after == number))


def deadlocks(uses: MemoryUses, edges: Ints) -> Iterator[Fault]:
    """The graph's own edges run forward, so only a ctrl register can close a cycle."""
    ends, lags = _ctrl_waits(uses)
    is_unknown = (ends == UNKNOWN).any(axis=1)
    for number in np.flatnonzero(is_unknown | (lags < 0) | ((lags == 0) & (ends[:, 0] >= ends[:, 1]))).tolist():
        source, target, lag, _ = ctrl_columns(uses.plan).at(number)
        backward = f"with lag {lag} makes a task wait for itself or for a later one, which can deadlock"
        problem = "names a task that does not exist" if is_unknown[number] else backward
        link = " -> ".join(quoted(uses.names.task(task)) for task in (source, target))
        message = f"the {uses.names.ctrl_noun} {link} {problem}"
        yield Fault("deadlock", message, tasks=(source, target))
    yield from stuck_faults(uses, edges)
