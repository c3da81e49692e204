"""Values that can be overwritten while a task, or the caller, still needs them."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from memplan.model.faults import Fault
from memplan.util.bulk import Ints, indices_by_label, ints, labels_of
from memplan.util.errors import listed, quoted
from memplan.util.ragged import Ragged
from memplan.verifier.exclusive_chains import overwrites_to_check
from memplan.verifier.reachability import edge_array, unawaited_users
from memplan.verifier.uses import GIVEN, MemoryUses
from memplan.verifier.values import Groups, StoredValue, all_values, are_exclusive, groups_of, user_lists


class _Overwrite(NamedTuple):
    old: StoredValue
    new: StoredValue


class _Columns(NamedTuple):
    """Of all values, since nearly all overwrites can be judged together."""

    values: Sequence[StoredValue]
    born: Ints
    row: Ints
    users: Ragged

    def overwrite(self, pair: Ints) -> _Overwrite:
        return _Overwrite(self.values[pair[0]], self.values[pair[1]])


def find_clobbers(uses: MemoryUses, edges: Ints) -> tuple[list[Fault], list[str]]:
    """The faults, and what had to be assumed."""
    groups = groups_of(uses)
    values = all_values(uses, groups)
    users = user_lists(uses).take(ints([value.users for value in values]))
    columns = _Columns(values, ints([value.born for value in values]), ints([value.row for value in values]), users)
    faults: list[Fault] = []
    excused: set[tuple[int, ...]] = set()
    overlapping: set[int] = set()  # tasks
    pairs = _distinct_overwrites(uses, columns, groups, excused)
    must_wait = users.lengths[pairs[:, 0]] > 0
    for index in _special_overwrites(uses, columns, pairs):
        old, new = overwrite = columns.overwrite(pairs[index])
        if are_exclusive(groups, old.confined_to, new.confined_to):
            excused.add(tuple(sorted(value.confined_to for value in overwrite if value.confined_to is not None)))
            must_wait[index] = False
        elif reason := _never_free(uses, overwrite):
            faults.append(_clobber(uses, overwrite, reason, users.at(pairs[index, 0])[-1:]))
            must_wait[index] = False
    for overwrite, user in _unordered(uses, columns, pairs[must_wait], edges):
        if reason := _why_unsafe(uses, overwrite, user):
            faults.append(_clobber(uses, overwrite, reason, [user]))
        else:
            overlapping.add(user)
    assumed = _assumptions(uses, excused) + _kernel_assumptions(uses, overlapping) + _copy_assumptions(uses, values)
    return faults, assumed


def _distinct_overwrites(uses: MemoryUses, columns: _Columns, groups: Groups, excused: set[tuple[int, ...]]) -> Ints:
    """Pairs of an old and a new value."""
    values, born, row, _ = columns
    count, by_birth = len(uses.plan.graph.tasks), np.argsort(born, kind="stable")
    memory = labels_of(register.memory for register in uses.plan.graph.registers)[row[by_birth]]
    in_memories = (by_birth[places].tolist() for places in indices_by_label(memory).values())
    pairs = edge_array(chain.from_iterable(overwrites_to_check(values, own, groups, excused) for own in in_memories))
    pairs = pairs[np.sort(np.unique(pairs[:, 0] << 32 | pairs[:, 1], return_index=True)[1])]
    old, new = pairs.T
    seen_before = (born[old] >= count) | ((born[old] == GIVEN) & (born[new] >= count))
    return ints(pairs[(row[old] != row[new]) & ~seen_before])


def _special_overwrites(uses: MemoryUses, columns: _Columns, pairs: Ints) -> Ints:
    """The overwrites that may be excused, or that no wait could make safe."""
    confined = np.array([value.confined_to is not None for value in columns.values], dtype=np.bool_)
    on_result = np.isin(columns.row[pairs[:, 0]], ints(list(uses.results)))
    return np.flatnonzero(confined[pairs].all(axis=1) | (columns.born[pairs] == GIVEN).any(axis=1) | on_result)


def _name(uses: MemoryUses, value: StoredValue) -> str:
    return uses.plan.graph.registers[value.row].id


def _never_free(uses: MemoryUses, overwrite: _Overwrite) -> str | None:
    old, new = overwrite
    for value in overwrite:
        if value.row in uses.private:
            return f"{quoted(_name(uses, value))} {uses.private[value.row]}"
    if new.born == GIVEN:
        return "both are inputs"
    if old.row in uses.results:
        return f"the caller reads {quoted(_name(uses, old))} after the last task"
    return None


def _unordered(uses: MemoryUses, columns: _Columns, pairs: Ints, edges: Ints) -> Iterator[tuple[_Overwrite, int]]:
    """Each overwrite with a user of the old value that its writer does not wait for."""
    runs, users = ints([task.runs for task in uses.plan.graph.tasks] * 2), columns.users
    old, writer = pairs[:, 0], columns.born[pairs[:, 1]]
    for rate, group in indices_by_label(np.maximum(runs[users.items[users.starts[old]]], runs[writer])).items():
        # A task that runs less often cannot keep one run of a faster task behind the run before.
        usable = edges if rate == 1 else edges[(runs[edges] == rate).all(axis=1)]
        for index, user in unawaited_users(usable, users, old[group], writer[group]).tolist():
            overwrite = columns.overwrite(pairs[group[index]])
            if user != overwrite.new.born or not _declared_in_place(uses, overwrite):
                yield overwrite, user


def _why_unsafe(uses: MemoryUses, overwrite: _Overwrite, user: int) -> str | None:
    old, new = overwrite
    who = f"task {quoted(uses.task_name(user))}"
    if user == new.born:
        return _overlap_problem(uses, user, _name(uses, new), _name(uses, old))
    if new.born >= len(uses.plan.graph.tasks):
        return f"nothing makes it wait for {who}, which uses that in the iteration before"
    return f"{who} still needs that" if user > new.born else f"nothing makes it wait for {who}"


def _declared_in_place(uses: MemoryUses, overwrite: _Overwrite) -> bool:
    """Whether the claim itself is sound is checked with the plan's structure."""
    source = uses.plan.placements[_name(uses, overwrite.new)].overwrites
    return source is not None and source in uses.numbers.row and uses.root_name(source) == _name(uses, overwrite.old)


