"""Which results take over the bytes of an input that dies at their writer."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

from memplan.lifetimes.storages import Storage, StorageMap
from memplan.model.dtypes import BITS
from memplan.model.graph import Register
from memplan.util.errors import quoted
from memplan.util.units import round_up


class _Family(NamedTuple):
    """What the registers that follow each other in one place ask of that place."""

    pin: int | None
    alignment: int
    contested: bool  # another pinned register lies on its bytes at some time


def choose_inplace(storage_map: StorageMap) -> dict[str, str]:
    """For each result that runs in place, the input that it overwrites. Results are in rank order."""
    contested = _contested_pins(storage_map)
    families: dict[Storage, _Family] = {}
    taken: set[Storage] = set()
    overwrites = {}
    results = [storage for storage in storage_map.storages if storage.register.may_overwrite and storage.may_share]
    operands = {writer: sole_operands(storage_map, writer) for writer in {result.users[0] for result in results}}
    for result in sorted(results, key=lambda storage: storage.users[0]):
        for name in result.register.may_overwrite:
            source = storage_map.aliases[name].storage
            dies_here = source.users[-1] == result.writer
            is_free = source not in taken and name in operands[result.users[0]]
            if not (is_free and dies_here) or inplace_obstacle(storage_map, result, name):
                continue
            earlier = families.get(source) or _family_of(source, contested)
            if family := _join_families(earlier, _family_of(result, contested)):
                families[result] = family
                taken.add(source)
                overwrites[result.register.id] = name
                break
    return overwrites


def sole_operands(storage_map: StorageMap, position: int) -> set[str]:
    """The task's inputs whose storage it touches in no other way."""
    task = storage_map.graph.tasks[position]
    uses = Counter(storage_map.aliases[name].storage for name in (*set(task.reads), *task.writes, *task.updates))
    return {name for name in task.reads if uses[storage_map.aliases[name].storage] == 1}


def inplace_candidates(storage_map: StorageMap, results: Iterable[Storage]) -> Iterator[tuple[Storage, Storage]]:
    """Each result with the sources that it may overwrite, in an order of the tasks in which they die at its writer."""
    operands = cache(partial(sole_operands, storage_map))
    for result in results:
        for name in result.register.may_overwrite if result.may_share else ():
            if name in operands(result.users[0]) and not inplace_obstacle(storage_map, result, name):
                yield result, storage_map.storage_of(name)


def inplace_obstacle(storage_map: StorageMap, result: Storage, name: str) -> str | None:
    """What keeps the result from running in place on the operand `name`, whatever the order of the tasks."""
    source, start = storage_map.aliases[name]
    operand, own = storage_map.graph.registers[storage_map.index.row[name]], result.register
    if result.size != round_up(operand.bytes, storage_map.graph.alignment) or not _elements_line_up(own, operand):
        return f"it has {own.bytes:,} B and {quoted(name)} has {operand.bytes:,} B"
    if start or source.size != result.size:
        return f"{quoted(name)} is only a part of {quoted(source.register.id)}"
    if source.outlives_graph:
        return f"the caller reads {quoted(name)} after the last task"
    if not (source.may_share and result.may_share):
        return f"{quoted(own.id if source.may_share else name)} may not share its bytes"
    if source.chain != result.chain or source.outside_chains:
        return f"{quoted(name)} is used in another chain"
    if source.register.memory != own.memory:
        return f"{quoted(name)} is in another memory"
    return "one of the two has gaps" if source.register.gaps or own.gaps else None


def _elements_line_up(result: Register, operand: Register) -> bool:
    """Rounding can hide a cast or a broadcast. With no dtypes to go by, either shows as a factor of 2 or more."""
    if result.bytes == operand.bytes:
        return True
    if result.dtype and operand.dtype:
        return result.bytes < operand.bytes and BITS[result.dtype] == BITS[operand.dtype]
    return max(result.bytes, operand.bytes) < 2 * min(result.bytes, operand.bytes)


def _family_of(storage: Storage, contested: set[Storage]) -> _Family:
    return _Family(storage.register.pinned_offset, storage.alignment, storage in contested)


def _join_families(one: _Family, other: _Family) -> _Family | None:
    """Passing a pin on to another register must not make pins collide."""
    alignment = math.lcm(one.alignment, other.alignment)
    if one.pin == other.pin:
        return _Family(one.pin, alignment, one.contested or other.contested)
    pinned = other if one.pin is None else one
    if None not in (one.pin, other.pin) or pinned.contested or (pinned.pin or 0) % alignment:
        return None
    return pinned._replace(alignment=alignment)


def _contested_pins(storage_map: StorageMap) -> set[Storage]:
    by_memory = defaultdict(list)
    for storage in storage_map.storages:
        if storage.register.pinned_offset is not None and storage.size:
            by_memory[storage.register.memory].append((storage.register.pinned_offset, storage))
    contested: set[Storage] = set()
    for pins in by_memory.values():
        reach, highest = 0, pins[0][1]
        for offset, storage in sorted(pins, key=lambda pin: pin[0]):
            if offset < reach:
                contested.update((storage, highest))
            if offset + storage.size > reach:
                reach, highest = offset + storage.size, storage
    return contested
