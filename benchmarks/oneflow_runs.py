"""Bytes, peak memory and step time of training in OneFlow, with its own Plan and with ours.

    python benchmarks/oneflow_runs.py PYTHON_WITH_ONEFLOW

Each run is a process of its own, and the contenders take turns. Losses and weights are checked to be bit-identical.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

SCRIPT = Path(__file__).parent.parent / "tests/support/oneflow_training.py"
# The model, its batch and the steps.
CASES = [("mlp", 64, 100), ("lenet", 16, 50), ("resnet", 8, 20), ("resnet-accumulated", 8, 20), ("resnet", 64, 8)]
CONTENDERS = {"OneFlow": None, "`offsets`": [], "`blocks`": ["--mode", "blocks"], "`--reorder`": ["--reorder"]}
CONTENDERS["`--no-inplace`"] = ["--no-inplace"]
ROUNDS = 3


def train(python: str, options: list[str] | None, model: str, batch: int, steps: int) -> dict[str, Any]:
    prefix = [] if options is None else [sys.executable, "-m", "memplan_cli", "oneflow", *options]
    command = [*prefix, python, str(SCRIPT), model, f"--batch={batch}", f"--steps={steps}"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    sizes = re.search(r"now needs ([\d,]+) B\. It needed ([\d,]+) B", run.stderr)
    return {**json.loads(run.stdout), "sizes": sizes.groups() if sizes else None}


def main(python: str) -> None:
    print("| Model | Batch | Plan | Bytes | Peak, MiB | Step, ms | Fastest to slowest |\n|---|--:|---|--:|--:|--:|--:|")
    for model, batch, steps in CASES:
        runs: dict[str, list[dict[str, Any]]] = {name: [] for name in CONTENDERS}
        for name in [*CONTENDERS] * ROUNDS:
            runs[name].append(train(python, CONTENDERS[name], model, batch, steps))
        assert len({(*run["losses"], run["weights"]) for rounds in runs.values() for run in rounds}) == 1
        for name, rounds in runs.items():
            size = rounds[0]["sizes"][0] if rounds[0]["sizes"] else runs["`offsets`"][0]["sizes"][1]
            peak = median(run["peak_bytes"] for run in rounds) / 2**20
            times = sorted(1000 * run["step_seconds"] for run in rounds)
            figures = f"{size} | {peak:.1f} | {median(times):.1f} | {times[0]:.1f} to {times[-1]:.1f}"
            print(f"| {model} | {batch} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
