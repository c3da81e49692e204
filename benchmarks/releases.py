"""Installs release 1 and this working tree, and runs each piece of work with both, one after the other.

SHARED is the folder with the public files, `corpus/` and `faults/`. Each row gives the new figure, the old one and
their ratio. The exit status is 1 if a target is missed.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click

from processes import timed
from release_inputs import EXECUTIONS, MAKERS, SHAPES, write_input

ROOT = Path(__file__).resolve().parents[1]
RELEASE_1 = "1c4ed4f"
SCHEDULES = ("1f1b", "gpipe", "zb-h1", "interleaved")


class Work(NamedTuple):
    group: str
    command: str
    most_time: float | None = None  # each of these three is a ratio to release 1
    most_memory: float | None = None
    most_bytes: float = 1
    most_gap: float | None = None  # above the floor


class Result(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float
    arena: int
    floor: int


def all_work(shared: Path) -> Iterator[Work]:
    for execution in EXECUTIONS:
        yield from (Work("graphs", f"plan {execution}_{shape}.json -o out.json", 1 / 3, 1 / 2) for shape in SHAPES)
    yield Work("recompute", "plan step.json --recompute", 1 / 5, most_bytes=1.02)
    yield Work("blocks", f"plan {shared}/corpus/oneflow/resnet50_train.plan.pb.gz --mode blocks", 1 / 3)
    for schedule in SCHEDULES:
        yield Work("pipeline", f"pipeline mlp.json --stages 64 --microbatches 512 --schedule {schedule}", 1 / 3)
    yield from (Work("buffers", f"plan live_{live}.csv -o out.csv", 1 / 2, most_gap=0.015) for live in (100, 10_000))
    yield Work("weak-spot", f"plan {shared}/faults/thousand_pairs.json.gz --reorder", most_gap=0)
    yield from (Work("weak-spot", f"plan tiling_{seed}.csv", most_gap=0.05) for seed in range(3))
    for folder in ("hard", "large"):
        yield from (
            Work("packer", f"plan {path}", 1) for path in sorted((shared / "corpus/intervals" / folder).glob("*.csv"))
        )
    for count in (1000, 4000):
        yield Work("quadratic", f"plan exclusive_chains_{count}.json")
        yield Work("quadratic", f"explain many_memories_{count}.json")
        yield Work("quadratic", f"report many_memories_{count}.json -o out.html")
    yield from (Work("quadratic", f"plan pinned_chains_{count}.json") for count in (125, 500))


def install(source: Path, environment: Path) -> Path:
    """As a user would, so that the modules are compiled. Returns the folder of its programs."""
    programs = environment / "bin"
    if not programs.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run([programs / "pip", "install", "-q", source], check=True)
    return programs


def install_release(revision: str, folder: Path) -> Path:
    if (folder / revision / "bin" / "memplan").exists():
        return folder / revision / "bin"
    with tempfile.TemporaryDirectory() as source:
        archive = subprocess.run(["git", "archive", revision], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "x", "-C", source], input=archive, check=True)
        return install(Path(source), folder / revision)


def measure(command: Sequence[str | Path], folder: Path) -> Result:
    with contextlib.chdir(folder):
        seconds, cpu_seconds, mebibytes, output = timed(*command)
    summary = json.loads(output) if output.startswith(b"{") else {}
    return Result(seconds, cpu_seconds, mebibytes, summary.get("arena_bytes", 0), summary.get("lower_bound_bytes", 0))


def compare(work: Work, new: Result, old: Result) -> tuple[str, bool]:
    """A row of the table, and whether it meets its targets."""
    cpu, memory, gap = (
        new.cpu_seconds / old.cpu_seconds,
        new.mebibytes / old.mebibytes,
        new.arena / (new.floor or 1) - 1,
    )
    arena = new.arena / old.arena if old.arena else 1
    limits = {"time": (cpu, work.most_time), "memory": (memory, work.most_memory), "bytes": (arena, work.most_bytes)}
    missed = [
        name
        for name, (value, most) in (limits | {"gap": (gap, work.most_gap)}).items()
        if most is not None and value > most
    ]
    cells = (
        f"`{' '.join(Path(word).name for word in work.command.split())}`",
        f"{new.cpu_seconds:.2f} / {old.cpu_seconds:.2f} = {cpu:.2f}",
        f"{new.seconds / old.seconds:.2f}",
        f"{new.mebibytes:.0f} / {old.mebibytes:.0f} = {memory:.2f}",
        f"{arena:.4f}" if old.arena else "",
        f"{gap:.2%}" if old.arena else "",
        " and ".join(missed),
    )
    return f"| {' | '.join(cells)} |", not missed


def start_up(new: Path, old: Path, folder: Path) -> bool:
    sample = ROOT / "sample_plans" / "pipeline.json"
    commands: list[list[str | Path]] = [[new / "python", "-c", "import numpy, click"]]
    commands += [[own / "memplan", "plan", sample] for own in (new, old)]
    rounds = [[measure(command, folder).seconds for command in commands] for _ in range(20)]
    bare, ours, theirs = map(min, zip(*rounds, strict=True))
    click.echo(
        f"\n`plan pipeline.json` against {bare:.3f} s to import numpy and click, the best of 20 each: ", nl=False
    )
    click.echo(f"{ours / bare:.2f}, and in release 1 {theirs / bare:.2f}.")
    return bool(ours <= 1.5 * bare)


def run_all(works: Sequence[Work], new: Path, old: Path, folder: Path) -> Iterator[bool]:
    names = {word for work in works for word in work.command.split() if word in MAKERS}
    with ProcessPoolExecutor(1) as maker:  # a child's peak memory starts at its parent's, so this one must stay small
        list(maker.map(write_input, [folder / name for name in sorted(names) if not (folder / name).exists()]))
    click.echo(
        "| Command | CPU seconds | Wall time | MiB | Bytes | Above the floor | Missed |\n|---|--:|--:|--:|--:|--:|---|"
    )
    for work in works:
        arguments = [*work.command.split(), *["--json"] * work.command.startswith(("plan", "pipeline"))]
        row, is_met = compare(work, *(measure([own / "memplan", *arguments], folder) for own in (new, old)))
        click.echo(row)
        yield is_met


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option(
    "--only", multiple=True, type=click.Choice(["start-up", *dict.fromkeys(w.group for w in all_work(ROOT)), "packer"])
)
@click.option(
    "--keep", type=click.Path(file_okay=False, resolve_path=True, path_type=Path), help="Keep installs and inputs here."
)
@click.option(
    "--install/--no-install", "installs", default=True, help="Whether to install this tree again, with --keep."
)
def main(shared: Path, only: tuple[str, ...], keep: Path | None, installs: bool) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        (folder := keep or Path(temporary)).mkdir(exist_ok=True)
        old = install_release(RELEASE_1, folder)
        new = install(ROOT, folder / "new") if installs else folder / "new" / "bin"
        met = list(run_all([work for work in all_work(shared) if not only or work.group in only], new, old, folder))
        met += [start_up(new, old, folder)] if not only or "start-up" in only else []
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
