"""One method's instructions as tasks, and its tensors as registers.

A view has no instruction, so it is known by its place: it belongs to the tensor that was last written there. A tensor
that nothing has written is state. Branches and loops are laid out once, in the order of the instructions.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from memplan.formats.builder import GraphBuilder
from memplan.formats.executorch import kernels
from memplan.formats.executorch.kernels import Argument, Operand, Unknown
from memplan.formats.executorch.program import DELEGATE, KERNEL, MOVE, Instruction, Place, Tensor, ValueList
from memplan.formats.executorch.roles import Roles, is_opaque
from memplan.formats.operators import UNKNOWN
from memplan.model.graph import SCRATCH, Register
from memplan.util.errors import InputError, located

INSTRUCTION = "instruction"  # in a task's attrs: its index in the file. A task that only marks a place has none
_BEFORE_THE_RUN = -1


class MethodLowering:
    def __init__(
        self, builder: GraphBuilder, roles: Roles, chain: int, prefix: str, memories: Mapping[int, str], alignment: int
    ) -> None:
        """`prefix` starts every id, and `memories` are the names of the method's buffers."""
        self.builder, self.roles, self.method = builder, roles, roles.method
        self.chain, self.prefix, self.memories, self.alignment = chain, prefix, memories, alignment
        self.tensors = self.method.tensors()
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.places: dict[str, Place] = {}  # in the file, of each planned register that is no view
        self.homes: dict[int, str] = {}  # by value: the register whose offset it is to have
        self.fixed: set[str] = set()  # the arguments of delegates that we know nothing of
        self._sources: dict[int, tuple[str, ...]] = {}  # by value: the registers that it may stand for
        self._owners: dict[tuple[Place, str], list[int]] = defaultdict(list)  # values, in the order of their writing
        self._moved: set[str] = set()  # the results of branches
        self._constants: dict[int | str, str] = {}
        self._born: dict[str, int] = {}  # by instruction
        self._at = _BEFORE_THE_RUN
        self._first_task: list[int] = []  # of each instruction
        self._setter: dict[int, str] = {}  # the task that last set a number or a pointer
        self._users: dict[int, list[str]] = defaultdict(list)  # of a number or a pointer, since then
        self._barrier: list[str] = []  # the last one, if there has been any
        self._since_barrier: list[str] = []

    def lower(self) -> None:
        for index in self.roles.declared_state:
            self._resolve(index)
        for number, index in enumerate(self.method.tensors(self.method.inputs)):
            self.inputs.append(self._declare(index, name=f"{self.prefix}input {number}"))
        for at, instruction in enumerate(self.method.instructions):
            self._at = at
            with located(f"instruction {at}"):
                self._arrive()
                self._lower_instruction(instruction)
        self._at = len(self.method.instructions)
        self._arrive()
        self.outputs = self._registers_of(self.method.tensors(self.method.outputs))
        self.fixed -= self._moved  # the file may give the results of two branches one offset, and we do not

    def root(self, name: str) -> str:
        return self.builder.registers[name].view_of or name

    def _arrive(self) -> None:
        """What comes before an instruction."""
        made = [index for index in self.roles.made_before_loops.get(self._at, ()) if index not in self._sources]
        if made:
            self._add_barrier("loop results", writes=[self._declare(index) for index in dict.fromkeys(made)])
        self._first_task.append(len(self.builder.tasks))
        if self._at in self.roles.destinations:
            self._add_barrier("label")

    def _lower_instruction(self, instruction: Instruction) -> None:
        results, pointer = self.roles.results[self._at], self.roles.pointer_of(instruction)
        skipped = {index for index in (*results, pointer) if index not in self._sources}
        skipped |= {pointer} if instruction.kind == MOVE else set()
        operands = [index for index in self.method.tensors(instruction.arguments) if index not in skipped]
        if instruction.kind in (KERNEL, DELEGATE):
            self._call(instruction, operands, results)
        else:
            reads = self._registers_of(operands) + self._needed_again()
            self._add_barrier(instruction.op, reads=reads, attrs={INSTRUCTION: self._at})
        if pointer is not None:
            self._point(pointer, instruction)

    def _call(self, instruction: Instruction, operands: list[int], results: list[int]) -> None:
        opaque = is_opaque(instruction)
        writes = [self._declare(i) for i in operands if opaque and self._is_written_by_opaque_call(i)]
        reads = [name for name in self._registers_of(operands) if name not in writes]
        changed = operands if opaque else [index for index in results if index in self._sources]
        if self.roles.stores_in_first(instruction):
            changed = [*changed, *self.method.tensors(instruction.arguments[:1])]
        updates = [name for name in self._registers_of(changed) if name not in writes and not self._is_constant(name)]
        is_known = instruction.kind == KERNEL and not opaque
        arguments = self._arguments(instruction, results) if is_known else []
        new = [index for index in results if index not in self._sources]
        for index in new:
            if base := self._stored_into(index, reads if opaque else self._state_to_overwrite(arguments, results)):
                self._declare(index, view_of=base)
            name = self._sources[index][0] if base else self._declare(index, **self._keys_of_result(index))
            # A register that we do not place has no writer, so the task is said to update it.
            (updates if base or self.builder.registers[name].external else writes).append(name)
        kernel = kernels.kernel_table()[instruction.op] if is_known else UNKNOWN
        self._add_task(
            instruction,
            reads=reads,
            writes=writes,
            updates=tuple(dict.fromkeys(updates)),
            kind=kernel.kind,
            effects=opaque or (is_known and kernel.effects),
        )
        if is_known and len(writes) == len(results):
            kernels.claim_aliases(self.builder, instruction.op, arguments, [self._operand(i) for i in results])
        if opaque and instruction.kind == DELEGATE:
            self.fixed.update(name for name in map(self.root, reads + writes) if name in self.places)
        if opaque and new == list(instruction.arguments[-1:]) and new[0] not in instruction.arguments[:-1]:
            self._sources[new[0]] += tuple(reads)  # with no `out` argument, it may return any of its operands

    def _keys_of_result(self, index: int) -> dict[str, Any]:
        """It is named by its value, which keeps its number when the instructions are reordered."""
        instruction = self.method.instructions[self._at]
        label = f"{self.prefix}{instruction.op.rpartition('::')[2].partition('.')[0]} v{index}"
        return (
            {"name": f"{label} scratch", "attrs": {SCRATCH: True}} if index in instruction.scratch else {"name": label}
        )

    def _is_written_by_opaque_call(self, index: int) -> bool:
        """If it might as well be a view or state, it is taken for that, and the call is said to update it."""
        tensor = self.tensors[index]
        if index in self._sources or not (tensor.place and tensor.bytes):
            return False
        if (base := self._base_of(index)) is None:
            return self.roles.is_reused(tensor.place)
        born = self._born[base]
        later = (self.places[name] for name, at in self._born.items() if at > born and name in self.places)
        return not self.builder.registers[base].persistable and any(map(tensor.place.overlaps, later))

    def _state_to_overwrite(self, arguments: Sequence[Argument], results: Sequence[int]) -> list[str]:
        if not arguments:
            return []
        op = self.method.instructions[self._at].op
        allowed = kernels.overwritable(op, arguments, [self._operand(index) for index in results])
        return [name for name in allowed if self.builder.registers[self.root(name)].persistable]

    def _stored_into(self, index: int, operands: Iterable[str]) -> str | None:
        """The one of these that the file puts the result on, which is then taken to be on purpose."""
        place = self.tensors[index].place
        return next((root for root in map(self.root, operands) if place and self.places.get(root) == place), None)

    def _point(self, pointer: int, instruction: Instruction) -> None:
        sources = self._registers_of(self.method.tensors(instruction.arguments[:1]))
        if not sources or (pointer in self._sources and pointer not in self._setter):
            raise InputError(
                f"it redirects the tensor in value {pointer} to other memory, in a way that memplan cannot follow"
            )
        tensor, base = self.tensors[pointer], self.root(sources[0])
        if instruction.kind == MOVE:
            self._moved.update(map(self.root, sources))
        elif tensor.place and self.places.get(base) == tensor.place:
            self.homes[pointer] = base
        is_one_view = instruction.kind != MOVE and len(sources) == 1 and pointer not in self._sources
        if is_one_view and tensor.bytes <= self.builder.registers[base].bytes:
            sources = [self._add_register(pointer, view_of=base)]
        self._sources[pointer] = tuple(dict.fromkeys([*self._sources.get(pointer, ()), *sources]))
        self._setter[pointer] = self.builder.tasks[-1].id

    def _needed_again(self) -> list[str]:
        """At the end of a loop: what its body uses but did not make."""
        if (start := self.roles.loops.get(self._at)) is None:
            return []
        body = self.builder.tasks[self._first_task[start] :]
        made = {name for task in body for name in task.writes}
        return [root for task in body for root in map(self.root, task.reads + task.updates) if root not in made]

    def _registers_of(self, indices: Iterable[int]) -> list[str]:
        return list(dict.fromkeys(name for index in indices for name in self._resolve(index)))

    def _resolve(self, index: int) -> tuple[str, ...]:
        """Declares a tensor that is read although no instruction has written it."""
        if index not in self._sources:
            tensor = self.tensors[index]
            if not (tensor.place and tensor.bytes):
                self._declare_unplanned(index, tensor)
            elif base := self._base_of(index):
                self._declare(index, view_of=base)
            else:
                self._declare(index, persistable=True, name=tensor.name or f"{self.prefix}state v{index}")
        return self._sources[index]

    def _declare_unplanned(self, index: int, tensor: Tensor) -> None:
        base = self._constants.get(tensor.data) if tensor.data is not None else None
        if base and tensor.bytes <= self.builder.registers[base].bytes:
            self._declare(index, view_of=base)
            return
        name = self._declare(index, external=True, name=tensor.name)
        if tensor.data is not None:
            self._constants[tensor.data] = name

    def _is_constant(self, name: str) -> bool:
        return bool((attrs := self.builder.registers[self.root(name)].attrs) and attrs.get("constant"))

    def _base_of(self, index: int) -> str | None:
        """A view is listed after its base. So if a later value has been written there, the view has been clobbered."""
        tensor = self.tensors[index]
        owners = self._owners[tensor.place, tensor.dtype] if tensor.place else []
        owner = next((other for other in reversed(owners) if other < index), owners[-1] if owners else None)
        return None if owner is None else self._name(owner)

    def _name(self, index: int) -> str:
        return f"{self.prefix}v{index}"

    def _declare(self, index: int, **keys: Any) -> str:
        tensor = self.tensors[index]
        if "view_of" not in keys and tensor.place is None:
            keys |= {"external": True, "attrs": None if tensor.data is None else {"constant": True}}
        name = self._add_register(index, **keys)
        self._sources[index] = (name,)
        if "view_of" not in keys:
            self._born[name] = _BEFORE_THE_RUN if keys.get("persistable") else self._at
        if tensor.place and not keys.get("external"):
            self.homes[index] = name
            if "view_of" not in keys:
                self.places[name] = tensor.place
                self._owners[tensor.place, tensor.dtype].append(index)
        return name

    def _add_register(self, index: int, **keys: Any) -> str:
        tensor, name = self.tensors[index], self._name(index)
        if "view_of" in keys:
            keys["memory"] = self.builder.registers[keys["view_of"]].memory
        elif tensor.place and not keys.get("external"):
            keys |= {"memory": self.memories[tensor.place.memory_id], "alignment": self.alignment}
        self.builder.registers[name] = Register(
            id=name, bytes=tensor.bytes, shape=tensor.shape, dtype=tensor.dtype, **keys
        )
        return name

    def _arguments(self, instruction: Instruction, results: Sequence[int]) -> list[Argument]:
        """Those before the first result."""
        for position, index in enumerate(instruction.arguments):
            if not set(self.method.flattened([index])).isdisjoint(results):
                return [self._argument(index) for index in instruction.arguments[:position]]
        return []

    def _argument(self, index: int) -> Argument:
        value = self.method.values[index]
        if isinstance(value, Tensor):
            return self._operand(index)
        if index in self.roles.varying or isinstance(value, float):
            return Unknown()
        return list(map(self._argument, value.items)) if isinstance(value, ValueList) else value

    def _operand(self, index: int) -> Operand:
        tensor, name = self.tensors[index], self._name(index)
        sources = self._sources.get(index, ())
        register, storage = name if sources == (name,) else None, frozenset(map(self.root, sources))
        return Operand(register, storage, tensor.shape, tensor.dtype, tensor.dim_order, tensor.is_static)

    def _add_task(self, instruction: Instruction, **keys: Any) -> None:
        """Numbers and pointers are in no register, so their users are kept in order through `after`."""
        name = f"{self.prefix}{instruction.op}#{self._at}"
        used = [index for index in self.method.flattened(instruction.arguments) if self._is_shared_value(index)]
        written = self.roles.numbers_written(instruction)
        after = [*self._barrier, *(self._setter[index] for index in used if index in self._setter)]
        after += (user for index in written for user in self._users.pop(index, ()))
        attrs = {INSTRUCTION: self._at}
        self.builder.add_task(
            instruction.op, id=name, chain_id=self.chain, after=tuple(dict.fromkeys(after)), attrs=attrs, **keys
        )
        self._setter.update(dict.fromkeys(written, name))
        for index in used:
            self._users[index].append(name)
        self._since_barrier.append(name)

    def _is_shared_value(self, index: int) -> bool:
        return index in self.roles.pointers or (index in self.roles.varying and index not in self.tensors)

    def _add_barrier(self, op: str, **keys: Any) -> None:
        """No pass moves a task past it, so every jump keeps its position and its destination."""
        name, after = f"{self.prefix}{op}#{self._at}", (*self._barrier, *self._since_barrier)
        self.builder.add_task(op, id=name, chain_id=self.chain, after=after, effects=True, **keys)
        self._barrier, self._since_barrier = [name], []
