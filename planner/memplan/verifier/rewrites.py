"""Checks that the graph which a pass returns computes what the graph before it did.

Each task of the new graph is a *run* of one old task or, if it is a fusion, of several. Every run must use the
operands that its original did, or copies of them. A storage that tasks update or fill has several *versions*, and
every run must find the same version as its original. Ranks say which version that is. The edges around an updater
follow from the ranks, but a task that fills a view has no such edges, so for those the paths are compared too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from memplan.model.faults import Fault
from memplan.model.graph import Graph, Task
from memplan.model.plans import Plan, Summary
from memplan.model.provenance import is_batch_norm, original_id, original_tasks
from memplan.util.bulk import Ints, ints, paused_gc
from memplan.util.errors import listed, quoted
from memplan.verifier.reachability import leads_to
from memplan.verifier.uses import read_uses
from memplan.verifier.waits import wait_edges

_INTERFACE = attrgetter("inputs", "outputs", "execution", "exclusive_chains")
_LAYOUT = attrgetter("bytes", "shape", "dtype", "strides", "view_offset", "external", "persistable", "memory")
_KERNEL = attrgetter("op", "effects", "members", "attrs", "chain_id", "runs")
_DATA = attrgetter("reads", "writes", "updates")


class _Access(NamedTuple):
    position: int  # of the task in its own graph
    original: str  # the task of the old graph that it is a run of
    register: str


class _GraphVersion:
    """The graph before a pass, or the one after it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.tasks = {task.id: task for task in graph.tasks}
        self.registers = {register.id: register for register in graph.registers}
        self.views: dict[str, tuple[str, int]] = {}  # the root of each, and how far into it the view starts
        for register in graph.registers:
            trail = []
            while register.view_of is not None and register.id not in self.views:
                trail.append(register)
                register = self.registers[register.view_of]
            for view in reversed(trail):
                root, start = self.views.get(view.view_of or "", (view.view_of or "", 0))
                self.views[view.id] = root, start + view.view_offset

    @cached_property
    def writers(self) -> dict[str, str]:
        return {name: task.id for task in self.graph.tasks for name in task.writes}

    @cached_property
    def position(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.tasks)}

    @cached_property
    def edges(self) -> Ints:
        """Those of the graph alone. Ctrl registers come and go with the placement, so none is counted on."""
        nothing = Summary(arena_bytes=0, shared_bytes=0, lower_bound_bytes=0, unshared_bytes=0)
        return wait_edges(read_uses(Plan(graph=self.graph, placements={}, memories={}, summary=nothing)))

    def root(self, name: str) -> str:
        return self.views[name][0] if name in self.views else name

    def span(self, name: str) -> tuple[int, int]:
        start = self.views[name][1] if name in self.views else 0
        return start, start + self.registers[name].bytes

    def fills(self, task: Task) -> list[str]:
        """The views that the task stores data into, as opposed to those that it only makes."""
        views = [name for name in task.writes if name in self.views and self.registers[name].bytes]
        if not views:
            return views
        own = {*task.writes, *map(self.root, task.updates)}
        return [v for v in views if self.root(v) not in own and not any(self._holds(r, v) for r in task.reads)]

    def _holds(self, operand: str, view: str) -> bool:
        (begin, end), (view_begin, view_end) = self.span(operand), self.span(view)
        covers = self.root(operand) == self.root(view) and begin <= view_begin and view_end <= end
        return covers or operand == self.registers[view].view_of

    @cached_property
    def changes(self) -> dict[str, dict[str, None]]:
        """For each root with several versions, the tasks that update or fill it, in order."""
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for task in self.graph.tasks:
            for name in (*task.updates, *self.fills(task)) if self.views else task.updates:
                found[self.root(name)][task.id] = None
        return dict(found)


