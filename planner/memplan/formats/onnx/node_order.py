"""From the order of a graph's tasks to an order of all the nodes in its file. Nodes go by their index there."""

from collections.abc import Iterable, Sequence

from memplan.formats.onnx.blocks import OnnxNode
from memplan.model.graph import Graph, Task
from memplan.util.paths import Pair


def node_index(task: Task) -> int | None:
    """None for a task of a body."""
    return task.attrs.get("node") if task.attrs else None


def planned_nodes(graph: Graph) -> list[int]:
    return [index for task in graph.tasks if (index := node_index(task)) is not None]


def predecessors(steps: Sequence[OnnxNode], pairs: Iterable[Pair] = ()) -> dict[int, set[int]]:
    """For each node, those whose results it needs, and those that `pairs` of (earlier, later) put before it."""
    writers = {result: step.index for step in steps for result in step.results}
    found = {step.index: {writers[name] for name in step.needs if name in writers} for step in steps}
    for earlier, later in pairs:
        found[later].add(earlier)
    return found


def complete_order(steps: Sequence[OnnxNode], planned: Sequence[int], pairs: Iterable[Pair] = ()) -> list[int]:
    """A node without a task reads constants alone. It goes just before the first that needs it, or must follow it."""
    ranks = {index: rank for rank, index in enumerate(planned)}
    due, earlier = dict.fromkeys((step.index for step in steps), len(ranks)) | ranks, predecessors(steps, pairs)
    for step in reversed(steps):
        for index in (index for index in earlier[step.index] if index not in ranks):
            due[index] = min(due[index], due[step.index])
    return sorted((step.index for step in steps), key=due.__getitem__)
