"""How much a search may do. Effort counts work; only the clock and Ctrl-C can make a result vary."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

Progress = Callable[[int, int], None]  # the best height so far, and the floor


@dataclass(eq=False, repr=False)
class Clock:
    """Says when time is up, or the user has interrupted."""

    deadline: float | None
    interrupted: bool = False
    cut_short: bool = False

    def must_stop(self) -> bool:
        """Ask only with work left to do, since a yes marks the result as cut short."""
        late = self.deadline is not None and time.monotonic() >= self.deadline
        self.cut_short |= self.interrupted or late
        return self.cut_short

    def interrupt(self, *_: object) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True


@dataclass(frozen=True, eq=False, repr=False)
class Budget:
    """The effort, the threads and the time that a search may use."""

    effort: float
    threads: int
    clock: Clock
    progress: Progress | None = None

    def share(self, fraction: float) -> "Budget":
        return replace(self, effort=self.effort * fraction)

    def aside(self, effort: float) -> "Budget":
        """For a side question, whose heights mean nothing to the user."""
        return replace(self, effort=effort, progress=None)

    def keep_going(self, height: int, floor: int) -> bool:
        if self.progress:
            self.progress(height, floor)
        return not self.clock.must_stop()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def budget_for(given: Mapping[str, Any]) -> Iterator[Budget]:
    """From checked options. Inside, a first Ctrl-C ends the search in good order, and a second one raises as usual."""
    clock = Clock(time.monotonic() + given["time_limit"] if "time_limit" in given else None)
    budget = Budget(given.get("effort", 1.0), min(given.get("threads") or _cores(), 256), clock, given.get("progress"))
    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if ours:
        signal.signal(signal.SIGINT, clock.interrupt)
    try:
        yield budget
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
