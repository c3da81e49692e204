"""The graph that OneFlow can run on the CPU with shared memory."""

from dataclasses import replace

from memplan.formats import original_of
from memplan.formats.oneflow.cpu_chains import check_cpu_plan, with_cpu_chains
from memplan.formats.oneflow.document import parse_plan
from memplan.formats.oneflow.reading import read_graph
from memplan.lifetimes.guards import without_guards
from memplan.model.graph import Graph, Origin
from memplan.model.plans import Plan
from memplan.model.registry import TASKS, all_passes
from memplan.runtimes import PlaceAgain
from memplan.util.errors import InputError


def with_sharing(graph: Graph) -> Graph:
    """Its origin holds the Plan with chains, which is the one that a plan of it is written into."""
    assert graph.origin is not None
    if graph.execution != "pipelined":
        raise InputError(f"OneFlow runs pipelined, so a {graph.execution} plan would be unsafe in it")
    if graph.origin.rewritten:
        return graph
    plan = parse_plan(graph.origin)
    check_cpu_plan(plan)
    given = without_guards(read_graph(plan))
    if (given.tasks, given.registers) != (graph.tasks, graph.registers):
        raise InputError("this graph has been changed since it was read, and the target needs it as the Plan has it")
    return _graph_of(replace(graph.origin, rewritten=with_cpu_chains(plan, given)), graph.alignment)


def with_given_tasks(plan: Plan, place_again: PlaceAgain) -> Plan:
    """A Plan cannot hold fusions or clones, so they save nothing."""
    if not any(task.clone_of or task.members for task in plan.graph.tasks):
        return plan
    passes = {name for name in plan.options.passes if all_passes()[name].changes != TASKS}
    return place_again(_graph_of(original_of(plan), plan.graph.alignment), passes)


def _graph_of(origin: Origin, alignment: int) -> Graph:
    return replace(without_guards(read_graph(parse_plan(origin))), origin=origin, alignment=alignment)
