"""The checks that every loader's graph must pass."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from memplan.model.dtypes import element_size
from memplan.model.exclusion import deadlocked_chains
from memplan.model.graph import DEFAULT_MEMORY, Gap, Graph, Register, Task
from memplan.model.order import first_ready_order
from memplan.util.errors import InputError, listed, located, quoted, suggestion


def validate_graph(graph: Graph, *, ranked: bool = True) -> Graph:
    """The graph with its tasks in rank order. Unless `ranked`, the ranks are assigned here."""
    if not graph.registers:
        raise InputError("there are no registers to plan")
    _check_unique("register", [register.id for register in graph.registers])
    _check_unique("task", [task.id for task in graph.tasks])
    registers = {register.id: register for register in graph.registers}
    _check_references(graph, registers)
    writers = _check_writers(graph, registers)
    nearest_writer, roots = _check_views(registers, writers)
    waits_for = _predecessors(graph.tasks, registers, nearest_writer)
    order = _rank_order(graph.tasks, waits_for) if ranked else _file_order(graph.tasks, waits_for)
    tasks = [graph.tasks[index] for index in order]
    if not ranked:
        tasks = [replace(task, order_in_graph=rank) for rank, task in enumerate(tasks)]
    graph = replace(graph, tasks=tuple(tasks))
    _check_gaps(graph, roots)
    _check_exclusive_chains(graph, order, waits_for, roots)
    return graph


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


def _check_writers(graph: Graph, registers: Mapping[str, Register]) -> dict[str, int]:
    writers: dict[str, int] = {}
    for index, task in enumerate(graph.tasks):
        for name in task.writes:
            if writers.setdefault(name, index) != index:
                both = f"{quoted(graph.tasks[writers[name]].id)} and {quoted(task.id)}"
                raise InputError(
                    f"register {quoted(name)} has two writers, {both}; list it under 'updates' in the second"
                )
    inputs = set(graph.inputs)
    in_place_writers = {
        writers[name] for name, register in registers.items() if register.may_overwrite and name in writers
    }
    operands = {index: {*graph.tasks[index].reads, *graph.tasks[index].updates} for index in in_place_writers}
    for name, register in registers.items():
        given = name in inputs or register.external or register.persistable
        if given and name in writers:
            raise InputError(
                f"task {quoted(graph.tasks[writers[name]].id)} writes {quoted(name)}, but inputs, external "
                "registers and state have no writer; list it under 'updates'"
            )
        if not given and name not in writers and register.view_of is None:
            raise InputError(f"register {quoted(name)} has no writer, and is not an input, external or persistable")
        if name in inputs and register.view_of is not None:
            raise InputError(f"input {quoted(name)} is a view; make the register that it views the input")
        if (register.guard or register.ordering) and register.bytes:
            purpose = "a guard" if register.guard else "only for ordering"
            raise InputError(f"register {quoted(name)} is {purpose}, so it must have 0 bytes")
        if register.may_overwrite:
            _check_overwritten(register, operands.get(writers.get(name, -1), ()))
        if register.copy_of:
            _check_copied(register, registers, graph.tasks[writers[name]].reads if name in writers else ())
    return writers


def _check_overwritten(register: Register, operands: Container[str]) -> None:
    if others := [name for name in register.may_overwrite if name not in operands]:
        raise InputError(
            f"register {quoted(register.id)}: may_overwrite names {listed(others)}, which its writer does not read"
        )


def _check_copied(register: Register, registers: Mapping[str, Register], reads: Sequence[str]) -> None:
    place, reach = f"register {quoted(register.id)}: copy_of", 0
    if strangers := {claim.register for claim in register.copy_of}.difference(reads):
        raise InputError(f"{place} names {listed(sorted(strangers))}, which its writer does not read")
    for name, offset in sorted(register.copy_of, key=lambda claim: claim.offset):
        begin, end = max(offset, 0), min(offset + registers[name].bytes, register.bytes)
        if begin >= end:
            raise InputError(f"{place} puts {quoted(name)} at {offset}, where none of its bytes is in the result")
        if begin < reach:
            raise InputError(f"{place} puts {quoted(name)} at {offset}, on the bytes of another operand")
        reach = end


def _check_views(
    registers: Mapping[str, Register], writers: Mapping[str, int]
) -> tuple[dict[str, int], dict[str, str]]:
    """Returns each register's writer (for a view with none, its nearest base's), and each view's last base."""
    nearest = dict(writers)
    roots: dict[str, tuple[Register, int]] = {}
    for register in registers.values():
        path: dict[str, Register] = {}
        while register.view_of is not None and register.id not in roots:
            if register.id in path:
                raise InputError(f"registers {listed(path)} are views of each other")
            path[register.id] = register
            register = registers[register.view_of]
        root, start = roots.get(register.id, (register, 0))
        for view in reversed(path.values()):
            start += view.view_offset
            _check_view(view, root, start)
            roots[view.id] = root, start
            if view.view_of in nearest:
                nearest.setdefault(view.id, nearest[view.view_of])
    return nearest, {name: root.id for name, (root, _) in roots.items()}


