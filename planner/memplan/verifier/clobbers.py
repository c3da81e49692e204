"""Values that can be overwritten while a task, or the caller, still needs them."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from memplan.model.faults import Fault
from memplan.util.bulk import Ints, indices_by_label, ints, is_among
from memplan.util.errors import listed
from memplan.util.ragged import Ragged
from memplan.verifier.exclusive_chains import overwrites_to_check
from memplan.verifier.reachability import edge_array, unawaited_users
from memplan.verifier.uses import GIVEN, MemoryUses
from memplan.verifier.values import Groups, StoredValue, Values, all_values, are_exclusive, groups_of, user_lists


class _Overwrite(NamedTuple):
    old: StoredValue
    new: StoredValue


def _overwrite(values: Values, pair: Ints) -> _Overwrite:
    return _Overwrite(values.at(pair[0]), values.at(pair[1]))


def find_clobbers(uses: MemoryUses, edges: Ints) -> tuple[list[Fault], list[str]]:
    """The faults, and what had to be assumed."""
    groups = groups_of(uses)
    values = all_values(uses, groups)
    users = user_lists(uses)
    faults: list[Fault] = []
    excused: set[tuple[int, ...]] = set()
    overlapping: set[int] = set()  # tasks
    pairs = _distinct_overwrites(uses, values, groups, excused)
    must_wait = users.lengths[values.users[pairs[:, 0]]] > 0
    for index in _special_overwrites(uses, values, pairs):
        old, new = overwrite = _overwrite(values, pairs[index])
        if are_exclusive(groups, old.confined_to, new.confined_to):
            excused.add(tuple(sorted(value.confined_to for value in overwrite if value.confined_to is not None)))
            must_wait[index] = False
        elif reason := _never_free(uses, overwrite):
            faults.append(_clobber(uses, overwrite, reason, users.at(old.users)[-1:]))
            must_wait[index] = False
    for overwrite, user in _unordered(uses, values, users, pairs[must_wait], edges):
        if reason := _why_unsafe(uses, overwrite, user):
            faults.append(_clobber(uses, overwrite, reason, [user]))
        else:
            overlapping.add(user)
    assumed = _assumptions(uses, excused) + _kernel_assumptions(uses, overlapping) + _copy_assumptions(uses, values)
    return faults, assumed + _own_kernel_assumptions(uses)


def _distinct_overwrites(uses: MemoryUses, values: Values, groups: Groups, excused: set[tuple[int, ...]]) -> Ints:
    """Pairs of an old and a new value."""
    born, row, count = values.born, values.row, len(uses.tasks)
    by_birth, found = np.argsort(born, kind="stable"), [edge_array([])]
    for places in indices_by_label(uses.registers.labels("memory")[row[by_birth]]).values():
        found += overwrites_to_check(values, by_birth[places], groups, excused)
    pairs = np.concatenate(found)
    old, new = pairs.T
    seen_before = (born[old] >= count) | ((born[old] == GIVEN) & (born[new] >= count))
    pairs = pairs[(row[old] != row[new]) & ~seen_before]
    return ints(pairs[np.sort(np.unique(pairs[:, 0] << 32 | pairs[:, 1], return_index=True)[1])])


def _special_overwrites(uses: MemoryUses, values: Values, pairs: Ints) -> Ints:
    """The overwrites that may be excused, or that no wait could make safe."""
    on_result = is_among(values.row[pairs[:, 0]], ints(list(uses.results)))
    return np.flatnonzero(values.is_confined[pairs].all(axis=1) | (values.born[pairs] == GIVEN).any(axis=1) | on_result)


def _name(uses: MemoryUses, value: StoredValue) -> str:
    return uses.name(value.row)


def _never_free(uses: MemoryUses, overwrite: _Overwrite) -> str | None:
    old, new = overwrite
    for value in overwrite:
        if value.row in uses.private:
            return f"{uses.shown(_name(uses, value))} {uses.private[value.row]}"
    if new.born == GIVEN:
        return "both are inputs"
    if old.row in uses.results:
        return f"{uses.shown(_name(uses, old))} must be kept until the run ends"
    return None


def _unordered(
    uses: MemoryUses, values: Values, users: Ragged, pairs: Ints, edges: Ints
) -> Iterator[tuple[_Overwrite, int]]:
    """Each overwrite with a user of the old value that its writer does not wait for."""
    runs, old, writer = np.tile(uses.tasks.ints("runs"), 2), values.users[pairs[:, 0]], values.born[pairs[:, 1]]
    is_in_place = _overwritten_roots(uses)[values.row[pairs[:, 1]]] == values.row[pairs[:, 0]]
    for rate, group in indices_by_label(np.maximum(runs[users.items[users.starts[old]]], runs[writer])).items():
        # A task that runs less often cannot keep one run of a faster task behind the run before.
        usable = edges if rate == 1 else edges[(runs[edges] == rate).all(axis=1)]
        place, user = unawaited_users(usable, users, old[group], writer[group]).T
        is_open = (user != writer[group[place]]) | ~is_in_place[group[place]]
        for pair, position in zip(pairs[group[place[is_open]]], user[is_open].tolist(), strict=True):
            yield _overwrite(values, pair), position


def _why_unsafe(uses: MemoryUses, overwrite: _Overwrite, user: int) -> str | None:
    old, new = overwrite
    if user == new.born:
        return _overlap_problem(uses, user, _name(uses, new), _name(uses, old))
    who = uses.shown_task(user)
    if new.born >= len(uses.tasks):
        return f"nothing makes it wait for {who}, which uses those bytes in the iteration before"
    return f"{who} still needs those bytes" if user > new.born else f"nothing makes it wait for {who}"


def _overwritten_roots(uses: MemoryUses) -> Ints:
    """By row, the root that it claims to run in place on, or -1. The claim is checked with the plan's structure."""
    numbers, roots = uses.numbers, np.full(len(uses.root), -1)
    claims = {result: numbers.row[source] for result, source in uses.spots.overwrites.items() if source in numbers.row}
    roots[list(claims)] = uses.root[list(claims.values())]
    return roots


