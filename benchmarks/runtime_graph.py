"""Times the cut and the contraction of a 10,000-operator training step, beside loading and planning it whole."""

import time
from collections.abc import Callable
from functools import partial

import click

import memplan
from memplan.training.partition.grains import coarse_graph, fine_graph
from memplan.util.bulk import paused_gc
from training_steps import training_step


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        with paused_gc():
            work()
        times.append(time.process_time() - start)
    return min(times)


@click.command(help=__doc__)
def main() -> None:
    document = training_step(1112)
    graph, place = memplan.load(document), partial(memplan.plan, threads=1)
    peer = seconds(lambda: place(memplan.load(document), effort=0))
    click.echo(f"{len(graph.tasks):,} operators: load and first plan {peer:.2f} s")
    for stages in (64, 128):
        cut, contraction = (
            seconds(partial(fine_graph, graph, stages)),
            seconds(partial(coarse_graph, fine_graph(graph, stages), place)),
        )
        click.echo(
            f"{stages} stages: cut {cut:.2f} s, coarsen {contraction:.2f} s; ratio {(cut + contraction) / peer:.2f}"
        )


if __name__ == "__main__":
    main()
