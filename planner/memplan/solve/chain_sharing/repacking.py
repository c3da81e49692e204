"""One memory laid out again: the chains that may share become one region, and all other blocks move whole."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from memplan.lifetimes.edges import runtime_edges
from memplan.lifetimes.storages import Storage, StorageMap
from memplan.model.plans import NOT_SHARED, Placement, Plan, Region
from memplan.solve.budget import Budget
from memplan.solve.packing.conflicts import Conflicts, pack_conflicts
from memplan.solve.problem import plain_intervals
from memplan.solve.stacking import runs_of_bytes, stack_blocks
from memplan.util.bulk import Ints, ints

MOST_REGISTERS = 8_000  # in one memory; the matrix of conflicts is quadratic


def repack_memory(plan: Plan, joined: Plan, storage_map: StorageMap, memory: str, budget: Budget) -> Plan:
    """`plan` itself unless the memory gets smaller. In `storage_map` and `joined` the chains are merged."""
    solid = [s for s in storage_map.storages if s.register.memory == memory and s.size and not s.register.external]
    inside = np.array([s.may_share and s.region == storage_map.merged_chains[0] for s in solid], dtype=bool)
    members = [storage for storage, is_inside in zip(solid, inside, strict=True) if is_inside]
    pinned = any(r.pinned_offset is not None and r.memory == memory for r in storage_map.graph.registers)
    height = plan.memories[memory].bytes
    if pinned or not 1 < len(members) <= MOST_REGISTERS or height <= joined.memories[memory].bytes:
        return plan
    region = next(r for r in joined.regions if r.memory == memory and _is_merged(r, storage_map))
    offsets = _offsets(plan, solid)
    offsets[inside] = _pack_together(plan, joined, storage_map, members, region, budget)
    old_ids = ints([plan.placements[storage.register.id].mem_shared_id for storage in solid])
    private = (old_ids == NOT_SHARED) & ~inside
    block = _blocks(old_ids, private, inside, offsets[inside] if plan.options.mode == "blocks" else 0)
    size, alignment = _extents(solid)
    everything_at_once = plain_intervals(np.zeros_like(size), np.ones_like(size), size, alignment)
    offsets = stack_blocks(everything_at_once, block, _from_lowest(offsets, block), budget)
    ends = offsets + size
    if ends.max() >= height or (offsets % alignment).any():
        return plan
    ids = np.full_like(block, NOT_SHARED)
    first_unused = 1 + max(spot.mem_shared_id for spot in plan.placements.values())
    ids[~private] = first_unused + runs_of_bytes(offsets[~private], block[~private])
    region = region._replace(bytes=_bytes_of_blocks(offsets[inside], size[inside], block[inside]))
    spots = dict(zip(solid, zip(offsets.tolist(), ids.tolist(), strict=True), strict=True))
    return replace(
        plan,
        placements=_move_blocks(plan, storage_map, spots),
        memories={**plan.memories, memory: plan.memories[memory]._replace(bytes=int(ends.max()))},
        regions=_regions(plan, joined, storage_map, region),
    )


def _pack_together(
    plan: Plan, joined: Plan, storage_map: StorageMap, members: Sequence[Storage], region: Region, budget: Budget
) -> Ints:
    problem = Conflicts(*_extents(members), *_units(plan, storage_map, members), _find_conflicts(storage_map, members))
    starts = [_offsets(plan, members), _offsets(joined, members)]
    return pack_conflicts(problem, starts, plan.options.mode == "blocks", region.lower_bound_bytes, budget)


def _units(plan: Plan, storage_map: StorageMap, members: Sequence[Storage]) -> tuple[Ints, Ints]:
    """A result stays where it is against an input that it lies on, in place or in part."""
    offsets, row = _offsets(plan, members), {storage: index for index, storage in enumerate(members)}
    unit = np.arange(len(members))
    for result, index in row.items():
        register = result.register
        for name in (*register.may_overwrite, *(overlap.register for overlap in register.may_overlap)):
            source = row.get(storage_map.aliases[name].storage, index)
            if -result.size < offsets[index] - offsets[source] < members[source].size:
                unit[unit == unit[index]] = unit[source]
    unit = _number_blocks(unit)
    return unit, _from_lowest(offsets, unit)


def _blocks(old_ids: Ints, private: NDArray[np.bool_], inside: NDArray[np.bool_], colours: Ints | int) -> Ints:
    """What moves as one: an old block, a register that may not share, or a colour of the new region."""
    labels = old_ids.copy()
    labels[private] = labels.max() + 1 + np.arange(private.sum())
    labels[inside] = -1 - colours
    return _number_blocks(labels)


def _number_blocks(labels: Ints) -> Ints:
    return ints(np.unique(labels, return_inverse=True)[1])


def _from_lowest(offsets: Ints, group: Ints) -> Ints:
    lowest = np.full(group.max() + 1, offsets.max())
    np.minimum.at(lowest, group, offsets)
    return ints(offsets - lowest[group])


def _bytes_of_blocks(offsets: Ints, size: Ints, block: Ints) -> int:
    """Other blocks may lie between them."""
    heights = np.zeros(block.max() + 1, np.int64)
    np.maximum.at(heights, block, _from_lowest(offsets, block) + size)
    return int(heights.sum())


def _extents(storages: Sequence[Storage]) -> tuple[Ints, Ints]:
    return ints([s.size * s.register.register_num for s in storages]), ints([s.alignment for s in storages])


def _offsets(plan: Plan, storages: Sequence[Storage]) -> Ints:
    return ints([plan.placements[storage.register.id].offset for storage in storages])


def _move_blocks(plan: Plan, storage_map: StorageMap, spots: Mapping[Storage, tuple[int, int]]) -> dict[str, Placement]:
    placements = dict(plan.placements)
    for name, (storage, start) in storage_map.aliases.items():
        if storage in spots:
            offset, block = spots[storage]
            placements[name] = placements[name]._replace(offset=offset + start, mem_shared_id=block)
    return placements


def _is_merged(region: Region, storage_map: StorageMap) -> bool:
    return not set(region.chains).isdisjoint(storage_map.merged_chains)


def _regions(plan: Plan, joined: Plan, storage_map: StorageMap, merged: Region) -> tuple[Region, ...]:
    """Fewer registers are barred from sharing once chains are merged, so that region is `joined`'s."""
    kept = [r for r in plan.regions if r.memory != merged.memory or (r.chains and not _is_merged(r, storage_map))]
    barred = [r for r in joined.regions if r.memory == merged.memory and not r.chains]
    return tuple(sorted([*barred, merged, *kept], key=lambda region: list(plan.memories).index(region.memory)))


