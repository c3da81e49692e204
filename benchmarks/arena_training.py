"""Peak memory and time of training from an arena, beside ordinary NumPy allocation.

    python benchmarks/arena_training.py

Every contender does the same arithmetic, and the losses are checked to be bit-identical.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import memplan

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
from train_in_arena import RATE, problem, train, training_graph

# Batch, widths and steps.
CASES = [(64, [32, 64, 64, 64, 4], 1000), (4096, [64, *[256] * 8, 8], 8), (65536, [16, *[32] * 8, 4], 8)]
ROUNDS = 5

Arrays = dict[str, Any]


def ordinary_step(weights: list[Any], x: Any, y: Any) -> Any:
    """As NumPy is usually written, and with each activation dropped as soon as the backward pass is done with it."""
    operands = [x]
    for weight in weights[:-1]:
        operands.append(np.maximum(operands[-1] @ weight, 0))
    slope = operands[-1] @ weights[-1] - y
    loss = np.square(slope).sum()
    for weight in reversed(weights):
        gradient = operands[-1].T @ slope
        if len(operands) > 1:
            slope = (slope @ weight.T) * (operands.pop() > 0)
        weight -= gradient * (RATE / len(x))
    return loss


def ordinary(weights: Arrays, data: Arrays, steps: int) -> Any:
    own = [weight.copy() for weight in weights.values()]
    return np.array([ordinary_step(own, data["x"], data["y"]) for _ in range(steps)]) / len(data["x"])


def from_arena(plan: memplan.Plan, weights: Arrays, data: Arrays, steps: int) -> Any:
    return train(memplan.Arena(plan, device="cpu", verify=False), weights, data, steps)


def peak_and_losses(run: Callable[[], Any]) -> tuple[int, bytes]:
    tracemalloc.start()  # NumPy reports its allocations to it
    losses = run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, losses.tobytes()


def seconds(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def main() -> None:
    print("| Batch x width x layers | Run | Peak MiB | Ratio | ms a step | Ratio |\n|---|---|--:|--:|--:|--:|")
    for batch, widths, steps in CASES:
        weights, data = problem(batch, widths)
        runs: dict[str, Callable[[], Any]] = {"ordinary NumPy": partial(ordinary, weights, data, steps)}
        for name, share in (("arena", True), ("arena, nothing shared", False)):
            plan = memplan.plan(memplan.load(training_graph(batch, widths, share=share)))
            runs[name] = partial(from_arena, plan, weights, data, steps)
        rounds = [[seconds(run) for run in runs.values()] for _ in range(ROUNDS)]
        times = [min(column) / steps for column in zip(*rounds, strict=True)]
        peaks, losses = zip(*map(peak_and_losses, runs.values()), strict=True)
        if len(set(losses)) > 1:
            raise SystemExit("the losses differ")
        for name, peak, taken in zip(runs, peaks, times, strict=True):
            figures = f"{peak / 2**20:.2f} | {peak / peaks[0]:.2f} | {taken * 1e3:.2f} | {taken / times[0]:.2f}"
            print(f"| {batch:,} x {widths[1]} x {len(widths) - 1} | {name} | {figures} |")


if __name__ == "__main__":
    main()
