"""Registers that are copied into each other, cut into pieces that each have their own last reader."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from memplan.verifier.uses import GIVEN, MemoryUses

Span = tuple[int, int]  # of bytes in a root


class Piece(NamedTuple):
    begin: int
    end: int
    last_user: int
    is_in_place: bool  # its writer copies these bytes onto themselves


def pieces_of_copies(uses: MemoryUses) -> dict[int, list[Piece]]:
    """By root. Nothing is assumed of any other root: it is written whole, and read whole."""
    graph, results = uses.plan.graph, [row for row in uses.registers.rows_with("copy_of") if uses.is_placed[row]]
    if not results or graph.execution != "sequential":
        return {}
    offsets = dict(
        zip(np.flatnonzero(uses.is_placed).tolist(), uses.spots.offset[uses.is_placed].tolist(), strict=True)
    )
    named = {int(uses.root[uses.numbers.row[c.register]]) for register in graph.registers for c in register.copy_of}
    plain = {row for row in ({*named, *results} & offsets.keys()) - _changing_roots(uses) if _is_local(uses, row)}
    copied: dict[int, dict[int, list[Span]]] = defaultdict(lambda: defaultdict(list))  # by root, and then by task
    in_place: dict[int, list[Span]] = defaultdict(list)
    for row in (row for row, register in enumerate(graph.registers) if register.copy_of):
        result = graph.registers[row]
        for name, offset in result.copy_of:
            root, shift = int(uses.root[uses.numbers.row[name]]), offset - uses.start_of(name)
            begin, end = max(offset, 0), min(offset + uses.register(name).bytes, result.bytes)
            copied[root][int(uses.writer[row])].append((begin - shift, end - shift))
            is_pair = {row, root} <= plain and graph.registers[root].memory == result.memory
            if is_pair and offsets[root] == offsets[row] + shift:
                in_place[row].append((begin, end))
    others = {position: _roots_used_whole(uses, position) for tasks in copied.values() for position in tasks}
    return {
        row: list(
            _cut(uses, row, {task: own for task, own in copied[row].items() if row not in others[task]}, in_place[row])
        )
        for row in plain
    }


def _changing_roots(uses: MemoryUses) -> set[int]:
    """Those whose bytes may change after their writer, or are never another register's."""
    graph, roots = uses.plan.graph, set(uses.root[uses.numbers.updates.items].tolist())
    for view, base in uses.views:
        if uses.writer[view] != GIVEN and graph.registers[base].id not in graph.tasks[uses.writer[view]].reads:
            roots.add(int(uses.root[view]))
    return roots | uses.private.keys() | {row for row, register in enumerate(graph.registers) if register.gaps}


def _is_local(uses: MemoryUses, root: int) -> bool:
    """Whether its users run in the order of their positions, so that the last can stand for all."""
    graph = uses.plan.graph
    places = {(graph.tasks[user].chain_id, graph.tasks[user].runs) for user in uses.users.at(root)}
    return len(places) == 1 and not any(chain in group for chain, _ in places for group in graph.exclusive_chains)


def _cut(uses: MemoryUses, root: int, read: Mapping[int, Sequence[Span]], in_place: Sequence[Span]) -> Iterator[Piece]:
    """`read` has the bytes that each task needs, for those that only copy from the root."""
    users, size = uses.users.at(root), uses.plan.graph.registers[root].bytes
    last_of_all = max(user for user in users if user == users[0] or user not in read)
    spans = [(begin, end, user) for user in sorted(read) if user > last_of_all for begin, end in read[user]]
    cuts = sorted({0, size, *(cut for span in (*spans, *in_place) for cut in span[:2])})
    last, is_in_place = np.full(len(cuts), last_of_all), np.zeros(len(cuts), dtype=np.bool_)
    for begin, end, user in spans:
        last[bisect_left(cuts, begin) : bisect_left(cuts, end)] = user
    for begin, end in in_place:
        is_in_place[bisect_left(cuts, begin) : bisect_left(cuts, end)] = True
    return map(Piece, cuts, cuts[1:], last.tolist(), is_in_place.tolist())


def _roots_used_whole(uses: MemoryUses, position: int) -> set[int]:
    task = uses.plan.graph.tasks[position]
    claimed = {claim.register for name in task.writes for claim in uses.register(name).copy_of}
    return {int(uses.root[uses.numbers.row[name]]) for name in task.reads + task.writes if name not in claimed}
