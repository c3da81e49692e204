"""Peak memory and time of training from an arena, beside ordinary allocation: NumPy's, or CuPy's default pool.

    python benchmarks/arena_training.py [--device cuda]

Every contender does the same arithmetic, and the losses are checked to be bit-identical.
"""

import argparse
import sys
import time
import tracemalloc
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import memplan
from memplan.arena.devices import require_cupy

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
from train_in_arena import RATE, problem, train, training_graph

# Batch, widths and steps.
CASES = [(64, [32, 64, 64, 64, 4], 1000), (4096, [64, *[256] * 8, 8], 8), (65536, [16, *[32] * 8, 4], 8)]
ROUNDS = 5

Arrays = dict[str, Any]


def ordinary_step(xp: Any, weights: list[Any], x: Any, y: Any) -> Any:
    """As NumPy is usually written, and with each activation dropped as soon as the backward pass is done with it."""
    operands = [x]
    for weight in weights[:-1]:
        operands.append(xp.maximum(operands[-1] @ weight, 0))
    slope = operands[-1] @ weights[-1] - y
    loss = xp.square(slope).sum()
    for weight in reversed(weights):
        gradient = operands[-1].T @ slope
        if len(operands) > 1:
            slope = (slope @ weight.T) * (operands.pop() > 0)
        weight -= gradient * (RATE / len(x))
    return loss


def ordinary(xp: Any, weights: Arrays, data: Arrays, steps: int, *, is_replayed: bool = False) -> bytes:
    own, x, y = [xp.array(weight) for weight in weights.values()], xp.asarray(data["x"]), xp.asarray(data["y"])
    losses, scope = xp.empty(steps, "float32"), memplan.StepAllocator().step if is_replayed else nullcontext
    for step in range(steps):
        with scope():
            losses[step] = ordinary_step(xp, own, x, y)
    return bytes((losses / len(x)).tobytes())  # which waits for a GPU


def from_arena(plan: memplan.Plan, device: str, weights: Arrays, data: Arrays, steps: int) -> bytes:
    return bytes(train(memplan.Arena(plan, device=device, verify=False), weights, data, steps).tobytes())


def peak_and_losses(xp: Any, run: Callable[[], bytes]) -> tuple[int, bytes]:
    """On a GPU, the peak is what the pool holds afterwards, since it gives nothing back by itself."""
    if xp is not np:
        (pool := xp.get_default_memory_pool()).free_all_blocks()
        losses = run()
        return pool.total_bytes(), losses
    tracemalloc.start()  # NumPy reports its allocations to it
    losses = run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, losses


def seconds(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def contenders(xp: Any, device: str, batch: int, widths: list[int], steps: int) -> dict[str, Callable[[], bytes]]:
    weights, data = problem(batch, widths)
    plain = partial(ordinary, xp, weights, data, steps)
    runs: dict[str, Callable[[], bytes]] = {"ordinary NumPy" if xp is np else "CuPy's pool": plain}
    if xp is not np:
        runs["StepAllocator"] = partial(plain, is_replayed=True)
    for name, share in (("arena", True), ("arena, nothing shared", False)):
        plan = memplan.plan(memplan.load(training_graph(batch, widths, share=share)))
        runs[name] = partial(from_arena, plan, device, weights, data, steps)
    return runs


def main() -> int:
    parser = argparse.ArgumentParser(description="Train from an arena, and with ordinary allocation.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--small", action="store_true", help="only the first case")
    given = parser.parse_args()
    xp, differing = require_cupy() if given.device == "cuda" else np, 0
    print("| Batch x width x layers | Run | Peak MiB | Ratio | ms a step | Ratio |\n|---|---|--:|--:|--:|--:|")
    for batch, widths, steps in CASES[:1] if given.small else CASES:
        runs = contenders(xp, given.device, batch, widths, steps)
        rounds = [[seconds(run) for run in runs.values()] for _ in range(ROUNDS)]
        times = [min(column) / steps for column in zip(*rounds, strict=True)]
        peaks, losses = zip(*(peak_and_losses(xp, run) for run in runs.values()), strict=True)
        for name, peak, taken, own in zip(runs, peaks, times, losses, strict=True):
            figures = f"{peak / 2**20:.2f} | {peak / peaks[0]:.2f} | {taken * 1e3:.2f} | {taken / times[0]:.2f}"
            label = name if own == losses[0] else f"{name}, WITH OTHER LOSSES"
            print(f"| {batch:,} x {widths[1]} x {len(widths) - 1} | {label} | {figures} |")
        differing += len(set(losses)) > 1
    return int(bool(differing))


if __name__ == "__main__":
    raise SystemExit(main())
