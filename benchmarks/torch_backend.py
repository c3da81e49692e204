"""Peak memory against step time for eager PyTorch, its own ways of saving memory, and memplan's backend.

    python benchmarks/torch_backend.py measure results.json [--device cuda] [--models decoder ...]
    python benchmarks/torch_backend.py draw results.json chart.png
    python benchmarks/torch_backend.py compile [--layers 24]

Needs torch and transformers, and matplotlib to draw. A step is forward and backward. Its peak is all that it allocates.
`measure` adds to the file and prints a table. `compile` times the first step with empty caches, each in a new process.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

import memplan
import memplan.torch
from torch_models import CASES, Case, checkpoint_blocks, make_case, peak_bytes

EAGER, CHECKPOINTING, MEMPLAN = "eager", "checkpointing", "memplan"
_ROUNDS = 9
_MOST_OVER_CAPACITY = 1.02
# At the CPU's sizes, a GPU would spend its time waiting for Python.
_GPU_SIZES = {
    "decoder": {"width": 768, "batch": 64},
    "encoder": {"width": 768, "batch": 64},
    "vision_transformer": {"width": 768, "batch": 128},
    "resnet": {"width": 256, "batch": 256},
}


class Contender(NamedTuple):
    method: str
    setting: str
    step: Callable[[], None]
    peak: int
    capacity: int | None = None


def run_step(case: Case, model: Any) -> None:
    case.loss_fn(model, *case.batch).backward()
    case.model.zero_grad()
    if case.batch[0].is_cuda:
        torch.cuda.synchronize()


def prepare(method: str, setting: str, case: Case, budget: float = 1, **compiling: Any) -> Contender:
    step = partial(run_step, case, torch.compile(case.model, dynamic=False, **compiling) if compiling else case.model)
    run_step(case, case.model)  # a model may set itself up in its first call, and would then be compiled twice
    with torch._functorch.config.patch(activation_memory_budget=budget):
        step()
        step()
    return Contender(method, setting, step, peak_bytes(step, case.batch[0].device.type))


def with_memplan(setting: str, case: Case, capacity: int, effort: float) -> Contender:
    options = {"capacity": capacity, "effort": effort}
    return prepare(MEMPLAN, setting, case, backend="memplan", options=options)._replace(capacity=capacity)


def contenders(new_case: Callable[[], Case], is_small: bool, with_inductor: bool) -> Iterator[Contender]:
    effort = 0.1 if is_small else 1
    yield (eager := prepare(EAGER, "", new_case()))
    checkpoint_blocks(case := new_case())
    yield (checkpointed := prepare(CHECKPOINTING, "every block", case))
    for budget in (0.5,) if is_small else (0.5, 0.1):
        yield prepare("activation_memory_budget", f"{budget}", new_case(), budget, backend=_anew("aot_eager"))
    if with_inductor:
        yield prepare("Inductor", "default", new_case(), backend="inductor")
        yield prepare("Inductor", "budget 0.3", new_case(), 0.3, backend=_anew("inductor"))
    if not is_small:
        yield with_memplan("half of eager", new_case(), eager.peak // 2, effort)
    yield with_memplan("at checkpointing's peak", new_case(), checkpointed.peak, effort)
    try:
        least = with_memplan("", new_case(), 1, effort).peak
    except memplan.torch.CapacityError as error:
        least = error.least_bytes
    if not is_small and least < 0.75 * checkpointed.peak:
        yield with_memplan("a quarter below that", new_case(), 3 * checkpointed.peak // 4, effort)
    yield with_memplan("least", new_case(), least, effort)


def _anew(backend: str) -> Callable[..., Any]:
    """Dynamo would reuse the code of another budget for a backend that it has seen."""
    return partial(torch._dynamo.lookup_backend(backend))


def predicted_share(case: Case) -> float:
    """What the torch target predicts for an AdamW step, over the real thing."""
    optimizer, device = torch.optim.AdamW(case.model.parameters()), case.batch[0].device.type

    def step() -> None:
        case.loss_fn(case.model, *case.batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    graph = memplan.torch.capture(case.model, optimizer, case.loss_fn, *case.batch)
    step()
    state = [value for values in optimizer.state.values() for value in values.values()]
    resident = sum(tensor.nbytes for tensor in (*case.model.parameters(), *case.model.buffers(), *state, *case.batch))
    return memplan.plan(graph, target="torch").runtime.total_bytes / (resident + peak_bytes(step, device))


def seconds_of(step: Callable[[], None]) -> float:
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def measure(name: str, device: str, is_small: bool, with_inductor: bool) -> list[dict[str, Any]]:
    """The contenders take turns, so that a slow minute of the machine's falls on them all."""
    torch._dynamo.reset()
    torch._dynamo.config.recompile_limit = 64
    sizes = {"layers": 2} if is_small else _GPU_SIZES[name] if device == "cuda" else {}
    new_case = partial(make_case, name, device, **sizes)
    found = list(contenders(new_case, is_small, with_inductor))
    rounds = [[seconds_of(one.step) for one in found] for _ in range(1 if is_small else _ROUNDS)]
    rows = [
        {
            "method": one.method,
            "setting": one.setting,
            "peak": one.peak,
            "capacity": one.capacity,
            "seconds": min(times),
        }
        for one, times in zip(found, zip(*rounds, strict=True), strict=True)
    ]
    rows[0]["predicted"] = predicted_share(new_case())
    return rows


