"""The ways to cut a convolution, and the layers after it that keep channels apart, into groups of channels.

No rows are kept and no channel's record is repeated. But the groups are not runs of bytes, so joining them is a copy.
"""

from collections.abc import Iterator
from itertools import chain, pairwise, takewhile

from memplan.formats.tflite.support import MOST_CONCATENATED
from memplan.passes.tile.costs import Choice, ModelCosts
from memplan.passes.tile.layers import CHANNELS, Layer, is_folded
from memplan.passes.tile.rewriting import Run

_CHANNEL_UNITS = (16, 4)


def group_choices(costs: ModelCosts, start: int, floor: int) -> Iterator[Choice]:
    """For the runs that begin at `start`, and have a layer that needs more than `floor`."""
    layer, tensors = costs.layers[start], costs.model.tensors
    if layer.operation.op != "CONV_2D" or not _has_plain_weights(costs, layer):
        return
    is_grouped = tensors[layer.operation.reads[1]].shape[CHANNELS] != tensors[layer.sources[0]].shape[CHANNELS]
    if is_grouped or (layer.pad and not is_folded(costs.model, layer)):
        return
    longer = takewhile(lambda stop: _keeps_channels_apart(costs, stop - 1), range(start + 2, len(costs.layers) + 1))
    # By itself a convolution gains only where its kernel copies its weights to scratch.
    for stop in chain([start + 1] if costs.of_layer[start].scratch[1] else [], longer):
        if max(own.whole_peak for own in costs.of_layer[start:stop]) > floor:
            yield from _choices_of_run(costs, start, stop, floor)


def _has_plain_weights(costs: ModelCosts, layer: Layer) -> bool:
    constants = [costs.model.tensors[key] for key in layer.operation.reads[1:]]
    if not layer.cut or any(bias.shape != costs.model.tensors[layer.result].shape[CHANNELS:] for bias in constants[1:]):
        return False
    return all(own.constant_bytes == own.bytes and own.type != "int4" for own in constants)


def _keeps_channels_apart(costs: ModelCosts, position: int) -> bool:
    layer, source = costs.layers[position], costs.layers[position - 1].result
    if not _has_plain_weights(costs, layer) or layer.sources != [source] or source in costs.live[position + 1]:
        return False
    depths = {costs.model.tensors[key].shape[CHANNELS] for key in (source, layer.result)}
    return len(depths) == 1 and layer.has_window and layer.operation.op != "CONV_2D"


def _choices_of_run(costs: ModelCosts, start: int, stop: int, floor: int) -> Iterator[Choice]:
    layers, own = costs.layers[start:stop], costs.of_layer[start:stop]
    depth, made = costs.model.tensors[layers[0].result].shape[CHANNELS], costs.bytes_of(layers[-1].result)
    beside, before = costs.live_bytes(stop) - made, costs.live_bytes(start)
    working = [costs.bytes_of(layers[0].result), *(one.whole_peak - beside - one.scratch[1] for one in own[1:])]
    pads = sum(layer.pad is not None and not is_folded(costs.model, layer) for layer in layers)
    tail = sum(one.tail - one.tail_for_channels + 2 * costs.tails.of_tensor for one in own)
    for cuts in _even_cuts(depth):
        held = max(
            (made * first + size * (end - first)) // depth + costs.scratch_for_channels(layer, end - first)
            for first, end in pairwise(cuts)
            for layer, size in zip(layers, working, strict=True)
        )
        peak, more = max(before + held, beside + 2 * made, floor), len(cuts) - 2
        added = more * (tail + pads * costs.tails.of_copy("PAD")) + costs.tails.of_copy("CONCATENATION")
        yield Choice(Run(start, stop, CHANNELS, cuts), peak, added, more * (len(layers) + pads) + 1)


def _even_cuts(depth: int) -> list[tuple[int, ...]]:
    """Only the last group may have a number of channels that the optimised kernels are slow or wasteful for."""
    found = (
        tuple(min(-(-units * group // groups) * unit, depth) for group in range(groups + 1))
        for unit in _CHANNEL_UNITS
        for units in [-(-depth // unit)]
        for groups in range(2, min(units, MOST_CONCATENATED) + 1)
    )
    return list(dict.fromkeys(found))