def check_rewrite(before: Graph, after: Graph) -> list[Fault]:
    with paused_gc():
        old, new = _GraphVersion(before), _GraphVersion(after)
        runs = [original_tasks(task, old.tasks) for task in after.tasks]
        if problems := [*_register_problems(old, new), *_task_problems(old, new, runs), *_false_copies(old, new)]:
            return problems
        accesses = _accesses(old, new, runs)
        return [*_version_problems(old, new, accesses), *_lost_waits(old, new, runs), *_races(old, new, accesses)]


def _fault(problem: str, tasks: Sequence[str] = (), registers: Sequence[str] = ()) -> Fault:
    return Fault("rewrite", f"after a pass, {problem}", tuple(registers), tuple(tasks))


def _register_problems(old: _GraphVersion, new: _GraphVersion) -> Iterator[Fault]:
    if _INTERFACE(old.graph) != _INTERFACE(new.graph):
        yield _fault("the graph's inputs, outputs or rules of execution have changed")
    for name, register in new.registers.items():
        if (original := old.registers.get(name)) is register:
            continue
        original = original or old.registers.get(original_id(name, old.registers))
        base = register.view_of and original_id(register.view_of, old.registers)
        if original is None or (_LAYOUT(original), original.view_of) != (_LAYOUT(register), base):
            yield _fault(f"{quoted(name)} has a size or a layout that it did not have before", registers=[name])
        elif name != original.id and register.view_of is None and name not in new.writers:
            yield _fault(f"nothing writes {quoted(name)}, the copy of {quoted(original.id)}", registers=[name])


def _false_copies(old: _GraphVersion, new: _GraphVersion) -> Iterator[Fault]:
    """A claim holds for one kernel. A new fusion may read the operand for something else, too."""
    for name, register in new.registers.items():
        if not register.copy_of or (original := old.registers.get(original_id(name, old.registers))) is None:
            continue
        claims = {(original_id(operand, old.registers), offset) for operand, offset in register.copy_of}
        writer = new.tasks[new.writers[name]]
        if not claims.issubset(original.copy_of) or writer.members != old.tasks[old.writers[original.id]].members:
            yield _fault(f"{quoted(name)} has a copy_of that it did not have before", [writer.id], [name])


def _task_problems(old: _GraphVersion, new: _GraphVersion, runs: Sequence[Sequence[str]]) -> Iterator[Fault]:
    count = Counter(name for originals in runs for name in originals)
    if unmatched := count.keys() ^ old.tasks.keys():
        yield _fault(
            f"these tasks are missing, or match no original task: {listed(sorted(unmatched))}", sorted(unmatched)
        )
        return
    for task, originals in zip(new.graph.tasks, runs, strict=True):
        if task.id in old.tasks or task.clone_of is not None:
            problem = _run_problem(old, task, old.tasks[originals[0]])
        else:
            problem = _fusion_problem(old, task)
        if problem:
            yield _fault(f"task {quoted(task.id)} {problem}", [task.id])
    if [t.id for t in old.graph.tasks if t.effects] != [t.id for t in new.graph.tasks if t.effects]:
        yield _fault("the tasks with effects are not the same ones in the same order")


def _run_problem(old: _GraphVersion, task: Task, original: Task) -> str | None:
    if _KERNEL(task) != _KERNEL(original):
        return f"does not run as {quoted(original.id)} did"
    is_clone = task.id != original.id
    if not is_clone and _DATA(task) == _DATA(original):
        return None
    omitted = _statistics(old, original) if is_clone else set()
    if is_clone and (task.updates or old.fills(original) or not omitted.issuperset(map(old.root, original.updates))):
        return f"is a clone of {quoted(original.id)}, which changes data in place"
    for verb, now, then in zip(("reads", "writes", "updates"), _DATA(task), _DATA(original), strict=True):
        found = _carrying_data(old, [original_id(name, old.registers) for name in now])
        if found != (wanted := [name for name in _carrying_data(old, then) if old.root(name) not in omitted]):
            return f"{verb} {listed(found) or 'nothing'}, and not {listed(wanted) or 'nothing'}"
    return None


