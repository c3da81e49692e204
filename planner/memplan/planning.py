"""From a graph to a verified plan."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from memplan.bare_intervals import plan_table
from memplan.bulk import paused_gc
from memplan.errors import InputError, listed, located, quoted, suggestion
from memplan.formats.source import Source
from memplan.ladder import Judge, climbed, improved
from memplan.model.graph import DEFAULT_MEMORY, EXECUTIONS, MODES, Graph
from memplan.model.options import (
    Capacity,
    Options,
    Size,
    alignment_option,
    capacity_by_memory,
    flags_given,
    one_of,
    passes_named,
)
from memplan.model.plans import Plan
from memplan.model.table import Table, TablePlan
from memplan.model.validation import validated
from memplan.passes.guards import without_guards
from memplan.passes.unused import with_notes_on_unused
from memplan.solve.budget import Budget, Progress, search_budget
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
    reorder: bool = False,
    overlap: bool = False,
    across_chains: bool = False,
    fuse: bool = False,
    recompute: bool = False,
    buffers: bool = False,
    progress: Progress | None = None,
) -> Plan:
    """Lay the graph's registers out in the smallest safe arena that `effort` finds, and verify the result.

    The options are those of `memplan plan`; docs/library.md describes them.
    """
    if not isinstance(graph, Graph):
        raise InputError(f"plan takes the graph that memplan.load returns, not {quoted(graph)}")
    with _planning(
        graph,
        mode=mode,
        capacity=capacity,
        effort=effort,
        time_limit=time_limit,
        threads=threads,
        align=align,
        execution=execution,
        progress=progress,
        keep_inputs=keep_inputs,
        inplace=inplace,
        reorder=reorder,
        overlap=overlap,
        across_chains=across_chains,
        fuse=fuse,
        recompute=recompute,
        buffers=buffers,
    ) as asked:
        return _verified(improved(*asked))


def check_option_names(options: Mapping[str, Any]) -> None:
    """For a caller that keeps the options of `plan` for later, or may never pass them on."""
    known = list(inspect.signature(plan).parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"there is no option {listed(unknown)}{suggestion(unknown[0], known)}")


def fit(graph: Graph, judge: Judge, **options: Any) -> Plan:
    """The first plan on the ladder that fits, or else the smallest. `options` are those of `plan`."""
    options.setdefault("reorder", True)
    with _planning(graph, **options) as asked:
        return _verified(climbed(*asked, judge))


@contextmanager
def _planning(graph: Graph, **given: Any) -> Iterator[tuple[Graph, Options, Budget]]:
    graph = _as_asked(without_guards(graph), given.get("align"), given.get("execution"))
    memories = {register.memory for register in graph.registers if register.view_of is None and not register.external}
    with paused_gc(), located(graph.origin.name if graph.origin else None), _budget(given) as budget:
        yield graph, _options(given, graph.mode, sorted(memories), budget, **flags_given(given)), budget


def _budget(given: Mapping[str, Any]) -> AbstractContextManager[Budget]:
    return search_budget(*map(given.get, ("effort", "threads", "time_limit", "progress")))


def _options(
    given: Mapping[str, Any], own_mode: str | None, memories: Sequence[str], budget: Budget, **flags: bool
) -> Options:
    mode = (own_mode or MODES[0]) if given.get("mode") is None else one_of("mode", given["mode"], MODES)
    capacity = capacity_by_memory(given.get("capacity"), memories)
    return Options(mode=mode, capacity=capacity, effort=budget.effort, **flags)


def _verified(result: Plan) -> Plan:
    verdict = check_plan(result)
    insist_safe(verdict.faults)
    if result.graph._stated_by_user:
        result = with_notes_on_unused(result)
    return replace(result, assumptions=tuple(verdict.assumptions))


def plan_source(source: Source, *, as_graph: bool, **options: Any) -> Plan | TablePlan:
    """Like `plan`, with the same result, but a table stays in columns unless a graph is needed."""
    if isinstance(source.content, Table) and (asked_for := passes_named(options)):
        flag = asked_for[0].replace("_", "-")
        raise InputError(f"{source.name}: --{flag} needs a graph of tasks, and a CSV has only fixed lifetimes")
    if isinstance(source.content, Table):
        source = replace(source, content=_with_notes_on_options(source.content, options))
    if as_graph or not isinstance(source.content, Table) or options.get("execution") not in (None, "sequential"):
        with paused_gc():
            return plan(source.graph(), **options)
    table = source.content
    if options.get("align") is not None:
        table = table.aligned(alignment_option(options["align"]))
    with _budget(options) as budget:
        return plan_table(table, _options(options, None, [DEFAULT_MEMORY], budget), budget)


def _with_notes_on_options(table: Table, options: Mapping[str, Any]) -> Table:
    notes = list(table.notes)
    if options.get("keep_inputs"):
        notes.append("--keep-inputs has no effect, because a CSV does not say which buffers are inputs.")
    if options.get("inplace") is not None:
        flag = "--inplace" if options["inplace"] else "--no-inplace"
        notes.append(f"{flag} has no effect, because no buffer of a CSV may overwrite another.")
    return replace(table, notes=tuple(notes))


def _as_asked(graph: Graph, align: Size | None, execution: str | None) -> Graph:
    if align is not None:
        graph = replace(graph, alignment=alignment_option(align))
    if execution is not None:
        graph = validated(replace(graph, execution=one_of("execution", execution, EXECUTIONS)))
    return graph
