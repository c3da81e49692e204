"""Which tasks run for each micro-batch and which once a step, and what passes between the two."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from memplan.model.graph import Graph, Task
from memplan.passes.names import unused_name
from memplan.training.pipeline.program import (
    RECEIVE,
    REPEATED,
    SEND,
    SETUP,
    STEP,
    TrainingProgram,
    rename_operands,
    stage_of,
    without_views,
)
from memplan.training.pipeline.schedules import BACKWARD, FORWARD
from memplan.util.bulk import amend
from memplan.util.errors import InputError, quoted

ACCUMULATE = "accumulate"


def assign_phases(graph: Graph) -> TrainingProgram:
    """`graph` is one micro-batch's program, with a role and a stage on every task."""
    program = TrainingProgram(without_views(graph), {})
    if not _states_microbatches(program.graph.tasks):
        program = _run_once(program)
    repeated = _repeated(program)
    before = _reached(reversed(program.graph.tasks), program.consumers, repeated)
    phases = {task.id: SETUP if task.id in before else STEP for task in program.graph.tasks}
    phases |= _directions(program, repeated)
    _check_setup(program, phases)
    _check_stages(program, phases)
    return _with_accumulators(_with_feeds(TrainingProgram(program.graph, phases)))


def _states_microbatches(tasks: Sequence[Task]) -> bool:
    """`runs` stands for micro-batches, as in OneFlow, if each stage's forward pass and most of the backward has it."""
    backward = [task for task in tasks if task.role == "backward"]
    surplus = sum((task.cost or 0.0) * (1 if task.runs > 1 else -1) for task in backward)
    stages = {task.stage for task in tasks if task.runs > 1 and task.role == "forward"}
    return any(task.runs > 1 for task in backward) and surplus >= 0 and stages == {task.stage for task in tasks}


def _run_once(program: TrainingProgram) -> TrainingProgram:
    """Where `runs` is just more work."""
    tasks = (amend(t, runs=1, cost=(t.cost or 0.0) * t.runs) if t.runs > 1 else t for t in program.graph.tasks)
    return program.with_graph(tasks=tuple(tasks))


def _reached(tasks: Iterable[Task], neighbours: Mapping[str, Sequence[Task]], seeds: set[str]) -> set[str]:
    """The seeds, and each task that has a neighbour among those reached before it."""
    found = set(seeds)
    for task in tasks:
        if any(other.id in found for other in neighbours[task.id]):
            found.add(task.id)
    return found


def _repeated(program: TrainingProgram) -> set[str]:
    tasks = program.graph.tasks
    if stated := {task.id for task in tasks if task.runs > 1}:
        return stated
    merges = _gradient_merges(program)
    passes = {task.id for task in tasks if task.role in ("forward", "backward")} - merges
    optimizer = {task.id for task in tasks if task.role == "optimizer"} | merges
    needed = _reached(reversed(tasks), program.consumers, passes)
    reports = {task.id for task in tasks if task.op == SEND and task.id not in needed}  # such as a loss, to any stage
    reports = {name for name in reports if program.consumers[name]}  # one that names no receiver is part of its pass
    stepping = _reached(reversed(tasks), program.consumers, optimizer)
    stepping |= _reached(tasks, program.sources, optimizer | reports)
    repeated = set(passes)
    for task in tasks:
        if task.id in optimizer or (task.id in stepping and task.id not in needed):
            continue
        fed = any(
            program.writers[name].id in repeated if name in program.writers else not program.registers[name].persistable
            for name in task.reads
        )
        passes_on = task.op in (SEND, RECEIVE) and task.reads
        if fed or task.role == "feed" or (task.id in needed and not passes_on):
            repeated.add(task.id)
    return repeated


def _gradient_merges(program: TrainingProgram) -> set[str]:
    """The tasks that join a tied weight's gradients from several stages, and those after them. Once a step will do."""
    tasks, sources = program.graph.tasks, program.sources
    backward = _reached(tasks, sources, {task.id for task in tasks if task.role == "backward"})
    of_gradients = {
        task.id
        for task in tasks
        if sum(source.id in backward for source in sources[task.id]) == len(task.reads + task.updates) > 0
    }
    in_passes = {task.id for task in tasks if task.role in ("forward", "backward")}
    needed = _reached(reversed(tasks), program.consumers, in_passes - of_gradients)
    joins = {
        task.id
        for task in tasks
        if task.id in in_passes
        and task.id not in needed
        and len({source.op == RECEIVE for source in sources[task.id]}) == 2
    }
    return _reached(tasks, sources, joins)


def _directions(program: TrainingProgram, repeated: set[str]) -> dict[str, str]:
    """What follows from a backward task is backward. A receive waits until its value is wanted."""
    tasks = [task for task in program.graph.tasks if task.id in repeated]
    backward = _reached(tasks, program.sources, {task.id for task in tasks if task.role == "backward"})
    for task in tasks:
        wanted = program.consumers[task.id]
        if task.op == RECEIVE and wanted and all(user.id in backward for user in wanted):
            backward.add(task.id)
    return {task.id: BACKWARD if task.id in backward else FORWARD for task in tasks}