def _find_conflicts(storage_map: StorageMap, members: Sequence[Storage]) -> NDArray[np.bool_]:
    """Whether two storages have to lie apart: neither the rules of one chain nor the graph's edges order them."""
    count = len(storage_map.graph.tasks)
    first = ints([-1 if storage.writer is None else storage.writer for storage in members])
    last = ints([count if storage.lasting else max(storage.users, default=-1) for storage in members])
    chain = ints([storage.chain for storage in members])
    stays_in_chain = np.array([not storage.outside_chains for storage in members])
    now, next_time = _writers_after_users(storage_map, members)
    ordered = now & next_time.T if storage_map.graph.execution == "pipelined" else now
    follows = (last[:, None] < first) & (ordered | ((chain[:, None] == chain) & stays_in_chain[:, None]))
    return np.asarray(~(follows | follows.T))


def _writers_after_users(storage_map: StorageMap, members: Sequence[Storage]) -> NDArray[np.bool_]:
    """[k, a, b]: whether b's writer, k iterations later, waits for all users of a."""
    count, rows = len(storage_map.graph.tasks), len(members)
    written, reached = [0] * 2 * count, [0] * 2 * count
    for row, storage in enumerate(members):
        if storage.writer is not None:
            written[storage.writer] |= 1 << row
            written[storage.writer + count] |= 1 << (row + rows)
    edges = runtime_edges(storage_map)
    for source, target in edges[np.argsort(-edges[:, 0])].tolist():
        reached[source] |= reached[target] | written[target]
    packed = bytearray()
    for storage in members:
        common = (1 << 2 * rows) - 1
        for user in storage.users:
            common &= reached[user]
        packed += common.to_bytes(rows // 4 + 1, "little")
    bits = np.unpackbits(np.frombuffer(packed, np.uint8).reshape(rows, -1), axis=1, count=2 * rows, bitorder="little")
    return bits.view(np.bool_).reshape(rows, 2, rows).swapaxes(0, 1)
