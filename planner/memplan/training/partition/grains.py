"""The runtime graph at either grain."""

from collections.abc import Sequence

from memplan.model.columns import evolve
from memplan.model.graph import Graph
from memplan.passes.fillers import with_fillers_as_updaters
from memplan.training.partition.blocks import blocks_of
from memplan.training.partition.contraction import Place, contract_blocks
from memplan.training.partition.flow import DataFlow
from memplan.training.partition.stages import Staging, assign_stages, stage_count
from memplan.training.partition.transfers import with_transfers
from memplan.util.bulk import amend


def fine_graph(graph: Graph, stages: int | None = None) -> Graph:
    """A task for each operator, with its role and stage, and sends and receives between the stages."""
    return fine_staging(graph, stages).graph


def fine_staging(graph: Graph, stages: int | None, split_at: Sequence[str] = ()) -> Staging:
    graph, spans = assign_stages(with_fillers_as_updaters(graph), stages, split_at)
    return Staging(_after_feeds(with_transfers(graph) if stage_count(graph) > 1 else graph), spans)


def _after_feeds(graph: Graph) -> Graph:
    """An input has no writer, so only `after` can put the task that feeds it upstream of its users."""
    feeds: dict[str, str] = {}
    inputs, tasks = set(graph.inputs), []
    for task in graph.tasks:
        if waits := [feeds[name] for name in task.reads + task.updates if name in feeds]:
            task = amend(task, after=tuple(dict.fromkeys((*task.after, *waits))))
        if task.role == "feed":
            feeds.update((name, task.id) for name in task.reads if name in inputs and name not in feeds)
        tasks.append(task)
    return evolve(graph, tasks=tuple(tasks))


def coarse_graph(fine: Graph, place: Place) -> Graph:
    """A task for each block of a staged graph. A block may gather several chains, so each stage becomes one."""
    flow = DataFlow(fine)
    graph = contract_blocks(flow, blocks_of(flow), place)
    return evolve(graph, tasks=tuple(amend(task, chain_id=task.stage or 0) for task in graph.tasks))
