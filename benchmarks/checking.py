"""What checking each pass adds to the time of a plan, as a ratio within one run."""

import time
from pathlib import Path
from unittest import mock

import click

import memplan
from fuse import training_step
from memplan.passes.driver import steps
from memplan.verifier import check_rewrite
from reorder import pairs


def row(name: str, graph: memplan.Graph, passes: list[str]) -> str:
    spent = []

    def timed_check(before: memplan.Graph, after: memplan.Graph) -> list[memplan.Fault]:
        start = time.process_time()
        faults = check_rewrite(before, after)
        spent.append(time.process_time() - start)
        return faults

    start = time.process_time()
    with mock.patch.object(steps, "check_rewrite", timed_check):
        memplan.plan(
            graph, threads=1, reorder="reorder" in passes, fuse="fuse" in passes, recompute="recompute" in passes
        )
    rest = time.process_time() - start - sum(spent)
    flags = " ".join(f"`--{flag}`" for flag in passes)
    return f"| {name} | {len(graph.tasks):,} | {flags} | {rest:.2f} | {sum(spent) / rest:.1%} |"


@click.command()
@click.argument("models", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(models: tuple[Path, ...]) -> None:
    """Plan each of MODELS, and two generated graphs, with passes."""
    click.echo("| Graph | Tasks | Passes | CPU seconds without the check | The check adds |\n|---|--:|---|--:|--:|")
    for path in models:
        for passes in (["reorder"], ["fuse"], ["recompute"], ["reorder", "fuse", "recompute"]):
            click.echo(row(f"`{path.name}`", memplan.load(path), passes))
    click.echo(row("Independent pairs", memplan.load(pairs(100_000)), ["reorder"]))
    click.echo(row("A generated training step", training_step(25_000), ["fuse"]))


if __name__ == "__main__":
    main()
