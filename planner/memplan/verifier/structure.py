"""What must hold of a placement whatever order the tasks run in."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial

from memplan.errors import quoted
from memplan.model.dtypes import element_size
from memplan.model.faults import Fault
from memplan.model.graph import Register
from memplan.model.plans import NOT_SHARED, Placement
from memplan.verifier.program import Program


def structure_faults(program: Program) -> Iterator[Fault]:
    for name, register in program.registers.items():
        for kind, problem in _register_problems(program, register):
            yield Fault(kind, f"{quoted(name)} {problem}", (name,), memory=register.memory)
    yield from _inplace_faults(program)
    yield from _block_faults(program)


def _register_problems(program: Program, register: Register) -> Iterator[tuple[str, str]]:
    plan, root = program.plan, program.registers[program.root[register.id]]
    base = plan.placements.get(root.id)
    if root.external:
        return
    if base is None:
        if root is register:
            yield "placement", "has no offset"
        return
    address = base.offset + program.start[register.id]
    for unit in {
        register.alignment,
        element_size(register.dtype),
        plan.graph.alignment if root is register else 1,
    }:
        if address % unit:
            yield "alignment", f"lies at {address}, which is not a multiple of {unit}"
    if root is not register:
        stated = plan.placements.get(register.id)
        if stated and stated.offset != address:
            yield (
                "placement",
                f"lies at {stated.offset}, but as a view of {quoted(root.id)} it is at {address}",
            )
        return
    if register.pinned_offset not in (None, address):
        yield "placement", f"lies at {address}, but is pinned at {register.pinned_offset}"
    end, memory = address + program.extent(register.id), plan.memories.get(register.memory)
    if memory is None:
        yield "bounds", f"is in the memory {quoted(register.memory)}, which the plan does not list"
    elif address < 0 or end > memory.bytes:
        yield (
            "bounds",
            f"spans bytes {address} to {end} of {quoted(register.memory)}, which has {memory.bytes}",
        )


def _inplace_faults(program: Program) -> Iterator[Fault]:
    operands = cache(partial(_operands_by_root, program))
    for name, placement in program.plan.placements.items():
        source = placement.overwrites
        if source is not None and (problem := _inplace_problem(program, name, source, placement, operands)):
            tasks = (program.task_name(program.writer[name]),) if name in program.writer else ()
            yield Fault("inplace", f"{quoted(name)} overwrites {quoted(source)}, but {problem}", (source, name), tasks)


def _operands_by_root(program: Program, position: int) -> dict[str, list[str]]:
    task, found = program.plan.graph.tasks[position], defaultdict(list)
    for name in task.reads + task.updates:
        found[program.root[name]].append(name)
    return found


def _inplace_problem(
    program: Program, name: str, source: str, placement: Placement, operands: Callable[[int], dict[str, list[str]]]
) -> str | None:
    if name not in program.writer or source not in program.registers[name].may_overwrite:
        return "its may_overwrite does not allow that"
    root = program.root[source]
    base = program.plan.placements.get(root)
    if base is None or program.registers[root].memory != program.registers[name].memory:
        return "they are not in one arena"
    if base.offset + program.start[source] != placement.offset:
        return "they do not start at the same byte"
    if program.padded(source) != program.padded(name):
        return "their sizes differ"
    task = program.plan.graph.tasks[program.writer[name]]
    for other in operands(program.writer[name])[root]:
        if other != source:
            return f"task {quoted(task.id)} also uses those bytes as {quoted(other)}"
    return None


def _block_faults(program: Program) -> Iterator[Fault]:
    """A runtime may allocate each block by itself, so the ids must describe the same layout as the offsets."""
    plan = program.plan
    blocks: dict[int | str, list[str]] = defaultdict(list)
    for name in program.placed_roots():
        if program.registers[name].bytes:
            shared_id = plan.placements[name].mem_shared_id
            blocks[name if shared_id == NOT_SHARED else shared_id].append(name)
    spans = []
    for number, members in blocks.items():
        first = members[0]
        memory, starts = program.registers[first].memory, [plan.placements[name].offset for name in members]
        for name, start in zip(members, starts, strict=True):
            if program.registers[name].memory != memory or (plan.options.mode == "blocks" and start != starts[0]):
                message = f"{quoted(first)} and {quoted(name)} have mem_shared_id {number}, but lie apart"
                yield Fault("block", message, (first, name))
        end = max(start + program.extent(name) for name, start in zip(members, starts, strict=True))
        spans.append((memory, min(starts), end, first))
    highest = None
    for span in sorted(spans):
        memory, begin, end, name = span
        if highest and highest[0] == memory and begin < highest[2]:
            overlap = (begin, min(end, highest[2]))
            message = f"the blocks of {quoted(highest[3])} and {quoted(name)} overlap at bytes {begin} to {overlap[1]}"
            yield Fault("block", message, (highest[3], name), memory=memory, bytes=overlap)
        if not highest or (memory, end) > (highest[0], highest[2]):
            highest = span