def _clobber(uses: MemoryUses, overwrite: _Overwrite, reason: str, needing: Sequence[int]) -> Fault:
    old, new = overwrite
    lost, written = _name(uses, old), _name(uses, new)
    memory = uses.register(lost).memory
    begin, end = max(old.begin, new.begin), min(old.end, new.end)
    writer = uses.writer_of(written) if new.born == GIVEN else new.born % len(uses.tasks)
    lost_name, written_name = uses.shown_pair(lost, written)
    action = f"{written_name} lies" if writer == GIVEN else f"{uses.shown_task(writer)} writes {written_name}"
    return Fault(
        kind="clobber",
        message=f"{action} over {lost_name} at bytes {begin} to {end} of {uses.shown_memory(memory)}, but {reason}",
        registers=(lost, written),
        tasks=tuple(uses.task_id(task) for task in (*needing, writer) if task != GIVEN),
        memory=memory,
        bytes=(begin, end),
    )


def _assumptions(uses: MemoryUses, excused: set[tuple[int, ...]]) -> list[str]:
    """Each completes "Check that ...". Promises of one kind are joined."""
    assumed, repeats = [], bool(uses.tasks.rows_with("runs"))
    if excused:
        groups = [
            f"chains {chains[0]} and {chains[1]} never run at once"
            if len(chains) == 2
            else f"no two of the chains {listed(chains)} run at once"
            for chains in sorted(excused)
        ]
        assumed.append(f"{', and '.join(groups)}, because they share bytes")
    if repeats:
        assumed.append("tasks that run several times in an iteration all take their micro-batches in the same order")
    if repeats and excused:
        assumed.append(
            f"every task that reads a micro-batch's {uses.names.nouns.register} from one of those chains "
            "finishes before the next of them starts; the plan adds no wait for that"
        )
    return assumed


