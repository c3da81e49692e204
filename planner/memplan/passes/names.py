"""Ids for the tasks and registers that a pass adds."""

from collections.abc import Container, Iterable


def unused_name(wanted: str, taken: Container[str]) -> str:
    while wanted in taken:
        wanted += "'"
    return wanted


class NameSource:
    """Hands out ids that are not yet taken."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)

    def fresh(self, wanted: str) -> str:
        self._taken.add(name := unused_name(wanted, self._taken))
        return name
