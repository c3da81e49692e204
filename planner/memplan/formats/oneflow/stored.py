"""The placement that a OneFlow Plan came with, as a plan of ours that the verifier can judge."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from memplan.formats.oneflow.document import PlanDocument, Regst, parse_plan, required
from memplan.formats.oneflow.reading import read_graph
from memplan.formats.oneflow.regsts import separate_header_bytes
from memplan.model.faults import Fault
from memplan.model.graph import Graph, Origin, Register
from memplan.model.options import Options
from memplan.model.plans import NOT_SHARED, Memory, Placement, Plan, Summary
from memplan.model.source import Bindings, Source, StoredPlan
from memplan.util.errors import InputError, quoted
from memplan.util.units import MAX_BYTES, round_up


class _StoredPlace(NamedTuple):
    allocation: tuple[str, int]  # a chunk, a block outside any chunk, or a private regst
    offset: int
    mem_shared_id: int


def read_source(origin: Origin, bindings: Bindings) -> Source:
    bindings.refuse_any("a OneFlow Plan")
    plan = parse_plan(origin)
    graph = replace(read_graph(plan), origin=origin)
    return Source(origin.name, graph, partial(read_stored, plan, graph))


def read_stored(plan: PlanDocument, graph: Graph) -> StoredPlan:
    registers = {int(register.id): register for register in graph.registers}
    stream_ordered = _stream_ordered_colours(plan, registers) if plan.legacy else {}
    spots = _legacy_places(plan, stream_ordered) if plan.legacy else _modern_places(plan, registers)
    sizes: dict[tuple[str, tuple[str, int]], int] = defaultdict(int)
    for regst_id, spot in spots.items():
        register = registers[regst_id]
        end = spot.offset + round_up(register.bytes, graph.alignment) * register.register_num
        sizes[register.memory, spot.allocation] = max(sizes[register.memory, spot.allocation], end)
    bases, totals = {}, dict.fromkeys(sorted({memory for memory, _ in sizes}), 0)
    for (memory, allocation), size in sorted(sizes.items()):
        bases[memory, allocation] = totals[memory]
        totals[memory] += round_up(size, graph.alignment)
    if sum(totals.values()) > MAX_BYTES:
        raise InputError("its blocks come to more than 2^62 bytes")
    placements = {}
    for regst_id, spot in spots.items():
        register = registers[regst_id]
        offset = bases[register.memory, spot.allocation] + spot.offset
        placements[register.id] = Placement(offset, spot.mem_shared_id, next(iter(register.may_overwrite), None))
    stored = Plan(
        graph=graph,
        placements=placements,
        memories={name: Memory(size, graph.alignment) for name, size in totals.items()},
        summary=_summary(graph, sum(totals.values()), stream_ordered),
        options=Options(mode="blocks" if plan.legacy else "offsets"),
    )
    if not plan.legacy:
        return StoredPlan("OneFlow", stored, (*_size_faults(plan, registers), *_header_faults(plan, registers)))
    assumed = (
        "the tasks of one stream run one at a time, because regsts that they write, and that nothing reads, "
        "share bytes",
    )
    return StoredPlan("OneFlow", stored, assumptions=assumed if stream_ordered else ())


def _may_share(register: Register) -> bool:
    return register.enable_mem_sharing and register.register_num == 1 and register.bytes > 0


def _summary(graph: Graph, total: int, stream_ordered: Mapping[int, list[int]]) -> Summary:
    roots = [register for register in graph.registers if register.view_of is None]
    sizes = {r.id: round_up(r.bytes, graph.alignment) * r.register_num for r in roots}
    for members in stream_ordered.values():
        member_sizes = [sizes[str(member)] for member in members]
        total -= sum(member_sizes) - max(member_sizes)
    private = sum(sizes[register.id] for register in roots if not _may_share(register))
    return Summary(
        arena_bytes=total,
        shared_bytes=max(total - private, 0),
        lower_bound_bytes=0,
        unshared_bytes=sum(sizes.values()),
    )


def _modern_places(plan: PlanDocument, registers: Mapping[int, Register]) -> dict[int, _StoredPlace]:
    blocks = plan.blocks_by_id()
    spots = {}
    for regst in plan.regsts.values():
        block_id, offset = required(regst.node, "mem_block_id"), required(regst.node, "mem_block_offset")
        if offset < 0:
            raise InputError(f"{regst.node.place}: regst {regst.id} has the negative offset {offset}")
        shared_id = block_id if _may_share(registers[regst.id]) else NOT_SHARED
        chunk = blocks[block_id].get("chunk_id", -1)
        if chunk == -1:
            spots[regst.id] = _StoredPlace(("block", block_id), offset, shared_id)
        else:
            start = required(blocks[block_id], "chunk_offset")
            spots[regst.id] = _StoredPlace(("chunk", chunk), start + offset, shared_id)
    return spots


def _named(register: Register) -> str:
    return f"regst {quoted(register.name) if register.name else register.id}"


def _size_faults(plan: PlanDocument, registers: Mapping[int, Register]) -> Iterator[Fault]:
    chunks = {chunk.get("chunk_id"): chunk.get("mem_size", 0) for chunk in plan.blocks.children("chunk")}
    sizes = {}
    for block in plan.blocks.children("mem_block"):
        name, size, chunk = block.get("mem_block_id"), block.get("mem_size", 0), block.get("chunk_id", -1)
        sizes[name] = size
        start, room = block.get("chunk_offset", -1), chunks.get(chunk, 0)
        if chunk != -1 and not 0 <= start <= room - size:
            yield Fault(
                "bounds", f"block {name} spans bytes {start} to {start + size} of a chunk that has only {room} B"
            )
    for regst in plan.regsts.values():
        register, block_id = registers[regst.id], regst.node.get("mem_block_id")
        end = regst.node.get("mem_block_offset") + register.bytes * register.register_num
        if end > sizes[block_id]:
            message = f"{_named(register)} ends at byte {end} of block {block_id}, which has only {sizes[block_id]} B"
            yield Fault("bounds", message, registers=(register.id,))


def _header_faults(plan: PlanDocument, registers: Mapping[int, Register]) -> Iterator[Fault]:
    """A header is written once, at start-up, so it needs a block in which nothing else lies but an alias's header."""
    blocks = plan.blocks_by_id()
    holders = {regst.node.get("mem_block_id"): regst.id for regst in plan.regsts.values()}
    for regst in plan.regsts.values():
        register, block_id = registers[regst.id], regst.node.get("separated_header_mem_block_id", -1)
        if block_id not in blocks or register.view_of is not None:
            continue
        needed, room = separate_header_bytes(register) * register.register_num, blocks[block_id].get("mem_size", 0)
        place = f"the header of {_named(register)} lies in block {block_id}"
        if needed and block_id in holders:
            yield Fault("clobber", f"{place}, as does {_named(registers[holders[block_id]])}", registers=(register.id,))
        elif needed > room > 0:  # OneFlow allocates a header whose block is missing or empty
            yield Fault(
                "bounds", f"{place}, which has only {room} B of the {needed} B that it needs", registers=(register.id,)
            )
        holders[block_id] = regst.id


def _legacy_places(plan: PlanDocument, apart: Container[int]) -> dict[int, _StoredPlace]:
    spots = {}
    for regst in plan.regsts.values():
        colour = regst.node.get("mem_shared_id", NOT_SHARED)
        if colour == NOT_SHARED or colour in apart:
            spots[regst.id] = _StoredPlace(("regst", regst.id), 0, NOT_SHARED)
        else:
            spots[regst.id] = _StoredPlace(("block", colour), 0, colour)
    return spots


def _stream_ordered_colours(plan: PlanDocument, registers: Mapping[int, Register]) -> dict[int, list[int]]:
    """Colours of unread regsts on one work stream. The stream keeps these apart, and no edge shows it."""
    members: dict[int, list[Regst]] = defaultdict(list)
    for regst in plan.regsts.values():
        members[regst.node.get("mem_shared_id", NOT_SHARED)].append(regst)
    members.pop(NOT_SHARED, None)
    return {
        colour: [regst.id for regst in regsts]
        for colour, regsts in members.items()
        if len({regst.producer for regst in regsts}) == len(regsts) > 1
        and len({regst.producer >> 21 for regst in regsts}) == 1
        and all(not regst.consumers and _may_share(registers[regst.id]) for regst in regsts)
    }
