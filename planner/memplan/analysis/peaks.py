"""Where a memory is fullest, and what the rest of its arena is doing then."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, overload

from memplan.lifetimes.timeline import LiveRange, Rectangle, Timeline


class PeakStep(NamedTuple):
    step: int
    bytes: int


class Curve(Sequence[int]):
    """Live bytes by step, held as the stretches over which they stay the same. A memory's are few of all steps."""

    def __init__(self, changes: Mapping[int, int], steps: int) -> None:
        self.steps = steps
        self.starts = sorted({0, *(step for step, change in changes.items() if change and step < steps)})
        self.heights = list(accumulate(changes.get(start, 0) for start in self.starts))

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[int]:
        return (size for first, stop, size in self.stretches() for _ in range(first, stop))

    @overload
    def __getitem__(self, step: int) -> int: ...
    @overload
    def __getitem__(self, step: slice) -> list[int]: ...
    def __getitem__(self, step: int | slice) -> int | list[int]:
        return (
            self._by_step[step] if isinstance(step, slice) else self.heights[self.stretch_of(range(self.steps)[step])]
        )

    @cached_property
    def _by_step(self) -> list[int]:
        return list(self)

    def stretch_of(self, step: int) -> int:
        return bisect_right(self.starts, step) - 1

    def stretches(self) -> Iterable[tuple[int, int, int]]:
        """The first step, the step after the last, and the bytes."""
        return zip(self.starts, [*self.starts[1:], self.steps], self.heights, strict=True)

    def highest(self, first: int, stop: int) -> PeakStep:
        """The earliest of those that are as high."""
        own = max(range(self.stretch_of(first), self.stretch_of(stop - 1) + 1), key=self.heights.__getitem__)
        return PeakStep(max(self.starts[own], first), self.heights[own])


class LivePart(NamedTuple):
    span: LiveRange
    part: Rectangle

    @property
    def bytes(self) -> int:
        return self.part.end - self.part.begin


@dataclass(frozen=True, kw_only=True)
class PeakProfile:
    """`data` + `padding` + `other_chains` + `fragmentation` is the arena."""

    memory: str
    arena: int
    curve: Curve
    step: int
    live: Sequence[LivePart]  # largest first
    data: int
    padding: int  # from rounding sizes up
    other_chains: int  # idle now, but needed by chains whose own peak is at another step
    fragmentation: int
    next_peak: PeakStep | None
    chains: dict[int, PeakStep]  # each chain's own peak

    @property
    def bytes(self) -> int:
        return self.curve[self.step]


def live_curve(spans: Iterable[LiveRange], steps: int) -> Curve:
    change: dict[int, int] = defaultdict(int)
    for span in spans:
        for lower, upper, begin, end in span.parts():
            change[lower] += end - begin
            change[upper] -= end - begin
    return Curve(change, steps)


def live_at(spans: Iterable[LiveRange], step: int) -> list[LivePart]:
    near = (span for span in spans if span.lower <= step < span.upper)
    live = [LivePart(span, part) for span in near for part in span.parts() if part.lower <= step < part.upper]
    return sorted(live, key=lambda entry: -entry.bytes)


def peak_of(timeline: Timeline, memory: str) -> PeakProfile:
    spans, arena = timeline.memories[memory], timeline.arena_bytes(memory)
    curve = live_curve(spans, len(timeline.steps))
    step = curve.highest(0, curve.steps).step
    if timeline.steps[step] is None and curve.steps > 1 and curve[1] == curve[0]:
        step = 1  # a task says more than "the start"
    live = live_at(spans, step)
    covered = _covered_bytes(entry.part for entry in live)
    padding = min(sum(entry.span.padding for entry in live if entry.bytes == entry.span.size), covered)
    chains = _chain_peaks(spans)
    private = sum(entry.bytes for entry in live if entry.span.chain is None)
    concurrent = _concurrent_chains(chains, timeline.plan.graph.exclusive_chains)
    elsewhere = private + sum(chains[chain].bytes for chain in concurrent) - curve[step]
    other_chains = min(max(elsewhere, 0), arena - covered)
    return PeakProfile(
        memory=memory,
        arena=arena,
        curve=curve,
        step=step,
        live=live,
        data=covered - padding,
        padding=padding,
        other_chains=other_chains,
        fragmentation=arena - covered - other_chains,
        next_peak=next_peak(curve, step, _peak_extent(timeline, spans, live, curve, step)),
        chains=chains,
    )


