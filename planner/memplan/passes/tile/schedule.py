"""How many rows of each result must exist at each step of progress through a run of layers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from memplan.formats.tflite.model import Key, Tensor
from memplan.passes.tile.layers import ROWS, Layer
from memplan.util.bulk import Ints


class RowDemand:
    """Layers are added from the last to the first. Each array has an entry for no progress, and one for each step."""

    def __init__(self, tensors: Mapping[Key, Tensor], used_later: Collection[Key], steps: int) -> None:
        self.tensors, self.used_later, self.steps = tensors, used_later, steps
        self.wanted: dict[Key, Ints] = {}

    def add_layer(self, layer: Layer) -> Ints:
        """Returns the rows of its result. One that no layer of the run reads grows evenly."""
        height = self.tensors[layer.result].shape[ROWS]
        if layer.result not in self.wanted:
            self.wanted[layer.result] = -(-np.arange(self.steps + 1) * height // self.steps)
        elif layer.result in self.used_later:
            self.wanted[layer.result][-1] = height
        rows, (axis, before) = self.wanted[layer.result], layer.down
        for key in layer.sources:
            read = np.minimum((rows - 1) * axis.stride + axis.reach - before, self.tensors[key].shape[ROWS])
            self.wanted[key] = np.maximum(self.wanted.get(key, 0), read * (rows > 0))
        return rows


def rows_to_compute(
    tensors: Mapping[Key, Tensor], layers: Sequence[Layer], used_later: Collection[Key], steps: int, goes_up: bool
) -> dict[Key, Ints]:
    """Counted from the bottom if the run goes up."""
    demand = RowDemand(tensors, used_later, steps)
    layers = [_upside_down(tensors, layer) for layer in layers] if goes_up else layers
    return {layer.result: demand.add_layer(layer) for layer in reversed(layers)}


def _upside_down(tensors: Mapping[Key, Tensor], layer: Layer) -> Layer:
    height, rows = (tensors[key].shape[ROWS] for key in (layer.sources[0], layer.result))
    return replace(layer, down=layer.down._replace(before=layer.down.span(range(rows)).stop - height))
