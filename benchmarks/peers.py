"""The packers under comparison. Each returns offsets, and the heights that it passed through on the way."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import memplan
from generators import Instance

SECONDS = 10.0  # for the peers that search by the clock
Trace = list[tuple[float, int]]


class Run(NamedTuple):
    offsets: NDArray[np.int64]
    seconds: float
    trace: Trace


def _note(trace: Trace, start: float, height: int, _floor: int) -> None:
    trace.append((time.perf_counter() - start, height))


def ours(instance: Instance, **options: Any) -> Run:
    trace: Trace = []
    start = time.perf_counter()
    packed = memplan.pack(*instance[1:], progress=partial(_note, trace, start), **options)
    return Run(packed.offsets, time.perf_counter() - start, trace)


def _omnimalloc(instance: Instance, allocator: Any) -> Run:
    import omnimalloc

    rows = zip(instance.lower.tolist(), instance.upper.tolist(), instance.size.tolist(), strict=True)
    buffers = [omnimalloc.Allocation(id=i, size=size, start=a, end=b) for i, (a, b, size) in enumerate(rows)]
    start = time.perf_counter()
    placed = omnimalloc.allocate(buffers, allocator)
    seconds = time.perf_counter() - start
    return Run(np.array([buffer.offset for buffer in sorted(placed, key=lambda buffer: buffer.id)]), seconds, [])


def omnimalloc_default(instance: Instance) -> Run:
    import omnimalloc

    omnimalloc.set_max_threads(None)
    return _omnimalloc(instance, None)


def supermalloc(instance: Instance) -> Run:
    """With 12 threads, which its full portfolio needs however many cores there are."""
    import omnimalloc
    from omnimalloc.allocators import SupermallocAllocator

    omnimalloc.set_max_threads(12)
    return _omnimalloc(instance, SupermallocAllocator(timeout=SECONDS, num_threads=12))


def greedy_by_size(instance: Instance) -> Run:
    _, lower, upper, size = instance
    start = time.perf_counter()
    offsets = np.full_like(size, -1)
    for row in np.argsort(-size, kind="stable"):
        others = np.flatnonzero((offsets >= 0) & (lower < upper[row]) & (lower[row] < upper))
        others = others[np.argsort(offsets[others])]
        floors = np.append(0, np.maximum.accumulate(offsets[others] + size[others]))
        offsets[row] = floors[np.argmax(np.append(offsets[others] - floors[:-1] >= size[row], True))]
    return Run(offsets, time.perf_counter() - start, [])


def plain_cp_sat(instance: Instance) -> Run:
    """`no_overlap_2d` on all cores. If it finds nothing, every buffer gets bytes of its own."""
    from ortools.sat.python import cp_model

    start = time.perf_counter()
    unit = int(np.gcd.reduce(instance.size))
    sizes = (instance.size // unit).tolist()
    steps = np.unique([instance.lower, instance.upper], return_inverse=True)[1].reshape(2, -1).T.tolist()
    model = cp_model.CpModel()
    height = model.new_int_var(peak_bytes(instance) // unit, sum(sizes), "")
    offsets = [model.new_int_var(0, sum(sizes) - size, "") for size in sizes]
    for offset, size in zip(offsets, sizes, strict=True):
        model.add(offset + size <= height)
    model.add_no_overlap_2d(
        [model.new_fixed_size_interval_var(lower, upper - lower, "") for lower, upper in steps],
        [model.new_fixed_size_interval_var(offset, size, "") for offset, size in zip(offsets, sizes, strict=True)],
    )
    model.minimize(height)
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = SECONDS
    solver.parameters.catch_sigint_signal = False
    found = solver.solve(model) in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    values = [solver.value(offset) for offset in offsets] if found else np.cumsum([0, *sizes[:-1]])
    return Run(np.array(values) * unit, time.perf_counter() - start, [])


def peak_bytes(instance: Instance) -> int:
    times = np.concatenate([instance.upper, instance.lower])
    return int(np.cumsum(np.concatenate([-instance.size, instance.size])[np.argsort(times, kind="stable")]).max())


class Packer(NamedTuple):
    run: Callable[[Instance], Run]
    most_buffers: int  # past this it takes minutes or gigabytes, and is left out


PACKERS = {
    "memplan": Packer(ours, 10**9),
    "omnimalloc": Packer(omnimalloc_default, 70_000),
    "SuperMalloc": Packer(supermalloc, 5_000),
    "greedy": Packer(greedy_by_size, 70_000),
    "CP-SAT": Packer(plain_cp_sat, 1_100),
}