def rank_peaks(timeline: Timeline, too_small: Collection[str] = ()) -> list[PeakProfile]:
    """The memories that are `too_small` come first, then the largest."""
    peaks = [peak_of(timeline, name) for name in timeline.memories]
    return sorted(peaks, key=lambda peak: (peak.memory not in too_small, -peak.arena))


def memory_of_step(timeline: Timeline, step: int) -> str | None:
    """The memory in which a task works: that of its largest result, or else of its largest operand."""
    task = timeline.steps[step]
    for names in (task.writes, task.updates + task.reads) if task else ():
        if spans := [timeline.spans[name] for name in names if name in timeline.spans]:
            return max(spans, key=lambda span: span.size).register.memory
    return None


def live_at_chain_peaks(timeline: Timeline, memory: str) -> dict[LiveRange, int]:
    """The bytes in use of all that may not share, and of each chain at its own peak, since chains run side by side."""
    by_chain = defaultdict(list)
    for span in timeline.memories.get(memory, ()):
        by_chain[span.chain].append(span)
    live = {span: span.size for span in by_chain.pop(None, ()) if span.size}
    peaks = _chain_peaks(span for spans in by_chain.values() for span in spans)
    for chain in _concurrent_chains(peaks, timeline.plan.graph.exclusive_chains):
        live |= {entry.span: entry.bytes for entry in live_at(by_chain[chain], peaks[chain].step)}
    return live


def _peak_extent(
    timeline: Timeline, spans: Sequence[LiveRange], live: Sequence[LivePart], curve: Curve, step: int
) -> range:
    """The steps that can belong to a peak: while its largest temporary lives, and until new ones are as high."""
    first = last = next((entry.span for entry in live if not entry.span.hold), None)
    if first is None or last is None:
        return range(curve.steps)
    overwritten_by = {span.overwrites: span for span in spans}
    while first.overwrites is not None and timeline.spans[first.overwrites].lower < first.lower:
        first = timeline.spans[first.overwrites]
    while overwritten_by.get(last.register.id, last).upper > last.upper:
        last = overwritten_by[last.register.id]
    new_starts = (span.lower for span in spans if span.size and span.overwrites is None and span.lower > step)
    return range(first.lower, min([last.upper, *(start for start in new_starts if curve[start] == curve[step])]))


def next_peak(curve: Curve, step: int, extent: range) -> PeakStep | None:
    """The highest step outside the peak, which reaches each way within `extent` until the curve rises again."""
    heights, starts = curve.heights, [*curve.starts, curve.steps]
    left = right = curve.stretch_of(step)
    while left and heights[left - 1] <= heights[left]:
        left -= 1
    while right + 1 < len(heights) and heights[right + 1] <= heights[right]:
        right += 1
    first = max(starts[left], extent.start) if step - 1 in extent else step
    stop = min(starts[right + 1], extent.stop) if step + 1 in extent else step + 1
    outside = (curve.highest(lower, upper) for lower, upper in ((0, first), (stop, curve.steps)) if lower < upper)
    return max(outside, key=lambda peak: peak.bytes, default=None)


def _covered_bytes(parts: Iterable[Rectangle]) -> int:
    """Bytes that lie under several registers, as with partial overlap, count once."""
    total = top = 0
    for part in sorted(parts, key=lambda part: part.begin):
        total += max(part.end - max(part.begin, top), 0)
        top = max(top, part.end)
    return total


def _chain_peaks(spans: Iterable[LiveRange]) -> dict[int, PeakStep]:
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
        peaks[chain] = PeakStep(steps[heights.index(max(heights))], max(heights))
    return peaks


def _concurrent_chains(peaks: Mapping[int, PeakStep], exclusive: Iterable[Sequence[int]]) -> list[int]:
    """Of chains that take turns, only the one with the highest peak."""
    left, highest = dict(peaks), []
    for group in exclusive:
        if members := {chain: left.pop(chain).bytes for chain in group if chain in left}:
            highest.append(max(members, key=members.__getitem__))
    return [*highest, *left]
