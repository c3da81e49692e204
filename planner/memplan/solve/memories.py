"""All memories solved, and the figures that describe the result. Whether it fits is not decided here."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from memplan.model.options import Options
from memplan.model.plans import Memory, Region, Summary
from memplan.solve.budget import Budget
from memplan.solve.layout import MemoryLayout, lay_out
from memplan.solve.problem import PRIVATE, MemoryProblem
from memplan.solve.proof import proof_of_excess
from memplan.util.activity import activity
from memplan.util.bulk import distinct, indices_by_label
from memplan.util.errors import located, quoted


class SolvedMemories(NamedTuple):
    layouts: Mapping[str, MemoryLayout]
    memories: Mapping[str, Memory]
    regions: tuple[Region, ...]
    summary: Summary


def solve_memories(problems: Mapping[str, MemoryProblem], options: Options, budget: Budget) -> SolvedMemories:
    layouts, memories = {}, {}
    regions: list[Region] = []
    proof: tuple[str, ...] = ()
    for name, problem in problems.items():
        capacity = options.capacity.get(name)
        with located(f"memory {quoted(name)}" if len(problems) > 1 else None), activity("packing"):
            layouts[name] = layout = lay_out(problem, options.mode, capacity, budget)
        memories[name] = Memory(layout.height, math.lcm(*distinct(problem.intervals.alignment).tolist()))
        regions += _regions(name, problem, layout)
        if capacity is not None and layout.floor > capacity and not proof:
            proof = tuple(str(problem.names[i]) for i in proof_of_excess(problem, options.mode, capacity, budget))
    arena = sum(layout.height for layout in layouts.values())
    floor = sum(layout.floor for layout in layouts.values())
    summary = Summary(
        arena_bytes=arena,
        shared_bytes=arena - sum(region.bytes for region in regions if not region.chains),
        lower_bound_bytes=floor,
        unshared_bytes=max(arena, sum(region.unshared_bytes for region in regions)),
        optimal=arena == floor,
        cut_short=budget.clock.cut_short,
        proof=proof,
    )
    return SolvedMemories(layouts, memories, tuple(regions), summary)


def _regions(memory: str, problem: MemoryProblem, layout: MemoryLayout) -> Iterator[Region]:
    size = problem.intervals.size
    solid = np.flatnonzero(size)
    ends = layout.offsets + size
    for group, members in indices_by_label(problem.group[solid]).items():
        rows = solid[members]
        total = int(size[rows].sum())
        if group == PRIVATE:
            yield Region(memory, (), len(rows), total, total, total)
            continue
        rows = rows[np.argsort(layout.block[rows], kind="stable")]
        blocks = np.flatnonzero(np.diff(layout.block[rows], prepend=layout.block[rows[0]] - 1))
        used = int((np.maximum.reduceat(ends[rows], blocks) - np.minimum.reduceat(layout.offsets[rows], blocks)).sum())
        yield Region(memory, problem.chains[group], len(rows), total, used, layout.group_floors[group])
