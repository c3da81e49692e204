"""The exceptions that memplan raises, and help with their wording."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class MemplanError(Exception):
    """The base of every error that memplan raises on purpose."""


class InputError(MemplanError):
    """A file, a graph or an option cannot be used."""


class OutputError(MemplanError):
    """A plan cannot be written where, or in the format that, it was asked for."""


class InternalError(MemplanError):
    """The verifier rejected memplan's own work, so nothing was returned or written."""


@contextmanager
def located(place: str | None) -> Iterator[None]:
    """Put `place` before the message of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        if place is None:
            raise
        raise InputError(f"{place}: {error}") from None


def display_name(path: str | os.PathLike[str]) -> str:
    return "<stdin>" if path == "-" else os.fspath(path)


def quoted(value: object) -> str:
    """A user's value for a message: on one line, without control characters, and short."""
    try:
        text = repr(value)
    except RecursionError:
        return f"a deeply nested {type(value).__name__}"
    return text if len(text) <= 100 else f"{text[:70]}...{text[-20:]}"


def listed(values: Iterable[object], most: int = 8) -> str:
    items = list(values)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(quoted, items[:most])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown word; empty if nothing is near."""
    import difflib

    nearest = difflib.get_close_matches(word[:200], list(known)[:20_000], n=1)
    return f"; did you mean {quoted(nearest[0])}?" if nearest else ""


def printable(text: str) -> str:
    """Control characters are spelt out, so that a name can neither move the cursor nor start a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def log_text(text: str) -> str:
    """One line. A GitHub runner also obeys ##[command], anywhere in a line."""
    return printable(text).replace("##[", "#\\x23[")
