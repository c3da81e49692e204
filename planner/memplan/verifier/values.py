"""The values that pass through each memory, and which one overwrites which."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from memplan.util.ragged import Ragged
from memplan.verifier.parts import Piece, pieces_of_copies
from memplan.verifier.reachability import Edge
from memplan.verifier.uses import GIVEN, MemoryUses

Groups = dict[int, set[int]]  # for each exclusive chain, the groups that list it


class StoredValue(NamedTuple):
    born: int  # its writer; past the last task, it is in the second iteration
    row: int  # of its register
    begin: int
    end: int
    users: int  # which of `user_lists`
    confined_to: int | None = None  # an exclusive chain within whose run it lives and dies
    is_same: bool = False  # its writer copies the value that lies there onto itself


def user_lists(uses: MemoryUses) -> Ragged:
    """Those of each register, and then each task by itself."""
    tasks = np.arange(len(uses.plan.graph.tasks))
    return uses.users.joined(Ragged(tasks, np.ones_like(tasks)))


def groups_of(uses: MemoryUses) -> Groups:
    groups = defaultdict(set)
    for number, chains in enumerate(uses.plan.graph.exclusive_chains):
        for chain in chains:
            groups[chain].add(number)
    return dict(groups)


def are_exclusive(groups: Groups, one: int | None, other: int | None) -> bool:
    """Whether two chains never run at the same time."""
    return one != other and one in groups and other in groups and not groups[one].isdisjoint(groups[other])


def all_values(uses: MemoryUses, groups: Groups) -> list[StoredValue]:
    """Over two iterations if they overlap."""
    graph, writers = uses.plan.graph, uses.writer.tolist()
    steps_of_chain = defaultdict(list)
    for position, task in enumerate(graph.tasks):
        steps_of_chain[task.chain_id].append(position)
    values, parts = [], pieces_of_copies(uses)
    for row, spot in uses.placed:
        born = GIVEN if row in uses.private else writers[row]
        value = StoredValue(born, row, spot.offset, spot.offset + uses.extents[row], row)
        if row in parts:
            values += [_value_of_piece(uses, value, piece) for piece in parts[row]]
        elif born != GIVEN and (groups or graph.registers[row].gaps) and row not in uses.results:
            pieces = _refine_value(uses, value, groups, steps_of_chain[graph.tasks[born].chain_id])
            values += [piece for piece in pieces if piece.begin < piece.end]
        elif value.begin < value.end:
            values.append(value)
    if parts:  # a task's other results must be seen to overwrite what it leaves in place
        values.sort(key=lambda value: not value.is_same)
    if graph.execution == "pipelined":
        values += [StoredValue(value.born + len(graph.tasks), *value[1:]) for value in values if value.born != GIVEN]
    return values


def _value_of_piece(uses: MemoryUses, whole: StoredValue, piece: Piece) -> StoredValue:
    begin, end, users = whole.begin + piece.begin, whole.begin + piece.end, len(uses.extents) + piece.last_user
    return whole._replace(begin=begin, end=end, users=users, is_same=piece.is_in_place)


def _refine_value(uses: MemoryUses, value: StoredValue, groups: Groups, steps: list[int]) -> list[StoredValue]:
    graph = uses.plan.graph
    writer = graph.tasks[value.born]
    outside = {graph.tasks[user].chain_id for user in uses.users.at(value.row)} - {writer.chain_id}
    covered = writer.runs > 1 and not any(are_exclusive(groups, writer.chain_id, chain) for chain in outside)
    if writer.chain_id in groups and (covered or not outside):
        value = value._replace(confined_to=writer.chain_id)
    if graph.registers[value.row].gaps and graph.execution == "sequential" and not outside:
        return list(_between_gaps(uses, value, steps))
    return [value]


def _between_gaps(uses: MemoryUses, value: StoredValue, steps: list[int]) -> Iterator[StoredValue]:
    """One value for each stretch of the chain over which the same bytes are in use."""
    tasks, registers = uses.plan.graph.tasks, uses.plan.graph.registers

    def step_at(rank: int) -> int:
        return bisect_left(steps, rank, key=lambda position: tasks[position].order_in_graph)

    now, stop = bisect_left(steps, value.born), bisect_right(steps, uses.users.at(value.row)[-1])
    stretches = []
    for gap in registers[value.row].gaps:
        stretches.append((step_at(gap.lower), value.begin, value.end))
        stretches.append((step_at(gap.upper), value.begin + gap.begin, value.begin + gap.end))
    for until, begin, end in (*stretches, (stop, value.begin, value.end)):
        if now < (until := min(until, stop)):
            yield value._replace(born=steps[now], begin=begin, end=end, users=len(registers) + steps[until - 1])
            now = until


def direct_overwrites(values: Sequence[StoredValue], numbers: Sequence[int]) -> Iterator[Edge]:
    """Each value with those that it directly replaces. If all such pairs are ordered, all others are too.

    `numbers` picks values of one memory, in order of birth. A pair has the numbers of the old and the new one.
    A value confined to an exclusive chain may be excused from waiting for another chain's. It then vouches
    for nothing before it, so it replaces only values of its own chain, and the others stay to be checked.
    A copy onto itself replaces nothing, so whatever comes next replaces both the copy and its source.
    """
    picked = [values[number] for number in numbers]
    begins, ends = [value.begin for value in picked], [value.end for value in picked]
    number_of = {address: index for index, address in enumerate(sorted({*begins, *ends}))}
    holders: dict[int, tuple[int, ...]] = {0: ()}  # by where each run of bytes starts
    starts_run = bytearray([1]) + bytearray(len(number_of))
    for new, begin, end in zip(numbers, begins, ends, strict=True):
        first, stop, chain = number_of[begin], number_of[end], values[new].confined_to
        for edge in (first, stop):
            if not starts_run[edge]:
                holders[edge] = holders[starts_run.rfind(1, 0, edge)]
                starts_run[edge] = 1
        run = first
        while run < stop:
            for old in () if values[new].is_same else holders[run]:
                yield old, new
            if values[new].is_same:
                holders[run] = (*holders[run], new)
            elif chain is None:
                holders[run], starts_run[run] = (new,), run == first
            else:
                holders[run] = (*(old for old in holders[run] if values[old].confined_to != chain), new)
            run = starts_run.find(1, run + 1)
