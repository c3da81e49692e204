"""From a sized model to registers and tasks."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import onnx

from memplan.formats.builder import GraphBuilder
from memplan.formats.onnx.blocks import OPERATORS, OnnxBlock, OnnxNode, main_block
from memplan.formats.onnx.causes import find_root_causes, refusal_text
from memplan.formats.onnx.control_flow import CONTROL_FLOW
from memplan.formats.onnx.copies import mark_copies
from memplan.formats.onnx.declarations import Declarations
from memplan.formats.onnx.document import opset_versions, utf8
from memplan.formats.onnx.selections import BOUNDS
from memplan.formats.onnx.sizing import OnnxSizer, Sizes
from memplan.formats.onnx.values import DTYPES, int_value
from memplan.model.dtypes import BITS
from memplan.model.graph import Graph, Register
from memplan.model.source import Bindings
from memplan.model.tensors import TensorMeta
from memplan.util.errors import InputError, listed, quoted
from memplan.util.units import MAX_BYTES

FOLDED_NOTE = "Operators that read only constants are assumed to run before the model does"


def graph_of_model(model: onnx.ModelProto, bindings: Bindings) -> Graph:
    main = main_block(model.graph)
    declarations = Declarations(main, bindings)
    sizer = OnnxSizer(declarations, opset_versions(model), CONTROL_FLOW)
    sizer.run(main, list(declarations.input_values().values()))
    lowering = _Lowering(GraphBuilder(OPERATORS, replace(bindings, sizes={})), sizer.sizes)
    lowering.declare(main.inputs)
    lowering.add_block(main, in_body=False)
    lowering.declare(main.outputs)
    if lowering.unsized and (causes := find_root_causes(lowering.unsized, main, sizer)):
        raise InputError(refusal_text(causes, sizer))
    notes = (*lowering.notes(), *_size_notes(main, sizer))
    return lowering.builder.finish(main.inputs, main.outputs, name=utf8(model.graph.name) or None, notes=notes)


def _size_notes(main: OnnxBlock, sizer: OnnxSizer) -> Iterator[str]:
    """Says where a size is a bound, and where it rests on the length that a cache is said to have."""
    values, bindings = sizer.sizes.values, sizer.declarations.bindings
    bounded, caches = [], []
    for step in (step for block in main.nested() if block in sizer.sizes.reached for step in block.steps):
        is_origin = step.op in BOUNDS or not any(values[n].extents is None or values[n].value_range for n in step.needs)
        for name in step.results:
            if not name or name in bindings.sizes or name in bindings.shapes:
                continue
            if values[name].least and not any(int_value(values[total]) for total in step.operands[6:7] if total):
                caches.append(name)
            elif is_origin and values[name].is_tensor and values[name].extents is None:
                bounded.append(name)
    if bounded:
        yield (
            f"The size of {listed(bounded, 4)} is known only when the model runs, "
            "so the plan allows for the largest size possible, there and in later tensors."
        )
    if caches:
        yield f"Check that total_sequence_length never exceeds the length of these caches: {listed(caches, 4)}."


def layer_of(node: onnx.NodeProto) -> str | None:
    """The node's name, less a last part that an exporter made up, such as Conv_12, node_relu_3 or n5."""
    if not isinstance(node.name, str):
        return None
    *path, last = node.name.strip("/").split("/")
    made_up = rf"node_\w+|(?:n|node)?\d*|{re.escape(node.op_type)}(?:_+\d+)?"
    return "/".join(path if re.fullmatch(made_up, last) else [*path, last]) or None