def share_of_capacity(rows: list[dict[str, Any]]) -> float:
    return float(max(row["peak"] / row["capacity"] for row in rows if row["capacity"]))


def table(results: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
    """Each cell is the peak in MiB, and the time over eager's."""
    yield f"| Method | {' | '.join(results)} |\n|---|{'--:|' * len(results)}"
    cells = {
        (row["method"], row["setting"], name): f"{row['peak'] / 2**20:.1f}, {row['seconds'] / rows[0]['seconds']:.2f}"
        for name, rows in results.items()
        for row in rows
    }
    for key in dict.fromkeys(key[:2] for key in cells):
        yield f"| {', '.join(filter(None, key))} | {' | '.join(cells.get((*key, name), '') for name in results)} |"
    shares = (f"{rows[0]['predicted']:.3f}" for rows in results.values())
    yield f"| `total_bytes` over the measured peak | {' | '.join(shares)} |"
    shares = (f"{share_of_capacity(rows):.3f}" for rows in results.values())
    yield f"| memplan's peak over its capacity, at worst | {' | '.join(shares)} |"


def draw(results: dict[str, list[dict[str, Any]]], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(-(-len(results) // 2), 2, figsize=(8.3, 6.4), squeeze=False, layout="constrained")
    for (name, rows), plot in zip(results.items(), axes.flat, strict=False):
        for method, marker in zip(dict.fromkeys(row["method"] for row in rows), "s^vDo", strict=False):
            own = sorted((r["peak"] / 2**20, r["seconds"] / rows[0]["seconds"]) for r in rows if r["method"] == method)
            plot.plot(*zip(*own, strict=True), marker=marker, label=method, linestyle="-" if method == MEMPLAN else "")
        plot.set(title=name.replace("_", " "), xlabel="Peak of a step (MiB)", ylabel="Step time over eager's")
        plot.set_xlim(left=0)
        plot.grid(alpha=0.3)
    figure.legend(*axes[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


def first_step(backend: str, layers: int, device: str) -> float:
    compiling: dict[str, Any] = {"backend": backend}
    if backend == MEMPLAN:
        checkpoint_blocks(case := make_case("decoder", device, layers=layers, dropout=0.1))
        compiling["options"] = {"capacity": prepare(CHECKPOINTING, "", case).peak}
    case = make_case("decoder", device, layers=layers, dropout=0.1)
    return seconds_of(partial(run_step, case, torch.compile(case.model, **compiling)))


def compare_first_steps(backends: list[str], layers: int, device: str) -> None:
    for backend in backends:
        with tempfile.TemporaryDirectory() as folder:
            caches = dict.fromkeys(("MEMPLAN_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), folder)
            code = f"from torch_backend import first_step; print(round(first_step{backend, layers, device}, 1), 's')"
            for run in ("first run", "second run"):
                print(f"{backend}, {run}: ", end="", flush=True)
                subprocess.run(
                    [sys.executable, "-c", code], env=os.environ | caches, cwd=Path(__file__).parent, check=True
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["measure", "draw", "compile"])
    parser.add_argument("results", type=Path, nargs="?", default=Path("results.json"))
    parser.add_argument("chart", type=Path, nargs="?", default=Path("chart.png"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--small", action="store_true", help="two layers, one round and no Inductor: only a trial")
    parser.add_argument("--without-inductor", action="store_true", help="its compiler takes most of the time")
    given = parser.parse_args()
    if given.action == "compile":
        compare_first_steps([MEMPLAN, "inductor"], given.layers, given.device)
        return
    results = json.loads(given.results.read_text()) if given.results.exists() else {}
    if given.action == "draw":
        draw(results, given.chart)
        return
    for name in given.models:
        results[name] = measure(name, given.device, given.small, not (given.small or given.without_inductor))
        given.results.write_text(json.dumps(results))
    print(*table(results), sep="\n")
    if any(share_of_capacity(results[name]) > _MOST_OVER_CAPACITY for name in given.models):
        raise SystemExit("The backend took more than its capacity.")


if __name__ == "__main__":
    main()
