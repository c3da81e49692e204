"""The time and the memory that a command takes."""

import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import click


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float
    output: bytes


def timed(*command: str | Path, allowed: tuple[int, ...] = (0,)) -> Timing:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in allowed:
        raise click.ClickException(f"{command} failed")
    return Timing(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)
