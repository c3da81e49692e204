"""Registers that are copied into each other, cut into pieces that each have their own last reader."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from memplan.verifier.uses import GIVEN, MemoryUses

Span = tuple[int, int]  # of bytes in a root


class Piece(NamedTuple):
    begin: int
    end: int
    last_user: int
    is_in_place: bool  # its writer copies these bytes onto themselves


def pieces_of_copies(uses: MemoryUses) -> dict[int, list[Piece]]:
    """By root. Nothing is assumed of any other root: it is written whole, and read whole."""
    graph, offsets = uses.plan.graph, {row: spot.offset for row, spot in uses.placed}
    results = [row for row in offsets if graph.registers[row].copy_of]
    if not results or graph.execution != "sequential":
        return {}
    plain = offsets.keys() - _changing_roots(uses)
    copied: dict[int, dict[int, list[Span]]] = defaultdict(lambda: defaultdict(list))  # by root, and then by task
    in_place: dict[int, list[Span]] = defaultdict(list)
    for row in (row for row, register in enumerate(graph.registers) if register.copy_of):
        result = graph.registers[row]
        for name, offset in result.copy_of:
            root, shift = int(uses.root[uses.numbers.row[name]]), offset - uses.start_of(name)
            begin, end = max(offset, 0), min(offset + uses.register(name).bytes, result.bytes)
            copied[root][int(uses.writer[row])].append((begin - shift, end - shift))
            is_pair = {row, root} <= plain and graph.registers[root].memory == result.memory
            if is_pair and offsets[root] == offsets[row] + shift and _is_local(uses, row) and _is_local(uses, root):
                in_place[row].append((begin, end))
    involved = (row for row in {*copied, *results} & plain if _is_local(uses, row))
    return {row: list(_cut(uses, row, copied[row], in_place[row])) for row in involved}


def _changing_roots(uses: MemoryUses) -> set[int]:
    """Those whose bytes may change after their writer, or are never another register's."""
    graph, roots = uses.plan.graph, set(uses.root[uses.numbers.updates.items].tolist())
    for view, base in uses.views:
        if uses.writer[view] != GIVEN and graph.registers[base].id not in graph.tasks[uses.writer[view]].reads:
            roots.add(int(uses.root[view]))
    return roots | uses.private.keys() | {row for row, register in enumerate(graph.registers) if register.gaps}


def _is_local(uses: MemoryUses, root: int) -> bool:
    graph = uses.plan.graph
    chains = {graph.tasks[user].chain_id for user in uses.users.at(root)}
    return len(chains) == 1 and not any(chains.intersection(group) for group in graph.exclusive_chains)


def _cut(uses: MemoryUses, root: int, copied: dict[int, list[Span]], in_place: Sequence[Span]) -> Iterator[Piece]:
    users, size = uses.users.at(root), uses.plan.graph.registers[root].bytes
    read = {user: copied[user] for user in users[1:] if user in copied and _only_copies(uses, user, root)}
    last_of_all = max(user for user in users if user not in read)
    spans = [(begin, end, user) for user, own in read.items() for begin, end in own]
    cuts = {0, size, *(cut for span in (*spans, *in_place) for cut in span[:2] if 0 < cut < size)}
    for begin, end in pairwise(sorted(cuts)):
        last = max((user for lower, upper, user in spans if lower <= begin < upper), default=last_of_all)
        yield Piece(begin, end, max(last, last_of_all), any(lower <= begin < upper for lower, upper in in_place))


def _only_copies(uses: MemoryUses, position: int, root: int) -> bool:
    task = uses.plan.graph.tasks[position]
    claimed = {claim.register for name in task.writes for claim in uses.register(name).copy_of}
    return all(name in claimed for name in task.reads + task.writes if uses.root[uses.numbers.row[name]] == root)
