"""Who had a register's bytes before it, and who has them next."""

from collections.abc import Iterable

from memplan.lifetimes.timeline import LiveRange, Timeline


def neighbours(timeline: Timeline, span: LiveRange) -> tuple[list[LiveRange], list[LiveRange]]:
    """For each of its bytes the last holder before it, and the first after it. The nearest in time come first."""
    end = span.offset + span.size
    on_same_bytes = [
        other
        for other in timeline.memories[span.register.memory]
        if other is not span and max(other.offset, span.offset) < min(other.offset + other.size, end)
    ]
    before = sorted((other for other in on_same_bytes if _precedes(other, span)), key=lambda other: -other.upper)
    after = sorted((other for other in on_same_bytes if _precedes(span, other)), key=lambda other: other.lower)
    return _nearest_holders(before, span.offset, end), _nearest_holders(after, span.offset, end)


def _precedes(old: LiveRange, new: LiveRange) -> bool:
    return old.upper <= new.lower or old.register.id in new.overlaps


def _nearest_holders(nearest_first: Iterable[LiveRange], begin: int, end: int) -> list[LiveRange]:
    found, uncovered = [], [(begin, end)]
    for other in nearest_first:
        low, high = other.offset, other.offset + other.size
        if any(a < high and low < b for a, b in uncovered):
            found.append(other)
            pieces = (piece for a, b in uncovered for piece in ((a, min(b, low)), (max(a, high), b)))
            uncovered = [(a, b) for a, b in pieces if a < b]
    return found
