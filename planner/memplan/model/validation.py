"""The checks that every loader's graph must pass."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from memplan.model.columns import Columns, evolve
from memplan.model.dtypes import element_size
from memplan.model.exclusion import deadlocked_chains
from memplan.model.graph import DEFAULT_MEMORY, Gap, Graph, Register, Task, register_columns, task_columns
from memplan.model.numbering import Numbering, number_graph, number_overwritable
from memplan.model.order import first_ready_order
from memplan.util.bulk import Ints, ints, is_among
from memplan.util.errors import InputError, listed, located, quoted, suggestion
from memplan.util.ragged import Ragged

_NONE = -1  # for a writer or a base


class _Waits(NamedTuple):
    """Each task in `target` waits for the one beside it in `source`. Tasks are numbered as the file lists them."""

    source: Ints
    target: Ints


def validate_graph(graph: Graph, *, ranked: bool = True) -> Graph:
    """The graph with its tasks in rank order. Unless `ranked`, the positions are assigned here."""
    registers, tasks = register_columns(graph), task_columns(graph)
    if not len(registers):
        raise InputError("there are no registers to plan")
    graph = evolve(graph, registers=registers, tasks=tasks)
    numbers = _check_names(graph)
    writer = _check_writers(graph, numbers)
    nearest_writer, roots = _check_views(graph, numbers, writer)
    waits = _predecessors(graph, numbers, nearest_writer)
    order = _stated_order(graph, waits) if ranked else _file_order(graph, waits)
    if (order[1:] < order[:-1]).any():
        tasks = tasks.take(order.tolist())
    if not ranked and tasks["order_in_graph"] != (positions := range(len(tasks))):
        tasks = tasks.with_lists(order_in_graph=positions)
    graph = evolve(graph, tasks=tasks)
    _check_gaps(graph, roots)
    _check_exclusive_chains(graph, order, waits, roots)
    return graph


def _check_names(graph: Graph) -> Numbering:
    """Numbering looks every name up. Only if that fails is the first bad one searched for."""
    registers, tasks = register_columns(graph), task_columns(graph)
    try:
        numbers = number_graph(graph)
        number_overwritable(graph)
        claims = (claim for key in ("may_overlap", "copy_of") for claim in chain.from_iterable(registers[key]))
        bases = map(registers["view_of"].__getitem__, registers.rows_with("view_of"))
        named = chain(graph.inputs, graph.outputs, bases, (claim.register for claim in claims))
        is_sound = (
            (len(numbers.row), len(set(tasks["id"]))) == (len(registers), len(tasks))
            and all(map(numbers.row.__contains__, named))
            and all({*tasks["statistics"][at]} <= {*tasks["updates"][at]} for at in tasks.rows_with("statistics"))
        )
    except KeyError:
        is_sound = False
    if not is_sound:
        _check_unique("register", registers["id"])
        _check_unique("task", tasks["id"])
        _check_references(graph, {register.id: register for register in graph.registers})
    return number_graph(graph)


def _check_unique(noun: str, ids: Sequence[str]) -> None:
    seen: dict[str, int] = {}
    for index, name in enumerate(ids):
        if seen.setdefault(name, index) != index:
            raise InputError(f"{noun}s[{seen[name]}] and {noun}s[{index}] both have the id {quoted(name)}")


def _require(names: Iterable[str], known: Mapping[str, object], place: str, noun: str = "register") -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{place}: unknown {noun} {quoted(name)}{suggestion(name, known)}")


def _check_references(graph: Graph, registers: Mapping[str, Register]) -> None:
    _require(graph.inputs, registers, "inputs")
    _require(graph.outputs, registers, "outputs")
    tasks = {task.id: task for task in graph.tasks}
    for task in graph.tasks:
        _require(task.reads + task.writes + task.updates, registers, f"task {quoted(task.id)}")
        if task.statistics and (others := [name for name in task.statistics if name not in task.updates]):
            raise InputError(f"task {quoted(task.id)}: statistics names {listed(others)}, which it does not update")
        if task.after:
            _require(task.after, tasks, f"task {quoted(task.id)}, after", "task")
    for register in graph.registers:
        named = [*register.may_overwrite, *(claim.register for claim in register.may_overlap + register.copy_of)]
        if register.view_of is not None:
            named.append(register.view_of)
        if named:
            _require(named, registers, f"register {quoted(register.id)}")


def _check_writers(graph: Graph, numbers: Numbering) -> Ints:
    """Returns each register's writer."""
    registers, tasks, writes = register_columns(graph), task_columns(graph), numbers.writes
    writer = np.full(len(registers), len(tasks))
    np.minimum.at(writer, writes.items, writes.owners)
    for at in np.flatnonzero(writer[writes.items] != writes.owners)[:1].tolist():
        row = writes.items[at]
        name, both = registers["id"][row], [quoted(tasks["id"][task]) for task in (writer[row], writes.owners[at])]
        raise InputError(
            f"register {quoted(name)} has two writers, {' and '.join(both)}; list it under 'updates' in the second"
        )
    writer[writer == len(tasks)] = _NONE
    is_input, is_view = np.zeros(len(registers), dtype=np.bool_), registers.has("view_of")
    is_input[[numbers.row[name] for name in graph.inputs]] = True
    given, is_solid = is_input | registers.has("external") | registers.has("persistable"), registers.ints("bytes") != 0
    is_written = writer != _NONE
    for wrong, message in (
        (
            given & is_written,
            "task {task} writes {name}, but inputs, external registers and state have no writer; "
            "list it under 'updates'",
        ),
        (
            ~(given | is_written | is_view),
            "register {name} has no writer, and is not an input, external or persistable",
        ),
        (is_input & is_view, "input {name} is a view; list the register that it views under 'inputs' instead"),
        (registers.has("guard") & is_solid, "register {name} is a guard, so it must have 0 bytes"),
        (registers.has("ordering") & is_solid, "register {name} is only for ordering, so it must have 0 bytes"),
    ):
        for row in np.flatnonzero(wrong)[:1].tolist():
            task = None if writer[row] == _NONE else tasks["id"][writer[row]]
            raise InputError(message.format(name=quoted(registers["id"][row]), task=quoted(task)))
    _check_overwritten(graph, numbers, writer)
    for row in registers.rows_with("copy_of"):
        _check_copied(graph, registers.at(row), () if writer[row] == _NONE else tasks["reads"][writer[row]])
    return writer


