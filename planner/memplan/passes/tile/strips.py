"""The ways to cut each run of layers into strips of rows, with the live bytes and the tail that each would take."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from memplan.formats.tflite.model import ALIGNMENT, Key
from memplan.passes.tile.costs import EVERYWHERE, Choice, ModelCosts
from memplan.passes.tile.layers import COLUMNS, ROWS, Layer, is_folded
from memplan.passes.tile.rewriting import Run
from memplan.passes.tile.schedule import RowDemand
from memplan.util.bulk import Ints

_MOST_LAYERS = 32  # in a run
_MOST_STEPS = 48  # of progress, and so the most strips
_PATIENCE = 3  # more strips are tried this often after the last that paid for its tail
_PIXELS_AHEAD = 4  # that an overlapping result keeps clear of its operand
_NEVER = 1 << 60


def strip_choices(costs: ModelCosts, floor: int) -> Iterator[Choice]:
    """Only for runs with a layer that needs more than `floor`."""
    peaks = [own.whole_peak for own in costs.of_layer]
    for stop in range(1, len(peaks) + 1):
        starts = list(
            takewhile(lambda start: _has_rows(costs, start), range(stop - 1, max(stop - _MOST_LAYERS, 0) - 1, -1))
        )
        if starts and max(peaks[starts[-1] : stop]) > floor and _may_end_a_run(costs, stop, floor):
            strips = _StripEstimate(costs, starts[-1], stop)
            for start in starts:
                strips.extend()
                if (highest := max(peaks[start:stop])) > floor and _may_start_a_run(costs, start, floor):
                    yield from strips.choices(floor, highest)


def _has_rows(costs: ModelCosts, position: int) -> bool:
    layer = costs.layers[position]
    return bool(layer.cut) and costs.model.tensors[layer.result].shape[ROWS] > 1


def _may_end_a_run(costs: ModelCosts, stop: int, floor: int) -> bool:
    """A last layer that would fit whole is worth cutting only if less is live after it."""
    return costs.of_layer[stop - 1].whole_peak > floor or costs.live_bytes(stop) < costs.live_bytes(stop - 1)


def _may_start_a_run(costs: ModelCosts, start: int, floor: int) -> bool:
    return costs.of_layer[start].whole_peak > floor or costs.live_bytes(start) < costs.live_bytes(start + 1)


class _StripEstimate:
    """The live bytes at each layer, for every strip from one step of progress to another.

    The run ends at `stop` and grows backwards, since the rows that a layer computes depend only on those after it.
    """

    def __init__(self, costs: ModelCosts, first: int, stop: int) -> None:
        self.costs, self.first, self.start, self.stop = costs, first, stop, stop
        self.tensors, self.used_later = costs.model.tensors, costs.live[stop]
        self.steps = min(self.tensors[costs.layers[stop - 1].result].shape[ROWS], _MOST_STEPS)
        self.demand = RowDemand(self.tensors, self.used_later, self.steps)
        self.live = np.full((stop - first, self.steps + 1, self.steps + 1), costs.live_bytes(stop))
        self.beyond = np.zeros_like(self.live)  # what a layer holds besides: scratch and copies, less what it shares
        self.readers: dict[Key, list[tuple[int, Ints]]] = defaultdict(list)  # rising, with the first row still needed
        self.rows: dict[int, Ints] = {}
        self.tail = self.operators = 0  # of one strip

    def extend(self) -> None:
        self.start -= 1
        layer = self.costs.layers[self.start]
        self.rows[self.start] = rows = self.demand.add_layer(layer)
        height, (axis, before) = self.tensors[layer.result].shape[ROWS], layer.down
        self._hold(layer.result, -1)
        self._hold(layer.result, 1, rows)
        for key in dict.fromkeys(layer.sources):
            self._hold(key, -1)
            extent = self.tensors[key].shape[ROWS]
            needed = np.where(rows < height, np.clip(rows * axis.stride - before, 0, extent), extent)
            self.readers[key].insert(0, (self.start, needed))
            self._hold(key, 1)
        for position in {self.start, *(position for position, _ in self.readers.get(layer.result, ()))}:
            self.beyond[position - self.first] = self._working_bytes(position)
        self._count_operators(layer)

    def _hold(self, key: Key, sign: int, made: Ints | None = None) -> None:
        """Add or take away a tensor: one that the run reads, or with `made`, the result of its first layer."""
        readers, size = self.readers.get(key, []), self.costs.row_bytes(key)
        if key in self.used_later or not readers:
            if made is not None:
                self.live[: self.start - self.first] += size * made[:, None]
                self.live[self.start - self.first :] += size * made
            elif key in self.used_later and sign < 0 and key == self.costs.layers[self.start].result:
                self.live -= self.costs.bytes_of(key)
            return
        existing = self.tensors[key].shape[ROWS] if made is None else made
        bounds = [self.first, *(position + 1 for position, _ in readers), self.stop]
        if made is not None:
            earlier = np.maximum(made - np.min([needed for _, needed in readers], axis=0), 0)
            self.live[: self.start - self.first] += size * earlier[:, None]
            bounds[0] = self.start
        for passed in range(len(readers) + 1):
            needed = [own if at < passed else own[:, None] for at, (_, own) in enumerate(readers)]
            held = np.maximum(existing - np.minimum.reduce(np.broadcast_arrays(*needed)), 0)
            self.live[bounds[passed] - self.first : bounds[passed + 1] - self.first] += sign * size * held

    def _working_bytes(self, position: int) -> Ints:
        layer, own, rows = self.costs.layers[position], self.costs.of_layer[position], self.rows[position]
        source, result = self.tensors[layer.sources[0]].shape, self.tensors[layer.result].shape
        row, result_row = self.costs.row_bytes(layer.sources[0]), self.costs.row_bytes(layer.result)
        new, axis = np.maximum(rows - rows[:, None], 0), layer.down.axis
        made, (freed, copied) = new * result_row, self._freed_and_copied(position)
        scratch = own.scratch[0] + (own.scratch[1] - own.scratch[0]) * np.maximum(new - 1, 0) // (result[ROWS] - 1)
        overlaps = self.costs.overlap == EVERYWHERE
        apart = _PIXELS_AHEAD * result_row // result[COLUMNS]
        if _needs_pad(self.costs, layer):
            width = len(layer.across.span(range(result[COLUMNS])))
            padded = ((new - 1) * axis.stride + axis.reach) * row * width // source[COLUMNS]
            padding = copied + padded - made - np.maximum(freed + copied - row, 0) * overlaps
            running = (
                padded
                + scratch
                - freed
                - np.maximum(np.minimum(made, padded) - apart, 0) * (overlaps and own.may_overlap)
            )
            return np.where(new > 0, np.maximum(padding, running), 0)
        overlapped = np.maximum(np.minimum(made, freed + copied) - apart, 0) * (overlaps and own.may_overlap)
        return np.where(new > 0, copied + scratch - (made if own.runs_in_place else overlapped), 0)

    def _freed_and_copied(self, position: int) -> tuple[Ints, Ints]:
        """Of the layer's first operand: the bytes that die there, and those that lie in two places meanwhile."""
        layer, rows = self.costs.layers[position], self.rows[position]
        key, (axis, before) = layer.sources[0], layer.down
        row, is_last = self.costs.row_bytes(key), self.readers[key][-1][0] == position
        stop = np.minimum((rows - 1) * axis.stride + axis.reach - before, self.tensors[key].shape[ROWS])
        read = row * np.maximum(stop - np.maximum(rows * axis.stride - before, 0)[:, None], 0)
        kept = row * np.maximum(stop - np.min([needed for _, needed in self.readers[key]], axis=0), 0)
        freed = np.maximum(read - kept, 0) * (is_last and key not in self.used_later)
        if any(self.costs.layers[earlier].result == key for earlier in range(self.start, position)):
            return freed, kept * is_last
        return freed, read * bool(row % ALIGNMENT)

    def _count_operators(self, layer: Layer) -> None:
        """Of the new first layer, and of passing its result on. `choices` adds the slices of the run's inputs."""
        added = ["PAD"] * _needs_pad(self.costs, layer)
        readers = [self.costs.layers[position] for position, _ in self.readers.get(layer.result, ())]
        if len(readers) > 1 or any(reader.down.axis.reach > reader.down.axis.stride for reader in readers):
            added += ["SLICE", "CONCATENATION", *["SLICE"] * (len(readers) - 1)]
        self.tail += self.costs.of_layer[self.start].tail + sum(map(self.costs.tails.of_copy, added))
        self.operators += 1 + len(added)

    def choices(self, floor: int, highest: int) -> Iterator[Choice]:
        """For each number of strips that pays, the cuts with the lowest peak."""
        costs, run = self.costs, range(self.start, self.stop)
        peaks = (self.live[self.start - self.first :] + self.beyond[self.start - self.first :]).max(axis=0)
        peaks[np.tril_indices(self.steps + 1)] = _NEVER
        made = {costs.layers[position].result for position in run}
        slices = sum(len(readers) for key, readers in self.readers.items() if key not in made)
        outputs = made & self.used_later
        # Rows that do not start at a multiple of the alignment cannot be written into the whole result.
        least = costs.live_bytes(self.stop) + sum(costs.bytes_of(k) for k in outputs if costs.row_bytes(k) % ALIGNMENT)
        scratch = max(costs.of_layer[position].scratch[0] for position in run)
        tail, operators = self.tail + slices * costs.tails.of_copy("SLICE"), self.operators + slices
        pads = sum(costs.layers[at].pad is not None and not is_folded(costs.model, costs.layers[at]) for at in run)
        fixed = sum(costs.of_layer[position].tail for position in run) + pads * costs.tails.of_copy("PAD")
        fixed -= len(outputs) * costs.tails.of_copy("CONCATENATION")
        lowest, previous, best, best_strips = peaks[0], [], highest + tail, 1
        for strips in range(2, self.steps + 1):
            through = np.maximum(lowest[:, None], peaks)
            previous.append(through.argmin(axis=0))
            lowest = through.min(axis=0)
            if (total := (peak := max(int(lowest[-1]), least, floor)) + strips * tail) < best:
                best, best_strips = total, strips
                trims = scratch > strips * costs.tails.of_copy("SLICE")
                added = strips * (operators + trims) - len(run) - pads + len(outputs)
                cuts = Run(self.start, self.stop, ROWS, _cuts(previous, self.steps), trims)
                yield Choice(cuts, peak, strips * (tail + trims * costs.tails.of_copy("SLICE")) - fixed, added)
            if peak == max(least, floor) or strips == best_strips + _PATIENCE:
                return


def _cuts(previous: list[Ints], steps: int) -> tuple[int, ...]:
    cuts = [steps]
    for before in reversed(previous):
        cuts.append(int(before[cuts[-1]]))
    return (0, *reversed(cuts))


def _needs_pad(costs: ModelCosts, layer: Layer) -> bool:
    """In a strip that touches neither the top nor the bottom."""
    width, columns = (costs.model.tensors[key].shape[COLUMNS] for key in (layer.result, layer.sources[0]))
    span = layer.across.span(range(width))
    is_padded = layer.has_window and (span.start < 0 or span.stop > columns)
    return is_padded and not layer.pads_itself((layer.down.axis.reach, columns), (1, width), 0)
