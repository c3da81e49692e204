"""Tasks that store data into part of another register, stated as the writers of a view of it.

An operator that only makes a view reads the bytes that it views. One that does not can only be filling them, as the
producers of a concatenation do. No edge says who sees that data. The ranks do, and in a graph without races so do
the paths through other tasks. A pass has to keep both.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from memplan.lifetimes.edges import runtime_edges
from memplan.lifetimes.storages import Storage, StorageMap, map_storages
from memplan.model.graph import Graph, Task
from memplan.model.provenance import original_tasks
from memplan.model.validation import validate_graph
from memplan.util.bulk import Ints, ints
from memplan.util.errors import InputError, quoted
from memplan.util.paths import has_detour, has_path, pair_array

_MOST_CONFLICTS = 20_000_000  # pairs of a filler and another user of its bytes


def has_fillers(graph: Graph) -> bool:
    return with_fillers_as_updaters(graph) is not graph


def with_fillers_as_updaters(graph: Graph) -> Graph:
    """The same graph if it has none."""
    views = {register.id: register.view_of for register in graph.registers if register.view_of is not None}
    if all(views[name] in task.reads for task in graph.tasks for name in task.writes if name in views):
        return graph
    storage_map = map_storages(graph)
    bases = {
        t.id: [storage_map.storage_of(name).register.id for name in _filled_views(storage_map, t)] for t in graph.tasks
    }
    tasks = (replace(t, updates=(*t.updates, *dict.fromkeys(bases[t.id]))) if bases[t.id] else t for t in graph.tasks)
    return replace(graph, tasks=tuple(tasks)) if any(bases.values()) else graph


def with_updates_as_in(original: Graph, changed: Graph) -> Graph:
    """Takes the marks off again, since the runtime never promised the edges that go with them."""
    updates = {task.id: task.updates for task in original.tasks}
    return replace(changed, tasks=tuple(replace(t, updates=updates.get(t.id, t.updates)) for t in changed.tasks))


def with_filler_waits(original: Graph, changed: Graph) -> Graph:
    """Adds to `after` what a filler and the other users of its bytes waited for in `original`, and no longer do."""
    storage_map = map_storages(changed)
    edges, pairs, count = runtime_edges(storage_map), _conflicts(storage_map), len(changed.tasks)
    lost = pairs[~has_path(edges, pairs)]
    if len(lost):
        lost = lost[_were_ordered(original, changed, lost)]
    if not len(lost):
        return changed
    waits = lost[lost[:, 1] < count]
    edges = np.concatenate([edges, waits, waits + count])
    for source, target in lost[~has_path(edges, lost)][:1].tolist():  # `after` cannot reach into the next iteration
        one, other = (quoted(changed.tasks[position % count].id) for position in (target, source))
        raise InputError(f"task {one} would race with {other} of the iteration before")
    added = defaultdict(list)
    for source, target in waits[~has_detour(edges, waits)].tolist():
        added[target].append(changed.tasks[source].id)
    tasks = (replace(t, after=(*t.after, *added[at])) if at in added else t for at, t in enumerate(changed.tasks))
    return validate_graph(replace(changed, tasks=tuple(tasks)))


def _span(storage_map: StorageMap, name: str) -> tuple[int, int]:
    start = storage_map.aliases[name].start
    return start, start + storage_map.registers[name].bytes


def _filled_views(storage_map: StorageMap, task: Task) -> Iterator[str]:
    for name in task.writes:
        view, storage = storage_map.registers[name], storage_map.storage_of(name)
        if view.view_of is None or not view.bytes or view.view_of in task.reads or storage.register.id in task.writes:
            continue
        begin, end = _span(storage_map, name)
        read = (_span(storage_map, operand) for operand in task.reads if storage_map.storage_of(operand) is storage)
        is_read = any(lower <= begin and end <= upper for lower, upper in read)
        if not is_read and storage not in storage_map.storages_of(task.updates):
            yield name


def _conflicts(storage_map: StorageMap) -> Ints:
    """Distinct rows of an earlier and a later task: a filler, and one that uses its bytes and may run beside it.

    Past the last task, the later one is in the next iteration.
    """
    graph, count = storage_map.graph, len(storage_map.graph.tasks)
    fills: dict[Storage, list[tuple[int, int, int]]] = defaultdict(list)
    for position, task in enumerate(graph.tasks):
        for name in _filled_views(storage_map, task):
            fills[storage_map.storage_of(name)].append((position, *_span(storage_map, name)))
    uses = {storage: list(own) for storage, own in fills.items()}
    for position, task in enumerate(graph.tasks):
        for name in task.reads:
            uses.get(storage_map.storage_of(name), []).append((position, *_span(storage_map, name)))
    lane = ints([task.chain_id for task in graph.tasks]) if graph.execution == "sequential" else np.arange(count)
    found, total = [pair_array([])], 0
    for storage, own in fills.items():
        users, lower, upper = ints(uses[storage]).T
        wraps = graph.execution == "pipelined" and storage.writer is None
        for filler, begin, end in own:
            rivals = users[(lower < end) & (begin < upper) & (lane[users] != lane[filler])]
            pairs = np.sort(np.column_stack([rivals, np.full_like(rivals, filler)]))
            found += [pairs, pairs[:, ::-1] + ints([0, count])] if wraps else [pairs]
            if (total := total + len(pairs)) > _MOST_CONFLICTS:
                raise InputError(f"too many tasks fill and use {quoted(storage.register.id)} to keep them in order")
    keys = np.unique(np.concatenate(found) @ ints([2 * count, 1]))
    return np.column_stack(np.divmod(keys, 2 * count))


def _were_ordered(original: Graph, changed: Graph, pairs: Ints) -> Ints:
    """The indices of those pairs of tasks of `changed` whose originals a path joined."""
    storage_map = map_storages(original)
    position = storage_map.index.position
    stands_for = [[position[name] for name in original_tasks(task, position)] for task in changed.tasks]
    stands_for += [[at + len(original.tasks) for at in originals] for originals in stands_for]
    choices = (product([k], stands_for[one], stands_for[other]) for k, (one, other) in enumerate(pairs.tolist()))
    asked = ints([row for rows in choices for row in rows])
    return np.unique(asked[has_path(runtime_edges(storage_map), ints(asked[:, 1:])), 0])
