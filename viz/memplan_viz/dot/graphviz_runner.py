"""DOT to SVG, by `dot` if it is on PATH, else by the Graphviz inside the pygraphviz wheel.

Either runs in a child process, since Graphviz cannot be interrupted and some graphs take it hours.
"""

import importlib
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

from memplan.util.errors import OutputError

TIMEOUT_SECONDS = 60.0


def _commands() -> list[list[str]]:
    dot = shutil.which("dot")
    commands = [[dot, "-Tsvg"]] if dot else []
    if find_spec("pygraphviz"):
        commands.append([sys.executable, "-P", "-m", __name__])  # -P: import nothing from the working directory
    return commands


def svg_of_dot(source: str, timeout: float = TIMEOUT_SECONDS) -> str:
    """The bare <svg> element. A `dot` that fails, say for want of a layout engine, gives way to the other."""
    problem = "is not installed: put `dot` on PATH, or run `pip install pygraphviz`"
    for command in _commands():
        try:
            done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=timeout, check=False)
        except subprocess.TimeoutExpired:
            raise OutputError(f"Graphviz did not finish in {timeout:g} s; write a .dot file instead") from None
        except OSError as error:
            problem = f"cannot be started: {error.strerror}"
            continue
        svg = done.stdout.decode(errors="replace").replace("\r\n", "\n")
        if done.returncode == 0 and "<svg" in svg:
            return svg[svg.index("<svg") :]
        problem = f"failed: {done.stderr.decode(errors='replace').strip()[-200:] or done.returncode}"
    raise OutputError(f"Graphviz {problem}")


def bare_svg(svg: str) -> str:
    """Graphviz's comments and titles hold only generated ids, and a title would hide the tooltip."""
    return re.sub(r"<!--.*?-->\n?|<title>.*?</title>\n?", "", svg)


def size_of(svg: str) -> list[float]:
    """Width and height, in points."""
    return [float(size) for size in re.findall(r'(?:width|height)="([\d.]+)pt"', svg)[:2]]


if __name__ == "__main__":
    graph = importlib.import_module("pygraphviz").AGraph(string=sys.stdin.buffer.read().decode())
    sys.stdout.buffer.write(graph.draw(format="svg", prog="dot"))
