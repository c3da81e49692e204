"""A whole program as one graph. Each method is a chain, and each of its planned buffers is a memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from memplan.formats.builder import GraphBuilder
from memplan.formats.executorch import xnnpack
from memplan.formats.executorch.branches import StoredLowering
from memplan.formats.executorch.buffers import Buffer, alignment_of, shared_state
from memplan.formats.executorch.kernels import kernel_table
from memplan.formats.executorch.lowering import MethodLowering
from memplan.formats.executorch.program import DELEGATE, KERNEL, Method, Program
from memplan.formats.executorch.roles import Roles, is_opaque
from memplan.model.graph import DEFAULT_MEMORY, Graph, Register
from memplan.model.source import Bindings
from memplan.util.errors import listed, located, quoted
from memplan.util.units import round_up


class Lowered(NamedTuple):
    graph: Graph
    buffers: Mapping[str, Buffer]  # by memory
    homes: Mapping[int, Mapping[int, str]]  # by method and then by value: the register whose offset it is to have


def lower_program(program: Program, *, as_stored: bool = False) -> Lowered:
    """With `as_stored`, the graph is made to check the file's offsets and not to find new ones."""
    methods = {number: one for number, one in enumerate(program.methods) if one.instructions or _memory_ids(one)}
    builder, memories = GraphBuilder(kernel_table(), Bindings()), _memory_names(methods)
    lowerings: dict[int, MethodLowering] = {}
    buffers: dict[str, Buffer] = {}
    for chain, (number, method) in enumerate(methods.items()):
        prefix = f"{method.name}/" if len(methods) > 1 else ""
        kind = StoredLowering if as_stored else MethodLowering
        lowering = kind(builder, Roles(method), chain, prefix, memories[number], alignment_of(method))
        with located(f"method {quoted(method.name)}"):
            lowering.lower()
        lowerings[number] = lowering
        buffers |= {name: _buffer(lowering, number, memory_id) for memory_id, name in memories[number].items()}
    alignments = [lowering.alignment for lowering in lowerings.values()] or [1]
    for name in (name for name, buffer in buffers.items() if not buffer.places):
        register = _reserved(name, 0, buffers[name].bytes // min(alignments) * min(alignments), "unused")
        builder.registers[register.id] = register
    if not as_stored:
        _pin(builder, buffers, [name for lowering in lowerings.values() for name in lowering.fixed], max(alignments))
    for name, register in builder.registers.items():
        if register.alignment == min(alignments) > 1:
            builder.registers[name] = replace(register, alignment=1)
    inputs = [name for lowering in lowerings.values() for name in lowering.inputs]
    outputs = [name for lowering in lowerings.values() for name in lowering.outputs]
    graph = builder.finish(inputs, outputs, alignment=min(alignments), notes=tuple(_notes(program)))
    return Lowered(graph, buffers, {number: lowering.homes for number, lowering in lowerings.items()})


def _memory_ids(method: Method) -> list[int]:
    used = {tensor.place.memory_id for tensor in method.tensors().values() if tensor.place}
    return [index for index, size in enumerate(method.buffer_sizes) if index and (size or index in used)]


def _memory_names(methods: Mapping[int, Method]) -> dict[int, dict[int, str]]:
    ids = {number: _memory_ids(method) for number, method in methods.items()}
    is_alone = sum(map(len, ids.values())) == 1
    return {
        number: {index: DEFAULT_MEMORY if is_alone else f"{method.name}.{index}" for index in ids[number]}
        for number, method in methods.items()
    }


def _buffer(lowering: MethodLowering, number: int, memory_id: int) -> Buffer:
    method, size = lowering.method, lowering.method.buffer_sizes[memory_id]
    places = {name: place for name, place in lowering.places.items() if place.memory_id == memory_id}
    delegates = [instruction for instruction in method.instructions if instruction.kind == DELEGATE]
    padding = xnnpack.PADDING if any(delegate.op == xnnpack.BACKEND for delegate in delegates) else 0
    if any(map(is_opaque, delegates)):
        top = max((place.end for place in places.values()), default=0)
        padding = max(padding, size - round_up(top, lowering.alignment))
    unused = (tensor.place for index, tensor in lowering.tensors.items() if index not in lowering.homes)
    return Buffer(
        method=number,
        memory_id=memory_id,
        bytes=size,
        padding=padding,
        least_bytes=max((place.bytes for place in unused if place and place.memory_id == memory_id), default=0),
        places=places,
        state=frozenset(name for name in places if lowering.builder.registers[name].persistable),
        is_fixed=not lowering.fixed.isdisjoint(places),
    )


def _pin(builder: GraphBuilder, buffers: Mapping[str, Buffer], fixed: Sequence[str], alignment: int) -> None:
    for buffer in buffers.values():
        for name in buffer.state if buffer.holds_only_state else buffer.places.keys() & fixed:
            builder.change(name, pinned_offset=buffer.places[name].offset)
    for place, offset, owners, sparing, _ in shared_state(buffers, alignment):
        for buffer in map(buffers.__getitem__, owners):
            for name in (name for name in buffer.state if buffer.places[name].overlaps(place)):
                builder.change(name, pinned_offset=offset + buffer.places[name].offset - place.offset)
        for memory in (memory for memory in sparing if not buffers[memory].holds_only_state):
            register = _reserved(memory, offset, place.bytes, f"state of {owners[0]}")
            builder.registers[register.id] = register


def with_room_to_grow(graph: Graph, buffers: Mapping[str, Buffer]) -> Graph:
    """The graph with every method kept off the state of others, also where its buffer now ends below that."""
    alignment = max([graph.alignment, *(register.alignment for register in graph.registers)])
    more = (
        _reserved(memory, state.offset, state.place.bytes, f"state of {state.owners[0]}")
        for state in shared_state(buffers, alignment)
        for memory in state.below
    )
    return replace(graph, registers=(*graph.registers, *more))


def _reserved(memory: str, offset: int, size: int, why: str) -> Register:
    name = f"{memory}/reserved@{offset}"
    return Register(
        id=name, name=f"kept free: {why}", bytes=size, memory=memory, persistable=True, pinned_offset=offset
    )


def _notes(program: Program) -> Iterator[str]:
    opaque = [one for method in program.methods for one in method.instructions if is_opaque(one)]
    if backends := sorted({one.op for one in opaque if one.kind == DELEGATE}):
        yield (
            f"memplan cannot tell which tensors the delegate {listed(backends)} writes, "
            "so its tensors keep their offsets and its calls keep their order."
        )
    if names := sorted({one.op for one in opaque if one.kind == KERNEL}):
        yield (
            f"memplan does not know the operator{'s' * (len(names) > 1)} {listed(names)}. To be safe, "
            "it assumes that such an operator changes all of its tensors."
        )
