"""Everything that makes one task wait for another, and whether those waits can deadlock."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from memplan.model.faults import Fault
from memplan.util.bulk import Ints, ints
from memplan.util.errors import quoted
from memplan.verifier.reachability import Edge, edge_array
from memplan.verifier.turns import stuck_faults
from memplan.verifier.uses import GIVEN, MemoryUses

Waits = dict[int, list[Edge]]  # by lag


def wait_edges(uses: MemoryUses) -> Ints:
    """Over two iterations if they overlap. A value is at risk only until the next one, so two are enough."""
    graph, after, position = uses.plan.graph, uses.numbers.after, uses.numbers.position
    waits: Waits = defaultdict(list)
    _add_update_waits(uses, waits)
    if graph.execution == "sequential":
        last_in_chain: dict[int, int] = {}
        for index, task in enumerate(graph.tasks):
            if task.chain_id in last_in_chain:
                waits[0].append((last_in_chain[task.chain_id], index))
            last_in_chain[task.chain_id] = index
    for source, target, lag, _ in uses.plan.ctrl_registers:
        if source in position and target in position:
            waits[lag].append((position[source], position[target]))
    same = np.concatenate([_data_waits(uses), np.column_stack([after.items, after.owners]), edge_array(waits[0])])
    same = same[same[:, 0] < same[:, 1]]  # a backward ctrl register is reported as a deadlock
    if graph.execution != "pipelined":
        return same
    in_turn = [(index, index) for index in range(len(graph.tasks))]
    lagged = np.concatenate([_waits_for_single_copies(uses), edge_array(waits[1] + in_turn)])
    lagged[:, 1] += len(graph.tasks)  # where the second iteration starts
    return np.concatenate([same, lagged, same + len(graph.tasks)])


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
    single = np.array([register.register_num == 1 for register in uses.plan.graph.registers], dtype=np.bool_)
    held_back = np.where(single & single[uses.root], uses.writer, GIVEN)
    for view, base in uses.views:
        if held_back[base] != GIVEN:
            held_back[view] = held_back[base]
    used, user = uses.numbers.uses()
    return ints(np.column_stack([user, held_back[used]])[held_back[used] != GIVEN])


def _add_update_waits(uses: MemoryUses, waits: Waits) -> None:
    updaters, updates = defaultdict(list), uses.numbers.updates
    for root, index in zip(uses.root[updates.items].tolist(), updates.owners.tolist(), strict=True):
        updaters[root].append(index)
    for root, changes in updaters.items():
        for user in uses.users.at(root):
            before, after = bisect_left(changes, user), bisect_right(changes, user)
            waits[0 if before else 1].append((changes[before - 1], user))
            waits[0 if after < len(changes) else 1].append((user, changes[after % len(changes)]))


def deadlocks(uses: MemoryUses, edges: Ints) -> Iterator[Fault]:
    """The graph's own edges run forward, so only a ctrl register can close a cycle."""
    position = uses.numbers.position
    for source, target, lag, _ in uses.plan.ctrl_registers:
        if source not in position or target not in position:
            problem = "names a task that does not exist"
        elif lag < 0 or (lag == 0 and position[source] >= position[target]):
            problem = f"with lag {lag} runs against order_in_graph, and can deadlock"
        else:
            continue
        message = f"the ctrl register {quoted(source)} -> {quoted(target)} {problem}"
        yield Fault("deadlock", message, tasks=(source, target))
    yield from stuck_faults(uses, edges)
