"""The generated inputs of `releases.py`, by file name."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from generators import Instance, graph_file, scattered, tiling
from pipeline_programs import mlp_training
from training_steps import training_step

EXECUTIONS = ("sequential", "dataflow", "pipelined")
SHAPES = ("inference", "training")


def interval_csv(instance: Instance) -> str:
    rows = zip(instance.lower.tolist(), instance.upper.tolist(), instance.size.tolist(), strict=True)
    return "id,lower,upper,size\n" + "".join(f"{i},{a},{b},{size}\n" for i, (a, b, size) in enumerate(rows))


def short_chains(count: int, *, interleaved: bool = False) -> dict[str, Any]:
    """Chains of three tasks. If `interleaved`, each takes its first step before any takes its second."""
    steps = [(chain, step) for chain in range(count) for step in range(3)]
    steps.sort(key=lambda pair: pair[interleaved])
    registers = [{"id": f"r{chain}.{step}", "bytes": 64 * (1 + (chain + step) % 7)} for chain, step in steps]
    tasks = [
        {"id": f"t{c}.{step}", "chain_id": c, "reads": [f"r{c}.{step - 1}"][:step], "writes": [f"r{c}.{step}"]}
        for c, step in steps
    ]
    return {"registers": registers, "tasks": tasks}


def exclusive_chains(count: int) -> dict[str, Any]:
    return short_chains(count, interleaved=True) | {"exclusive_chains": [list(range(count))]}


def pinned_chains(count: int) -> dict[str, Any]:
    """Each chain's first register is pinned, with room above it that the chain's others may take."""
    document = short_chains(count)
    for chain, register in enumerate(document["registers"][::3]):
        register["pinned_offset"] = 1024 * chain
    return document


def many_memories(count: int) -> dict[str, Any]:
    document = short_chains(count)
    for row, register in enumerate(document["registers"]):
        register["memory"] = f"device:{row // 3}"
    return document


def _as_json(make: Callable[[int], dict[str, Any]], count: int) -> str:
    return json.dumps(make(count))


def _as_csv(make: Callable[..., Instance], *arguments: int) -> str:
    return interval_csv(make(*arguments))


MAKERS: dict[str, Callable[[], str]] = {
    **{f"{e}_{s}.json": partial(graph_file, 100_000, e, s == "training") for e in EXECUTIONS for s in SHAPES},
    "step.json": partial(_as_json, training_step, 20_000 // 9),
    "mlp.json": partial(_as_json, mlp_training, 2000),
    **{f"live_{live}.csv": partial(_as_csv, scattered, 1_000_000, 0, live) for live in (100, 10_000)},
    **{f"tiling_{seed}.csv": partial(_as_csv, tiling, 1000, seed) for seed in range(3)},
    **{
        f"{make.__name__}_{count}.json": partial(_as_json, make, count)
        for make in (exclusive_chains, pinned_chains, many_memories)
        for count in (125, 500, 1000, 4000)
    },
}


def write_input(path: Path) -> None:
    path.write_text(MAKERS[path.name]())
