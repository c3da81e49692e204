"""One model on one build of TFLite Micro: its scratch, the layouts that its kernels allow, and its whole arena."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from memplan.formats.tflite import support, vela
from memplan.formats.tflite.decoding import COMPRESSED, DECODE
from memplan.formats.tflite.head import NEVER, HeadLayout, HeadTensors, head_of
from memplan.formats.tflite.kernels import without_scratch
from memplan.formats.tflite.model import ALIGNMENT, Key, Model, Operation, parse_model, stored_offsets
from memplan.model.graph import DEFAULT_MEMORY, SCRATCH, Graph, Register
from memplan.runtimes.tflite_micro import overlap
from memplan.runtimes.tflite_micro.kernels import Kernels
from memplan.runtimes.tflite_micro.scratch import scratch_requests
from memplan.runtimes.tflite_micro.tail import ArenaNeeds, arena_needs, resource_arena_bytes
from memplan.util.bulk import ints
from memplan.util.errors import InputError, listed
from memplan.util.units import MAX_BYTES, round_up

_SCRATCH_SUBGRAPH = -1  # in the keys of scratch buffers, which are no tensors


class Build:
    """With no kernels, no operator's scratch is known, and the tail is left out."""

    def __init__(
        self, model: Model, target: str | None, kernels: Kernels | None, original: "Build | None" = None
    ) -> None:
        self.model, self.target, self.kernels = model, target, kernels
        self.original = original or self  # that of the input, where a pass has rewritten the model
        found = {
            op: scratch_requests(model, op, kernels) if kernels else _no_requests(model, op) for op in model.operations
        }
        self.requests = {operation: sizes for operation, sizes in found.items() if sizes}
        self.unknown_scratch = [operation for operation, sizes in found.items() if sizes is None]
        if sum(map(sum, self.requests.values())) > MAX_BYTES // 2:
            raise InputError("its kernels' scratch comes to more than 2^61 bytes")
        # By where an operator's table lies, which no order changes: each request's key, register id and bytes.
        self._scratch: dict[int, list[tuple[Key, str, int]]] = {}
        self._ids: dict[Key, str] = {}
        for operation, sizes in self.requests.items():
            for number, size in enumerate(sizes, 1):
                key = Key(_SCRATCH_SUBGRAPH, len(self._ids))
                self._ids[key] = f"scratch {f'{number} ' * (len(sizes) > 1)}of {operation.id}"
                self._scratch.setdefault(operation.table.position, []).append((key, self._ids[key], size))

    def in_order(self, ordered: Model) -> "Build":
        """Kernels allocate in the order of their operators, so the tail's padding depends on that."""
        return self if ordered is self.model else Build(ordered, self.target, self.kernels, self.original)

    def head_of(self, ordered: Model, fixed: Mapping[Key, int]) -> HeadTensors:
        """The runtime plans scratch after all tensors, in the order of the operators that asked for it."""
        head = head_of(ordered, fixed)
        asked = [
            (head.steps.get(op, [NEVER]), request) for op in ordered.operations for request in self._scratch_of(op)
        ]
        return HeadTensors(
            keys=[*head.keys, *(key for _, (key, _, _) in asked)],
            size=np.append(head.size, ints([round_up(size, ALIGNMENT) for _, (_, _, size) in asked])),
            first=np.append(head.first, ints([steps[0] for steps, _ in asked])),
            last=np.append(head.last, ints([steps[-1] for steps, _ in asked])),
            steps=head.steps,
        )

    def _scratch_of(self, operation: Operation) -> list[tuple[Key, str, int]]:
        return self._scratch.get(operation.table.position, [])

    def scratch_offsets(self, layout: HeadLayout) -> dict[str, int]:
        return {name: layout.offsets[key] for key, name in self._ids.items()}

    def overruns(self, head: HeadTensors, layout: HeadLayout) -> list[str]:
        """The operators that would write past their scratch, onto a live tensor or out of the head.

        ESP-NN's int8 softmax sizes its scratch by its operand's second extent, but fills it by the last.
        """
        found, starts = [], ints(list(layout.offsets.values()))
        for operation, steps in head.steps.items() if self.kernels and self.kernels.library == "esp-nn" else ():
            for key, name, _ in self._scratch_of(operation) if operation.op == "SOFTMAX" else ():
                start = layout.offsets[key]
                end = start + 4 * self.model.tensors[operation.reads[0]].shape[-1]
                rivals = (starts[index] for step in steps for index in head.live_at(step) if head.keys[index] != key)
                if end > min((other for other in rivals if other >= start), default=layout.head):
                    found.append(name.removeprefix("scratch of "))
        return found

    def adjust(self, graph: Graph) -> Graph:
        if self.kernels is None and self.original is self:  # unknown kernels may not bear a copy onto itself
            return replace(graph, registers=tuple(replace(r, copy_of=()) if r.copy_of else r for r in graph.registers))
        if self.kernels is None or vela.is_compiled(self.model):
            return graph
        operations = {operation.id: operation for operation in self.model.operations}
        registers, tasks = {register.id: register for register in graph.registers}, []
        for task in graph.tasks:
            if operation := operations.get(task.id.partition("@")[0]):  # a second call of its subgraph has "@2"
                registers |= {name: self._restrict(registers[name], operation, self.kernels) for name in task.writes}
                asked = {name: _scratch_register(name, size) for _, name, size in self._scratch_of(operation)}
                if asked.keys() <= registers.keys():  # the runtime holds scratch from the first call to the last
                    task = replace(task, updates=(*task.updates, *asked))
                else:
                    task = replace(task, writes=(*task.writes, *asked))
                registers |= asked
            tasks.append(task)
        has_overlaps = any(register.may_overlap for register in registers.values())
        attrs = {"overlap_kernels": f"the kernels of the target {self.target}"} if has_overlaps else None
        return replace(graph, registers=tuple(registers.values()), tasks=tuple(tasks), attrs=attrs)

    def _restrict(self, result: Register, operation: Operation, kernels: Kernels) -> Register:
        """Never more than the reference kernels allow, so that a written file can also be tried on the host."""
        if result.may_overwrite and not overlap.may_run_in_place(self.model, operation, kernels):
            result = replace(result, may_overwrite=())
        if result.may_overlap:
            least = overlap.min_distance(self.model, operation, kernels)
            claims = (
                ()
                if least is None
                else (c._replace(min_distance=max(c.min_distance, least)) for c in result.may_overlap)
            )
            result = replace(result, may_overlap=tuple(claims))
        return result

    @cached_property
    def own_layout(self) -> HeadLayout:
        """That of the runtime's planner."""
        return self.head_of(self.model, {}).lay_out({})

    @cached_property
    def file_head(self) -> int | None:
        """With the offsets that the file holds. None if they are damaged, which is no obstacle to new ones."""
        try:
            fixed = stored_offsets(self.model)
            return self.head_of(self.model, fixed).lay_out(fixed).head if fixed else self.own_layout.head
        except InputError:
            return None

    def needs(self, head: int) -> ArenaNeeds:
        if self.kernels is None:
            return ArenaNeeds(0, head, ())
        least = self._needs_of_no_head
        return least._replace(total=max(least.total, round_up(head + least.tail, ALIGNMENT)))

    @cached_property
    def _needs_of_no_head(self) -> ArenaNeeds:
        assert self.kernels is not None
        return arena_needs(self.model, self.kernels, 0, self.requests)

    def reserved_bytes(self) -> dict[str, int]:
        return {DEFAULT_MEMORY: self.needs(0).tail}

    @cached_property
    def why_it_cannot_run(self) -> str | None:
        reasons = [*support.defects(self.model), *support.missing_kernels(self.model)]
        return support.cannot_run_message(reasons) if reasons else None

    @property
    def scratch_operators(self) -> tuple[str, ...]:
        """Those that are reached, and may ask for scratch that is not counted."""
        unknown = set(self.unknown_scratch)
        return tuple(dict.fromkeys(operation.op for operation in self.model.walk() if operation in unknown))

    def not_counted(self) -> Iterator[str]:
        if self.kernels is None:
            asking = listed(self.scratch_operators, 3) if self.scratch_operators else "optimised kernels"
            yield f"The whole arena is larger: it also holds the runtime's own records and the scratch of {asking}."
            yield "To count those, name your chip, as in `--target cortex-m4`. `memplan targets` lists the names."
            return
        if support.missing_kernels(self.model):
            yield "Not counted: what the kernels that TFLite Micro lacks would need, if you wrote them yourself."
        if operators := dict.fromkeys(operation.op for operation in self.unknown_scratch):
            yield f"Not counted: the scratch of {listed(operators, 50)}, whose size is not known. Leave room for it."
        if second := resource_arena_bytes(self.model, self.kernels):
            yield f"Not counted: a second arena of {second:,} B, which your firmware must give for resource variables."
        if unknown := self.needs(0).unknown:
            yield f"Not counted: the runtime's records for {listed(unknown, 50)}, whose size is not known."


def build_for(graph: Graph, target: str | None, kernels: Kernels | None) -> Build:
    assert graph.origin is not None
    original = _build(graph.origin.data, target, kernels)
    return _rewritten_build(graph.origin.rewritten, original) if graph.origin.rewritten else original


@lru_cache(maxsize=1)  # each pass asks again
def _build(data: bytes, target: str | None, kernels: Kernels | None) -> Build:
    return Build(parse_model(data), target, kernels)


@lru_cache(maxsize=2)
def _rewritten_build(data: bytes, original: Build) -> Build:
    return Build(parse_model(data), original.target, original.kernels, original)


def _scratch_register(name: str, size: int) -> Register:
    return Register(id=name, bytes=size, attrs={SCRATCH: True})


def _no_requests(model: Model, operation: Operation) -> tuple[int, ...] | None:
    """None if it may ask. Packed or compressed weights are unpacked into scratch, whatever the operator."""
    tensors = [model.tensors[key] for key in operation.reads]
    packed = any(tensor.type == "int4" or tensor.bytes is None for tensor in tensors)
    compressed = COMPRESSED in model.metadata and any(tensor.constant_bytes for tensor in tensors)
    return None if packed or compressed or operation.op not in without_scratch() | {DECODE} else ()