class _Lowering:
    def __init__(self, builder: GraphBuilder, sizes: Sizes) -> None:
        self.builder = builder
        self.sizes = sizes
        self.constants: set[str] = set()
        self.unsized: list[str] = []
        self.folded = 0
        self.unknown: set[str] = set()
        self._barrier: int | None = None  # the last task of control flow

    def declare(self, names: Iterable[str | None]) -> None:
        for name in names:
            if name is None or name in self.builder.registers:
                continue
            value, external = self.sizes.values[name], name in self.constants
            dtype = DTYPES[value.element] if DTYPES.get(value.element) in BITS else None
            if dtype and value.extents is not None and value.most_bytes is None:
                self.builder.declare(name, TensorMeta(shape=value.extents, dtype=dtype), external=external)
                continue
            if value.bytes is None:
                self.unsized.append(name)
            elif value.bytes > MAX_BYTES:
                raise InputError(f"tensor {quoted(name)} needs more than 2^62 bytes")
            kind = "dense" if value.is_tensor and value.element != onnx.TensorProto.STRING else "other"
            # Without a known element type, it is aligned for the widest.
            keys: dict[str, Any] = {"dtype": dtype} if dtype else {"alignment": 1 if value.bits else 8}
            self.builder.registers[name] = Register(
                id=name, bytes=value.bytes or 0, type=kind, external=external, **keys
            )

    def add_block(self, block: OnnxBlock, in_body: bool) -> None:
        self.constants.update(block.weights)
        for step in block.steps:
            keys: dict[str, Any] = {"layer": layer_of(step.node), "attrs": None if in_body else {"node": step.index}}
            if step.bodies:
                self._add_control_flow(step, keys)
            elif not step.operator.effects and self.constants.issuperset(step.needs):
                self.constants.update(filter(None, step.results))
                self.folded += step.op != "Constant"
            else:
                self._add_operator(step, keys, in_body)

    def _add_operator(self, step: OnnxNode, keys: dict[str, Any], in_body: bool) -> None:
        self.declare((*step.operands, *step.results))
        operator = step.operator
        if step.op not in OPERATORS:
            self.unknown.add(step.op)
        if any(name and self.builder.registers[name].type != "dense" for name in (*step.operands, *step.results)):
            operator = operator._replace(views=(), inplace=())
        if in_body:
            operator = operator._replace(effects=True)
        self.builder.operate(step.op, step.operands, step.results, operator=operator, **keys)
        mark_copies(self.builder, step, self.sizes.values, self.constants)
        self._order_last_task(is_barrier=in_body)

    def _add_control_flow(self, step: OnnxNode, keys: dict[str, Any]) -> None:
        """The node's task makes room for the results, and each body ends by copying into them.

        Between iterations, carried values lie in the results. A loop's end reads all that the next iteration needs.
        """
        results = [name for name in step.results if name]
        repeats = step.op != "If"
        carried = step.operands[2:] if step.op == "Loop" else ()
        if repeats and len(results) < len(step.results):
            raise InputError(f"{step.label} has an output without a name")
        start = len(self.builder.tasks)
        self._add_barrier(step.op, step.needs, writes=results, **keys)
        operands = [name for name in step.operands[: len(step.operands) - len(carried)] if name]
        for body in step.bodies:
            if body not in self.sizes.reached:
                continue
            if repeats:
                self._add_barrier(f"{step.op}.begin", [*results, *operands], writes=body.inputs, layer=keys["layer"])
            self.add_block(body, in_body=True)
            reads = [*body.outputs, *((*body.captures, *operands) if repeats else ())]
            attrs = {"loop_tasks": len(self.builder.tasks) - start} if repeats else None
            self._add_barrier(f"{step.op}.end", reads, updates=tuple(results), layer=keys["layer"], attrs=attrs)

    def _add_barrier(self, op: str, reads: list[str], writes: Iterable[str] = (), **keys: Any) -> None:
        self.declare((*reads, *writes))
        self.builder.add_task(op, reads, writes, effects=True, kind="opaque", **keys)
        self._order_last_task(is_barrier=True)

    def _order_last_task(self, is_barrier: bool) -> None:
        """No task may be moved into a body or out of one, nor run beside it."""
        tasks = self.builder.tasks
        if is_barrier:
            earlier = tasks[self._barrier or 0 : -1]
            self._barrier = len(tasks) - 1
        else:
            earlier = [] if self._barrier is None else [tasks[self._barrier]]
        if earlier:
            after = dict.fromkeys((*tasks[-1].after, *(task.id for task in earlier)))
            tasks[-1] = replace(tasks[-1], after=tuple(after))

    def notes(self) -> Iterator[str]:
        if self.folded:
            yield f"{FOLDED_NOTE}, so their results count as weights. The model has {self.folded:,}."
        if self.unknown:
            yield (
                "memplan does not know these operators, so it never runs them in place or repeats them, "
                f"and keeps their order: {listed(sorted(self.unknown))}."
            )
        if others := [r.id for r in self.builder.registers.values() if r.type == "other" and not r.external]:
            yield (
                "Sequences, maps and strings never share their bytes, "
                f"and the runtime's records for them are not counted: {listed(others, 4)}."
            )
