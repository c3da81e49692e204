"""Which results take over the bytes of an input that dies at their writer."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from memplan.lifetimes.storages import Storage, StorageMap
from memplan.model.columns import Columns
from memplan.model.dtypes import BITS
from memplan.model.graph import Register, register_columns
from memplan.model.numbering import number_overwritable
from memplan.util.bulk import Bools, Ints, distinct, is_among
from memplan.util.errors import quoted

NO_OBSTACLE = -1
# In the order of the rules in `_obstacles`.
_OBSTACLES = (
    "a view has no bytes of its own",
    "it has {size:,} B and {operand} has {operand_size:,} B",
    "{operand} is only a part of {source}",
    "{operand} must be kept until the run ends",
    "{operand} may not share its bytes",
    "{result} may not share its bytes",
    "{operand} is used in another chain",
    "{operand} is in another memory",
    "one of the two has gaps",
)


class Claims(NamedTuple):
    """Every entry of a `may_overwrite`, by rising result. Registers are rows."""

    result: Ints
    operand: Ints
    source: Ints  # the operand's storage
    obstacle: Ints  # what keeps the result from running in place on it, whatever the order of the tasks
    is_sole: Bools  # the result's writer touches the source in no other way

    @property
    def is_open(self) -> Bools:
        return np.asarray(self.is_sole & (self.obstacle == NO_OBSTACLE))


class _Family(NamedTuple):
    """What the registers that follow each other in one place ask of that place."""

    pin: int | None
    alignment: int
    contested: bool  # another pinned register lies on its bytes at some time


def choose_inplace(storage_map: StorageMap) -> dict[str, str]:
    """For each result that runs in place, the input that it overwrites. Results are in rank order."""
    claims, index, registers = inplace_claims(storage_map), storage_map.index, register_columns(storage_map.graph)
    usable = np.flatnonzero(claims.is_open & (index.last_user[claims.source] == index.writer[claims.result]))
    usable = usable[np.argsort(index.writer[claims.result[usable]], kind="stable")]
    ids, pins, alignments = registers["id"], registers["pinned_offset"], storage_map.sharing.alignment
    contested, has_pins = _contested_pins(storage_map), bool(registers.rows_with("pinned_offset"))
    families: dict[int, _Family] = {}
    taken: set[int] = set()
    overwrites: dict[str, str] = {}
    for result, operand, source in zip(*(column[usable].tolist() for column in claims[:3]), strict=True):
        if source in taken or ids[result] in overwrites:
            continue
        if has_pins:
            earlier, own = (_Family(pins[row], int(alignments[row]), row in contested) for row in (source, result))
            if not (family := _join_families(families.get(source, earlier), own)):
                continue
            families[result] = family
        taken.add(source)
        overwrites[ids[result]] = ids[operand]
    return overwrites


def inplace_claims(storage_map: StorageMap) -> Claims:
    listed, index = number_overwritable(storage_map.graph), storage_map.index
    result, operand, source = listed.owners, listed.items, index.storage[listed.items]
    if not len(result):
        return Claims(result, operand, source, result, result > 0)
    reads = distinct(index.reads.owners << 32 | index.reads.items)
    uses = np.concatenate([reads, *(part.owners << 32 | part.items for part in (index.writes, index.updates))])
    touches, task = np.sort(uses >> 32 << 32 | index.storage[uses & 0xFFFFFFFF]), index.writer[result] << 32
    is_once = np.searchsorted(touches, task | source, side="right") - np.searchsorted(touches, task | source) == 1
    obstacle = _obstacles(storage_map, result, operand)
    return Claims(result, operand, source, obstacle, is_once & is_among(task | operand, reads))


def sole_operands(storage_map: StorageMap, position: int) -> set[str]:
    """The task's inputs whose storage it touches in no other way."""
    task = storage_map.graph.tasks[position]
    uses = Counter(storage_map.aliases[name].storage for name in (*set(task.reads), *task.writes, *task.updates))
    return {name for name in task.reads if uses[storage_map.aliases[name].storage] == 1}