def _check_overwritten(graph: Graph, numbers: Numbering, writer: Ints) -> None:
    claims, ids = number_overwritable(graph), register_columns(graph)["id"]
    if not len(claims.items):
        return
    operands = np.concatenate([part.owners << 32 | part.items for part in (numbers.reads, numbers.updates)])
    unread = claims.only(~is_among(writer[claims.owners] << 32 | claims.items, operands))
    for row in unread.owners[:1].tolist():
        others = listed([ids[other] for other in unread.at(row)])
        raise InputError(f"register {quoted(ids[row])}: may_overwrite names {others}, which its writer does not read")


def _check_copied(graph: Graph, register: Register, reads: Sequence[str]) -> None:
    sizes, row = register_columns(graph)["bytes"], number_graph(graph).row
    place, reach = f"register {quoted(register.id)}: copy_of", 0
    if strangers := {claim.register for claim in register.copy_of}.difference(reads):
        raise InputError(f"{place} names {listed(sorted(strangers))}, which its writer does not read")
    for name, offset in sorted(register.copy_of, key=lambda claim: claim.offset):
        begin, end = max(offset, 0), min(offset + sizes[row[name]], register.bytes)
        if begin >= end:
            raise InputError(f"{place} puts {quoted(name)} at {offset}, where none of its bytes is in the result")
        if begin < reach:
            raise InputError(f"{place} puts {quoted(name)} at {offset}, on the bytes of another operand")
        reach = end


def _check_views(graph: Graph, numbers: Numbering, writer: Ints) -> tuple[Ints, dict[str, str]]:
    """Returns each register's writer (for a view with none, its nearest base's), and each view's last base."""
    registers, nearest = register_columns(graph), writer.copy()
    ids, bases, offsets = registers["id"], registers["view_of"], registers["view_offset"]
    roots: dict[int, tuple[int, int]] = {}
    for row in registers.rows_with("view_of"):
        path: dict[int, int] = {}  # from each view to its base
        while bases[row] is not None and row not in roots:
            if row in path:
                raise InputError(f"registers {listed([ids[view] for view in path])} are views of each other")
            path[row] = numbers.row[bases[row]]
            row = path[row]
        root, start = roots.get(row, (row, 0))
        for view, base in reversed(path.items()):
            start += offsets[view]
            if problem := _view_problem(registers, view, root, start):
                names = {"root": quoted(ids[root]), "memory": quoted(registers["memory"][view])}
                raise InputError(f"view {quoted(ids[view])} {problem.format(**names)}")
            roots[view] = root, start
            if nearest[view] == _NONE:
                nearest[view] = nearest[base]
    return nearest, {ids[view]: ids[root] for view, (root, _) in roots.items()}


def _view_problem(registers: Columns[Register], view: int, root: int, start: int) -> str | None:
    sizes, memories, external = registers["bytes"], registers["memory"], registers["external"]
    if start + sizes[view] > sizes[root]:
        return f"spans bytes {start} to {start + sizes[view]} of {{root}}, which has only {sizes[root]} B"
    for unit in (registers["alignment"][view], element_size(registers["dtype"][view])) if start else ():
        if start % unit:
            return f"starts {start} bytes into {{root}}, which is not a multiple of its alignment, {unit}"
    if memories[view] not in (DEFAULT_MEMORY, memories[root]):
        return "is in memory {memory}, but {root} is not"
    if registers["pinned_offset"][view] is not None or registers["gaps"][view]:
        return "has no bytes of its own, so it cannot have a pinned_offset or gaps; give those to {root}"
    return "is external, but {root} is not" if external[view] and not external[root] else None


