"""A graph as one interval problem for each memory."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from memplan.lifetimes.index import START
from memplan.lifetimes.overlap import OverlapCandidate
from memplan.lifetimes.parts import NO_PARTS, Parts
from memplan.lifetimes.storages import Storage, StorageMap, gaps_in_steps
from memplan.model.graph import Gap, Graph, register_columns, task_columns
from memplan.model.table import UNSET
from memplan.solve.overlaps import with_overlaps
from memplan.solve.parts import floor_with_any_parts, join_parts, without_dead_bytes
from memplan.solve.problem import PRIVATE, AllowedOverlap, Intervals, MemoryProblem
from memplan.util.bulk import Ints, distinct, exact_product, indices_by_label, ints
from memplan.util.errors import InputError, quoted
from memplan.util.units import MAX_BYTES


class MemoryIntervals(NamedTuple):
    problem: MemoryProblem
    storages: Ints  # the rows of those in this memory
    buffer: Ints  # of the problem, for each of them
    start: Ints  # of each in its buffer


class _Families(NamedTuple):
    """Storages that follow each other in place are one buffer. A family goes by the row of its first."""

    first: Ints  # by row
    last: Ints  # by family
    intervals: Intervals  # likewise


class _Lifetime(NamedTuple):
    lower: int
    upper: int


def interval_problems(
    storage_map: StorageMap,
    overwrites: Mapping[str, str],
    candidates: Sequence[OverlapCandidate] = (),
    parts: Parts = NO_PARTS,
) -> dict[str, MemoryIntervals]:
    registers, families = register_columns(storage_map.graph), _families(storage_map, overwrites)
    placed, by_memory = storage_map.rows[~registers.has("external")[storage_map.rows]], {}
    for places in indices_by_label(registers.labels("memory")[placed]).values():
        rows = placed[places]
        firsts = rows[families.first[rows] == rows]
        buffer = np.searchsorted(firsts, families.first[rows])
        own = MemoryIntervals(_memory_problem(storage_map, families, firsts), rows, buffer, np.zeros_like(rows))
        if candidates or parts.copies:
            own = _with_overlaps_and_parts(own, storage_map, candidates, parts)
        by_memory[registers["memory"][rows[0]]] = own
    return dict(sorted(by_memory.items()))


def _families(storage_map: StorageMap, overwrites: Mapping[str, str]) -> _Families:
    registers, index, sharing = register_columns(storage_map.graph), storage_map.index, storage_map.sharing
    first, last = np.arange(len(registers)), np.arange(len(registers))
    results = [index.row[name] for name in overwrites]
    first_of: dict[int, int] = {}
    for row, source in zip(results, index.storage[[index.row[n] for n in overwrites.values()]].tolist(), strict=True):
        first_of[row] = first_of.get(source, source)
    last_of = {family: row for row, family in first_of.items()}
    first[results], last[list(last_of)] = list(first_of.values()), list(last_of.values())
    upper = np.where(sharing.lasting[last], index.task_count, index.last_user[last]) + 1
    pin = registers.ints("pinned_offset", UNSET).copy()
    np.maximum.at(pin, first[results], pin[results])
    size, alignment = _demands(storage_map, first, results)
    hint = ints(registers.ints("hint", UNSET))
    return _Families(first, last, Intervals(index.writer, upper, size, alignment, ints(pin), hint))


def _demands(storage_map: StorageMap, first: Ints, results: Sequence[int]) -> tuple[Ints, Ints]:
    """Each family's size and alignment."""
    registers, sharing = register_columns(storage_map.graph), storage_map.sharing
    copies, alignment = registers.ints("register_num"), sharing.alignment.copy()
    np.lcm.at(alignment, first[results], alignment[results])
    is_family = (first == np.arange(len(first))) & ~registers.has("view_of") & ~registers.has("external")
    size, alignment = np.where(is_family, exact_product(sharing.size, copies), 0), np.where(is_family, alignment, 1)
    for row in np.flatnonzero((size > MAX_BYTES) | (alignment > MAX_BYTES))[:1].tolist():
        raise InputError(f"register {quoted(registers['id'][row])} needs more than 2^62 bytes")
    for row in np.flatnonzero((copies > 1) & (sharing.size % alignment != 0))[:1].tolist():
        unit = alignment[row]
        raise InputError(
            f"register {quoted(registers['id'][row])} must be aligned to {unit}, but its {copies[row]} copies lie "
            f"{sharing.size[row]} bytes apart; make its size a multiple of {unit}, or plan with --align {unit}"
        )
    return ints(size), ints(alignment)


