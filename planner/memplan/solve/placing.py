"""From a graph, as it stands, to a plan that is yet to be verified."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from memplan.lifetimes.inplace import choose_inplace
from memplan.lifetimes.overlap import overlap_candidates
from memplan.lifetimes.parts import allows_parts, choose_parts
from memplan.lifetimes.storages import StorageMap, map_storages
from memplan.model.columns import evolve
from memplan.model.graph import Graph, register_columns
from memplan.model.options import Options
from memplan.model.plans import NOT_SHARED, PlacementColumns, Plan, Summary, placement_columns
from memplan.solve.bounds import group_peaks
from memplan.solve.budget import Budget
from memplan.solve.ctrl import ctrl_registers
from memplan.solve.intervals import MemoryIntervals, interval_problems
from memplan.solve.layout import MemoryLayout
from memplan.solve.memories import SolvedMemories, solve_memories
from memplan.util.bulk import exact_product, exact_sum
from memplan.util.versions import installed_version

Problems = Mapping[str, MemoryIntervals]  # by memory


def place_graph(graph: Graph, options: Options, budget: Budget, merge_chains: bool = False) -> Plan:
    storage_map = map_storages(graph, options.keep_inputs, merge_chains)
    plan = _without_ctrl(storage_map, options, budget)
    ctrl = ctrl_registers(storage_map, placement_columns(plan).offset)
    return evolve(plan, ctrl_registers=ctrl, summary=replace(plan.summary, ctrl_registers=len(ctrl)))


def _without_ctrl(storage_map: StorageMap, options: Options, budget: Budget) -> Plan:
    overwrites = choose_inplace(storage_map) if options.inplace else {}
    problems_with = partial(
        interval_problems, storage_map, overwrites, overlap_candidates(storage_map, overwrites, options)
    )
    by_memory: Problems = problems_with()
    if allows_parts(storage_map, options) and (parts := choose_parts(storage_map, overwrites)).copies:
        joined = problems_with(parts)
        if parts.depend_on_order and not _is_at_floor(joined):
            other = problems_with(choose_parts(storage_map, overwrites, slices_first=True))
            joined = min(joined, other, key=lambda problems: sum(_peaks(problems).values()))
        by_memory, outcome = _with_or_without_parts(by_memory, joined, options, budget)
    else:
        outcome = _solve(by_memory, options, budget)
    plan = Plan(
        graph=storage_map.graph,
        placements={},
        memories=outcome.memories,
        summary=_with_graph_totals(outcome.summary, storage_map),
        options=options,
        made_by=dict(_versions()),
        regions=outcome.regions,
    )
    return evolve(plan, placements=_placements(storage_map, by_memory, outcome.layouts, overwrites))


def _solve(by_memory: Problems, options: Options, budget: Budget) -> SolvedMemories:
    return solve_memories({name: found.problem for name, found in by_memory.items()}, options, budget)


def _with_or_without_parts(
    apart: Problems, joined: Problems, options: Options, budget: Budget
) -> tuple[Problems, SolvedMemories]:
    """Joined registers move as one, which can cost more than it saves. So they are used only if they save a byte."""
    apart = {
        name: own._replace(problem=replace(own.problem, highest_floor=joined[name].problem.highest_floor))
        for name, own in apart.items()
    }
    peaks = _peaks(apart)
    if all(peak >= peaks[name] for name, peak in _peaks(joined).items()):
        return apart, _solve(apart, options, budget)
    best = _solve(joined, options, budget)
    if _ranking({name: memory.bytes for name, memory in best.memories.items()}, options) < _ranking(peaks, options):
        return joined, best
    both = (apart, _solve(apart, options, budget)), (joined, best)
    return min(both, key=lambda pair: _ranking({name: m.bytes for name, m in pair[1].memories.items()}, options))


def _peaks(problems: Problems) -> dict[str, int]:
    return {name: group_peaks(own.problem) for name, own in problems.items()}


def _is_at_floor(problems: Problems) -> bool:
    return all(own.problem.highest_floor in (None, group_peaks(own.problem)) for own in problems.values())


def _ranking(sizes: Mapping[str, int], options: Options) -> tuple[int, int]:
    """Lower is better: the bytes over the capacity, and then the arena."""
    return sum(max(size - options.capacity.get(name, size), 0) for name, size in sizes.items()), sum(sizes.values())


@cache
def _versions() -> dict[str, str]:
    return {package: installed_version(package) for package in ("memplan", "ortools")}


def _placements(
    storage_map: StorageMap, by_memory: Problems, layouts: Mapping[str, MemoryLayout], overwrites: Mapping[str, str]
) -> PlacementColumns:
    registers, index, first_id = register_columns(storage_map.graph), storage_map.index, 0
    offset, block = np.zeros_like(index.storage), np.zeros_like(index.storage)
    for name, layout in layouts.items():
        own = by_memory[name]
        offset[own.storages] = layout.offsets[own.buffer] + own.start
        block[own.storages] = np.where(layout.block == NOT_SHARED, NOT_SHARED, layout.block + first_id)[own.buffer]
        first_id += int(layout.block.max()) + 1
    return PlacementColumns(
        registers["id"],
        ~registers.has("external")[index.storage],
        offset[index.storage] + index.start,
        block[index.storage],
        {index.row[result]: source for result, source in overwrites.items()},
    )


def _with_graph_totals(summary: Summary, storage_map: StorageMap) -> Summary:
    """The solvers see neither external registers, nor the results that run in place."""
    registers, rows = register_columns(storage_map.graph), storage_map.rows
    is_external = registers.has("external")[rows]
    size = np.where(is_external, registers.ints("bytes")[rows], storage_map.sharing.size[rows])
    size = exact_product(size, registers.ints("register_num")[rows])
    placed, external = exact_sum(size[~is_external]), exact_sum(size[is_external])
    return replace(summary, unshared_bytes=max(placed, summary.arena_bytes), external_bytes=external)
