"""What each task of a training step costs, in one unit."""

from memplan.model.columns import evolve
from memplan.model.graph import Graph, Task
from memplan.passes.costs import task_costs
from memplan.training.partition.naming import transfer_kind
from memplan.util.bulk import amend


def step_costs(graph: Graph) -> list[float]:
    """For one run. Feeds, fetches and transfers are free unless they state a cost."""
    scale = _scale(graph) if mostly_stated(graph) else 1.0
    return [
        cost if task.cost is not None else 0.0 if _is_free(task) else cost * scale
        for task, cost in zip(graph.tasks, task_costs(graph), strict=True)
    ]


def stated_and_estimated(graph: Graph) -> tuple[int, int]:
    """How many tasks cost what the file says, and how many what their sizes say."""
    costs = [task.cost for task in graph.tasks if not _is_free(task)]
    return sum(map(bool, costs)), costs.count(None)


def mostly_stated(graph: Graph) -> bool:
    """Then the file's unit rules. A few stated costs among many estimates are corrections, in flops."""
    stated, estimated = stated_and_estimated(graph)
    return stated >= estimated > 0


def _is_free(task: Task) -> bool:
    return task.role in ("feed", "fetch") or transfer_kind(task) is not None


def _scale(graph: Graph) -> float:
    """The file's cost of a flop."""
    stated = [task for task in graph.tasks if task.cost and not _is_free(task)]
    flops = sum(task_costs(evolve(graph, tasks=tuple(amend(task, cost=None) for task in stated))))
    return sum(task.cost or 0.0 for task in stated) / flops if flops else 0.0
