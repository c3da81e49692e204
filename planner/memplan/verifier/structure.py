"""What must hold of a placement whatever order the tasks run in."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from memplan.model.dtypes import BITS, element_size
from memplan.model.faults import Fault
from memplan.model.graph import Register
from memplan.model.plans import NOT_SHARED, Placement
from memplan.util.errors import quoted
from memplan.verifier.uses import GIVEN, MemoryUses, padded


def structure_faults(uses: MemoryUses) -> Iterator[Fault]:
    registers, bases = uses.plan.graph.registers, dict(uses.placed)
    for row, (register, root) in enumerate(zip(registers, uses.root.tolist(), strict=True)):
        if root in bases:
            problems = _register_problems(uses, row, registers[root], bases[root].offset)
        elif row == root and not register.external:
            problems = iter([("placement", "has no offset")])
        else:
            continue
        for kind, problem in problems:
            yield Fault(kind, f"{quoted(register.id)} {problem}", (register.id,), memory=register.memory)
    yield from _inplace_faults(uses)
    yield from _block_faults(uses)


def _register_problems(uses: MemoryUses, row: int, root: Register, offset: int) -> Iterator[tuple[str, str]]:
    plan, register = uses.plan, uses.plan.graph.registers[row]
    address = offset + uses.start.get(row, 0)
    for unit in {register.alignment, element_size(register.dtype), plan.graph.alignment if root is register else 1}:
        if address % unit:
            yield "alignment", f"lies at {address}, which is not a multiple of {unit}"
        elif root.register_num > 1 and (second := address + padded(root, plan.graph.alignment)) % unit:
            yield "alignment", f"has its second copy at {second}, which is not a multiple of {unit}"
    if root is not register:
        stated = plan.placements.get(register.id)
        if stated and stated.offset != address:
            yield "placement", f"lies at {stated.offset}, but as a view of {quoted(root.id)} it is at {address}"
        return
    if register.pinned_offset not in (None, address):
        yield "placement", f"lies at {address}, but is pinned at {register.pinned_offset}"
    end, memory = address + uses.extents[row], plan.memories.get(register.memory)
    if memory is None:
        yield "bounds", f"is in the memory {quoted(register.memory)}, which the plan does not list"
    elif address < 0 or end > memory.bytes:
        yield "bounds", f"spans bytes {address} to {end} of {quoted(register.memory)}, which has {memory.bytes}"


def _inplace_faults(uses: MemoryUses) -> Iterator[Fault]:
    operands = cache(partial(_operands_by_root, uses))
    for name, placement in uses.plan.placements.items():
        source = placement.overwrites
        if source is not None and (problem := _inplace_problem(uses, name, source, placement, operands)):
            tasks = () if (writer := uses.writer_of(name)) == GIVEN else (uses.task_name(writer),)
            yield Fault("inplace", f"{quoted(name)} overwrites {quoted(source)}, but {problem}", (source, name), tasks)


def _operands_by_root(uses: MemoryUses, position: int) -> dict[str, list[str]]:
    task, found = uses.plan.graph.tasks[position], defaultdict(list)
    for name in task.reads + task.updates:
        found[uses.root_name(name)].append(name)
    return found


def _inplace_problem(
    uses: MemoryUses, name: str, source: str, placement: Placement, operands: Callable[[int], dict[str, list[str]]]
) -> str | None:
    plan, result, writer = uses.plan, uses.register(name), uses.writer_of(name)
    if writer == GIVEN or source not in result.may_overwrite:
        return "its may_overwrite does not allow that"
    root = uses.root_name(source)
    base = plan.placements.get(root)
    if base is None or uses.register(root).memory != result.memory:
        return "they are not in one arena"
    if base.offset + uses.start_of(source) != placement.offset:
        return "they do not start at the same byte"
    operand = uses.register(source)
    if padded(operand, plan.graph.alignment) != padded(result, plan.graph.alignment):
        return "their sizes differ"
    if result.bytes != operand.bytes and _may_be_cast_or_broadcast(operand, result):
        return "their sizes are alike only once they are rounded"
    for other in operands(writer)[root]:
        if other != source:
            return f"task {quoted(uses.task_name(writer))} also uses those bytes as {quoted(other)}"
    return None


def _may_be_cast_or_broadcast(operand: Register, result: Register) -> bool:
    if operand.dtype is None or result.dtype is None:
        return result.bytes >= 2 * operand.bytes or operand.bytes >= 2 * result.bytes
    return result.bytes > operand.bytes or BITS[result.dtype] != BITS[operand.dtype]


@dataclass(slots=True)
class _Block:
    first: Register
    first_offset: int
    begin: int
    end: int


def _block_faults(uses: MemoryUses) -> Iterator[Fault]:
    """A runtime may allocate each block by itself, so the ids must describe the same layout as the offsets."""
    registers, whole_blocks = uses.plan.graph.registers, uses.plan.options.mode == "blocks"
    blocks: dict[int | str, _Block] = {}
    for row, (offset, number, _) in uses.placed:
        register, end = registers[row], offset + uses.extents[row]
        if not register.bytes:
            continue
        if (key := register.id if number == NOT_SHARED else number) not in blocks:
            blocks[key] = _Block(register, offset, offset, end)
        block = blocks[key]
        if register.memory != block.first.memory or (whole_blocks and offset != block.first_offset):
            message = f"{quoted(block.first.id)} and {quoted(register.id)} have mem_shared_id {number}, but lie apart"
            yield Fault("block", message, (block.first.id, register.id))
        block.begin, block.end = min(block.begin, offset), max(block.end, end)
    yield from _overlapping_blocks([(b.first.memory, b.begin, b.end, b.first.id) for b in blocks.values()])


def _overlapping_blocks(spans: list[tuple[str, int, int, str]]) -> Iterator[Fault]:
    highest = None
    for span in sorted(spans):
        memory, begin, end, name = span
        if highest and highest[0] == memory and begin < highest[2]:
            overlap = (begin, min(end, highest[2]))
            message = f"the blocks of {quoted(highest[3])} and {quoted(name)} overlap at bytes {begin} to {overlap[1]}"
            yield Fault("block", message, (highest[3], name), memory=memory, bytes=overlap)
        if not highest or (memory, end) > (highest[0], highest[2]):
            highest = span
