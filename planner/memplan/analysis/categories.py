"""What the bytes of a training step are for: weights, optimizer state, gradients, activations and the rest."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from memplan.analysis.peaks import live_curve
from memplan.lifetimes.storages import Storage
from memplan.lifetimes.timeline import LiveRange, Timeline
from memplan.model.graph import Task


@dataclass(frozen=True, kw_only=True)
class StepUsage:
    """One memory during a training step. Each sequence has an entry for each step of the timeline."""

    memory: str
    curves: Mapping[str, Sequence[int]]  # live bytes, by category
    roles: Sequence[str | None]
    external_bytes: int = 0  # of the curves, but in no arena, and so not held against a capacity
    is_inferred: bool = False  # the registers do not all state their categories

    @cached_property
    def totals(self) -> list[int]:
        return list(map(sum, zip(*self.curves.values(), strict=True)))


def step_usage(
    timeline: Timeline, memory: str, tasks: Sequence[Task], stated: Mapping[str, str], state: Collection[Storage]
) -> StepUsage:
    """`tasks` are the plan's, with their roles. `stated` has the categories that are known, by register.

    `state` is what lasts from one step to the next.
    """
    spans: dict[str, list[LiveRange]] = defaultdict(list)
    external: dict[str, int] = defaultdict(int)
    storages = [storage for storage in timeline.storage_map.storages if storage.register.memory == memory]
    for storage in storages:
        category = stated.get(storage.register.id) or _category(storage, tasks, storage in state)
        if span := timeline.spans.get(storage.register.id):
            spans[category].append(span)
        else:
            external[category] += storage.size
    steps = len(timeline.steps)
    return StepUsage(
        memory=memory,
        curves={
            name: [size + external[name] for size in live_curve(spans[name], steps)] for name in {*spans, *external}
        },
        roles=[None] * timeline.first_task + [task.role for task in tasks],
        external_bytes=sum(external.values()),
        is_inferred=any(storage.size and storage.register.id not in stated for storage in storages),
    )


def _category(storage: Storage, tasks: Sequence[Task], is_state: bool) -> str:
    roles = {tasks[user].role for user in storage.users if user != storage.writer}
    writer = None if storage.writer is None else tasks[storage.writer]
    if (writer and writer.role == "feed") or (storage.is_input and not storage.register.persistable):
        return "inputs"
    if is_state or writer is None:
        if "forward" in roles:
            return "weights"
        return "gradients" if any(tasks[user].role == "backward" for user in storage.updaters) else "optimizer state"
    if writer.role == "forward" or writer.clone_of:
        return "activations"
    return "gradients" if writer.role == "backward" and roles & {"optimizer", "communication"} else "temporaries"
