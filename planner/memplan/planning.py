"""From a graph to a verified plan."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from memplan.bare_intervals import plan_table
from memplan.bulk import paused_gc
from memplan.errors import InputError, located, quoted
from memplan.formats.source import Source
from memplan.lifetimes import MemoryLifetimes, lifetimes
from memplan.model.graph import DEFAULT_MEMORY, EXECUTIONS, MODES, Graph
from memplan.model.options import (
    Capacity,
    Options,
    Size,
    capacity_by_memory,
    one_of,
    size_option,
    whole_number,
)
from memplan.model.plans import NOT_SHARED, Placement, Plan, Summary
from memplan.model.table import Table, TablePlan
from memplan.model.validation import validated
from memplan.passes.guards import without_guards
from memplan.passes.inplace import choose_inplace
from memplan.solve.budget import Progress, search_budget
from memplan.solve.ctrl import ctrl_registers
from memplan.solve.layout import Layout
from memplan.solve.outcome import solve_memories
from memplan.storage import Storage, Usage, analyse
from memplan.verifier import check_plan, insist_safe


def plan(
    graph: Graph,
    *,
    mode: str | None = None,
    capacity: Capacity = None,
    effort: float | None = None,
    time_limit: float | None = None,
    threads: int | None = None,
    align: Size | None = None,
    execution: str | None = None,
    keep_inputs: bool = False,
    inplace: bool = True,
    progress: Progress | None = None,
) -> Plan:
    """Lay the graph's registers out in the smallest safe arena that `effort` finds, and verify the result.

    The options are those of `memplan plan`; docs/library.md describes them.
    """
    if not isinstance(graph, Graph):
        raise InputError(f"plan takes the graph that memplan.load returns, not {quoted(graph)}")
    graph = _as_asked(without_guards(graph), align, execution)
    with (
        paused_gc(),
        located(graph.origin.name if graph.origin else None),
        search_budget(effort, threads, time_limit, progress) as budget,
    ):
        usage = analyse(graph, bool(keep_inputs))
        overwrites = choose_inplace(usage) if inplace else {}
        by_memory = lifetimes(usage, overwrites)
        options = Options(
            mode=one_of("mode", mode or graph.mode or MODES[0], MODES),
            capacity=capacity_by_memory(capacity, by_memory),
            effort=budget.effort,
            keep_inputs=bool(keep_inputs),
            inplace=bool(inplace),
        )
        outcome = solve_memories({name: found.problem for name, found in by_memory.items()}, options, budget)
        spots = dict(_spots(by_memory, outcome.layouts))
        ctrl = ctrl_registers(usage, {storage: spot.offset for storage, spot in spots.items()})
        result = Plan(
            graph=graph,
            placements=_placements(usage, spots, overwrites),
            memories=outcome.memories,
            ctrl_registers=ctrl,
            summary=replace(_with_graph_totals(outcome.summary, usage), ctrl_registers=len(ctrl)),
            options=options,
            made_by={"memplan": version("memplan"), "ortools": version("ortools")},
            regions=outcome.regions,
        )
        verdict = check_plan(result)
    insist_safe(verdict.faults)
    return replace(result, assumptions=tuple(verdict.assumptions))


def plan_source(source: Source, *, as_graph: bool, **options: Any) -> Plan | TablePlan:
    """Like `plan`, with the same result, but a table stays in columns unless a graph is needed."""
    if as_graph or not isinstance(source.content, Table) or options.get("execution") not in (None, "sequential"):
        with paused_gc():
            return plan(source.graph(), **options)
    table = source.content
    if options.get("align") is not None:
        table = table.aligned(_alignment(options["align"]))
    limits = (options.get(name) for name in ("effort", "threads", "time_limit", "progress"))
    with search_budget(*limits) as budget:
        asked = Options(
            mode=one_of("mode", options.get("mode") or MODES[0], MODES),
            capacity=capacity_by_memory(options.get("capacity"), [DEFAULT_MEMORY]),
            effort=budget.effort,
        )
        return plan_table(table, asked, budget)


def _alignment(align: Size) -> int:
    return whole_number("align", size_option("align", align), 1)


def _as_asked(graph: Graph, align: Size | None, execution: str | None) -> Graph:
    if align is not None:
        graph = replace(graph, alignment=_alignment(align))
    if execution is not None:
        graph = validated(replace(graph, execution=one_of("execution", execution, EXECUTIONS)))
    return graph


def _spots(
    by_memory: Mapping[str, MemoryLifetimes], layouts: Mapping[str, Layout]
) -> Iterator[tuple[Storage, Placement]]:
    first_id = 0
    for name, layout in layouts.items():
        columns = (by_memory[name].families, layout.offsets.tolist(), layout.block.tolist())
        for family, offset, block in zip(*columns, strict=True):
            spot = Placement(offset, NOT_SHARED if block == NOT_SHARED else first_id + block)
            yield from ((storage, spot) for storage in family)
        first_id += int(layout.block.max()) + 1


def _placements(
    usage: Usage, spots: Mapping[Storage, Placement], overwrites: Mapping[str, str]
) -> dict[str, Placement]:
    placements = {}
    for register in usage.graph.registers:
        storage, start = usage.aliases[register.id]
        if spot := spots.get(storage):
            placements[register.id] = Placement(spot.offset + start, spot.mem_shared_id, overwrites.get(register.id))
    return placements


def _with_graph_totals(summary: Summary, usage: Usage) -> Summary:
    """The solvers see neither external registers, nor the results that run in place."""
    placed = sum(s.size * s.register.register_num for s in usage.storages if not s.register.external)
    external = sum(s.register.bytes * s.register.register_num for s in usage.storages if s.register.external)
    return replace(summary, unshared_bytes=max(placed, summary.arena_bytes), external_bytes=external)
