"""Deadlocks with no backward edge: of tasks that run several times an iteration, and of chains that take turns."""

import graphlib
import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from memplan.model.faults import Fault
from memplan.util.bulk import Ints
from memplan.util.errors import listed
from memplan.verifier.uses import MemoryUses

Followers = Mapping[int, Sequence[tuple[int, int]]]  # by task: those that wait for it, and how many runs later


def stuck_faults(uses: MemoryUses, edges: Ints) -> Iterator[Fault]:
    """`edges` are those of `wait_edges`."""
    graph, count = uses.plan.graph, len(uses.tasks)
    runs = uses.tasks["runs"] if graph.execution == "pipelined" else [1] * count
    repeats = max(runs, default=1) > 1
    if len(set(runs)) <= 1 and (not graph.exclusive_chains or (not repeats and _order_gives_turns(uses))):
        return
    followers = defaultdict(list)
    for source, target in edges[edges[:, 0] < count].tolist():
        followers[source].append((target % count, target // count))
    for user, writer, copies in _waits_for_later_copies(uses) if repeats else ():
        followers[user].append((writer, copies))
    if pair := _stuck_between_rates(followers, runs):
        source, target = map(uses.shown_task, pair)
        message = f"{target} waits for all runs of {source}, and one of those waits for it"
        yield Fault("deadlock", message, tasks=tuple(map(uses.task_id, pair)))
    elif chains := _stuck_chains(uses, followers, runs, repeats):
        yield Fault("deadlock", f"the exclusive chains {listed(chains)} wait for each other, so neither can run first")


def _stuck_between_rates(followers: Followers, runs: Sequence[int]) -> tuple[int, int] | None:
    """A task waits for every run of one that runs at another rate, so none of those runs may wait for it."""
    if len(set(runs)) == 1:
        return None
    import networkx as nx  # late: it is slow to import

    edges = [
        (source, target)
        for source, own in followers.items()
        for target, lag in own
        if not lag or (runs[source] == runs[target] and lag < runs[target])
    ]
    cycles = nx.strongly_connected_components(nx.DiGraph(edges))
    cycle_of = {task: index for index, tasks in enumerate(cycles) for task in tasks}
    suspects = ((s, t) for s, t in edges if runs[s] != runs[t] and cycle_of[s] == cycle_of[t])
    return next(((s, t) for s, t in suspects if s in _waiting([t], followers, runs)), None)


def _stuck_chains(uses: MemoryUses, followers: Followers, runs: Sequence[int], repeats: bool) -> list[int]:
    """Exclusive chains that wait for each other in a cycle."""
    graph = uses.plan.graph
    members = _turn_members(uses, repeats)
    own = defaultdict(list)
    for position, task in enumerate(graph.tasks):
        own[task.chain_id].append(position)
    turns_of = defaultdict(list)
    for chain, tasks in members.items():
        for position in tasks:
            turns_of[position].append(chain)
    if not repeats:
        return next(filter(None, (_chains_in_a_cycle(group, own, followers) for group in graph.exclusive_chains)), [])
    later = {chain: {c for task in _waiting(own[chain], followers, runs) for c in turns_of[task]} for chain in members}
    for group in graph.exclusive_chains:
        rivals = set(group)
        try:
            graphlib.TopologicalSorter({chain: later[chain] & rivals - {chain} for chain in group}).prepare()
        except graphlib.CycleError as error:
            return sorted(set(error.args[1]))
    return []


def _chains_in_a_cycle(group: Sequence[int], own: Mapping[int, Sequence[int]], followers: Followers) -> list[int]:
    """Where no task repeats. All tasks of a chain stand as its first, so that one search serves every chain."""
    import networkx as nx  # late: it is slow to import

    leader = {task: own[chain][0] for chain in group for task in own[chain]}
    chain_of = {own[chain][0]: chain for chain in group}
    waits = ((task, *wait) for task in range(min(leader), max(leader)) for wait in followers.get(task, ()))
    steps = nx.DiGraph([(leader.get(task, task), leader.get(other, other)) for task, other, lag in waits if not lag])
    cycles = (
        sorted(chain_of[task] for task in tasks if task in chain_of)
        for tasks in nx.strongly_connected_components(steps)
    )
    return min((chains for chains in cycles if len(chains) > 1), default=[])


def _order_gives_turns(uses: MemoryUses) -> bool:
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for position, task in enumerate(uses.plan.graph.tasks):
        first.setdefault(task.chain_id, position)
        last[task.chain_id] = position
    for group in uses.plan.graph.exclusive_chains:
        chains = sorted(set(group), key=first.__getitem__)
        if any(last[chains[index - 1]] > first[chains[index]] for index in range(1, len(chains))):
            return False
    return True


def _waits_for_later_copies(uses: MemoryUses) -> Iterator[tuple[int, int, int]]:
    """A user, a writer, and the number of runs after which the writer needs the copy back, where that is above 1."""
    registers, base_of = uses.plan.graph.registers, dict(uses.views)
    for row, user in zip(*(column.tolist() for column in uses.numbers.uses()), strict=True):
        root_copies = registers[uses.root[row]].register_num
        while row is not None:
            if (copies := max(root_copies, registers[row].register_num)) > 1 and uses.writer[row] >= 0:
                yield user, int(uses.writer[row]), copies
            row = base_of.get(row)
    position = uses.numbers.position
    for source, target, lag, _ in uses.plan.ctrl_registers:
        if lag > 1 and source in position and target in position:
            yield position[source], position[target], lag


def _turn_members(uses: MemoryUses, repeats: bool) -> dict[int, set[int]]:
    """The tasks that must finish before a chain's turn ends. Those of a task that repeats include its users."""
    graph = uses.plan.graph
    rivals: dict[int, set[int]] = defaultdict(set)
    for group in graph.exclusive_chains:
        for chain in group if repeats else ():
            rivals[chain].update(other for other in group if other != chain)
    members: dict[int, set[int]] = {chain: set() for group in graph.exclusive_chains for chain in group}
    for position, task in enumerate(graph.tasks):
        if task.chain_id not in members:
            continue
        members[task.chain_id].add(position)
        for row in uses.numbers.writes.at(position) if repeats and task.runs > 1 else ():
            users = uses.users.at(row) if uses.extents[row] and row not in uses.private else []
            if rivals[task.chain_id].isdisjoint(graph.tasks[user].chain_id for user in users):
                members[task.chain_id].update(users)
    return members


def _waiting(starts: Sequence[int], followers: Followers, runs: Sequence[int]) -> set[int]:
    """The tasks of which some run waits for one of `starts`, within one iteration."""
    heap = [(0, task) for task in starts]  # the first run of each that waits
    earliest = {task: 0 for _, task in heap}
    while heap:
        run, task = heapq.heappop(heap)
        if run > earliest[task]:
            continue
        for follower, lag in followers.get(task, ()):
            # Tasks of one rate keep step. Between different rates, a lag counts whole iterations.
            waiter = run + lag if runs[follower] == runs[task] else lag * runs[follower]
            if waiter < earliest.get(follower, runs[follower]):
                earliest[follower] = waiter
                heapq.heappush(heap, (waiter, follower))
    return set(earliest)