def inplace_candidates(storage_map: StorageMap, results: Iterable[Storage]) -> Iterator[tuple[Storage, Storage]]:
    """Each result with the sources that it may overwrite, in an order of the tasks in which they die at its writer."""
    claims, sources = inplace_claims(storage_map), defaultdict(list)
    for row, source in zip(claims.result[claims.is_open].tolist(), claims.source[claims.is_open].tolist(), strict=True):
        sources[row].append(storage_map.by_row[source])
    return ((result, source) for result in results for source in sources.get(result.row, ()))


def _obstacles(storage_map: StorageMap, result: Ints, operand: Ints) -> Ints:
    registers, index, own = register_columns(storage_map.graph), storage_map.index, storage_map.sharing
    source, memory, has_gaps = index.storage[operand], registers.labels("memory"), registers.has("gaps")
    differs = own.size[result] != own.size[operand]
    rounded = np.flatnonzero(~differs & (registers.ints("bytes")[result] != registers.ints("bytes")[operand]))
    pairs = zip(result[rounded].tolist(), operand[rounded].tolist(), strict=True)
    differs[rounded] = [not _elements_line_up(registers, *pair) for pair in pairs]
    rules = (
        index.storage[result] != result,
        differs,
        (index.start[operand] != 0) | (own.size[source] != own.size[result]),
        own.outlives_graph[source],
        ~own.may_share[source],
        ~own.may_share[result],
        (own.chain[source] != own.chain[result]) | own.leaves_chain[source],
        memory[source] != memory[result],
        has_gaps[source] | has_gaps[result],
    )
    return np.select(rules, list(range(len(_OBSTACLES))), NO_OBSTACLE)


def describe_obstacle(storage_map: StorageMap, claims: Claims, number: int) -> str:
    registers = register_columns(storage_map.graph)
    result, operand, source = (registers.at(column[number]) for column in claims[:3])
    names = {"result": quoted(result.id), "operand": quoted(operand.id), "source": quoted(source.id)}
    return _OBSTACLES[int(claims.obstacle[number])].format(size=result.bytes, operand_size=operand.bytes, **names)


def _elements_line_up(registers: Columns[Register], result: int, operand: int) -> bool:
    """Of two whose bytes differ. Rounding can hide a cast or a broadcast. With no dtypes, a factor of 2 shows it."""
    sizes, dtypes = registers["bytes"], registers["dtype"]
    if dtypes[result] and dtypes[operand]:
        return bool(sizes[result] < sizes[operand] and BITS[dtypes[result]] == BITS[dtypes[operand]])
    return bool(max(sizes[result], sizes[operand]) < 2 * min(sizes[result], sizes[operand]))


def _join_families(one: _Family, other: _Family) -> _Family | None:
    """Passing a pin on to another register must not make pins collide."""
    alignment = math.lcm(one.alignment, other.alignment)
    if one.pin == other.pin:
        return _Family(one.pin, alignment, one.contested or other.contested)
    pinned = other if one.pin is None else one
    if None not in (one.pin, other.pin) or pinned.contested or (pinned.pin or 0) % alignment:
        return None
    return pinned._replace(alignment=alignment)


def _contested_pins(storage_map: StorageMap) -> set[int]:
    registers, by_memory = register_columns(storage_map.graph), defaultdict(list)
    for row in registers.rows_with("pinned_offset"):
        if size := int(storage_map.sharing.size[row]):
            by_memory[registers["memory"][row]].append((registers["pinned_offset"][row], row, size))
    contested: set[int] = set()
    for pins in by_memory.values():
        reach, highest = 0, pins[0][1]
        for offset, row, size in sorted(pins):
            if offset < reach:
                contested.update((row, highest))
            if offset + size > reach:
                reach, highest = offset + size, row
    return contested