def _check_view(view: Register, root: Register, start: int) -> None:
    place = f"view {quoted(view.id)}"
    if start + view.bytes > root.bytes:
        raise InputError(
            f"{place} spans bytes {start} to {start + view.bytes} of {quoted(root.id)}, which has {root.bytes}"
        )
    for unit in (view.alignment, element_size(view.dtype)):
        if start % unit:
            raise InputError(f"{place} starts {start} bytes into {quoted(root.id)}: not a multiple of {unit}")
    if view.memory not in (DEFAULT_MEMORY, root.memory):
        raise InputError(f"{place} is in memory {quoted(view.memory)}, but {quoted(root.id)} is not")
    if view.pinned_offset is not None or view.gaps:
        raise InputError(f"{place} has no bytes of its own to pin or free; do that to {quoted(root.id)}")
    if view.external and not root.external:
        raise InputError(f"{place} is external, but {quoted(root.id)} is not")


def _predecessors(
    tasks: Sequence[Task], registers: Mapping[str, Register], writers: Mapping[str, int]
) -> list[list[int]]:
    index_of = {task.id: index for index, task in enumerate(tasks)}
    waits_for = []
    for index, task in enumerate(tasks):
        earlier = [writers[name] for name in task.reads if name in writers]
        earlier += [index_of[name] for name in task.after]
        bases = [base for name in task.writes if (base := registers[name].view_of) is not None]
        earlier += [writers[name] for name in (*task.updates, *bases) if writers.get(name, index) != index]
        waits_for.append(earlier)
    return waits_for


def _file_order(tasks: Sequence[Task], waits_for: Sequence[Sequence[int]]) -> list[int]:
    return first_ready_order([task.id for task in tasks], waits_for)


def _rank_order(tasks: Sequence[Task], waits_for: Sequence[Sequence[int]]) -> list[int]:
    ranks = [task.order_in_graph for task in tasks]
    order = sorted(range(len(tasks)), key=ranks.__getitem__)
    for one, other in pairwise(order):
        if ranks[one] == ranks[other]:
            both = f"{quoted(tasks[one].id)} and {quoted(tasks[other].id)}"
            raise InputError(f"tasks {both} both have order_in_graph {ranks[one]}")
    for index in order:
        for source in waits_for[index]:
            if ranks[source] >= ranks[index]:
                _file_order(tasks, waits_for)  # a cycle, if there is one, is the deeper cause
                raise InputError(
                    f"order_in_graph contradicts the edge {quoted(tasks[source].id)} -> "
                    f"{quoted(tasks[index].id)}: their ranks are {ranks[source]} and {ranks[index]}"
                )
    return order


def check_gaps(gaps: Sequence[Gap], size: int) -> None:
    """`gaps` are sorted."""
    for gap in gaps:
        if gap.lower >= gap.upper:
            raise InputError(f"the gap {gap.lower}-{gap.upper} is empty")
        if not 0 <= gap.begin <= gap.end <= size:
            raise InputError(f"the gap {gap.lower}-{gap.upper} keeps bytes {gap.begin}:{gap.end} of {size}")
    for one, other in pairwise(gaps):
        if other.lower < one.upper:
            raise InputError(f"the gaps {one.lower}-{one.upper} and {other.lower}-{other.upper} overlap")


def _uses(graph: Graph, roots: Mapping[str, str]) -> Iterator[tuple[int, Task, str]]:
    for position, task in enumerate(graph.tasks):
        for root in dict.fromkeys(roots.get(name, name) for name in task.reads + task.writes + task.updates):
            yield position, task, root


def _check_gaps(graph: Graph, roots: Mapping[str, str]) -> None:
    gaps = {register.id: register for register in graph.registers if register.gaps}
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


def _check_exclusive_chains(
    graph: Graph, order: Sequence[int], waits_for: Sequence[Sequence[int]], roots: Mapping[str, str]
) -> None:
    if not graph.exclusive_chains:
        return
    chains = {task.chain_id for task in graph.tasks}
    if unknown := [chain for group in graph.exclusive_chains for chain in group if chain not in chains]:
        raise InputError(f"exclusive_chains: no task is in chain {listed(unknown)}")
    position = {index: place for place, index in enumerate(order)}
    edges = ((position[source], position[index]) for index in order for source in waits_for[index])
    if deadlocked := deadlocked_chains(graph, [*edges, *_update_edges(graph, roots)]):
        raise InputError(
            f"exclusive_chains: chains {listed(deadlocked)} wait for each other, so they cannot run one after the other"
        )
