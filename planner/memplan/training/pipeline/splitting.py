"""A backward pass in two: B, which the stage before waits for, and W, which makes only weight gradients."""

from collections.abc import Iterator

from memplan.model.graph import Task
from memplan.passes.names import unused_name
from memplan.training.pipeline.program import RECEIVE, SEND, TrainingProgram
from memplan.training.pipeline.schedules import BACKWARD, WEIGHTS
from memplan.util.bulk import amend

_NO_GRADIENTS = (
    "memplan found no task that computes weight gradients. It assumes that half of each backward task does, "
    "and that this half needs all of the task's inputs."
)


def split_backward(program: TrainingProgram) -> TrainingProgram:
    """A task that makes both kinds of gradient becomes two, each with all its operands and half its cost."""
    late = _deferrable(program)
    known = any(_updates_state(program, task) for task in _backward(program))
    tasks = []
    for task in program.graph.tasks:
        phase = program.phases[task.id]
        if phase != BACKWARD or task.op in (SEND, RECEIVE):
            tasks.append((task, phase))
        elif task.id in late:
            tasks.append((task, WEIGHTS))
        else:
            tasks += _split_task(program, task, late, always=not known and task.role == "backward")
    notes = program.graph.notes if known else (*program.graph.notes, _NO_GRADIENTS)
    return program.with_tasks(tasks).with_graph(notes=notes)


def _backward(program: TrainingProgram) -> list[Task]:
    return [task for task in program.graph.tasks if program.phases[task.id] == BACKWARD]


def _updates_state(program: TrainingProgram, task: Task) -> bool:
    return any(program.registers[name].persistable for name in task.updates)


def _deferrable(program: TrainingProgram) -> set[str]:
    """Tasks that only add to a sum, and those whose results reach sums alone, through tasks with no other operand."""
    late: set[str] = set()
    awaited = {n for task in _backward(program) for n in task.after if program.tasks[n].stage != task.stage}
    for task in reversed(_backward(program)):
        results = [name for name in task.writes if _is_needed(program, name)]
        useful = (results or _updates_state(program, task)) and task.id not in awaited
        if useful and _may_wait(program, task, late) and all(_ends_in_sums(program, name, late) for name in results):
            late.add(task.id)
    for task in _backward(program):  # what is left of their consumers has no effect, as a view has none
        if any(source.id in late for source in program.sources[task.id]):
            late.add(task.id)
    return late


def _has_effect(task: Task) -> bool:
    return bool(task.writes or task.updates or task.effects)


def _is_needed(program: TrainingProgram, name: str) -> bool:
    return any(map(_has_effect, program.users[name][1:]))


def _ends_in_sums(program: TrainingProgram, name: str, late: set[str]) -> bool:
    users = [user for user in program.users[name][1:] if _has_effect(user)]
    return bool(users) and all(user.id in late and _varying_operands(program, user) == {name} for user in users)


def _varying_operands(program: TrainingProgram, task: Task) -> set[str]:
    """Its operands, less state and constants."""
    writers = ((name, program.writers.get(name)) for name in task.reads + task.updates)
    return {name for name, writer in writers if writer and (writer.reads or writer.effects or writer.role == "feed")}


def _may_wait(program: TrainingProgram, task: Task, late: set[str]) -> bool:
    """Whether it would find the same operands later, and leave the same to others."""
    if task.op in (SEND, RECEIVE):
        return False
    later = (other for other in program.conflicts(task) if other.order_in_graph > task.order_in_graph)
    return all(other.id in late for other in later if program.phases[other.id] == BACKWARD)


def _split_task(program: TrainingProgram, task: Task, late: set[str], always: bool) -> Iterator[tuple[Task, str]]:
    gradients = tuple(name for name in task.writes if _ends_in_sums(program, name, late))
    sums = tuple(name for name in task.updates if program.registers[name].persistable)
    if not (gradients or sums or always) or not _may_wait(program, amend(task, updates=sums), late):
        yield task, BACKWARD
        return
    half = amend(task, cost=(task.cost or 0) / 2)
    others = tuple(name for name in task.updates if name not in sums)
    yield amend(half, writes=tuple(n for n in task.writes if n not in gradients), updates=others), BACKWARD
    yield amend(half, id=unused_name(f"{task.id} W", program.phases), writes=gradients, updates=sums), WEIGHTS
