"""`plan` and `fit`, for one graph or for one model at many sizes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from memplan.api.loading import Model, open_source, origin_of, split_options
from memplan.api.saving import check_output, refuse_outputs, save_verified
from memplan.formats.registry import ModelFile
from memplan.model.graph import Graph
from memplan.model.growth import open_dimension, resized
from memplan.model.options import Capacity, Size, passes_named
from memplan.model.plans import Plan, Verdict
from memplan.model.source import Source
from memplan.model.table import Table, TablePlan
from memplan.passes.driver.largest import find_largest
from memplan.passes.driver.planning import plan_graph, plan_source
from memplan.runtimes.verdict import judge
from memplan.solve.budget import Progress
from memplan.util.activity import activity
from memplan.util.errors import InputError, quoted

_MOST_ROWS_EXPLAINED = 20_000  # a missed capacity is explained on a graph, which is slow to build for more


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
    tile: bool = False,
    across_chains: bool = False,
    fuse: bool = False,
    recompute: bool = False,
    buffers: bool = False,
    target: str | None = None,
    progress: Progress | None = None,
    **other_passes: bool,
) -> Plan:
    """Lay the graph's registers out in the smallest safe arena that `effort` finds, and verify the result.

    The options are those of `memplan plan`; docs/reference/library.md describes them.
    """
    options = {name: value for name, value in locals().items() if name not in ("graph", "other_passes")}
    if not isinstance(graph, Graph):
        raise InputError(f"plan takes the graph that memplan.load returns, not {quoted(graph)}")
    return plan_graph(graph, options | other_passes)


def fit(model: Model, *, capacity: Capacity, largest: str | None = None, **options: Any) -> Plan:
    """The first plan that fits, from ever stronger passes, or else the smallest. Its `ladder` lists what each gave.

    With `largest`, the name of a dimension, it is the plan for the largest value that fits, which is in its
    `largest`. `options` are those of `load` and `plan`.
    """
    bindings, given = split_options(options | {"capacity": capacity})
    if "capacity" not in given:
        raise InputError("fit needs a capacity, as in capacity='64K'")
    if largest is None:
        result = plan_source(open_source(model, bindings), given, as_graph=True, with_ladder=True)
        assert isinstance(result, Plan)
        return result
    if isinstance(model, Graph) and open_dimension(model.attrs):
        return find_largest(partial(resized, open_source(model, bindings).graph()), bindings.dims, largest, given)
    if isinstance(model, Graph | Plan | Mapping):
        raise InputError("largest needs a model's file or its bytes, since it sizes the model again for each value")
    return _largest_in_file(ModelFile(origin_of(model), bindings), largest, given)


def _largest_in_file(model: ModelFile, name: str, given: Mapping[str, Any]) -> Plan:
    return find_largest(lambda dims: model.graph(dims=dims), model.bindings.dims, name, given)


def plan_file(
    path: str, output: str | None, options: Mapping[str, Any], *, needs_graph: bool = False, with_ladder: bool = False
) -> tuple[Plan | TablePlan, Source, Verdict]:
    """The output is checked before planning starts, and written after it. A table stays in columns if it can."""
    refuse_outputs([] if output is None else [output], [path], is_plan=True)
    bindings, given = split_options(options)
    source = open_source(path, bindings)
    if output is not None:
        wanted = check_output(output, source.content.origin, passes_named(given))
        needs_graph |= wanted.write_table is None
        if wanted.limits_order and isinstance(graph := source.content, Graph) and graph.origin:
            source = replace(source, content=replace(graph, origin=replace(graph.origin, gets_order=True)))
    needs_graph |= (
        isinstance(table := source.content, Table) and "capacity" in given and len(table.ids) <= _MOST_ROWS_EXPLAINED
    )
    result = plan_source(source, given, as_graph=needs_graph, with_ladder=with_ladder)
    if output is not None:
        result = save_verified(result, output)
    return result, source, judge(result)


def fit_largest(path: str, name: str, output: str | None, options: Mapping[str, Any]) -> tuple[Plan, Source, Verdict]:
    refuse_outputs([] if output is None else [output], [path], is_plan=True)
    bindings, given = split_options(options)
    model = ModelFile(path, bindings)
    if output is not None and check_output(output, model.origin, passes_named(given)).limits_order:
        model.origin = replace(model.origin, gets_order=True)
    best = _largest_in_file(model, name, given)
    if output is not None:
        best = save_verified(best, output)
    return best, Source(model.origin.name, best.graph), judge(best)


def plan_each(
    path: str, dims: Mapping[str, Sequence[int]], options: Mapping[str, Any]
) -> Iterator[tuple[dict[str, int], Plan, Verdict]]:
    """A plan for each combination of the dimensions' values."""
    bindings, given = split_options(options)
    model = ModelFile(path, bindings)
    for values in product(*dims.values()):
        bound = dict(zip(dims, values, strict=True))
        with activity(", ".join(f"{name}={value}" for name, value in bound.items())):
            result = plan_graph(model.graph(dims=bound), given)
        yield bound, result, judge(result)
