"""A training step as a row of forward steps, each with the cost and memory of all that belongs to it."""

from bisect import bisect_right
from collections.abc import Sequence

from memplan.lifetimes.storages import Storage
from memplan.training.partition.costing import step_costs
from memplan.training.partition.cutting import HeldValue, StepRow, stage_starts
from memplan.training.partition.flow import DataFlow, is_state, reach
from memplan.training.partition.forward_matching import match_to_forward
from memplan.util.errors import InputError

_MOST_STEPS = 8192  # the search takes time in the square of their number


def balance_stages(
    flow: DataFlow, phases: Sequence[str], sequence: Sequence[int], on_data: set[int], count: int
) -> list[int]:
    """Each task's stage. `sequence` and `on_data` are those of `forward_sequence`."""
    steps = _steps(sequence, on_data, {position for loop in flow.loops for position in loop[:-1]}, count)
    step_of = [steps[place] for place in match_to_forward(sequence, flow, phases)]
    starts = stage_starts(_row(flow, phases, step_of, steps[-1] + 1), count)
    return [bisect_right(starts, step) - 1 for step in step_of]


def forward_sequence(flow: DataFlow, phases: Sequence[str]) -> tuple[list[int], set[int]]:
    """The forward pass with constants, labels and the like put off until needed; and the tasks that work on data."""
    forward = [position for position, phase in enumerate(phases) if phase == "forward"]
    weights = {s for s in flow.storage_map.storages if is_state(s) or any(phases[p] == "optimizer" for p in s.updaters)}
    fed = {s for s in flow.storage_map.storages if s.is_input or (s.writer is not None and phases[s.writer] == "feed")}
    fed -= weights
    readers = (p for p in forward if not fed.isdisjoint(flow.operands[p]))
    on_data = reach((p for p in readers if weights.isdisjoint(flow.storages(flow.tasks[p].writes))), flow.consumers)
    on_data = on_data or set(forward)
    on_weights = reach((p for p in forward if not weights.isdisjoint(flow.operands[p])), flow.consumers)
    fixed = on_data & on_weights or on_data
    due: dict[int, int] = {}
    for position in reversed(forward):
        needed = (due[other] for other in flow.downstream[position] if other in due)
        due[position] = position if position in fixed else min(needed, default=position)
    return sorted(forward, key=lambda position: (due[position], position)), on_data


def _steps(sequence: Sequence[int], on_data: set[int], looping: set[int], count: int) -> list[int]:
    """For each place in the sequence. No cut falls inside a loop, or, if there is a choice, after a constant."""
    possible = [place for place, position in enumerate(sequence) if position not in looping]
    if len(possible) < count:
        raise InputError(
            f"stage {len(possible)} would be empty: {count:,} stages need as many forward tasks, and there are "
            f"only {len(possible):,}{', with each loop counted as one' if looping else ''}"
        )
    ends = [place for place in possible if sequence[place] in on_data]
    if len(ends) < count:
        ends = possible
    steps = [min(bisect_right(ends, place - 1), len(ends) - 1) for place in range(len(sequence))]
    most = min(len(ends), max(_MOST_STEPS, count))
    return [step * most // len(ends) for step in steps]


def _row(flow: DataFlow, phases: Sequence[str], step_of: Sequence[int], length: int) -> StepRow:
    costs, passing = [0.0] * length, [0] * len(step_of)
    for task, step, cost in zip(flow.tasks, step_of, step_costs(flow.graph), strict=True):
        costs[step] += cost * task.runs
    values = []
    for storage in filter(lambda storage: storage.users, flow.storage_map.storages):
        size, is_held = storage.size * storage.register.register_num, _is_held(storage, phases)
        steps = sorted({step_of[user] for user in storage.users})
        values.append(HeldValue(steps, size * is_held, 0 if is_state(storage) and not storage.updaters else size))
        for user in () if is_held else storage.users:
            passing[user] += size
    scratch = [0] * length
    for step, size in zip(step_of, passing, strict=True):
        scratch[step] = max(scratch[step], size)
    return StepRow(costs, scratch, values)


def _is_held(storage: Storage, phases: Sequence[str]) -> bool:
    """Weights, state, saved activations and finished gradients."""
    lasts = storage.outlives_graph or not storage.may_share or storage.is_input
    return lasts or phases[storage.users[0]] != phases[storage.users[-1]]
