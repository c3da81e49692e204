"""Runs the tasks that read nothing as late as it can."""

from dataclasses import replace

from memplan.model.registry import ORDER, Pass


def _delay_sources(graph, context):
    from memplan.passes.context import PassResult

    def due(task):
        readers = (other.order_in_graph for other in graph.tasks if set(other.reads) & set(task.writes))
        return task.order_in_graph if task.reads else min(readers) - 0.5

    tasks = tuple(replace(task, order_in_graph=rank) for rank, task in enumerate(sorted(graph.tasks, key=due)))
    return PassResult(replace(graph, tasks=tasks), {"sources": sum(not task.reads for task in tasks)})


PASS = Pass(name="late_sources", help="Delay each source.", changes=ORDER, run=_delay_sources, price="later sources")
