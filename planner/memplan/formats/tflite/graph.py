"""A model as a graph. Subgraphs are inlined, with the copies that the runtime makes on the way in and out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from memplan.formats.builder import GraphBuilder
from memplan.formats.operators import UNKNOWN, operator_table
from memplan.formats.tflite import decoding, support
from memplan.formats.tflite.copies import mark_copies
from memplan.formats.tflite.distances import KERNELS, min_distance
from memplan.formats.tflite.head import variable_handles
from memplan.formats.tflite.kernels import PACKAGE
from memplan.formats.tflite.model import ALIGNMENT, Key, Model, Operation, Subgraph
from memplan.formats.tflite.shapes import RESIZING
from memplan.formats.tflite.variables import variable_names
from memplan.model.graph import Graph, Overlap, Register
from memplan.model.source import Bindings
from memplan.model.tensors import TensorMeta
from memplan.model.wording import STORED_SHAPES_NOTE
from memplan.util.errors import InputError, counted, listed


def build_graph(model: Model, bindings: Bindings, offsets: Mapping[Key, int] | None = None) -> Graph:
    """With `offsets`, the graph as it runs when laid out so: a reshape that lies apart from its input is a copy."""
    return _Inliner(model, bindings, offsets).graph()


class _Inliner:
    def __init__(self, model: Model, bindings: Bindings, offsets: Mapping[Key, int] | None) -> None:
        self.model = model
        self.offsets = offsets
        self.builder = GraphBuilder(operator_table(PACKAGE), bindings)
        self.handles = variable_handles(model)
        self.ids: dict[Key, str] = {}
        self.constants: dict[int, str] = {}  # by buffer, so that shared weights count once
        self.unwritten: list[str] = []
        self.task_ids: Counter[str] = Counter()
        self.writers = Counter(key for subgraph in model.subgraphs for key in _written_tensors(subgraph))
        # Nothing may be moved into or out of a branch or a loop.
        self.has_branches = any(operation.op in ("IF", "WHILE") for operation in model.walk())
        self.variables = variable_names(model)
        self.fixed_order = decoding.fixed_order_operations(model)

    def graph(self) -> Graph:
        main = self.model.subgraphs[0]
        inputs = [self._register_id(key) for key in main.inputs if self._in_head(key)]
        self._add_subgraph(main)
        outputs = self._read(main.outputs)
        notes = tuple(self._notes())
        overlaps = any(register.may_overlap for register in self.builder.registers.values())
        attrs = {"overlap_kernels": KERNELS} if overlaps else None
        if not self.has_branches:
            self._order_around_calls()
        return self.builder.finish(
            inputs + self.unwritten, outputs, name=main.name or None, alignment=ALIGNMENT, notes=notes, attrs=attrs
        )

    def _add_subgraph(self, subgraph: Subgraph) -> None:
        for operation in subgraph.operations:
            called = [self.model.subgraphs[index] for index in operation.calls]
            if operation.op == "WHILE":
                self._add_loop(operation, *called)
            elif called:
                labels = ("then", "else") if operation.op == "IF" else ("init",)
                for label, branch in zip(labels, called, strict=True):
                    self._add_task(operation, f":{label}", operation.reads, branch.inputs)
                    self._add_subgraph(branch)
                    self._add_task(operation, f":{label}:end", branch.outputs, operation.results)
            else:
                self._add_operator(operation)

    def _order_around_calls(self) -> None:
        """The file cannot put an operator among those of a subgraph, so none may move past a CALL_ONCE."""
        tasks, last_call = self.builder.tasks, None
        since: list[str] = []
        for index, task in enumerate(tasks):
            if task.op == "CALL_ONCE":
                tasks[index], last_call, since = replace(task, after=tuple(since)), task.id, []
            elif not task.effects:
                tasks[index] = replace(task, after=(*task.after, last_call)) if last_call else task
                since.append(task.id)

    def _add_loop(self, operation: Operation, cond: Subgraph, body: Subgraph) -> None:
        """The results carry the values from one iteration to the next, so they are live throughout."""
        self._add_task(operation, ":cond", operation.reads, operation.results + cond.inputs)
        self._add_subgraph(cond)
        self._add_task(operation, ":test", cond.outputs, ())
        # Some versions of the runtime copy from the operands only now, after the first test.
        self._add_task(operation, ":body", operation.reads + operation.results, body.inputs)
        self._add_subgraph(body)
        self._add_task(operation, ":body:end", body.outputs, operation.results)

    def _add_operator(self, operation: Operation) -> None:
        results = operation.results
        variables = tuple(key for key in operation.reads if self.model.tensors[key].is_variable)
        if variables or any(key in self.ids or not self._is_written_once(key) for key in results):
            self._add_task(operation, "", operation.reads, results + variables)
            return
        self._read(operation.reads)
        operands = [None if key is None else self.ids[key] for key in operation.operands]
        known = self.builder.operators.get(operation.op, UNKNOWN)
        is_decode = operation.op == decoding.DECODE
        has_effects = known.effects and not is_decode and operation not in self.variables
        operator = known._replace(
            views=tuple(pair for pair in known.views if self._may_view(operation, *pair)),
            effects=has_effects or self.has_branches or operation.subgraph > 0 or operation in self.fixed_order,
        )
        written = [self._register_id(key) for key in results]
        keys = self._task_labels(operation, "") | {"attrs": {"just_in_time": True} if is_decode else None}
        self.builder.operate(operation.op, operands, written, operator=operator, **keys)
        if written and operands and None not in operands:
            mark_copies(self.builder, self.model, operation, [self.ids[key] for key in operation.reads], written)
        if operation in self.variables:
            self._access_variable(operation)
        if (distance := min_distance(self.model, operation)) is not None and operands[0] is not None:
            self.builder.change(written[0], may_overlap=(Overlap(operands[0], distance),))

    def _access_variable(self, operation: Operation) -> None:
        """A register stands for the variable, so that its reads and assignments keep their order, and only theirs."""
        name, task = f"variable {self.variables[operation]}", self.builder.tasks.pop()
        self.builder.registers.setdefault(name, Register(id=name, bytes=0, external=True))
        is_read = operation.op == "READ_VARIABLE"
        self.builder.tasks.append(
            replace(task, reads=(*task.reads, name)) if is_read else replace(task, updates=(name,))
        )

    def _may_view(self, operation: Operation, operand: int, result: int) -> bool:
        if operand >= len(operation.operands) or result >= len(operation.results):
            return False
        base, view = operation.operands[operand], operation.results[result]
        if base is None or not self._is_written_once(base) or base in self.handles:
            return False
        return self.offsets is None or self.offsets.get(base) == self.offsets.get(view)

    def _add_task(self, operation: Operation, part: str, reads: Iterable[Key], writes: Iterable[Key]) -> None:
        """A tensor has one offset, so every write after its first is an update, and it stays live in between."""
        read = self._read(reads)
        fresh: list[str] = []
        updated: list[str] = []
        for key in dict.fromkeys(writes):
            if self.model.tensors[key].constant_bytes:
                raise InputError(f"{operation.id} writes the constant {self.model.label(key)}")
            is_fresh = key not in self.ids and self._in_head(key)
            (fresh if is_fresh else updated).append(self._register_id(key))
        read = [name for name in read if name not in updated]
        keys = self._task_labels(operation, part)
        self.builder.add_task(operation.op, read, fresh, updates=tuple(updated), kind="opaque", effects=True, **keys)

    def _task_labels(self, operation: Operation, part: str) -> dict[str, Any]:
        name = operation.id + part
        self.task_ids[name] += 1
        # The converter joins the names of fused nodes with ";", and each ends in the node's own operator.
        path = self.model.tensors[operation.results[0]].name if operation.results else ""
        layer = path.partition(";")[0].rpartition("/")[0]
        return {"id": name if self.task_ids[name] == 1 else f"{name}@{self.task_ids[name]}", "layer": layer or None}

    def _read(self, keys: Iterable[Key]) -> list[str]:
        names = []
        for key in keys:
            if key not in self.ids and self._in_head(key):
                if self.writers[key]:
                    raise InputError(f"the tensor {self.model.label(key)} is read before it is written")
                self.unwritten.append(key.id)
            names.append(self._register_id(key))
        return names

    def _in_head(self, key: Key) -> bool:
        return not (self.model.tensors[key].constant_bytes or self.model.tensors[key].is_variable)

    def _is_written_once(self, key: Key) -> bool:
        return self._in_head(key) and self.writers[key] == 1

    def _register_id(self, key: Key) -> str:
        if key not in self.ids:
            tensor = self.model.tensors[key]
            self.ids[key] = self.constants.setdefault(tensor.buffer, key.id) if tensor.constant_bytes else key.id
            if self.ids[key] == key.id:
                self._declare(key)
        return self.ids[key]

    def _declare(self, key: Key) -> None:
        tensor = self.model.tensors[key]
        name, size = tensor.name or None, tensor.constant_bytes
        if key in self.handles or (size and size != tensor.bytes):  # packed, sparse or text
            self.builder.registers[key.id] = Register(id=key.id, name=name, bytes=size, external=size > 0)
        elif tensor.dtype is None or tensor.bytes is None:
            sized = TensorMeta(shape=(), dtype="uint8", name=name)
            is_given = not self.builder.bindings.sizes.keys().isdisjoint((key.id, name))
            self.builder.declare(key.id, sized if is_given else None, external=tensor.is_variable)
        else:
            is_state = tensor.is_variable and key in (self.offsets or {})
            meta = TensorMeta(shape=tensor.shape, dtype=tensor.dtype, name=name, persistable=is_state)
            self.builder.declare(key.id, meta, external=not (self._in_head(key) or is_state))

    def _notes(self) -> Iterator[str]:
        used = {key: self.model.tensors[key] for key in self.ids}
        if any(tensor.is_resizable and not tensor.is_resized for tensor in used.values()):
            yield STORED_SHAPES_NOTE
        results = (op.results[0] for op in self.model.walk() if op.op in RESIZING and op.results)
        if resized := dict.fromkeys(used[key].name or key.id for key in results if used[key].is_resized):
            yield (
                f"TFLite Micro resizes {listed(resized)} when it loads the model, "
                "so the plan uses the new size and not the file's."
            )
        if stale := [used[key].name or key.id for key in self.model.subgraphs[0].outputs if used[key].is_resized]:
            yield (
                f"Do not rely on the `bytes` field of the output {listed(stale)}: "
                "TFLite Micro leaves the file's size in it."
            )
        if unchecked := support.unchecked_readers(self.model):
            yield (
                f"Check the result shapes that the file gives for {listed(unchecked)}: an input is resized there, "
                "and memplan has no rule to work them out."
            )
        if decoding.decoded_tensors(self.model):
            yield decoding.NOTE
        if self.handles or any(tensor.is_variable for tensor in used.values()):
            yield (
                "The model's variables get no offsets, because TFLite Micro keeps them with its own records, "
                "in the arena's tail."
            )
        if count := len(self.model.subgraphs) - len(self.model.reached()):
            yield (
                f"The main subgraph never calls {counted(count, 'other subgraph')}. TFLite Micro still makes room for "
                "all of their tensors at once, so the arena cannot be smaller than that."
            )


def _written_tensors(subgraph: Subgraph) -> Iterator[Key]:
    yield from set(subgraph.inputs)
    for operation in subgraph.operations:
        yield from operation.results
