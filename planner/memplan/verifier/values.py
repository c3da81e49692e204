"""The values that pass through each memory, and which one overwrites which."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from memplan import _native
from memplan.util.bulk import Bools, Ints, exact_ints, ints
from memplan.util.ragged import Ragged
from memplan.verifier.parts import Piece, pieces_of_copies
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


class Values(NamedTuple):
    """In columns, since nearly all overwrites can be judged together."""

    born: Ints
    row: Ints
    begin: Ints
    end: Ints
    users: Ints
    chain: Ints  # that it is confined to, if it is
    is_confined: Bools
    is_same: Bools

    def at(self, number: int) -> StoredValue:
        born, row, begin, end, users, chain, is_confined, is_same = (int(column[number]) for column in self)
        return StoredValue(born, row, begin, end, users, chain if is_confined else None, bool(is_same))

    def take(self, numbers: Ints | Bools) -> "Values":
        return Values._make(column[numbers] for column in self)

    def joined(self, other: "Values") -> "Values":
        return Values._make(map(np.append, self, other))


def user_lists(uses: MemoryUses) -> Ragged:
    """Those of each register, and then each task by itself."""
    tasks = np.arange(len(uses.tasks))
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


def all_values(uses: MemoryUses, groups: Groups) -> Values:
    """Over two iterations if they overlap."""
    rows, born, parts = np.flatnonzero(uses.is_placed), uses.writer.copy(), pieces_of_copies(uses)
    born[list(uses.private)] = GIVEN
    never = np.zeros(len(rows), dtype=np.bool_)
    values = Values(born[rows], rows, *uses.spans(rows), rows, np.zeros_like(rows), never, never)
    is_special = (born != GIVEN) & (uses.registers.has("gaps") | bool(groups))
    is_special[list(uses.results)] = False
    is_special[list(parts)] = True
    special = list(_special_values(uses, values.take(is_special[rows]), parts, groups))
    values = values.take(~is_special[rows] & (values.begin < values.end))
    if special:
        values = values.joined(_in_columns(special))
        # A task's other results must be seen to overwrite what it leaves in place.
        values = values.take(np.lexsort((values.row, ~values.is_same)))
    if uses.plan.graph.execution != "pipelined":
        return values
    again = values.take(values.born != GIVEN)
    return values.joined(again._replace(born=again.born + len(uses.tasks)))


def _in_columns(values: Sequence[StoredValue]) -> Values:
    born, row, begin, end, users, chains, is_same = zip(*values, strict=True)
    chain, is_confined = exact_ints([own or 0 for own in chains]), np.array([own is not None for own in chains])
    spans = exact_ints(begin), exact_ints(end)
    return Values(ints(born), ints(row), *spans, ints(users), chain, is_confined, np.array(is_same))


def _special_values(
    uses: MemoryUses, whole: Values, parts: dict[int, list[Piece]], groups: Groups
) -> Iterator[StoredValue]:
    """Of registers that are copied into each other, have gaps, or may be confined to an exclusive chain."""
    steps_of_chain, chains = defaultdict(list), uses.tasks["chain_id"]
    for position, chain in enumerate(chains) if len(whole.row) else ():
        steps_of_chain[chain].append(position)
    for value in map(StoredValue, *(column.tolist() for column in whole[:5])):
        if value.row in parts:
            yield from (_value_of_piece(uses, value, piece) for piece in parts[value.row])
        else:
            pieces = _refine_value(uses, value, groups, steps_of_chain[chains[value.born]])
            yield from (piece for piece in pieces if piece.begin < piece.end)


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


def direct_overwrites(values: Values, numbers: Ints) -> Ints:
    """Each value with those that it directly replaces. If all such pairs are ordered, all others are too.

    `numbers` picks values of one memory, in order of birth. A pair has the numbers of the old and the new one.
    A value confined to an exclusive chain may be excused from waiting for another chain's. It then vouches
    for nothing before it, so it replaces only values of its own chain, and the others stay to be checked.
    A copy onto itself replaces nothing, so whatever comes next replaces both the copy and its source.
    """
    spans = np.append(values.begin[numbers], values.end[numbers])
    if spans.dtype == object:  # a damaged plan's may not fit an int64
        spans = np.unique(spans, return_inverse=True)[1]
    begin, end = spans.reshape(2, -1)
    chain, confined = np.full(len(numbers), -1), values.is_confined[numbers]
    chain[confined] = np.unique(values.chain[numbers[confined]], return_inverse=True)[1]
    return numbers[_native.overwrites(ints(begin), ints(end), chain, ints(values.is_same[numbers]))]