def _overlap_problem(uses: MemoryUses, position: int, result: str, root: str) -> str | None:
    """Why the task may not write `result` over bytes of `root`, which it also uses."""
    task = uses.tasks.at(position)
    claims = [claim for claim in uses.register(result).may_overlap if uses.root_name(claim.register) == root]
    read = {name for name in task.reads if uses.root_name(name) == root}
    distances = [claim.min_distance for claim in claims if claim.register in read]
    if not distances or uses.writer_of(result) != position:
        return f"that {uses.names.nouns.task} uses both at once"
    if len(read) > 1 or any(uses.root_name(name) == root for name in task.writes + task.updates):
        return f"that {uses.names.nouns.task} also uses those bytes in a way that may_overlap does not cover"
    [source] = read
    distance = uses.offset_of(root) + uses.start_of(source) - uses.offset_of(result)
    if distance >= max(distances):
        return None
    where = f"only {distance:,} B below" if distance > 0 else "above" if distance else "at the same byte as"
    return f"the result starts {where} {uses.shown(source)}, and must start at least {max(distances):,} B below it"


def _kernel_assumptions(uses: MemoryUses, overlapping: Collection[int]) -> list[str]:
    """No plan can show in which order a kernel reads and writes."""
    if not overlapping:
        return []
    graph = uses.plan.graph
    kernels = (graph.attrs or {}).get("overlap_kernels")
    if not isinstance(kernels, str):
        kernels = "the kernels that the distances in may_overlap were worked out for"
    return [
        f"you run {_operators(uses, overlapping)} with {kernels}, "
        "because the plan lets their results overlap their inputs"
    ]


_COPIES_OF_TILES = {"SLICE", "CONCATENATION"}


def _copy_assumptions(uses: MemoryUses, values: Values) -> list[str]:
    """In C, memcpy onto itself is undefined."""
    copiers = set(values.born[values.is_same].tolist())
    if not copiers:
        return []
    kernels = f"your kernels for {_operators(uses, copiers)}"
    if (origin := uses.plan.graph.origin) and origin.format_id == "executorch":
        return [
            f"{kernels} can copy bytes onto themselves, or plan with --no-inplace",
            "your device gives the same outputs as before. With such copies, ExecuTorch's own kernels gave identical "
            "results on x86-64, the only processor tried",
        ]
    if origin and origin.format_id == "tflite" and {uses.tasks["op"][at] for at in copiers} <= _COPIES_OF_TILES:
        return [
            f"{kernels} can copy bytes onto themselves. The stock ones did so correctly in an emulator for the "
            "Cortex-M targets and esp32, but have not run for esp32-s3 or on hardware"
        ]
    return [f"{kernels} can copy bytes onto themselves, which memmove allows and memcpy does not"]


def _own_kernel_assumptions(uses: MemoryUses) -> list[str]:
    """What a model's framework is known to do, and a runtime of the user's own may not."""
    if uses.plan.options.target != "custom":
        return []
    assumed = []
    if overwriters := {int(uses.writer[result]) for result in uses.spots.overwrites} - {GIVEN}:
        kernels = f"your kernels for {_operators(uses, overwriters)}"
        assumed.append(f"{kernels} can write their result over an input; if not, give --no-inplace")
    if viewers := {int(uses.writer[view]) for view, _ in uses.views if _only_makes_view(uses, view)}:
        assumed.append(
            f"your code for {_operators(uses, viewers)} moves no data: "
            "the result is a view of the input's own bytes, even with --no-inplace"
        )
    return assumed


def _only_makes_view(uses: MemoryUses, view: int) -> bool:
    if (writer := int(uses.writer[view])) == GIVEN:
        return False
    reads, updates = (uses.root[list(rows.at(writer))] for rows in (uses.numbers.reads, uses.numbers.updates))
    return uses.root[view] in reads and uses.root[view] not in updates


def _operators(uses: MemoryUses, positions: Collection[int]) -> str:
    return listed(dict.fromkeys(uses.tasks["op"][position] or uses.task_id(position) for position in sorted(positions)))
