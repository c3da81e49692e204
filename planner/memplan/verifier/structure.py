"""What must hold of a placement whatever order the tasks run in."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from memplan.model.dtypes import BITS
from memplan.model.faults import Fault
from memplan.model.numbering import element_sizes
from memplan.model.plans import NOT_SHARED
from memplan.util.bulk import Bools, Ints, exact_ints, ints
from memplan.util.errors import quoted
from memplan.verifier.uses import GIVEN, MemoryUses

Problem = tuple[int, str, str]  # a row, the kind of fault, and what is wrong


def structure_faults(uses: MemoryUses) -> Iterator[Fault]:
    registers = uses.registers
    unplaced = np.flatnonzero(~(uses.is_placed | registers.has("view_of") | registers.has("external")))
    problems = [(row, "placement", "has no offset") for row in unplaced.tolist()]
    problems += [*_misalignments(uses), *_misplacements(uses), *_excesses(uses)]
    for row, kind, problem in sorted(dict.fromkeys(problems), key=lambda found: found[0]):
        yield Fault(kind, f"{uses.shown(uses.name(row))} {problem}", (uses.name(row),), memory=registers["memory"][row])
    yield from _inplace_faults(uses)
    yield from _block_faults(uses)


def _where(wrong: Bools, *columns: Ints) -> Iterator[tuple[int, ...]]:
    return zip(*(column[wrong].tolist() for column in columns), strict=True)


def _addresses(uses: MemoryUses) -> tuple[Ints, Ints]:
    """The rows of the registers in an arena, views included, and where each starts."""
    rows = np.flatnonzero(uses.is_placed[uses.root])
    return rows, uses.spans(uses.root[rows])[0] + uses.start[rows]


def _misalignments(uses: MemoryUses) -> Iterator[Problem]:
    graph, (rows, address) = uses.plan.graph, _addresses(uses)
    root = uses.root[rows]
    has_copies = uses.registers.has("register_num")[root]
    second = address + np.where(has_copies, uses.padded[root], 0)
    of_arena = np.where(root == rows, graph.alignment, 1)
    for unit in (uses.registers.ints("alignment")[rows], element_sizes(graph)[rows], of_arena):
        if unit.max(initial=1) == 1:
            continue
        for row, at, own in _where(is_off := address % unit != 0, rows, address, unit):
            yield row, "alignment", f"is at offset {at}, which is not a multiple of its alignment, {own}"
        for row, at, own in _where(~is_off & (second % unit != 0), rows, second, unit):
            yield (
                row,
                "alignment",
                f"has its second copy at offset {at}, which is not a multiple of its alignment, {own}",
            )


def _misplacements(uses: MemoryUses) -> Iterator[Problem]:
    rows, address = _addresses(uses)
    stated, pin = uses.spots.offset[rows], uses.registers.ints("pinned_offset", 0)[rows]
    for row, given, at in _where(uses.spots.is_placed[rows] & (stated != address), rows, stated, address):
        base = uses.shown(uses.name(uses.root[row]))
        yield row, "placement", f"is at offset {given}, but as a view of {base} it must be at {at}"
    for row, at, pinned in _where(uses.registers.has("pinned_offset")[rows] & (pin != address), rows, address, pin):
        yield row, "placement", f"is at offset {at}, but is pinned at {pinned}"


def _excesses(uses: MemoryUses) -> Iterator[Problem]:
    names, memories, rows = uses.registers["memory"], uses.plan.memories, np.flatnonzero(uses.is_placed)
    sizes = exact_ints([memories[name].bytes if name in memories else -1 for name in dict.fromkeys(names)])
    size, (begin, end) = sizes[uses.registers.labels("memory")[rows]], uses.spans(rows)
    for row, low, high in _where((begin < 0) | (end > size), rows, begin, end):
        if (name := names[row]) in memories:
            memory = f"{uses.shown_memory(name)}, which has only {memories[name].bytes} B"
            yield row, "bounds", f"spans bytes {low} to {high} of {memory}"
        else:
            yield row, "bounds", f"is in the memory {quoted(name)}, which the plan does not list"


def _inplace_faults(uses: MemoryUses) -> Iterator[Fault]:
    operands = cache(partial(_operands_by_root, uses))
    for row, source in sorted(uses.spots.overwrites.items()):
        if problem := _inplace_problem(uses, row, source, operands):
            name, tasks = uses.name(row), () if uses.writer[row] == GIVEN else (uses.task_id(uses.writer[row]),)
            result, operand = uses.shown_pair(name, source)
            yield Fault("inplace", f"{result} overwrites {operand} in place, but {problem}", (source, name), tasks)


def _operands_by_root(uses: MemoryUses, position: int) -> dict[int, list[str]]:
    found = defaultdict(list)
    for name in uses.tasks["reads"][position] + uses.tasks["updates"][position]:
        found[int(uses.root[uses.numbers.row[name]])].append(name)
    return found


def _inplace_problem(
    uses: MemoryUses, result: int, source: str, operands: Callable[[int], dict[int, list[str]]]
) -> str | None:
    registers, offset, writer = uses.registers, uses.spots.offset, int(uses.writer[result])
    if writer == GIVEN or source not in registers["may_overwrite"][result]:
        return "its may_overwrite does not allow that"
    root = int(uses.root[operand := uses.numbers.row[source]])
    if not uses.spots.is_placed[root] or registers["memory"][root] != registers["memory"][result]:
        return "they are not in one arena"
    if int(offset[root]) + int(uses.start[operand]) != offset[result]:
        return "they do not start at the same byte"
    if uses.padded[operand] != uses.padded[result]:
        return "their sizes differ"
    if registers["bytes"][result] != registers["bytes"][operand] and _may_be_cast_or_broadcast(uses, operand, result):
        return "their sizes are equal only after rounding to the alignment"
    for other in operands(writer)[root]:
        if other != source:
            return f"{uses.shown_task(writer)} also uses those bytes as {uses.shown(other)}"
    return None


def _may_be_cast_or_broadcast(uses: MemoryUses, operand: int, result: int) -> bool:
    size, dtype = uses.registers["bytes"], uses.registers["dtype"]
    if dtype[operand] is None or dtype[result] is None:
        return bool(size[result] >= 2 * size[operand] or size[operand] >= 2 * size[result])
    return bool(size[result] > size[operand] or BITS[dtype[result]] != BITS[dtype[operand]])


def _block_faults(uses: MemoryUses) -> Iterator[Fault]:
    """A runtime may allocate each block by itself, so the ids must describe the same layout as the offsets."""
    rows = np.flatnonzero(uses.is_placed & (uses.padded != 0))
    (begin, end), number, memory = uses.spans(rows), uses.spots.block[rows], uses.registers.labels("memory")[rows]
    _, firsts, block = np.unique(number, return_index=True, return_inverse=True)
    first = np.where(number == NOT_SHARED, np.arange(len(rows)), firsts[block])  # the place of its block's first
    is_apart = (memory != memory[first]) | ((begin != begin[first]) & (uses.plan.options.mode == "blocks"))
    for one, other, shared_id in _where(is_apart, rows[first], rows, number):
        names = uses.name(one), uses.name(other)
        message = f"{' and '.join(uses.shown_pair(*names))} have mem_shared_id {shared_id}, but are not in one block"
        yield Fault("block", message, names)
    lowest, highest = begin.copy(), end.copy()
    np.minimum.at(lowest, first, begin)
    np.maximum.at(highest, first, end)
    spans, memories = _where(first == np.arange(len(rows)), ints(rows), lowest, highest), uses.registers["memory"]
    yield from _overlapping_blocks(uses, [(memories[row], low, high, uses.name(row)) for row, low, high in spans])


def _overlapping_blocks(uses: MemoryUses, spans: list[tuple[str, int, int, str]]) -> Iterator[Fault]:
    highest = None
    for span in sorted(spans):
        memory, begin, end, name = span
        if highest and highest[0] == memory and begin < highest[2]:
            overlap = (begin, min(end, highest[2]))
            both = " and ".join(uses.shown_pair(highest[3], name))
            message = f"the blocks of {both} overlap at bytes {begin} to {overlap[1]}"
            yield Fault("block", message, (highest[3], name), memory=memory, bytes=overlap)
        if not highest or (memory, end) > (highest[0], highest[2]):
            highest = span
