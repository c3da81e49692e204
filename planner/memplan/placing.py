"""From a graph, as it stands, to a plan that is yet to be verified."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import version

from memplan.lifetimes import MemoryLifetimes, lifetimes
from memplan.model.graph import Graph
from memplan.model.options import Options
from memplan.model.plans import NOT_SHARED, Placement, Plan, Summary
from memplan.passes.inplace import choose_inplace
from memplan.passes.overlap import overlap_chances
from memplan.solve.budget import Budget
from memplan.solve.ctrl import ctrl_registers
from memplan.solve.layout import Layout
from memplan.solve.outcome import solve_memories
from memplan.storage import Storage, Usage, analyse


def place(graph: Graph, options: Options, budget: Budget, one_clock: bool = False) -> Plan:
    usage = analyse(graph, options.keep_inputs, one_clock)
    overwrites = choose_inplace(usage) if options.inplace else {}
    by_memory = lifetimes(usage, overwrites, overlap_chances(usage, overwrites, options))
    outcome = solve_memories({name: found.problem for name, found in by_memory.items()}, options, budget)
    spots = dict(_spots(by_memory, outcome.layouts))
    ctrl = ctrl_registers(usage, {storage: spot.offset for storage, spot in spots.items()})
    return Plan(
        graph=graph,
        placements=_placements(usage, spots, overwrites),
        memories=outcome.memories,
        ctrl_registers=ctrl,
        summary=replace(_with_graph_totals(outcome.summary, usage), ctrl_registers=len(ctrl)),
        options=options,
        made_by=dict(_versions()),
        regions=outcome.regions,
    )


@cache
def _versions() -> dict[str, str]:
    return {package: version(package) for package in ("memplan", "ortools")}


def _spots(
    by_memory: Mapping[str, MemoryLifetimes], layouts: Mapping[str, Layout]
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
    usage: Usage, spots: Mapping[Storage, Placement], overwrites: Mapping[str, str]
) -> dict[str, Placement]:
    placements = {}
    for register in usage.graph.registers:
        storage, start = usage.aliases[register.id]
        if spot := spots.get(storage):
            if start or register.id in overwrites:
                spot = Placement(spot.offset + start, spot.mem_shared_id, overwrites.get(register.id))
            placements[register.id] = spot
    return placements


def _with_graph_totals(summary: Summary, usage: Usage) -> Summary:
    """The solvers see neither external registers, nor the results that run in place."""
    placed = sum(s.size * s.register.register_num for s in usage.storages if not s.register.external)
    external = sum(s.register.bytes * s.register.register_num for s in usage.storages if s.register.external)
    return replace(summary, unshared_bytes=max(placed, summary.arena_bytes), external_bytes=external)
