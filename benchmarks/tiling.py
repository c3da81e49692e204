"""What --tile gains on TFLite models, and how much longer planning takes with it."""

import math
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

import memplan

_ALL_PASSES: dict[str, Any] = {"tile": True, "overlap": True, "reorder": True}
_ROUNDS = 3


def print_row(*cells: str) -> None:
    click.echo(f"| {' | '.join(cells)} |")


def print_arenas(models: Sequence[Path], target: str) -> None:
    print_row(f"On `{target}`", "The runtime's own", "`--tile`", "`--overlap --reorder`", "All three")
    click.echo("|---|--:|--:|--:|--:|")
    ratios = []
    for path in models:
        choices: list[dict[str, Any]] = [{"tile": True}, _ALL_PASSES | {"tile": False}, _ALL_PASSES]
        found = [memplan.plan(memplan.load(path), target=target, **options).runtime for options in choices]
        own = found[0].original_total_bytes or 1
        ratios.append([runtime.total_bytes / own for runtime in found])
        print_row(path.stem, f"{own:,}", *(f"{runtime.total_bytes:,}" for runtime in found))
    means = (math.prod(column) ** (1 / len(column)) for column in zip(*ratios, strict=True))
    print_row("Geometric mean of the ratio", "", *(f"{mean:.3f}" for mean in means))
    click.echo()


def cpu_seconds(work: Callable[[], object]) -> float:
    def used() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = used()
    work()
    return used() - start


def in_library(path: Path, target: str, tile: bool) -> None:
    memplan.plan(memplan.load(path), target=target, tile=tile)


def as_command(path: Path, target: str, tile: bool) -> None:
    command = [sys.executable, "-m", "memplan_cli", "plan", str(path), "--target", target, *["--tile"] * tile]
    subprocess.run(command, check=True, capture_output=True)


def print_times(path: Path, target: str) -> None:
    for name, plan in (("The command", as_command), ("The library", in_library)):
        rounds = [[cpu_seconds(partial(plan, path, target, tile)) for tile in (False, True)] for _ in range(_ROUNDS)]
        plain, tiled = map(min, zip(*rounds, strict=True))
        click.echo(f"{name} on {path.stem}: {plain:.2f} s, and {tiled:.2f} s with --tile: {tiled / plain:.1f} times.")


@click.command()
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--target", "targets", multiple=True, default=["cortex-m4"], help="May be repeated.")
def main(models: tuple[Path, ...], targets: tuple[str, ...]) -> None:
    """The whole arena of each of MODELS, and the CPU time for the first."""
    for target in targets:
        print_arenas(models, target)
    print_times(models[0], targets[0])


if __name__ == "__main__":
    main()
