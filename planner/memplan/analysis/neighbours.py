"""Who had a register's bytes before it, and who has them next."""

from collections.abc import Iterable

from memplan.lifetimes.timeline import LiveRange, Rectangle, Timeline

_Holder = tuple[LiveRange, Rectangle]


def neighbours(timeline: Timeline, span: LiveRange) -> tuple[list[LiveRange], list[LiveRange]]:
    """For each of its bytes the last holder before it, and the first after it. The nearest in time come first."""
    end = span.offset + span.size
    on_same_bytes = [
        (other, part)
        for other in timeline.memories[span.register.memory]
        if other is not span and max(other.offset, span.offset) < min(other.offset + other.size, end)
        for part in other.parts()
    ]
    before = sorted((h for h in on_same_bytes if h[1].upper <= span.lower), key=lambda holder: -holder[1].upper)
    after = sorted((h for h in on_same_bytes if _follows(h[0], span)), key=lambda holder: holder[1].lower)
    return _nearest_holders(before, span.offset, end), _nearest_holders(after, span.offset, end)


def _follows(new: LiveRange, old: LiveRange) -> bool:
    """One with gaps gives up some of its bytes before it ends."""
    return old.upper <= new.lower or (bool(old.gaps) and old.lower < new.lower)


def _nearest_holders(nearest_first: Iterable[_Holder], begin: int, end: int) -> list[LiveRange]:
    found, uncovered = [], [(begin, end)]
    for other, (_, _, low, high) in nearest_first:
        if any(a < high and low < b for a, b in uncovered):
            found.append(other)
            pieces = (piece for a, b in uncovered for piece in ((a, min(b, low)), (max(a, high), b)))
            uncovered = [(a, b) for a, b in pieces if a < b]
    return list(dict.fromkeys(found))
