"""The plan that a program holds."""

from collections.abc import Iterator, Mapping

from memplan.formats.executorch.buffers import Buffer
from memplan.formats.executorch.graph import Lowered, lower_program
from memplan.formats.executorch.program import Program
from memplan.model.faults import Fault
from memplan.model.graph import Graph
from memplan.model.plans import Assessment, Memory, Placement, Plan, Summary
from memplan.model.source import StoredPlan
from memplan.util.errors import listed, quoted
from memplan.util.units import round_up

THE_FILE = "the file"


def read_stored(program: Program) -> StoredPlan:
    lowered = lower_program(program, as_stored=True)
    graph, buffers = lowered.graph, lowered.buffers
    offsets = {name: place.offset for buffer in buffers.values() for name, place in buffer.places.items()}
    arenas = {name: _arena_bytes(buffer, graph.alignment) for name, buffer in buffers.items()}
    placements = _placements(graph, offsets, {name: number for number, name in enumerate(buffers)})
    roots = [register for register in graph.registers if register.view_of is None]
    state = sum(round_up(register.bytes, graph.alignment) for register in roots if register.persistable)
    summary = Summary(
        arena_bytes=sum(arenas.values()),
        shared_bytes=max(sum(arenas.values()) - state, 0),
        lower_bound_bytes=0,
        unshared_bytes=sum(round_up(register.bytes, graph.alignment) for register in roots if not register.external),
        external_bytes=sum(register.bytes for register in roots if register.external),
    )
    runtime = Assessment(
        total_bytes=sum(buffer.bytes for buffer in buffers.values()),
        extra_bytes={
            name: buffer.bytes - arenas[name] for name, buffer in buffers.items() if buffer.bytes > arenas[name]
        },
        bounds_total=True,
        placed_by=THE_FILE,
    )
    memories = {name: Memory(size, graph.alignment) for name, size in arenas.items()}
    plan = Plan(graph=graph, placements=placements, memories=memories, summary=summary, runtime=runtime)
    return StoredPlan(THE_FILE, plan, tuple(_unused_outside(program, lowered)), _padding_assumptions(buffers, arenas))


def _padding_assumptions(buffers: Mapping[str, Buffer], arenas: Mapping[str, int]) -> tuple[str, ...]:
    short = {
        name: buffer.padding
        for name, buffer in buffers.items()
        if buffer.bytes - arenas[name] < buffer.padding and not buffer.holds_only_state
    }
    if not short:
        return ()
    after = f"{max(short.values())} readable bytes after the planned buffer{'s' * (len(short) > 1)} {listed(short)}"
    return (f"your program leaves {after}, because XNNPACK may read that far and the file reserves less",)


def _arena_bytes(buffer: Buffer, alignment: int) -> int:
    """The buffer without its padding."""
    top = max((round_up(place.end, alignment) for place in buffer.places.values()), default=0)
    return buffer.bytes if buffer.holds_only_state else min(buffer.bytes, max(buffer.bytes - buffer.padding, top))


def _placements(graph: Graph, offsets: Mapping[str, int], blocks: Mapping[str, int]) -> dict[str, Placement]:
    roots = {register.id: register.view_of or register.id for register in graph.registers}
    registers = {register.id: register for register in graph.registers}
    placements = {}
    for register in graph.registers:
        if not (root := registers[roots[register.id]]).external:
            placements[register.id] = Placement(offsets.get(root.id, 0), blocks[root.memory])
    for name, placement in placements.items():
        claims = registers[name].may_overwrite
        if overwritten := [other for other in claims if placements.get(other, ())[:2] == placement[:2]]:
            placements[name] = placement._replace(overwrites=overwritten[0])
    return placements


def _unused_outside(program: Program, lowered: Lowered) -> Iterator[Fault]:
    for name, buffer in lowered.buffers.items():
        method = program.methods[buffer.method]
        for index, tensor in method.tensors().items():
            is_unused = index not in lowered.homes[buffer.method]
            if (
                is_unused
                and (place := tensor.place)
                and place.memory_id == buffer.memory_id
                and place.end > buffer.bytes
            ):
                message = (
                    f"the unused tensor in value {index} of the method {quoted(method.name)} ends at byte {place.end}, "
                    f"but its planned buffer has only {buffer.bytes} B"
                )
                yield Fault("bounds", message, memory=name)
