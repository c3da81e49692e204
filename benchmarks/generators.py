"""Seeded interval problems of three shapes, and long graphs."""

import json
import random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Instance(NamedTuple):
    name: str
    lower: NDArray[np.int64]
    upper: NDArray[np.int64]
    size: NDArray[np.int64]


def from_rows(name: str, rows: list[tuple[int, int, int]]) -> Instance:
    lower, upper, size = np.array(rows, dtype=np.int64).T.copy()
    return Instance(name, lower, upper, size)


def mirrored(instance: Instance, seed: int = 0) -> Instance:
    """The same problem with time reversed and rows shuffled."""
    order = np.random.default_rng(seed).permutation(len(instance.size))
    end = instance.upper.max()
    lower, upper = end - instance.upper[order], end - instance.lower[order]
    return Instance(f"{instance.name} mirrored", lower, upper, instance.size[order])


def tiling(count: int, seed: int, height: int = 1024) -> Instance:
    """A full rectangle cut into about `count` pieces, so the optimum is its height.

    Some cuts are pinwheels, which no sequence of straight cuts can make or undo.
    """
    rng = random.Random(seed)
    pieces = [(0, 4 * count, height)]
    while len(pieces) < count:
        [index] = rng.choices(range(len(pieces)), [(b - a) * size for a, b, size in pieces])
        lower, upper, size = pieces[index]
        if upper - lower < 3 or size < 3:
            continue
        a, b = sorted(rng.sample(range(lower + 1, upper), 2))
        x, y = sorted(rng.sample(range(1, size), 2))
        pinwheel = [(lower, b, x), (b, upper, y), (a, upper, size - y), (lower, a, size - x), (a, b, y - x)]
        cuts = ([(lower, a, size), (a, upper, size)], [(lower, upper, x), (lower, upper, size - x)], pinwheel)
        pieces[index : index + 1] = rng.choice(cuts)
    rng.shuffle(pieces)
    return from_rows(f"tiling {count} #{seed}", pieces)


def training(layers: int, seed: int) -> Instance:
    """Activations kept for the backward pass, their gradients, weight gradients and scratch."""
    rng = random.Random(seed)
    end = 4 * layers + 2
    rows = []
    for layer in range(layers):
        size = 512 * rng.choice([49, 98, 196, 392, 784]) * rng.randint(1, 4)
        forward, backward = 2 * layer, end - 2 * layer - 3
        rows.append((forward, backward + 1 if rng.random() < 0.7 else forward + rng.randint(3, 9), size))
        rows.append((backward - 1, backward + rng.choice([2, 2, 2, 6]), size))
        rows.append((backward, end + 6, 512 * rng.randint(1, 600)))
        rows.append((forward, forward + 1, 512 * rng.randint(1, 2000)))
        rows.append((backward, backward + 1, 512 * rng.randint(1, 2000)))
    return from_rows(f"training {len(rows)} #{seed}", rows)


def scattered(count: int, seed: int, live: int = 100) -> Instance:
    """Random starts, lengths and sizes, with about `live` buffers live at a time."""
    rng = np.random.default_rng(seed)
    lower = rng.integers(0, count, count)
    upper = lower + 1 + rng.exponential(live, count).astype(np.int64)
    return Instance(f"random {count} #{seed}", lower, upper, rng.integers(1, 1 << 20, count))


def graph_file(count: int, execution: str, training: bool) -> str:
    """Each task reads two recent results. In a training graph, the second half also reads the first, mirrored."""
    rng = random.Random(0)
    registers: list[dict[str, Any]] = []
    tasks = []
    for index in range(count):
        sources = {max(index - rng.randint(1, reach), 0) for reach in (3, 20)} - {index}
        if training and 2 * index >= count:
            sources = {index - 1, count - 1 - index}
        reads = [f"r{source}" for source in sorted(sources)]
        registers.append({"id": f"r{index}", "shape": [rng.randint(1, 64), 256], "dtype": "float32"})
        if rng.random() < 0.3:
            registers[-1]["may_overwrite"] = reads
        tasks.append({"id": f"t{index}", "reads": reads, "writes": [f"r{index}"], "order_in_graph": index})
    return json.dumps({"execution": execution, "alignment": 256, "registers": registers, "tasks": tasks})
