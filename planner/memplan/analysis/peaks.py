"""Where a memory is fullest, and what the rest of its arena is doing then."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from memplan.analysis.timeline import Part, Span, Timeline


class Height(NamedTuple):
    step: int
    bytes: int


class Live(NamedTuple):
    span: Span
    part: Part

    @property
    def bytes(self) -> int:
        return self.part.end - self.part.begin


@dataclass(frozen=True, kw_only=True)
class Peak:
    """`data` + `padding` + `other_chains` + `fragmentation` is the arena."""

    memory: str
    arena: int
    curve: Sequence[int]  # live bytes at each step
    step: int
    live: Sequence[Live]  # largest first
    data: int
    padding: int  # from rounding sizes up
    other_chains: int  # idle now, but needed by chains whose own peak is at another step
    fragmentation: int
    next_peak: Height | None
    chains: dict[int, Height]  # each chain's own peak

    @property
    def bytes(self) -> int:
        return self.curve[self.step]


def live_curve(spans: Iterable[Span], steps: int) -> list[int]:
    change = [0] * (steps + 1)
    for span in spans:
        for lower, upper, begin, end in span.parts():
            change[lower] += end - begin
            change[upper] -= end - begin
    return list(accumulate(change[:-1]))


def live_at(spans: Iterable[Span], step: int) -> list[Live]:
    near = (span for span in spans if span.lower <= step < span.upper)
    live = [Live(span, part) for span in near for part in span.parts() if part.lower <= step < part.upper]
    return sorted(live, key=lambda entry: -entry.bytes)


def peak_of(timeline: Timeline, memory: str) -> Peak:
    spans, arena = timeline.memories[memory], timeline.arena_bytes(memory)
    curve = live_curve(spans, len(timeline.steps))
    step = curve.index(max(curve))
    if timeline.steps[step] is None and curve[1:2] == curve[:1]:
        step = 1  # a task says more than "the start"
    live = live_at(spans, step)
    covered = _covered(entry.part for entry in live)
    padding = min(sum(entry.span.padding for entry in live if entry.bytes == entry.span.size), covered)
    chains = _chain_peaks(spans)
    private = sum(entry.bytes for entry in live if entry.span.chain is None)
    elsewhere = private + _side_by_side(chains, timeline.plan.graph.exclusive_chains) - curve[step]
    other_chains = min(max(elsewhere, 0), arena - covered)
    return Peak(
        memory=memory,
        arena=arena,
        curve=curve,
        step=step,
        live=live,
        data=covered - padding,
        padding=padding,
        other_chains=other_chains,
        fragmentation=arena - covered - other_chains,
        next_peak=next_peak(curve, step, _reach(timeline, spans, live, curve, step)),
        chains=chains,
    )


def ranked_peaks(timeline: Timeline, capacity: Mapping[str, int]) -> list[Peak]:
    """Memories that do not fit come first, then the largest."""
    peaks = [peak_of(timeline, name) for name in timeline.memories]
    return sorted(peaks, key=lambda peak: (peak.arena <= capacity.get(peak.memory, peak.arena), -peak.arena))


def _reach(timeline: Timeline, spans: Sequence[Span], live: Sequence[Live], curve: Sequence[int], step: int) -> range:
    """The steps that can belong to a peak: while its largest temporary lives, and until new ones are as high."""
    first = last = next((entry.span for entry in live if not entry.span.hold), None)
    if first is None or last is None:
        return range(len(curve))
    takers = {span.overwrites: span for span in spans}
    while first.overwrites is not None and timeline.spans[first.overwrites].lower < first.lower:
        first = timeline.spans[first.overwrites]
    while takers.get(last.register.id, last).upper > last.upper:
        last = takers[last.register.id]
    fresh = (span.lower for span in spans if span.size and span.overwrites is None and span.lower > step)
    return range(first.lower, min([last.upper, *(start for start in fresh if curve[start] == curve[step])]))


def next_peak(curve: Sequence[int], step: int, reach: range) -> Height | None:
    """The highest step off the peak's own slopes, which run down each way within `reach` until the curve rises."""
    left = right = step
    while left - 1 in reach and curve[left - 1] <= curve[left]:
        left -= 1
    while right + 1 in reach and curve[right + 1] <= curve[right]:
        right += 1
    best = max((*range(left), *range(right + 1, len(curve))), key=curve.__getitem__, default=None)
    return None if best is None else Height(best, curve[best])


def _covered(parts: Iterable[Part]) -> int:
    """Bytes that lie under several registers, as with partial overlap, count once."""
    total = reach = 0
    for part in sorted(parts, key=lambda part: part.begin):
        total += max(part.end - max(part.begin, reach), 0)
        reach = max(reach, part.end)
    return total


def _chain_peaks(spans: Iterable[Span]) -> dict[int, Height]:
    changes: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for span in spans:
        if span.chain is not None:
            for lower, upper, begin, end in span.parts():
                changes[span.chain][lower] += end - begin
                changes[span.chain][upper] -= end - begin
    peaks = {}
    for chain, change in sorted(changes.items()):
        steps = sorted(change)
        heights = list(accumulate(change[step] for step in steps))
        peaks[chain] = Height(steps[heights.index(max(heights))], max(heights))
    return peaks


def _side_by_side(chains: dict[int, Height], exclusive: Iterable[Sequence[int]]) -> int:
    left = {chain: height.bytes for chain, height in chains.items()}
    in_turns = sum(max((left.pop(chain, 0) for chain in group), default=0) for group in exclusive)
    return in_turns + sum(left.values())