def _carrying_data(version: _GraphVersion, names: Sequence[str]) -> list[str]:
    return [name for name in names if not ((r := version.registers.get(name)) and (r.guard or r.ordering))]


def _statistics(old: _GraphVersion, task: Task) -> set[str]:
    """The roots that the task updates, and that its results do not depend on."""
    if task.statistics:
        return set(map(old.root, task.statistics)) - {old.root(n) for n in task.updates if n not in task.statistics}
    unread = set(map(old.root, task.updates)) - set(map(old.root, task.reads))
    return unread if is_batch_norm(task) else set()


def _fusion_problem(old: _GraphVersion, fusion: Task) -> str | None:
    made: set[str] = set()
    for member in (old.tasks[name] for name in fusion.members):
        if member.effects or member.updates or old.fills(member) or member.runs != fusion.runs:
            return f"has the member {quoted(member.id)}, which cannot be fused"
        for name in _carrying_data(old, member.reads):
            source = name
            while source not in fusion.reads and source not in old.writers and source in old.views:
                source = old.registers[source].view_of or ""
            if source not in fusion.reads and source not in made:
                return f"neither reads nor computes {quoted(name)}, which {quoted(member.id)} needs"
        made.update(member.writes)
    if fusion.updates or not made.issuperset(fusion.writes):
        return "stores into a register that none of its members writes"
    return None


def _accesses(old: _GraphVersion, new: _GraphVersion, runs: Sequence[Sequence[str]]) -> list[_Access]:
    """Of the storages that have several versions, in the new order. A value inside a fusion keeps its old name."""
    watched = {name for name in old.registers if old.root(name) in old.changes}
    added = new.registers.keys() - old.registers.keys()
    watched |= {name for name in added if original_id(name, old.registers) in watched}
    found = []
    for position, (task, originals) in enumerate(zip(new.graph.tasks, runs, strict=True)) if watched else ():
        for original in originals:
            if task.id in old.tasks or task.clone_of is not None:
                names = (*task.reads, *task.updates, *new.fills(task))
            else:
                names = tuple(_as_fused(old, task, name) for name in old.tasks[original].reads if name in watched)
            found += [_Access(position, original, name) for name in names if name in watched]
    return found


def _as_fused(old: _GraphVersion, fusion: Task, name: str) -> str:
    """The operand of the fusion through which a member gets `name`, or else the root that the fusion computes."""
    while name not in fusion.reads and name in old.views:
        name = old.registers[name].view_of or ""
    return name


def _is_operand(new: _GraphVersion, access: _Access) -> bool:
    task = new.graph.tasks[access.position]
    return access.register in task.reads or access.register in task.updates or access.register in new.fills(task)


def _version_problems(old: _GraphVersion, new: _GraphVersion, accesses: Sequence[_Access]) -> Iterator[Fault]:
    """A version is the number of changes so far. Each change checks the count too, which holds them in order."""
    before = {root: ints([old.position[name] for name in tasks]) for root, tasks in old.changes.items()}
    after = {root: ints([new.position[name] for name in tasks]) for root, tasks in new.changes.items()}
    for access in accesses:
        root = old.root(original_id(access.register, old.registers))
        wanted = int(before[root].searchsorted(old.position[access.original]))
        changes = after.get(new.root(access.register)) if _is_operand(new, access) else None
        if (found := 0 if changes is None else int(changes.searchsorted(access.position))) != wanted:
            task = new.graph.tasks[access.position].id
            problem = (
                f"task {quoted(task)} uses {quoted(root)} after {found} of its updates, "
                f"but did so after {wanted} before the pass"
            )
            yield _fault(problem, [task], [root])
    for root in sorted(old.changes.keys() | new.changes.keys()):
        if list(old.changes.get(root, ())) != list(new.changes.get(root, ())):
            yield _fault(f"{quoted(root)} is not changed by the same tasks in the same order", registers=[root])
    for name in new.graph.outputs:
        if old.root(name) in old.changes and new.root(name) != old.root(name):
            yield _fault(f"the output {quoted(name)} lies in a copy that lacks later changes", registers=[name])


