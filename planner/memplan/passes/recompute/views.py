"""Whether the views of a result can be made again for a clone of it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from memplan.lifetimes.storages import Storage
from memplan.passes.cloning import Cloner

_DEEPEST = 64  # views of views; they are made again by recursion


def view_makers(cloner: Cloner, storages: Iterable[Storage]) -> dict[Storage, list[int]]:
    """Those of `storages` whose views can all be made again at any later time, each with the tasks that do so."""
    storage_map = cloner.storage_map
    writers = storage_map.index.writers
    makers: dict[Storage, set[int]] = {storage: set() for storage in storages}
    depths: dict[str, int] = defaultdict(int)
    for name, (storage, _) in storage_map.aliases.items():
        if (base := cloner.registers[name].view_of) is None or storage not in makers:
            continue
        depths[name], writer = depths[base] + 1, writers.get(name)
        if (writer is not None and _skips_a_base(cloner, writers, name)) or depths[name] > _DEEPEST:
            del makers[storage]
        elif writer is not None and writer != storage.writer and writer not in makers[storage]:
            makers[storage].add(writer)
            if not _only_views(cloner, writer, storage):
                del makers[storage]
    return {storage: sorted(positions) for storage, positions in makers.items()}


def _skips_a_base(cloner: Cloner, writers: Mapping[str, int], name: str) -> bool:
    """Whether a view that no task writes lies between two results of one task, which cannot then be cloned at once."""
    base = parent = cloner.registers[name].view_of or name
    while base not in writers and (further := cloner.registers[base].view_of) is not None:
        base = further
    return base != parent and writers.get(base) == writers[name]


def _only_views(cloner: Cloner, position: int, storage: Storage) -> bool:
    """Whether the task takes no bytes, and needs nothing else that could be gone or changed."""
    task = cloner.storage_map.graph.tasks[position]
    others = {cloner.storage_map.aliases[name].storage for name in task.reads + task.writes} - {storage}
    return not (task.effects or task.updates) and all(
        not other.updaters and (not other.size or (other.writer != position and (other.lasting or not other.may_share)))
        for other in others
    )
