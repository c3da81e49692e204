"""The report page for a large input, in headless Chromium: its size, its first draw, and its frames while panning.

    python benchmarks/report_page.py Y_1.csv

Needs `chromium` on PATH and `pip install playwright`. The peer is the plain way to draw the same map on the same
canvas: a `fillRect` for each register. The exit status is 1 if a target is missed.
"""

import importlib
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import memplan
from memplan.lifetimes.timeline import timeline_of
from memplan.runtimes.verdict import judge
from memplan_viz.charts.subject import Subject
from memplan_viz.html.page import report_html

LAPTOP = {"width": 1366, "height": 768}
MOST_BYTES, MOST_SECONDS, MOST_FRAME_MS = 8_000_000, 2.0, 1000 / 30
_FRAMES, _LOADS = 120, 3

# Reading a pixel back makes the canvas finish its work inside the frame that is being timed.
_TIME_FRAMES = """async ([frames, plain]) => {
  const canvas = document.getElementById("chart"), pen = canvas.getContext("2d");
  const [memory] = JSON.parse(document.getElementById("data").textContent).memories;
  const { lower, upper, offset, size } = memory.registers;
  const at = (column, row) => column.all ?? column[row];
  const [x0, x1, y0, y1] = canvas.dataset.view.split(" ").map(Number);
  const across = canvas.width / (x1 - x0), up = canvas.height / (y1 - y0), times = [];
  pen.fillStyle = "#56b4e9";
  for (let frame = 0, last = performance.now(); frame < frames; frame++) {
    const key = frame % 2 ? "ArrowLeft" : "ArrowRight";
    let start;
    requestAnimationFrame(() => (start = performance.now()));
    if (!plain) canvas.dispatchEvent(new KeyboardEvent("keydown", { key, shiftKey: true, bubbles: true }));
    await new Promise(requestAnimationFrame);
    if (plain) pen.clearRect(0, 0, canvas.width, canvas.height);
    for (let row = 0; plain && row < memory.count; row++) {
      const first = at(lower, row), height = at(size, row);
      pen.fillRect((first - x0) * across, (at(offset, row) - y0) * up, (at(upper, row) - first) * across, height * up);
    }
    pen.getImageData(0, 0, 1, 1);
    times.push([performance.now() - last, performance.now() - start]);
    last = performance.now();
  }
  return times.slice(1);
}"""


@contextmanager
def chromium() -> Iterator[Any]:
    executable = shutil.which("chromium")
    if executable is None:
        raise RuntimeError("chromium is not on PATH")
    with importlib.import_module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


def _first_draw(page: Any, path: Path) -> float:
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_selector("#chart[data-view]")
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.argument("path", type=click.Path(exists=True, path_type=Path))
def main(path: Path) -> None:
    plan = memplan.plan(memplan.load(path))
    start = time.perf_counter()
    html = report_html(Subject(title=path.name, timeline=timeline_of(plan), verdict=judge(plan), faults=())).encode()
    print(f"{len(plan.graph.registers):,} registers: {len(html):,} B, made in {time.perf_counter() - start:.1f} s")
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        report = Path(folder) / "report.html"
        report.write_bytes(html)
        loads = []
        for _ in range(_LOADS):
            for earlier in browser.contexts:
                earlier.close()
            page = browser.new_page(viewport=LAPTOP)
            loads.append(_first_draw(page, report))
        page.click("#zoom-in")
        ours, our_work = zip(*page.evaluate(_TIME_FRAMES, [_FRAMES, False]), strict=True)
        _, plain_work = zip(*page.evaluate(_TIME_FRAMES, [_FRAMES, True]), strict=True)
    seconds, frame, slow = statistics.median(loads), statistics.median(ours), statistics.quantiles(ours, n=20)[-1]
    print(f"first draw: {seconds:.2f} s (median of {_LOADS})")
    print(f"panning: {frame:.1f} ms from frame to frame, {slow:.1f} ms at the 95th percentile")
    work, plain = statistics.median(our_work), statistics.median(plain_work)
    print(f"drawing: {work:.1f} ms of a frame; plain fillRect, boxes only, takes {plain:.1f} ms, {plain / work:.1f}x")
    sys.exit(int(len(html) > MOST_BYTES or seconds > MOST_SECONDS or frame > MOST_FRAME_MS))


if __name__ == "__main__":
    main()