def _lost_waits(old: _GraphVersion, new: _GraphVersion, runs: Sequence[Sequence[str]]) -> Iterator[Fault]:
    """Every run must still follow a run of each task that its original named in `after`."""
    indirect = []
    for position, (task, originals) in enumerate(zip(new.graph.tasks, runs, strict=True)):
        if wanted := [name for original in originals for name in old.tasks[original].after if name not in task.after]:
            awaited = {name for other in task.after for name in runs[new.position[other]]}.union(originals)
            indirect += [(name, position) for name in wanted if name not in awaited]
    if not indirect:
        return
    first_run = {name: position for position in reversed(range(len(runs))) for name in runs[position]}
    kept = leads_to(new.edges, ints([first_run[name] for name, _ in indirect]), ints([at for _, at in indirect]))
    for name, position in (indirect[index] for index in np.flatnonzero(~kept)):
        task_id = new.graph.tasks[position].id
        yield _fault(f"task {quoted(task_id)} no longer waits for {quoted(name)}", [name, task_id])


def _races(old: _GraphVersion, new: _GraphVersion, accesses: Sequence[_Access]) -> Iterator[Fault]:
    """A fill and another use of its bytes, which the old edges put in order and the new ones do not."""
    filled = {new.root(name) for task in new.graph.tasks for name in new.fills(task)} if accesses else set()
    uses = [use for use in accesses if filled and _is_operand(new, use) and new.root(use.register) in filled]
    if not len(pairs := _conflicts(new, uses)):
        return
    first, second, lag = pairs.T
    now, then = ints([use.position for use in uses]), ints([old.position[use.original] for use in uses])
    was_ordered = leads_to(old.edges, then[first], then[second] + lag * len(old.tasks))
    is_ordered = leads_to(new.edges, now[first], now[second] + lag * len(new.tasks))
    for one, other, iterations in pairs[was_ordered & ~is_ordered].tolist():
        tasks = [new.graph.tasks[uses[index].position].id for index in (one, other)]
        root, when = new.root(uses[one].register), " of the iteration before" if iterations else ""
        problem = f"nothing makes task {quoted(tasks[1])} wait for {quoted(tasks[0])}{when}"
        yield _fault(f"{problem}, though one of them fills bytes of {quoted(root)} that the other uses", tasks, [root])


def _conflicts(new: _GraphVersion, uses: Sequence[_Access]) -> Ints:
    """Rows of two indices in `uses` and a lag: the first must be done when the second starts, `lag` iterations on."""
    graph, by_root = new.graph, defaultdict(list)
    for index, use in enumerate(uses):
        task = graph.tasks[use.position]
        # Tasks in one lane run in turn, whatever the edges.
        lane = task.chain_id if graph.execution == "sequential" else use.position
        row = index, use.position, lane, *new.span(use.register), use.register in task.writes
        by_root[new.root(use.register)].append(row)
    found = [np.zeros((0, 3), dtype=np.int64)]
    for root, rows in by_root.items():
        indices, position, lanes, begin, end, is_fill = ints(rows).T
        for fill in np.flatnonzero(is_fill):
            meets = (np.maximum(begin, begin[fill]) < np.minimum(end, end[fill])) & (lanes != lanes[fill])
            others = indices[meets & ((position < position[fill]) | (is_fill == 0))]
            earlier, later = np.minimum(others, indices[fill]), np.maximum(others, indices[fill])
            found.append(np.column_stack([earlier, later, np.zeros_like(others)]))
            if graph.execution == "pipelined" and root not in new.writers:  # a writer would wait for all users
                found.append(np.column_stack([later, earlier, np.ones_like(others)]))
    return np.concatenate(found)
