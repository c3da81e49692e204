"""A step that stops before its optimizer still has to keep its weights' gradients."""

from collections import Counter
from dataclasses import replace

from memplan.lifetimes.storages import Storage
from memplan.model.graph import Graph, Register
from memplan.training.partition.flow import DataFlow, is_state

_KEPT = "There is no optimizer, so unread backward results of a weight's size are kept as its gradient."


def with_gradients_kept(graph: Graph) -> Graph:
    """They become outputs, unless the file shows in some other way which results are gradients."""
    if any(task.role == "optimizer" for task in graph.tasks):
        return graph
    flow = DataFlow(graph)
    backward = {position for position, task in enumerate(graph.tasks) if task.role == "backward"}
    storages = flow.storage_map.storages
    if any(not backward.isdisjoint(s.updaters) for s in storages if is_state(s)):
        return graph
    weights = Counter(_size(s.register) for s in storages if is_state(s) and _roles(flow, s.users) & {"forward"})
    first = min(backward, default=len(graph.tasks))
    late = [s for s in storages if s.writer is not None and s.writer >= first and _is_final(flow, s)]
    weights -= Counter(_size(s.register) for s in late if s.outlives_graph)
    kept = []
    for storage in late:
        if not storage.outlives_graph and storage.size and weights[_size(storage.register)]:
            weights[_size(storage.register)] -= 1
            kept.append(storage.register.id)
    return replace(graph, outputs=(*graph.outputs, *kept), notes=(*graph.notes, _KEPT)) if kept else graph


def _size(register: Register) -> object:
    return register.bytes if register.shape is None else register.shape


def _roles(flow: DataFlow, positions: list[int]) -> set[str | None]:
    return {flow.tasks[position].role for position in positions}


def _is_final(flow: DataFlow, storage: Storage) -> bool:
    readers = [user for user in storage.users[1:] if user not in storage.updaters]
    made_by = flow.tasks[storage.users[0]].role
    return made_by in ("backward", "communication") and (storage.outlives_graph or _roles(flow, readers) <= {"fetch"})
