"""Trains a small network from one arena: forward, backward and update, with the same code on NumPy and CuPy.

python examples/train_in_arena.py --device auto
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

import memplan

Array = Any
RATE = 0.05


def training_graph(batch: int, widths: Sequence[int], *, share: bool = True) -> dict[str, Any]:
    """One step of gradient descent on a ReLU network, towards the least squared error."""
    registers: list[dict[str, Any]] = []
    tasks: list[dict[str, Any]] = []

    def tensor(name: str, *shape: int, **keys: Any) -> str:
        registers.append({"id": name, "shape": list(shape), "dtype": "float32", "enable_mem_sharing": share} | keys)
        return name

    def task(op: str, reads: list[str], result: str, role: str = "writes") -> str:
        tasks.append({"id": f"{op}:{result}", "op": op, "reads": reads, role: [result]})
        return result

    last = len(widths) - 2
    value, operands = tensor("x", batch, widths[0]), []
    for k, (fan_in, fan_out) in enumerate(pairwise(widths)):
        operands.append(value)
        weight = tensor(f"w{k}", fan_in, fan_out, persistable=True)
        value = task("matmul", [value, weight], tensor(f"z{k}", batch, fan_out))
        if k < last:
            value = task("relu", [value], tensor(f"h{k}", batch, fan_out, may_overwrite=[value]))
    target = tensor("y", batch, widths[-1])
    slope = task("subtract", [value, target], tensor("error", batch, widths[-1], may_overwrite=[value]))
    squares = task("square", [slope], tensor("squares", batch, widths[-1]))
    task("sum", [squares], tensor("loss"))
    for k in range(last, -1, -1):
        gradient = task("weight_grad", [operands[k], slope], tensor(f"dw{k}", widths[k], widths[k + 1]))
        if k:
            slope = task("input_grad", [slope, f"w{k}"], tensor(f"dh{k}", batch, widths[k]))
            mask = task("positive", [operands[k]], tensor(f"mask{k}", batch, widths[k], dtype="bool"))
            slope = task("multiply", [slope, mask], tensor(f"dz{k}", batch, widths[k], may_overwrite=[slope]))
        change = task("scale", [gradient], tensor(f"step{k}", widths[k], widths[k + 1], may_overwrite=[gradient]))
        task("descend", [change], f"w{k}", "updates")
    return {"alignment": 256, "inputs": ["x", "y"], "outputs": ["loss"], "registers": registers, "tasks": tasks}


def kernels(xp: Any, batch: int) -> dict[str, Callable[..., Array]]:
    """Each writes into its last argument."""
    return {
        "matmul": lambda x, w, out: xp.matmul(x, w, out=out),
        "relu": lambda z, out: xp.maximum(z, 0, out=out),
        "subtract": xp.subtract,
        "square": xp.square,
        "sum": lambda squares, out: xp.sum(squares, out=out),
        "weight_grad": lambda x, slope, out: xp.matmul(x.T, slope, out=out),
        "input_grad": lambda slope, w, out: xp.matmul(slope, w.T, out=out),
        "positive": lambda h, out: xp.greater(h, 0, out=out),
        "multiply": xp.multiply,
        "scale": lambda gradient, out: xp.multiply(gradient, RATE / batch, out=out),
        "descend": lambda change, w: xp.subtract(w, change, out=w),
    }


def problem(batch: int, widths: Sequence[int]) -> tuple[dict[str, Array], dict[str, Array]]:
    """The first weights, and a batch whose targets are a smooth function of its inputs."""
    rng = np.random.default_rng(0)
    weights = {
        f"w{k}": rng.standard_normal((fan_in, fan_out), np.float32) / np.float32(fan_in**0.5)
        for k, (fan_in, fan_out) in enumerate(pairwise(widths))
    }
    x = rng.standard_normal((batch, widths[0]), np.float32)
    return weights, {"x": x, "y": np.tanh(x[:, : widths[-1]])}


def train(arena: memplan.Arena, weights: dict[str, Array], data: dict[str, Array], steps: int) -> Array:
    """Returns the loss at each step. The trained weights stay in the arena."""
    xp = arena.xp
    for name, weight in weights.items():
        arena[name][...] = xp.asarray(weight)
    data = {name: xp.asarray(values) for name, values in data.items()}
    losses = xp.empty(steps, "float32")
    executor = memplan.Executor(arena, kernels(xp, len(data["x"])))
    executor.run(iterations=steps, feed=partial(_feed, data), take=partial(_take, losses))
    return losses / len(data["x"])


def _feed(data: dict[str, Array], name: str, array: Array, _: int) -> None:
    array[...] = data[name]


def _take(losses: Array, _: str, loss: Array, iteration: int) -> None:
    losses[iteration] = loss


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Train from one arena, and compare with a run that shares nothing.")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    device = parser.parse_args(arguments).device
    batch, widths, steps = 128, [16, 32, 32, 32, 4], 300
    weights, data = problem(batch, widths)
    results = []
    for share in (True, False):
        plan = memplan.plan(memplan.load(training_graph(batch, widths, share=share)))
        try:
            arena = memplan.Arena(plan, device=device)
        except memplan.MemplanError as error:
            parser.error(str(error))
        losses = train(arena, weights, data, steps)
        results.append([array.tobytes() for array in (losses, *(arena[name] for name in weights))])
        label = f"{'shared' if share else 'unshared'}: {arena.nbytes:,} bytes on {arena.device}"
        print(f"{label}, loss {float(losses[0]):.4f} -> {float(losses[-1]):.4f}")
    print("Losses and weights are bit-identical." if results[0] == results[1] else "The two runs differ.")
    return int(results[0] != results[1])


if __name__ == "__main__":
    raise SystemExit(main())
