"""From a graph, as it stands, to a plan that is yet to be verified."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import version

from memplan.lifetimes.inplace import choose_inplace
from memplan.lifetimes.overlap import overlap_candidates
from memplan.lifetimes.storages import Storage, StorageMap, map_storages
from memplan.model.graph import Graph
from memplan.model.options import Options
from memplan.model.plans import NOT_SHARED, Placement, Plan, Summary
from memplan.solve.budget import Budget
from memplan.solve.ctrl import ctrl_registers
from memplan.solve.intervals import MemoryIntervals, interval_problems
from memplan.solve.layout import MemoryLayout
from memplan.solve.memories import solve_memories


def place_graph(graph: Graph, options: Options, budget: Budget, merge_chains: bool = False) -> Plan:
    storage_map = map_storages(graph, options.keep_inputs, merge_chains)
    overwrites = choose_inplace(storage_map) if options.inplace else {}
    by_memory = interval_problems(storage_map, overwrites, overlap_candidates(storage_map, overwrites, options))
    outcome = solve_memories({name: found.problem for name, found in by_memory.items()}, options, budget)
    spots = dict(_storage_placements(by_memory, outcome.layouts))
    ctrl = ctrl_registers(storage_map, {storage: spot.offset for storage, spot in spots.items()})
    return Plan(
        graph=graph,
        placements=_placements(storage_map, spots, overwrites),
        memories=outcome.memories,
        ctrl_registers=ctrl,
        summary=replace(_with_graph_totals(outcome.summary, storage_map), ctrl_registers=len(ctrl)),
        options=options,
        made_by=dict(_versions()),
        regions=outcome.regions,
    )


@cache
def _versions() -> dict[str, str]:
    return {package: version(package) for package in ("memplan", "ortools")}


def _storage_placements(
    by_memory: Mapping[str, MemoryIntervals], layouts: Mapping[str, MemoryLayout]
) -> Iterator[tuple[Storage, Placement]]:
    first_id = 0
    for name, layout in layouts.items():
        columns = (by_memory[name].families, layout.offsets.tolist(), layout.block.tolist())
        for family, offset, block in zip(*columns, strict=True):
            spot = Placement(offset, NOT_SHARED if block == NOT_SHARED else first_id + block)
            for storage in family:
                yield storage, spot
        first_id += int(layout.block.max()) + 1


def _placements(
    storage_map: StorageMap, spots: Mapping[Storage, Placement], overwrites: Mapping[str, str]
) -> dict[str, Placement]:
    placements = {}
    for register in storage_map.graph.registers:
        storage, start = storage_map.aliases[register.id]
        if spot := spots.get(storage):
            if start or register.id in overwrites:
                spot = Placement(spot.offset + start, spot.mem_shared_id, overwrites.get(register.id))
            placements[register.id] = spot
    return placements


def _with_graph_totals(summary: Summary, storage_map: StorageMap) -> Summary:
    """The solvers see neither external registers, nor the results that run in place."""
    placed = sum(s.size * s.register.register_num for s in storage_map.storages if not s.register.external)
    external = sum(s.register.bytes * s.register.register_num for s in storage_map.storages if s.register.external)
    return replace(summary, unshared_bytes=max(placed, summary.arena_bytes), external_bytes=external)
