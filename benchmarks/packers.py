"""Runs memplan beside other packers, checks every answer, and writes a table and a plot."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

import memplan
from generators import Instance, mirrored, scattered, tiling, training
from memplan.api.loading import open_source
from memplan.model.source import Bindings
from memplan.model.table import Table
from peers import PACKERS, Run, Trace, ours, peak_bytes

_COLOURS = ("#0072b2", "#e69f00", "#d55e00", "#999999", "#009e73")
_MARKERS = "osD^v"


class Result(NamedTuple):
    height: int
    seconds: float
    trace: Trace


class Row(NamedTuple):
    instance: Instance
    floor: int
    results: dict[str, Result]
    mirrored: Result
    sooner: float | None  # how many times sooner memplan has the height of omnimalloc's default


def checked(instance: Instance, run: Run) -> Result:
    """By a sweep of its own, so that no packer's word is taken."""
    _, lower, upper, size = instance
    live = np.zeros(0, dtype=np.int64)
    for row in np.argsort(lower).tolist():
        live = live[upper[live] > lower[row]]
        begin, end = run.offsets[row], run.offsets[row] + size[row]
        others = run.offsets[live]
        if begin < 0 or (np.maximum(others, begin) < np.minimum(others + size[live], end)).any():
            raise click.ClickException(f"{instance.name}: buffer {row} overlaps another")
        live = np.append(live, row)
    return Result(int((run.offsets + size).max()), run.seconds, run.trace)


def measure(instance: Instance, names: Sequence[str]) -> Row:
    able = [name for name in names if len(instance.size) <= PACKERS[name].most_buffers]
    results = {name: checked(instance, PACKERS[name].run(instance)) for name in able}
    sooner = None
    if rival := results.get("omnimalloc"):
        matched = checked(instance, ours(instance, capacity=rival.height))
        sooner = rival.seconds / matched.seconds if matched.height <= rival.height else None
    twin = mirrored(instance)
    return Row(instance, peak_bytes(instance), results, checked(twin, ours(twin)), sooner)


def instances(folders: Sequence[Path], generated: bool) -> Iterator[Instance]:
    for path in (path for folder in folders for path in sorted(folder.glob("*.csv"))):
        try:
            table = open_source(path, Bindings()).content
        except memplan.InputError as error:
            click.echo(f"skipped {error}", err=True)
            continue
        if isinstance(table, Table):
            yield Instance(path.name.split(".1048576")[0].removesuffix(".csv"), table.lower, table.upper, table.size)
    if generated:
        yield from (tiling(400, 0), tiling(1000, 0), training(200, 0), scattered(1000, 0), scattered(20_000, 0))


def _cell(result: Result | None, floor: int) -> str:
    if result is None:
        return "not run"
    excess = "floor" if result.height == floor else f"+{100 * (result.height / floor - 1):.2f}%"
    return f"{excess}, {result.seconds:.{3 if result.seconds < 1 else 1}f} s"


def table_lines(rows: Sequence[Row], names: Sequence[str]) -> Iterator[str]:
    yield f"| Instance | Buffers | Peak live bytes | {names[0]} | mirrored | {' | '.join(names[1:])} | sooner |"
    yield "|---" * (len(names) + 5) + "|"
    for row in rows:
        cells = [_cell(row.results.get(name), row.floor) for name in names]
        cells.insert(1, _cell(row.mirrored, row.floor))
        sooner = "" if row.sooner is None else f"{row.sooner:.{1 if row.sooner < 10 else 0}f}x"
        yield f"| {row.instance.name} | {len(row.instance.size):,} | {row.floor:,} | {' | '.join(cells)} | {sooner} |"


def plot(rows: Sequence[Row], path: Path) -> None:
    """The instances that took memplan longest."""
    import matplotlib.pyplot as plt

    rows = sorted(rows, key=lambda row: -row.results["memplan"].seconds)[:9]
    lines = math.ceil(len(rows) / 3)
    figure, axes = plt.subplots(lines, 3, figsize=(11, 2.7 * lines + 0.6), layout="constrained", squeeze=False)
    handles = {}
    for axis, row in zip(axes.flat, rows, strict=False):
        for name, result in row.results.items():
            seconds, heights = np.array([*result.trace, (result.seconds, result.height)]).T
            style = list(PACKERS).index(name)
            [handles[name]] = axis.step(
                seconds,
                100 * (heights / row.floor - 1),
                where="post",
                color=_COLOURS[style],
                marker=_MARKERS[style],
                markevery=[-1],
                clip_on=False,
            )
        axis.set_title(f"{row.instance.name} ({len(row.instance.size):,} buffers)", parse_math=False, fontsize=10)
        axis.set_xscale("log")
        axis.set_yscale("symlog", linthresh=0.1, linscale=0.4)
        axis.set_ylim(0, 2 * axis.get_ylim()[1])
        axis.yaxis.set_major_formatter("{x:g}%")
        axis.xaxis.set_major_formatter("{x:g} s")
        axis.spines[["top", "right"]].set_visible(False)
    figure.supylabel("height above peak live bytes")
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=len(handles), frameon=False)
    figure.savefig(path, dpi=100)


@click.command()
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="docs/figures", show_default=True)
@click.option("--without", multiple=True, type=click.Choice(list(PACKERS)[1:]), help="Leave a peer out.")
@click.option("--generated/--no-generated", default=True, help="Also run the generated instances.")
def main(folders: tuple[Path, ...], out: Path, without: tuple[str, ...], generated: bool) -> None:
    """Compare packers on the interval CSVs in FOLDERS, and write packers.md and packers.png."""
    names = [name for name in PACKERS if name not in without]
    rows = []
    for instance in instances(folders, generated):
        rows.append(measure(instance, names))
        click.echo(list(table_lines(rows, names))[-1])
    out.mkdir(parents=True, exist_ok=True)
    title = "# Packers side by side\n\nBy `benchmarks/packers.py`; [the method](../internals/benchmarks.md).\n\n"
    (out / "packers.md").write_text(title + "\n".join(table_lines(rows, names)) + "\n")
    plot(rows, out / "packers.png")


if __name__ == "__main__":
    main()
