"""What each value of a method is for. The file does not say: it follows from the instructions and the places."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from memplan.formats.executorch.kernels import COPY_INDEX, COPY_INTO, VIEW, kernel_table
from memplan.formats.executorch.program import DELEGATE, JUMP, KERNEL, MOVE, Instruction, Method, Place


def is_opaque(instruction: Instruction) -> bool:
    """Whether it may write any of its arguments."""
    if instruction.kind == DELEGATE:
        return instruction.written is None
    return instruction.kind == KERNEL and instruction.op not in kernel_table()


class Roles:
    def __init__(self, method: Method) -> None:
        self.method = method
        self.results = [self._results_of(instruction) for instruction in method.instructions]
        # An instruction points these at another tensor's bytes, so their own places are never used.
        self.pointers = {index for one in method.instructions if (index := self.pointer_of(one)) is not None}
        jumps = [(at, one.destination) for at, one in enumerate(method.instructions) if one.kind == JUMP]
        self.destinations = {destination for _, destination in jumps}
        self.loops = {at: destination for at, destination in jumps if destination <= at}  # the start, by the last
        condition_of = {destination: at for at, destination in jumps if destination > at}
        # By where two branches meet again: the jump that chooses between them.
        self.branches = {end: condition_of[at + 1] for at, end in jumps if condition_of.get(at + 1, at) < at < end}

    def _results_of(self, instruction: Instruction) -> list[int]:
        """The tensors that it writes whole. A kernel returns its `out` arguments."""
        if instruction.kind == DELEGATE:
            return [*self.method.tensors(instruction.written or ()), *instruction.scratch]
        if instruction.kind != KERNEL or self.stores_in_first(instruction) or instruction.op == VIEW:
            return []
        return list(self.method.tensors(instruction.arguments[-1:]))

    @staticmethod
    def stores_in_first(instruction: Instruction) -> bool:
        """By PyTorch's convention, the name of such a kernel ends in an underscore."""
        name = instruction.op.partition(".")[0]
        is_in_place = name.endswith("_") and not name.endswith("__") and "out" not in instruction.op[len(name) :]
        return instruction.kind == KERNEL and (is_in_place or instruction.op == COPY_INDEX)

    def pointer_of(self, instruction: Instruction) -> int | None:
        """The value that it makes another name for its first argument."""
        is_view = instruction.kind == KERNEL and instruction.op == VIEW
        if instruction.kind != MOVE and not is_view and not self.stores_in_first(instruction):
            return None
        *others, last = instruction.arguments
        return last if others and last not in others and self.method.tensors([last]).keys() == {last} else None

    @cached_property
    def varying(self) -> set[int]:
        """The values that may differ from what the file states."""
        written = (index for one in self.method.instructions for index in self.numbers_written(one))
        return {*self.method.flattened(self.method.inputs), *written}

    def numbers_written(self, instruction: Instruction) -> list[int]:
        if instruction.kind == JUMP:
            return []
        arguments = instruction.arguments if instruction.kind == DELEGATE else instruction.arguments[-1:]
        tensors = self.method.tensors(arguments)
        return [index for index in self.method.flattened(arguments) if index not in tensors]

    @cached_property
    def declared_state(self) -> list[int]:
        """Planned tensors with a name or a first value, and the module's buffers, which precede its inputs."""
        method, first_input = self.method, min(self.method.inputs, default=0)
        others = {*method.tensors(method.inputs), *self.pointers}
        written = {index for results in self.results for index in results}
        return [
            index
            for index, tensor in method.tensors().items()
            if tensor.place and tensor.bytes and index not in others
            if tensor.name or tensor.data is not None or (index < first_input and index not in written)
        ]

    @cached_property
    def made_before_loops(self) -> dict[int, list[int]]:
        """By instruction: what `map` and `scan` fill step by step, and so needs its bytes from before their loop."""
        instructions = self.method.instructions
        made: dict[int, list[int]] = defaultdict(list)
        for last, start in self.loops.items():
            first = start
            while first and instructions[first - 1].op == COPY_INTO:  # these give the carried values their start
                first -= 1
            inner = [range(begin, end) for end, begin in self.loops.items() if start <= begin and end < last]
            body = (at for at in range(start, last) if not any(at in loop for loop in inner))
            filling = [*range(first, start), *(at for at in body if instructions[at].op == COPY_INDEX)]
            made[first] += self.method.tensors([instructions[at].arguments[0] for at in filling])
        return made

    def is_reused(self, place: Place) -> bool:
        """Whether the file gives these bytes to another tensor too, which shows that they hold no state."""
        return place in self._written_places or any(other != place and other.overlaps(place) for other in self._used)

    def _places(self, indices: Sequence[int]) -> set[Place]:
        tensors = self.method.tensors(indices).items()
        return {tensor.place for index, tensor in tensors if tensor.place and index not in self.pointers}

    @cached_property
    def _used(self) -> set[Place]:
        return self._written_places.union(*(self._places(one.arguments) for one in self.method.instructions))

    @cached_property
    def _written_places(self) -> set[Place]:
        """A result on its own operand shows nothing, since state may be updated that way."""
        places = self._places(self.method.inputs)
        for instruction, results in zip(self.method.instructions, self.results, strict=True):
            operands = [index for index in self.method.flattened(instruction.arguments) if index not in results]
            places |= self._places(results) - self._places(operands)
        return places
