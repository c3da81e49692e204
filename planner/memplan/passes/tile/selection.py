"""Which runs to cut: for each bound on the live bytes, the cheapest choices that keep every layer within it."""

from collections.abc import Sequence
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np

from memplan.passes.tile.costs import NOWHERE, Choice, ModelCosts
from memplan.passes.tile.groups import group_choices
from memplan.passes.tile.layers import ROWS
from memplan.passes.tile.rewriting import Run
from memplan.passes.tile.strips import strip_choices
from memplan.solve.budget import Clock
from memplan.util.bulk import Ints, ints

_MOST_BOUNDS = 256
_NEVER = 1 << 60


class Tiling(NamedTuple):
    operators: int  # added
    peak: int  # an estimate, as is the next
    tail: int  # added
    runs: tuple[Run, ...]
    overlap: int = NOWHERE  # where the estimate counts on it

    @property
    def bytes(self) -> int:
        return self.peak + self.tail

    @property
    def outline(self) -> object:
        """All but the cuts."""
        return self.overlap, tuple((run.start, run.stop, run.axis, run.goes_up) for run in self.runs)


def find_tilings(costs: ModelCosts, clock: Clock) -> list[Tiling]:
    """By rising operators. The first cuts nothing."""
    if not costs.layers:
        return []
    floor, peaks = _least_peak(costs), [own.whole_peak for own in costs.of_layer]
    in_groups = (choice for start in range(len(peaks)) for choice in group_choices(costs, start, floor))
    in_time = takewhile(lambda _: not clock.must_stop(), chain(strip_choices(costs, floor), in_groups))
    choices = [choice for choice in in_time if choice.peak < max(peaks)]
    bounds = np.unique([peak for peak in (*peaks, *(choice.peak for choice in choices)) if peak >= floor] or [floor])
    wanted = np.geomspace(max(bounds[0], 1), max(bounds[-1], 1), _MOST_BOUNDS)
    bounds = np.unique(bounds[[0, *np.searchsorted(bounds[:-1], wanted)]])
    found = {Tiling(0, max(peaks), 0, ())}
    for prices in ([choice.tail for choice in choices], [(c.operators << 24) + c.tail for c in choices]):
        found.update(_cheapest(peaks, choices, prices, bounds))
    return [_with_directions(costs, tiling) for tiling in sorted(found)]


def all_going_down(tiling: Tiling) -> Tiling:
    return tiling._replace(runs=tuple(run._replace(goes_up=False) for run in tiling.runs))


def _least_peak(costs: ModelCosts) -> int:
    """What no cutting can go below: the inputs, the outputs, and the layers that must run whole."""
    whole = (own.whole_peak for layer, own in zip(costs.layers, costs.of_layer, strict=True) if not layer.cut)
    return max(costs.live_bytes(0), costs.live_bytes(len(costs.layers)), *whole)


def _cheapest(peaks: Sequence[int], choices: Sequence[Choice], prices: Sequence[int], bounds: Ints) -> list[Tiling]:
    """A shortest path through the layers, for all bounds at once. A layer that runs whole costs nothing."""
    table = ints([(*choice.run[:2], choice.peak, price) for choice, price in zip(choices, prices, strict=True)])
    starts, stops, needs, costs = table.reshape(-1, 4).T
    total, last = np.zeros((len(peaks) + 1, len(bounds)), dtype=np.int64), np.full((len(peaks) + 1, len(bounds)), -1)
    for stop, peak in enumerate(peaks, 1):
        own = np.flatnonzero(stops == stop)
        cut = np.where(needs[own, None] <= bounds, total[starts[own]] + costs[own, None], _NEVER)
        ways = np.vstack([np.where(peak <= bounds, total[stop - 1], _NEVER), cut])
        total[stop], last[stop] = np.minimum(ways.min(axis=0), _NEVER), np.append(-1, own)[ways.argmin(axis=0)]
    return [_trace(peaks, choices, last[:, at].tolist()) for at in np.flatnonzero(total[-1] < _NEVER // 2)]


def _trace(peaks: Sequence[int], choices: Sequence[Choice], last: Sequence[int]) -> Tiling:
    stop, highest, taken = len(peaks), 0, list[Choice]()
    while stop:
        if last[stop] < 0:
            stop, highest = stop - 1, max(highest, peaks[stop - 1])
        else:
            taken.insert(0, choice := choices[last[stop]])
            stop, highest = choice.run.start, max(highest, choice.peak)
    operators, tail = sum(choice.operators for choice in taken), sum(choice.tail for choice in taken)
    return Tiling(operators, highest, tail, tuple(choice.run for choice in taken))


def _with_directions(costs: ModelCosts, tiling: Tiling) -> Tiling:
    """A run frees its input from one end and fills its result from the same end, so the result must lie beyond that.

    If every run went down, each result would have to lie lower than the last. So a run whose input is likely to lie
    at the bottom of the arena goes up. A layer in between takes the data to the other end, or lower still if it
    has to overlap its operand.
    """
    runs, is_low, done = [], None, 0
    for run in tiling.runs:
        for position in range(done, run.start):
            own = costs.of_layer[position]
            if own.may_overlap and costs.live_bytes(position) + costs.live_bytes(position + 1) > tiling.peak:
                is_low = True
            elif not (own.runs_in_place or is_low is None):
                is_low = not is_low
        runs.append(run._replace(goes_up=bool(is_low) and run.axis == ROWS))
        is_low, done = not is_low, run.stop
    return tiling._replace(runs=tuple(runs), overlap=costs.overlap)
