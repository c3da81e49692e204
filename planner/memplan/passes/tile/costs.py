"""What each layer holds and costs on a target, as far as the search needs to know before it writes a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from memplan.formats.tflite.model import ALIGNMENT, Key, Model, Operation
from memplan.model.graph import Graph, Register
from memplan.model.options import Options
from memplan.passes.tile.layers import CHANNELS, ROWS, Layer, is_folded
from memplan.passes.tile.rewriting import Run
from memplan.runtimes.tflite_micro.kernels import Kernels
from memplan.runtimes.tflite_micro.scratch import scratch_requests
from memplan.runtimes.tflite_micro.tail import OperatorTails
from memplan.util.units import round_up

# Where an estimate counts on results overlapping their operands. A layout cannot always take every overlap.
NOWHERE, IN_WHOLE_LAYERS, EVERYWHERE = range(3)


class LayerCosts(NamedTuple):
    whole_peak: int  # the bytes that are live while it runs uncut
    scratch: tuple[int, int]  # for one row of its result, and for all
    tail: int  # of one more copy of the operator and its result
    tail_for_channels: int  # the part of that which goes by its channels
    runs_in_place: bool
    may_overlap: bool


class Choice(NamedTuple):
    run: Run
    peak: int
    tail: int  # added
    operators: int  # added


class ModelCosts:
    def __init__(
        self, model: Model, layers: Sequence[Layer], graph: Graph, options: Options, kernels: Kernels, overlap: int
    ) -> None:
        """`graph` is the model's, with the target's rules."""
        self.model, self.layers, self.options, self.kernels = model, layers, options, kernels
        self.tails = OperatorTails(model, kernels)
        self._registers = {register.id: register for register in graph.registers}
        self._bytes = {key: tensor.bytes or 0 for key, tensor in model.tensors.items()}
        self.live = _live_between(model, layers, options.keep_inputs)
        self.overlap = overlap
        self._group_scratch: dict[tuple[Layer, int], int] = {}
        self.of_layer = [self._costs(position, layer) for position, layer in enumerate(layers)]

    def bytes_of(self, key: Key) -> int:
        return round_up(self._bytes[key], ALIGNMENT)

    def row_bytes(self, key: Key) -> int:
        return self._bytes[key] // self.model.tensors[key].shape[ROWS]

    def live_bytes(self, position: int) -> int:
        """Before the layer at this position."""
        return sum(map(self.bytes_of, self.live[position]))

    def scratch_for_channels(self, layer: Layer, count: int) -> int:
        """If the layer makes only so many channels of its result."""
        if (layer, count) not in self._group_scratch:
            reads, is_dense = layer.operation.reads, layer.operation.op == "CONV_2D"
            cut = [(reads[1], 0)] if is_dense else [(key, CHANNELS) for key in reads[:2]]
            model = self._with_extents(dict.fromkeys([*cut, (layer.result, CHANNELS)], count))
            self._group_scratch[layer, count] = self._scratch(model, layer.operation)
        return self._group_scratch[layer, count]

    def _costs(self, position: int, layer: Layer) -> LayerCosts:
        operation, result = layer.operation, self._result_of(layer.operation)
        scratch = (self._scratch(self._with_one_row(layer), operation), self._scratch(self.model, operation))
        tail, for_channels = self.tails.of_operator(operation)
        in_place = bool(self.options.inplace and result and result.may_overwrite)
        overlaps = bool(self.overlap != NOWHERE and result and result.may_overlap)
        return LayerCosts(
            self._whole_peak(position, layer, scratch[1]), scratch, tail, for_channels, in_place, overlaps
        )

    def _whole_peak(self, position: int, layer: Layer, scratch: int) -> int:
        before, dying = self.live_bytes(position), self.live[position] - self.live[position + 1]
        made, freed = sum(map(self.bytes_of, layer.operation.results)), sum(map(self.bytes_of, dying))
        if layer.pad is None or is_folded(self.model, layer):
            return before + made + scratch - self._shared_bytes(layer.operation, made, freed)
        padded = self.bytes_of(layer.pad.results[0])
        while_padding = before + padded - self._shared_bytes(layer.pad, padded, freed)
        return max(
            while_padding, before - freed + padded + made + scratch - self._shared_bytes(layer.operation, made, padded)
        )

    def _shared_bytes(self, operation: Operation, made: int, freed: int) -> int:
        if (result := self._result_of(operation)) is None:
            return 0
        if result.view_of or (self.options.inplace and result.may_overwrite and freed >= made):
            return made
        distances = [claim.min_distance for claim in result.may_overlap if self.overlap != NOWHERE]
        return max(min(made - max(distances, default=made), freed), 0)

    def _result_of(self, operation: Operation) -> Register | None:
        return self._registers.get(operation.results[0].id) if operation.results else None

    def _scratch(self, model: Model, operation: Operation) -> int:
        return sum(round_up(size, ALIGNMENT) for size in scratch_requests(model, operation, self.kernels) or ())

    def _with_one_row(self, layer: Layer) -> Model:
        heights = (
            {(layer.operation.reads[0], ROWS): layer.down.axis.reach, (layer.result, ROWS): 1} if layer.cut else {}
        )
        return self._with_extents(heights)

    def _with_extents(self, extents: Mapping[tuple[Key, int], int]) -> Model:
        """By tensor and axis."""
        tensors = dict(self.model.tensors)
        for (key, axis), extent in extents.items():
            if len(shape := tensors[key].shape) == 4:
                tensors[key] = replace(tensors[key], shape=(*shape[:axis], extent, *shape[axis + 1 :]))
        return replace(self.model, tensors=tensors)


def _live_between(model: Model, layers: Sequence[Layer], keeps_inputs: bool) -> list[frozenset[Key]]:
    """The tensors of the head that are live before each layer, and after the last."""
    main = model.subgraphs[0]
    live = [frozenset((*main.outputs, *(main.inputs if keeps_inputs else ())))]
    for layer in reversed(layers):
        read = (key for key in layer.operands if key)
        in_head = {key for key in read if not (model.tensors[key].constant_bytes or model.tensors[key].is_variable)}
        live.append(live[-1].difference(layer.operation.results) | in_head)
    return live[::-1]
