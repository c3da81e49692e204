"""From a graph's file and the sizes of its registers to the program that onnxruntime runs."""

from dataclasses import replace

from memplan.formats.onnx.blocks import OnnxBlock, OnnxNode
from memplan.model.graph import Graph, Register
from memplan.runtimes.onnxruntime import kernels
from memplan.runtimes.onnxruntime.allocation import peak_bytes
from memplan.runtimes.onnxruntime.casts import without_needless_casts
from memplan.runtimes.onnxruntime.kernels import block_bytes
from memplan.runtimes.onnxruntime.model_file import file_of
from memplan.runtimes.onnxruntime.orders import default_order, priority_order
from memplan.runtimes.onnxruntime.program import Node, Program


def program_of(graph: Graph) -> Program:
    """For the graph as it was loaded, or as the target has adjusted it. The order of its tasks does not matter."""
    reader = _Reader(graph)
    inputs = sum(reader.tensor(name).bytes for name in reader.file.main.inputs)
    program, weights = reader.program(reader.file.main), reader.weight_sizes()
    return replace(program, weight_bytes=sum(weights), input_bytes=inputs, largest_weight_bytes=max(weights, default=0))


def scratch_id(op: str, index: int) -> str:
    return f"{op}#{index}/scratch"


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.file = file_of(graph)
        self.tensors = self.file.constants | {register.id: register for register in graph.registers}

    def tensor(self, name: str) -> Register:
        """One that is missing lies in a branch that is never taken."""
        return self.tensors.get(name) or Register(id=name, bytes=0)

    def program(self, block: OnnxBlock) -> Program:
        nodes: dict[int, Node] = {}
        foldable = set(self.file.constants)
        for step in (step for step in without_needless_casts(block, self.file.static.dtypes) if step.op != "Constant"):
            is_constant = self._is_foldable(step, foldable)
            foldable.update(filter(None, step.results if is_constant else ()))
            nodes[step.index] = self._node(step, is_constant, block is self.file.main)
        results = [name for node in nodes.values() for name in node.results]
        shapes = self.file.static.shapes
        return Program(
            nodes=dict(sorted(nodes.items())),
            outputs=frozenset(block.outputs),
            sizes={name: block_bytes(self.tensor(name).bytes) for name in results},
            static_shapes={name: shapes[name] for name in results if name in shapes and shapes[name].dims},
        )

    def _is_foldable(self, step: OnnxNode, foldable: set[str]) -> bool:
        if step.op in ("Shape", "Size") and (shape := self.file.static.shapes.get(step.operands[0] or "")):
            return shape.is_fixed
        return not (step.bodies or step.operator.effects) and foldable.issuperset(step.needs)

    def _node(self, step: OnnxNode, is_constant: bool, is_in_main: bool) -> Node:
        operands, first = dict(enumerate(step.operands)), step.results[0] if step.results else None
        aliases, inplace, shapes = {}, {}, self.file.static.shapes
        if first and step.op in kernels.ALIASING and (operand := operands.get(0)):
            aliases[first] = operand
        operand = operands.get(kernels.OVERWRITTEN.get(step.op, -1))
        if first and operand and first in shapes and shapes[first] == shapes.get(operand):
            inplace[first] = operand
        known = self.tensors.get(scratch_id(step.op, step.index)) if is_in_main else None
        scratch = known.bytes if known else self._scratch(step)
        results = tuple(filter(None, step.results))
        return Node(step.op, tuple(step.needs), results, aliases, inplace, scratch, is_constant)

    def _scratch(self, step: OnnxNode) -> int:
        if step.bodies:
            return max(self._body_bytes(step, body) for body in step.bodies)
        if not (first := next(filter(None, step.results), None)):
            return 0
        operands = [self.tensor(name) if name else None for name in step.operands]
        return kernels.scratch_bytes(kernels.Call(step, operands, self.tensor(first), self.file.opsets.get("", 1)))

    def _body_bytes(self, step: OnnxNode, body: OnnxBlock) -> int:
        """An upper estimate of what a body takes beyond the node's results, in either order."""
        program = self.program(body)
        if step.op == "If":  # a branch writes straight into the results
            program = replace(program, sizes={**program.sizes, **dict.fromkeys(body.outputs, 0)})
        peak = max(peak_bytes(program, sort(program, list(program.nodes))) for sort in (default_order, priority_order))
        if step.op == "If":
            return peak
        # The last iteration's values are still there. A Loop keeps each row apart, and a Scan has each state twice.
        more = step.results[len(step.operands) - 2 :] if step.op == "Loop" else body.inputs
        return peak + sum(block_bytes(self.tensor(name).bytes) for name in (*body.inputs, *more) if name)

    def weight_sizes(self) -> list[int]:
        """A weight is dropped if nothing reads it, or if all that do have a packed copy."""
        file = self.file
        weights = {name for block in file.main.nested() for name in block.weights}
        weights.update(name for step in file.steps if step.op == "Constant" for name in step.results if name)
        # The caller may replace a weight that is also an input, so that is never packed.
        replaceable = {entry.name for entry in file.model.graph.input} if file.model.ir_version >= 4 else set()
        blocks = {(name, None): self.tensor(name).bytes for block in file.main.nested() for name in block.outputs}
        copies: dict[tuple[str, int | None], int] = {key: size for key, size in blocks.items() if key[0] in weights}
        for step in file.steps:
            for position, name in enumerate(step.operands):
                if name in weights and name is not None:
                    packed = None if name in replaceable else kernels.packed_bytes(step, position, self.tensor(name))
                    copies[name, packed] = packed or self.tensor(name).bytes
        return list(map(block_bytes, copies.values()))
