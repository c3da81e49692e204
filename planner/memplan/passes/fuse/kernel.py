"""A fusion, grown from its last member backwards, and how it uses each of its operands."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from memplan.model.graph import Register, Task
from memplan.passes.fuse.fusibility import Fusibility

# Compilers bound their kernels too. These also bound the work of one step, and the copies of one task.
MAX_MEMBERS = 64
MAX_OPERANDS = 64


class OperandUse(NamedTuple):
    in_step: bool  # its element i is needed only for element i of the results
    feeds: str | None  # the result that every path from it reaches first, if there is just one
    permitted: bool  # on some path, every member may run in place

    def merged_with(self, other: "OperandUse") -> "OperandUse":
        feeds = self.feeds if self.feeds == other.feeds else None
        return OperandUse(self.in_step and other.in_step, feeds, self.permitted or other.permitted)


class Kernel(NamedTuple):
    members: tuple[int, ...]  # rising; the fusion runs where the last one did
    uses: Mapping[str, OperandUse]  # by operand
    writes: tuple[str, ...]  # in the members' order
    reduces: bool
    cost: float

    def overwritable(self, result: str) -> tuple[str, ...]:
        return tuple(name for name, use in self.uses.items() if use == (True, result, True))


def single_task_kernel(fusibility: Fusibility, position: int) -> Kernel:
    task = fusibility.tasks[position]
    uses = _operand_uses(fusibility, task, {name: _stored(name) for name in task.writes})
    return Kernel((position,), uses, task.writes, task.kind == "reduction", fusibility.costs[position])


def with_producer(fusibility: Fusibility, kernel: Kernel, position: int, kept: Collection[str]) -> Kernel | None:
    """The kernel with this task in front, or None if that is no single kernel. It stores the results in `kept`."""
    task = fusibility.tasks[position]
    if len(kernel.members) >= MAX_MEMBERS or max(len(kernel.uses), len(task.reads)) > MAX_OPERANDS:
        return None
    inner: dict[str, OperandUse] = {}
    outer = {}
    for name, use in kernel.uses.items():
        if (source := fusibility.source[name]) not in task.writes:
            outer[name] = use
            continue
        seen = use if _is_whole(fusibility, name, source) else use._replace(in_step=False)
        inner[source] = seen.merged_with(inner.get(source, seen))
    if not _is_one_loop(fusibility, kernel, task, inner, kept):
        return None
    uses = _operand_uses(fusibility, task, inner | {name: _stored(name) for name in kept})
    for name, use in outer.items():
        uses[name] = use.merged_with(uses.get(name, use))
    if len(uses) > MAX_OPERANDS:
        return None
    reduces, cost = kernel.reduces or task.kind == "reduction", kernel.cost + fusibility.costs[position]
    return Kernel((position, *kernel.members), uses, (*kept, *kernel.writes), reduces, cost)


def _is_one_loop(
    fusibility: Fusibility, kernel: Kernel, task: Task, inner: Mapping[str, OperandUse], kept: Collection[str]
) -> bool:
    """A stored result, or that of a reduction, has to be worked out exactly once for each element."""
    if not any(fusibility.registers[name].bytes for name in inner):
        return False
    stored = [name for name in kept if fusibility.registers[name].bytes]
    if not stored and task.kind != "reduction":
        return True
    in_step = all(use.in_step for use in inner.values()) and all(name in inner for name in stored)
    return in_step and not (task.kind == "reduction" and kernel.reduces)


def _stored(name: str) -> OperandUse:
    return OperandUse(True, name, True)


def _operand_uses(fusibility: Fusibility, task: Task, results: Mapping[str, OperandUse]) -> dict[str, OperandUse]:
    solid = [(fusibility.registers[name], use) for name, use in results.items() if fusibility.registers[name].bytes]
    if len(solid) != 1:
        return dict.fromkeys(task.reads, OperandUse(False, None, False))
    ((result, use),) = solid
    uses = {}
    for name in task.reads:
        if result.view_of is None:
            in_step, permitted = _in_step(task, fusibility.registers[name], result), name in result.may_overwrite
        else:
            in_step = permitted = name == result.view_of and _is_whole(fusibility, result.id, name)
        uses[name] = OperandUse(use.in_step and in_step, use.feeds, use.permitted and permitted)
    return uses


def _in_step(task: Task, operand: Register, result: Register) -> bool:
    if task.kind not in ("elementwise", "broadcast") or operand.strides != result.strides:
        return False
    if operand.shape is None or result.shape is None:
        return operand.bytes == result.bytes and (task.kind == "elementwise" or operand.id in result.may_overwrite)
    return operand.shape == result.shape if result.strides else math.prod(operand.shape) == math.prod(result.shape)


def _is_whole(fusibility: Fusibility, name: str, base: str) -> bool:
    """Whether a view holds its base's elements, all of them and in their order."""
    view, whole = fusibility.registers[name], fusibility.registers[base]
    same_place = fusibility.storage_map.aliases[name].start == fusibility.storage_map.aliases[base].start
    is_plain = view.strides is None and whole.strides is None
    return name == base or (same_place and is_plain and (view.bytes, view.dtype) == (whole.bytes, whole.dtype))