def _predecessors(graph: Graph, numbers: Numbering, writer: Ints) -> _Waits:
    registers, base = register_columns(graph), np.full(len(writer), _NONE)
    views = registers.rows_with("view_of")
    base[views] = [numbers.row[registers["view_of"][view]] for view in views]
    reads, after, updates = numbers.reads, numbers.after, numbers.updates
    viewing = numbers.writes.only(base[numbers.writes.items] != _NONE)
    source = np.concatenate([writer[reads.items], after.items, writer[updates.items], writer[base[viewing.items]]])
    target = np.concatenate([part.owners for part in (reads, after, updates, viewing)])
    may_be_own = np.arange(len(source)) >= len(reads.items) + len(after.items)
    kept = (source != _NONE) & ~(may_be_own & (source == target))
    return _Waits(source[kept], target[kept])


def _file_order(graph: Graph, waits: _Waits) -> Ints:
    ids = task_columns(graph)["id"]
    if (waits.source < waits.target).all():
        return np.arange(len(ids))
    by_target = waits.source[np.argsort(waits.target, kind="stable")]
    return ints(first_ready_order(ids, Ragged(by_target, np.bincount(waits.target, minlength=len(ids))).tolist()))


def _stated_order(graph: Graph, waits: _Waits) -> Ints:
    ids, positions = task_columns(graph)["id"], task_columns(graph).ints("order_in_graph")
    order = np.argsort(positions, kind="stable")
    for at in np.flatnonzero(positions[order[1:]] == positions[order[:-1]])[:1].tolist():
        both = f"{quoted(ids[order[at]])} and {quoted(ids[order[at + 1]])}"
        raise InputError(f"tasks {both} both have order_in_graph {positions[order[at]]}")
    if len(backward := np.flatnonzero(positions[waits.source] >= positions[waits.target])):
        _file_order(graph, waits)  # a cycle, if there is one, is the deeper cause
        source, target = (ends[backward[positions[waits.target[backward]].argmin()]] for ends in waits)
        raise InputError(
            f"task {quoted(ids[target])} must run after {quoted(ids[source])}, "
            f"but its order_in_graph is {positions[target]} and the other's is {positions[source]}"
        )
    return order


def check_gaps(gaps: Sequence[Gap], size: int) -> None:
    """`gaps` are sorted."""
    for gap in gaps:
        if gap.lower >= gap.upper:
            raise InputError(f"the gap {gap.lower}-{gap.upper} is empty")
        if not 0 <= gap.begin <= gap.end <= size:
            raise InputError(
                f"the gap {gap.lower}-{gap.upper} keeps bytes {gap.begin}:{gap.end}, but the size is {size} B"
            )
    for one, other in pairwise(gaps):
        if other.lower < one.upper:
            raise InputError(f"the gaps {one.lower}-{one.upper} and {other.lower}-{other.upper} overlap")


def _uses(graph: Graph, roots: Mapping[str, str]) -> Iterator[tuple[int, Task, str]]:
    for position, task in enumerate(graph.tasks):
        for root in dict.fromkeys(roots.get(name, name) for name in task.reads + task.writes + task.updates):
            yield position, task, root


def _check_gaps(graph: Graph, roots: Mapping[str, str]) -> None:
    registers = register_columns(graph)
    gaps = {register.id: register for register in map(registers.at, registers.rows_with("gaps"))}
    for name, register in gaps.items():
        with located(f"register {quoted(name)}"):
            check_gaps(register.gaps, register.bytes)
    for _, task, root in _uses(graph, roots) if gaps else ():
        for gap in gaps[root].gaps if root in gaps else ():
            if gap.lower <= task.order_in_graph < gap.upper and gap.begin == gap.end and gaps[root].bytes:
                raise InputError(f"task {quoted(task.id)} uses {quoted(root)} in its gap {gap.lower}-{gap.upper}")


def _update_edges(graph: Graph, roots: Mapping[str, str]) -> Iterator[tuple[int, int]]:
    updater: dict[str, int] = {}
    since: dict[str, list[int]] = defaultdict(list)
    for position, task, root in _uses(graph, roots):
        if root in updater:
            yield updater[root], position
        if any(roots.get(name, name) == root for name in task.updates):
            yield from ((user, position) for user in since.pop(root, ()))
            updater[root] = position
        else:
            since[root].append(position)


def _check_exclusive_chains(graph: Graph, order: Ints, waits: _Waits, roots: Mapping[str, str]) -> None:
    if not graph.exclusive_chains:
        return
    chains = set(task_columns(graph)["chain_id"])
    if unknown := [one for group in graph.exclusive_chains for one in group if one not in chains]:
        raise InputError(f"exclusive_chains: no task is in chain {listed(unknown)}")
    position = np.argsort(order)
    edges = zip(position[waits.source].tolist(), position[waits.target].tolist(), strict=True)
    if deadlocked := deadlocked_chains(graph, chain(edges, _update_edges(graph, roots))):
        raise InputError(
            f"exclusive_chains: chains {listed(deadlocked)} wait for each other, so they cannot run one after the other"
        )
