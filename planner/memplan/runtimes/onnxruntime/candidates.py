"""The best way to run a file in onnxruntime: as it is, or in an order of ours that the session is told to follow."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from memplan.formats.onnx.node_order import planned_nodes
from memplan.model.plans import Plan
from memplan.model.registry import COPIES, ORDER, TASKS
from memplan.runtimes import PlaceAgain
from memplan.runtimes.onnxruntime.assessment import assess
from memplan.runtimes.onnxruntime.file_orders import (
    default_peak,
    file_order,
    is_harmless,
    pairs_to_keep,
    passes_without,
    priority_peak,
    with_pairs_kept,
)
from memplan.runtimes.onnxruntime.graph import graph_in_order
from memplan.runtimes.onnxruntime.model_file import file_of
from memplan.runtimes.onnxruntime.orders import default_order, priority_order
from memplan.runtimes.onnxruntime.program import Order, Program
from memplan.runtimes.onnxruntime.reading import program_of


def best_candidate(plan: Plan, place_again: PlaceAgain) -> Plan:
    """Its tasks are in the order that will really run."""
    program = program_of(plan.graph)
    given = list(program.nodes)
    files = _harmless_files(plan, program, place_again) if plan.options.reorder else ()
    file = min(files, key=partial(priority_peak, program), default=None)
    if file is not None and priority_peak(program, file) >= default_peak(program, given):
        file = None
    order = default_order(program, given) if file is None else priority_order(program, file)
    options, passes = plan.options, passes_without(plan, TASKS, COPIES, ORDER)
    if planned_nodes(plan.graph) != order:  # as after any clone, too
        plan = place_again(graph_in_order(plan.graph, program, order), passes)
    assessed = assess(replace(plan, options=options), program, file)
    return replace(assessed, options=options.with_passes(passes if file is None else passes | {"reorder"}))


def _harmless_files(plan: Plan, program: Program, place_again: PlaceAgain) -> Iterator[Order]:
    """The input's own order comes first, so that it wins a tie."""
    yield list(program.nodes)
    if planned_nodes(plan.graph) == default_order(program, list(program.nodes)):
        return  # the search found nothing better
    originals = replace(plan.graph, tasks=tuple(task for task in plan.graph.tasks if not task.clone_of))
    if is_harmless(program, ours := file_order(originals)):
        yield ours
        return
    steps = [step.index for step in file_of(plan.graph).main.steps if step.index in program.nodes]
    graph, pairs = graph_in_order(plan.graph, program, steps), pairs_to_keep(plan.graph, program)
    again = place_again(with_pairs_kept(graph, pairs), passes_without(plan, TASKS, COPIES))
    if is_harmless(program, kept := file_order(again.graph, pairs)):
        yield kept
