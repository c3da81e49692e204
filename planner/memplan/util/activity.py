"""What the library is busy with, in words, for whoever shows progress."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_watched: ContextVar[list[str] | None] = ContextVar("activities", default=None)


@contextmanager
def watch_activities() -> Iterator[list[str]]:
    """A list that has those under way at any moment, the outermost first. Another thread may read it."""
    activities: list[str] = []
    token = _watched.set(activities)
    try:
        yield activities
    finally:
        _watched.reset(token)


@contextmanager
def activity(words: str) -> Iterator[None]:
    activities = _watched.get()
    (activities := [] if activities is None else activities).append(words)
    try:
        yield
    finally:
        activities.pop()