def _clobber(uses: MemoryUses, overwrite: _Overwrite, reason: str, needing: Sequence[int]) -> Fault:
    old, new = overwrite
    lost, written = _name(uses, old), _name(uses, new)
    memory = uses.register(lost).memory
    begin, end = max(old.begin, new.begin), min(old.end, new.end)
    writer = uses.writer_of(written) if new.born == GIVEN else new.born % len(uses.plan.graph.tasks)
    action = f"{quoted(written)} lies"
    if writer != GIVEN:
        action = f"task {quoted(uses.task_name(writer))} writes {quoted(written)}"
    return Fault(
        kind="clobber",
        message=f"{action} over {quoted(lost)} at bytes {begin} to {end} of {quoted(memory)}, but {reason}",
        registers=(lost, written),
        tasks=tuple(uses.task_name(task) for task in (*needing, writer) if task != GIVEN),
        memory=memory,
        bytes=(begin, end),
    )


def _assumptions(uses: MemoryUses, excused: set[tuple[int, ...]]) -> list[str]:
    assumed = [
        f"chains {chains[0]} and {chains[1]} never run at once"
        if len(chains) == 2
        else f"no two of the chains {listed(chains)} run at once"
        for chains in sorted(excused)
    ]
    if any(task.runs > 1 for task in uses.plan.graph.tasks):
        assumed.append("tasks that run several times an iteration keep step; they were checked against each other")
        if excused:
            assumed.append("the outside consumers of such a chain finish before a chain overlaid on it starts")
    return assumed


def _overlap_problem(uses: MemoryUses, position: int, result: str, root: str) -> str | None:
    """Why the task may not write `result` over bytes of `root`, which it also uses."""
    task, placements = uses.plan.graph.tasks[position], uses.plan.placements
    claims = [claim for claim in uses.register(result).may_overlap if uses.root_name(claim.register) == root]
    read = {name for name in task.reads if uses.root_name(name) == root}
    distances = [claim.min_distance for claim in claims if claim.register in read]
    if not distances or uses.writer_of(result) != position:
        return "the same task uses both"
    if len(read) > 1 or any(uses.root_name(name) == root for name in task.writes + task.updates):
        return "the same task also uses those bytes in a way that may_overlap does not cover"
    [source] = read
    distance = placements[root].offset + uses.start_of(source) - placements[result].offset
    if distance >= max(distances):
        return None
    where = f"only {distance:,} B below" if distance >= 0 else "above"
    return f"it starts {where} {quoted(source)}, and may_overlap asks for {max(distances):,} B below"


def _kernel_assumptions(uses: MemoryUses, overlapping: Collection[int]) -> list[str]:
    """No plan can show in which order a kernel reads and writes."""
    if not overlapping:
        return []
    graph = uses.plan.graph
    kernels = (graph.attrs or {}).get("overlap_kernels")
    if not isinstance(kernels, str):
        kernels = "the kernels that the distances in may_overlap were derived for"
    return [f"results overlap their operands in {_operators(uses, overlapping)}, which holds only for {kernels}"]


def _copy_assumptions(uses: MemoryUses, values: Sequence[StoredValue]) -> list[str]:
    """In C, memcpy onto itself is undefined."""
    copiers = {value.born for value in values if value.is_same}
    return [f"copying bytes onto themselves is harmless in {_operators(uses, copiers)}"] if copiers else []


def _operators(uses: MemoryUses, positions: Collection[int]) -> str:
    tasks = uses.plan.graph.tasks
    return listed(dict.fromkeys(tasks[position].op or uses.task_name(position) for position in sorted(positions)))
