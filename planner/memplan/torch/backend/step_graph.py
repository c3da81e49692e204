"""A step as a memplan graph: each call's forward pass in turn, then the backward passes in reverse.

Registers are the storages on the step's main device that the capacity counts. Weights and the batch are left out.
*Boundaries* are the tasks at which torch enters or leaves one of our functions.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from memplan.formats.builder import GraphBuilder
from memplan.model.graph import Graph, Register
from memplan.model.source import Bindings
from memplan.passes.costs import operator_cost
from memplan.runtimes.pytorch import GENERATOR_STATE, allocation_unit
from memplan.runtimes.pytorch.temporaries import temporary_bytes
from memplan.torch.backend import kernels
from memplan.torch.backend.program import Operation, Program
from memplan.torch.backend.steps import Ending, Signature, Step, loss_tangents, sizes_of
from memplan.torch.backend.workspaces import Workspaces
from memplan.torch.operators import CPU_GENERATOR_BYTES, tensors_in

FORWARD_START, FORWARD_END, BACKWARD_START, BACKWARD_END = "<forward", "forward>", "<backward", "backward>"
# A loss that is computed outside is taken to be cross-entropy: its log-probabilities and their gradient are as large
# as the logits. The logits are gone by the time that their own gradient is made, unless the caller holds them.
_LOSS_TENSORS = 2
# Time that neither flops nor traffic show, in flops: of calling an operator, and on a CPU of each element of a random
# draw, and of each element of an operator that needs exponentials or several passes.
_CALL_FLOPS, _DRAW_FLOPS, _SLOW_FLOPS = 1_000_000, 600, 80
_SLOW_ON_A_CPU = ("softmax", "norm", "gelu", "silu", "tanh", "sigmoid", "erf", "exp", "log", "pool", "upsample")
_FREES_TANGENTS = hasattr(torch.autograd.Function, "boxed_grads_call")  # before 2.13, autograd holds them to the end


class StepGraph(NamedTuple):
    graph: Graph
    operations: dict[str, Operation]  # by task; a boundary has none
    in_place: dict[tuple[str, str], tuple[Node, kernels.InPlace]]  # by task and the register that it may overwrite


def call_of(name: str) -> int:
    """For the id of a task or a register."""
    return int(name.partition(":")[0])


def id_in(call: int, name: str) -> str:
    return f"{call}:{name}"


def main_device(step: Step) -> torch.device:
    totals: Counter[torch.device] = Counter()
    for call in step.calls:
        sizes = sizes_of(call.program, call.symbols)
        for tensor in (t for one in call.program.operations for t in tensors_in(one.value)):
            totals[tensor.device] += sizes.storage_bytes(tensor, tensor.device)
    return max(totals, key=totals.__getitem__, default=torch.device("cpu"))


def graph_of_step(step: Step, *, with_loss: bool = True) -> StepGraph:
    builder, device = GraphBuilder({}, Bindings()), main_device(step)
    lowered = [_CallLowering(builder, index, call, device) for index, call in enumerate(step.calls)]
    *earlier, last = lowered
    for one in earlier:
        one.forward()
        one.leave_forward()
    last.forward()
    last.turn(step.ending, with_loss)
    accumulated = {pair for call in step.calls for pair in call.shared}
    outputs = last.held_outputs(step.ending) + last.backward(step.ending.tangents, accumulated)
    for one in reversed(earlier):
        one.enter_backward()
        outputs += one.backward(range(len(one.program.tangents)), accumulated)
    graph = builder.finish((), outputs, alignment=allocation_unit(device.type))
    operations = {name: operation for one in lowered for name, operation in one.operations.items()}
    return StepGraph(graph, operations, {key: form for one in lowered for key, form in one.in_place.items()})


def zeros_for(tangent: Node) -> Operation:
    like = tangent.meta["val"]
    return Operation(
        name=f"{tangent.name}.zeros",
        op="zeros",
        target=kernels.tangent_or_zeros,
        args=(tangent, list(like.shape), list(like.stride())),
        kwargs={"dtype": like.dtype, "device": like.device},
        value=like,
        results={tangent: None},
        is_backward=True,
    )


def _cost(operation: Operation, operands: Sequence[Register], results: Sequence[Register]) -> float:
    cost = operator_cost(operation.op, operands, results) + _CALL_FLOPS
    if results and results[0].memory == "cpu":
        is_slow = any(word in operation.op for word in _SLOW_ON_A_CPU)
        cost += math.prod(results[0].shape or ()) * (_DRAW_FLOPS if operation.generator else _SLOW_FLOPS * is_slow)
    return cost


class _CallLowering:
    def __init__(self, builder: GraphBuilder, index: int, call: Signature, device: torch.device) -> None:
        self._builder, self._index, self._call, self._device = builder, index, call, device
        self.program: Program = call.program
        self._sizes = sizes_of(call.program, call.symbols)
        self._workspaces = Workspaces(call.program, self._sizes)
        self._boundary = ""  # the last one
        self._last_draw: tuple[str, ...] = ()
        self._held: list[str] = []
        # An overwritten root must be ours alone: no output, and nothing that a kernel of unknown habits has seen.
        foreign = [one for one in self.program.operations if one.effects]
        barred = self.program.roots_for([*self.program.outputs, *(n for one in foreign for n in one.operands)])
        self._own = {root for one in self.program.operations if not one.effects for root in one.results} - {*barred}
        self.operations: dict[str, Operation] = {}
        self.in_place: dict[tuple[str, str], tuple[Node, kernels.InPlace]] = {}

    def forward(self) -> None:
        self._add_boundary(FORWARD_START, (), [self._declare("inputs.held", self._call.held_bytes)])
        for operation in self.program.operations:
            if not operation.is_backward:
                self._add_operation(operation)

    def leave_forward(self) -> None:
        """Later code holds the outputs, and then their gradients, until this call's backward pass."""
        outputs = self._registers(self.program.outputs)
        for number, name in enumerate(outputs):
            self._held.append(self._declare(f"output.{number}", self._builder.registers[name].bytes, name))
        self._add_boundary(FORWARD_END, outputs, self._held)

    def enter_backward(self) -> None:
        self._add_boundary(BACKWARD_START, self._held, self._declare_roots(self.program.tangents))

    def turn(self, ending: Ending, with_loss: bool) -> None:
        """From the last call's forward pass to its backward pass."""
        tangents = self._declare_roots(self.program.tangents[index] for index in sorted(ending.tangents))
        loss = 0
        if with_loss and tangents and ending.tangents.isdisjoint(loss_tangents(self.program)):
            largest = max(self._builder.registers[name].bytes for name in tangents)
            is_held = any(self._bytes(self.program.outputs[index]) >= largest for index in ending.held)
            loss = (_LOSS_TENSORS - (not is_held)) * largest
        self._add_boundary(FORWARD_END, self._registers(self.program.outputs), [*tangents, self._declare("loss", loss)])

    def held_outputs(self, ending: Ending) -> list[str]:
        return self._registers(self.program.outputs[index] for index in sorted(ending.held))

    def backward(self, given: Iterable[int], accumulated: set[tuple[int, int]]) -> list[str]:
        """Returns the gradients that stay to the end of the step."""
        program, tangents = self.program, [self.program.tangents[index] for index in sorted(given)]
        missing = {node for node in program.tangents if node not in tangents}
        for operation in (one for one in program.operations if one.is_backward):
            self._add_zeros(missing, operation.operands)
            self._add_operation(operation)
        self._add_zeros(missing, program.gradients)
        pairs = list(enumerate(zip(program.inputs, program.gradients, strict=False)))
        of_leaves = [(i, *pair) for i, pair in pairs if pair[1] is not None and i not in self._call.activations]
        # Autograd copies a gradient whose strides are not its weight's, and adds up those of a shared weight.
        copied = [self._bytes(w) for i, w, g in of_leaves if (self._index, i) in accumulated or not self._is_like(w, g)]
        reads = [*self._registers(program.gradients), self._id("inputs.held")]
        reads += [] if _FREES_TANGENTS else self._registers(tangents)
        self._add_boundary(BACKWARD_END, reads, [self._declare("gradient.copy", max(copied, default=0))])
        return self._registers(gradient for i, _, gradient in of_leaves if (self._index, i) not in accumulated)

    def _add_zeros(self, missing: set[Node], values: Iterable[Any]) -> None:
        for tangent in (root for root in self.program.roots_for(values) if root in missing):
            missing.remove(tangent)
            self._add_operation(zeros_for(tangent))

    def _add_operation(self, operation: Operation) -> None:
        name, nodes = self._id(operation.name), operation.operands
        reads = self._registers(nodes)
        operands = [register for node in nodes for register in self._sizes.registers(node.meta.get("val"))]
        results = self._sizes.registers(operation.value)
        writes = self._declare_roots(operation.results)
        unused = self._sizes.storage_bytes(operation.value, self._device) - sum(map(self._bytes, operation.results))
        scratch = max(unused, 0)
        if results and results[0].memory == str(self._device):
            by_rule = temporary_bytes(operation.op, operands, results, torch.get_num_threads())
            measured = self._workspaces.bytes_of(operation, self._device) if self._device.type == "cuda" else 0
            scratch += max(by_rule, measured)
        if operation.generator:
            reads.append(self._add_generator_state(operation))
            scratch += self._builder.registers[reads[-1]].bytes  # a clone sets the present state aside
        if list(operation.results.values()) == [None]:
            self._allow_in_place(operation, writes[0])
        self._builder.add_task(
            operation.op,
            reads,
            [*writes, *([self._declare(f"{operation.name}.scratch", scratch)] if scratch else [])],
            id=name,
            updates=tuple(self._registers(operation.updates)),
            after=() if reads else (self._boundary,),
            effects=operation.effects,
            cost=_cost(operation, operands, results),
        )
        self.operations[name] = operation
        self._last_draw = (name,) if operation.generator else self._last_draw

    def _add_generator_state(self, operation: Operation) -> str:
        """With the state as an operand, a draw can be cloned. Each state is read only after the draw before it."""
        is_counted = operation.generator == self._device == torch.device("cpu")
        state = self._declare(f"{operation.name}.state", CPU_GENERATOR_BYTES * is_counted)
        name = self._id(f"{operation.name}.get_state")
        self._builder.add_task(GENERATOR_STATE, (), [state], id=name, after=self._last_draw, effects=True, cost=0)
        self.operations[name] = operation
        return state

    def _allow_in_place(self, operation: Operation, result: str) -> None:
        bases = Counter(self.program.bases.get(node) for node in set(operation.operands))
        for position, node in enumerate(operation.args):
            base = self.program.bases.get(node) if isinstance(node, Node) else None
            if (
                base is None
                or base not in self._own
                or bases[base] > 1
                or not isinstance(operation.value, torch.Tensor)
            ):
                continue
            value = node.meta["val"]
            if not (isinstance(value, torch.Tensor) and kernels.have_same_layout(value, operation.value)):
                continue
            is_whole = value.dtype == operation.value.dtype and self._bytes(base) == self._bytes(node) > 0
            if is_whole and (form := kernels.in_place_form(operation.target, operation.args, position, value)):
                self._builder.allow_overwrite(result, self._id(base.name))
                self.in_place[self._id(operation.name), self._id(base.name)] = node, form

    def _add_boundary(self, name: str, reads: Sequence[str], writes: Sequence[str]) -> None:
        """A draw of the graph's may pass no draw of the code around it."""
        self._boundary = self._id(name)
        self._builder.add_task(name, reads, writes, id=self._boundary, after=self._last_draw, effects=True, cost=0)

    def _id(self, name: str) -> str:
        return id_in(self._index, name)

    def _bytes(self, node: Any) -> int:
        return self._sizes.storage_bytes(node.meta.get("val"), self._device) if isinstance(node, Node) else 0

    def _is_like(self, weight: Node, gradient: Node) -> bool:
        one, other = ([r.strides for r in self._sizes.registers(n.meta.get("val"))] for n in (weight, gradient))
        return one == other

    def _declare(self, name: str, size: int, *may_overwrite: str) -> str:
        register = Register(id=self._id(name), bytes=size, may_overwrite=may_overwrite)
        self._builder.registers[register.id] = register
        return register.id

    def _declare_roots(self, roots: Iterable[Node]) -> list[str]:
        return [self._declare(root.name, self._bytes(root)) for root in roots]

    def _registers(self, values: Iterable[Any]) -> list[str]:
        names = (self._id(root.name) for root in self.program.roots_for(values))
        return [name for name in names if name in self._builder.registers]
