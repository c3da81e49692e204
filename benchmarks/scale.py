"""Times the whole command: start-up, a large OneFlow Plan, and each command at two sizes."""

import contextlib
import gzip
import json
import re
import sys
import tempfile
import time
from pathlib import Path

import click
from google.protobuf import text_format

from memplan.formats.oneflow import schema
from memplan.formats.proto.binary import message_class
from processes import Timing, timed
from training_steps import training_step

MEMPLAN = str(Path(sys.executable).with_name("memplan"))
COMMANDS = (
    "plan graph.json -o plan.json",
    "plan graph.json --reorder -o other.json",
    "plan graph.json --fuse",
    "plan graph.json --recompute",
    "fit graph.json --capacity 1",
    "verify plan.json",
    "explain plan.json",
    "report plan.json -o report.html",
    "run plan.json",
    "diff plan.json other.json",
    "check graph.json --baseline plan.json",
    "graph graph.json --grain coarse --stages 4",
    "pipeline graph.json --stages 4 --microbatches 8",
)


def start_up() -> None:
    ours = min(timed(MEMPLAN, "--help").seconds for _ in range(10))
    peer = min(timed(sys.executable, "-c", "import click").seconds for _ in range(10))
    click.echo(f"memplan --help: {ours:.3f} s; import click: {peer:.3f} s; ratio {ours / peer:.2f}")


def text_plan(path: Path) -> None:
    data = path.read_bytes()
    text = (gzip.decompress(data) if path.suffix == ".gz" else data).decode()
    numbered = re.sub(r": k[A-Z]\w+$", ": 1", text, flags=re.MULTILINE)  # our schema declares enums as numbers
    ours, peer = [], []
    for _ in range(3):
        ours.append(timed(MEMPLAN, "plan", path, "--json").seconds)
        start = time.perf_counter()
        text_format.Parse(numbered, message_class(schema.MODERN, "Plan")(), allow_unknown_field=True)
        peer.append(time.perf_counter() - start)
    ratio = min(ours) / min(peer)
    click.echo(f"{path.name}: memplan plan {min(ours):.2f} s; text_format.Parse {min(peer):.2f} s; ratio {ratio:.2f}")


def every_command(count: int) -> None:
    """Each command on a training graph of about `count` tasks, against one of a tenth as many, in CPU time."""
    timings: dict[str, list[Timing]] = {line: [] for line in COMMANDS}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for size in (count // 10, count):
            Path("graph.json").write_text(json.dumps(training_step(size // 9)))
            for line, found in timings.items():
                found.append(timed(MEMPLAN, *line.split(), allowed=(0, 1)))
    for line, (small, large) in timings.items():
        ratios = f"{large.cpu_seconds / small.cpu_seconds:.1f}x | {large.mebibytes / small.mebibytes:.1f}x"
        click.echo(f"| `{line}` | {large.cpu_seconds:.1f} s | {large.mebibytes:.0f} MiB | {ratios} |")


@click.command()
@click.argument("plan", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(plan: Path) -> None:
    """PLAN is a OneFlow Plan in text."""
    start_up()
    every_command(20_000)  # while this process is small: a child's peak memory starts at its parent's
    text_plan(plan)


if __name__ == "__main__":
    main()
