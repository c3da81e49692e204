"""All memories solved, and the figures that describe the result."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from memplan.bulk import indices_by_label
from memplan.errors import located, quoted
from memplan.model.options import Options
from memplan.model.plans import STATUSES, Memory, Region, Summary
from memplan.solve.budget import Budget
from memplan.solve.layout import Layout, lay_out
from memplan.solve.problem import PRIVATE, MemoryProblem
from memplan.solve.proof import proof_of_excess


@dataclass(frozen=True)
class Outcome:
    layouts: Mapping[str, Layout]
    memories: Mapping[str, Memory]
    regions: tuple[Region, ...]
    summary: Summary


def solve_memories(problems: Mapping[str, MemoryProblem], options: Options, budget: Budget) -> Outcome:
    layouts, memories = {}, {}
    regions: list[Region] = []
    statuses = ["fits"]
    proof: tuple[str, ...] = ()
    for name, problem in problems.items():
        capacity = options.capacity.get(name)
        with located(f"memory {quoted(name)}" if len(problems) > 1 else None):
            layouts[name] = layout = lay_out(problem, options.mode, capacity, budget)
        memories[name] = Memory(layout.height, math.lcm(*np.unique(problem.intervals.alignment).tolist()))
        regions += _regions(name, problem, layout)
        if capacity is not None and layout.height > capacity:
            statuses.append("infeasible" if layout.floor > capacity else "unknown")
            if layout.floor > capacity and not proof:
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
        status=max(statuses, key=STATUSES.index),
        proof=proof,
    )
    return Outcome(layouts, memories, tuple(regions), summary)


def _regions(memory: str, problem: MemoryProblem, layout: Layout) -> Iterator[Region]:
    size = problem.intervals.size
    solid = np.flatnonzero(size)
    ends = layout.offsets + size
    for group, members in indices_by_label(problem.group[solid]).items():
        rows = solid[members]
        total = int(size[rows].sum())
        if group == PRIVATE:
            yield Region(memory, (), len(rows), total, total, total)
            continue
        blocks = [rows[part] for part in indices_by_label(layout.block[rows]).values()]
        used = sum(int(ends[block].max() - layout.offsets[block].min()) for block in blocks)
        yield Region(memory, problem.chains[group], len(rows), total, used, layout.group_floors[group])
