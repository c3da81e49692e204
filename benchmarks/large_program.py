"""The time and memory that rewriting a large .pte file takes, beside copying it.

python benchmarks/large_program.py model.pte
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 9


def measure(command: list[str], output: Path) -> tuple[float, int]:
    """Seconds, and the peak of resident bytes. Each run starts with no output, and nothing waiting to be written."""
    output.unlink(missing_ok=True)
    os.sync()
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(model: Path) -> None:
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        output = Path(folder, "out.pte")
        commands = {
            "cp": ["cp", str(model), str(output)],
            "memplan": [sys.executable, "-m", "memplan_cli", "plan", str(model), "--reorder", "-o", str(output)],
        }
        rounds = [{name: measure(command, output) for name, command in commands.items()} for _ in range(ROUNDS)]
    seconds = {name: statistics.median(one[name][0] for one in rounds) for name in commands}
    print(f"{model.stat().st_size:,} B; the median of {ROUNDS} rounds")
    for name, taken in seconds.items():
        peak = max(one[name][1] for one in rounds)
        print(f"{name:14} {taken:6.2f} s {taken / seconds['cp']:5.1f} x cp {peak / 1e6:6.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
