"""Values that can be overwritten while a task, or the caller, still needs them."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from memplan.model.faults import Fault
from memplan.util.bulk import Ints, indices_by_label, ints, labels_of
from memplan.util.errors import listed, quoted
from memplan.util.ragged import Ragged
from memplan.verifier.exclusive_chains import overwrites_to_check
from memplan.verifier.overlaps import kernel_assumptions, overlap_problem
from memplan.verifier.reachability import edge_array, unawaited_users
from memplan.verifier.uses import GIVEN, MemoryUses
from memplan.verifier.values import Groups, StoredValue, all_values, are_exclusive, groups_of, user_lists


class _Overwrite(NamedTuple):
    old: StoredValue
    new: StoredValue


class _Columns(NamedTuple):
    """Of all values, since nearly all landings can be judged together."""

    values: Sequence[StoredValue]
    born: Ints
    row: Ints
    users: Ragged

    def landing(self, pair: Ints) -> _Overwrite:
        return _Overwrite(self.values[pair[0]], self.values[pair[1]])


def find_clobbers(program: MemoryUses, edges: Ints) -> tuple[list[Fault], list[str]]:
    """The faults, and what had to be assumed."""
    values, groups = all_values(program), groups_of(program)
    users = user_lists(program).take(ints([value.users for value in values]))
    columns = _Columns(values, ints([value.born for value in values]), ints([value.row for value in values]), users)
    faults: list[Fault] = []
    excused: set[tuple[int, ...]] = set()
    overlapping: set[int] = set()  # tasks
    pairs = _distinct_overwrites(program, columns, groups, excused)
    must_wait = users.lengths[pairs[:, 0]] > 0
    for index in _special_overwrites(program, columns, pairs):
        old, new = landing = columns.landing(pairs[index])
        if are_exclusive(groups, old.confined_to, new.confined_to):
            excused.add(tuple(sorted(value.confined_to for value in landing if value.confined_to is not None)))
            must_wait[index] = False
        elif reason := _never_free(program, landing):
            faults.append(_clobber(program, landing, reason, users.at(pairs[index, 0])[-1:]))
            must_wait[index] = False
    for landing, user in _unordered(program, columns, pairs[must_wait], edges):
        if reason := _why_unsafe(program, landing, user):
            faults.append(_clobber(program, landing, reason, [user]))
        else:
            overlapping.add(user)
    return faults, _assumptions(program, excused) + kernel_assumptions(program, overlapping)


def _distinct_overwrites(program: MemoryUses, columns: _Columns, groups: Groups, excused: set[tuple[int, ...]]) -> Ints:
    """Pairs of an old and a new value."""
    values, born, row, _ = columns
    count, by_birth = len(program.plan.graph.tasks), np.argsort(born, kind="stable")
    memory = labels_of(register.memory for register in program.plan.graph.registers)[row[by_birth]]
    in_memories = (by_birth[places].tolist() for places in indices_by_label(memory).values())
    pairs = edge_array(chain.from_iterable(overwrites_to_check(values, own, groups, excused) for own in in_memories))
    pairs = pairs[np.sort(np.unique(pairs[:, 0] << 32 | pairs[:, 1], return_index=True)[1])]
    old, new = pairs.T
    seen_before = (born[old] >= count) | ((born[old] == GIVEN) & (born[new] >= count))
    return ints(pairs[(row[old] != row[new]) & ~seen_before])


def _special_overwrites(program: MemoryUses, columns: _Columns, pairs: Ints) -> Ints:
    """The landings that may be excused, or that no wait could make safe."""
    confined = np.array([value.confined_to is not None for value in columns.values], dtype=np.bool_)
    on_result = np.isin(columns.row[pairs[:, 0]], ints(list(program.results)))
    return np.flatnonzero(confined[pairs].all(axis=1) | (columns.born[pairs] == GIVEN).any(axis=1) | on_result)


def _name(program: MemoryUses, value: StoredValue) -> str:
    return program.plan.graph.registers[value.row].id


def _never_free(program: MemoryUses, landing: _Overwrite) -> str | None:
    old, new = landing
    for value in landing:
        if value.row in program.private:
            return f"{quoted(_name(program, value))} {program.private[value.row]}"
    if new.born == GIVEN:
        return "both are inputs"
    if old.row in program.results:
        return f"the caller reads {quoted(_name(program, old))} after the last task"
    return None


def _unordered(program: MemoryUses, columns: _Columns, pairs: Ints, edges: Ints) -> Iterator[tuple[_Overwrite, int]]:
    """Each landing with a user of the old value that its writer does not wait for."""
    runs, users = ints([task.runs for task in program.plan.graph.tasks] * 2), columns.users
    old, writer = pairs[:, 0], columns.born[pairs[:, 1]]
    for rate, group in indices_by_label(np.maximum(runs[users.items[users.starts[old]]], runs[writer])).items():
        # A task that runs less often cannot keep one run of a faster task behind the run before.
        usable = edges if rate == 1 else edges[(runs[edges] == rate).all(axis=1)]
        for index, user in unawaited_users(usable, users, old[group], writer[group]).tolist():
            landing = columns.landing(pairs[group[index]])
            if user != landing.new.born or not _declared_in_place(program, landing):
                yield landing, user


def _why_unsafe(program: MemoryUses, landing: _Overwrite, user: int) -> str | None:
    old, new = landing
    who = f"task {quoted(program.task_name(user))}"
    if user == new.born:
        return overlap_problem(program, user, _name(program, new), _name(program, old))
    if new.born >= len(program.plan.graph.tasks):
        return f"nothing makes it wait for {who}, which uses that in the iteration before"
    return f"{who} still needs that" if user > new.born else f"nothing makes it wait for {who}"


def _declared_in_place(program: MemoryUses, landing: _Overwrite) -> bool:
    """Whether the claim itself is sound is checked with the plan's structure."""
    source = program.plan.placements[_name(program, landing.new)].overwrites
    return (
        source is not None
        and source in program.numbers.row
        and program.root_name(source) == _name(program, landing.old)
    )


def _clobber(program: MemoryUses, landing: _Overwrite, reason: str, needing: Sequence[int]) -> Fault:
    old, new = landing
    lost, written = _name(program, old), _name(program, new)
    memory = program.register(lost).memory
    begin, end = max(old.begin, new.begin), min(old.end, new.end)
    writer = program.writer_of(written) if new.born == GIVEN else new.born % len(program.plan.graph.tasks)
    action = f"{quoted(written)} lies"
    if writer != GIVEN:
        action = f"task {quoted(program.task_name(writer))} writes {quoted(written)}"
    return Fault(
        kind="clobber",
        message=f"{action} over {quoted(lost)} at bytes {begin} to {end} of {quoted(memory)}, but {reason}",
        registers=(lost, written),
        tasks=tuple(program.task_name(task) for task in (*needing, writer) if task != GIVEN),
        memory=memory,
        bytes=(begin, end),
    )


def _assumptions(program: MemoryUses, excused: set[tuple[int, ...]]) -> list[str]:
    assumed = [
        f"chains {chains[0]} and {chains[1]} never run at once"
        if len(chains) == 2
        else f"no two of the chains {listed(chains)} run at once"
        for chains in sorted(excused)
    ]
    if any(task.runs > 1 for task in program.plan.graph.tasks):
        assumed.append("tasks that run several times an iteration keep step; they were checked against each other")
        if excused:
            assumed.append("the outside consumers of such a chain finish before a chain overlaid on it starts")
    return assumed
