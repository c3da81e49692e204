"""One line on a terminal's standard error, which says what a slow command is doing and is erased afterwards."""

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import ClassVar, TextIO

from memplan.util.activity import watch_activities
from memplan.util.errors import printable
from memplan.util.units import format_size

_DELAY = 0.5  # seconds without output before the line appears
_INTERVAL = 0.1


class ProgressLine:
    """A thread redraws it, so it keeps moving whatever the library does."""

    current: ClassVar["ProgressLine | None"] = None

    def __init__(self, terminal: TextIO, command: str, activities: Sequence[str]) -> None:
        self._terminal, self._command, self._activities = terminal, command, activities
        self._started = self._quiet_since = time.monotonic()
        self._search: tuple[list[str], str] = [], ""  # the figures of a search, and the activities that they are of
        self._width = 0  # of what is on the screen
        self._lock = threading.RLock()
        self.done = threading.Event()

    def report_search(self, best: int, floor: int) -> None:
        gap = (best - floor) / max(floor, 1)
        figures = f": best {format_size(best)}, floor {format_size(floor)}, gap {gap:.2%} (Ctrl-C keeps the best)"
        self._search = list(self._activities), figures

    def keep_drawing(self) -> None:
        while not self.done.wait(_INTERVAL):
            with self._lock, suppress(OSError):  # the terminal may be gone
                if time.monotonic() - self._quiet_since >= _DELAY:
                    self._draw(self._text())

    @contextmanager
    def erased(self) -> Iterator[None]:
        with self._lock:
            if self._width:
                self._draw("")
            yield
            self._quiet_since = time.monotonic()

    def _text(self) -> str:
        activities, (searching, figures) = list(self._activities), self._search
        words = ", ".join(activities) or self._command
        return printable(f"{time.monotonic() - self._started:.1f} s {words}{figures * (searching == activities)}")

    def _draw(self, text: str) -> None:
        """With no escape codes, which not every terminal knows. A line that wrapped could not be erased."""
        with suppress(OSError):
            columns = os.get_terminal_size(self._terminal.fileno()).columns or 80
            text = text.encode("ascii", "backslashreplace").decode()[: columns - 1]
            self._terminal.write(f"\r{text.ljust(self._width)}\r")
            self._terminal.flush()
            self._width = len(text)


@contextmanager
def showing_progress(command: str) -> Iterator[None]:
    with watch_activities() as activities:
        line = ProgressLine.current = ProgressLine(sys.stderr, command, activities)
        (drawer := threading.Thread(target=line.keep_drawing, daemon=True)).start()
        try:
            yield
        finally:
            ProgressLine.current = None
            line.done.set()
            drawer.join()
            with line.erased():
                pass