def _memory_problem(storage_map: StorageMap, families: _Families, firsts: Ints) -> MemoryProblem:
    graph, sharing, merged = storage_map.graph, storage_map.sharing, storage_map.merged_chains
    sharers = np.flatnonzero(sharing.may_share[firsts])
    region = sharing.region[firsts[sharers]]
    regions = distinct(region)
    groups, overlapping = chain_groups(graph, set(regions.tolist()))
    group_of = {chain: index for index, chains in enumerate(groups) for chain in chains}
    labels = np.full(len(firsts), PRIVATE)
    labels[sharers] = ints([group_of[chain] for chain in regions.tolist()])[np.searchsorted(regions, region)]
    in_merged = tuple(distinct(sharing.chain[firsts[sharers[region == merged[0]]]]).tolist()) if merged else ()
    problem = MemoryProblem(
        intervals=families.intervals.take(firsts),
        names=list(map(register_columns(graph)["id"].__getitem__, firsts.tolist())),
        group=labels,
        chains=[in_merged if chains == merged[:1] else chains for chains in groups],
        groups_add_up=not overlapping,
    )
    has_gaps = register_columns(graph).rows_with("gaps")
    return (
        _with_gaps(problem, storage_map, families, firsts, groups)
        if has_gaps or len(groups) < len(regions)
        else problem
    )


def _with_gaps(
    problem: MemoryProblem,
    storage_map: StorageMap,
    families: _Families,
    firsts: Ints,
    groups: Sequence[tuple[int, ...]],
) -> MemoryProblem:
    """Those that registers state, and those that arise where exclusive chains take turns."""
    graph, ranks = storage_map.graph, task_columns(storage_map.graph)["order_in_graph"]
    lower, upper = problem.intervals.lower.copy(), problem.intervals.upper.copy()
    gaps, hulls_are_exact = {}, True
    for index, (row, group) in enumerate(zip(firsts.tolist(), problem.group.tolist(), strict=True)):
        first = storage_map.by_row[row]
        if group != PRIVATE and len(groups[group]) > 1:
            ends, lifetime = (first, storage_map.by_row[families.last[row]]), (int(lower[index]), int(upper[index]))
            (lower[index], upper[index]), idle = _lifetime_in_turns(graph, ends, _Lifetime(*lifetime), groups[group])
            hulls_are_exact &= not idle
        else:
            idle = () if first.region in storage_map.merged_chains[:1] else gaps_in_steps(graph, first, ranks)
        if idle:
            gaps[index] = idle
    intervals = replace(problem.intervals, lower=lower, upper=upper, gaps=gaps)
    return replace(problem, intervals=intervals, hulls_are_exact=hulls_are_exact)


def _with_overlaps_and_parts(
    own: MemoryIntervals, storage_map: StorageMap, candidates: Sequence[OverlapCandidate], parts: Parts
) -> MemoryIntervals:
    problem, unit, moments = own.problem, storage_map.graph.alignment, 1  # that each task takes on the problem's clock
    rows = dict(zip(map(storage_map.by_row.__getitem__, own.storages.tolist()), own.buffer.tolist(), strict=True))
    if candidates:
        allowed = [AllowedOverlap(rows[a], rows[b], distance) for a, b, distance in candidates if a in rows]
        intervals, moments = with_overlaps(problem.intervals, allowed, unit)
        problem = replace(problem, intervals=intervals)
    if not any(copy.result in rows for copy in parts.copies):
        return own._replace(problem=problem)
    problem = replace(problem, intervals=without_dead_bytes(problem.intervals, parts, rows, moments, unit))
    problem = replace(problem, highest_floor=floor_with_any_parts(problem, parts, rows, moments, unit))
    problem, buffer, start = join_parts(problem, parts, rows)
    return MemoryIntervals(problem, own.storages, buffer[own.buffer], start[own.buffer])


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


def _lifetime_in_turns(
    graph: Graph, family: tuple[Storage, Storage], lifetime: _Lifetime, chains: tuple[int, ...]
) -> tuple[_Lifetime, tuple[Gap, ...]]:
    """The lifetime, and its gaps, on a clock that runs through exclusive chains one after the other.

    A buffer that is needed outside its chain's run must meet every buffer of the other chains. The last
    chain's clock runs backwards, so that for it, as for the first, this mostly needs no gap. `family`
    has the first and the last storage of the buffer.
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
    groups = (chains for chains in graph.exclusive_chains if storage.chain in chains)
    return graph.tasks[storage.users[0]].runs > 1 and all(map(storage.outside_chains.isdisjoint, groups))
