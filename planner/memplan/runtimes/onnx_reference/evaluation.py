"""Evaluates an ONNX model with its activations in an arena, and compares that with a run that shares nothing."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from memplan.arena.views import Arena
from memplan.formats.onnx import FORMAT
from memplan.model.dtypes import BITS
from memplan.model.graph import Graph, Task
from memplan.util.errors import InputError, quoted

if TYPE_CHECKING:  # it imports onnx, which is an extra
    from memplan.runtimes.onnx_reference.nodes import ReferenceNodes

Values = dict[str, Any]


@dataclass(frozen=True)
class RunComparison:
    tensors: int  # that went through the arena
    left_out: int  # registers that the main graph does not name, such as those in the body of a loop
    differences: list[str]  # the first is the cause


def model_of(graph: Graph) -> Any:
    """The ONNX model that the graph was read from, with its weights."""
    if graph.origin is None or graph.origin.format_id != FORMAT.id:
        raise InputError("--compare needs an ONNX model as its input")
    import onnx

    from memplan.formats.onnx.document import parse_model

    model = parse_model(graph.origin.data)
    try:
        onnx.load_external_data_for_model(model, str(graph.origin.path.parent) if graph.origin.path else ".")
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"--compare needs the model's weights: {error}") from None
    return model


def compare_runs(model: Any, arena: Arena, seed: int = 0) -> RunComparison:
    """Both runs get the same random inputs. Every tensor is compared each time that it is read from the arena."""
    from memplan.runtimes.onnx_reference.nodes import ReferenceNodes

    nodes = ReferenceNodes(model, {r.id: r.shape for r in arena.plan.graph.registers if r.shape is not None})
    with np.errstate(all="ignore"):
        unshared = nodes.run_all(_random_inputs(model, arena.plan.graph, seed))
        run = _ArenaRun(nodes, arena, unshared)
        for name in arena.plan.graph.inputs:
            run.store(name, unshared.get(name))
        for task in arena.plan.graph.tasks:
            run.run_task(task)
        for name in arena.plan.graph.outputs:
            run.fetch(name, "the caller")
    left_out = sum(name not in run.stored for name in arena)
    return RunComparison(len(run.stored), left_out, list(run.differences.values()))


def _random_inputs(model: Any, graph: Graph, seed: int) -> Values:
    from onnx import helper

    rng = np.random.default_rng(seed)
    registers = {register.id: register for register in graph.registers}
    given = {tensor.name for tensor in model.graph.initializer}
    inputs = {}
    for value in model.graph.input:
        if value.name in given:
            continue
        if value.name not in registers or (shape := registers[value.name].shape) is None:
            raise InputError(f"--compare cannot make up the input {quoted(value.name)}, which has no known shape")
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        # Integers are mostly indices or masks, and 0 and 1 are valid as either.
        drawn = rng.integers(0, 2, shape) if dtype.kind in "biu" else rng.standard_normal(shape)
        inputs[value.name] = np.asarray(drawn).astype(dtype)
    return inputs


class _ArenaRun:
    def __init__(self, nodes: "ReferenceNodes", arena: Arena, unshared: Values) -> None:
        self.nodes, self.arena, self.unshared = nodes, arena, unshared
        self.stored: set[str] = set()
        self.differences: dict[str, str] = {}

    def run_task(self, task: Task) -> None:
        reader = f"task {quoted(task.id)}"
        copied, names = self._copied_bytes(task), (name for name in task.reads + task.updates if name in self.stored)
        operands = {name: self.fetch(name, reader, copied.get(name)) for name in names}
        for name, value in dict(self._results(task, operands)).items():
            if name in task.writes:
                self.store(name, value)

    def _copied_bytes(self, task: Task) -> dict[str, list[slice]]:
        """For the operands that it only copies from. Their other bytes may have been reused."""
        runs = defaultdict(list)
        for result in (self.arena._spans[name].register for name in task.writes):
            for operand, offset in result.copy_of:
                runs[operand].append(slice(max(-offset, 0), result.bytes - offset))
        return runs

    def _results(self, task: Task, operands: Values) -> Iterator[tuple[str, Any]]:
        for index in sorted({self.nodes.producer[name] for name in task.writes if name in self.nodes.producer}):
            if self.nodes.is_random(index):
                yield from ((name, self.unshared.get(name)) for name in task.writes)
                continue
            try:
                # What the task does not read from the arena is a constant, or is needed only for its shape.
                yield from self.nodes.run(index, ChainMap(operands, self.unshared)).items()
            except InputError:
                if not self.differences:  # else a corrupt shape or index is to blame, and has been reported
                    raise

    def store(self, name: str, value: Any) -> None:
        if name not in self.arena or not isinstance(value, np.ndarray) or value.dtype.hasobject:
            return
        span = self.arena._spans[name]
        if BITS.get(span.register.dtype or "", 8) < 8:  # NumPy holds these unpacked
            return
        if span.register.shape not in (None, value.shape) or not self._fits(name):
            planned = f"shape {span.register.shape} in {span.register.bytes:,} bytes"
            self.differences.setdefault(name, f"{quoted(name)} has shape {value.shape}, but was planned as {planned}")
            return
        # A view is not written: whether its base really holds its value is part of the test.
        if span.register is span.root or span.root.id not in self.stored:
            place = self._arena_array(name)
            self.arena._device.assign(place, value.view(place.dtype))
        self.stored.add(name)

    def fetch(self, name: str, reader: str, runs: Sequence[slice] | None = None) -> Any:
        if name not in self.stored:
            return None
        expected = self.unshared[name]
        value = self.arena._device.to_host(self._arena_array(name)).view(expected.dtype)
        found, wanted = value.tobytes(), expected.tobytes()
        if any(found[run] != wanted[run] for run in runs or [slice(None)]):
            self.differences.setdefault(name, f"{reader} found other values in {quoted(name)}")
        return value if value.flags.c_contiguous else value.copy()

    def _fits(self, name: str) -> bool:
        register = self.arena._spans[name].register
        return register.strides is not None or self.unshared[name].nbytes <= register.bytes

    def _arena_array(self, name: str) -> Any:
        array, expected = self.arena[name], self.unshared[name]
        if array.shape == expected.shape and array.itemsize == expected.itemsize:
            return array
        # Sized by hand, and so perhaps with room to spare.
        element = f"uint{8 * expected.itemsize}" if expected.dtype.kind != "c" else expected.dtype
        return array.reshape(-1).view("uint8")[: expected.nbytes].view(element).reshape(expected.shape)
