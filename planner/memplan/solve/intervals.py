"""A graph as one interval problem for each memory."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from memplan.lifetimes.index import START
from memplan.lifetimes.overlap import OverlapCandidate
from memplan.lifetimes.parts import NO_PARTS, Parts
from memplan.lifetimes.storages import Storage, StorageMap, gaps_in_steps
from memplan.model.graph import Gap, Graph
from memplan.model.table import UNSET
from memplan.solve.overlaps import with_overlaps
from memplan.solve.parts import floor_with_any_parts, join_parts, without_dead_bytes
from memplan.solve.problem import PRIVATE, AllowedOverlap, Intervals, MemoryProblem
from memplan.util.bulk import Ints, indices_by_label, ints, labels_of
from memplan.util.errors import InputError, quoted
from memplan.util.units import MAX_BYTES

Family = Sequence[Storage]  # storages that follow each other in place, and so are one buffer


@dataclass(frozen=True)
class MemoryIntervals:
    problem: MemoryProblem
    families: Sequence[Family]
    buffer: Ints  # of the problem, for each family
    start: Ints  # of each family in its buffer


class _Lifetime(NamedTuple):
    lower: int
    upper: int


def interval_problems(
    storage_map: StorageMap,
    overwrites: Mapping[str, str],
    candidates: Sequence[OverlapCandidate] = (),
    parts: Parts = NO_PARTS,
) -> dict[str, MemoryIntervals]:
    graph, families = storage_map.graph, _families(storage_map, overwrites)
    # One pass in the file's order. Going through a large graph memory by memory would keep missing the cache.
    table, by_memory = ints([_row(graph, family) for family in families]), {}
    for own in indices_by_label(labels_of(family[0].register.memory for family in families)).values():
        members = [families[index] for index in own.tolist()]
        problem, moments = _memory_problem(storage_map, members, table[own], candidates)
        by_memory[members[0][0].register.memory] = _with_parts(problem, members, parts, moments, graph.alignment)
    return dict(sorted(by_memory.items()))


def _families(storage_map: StorageMap, overwrites: Mapping[str, str]) -> list[list[Storage]]:
    placed = (storage for storage in storage_map.storages if not storage.register.external)
    families = {storage: [storage] for storage in placed if storage.register.id not in overwrites}
    roots = list(families.values())
    for result, source in overwrites.items():
        family = families[storage_map.aliases[source].storage]
        family.append(storage_map.aliases[result].storage)
        families[family[-1]] = family
    return roots


def _row(graph: Graph, family: Family) -> tuple[int, ...]:
    first = family[0]
    return *_lifetime(graph, family), *_demands(family), first.may_share, first.region, bool(first.register.gaps)


def _memory_problem(
    storage_map: StorageMap, families: Sequence[Family], table: Ints, candidates: Sequence[OverlapCandidate]
) -> tuple[MemoryProblem, int]:
    """Also returns how many moments each task takes on its clock."""
    graph, merged = storage_map.graph, storage_map.merged_chains
    lower, upper, size, alignment, pin, hint, may_share, region, has_gaps = ints(table.T)
    sharers = np.flatnonzero(may_share)
    regions, region_number = np.unique(region[sharers], return_inverse=True)
    groups, overlapping = chain_groups(graph, set(regions.tolist()))
    group_of = {chain: index for index, chains in enumerate(groups) for chain in chains}
    labels = np.full(len(families), PRIVATE)
    labels[sharers] = ints([group_of[chain] for chain in regions.tolist()])[region_number]
    takes_turns = np.isin(labels, [group for group, chains in enumerate(groups) if len(chains) > 1])
    ranks = [task.order_in_graph for task in graph.tasks] if has_gaps.any() else []
    gaps, hulls_are_exact = {}, True
    for index in np.flatnonzero(takes_turns | has_gaps).tolist():
        family = families[index]
        if takes_turns[index]:
            lifetime = _Lifetime(int(lower[index]), int(upper[index]))
            (lower[index], upper[index]), idle = _lifetime_in_turns(graph, family, lifetime, groups[labels[index]])
            hulls_are_exact &= not idle
        else:
            idle = () if family[0].region in merged[:1] else gaps_in_steps(graph, family[0], ranks)
        if idle:
            gaps[index] = idle
    intervals, moments = Intervals(lower, upper, size, alignment, pin, hint, gaps), 1
    if candidates:
        intervals, moments = with_overlaps(intervals, _allowances(families, candidates), graph.alignment)
    problem = MemoryProblem(
        intervals=intervals,
        names=[family[0].register.id for family in families],
        group=labels,
        chains=[_chains_in(families, merged[0]) if chains == merged[:1] else chains for chains in groups],
        groups_add_up=not overlapping,
        hulls_are_exact=hulls_are_exact,
    )
    return problem, moments


def _with_parts(
    problem: MemoryProblem, families: Sequence[Family], parts: Parts, moments: int, unit: int
) -> MemoryIntervals:
    rows = _rows(families) if parts.copies else {}
    if not any(copy.result in rows for copy in parts.copies):
        return MemoryIntervals(problem, families, np.arange(len(families)), np.zeros(len(families), dtype=np.int64))
    problem = replace(problem, intervals=without_dead_bytes(problem.intervals, parts, rows, moments, unit))
    problem = replace(problem, highest_floor=floor_with_any_parts(problem, parts, rows, moments, unit))
    problem, buffer, start = join_parts(problem, parts, rows)
    return MemoryIntervals(problem, families, buffer, start)


def _rows(families: Sequence[Family]) -> dict[Storage, int]:
    return {storage: index for index, family in enumerate(families) for storage in family}


def _allowances(families: Sequence[Family], candidates: Sequence[OverlapCandidate]) -> list[AllowedOverlap]:
    row = _rows(families)
    return [
        AllowedOverlap(row[result], row[source], distance) for result, source, distance in candidates if result in row
    ]


def _chains_in(families: Sequence[Family], region: int) -> tuple[int, ...]:
    firsts = (family[0] for family in families)
    return tuple(sorted({first.chain for first in firsts if first.may_share and first.region == region}))


def chain_groups(graph: Graph, chains: set[int]) -> tuple[list[tuple[int, ...]], bool]:
    """Chains that share one region, and whether some chain could have joined more than one such group."""
    groups, free, overlapping = [], set(chains), False
    for exclusive in graph.exclusive_chains:
        present = chains.intersection(exclusive)
        overlapping |= len(present) > 1 and not present <= free
        if len(joining := present & free) > 1:
            groups.append(tuple(sorted(joining)))
            free -= joining
    return sorted(groups + [(chain,) for chain in free]), overlapping


def _lifetime(graph: Graph, family: Family) -> _Lifetime:
    first, last = family[0], family[-1]
    lower = START if first.writer is None else first.writer
    if last.lasting:
        return _Lifetime(lower, len(graph.tasks) + 1)
    return _Lifetime(lower, (last.users[-1] if last.users else START) + 1)


def _lifetime_in_turns(
    graph: Graph, family: Family, lifetime: _Lifetime, chains: tuple[int, ...]
) -> tuple[_Lifetime, tuple[Gap, ...]]:
    """The lifetime, and its gaps, on a clock that runs through exclusive chains one after the other.

    A buffer that is needed outside its chain's run must meet every buffer of the other chains. The last
    chain's clock runs backwards, so that for it, as for the first, this mostly needs no gap.
    """
    period = len(graph.tasks) + 2
    turn, end = bisect_left(chains, family[0].chain), period * len(chains)
    lower, upper = lifetime.lower - START, lifetime.upper - START
    start, is_last = turn * period, turn == len(chains) - 1
    own = _Lifetime(end - upper, end - lower) if is_last else _Lifetime(start + lower, start + upper)
    if not family[0].is_input and ends_with_its_run(graph, family[-1]):
        return own, ()
    hull = _Lifetime(0 if turn else own.lower, own.upper if is_last else end)
    idle = (Gap(max(start, hull.lower), own.lower), Gap(own.upper, min(start + period, hull.upper)))
    return hull, tuple(gap for gap in idle if gap.lower < gap.upper)


def ends_with_its_run(graph: Graph, storage: Storage) -> bool:
    if storage.outlives_graph or not storage.outside_chains:
        return not storage.outlives_graph
    # No ctrl register can join tasks that run at different rates, so there the promise has to cover them.
    rivals = {chain for chains in graph.exclusive_chains if storage.chain in chains for chain in chains}
    return graph.tasks[storage.users[0]].runs > 1 and rivals.isdisjoint(storage.outside_chains)


def _demands(family: Family) -> tuple[int, int, int, int]:
    """Size, alignment, pin and hint."""
    first = family[0].register
    size, alignment, pin = family[0].size * first.register_num, 1, UNSET
    for storage in family:
        alignment = math.lcm(alignment, storage.alignment)
        if storage.register.pinned_offset is not None:
            pin = storage.register.pinned_offset
    if max(size, alignment) > MAX_BYTES:
        raise InputError(f"register {quoted(first.id)} needs more than 2^62 bytes")
    if first.register_num > 1 and family[0].size % alignment:
        raise InputError(
            f"register {quoted(first.id)} must be aligned to {alignment}, but its {first.register_num} copies lie "
            f"{family[0].size} bytes apart; make its size a multiple of {alignment}, or plan with --align {alignment}"
        )
    return size, alignment, pin, UNSET if first.hint is None else first.hint
