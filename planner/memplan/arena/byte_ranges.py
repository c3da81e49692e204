"""Where a plan's registers lie, worked out from the plan alone."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from memplan.model.dtypes import element_size
from memplan.model.graph import Register
from memplan.model.plans import Memory, Plan
from memplan.model.wording import Names, memory_words
from memplan.util.errors import InputError, printable, quoted
from memplan.util.units import round_up

_LEAST_ALIGNMENT = 256  # what CUDA's vector loads and DLPack ask of an allocation


class ByteRange(NamedTuple):
    register: Register
    root: Register  # whose bytes these are
    offset: int  # of copy 0 in its memory or, if the root is external, in the caller's array
    pitch: int  # from one copy to the next

    @property
    def copies(self) -> int:
        return self.root.register_num

    @property
    def end(self) -> int:
        return self.offset + (self.copies - 1) * self.pitch + self.register.bytes


def byte_ranges(plan: Plan) -> dict[str, ByteRange]:
    """For every register; bases come before their views."""
    views = defaultdict(list)
    for register in plan.graph.registers:
        views[register.view_of].append(register)
    found = [
        ByteRange(root, root, _offset(plan, root), round_up(root.bytes, plan.graph.alignment)) for root in views[None]
    ]
    for base in found:  # grows as views are found
        found += [
            base._replace(register=view, offset=base.offset + view.view_offset)
            for view in views.get(base.register.id, ())
        ]
    return {span.register.id: span for span in found}


def _offset(plan: Plan, root: Register) -> int:
    if root.external:
        return 0
    if root.id not in plan.placements or plan.placements[root.id].offset < 0:
        raise InputError(f"register {quoted(root.id)} has no offset in the arena")
    if root.memory not in plan.memories:
        raise InputError(f"register {quoted(root.id)} is in {quoted(root.memory)}, which the plan does not list")
    return plan.placements[root.id].offset


def misplacements(plan: Plan, spans: dict[str, ByteRange]) -> Iterator[str]:
    """Registers out of bounds or out of line. CuPy would take either without a word."""
    names = Names(plan.graph)
    for span in spans.values():
        if span.root.external:
            continue
        size = plan.memories[span.root.memory].bytes
        if span.end > size:
            name, memory = quoted(names.register(span.register)), memory_words(span.root.memory, plan.memories)
            yield f"{name} ends at byte {span.end:,} of {printable(memory)}, which has only {size:,} B"
        unit = math.lcm(_alignment(span.register), plan.graph.alignment if span.register is span.root else 1)
        if span.offset % unit:
            name = quoted(names.register(span.register))
            yield f"{name} is at offset {span.offset:,}, which is not a multiple of its alignment, {unit}"


def memories_of(plan: Plan, spans: dict[str, ByteRange]) -> dict[str, Memory]:
    """What to allocate, so that an offset that is aligned is an address that is aligned."""
    units = {
        name: math.lcm(memory.alignment, plan.graph.alignment, _LEAST_ALIGNMENT)
        for name, memory in plan.memories.items()
    }
    for span in spans.values():
        if not span.root.external:
            units[span.root.memory] = math.lcm(units[span.root.memory], _alignment(span.register))
    return {name: Memory(memory.bytes, units[name]) for name, memory in plan.memories.items()}


def _alignment(register: Register) -> int:
    return math.lcm(register.alignment, element_size(register.dtype))
