"""Optima found without memplan: by enumeration for tiny problems, and by a plain CP-SAT model for small ones."""

import random
from itertools import combinations, permutations
from typing import NamedTuple

from ortools.sat.python import cp_model


class Row(NamedTuple):
    lower: int
    upper: int
    size: int
    alignment: int = 1
    pin: int = -1


def meet(one, other):
    return one.lower < other.upper and other.lower < one.upper


def is_valid(rows, offsets):
    return all(
        at >= 0 and at % row.alignment == 0 and row.pin in (-1, at) for row, at in zip(rows, offsets, strict=True)
    ) and not any(
        meet(one, other) and max(x, y) < min(x + one.size, y + other.size)
        for (one, x), (other, y) in combinations(zip(rows, offsets, strict=True), 2)
    )


def lowest_by_enumeration(rows):
    """Dropping the rows in the order of an optimal packing's offsets gives an optimal packing."""
    heights = []
    for order in permutations(rows):
        tops = []
        for row in order:
            tops.append(
                row.size + max((top for other, top in zip(order, tops, strict=False) if meet(row, other)), default=0)
            )
        heights.append(max(tops))
    return min(heights)


def cheapest_blocks(rows, blocks=()):
    if not rows:
        return sum(max(row.size for row in block) for block in blocks)
    row, *rest = rows
    options = [(*blocks, (row,))]
    for index, block in enumerate(blocks):
        if not any(meet(row, other) for other in block):
            options.append((*blocks[:index], (*block, row), *blocks[index + 1 :]))
    return min(cheapest_blocks(rest, option) for option in options)


def fits(rows, capacity):
    if any(max(row.pin, 0) + row.size > capacity for row in rows):
        return False
    model = cp_model.CpModel()
    times, places = [], []
    for row in rows:
        slot = model.new_int_var(0, (capacity - row.size) // row.alignment, "")
        if row.pin >= 0:
            model.add(slot * row.alignment == row.pin)
        times.append(model.new_fixed_size_interval_var(row.lower, row.upper - row.lower, ""))
        places.append(model.new_fixed_size_interval_var(slot * row.alignment, row.size, ""))
    model.add_no_overlap_2d(times, places)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.catch_sigint_signal = False
    status = solver.solve(model)
    assert status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)
    return status == cp_model.OPTIMAL


def tight_rows(seed):
    """Every step is filled to the same height, which is where peak live bytes are hardest to reach."""
    rng = random.Random(seed)
    steps, height = rng.randint(4, 8), rng.randint(6, 12)
    rows = []
    for step in range(steps):
        while room := height - sum(row.size for row in rows if row.upper > step):
            upper = min(step + rng.choice([1, 1, 2, 2, 3, 4]), steps)
            rows.append(Row(step, upper, min(room, rng.randint(1, 6))))
    if seed % 3 == 1:
        rows = [row._replace(alignment=rng.choice([1, 1, 1, 2, 3, 4])) for row in rows]
    for index in rng.choices(range(len(rows)), k=2) if seed % 4 == 2 else []:
        if not any(row.pin >= 0 and meet(row, rows[index]) for row in rows):
            rows[index] = rows[index]._replace(pin=rows[index].alignment * rng.randrange(4))
    scale = rng.choice([1, 1, 2])
    return [row._replace(size=row.size * scale) for row in rows]
