"""A first guess at which registers can go on sharing.

Shared bytes are guarded from their first writer to their last user, so that stretch has to run within one iteration.
"""

from collections import defaultdict
from fractions import Fraction
from itertools import accumulate

from memplan.passes.buffers.marked_graph import MarkedGraph


def outside_windows(pipeline: MarkedGraph, time: Fraction) -> set[int]:
    """The choices outside each region's best window: the stretch of `time` in which the most bytes live and die."""
    regions: dict[tuple[str, int], dict[int, tuple[Fraction, Fraction]]] = defaultdict(dict)
    outside = set()
    for index, (storage, *_) in enumerate(pipeline.choices):
        if storage.may_share:
            outside.add(index)
            earliest, latest = pipeline.elapsed[storage.users[-1] + 1] - time, pipeline.elapsed[storage.users[0]]
            if earliest <= latest:  # the starts of the windows that hold it
                regions[storage.register.memory, storage.region][index] = earliest, latest
    for starts in regions.values():
        events = sorted(
            (start, is_end, pipeline.choices[index].storage.size)
            for index, bounds in starts.items()
            for is_end, start in enumerate(bounds)
        )
        held = list(accumulate(-size if is_end else size for _, is_end, size in events))
        best = events[held.index(max(held))][0]
        outside -= {index for index, (earliest, latest) in starts.items() if earliest <= best <= latest}
    return outside