def _check_setup(program: TrainingProgram, phases: Mapping[str, str]) -> None:
    for task in program.graph.tasks:
        for source in program.sources[task.id] if phases[task.id] == SETUP else ():
            if phases[source.id] in REPEATED:
                raise InputError(
                    f"task {quoted(task.id)} runs once a step and reads a result of {quoted(source.id)}, yet the "
                    "forward or backward pass waits for it, so those cannot run for each micro-batch; check its 'role'"
                )


def _check_stages(program: TrainingProgram, phases: Mapping[str, str]) -> None:
    tasks = program.graph.tasks
    working = {stage_of(t) for t in tasks if phases[t.id] in REPEATED and t.role in ("forward", "backward")}
    if idle := set(map(stage_of, tasks)) - working:
        raise InputError(f"stage {min(idle)} is empty: no forward or backward task runs in it for each micro-batch")


def _with_feeds(program: TrainingProgram) -> TrainingProgram:
    """An input is written just before it is needed, so that later micro-batches take no room yet."""
    tasks: list[tuple[Task, str]] = []
    for name, users in program.users.items():
        if name not in program.writers and not program.registers[name].persistable:
            phase = FORWARD if any(program.phases[user.id] in REPEATED for user in users) else SETUP
            first = min(users, key=stage_of)
            tasks.append((_added_task(program, "feed", name, first, "feed", writes=(name,)), phase))
    tasks += [(task, program.phases[task.id]) for task in program.graph.tasks]
    return program.with_tasks([*tasks, *_tasks_for_unused_state(program)])


def _tasks_for_unused_state(program: TrainingProgram) -> Iterator[tuple[Task, str]]:
    """State that no task uses takes room all the same."""
    owners = {program.registers[name].memory: users[0] for name, users in program.users.items() if users}
    for name, users in program.users.items():
        if not users:
            beside = owners.get(program.registers[name].memory, program.graph.tasks[0])
            yield _added_task(program, "hold", name, beside, "optimizer", reads=(name,)), STEP


def _added_task(
    program: TrainingProgram, op: str, name: str, beside: Task, role: str | None, **operands: tuple[str, ...]
) -> Task:
    task = Task(id=unused_name(f"{op} {name}", program.phases), op=op, order_in_graph=0, cost=0.0, role=role)
    return amend(task, stage=beside.stage, **operands)


def _with_accumulators(program: TrainingProgram) -> TrainingProgram:
    """Each micro-batch adds to one sum for what the step needs of it. The caller takes other outputs at once."""
    summed = dict(_summed_registers(program))
    acc_results = (name for name in summed if program.writers[name].op == "acc")
    already = dict.fromkeys([*acc_results, *_started_in_setup(program)])  # the file's own sums
    sums = {name: unused_name(f"{name} sum", program.registers) for name in summed} | {name: name for name in already}
    tasks: list[tuple[Task, str]] = []
    for task in program.graph.tasks:
        phase = program.phases[task.id]
        if phase == STEP:
            task = amend(task, reads=rename_operands(task.reads, sums), updates=rename_operands(task.updates, sums))
        elif own := tuple(name for name in task.writes if name in already):
            task = amend(task, writes=tuple(n for n in task.writes if n not in own), updates=task.updates + own)
        tasks.append((task, phase))
        for name in dict.fromkeys(task.writes + task.updates):
            if summed.get(name) == task.id and name not in already:
                adding = _added_task(program, ACCUMULATE, name, task, task.role, reads=(name,), updates=(sums[name],))
                tasks.append((adding, phase))
    accumulators = (amend(program.registers[name], id=sums[name], persistable=True) for name in sums)
    return program.with_tasks(tasks, accumulators)


def _started_in_setup(program: TrainingProgram) -> Iterator[str]:
    """Registers that are written once a step, as with zeros, and that every micro-batch then changes."""
    for name, writer in program.writers.items():
        changers = (user for user in program.users[name] if name in user.updates)
        if program.phases[writer.id] == SETUP and any(program.phases[user.id] in REPEATED for user in changers):
            yield name


def _summed_registers(program: TrainingProgram) -> Iterator[tuple[str, str]]:
    """Registers, each with the task after which a micro-batch's value of it is final."""
    outputs = set(program.graph.outputs)
    for name, writer in program.writers.items():
        phase, users = program.phases[writer.id], program.users[name]
        is_gradient = name in outputs and phase == BACKWARD
        if phase in REPEATED and (is_gradient or any(program.phases[user.id] == STEP for user in users)):
            changers = [user for user in users if name in user.updates and program.phases[user.id] != STEP]
            yield name, [writer, *changers][-1].id
