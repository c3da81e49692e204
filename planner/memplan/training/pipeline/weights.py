"""What a user should know of a program's weights: which have no gradient, and which is too large for any cut."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from memplan.model.graph import Register
from memplan.training.pipeline.program import STEP, TrainingProgram, stage_of
from memplan.training.pipeline.schedules import BACKWARD, FORWARD
from memplan.util.errors import listed


class HeavyWeight(NamedTuple):
    name: str
    layer: str | None
    bytes: int  # with its gradient and its optimizer state


def with_gradient_note(program: TrainingProgram) -> TrainingProgram:
    names = dict.fromkeys(weight.name or weight.id for weight in _weights_without_gradient(program))
    if not names:
        return program
    note = (
        f"Warning: no gradient was found for the weight{'s' * (len(names) > 1)} {listed(names, 3)}, so none is "
        "counted. That is right only for a frozen weight. In a graph file, list each gradient under 'outputs', or "
        "have a task with the role 'optimizer' read it."
    )
    return program.with_graph(notes=(*program.graph.notes, note))


def _weights_without_gradient(program: TrainingProgram) -> Iterator[Register]:
    """Where an optimizer updates some of a stage's weights, the others are frozen on purpose."""
    weights: dict[int, list[Register]] = defaultdict(list)
    gradients: dict[int, list[int]] = defaultdict(list)  # their bytes, by stage
    trained = set()
    for register in program.graph.registers:
        if register.persistable and register.bytes:
            users = program.users[register.id]
            changed = {program.phases[user.id] for user in users if register.id in user.updates}
            if not _is_weight(program, register.id):
                gradients[stage_of(users[0])] += [register.bytes] * (BACKWARD in changed)
            elif not changed:
                weights[stage_of(users[0])].append(register)
            elif STEP in changed:
                trained.add(stage_of(users[0]))
    for stage in sorted(weights.keys() - trained):
        yield from _unmatched(weights[stage], Counter(gradients[stage]))


def _unmatched(weights: list[Register], gradients: Counter[int]) -> list[Register]:
    """A gradient may have a narrower type than its weight, and one buffer may hold several gradients."""
    left = []
    for weight in weights:
        if gradients[weight.bytes]:
            gradients[weight.bytes] -= 1
        else:
            left.append(weight)
    is_covered = gradients.total() >= len(left) or sum(gradients.elements()) >= sum(weight.bytes for weight in left)
    return [] if is_covered else left


def _is_weight(program: TrainingProgram, name: str) -> bool:
    is_state = program.registers[name].persistable
    return is_state and any(program.phases[user.id] == FORWARD for user in program.users[name])


def heaviest_weight(program: TrainingProgram) -> HeavyWeight | None:
    """No cut parts a weight from its gradient and its optimizer state."""
    weights = {name for name in program.registers if _is_weight(program, name)}
    sizes = {name: _bytes_to_train(program, name, weights) for name in program.registers if name in weights}
    if not sizes:
        return None
    name = max(sizes, key=sizes.__getitem__)
    return HeavyWeight(program.registers[name].name or name, program.users[name][0].layer, sizes[name])


def _bytes_to_train(program: TrainingProgram, name: str, weights: set[str]) -> int:
    """The state of the weight's size that its update leads back to. An update of several weights tells nothing."""
    weight, found, waiting = program.registers[name], {name}, [name]
    while waiting:
        current = waiting.pop()
        for task in program.users[current]:
            if program.phases[task.id] == STEP and current in task.writes + task.updates:
                operands = map(program.registers.__getitem__, task.reads + task.updates)
                alike = {r.id for r in operands if (r.bytes, r.memory) == (weight.bytes, weight.memory)} - found
                if not weights.isdisjoint(alike):
                    return weight.bytes
                found |= alike
                waiting += alike
    return weight.bytes * sum(program.registers[other].persistable for other in found)
