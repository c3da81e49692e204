"""Writes a model in which runs of layers are computed in strips of rows, or in groups of channels."""

from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from memplan.formats.tflite.editing import OMITTED, ModelEditor
from memplan.formats.tflite.model import Key, Model
from memplan.formats.tflite.support import MOST_CONCATENATED
from memplan.formats.tflite.tiles import tile_name
from memplan.formats.tflite.windows import SAME, VALID
from memplan.passes.tile.layers import CHANNELS, COLUMNS, ROWS, Layer, is_folded
from memplan.passes.tile.schedule import rows_to_compute


class Run(NamedTuple):
    """Layers `start` up to `stop`, and how they are cut."""

    start: int
    stop: int
    axis: int
    cuts: tuple[int, ...]  # rising from 0: channels, or steps of progress through the rows
    trims_inputs: bool = False  # a SLICE drops the rows that are done, so that the runtime can put scratch there
    goes_up: bool = False  # the last rows come first


class TiledModel(NamedTuple):
    data: bytes
    kept_rows: frozenset[str]  # the ids of the tensors that carry rows from one strip to the next


class _Tile(NamedTuple):
    span: range
    tensor: int


def write_tiled(model: Model, layers: Sequence[Layer], runs: Sequence[Run]) -> TiledModel:
    writer, done = _Writer(model), 0
    for run in runs:
        for layer in layers[done : run.start]:
            writer.add_whole(layer)
        later = {key for layer in layers[run.stop :] for key in layer.operands if key}
        if run.axis == ROWS:
            _StripWriter(writer, layers[run.start : run.stop], later | {*model.subgraphs[0].outputs}).write(run)
        else:
            _write_groups(writer, layers[run.start : run.stop], run.cuts)
        done = run.stop
    for layer in layers[done:]:
        writer.add_whole(layer)
    data, indices = writer.editor.finish()
    return TiledModel(data, frozenset(Key(0, indices[tensor]).id for tensor in writer.kept_rows))


def _indices(layer: Layer) -> list[int]:
    return [OMITTED if key is None else key.tensor for key in layer.operands]


class _Writer:
    def __init__(self, model: Model) -> None:
        self.model, self.editor = model, ModelEditor(model)
        self.kept_rows: list[int] = []

    def add_whole(self, layer: Layer) -> None:
        if is_folded(self.model, layer):
            self.editor.repeat(layer.operation, _indices(layer), layer.result.tensor, SAME)
            return
        for operation in filter(None, (layer.pad, layer.operation)):
            self.editor.keep(operation)

    def new_tile(self, key: Key, axis: int, span: range, role: str = "") -> _Tile:
        """The model's own tensor, if a layer's result is computed at once."""
        tensor = self.model.tensors[key]
        if not role and len(span) == tensor.shape[axis]:
            return _Tile(span, key.tensor)
        name = tile_name(tensor.name, key, axis, span, role)
        return _Tile(span, self.editor.add_tensor(key, _with(tensor.shape, axis, len(span)), name))

    def compute(self, layer: Layer, operands: list[int], rows: range, channels: range, axis: int) -> _Tile:
        """`operands` hold just what is read for these rows and channels of the result."""
        padding = None
        if layer.has_window:
            operands[0], padding = self._padded(layer, operands[0], rows, channels, axis)
        result = self.new_tile(layer.result, axis, rows if axis == ROWS else channels)
        self.editor.repeat(layer.operation, operands, result.tensor, padding)
        return result

    def _padded(self, layer: Layer, operand: int, rows: range, channels: range, axis: int) -> tuple[int, int]:
        """The operand, with a PAD if neither scheme of padding gives the right windows; and the scheme."""
        key, width = layer.sources[0], self.model.tensors[layer.result].shape[COLUMNS]
        source, down, across = self.model.tensors[key], layer.down.span(rows), layer.across.span(range(width))
        _, height, columns, depth = source.shape
        top, bottom, right = max(-down.start, 0), max(down.stop - height, 0), max(across.stop - columns, 0)
        height = len(down) - top - bottom if axis == ROWS else height
        if not (top or bottom or across.start or right):
            return operand, VALID
        if layer.pads_itself((height, columns), (len(rows), width), top):
            return operand, SAME
        shape = (1, top + height + bottom, columns + right - across.start, depth if axis == ROWS else len(channels))
        name = tile_name(source.name, key, axis, down if axis == ROWS else channels, "padded")
        padded = self.editor.add_tensor(key, shape, name)
        paddings = self.editor.add_integers((0, 0, top, bottom, -across.start, right, 0, 0), (4, 2))
        value = [self.editor.add_lowest_value(key)] if layer.pads_with_lowest else []
        self.editor.add_copy("PADV2" if value else "PAD", source.type, [operand, paddings, *value], padded)
        return padded, VALID

    def slice_rows(self, key: Key, whole: _Tile, rows: range, role: str) -> _Tile:
        tensor, part = self.model.tensors[key], self.new_tile(key, ROWS, rows, role)
        starts = self.editor.add_integers((0, rows.start - whole.span.start, 0, 0), (4,))
        # Tensors of any width share these sizes. If the batch is resized, LiteRT fails and does not drop images.
        sizes = self.editor.add_integers((-1, len(rows), -1, -1), (4,))
        self.editor.add_copy("SLICE", tensor.type, [whole.tensor, starts, sizes], part.tensor)
        return part

    def concatenate(self, key: Key, axis: int, tiles: Sequence[_Tile], role: str = "") -> _Tile:
        if len(tiles) > MOST_CONCATENATED:
            first = self.concatenate(key, axis, tiles[:MOST_CONCATENATED], "joined")
            return self.concatenate(key, axis, [first, *tiles[MOST_CONCATENATED:]], role)
        if len(tiles) == 1:
            return tiles[0]
        joined = self.new_tile(key, axis, range(tiles[0].span.start, tiles[-1].span.stop), role)
        operands = [tile.tensor for tile in tiles]
        self.editor.add_copy("CONCATENATION", self.model.tensors[key].type, operands, joined.tensor, axis)
        return joined


def _with(shape: tuple[int, ...], axis: int, extent: int) -> tuple[int, ...]:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _write_groups(writer: _Writer, layers: Sequence[Layer], cuts: Sequence[int]) -> None:
    """A convolution makes some of its channels, and the layers after it work on each channel by itself."""
    tiles = []
    for channels in map(range, cuts, cuts[1:]):
        operand = layers[0].sources[0].tensor
        for layer in layers:
            axes = (CHANNELS if layer.operation.op == "DEPTHWISE_CONV_2D" else 0, 0)  # of the weights and the bias
            constants = zip(layer.operands[1:], axes, strict=False)
            cut = [writer.editor.add_channels_of(key, axis, channels) if key else OMITTED for key, axis in constants]
            if layer is layers[0]:
                tile = writer.new_tile(layer.result, CHANNELS, channels)
                writer.editor.repeat(layer.operation, [operand, *cut], tile.tensor, SAME if layer.pad else None)
            else:
                rows = range(writer.model.tensors[layer.result].shape[ROWS])
                tile = writer.compute(layer, [operand, *cut], rows, channels, CHANNELS)
            operand = tile.tensor
        tiles.append(tile)
    writer.concatenate(layers[-1].result, CHANNELS, tiles)


class _StripWriter:
    """Each layer computes only rows that are new. Rows that a later strip reads again are copied aside."""

    def __init__(self, writer: _Writer, layers: Sequence[Layer], used_later: Collection[Key]) -> None:
        self.writer, self.layers, self.tensors = writer, layers, writer.model.tensors
        self.readers: dict[Key, list[Layer]] = defaultdict(list)
        for layer in layers:
            for key in layer.sources:
                self.readers[key].append(layer)
        self.left = {layer.result: self._all_rows(layer.result) for layer in layers}  # to compute
        self.used_later = used_later
        self.outputs: dict[Key, list[_Tile]] = {k: [] for k in self.left if k in used_later or k not in self.readers}
        self.inputs = [key for key in self.readers if key not in self.left]
        self.held: dict[Key, list[_Tile]] = {key: [] for key in self.left}  # from the top down
        self.held |= {key: [_Tile(self._all_rows(key), key.tensor)] for key in self.inputs}

    def write(self, run: Run) -> None:
        wanted = rows_to_compute(self.tensors, self.layers, self.used_later, run.cuts[-1], run.goes_up)
        for earlier, later in pairwise(run.cuts):
            for layer in self.layers:
                left, count = self.left[layer.result], int(wanted[layer.result][later] - wanted[layer.result][earlier])
                if count:
                    rows, self.left[layer.result] = (
                        (left[-count:], left[:-count]) if run.goes_up else (left[:count], left[count:])
                    )
                    self._compute(layer, rows, run.trims_inputs)
        for key, tiles in self.outputs.items():
            self.writer.concatenate(key, ROWS, sorted(tiles, key=_top))

    def _all_rows(self, key: Key) -> range:
        return range(self.tensors[key].shape[ROWS])

    def _compute(self, layer: Layer, rows: range, trims_inputs: bool) -> None:
        operands = _indices(layer)
        for position, key in zip(layer.cut, layer.sources, strict=True):
            operands[position] = self._rows_of(key, _common(layer.down.span(rows), self._all_rows(key))).tensor
        for key in layer.sources:
            is_trimmed = key not in self.inputs or (trims_inputs and key not in self.used_later)
            if is_trimmed and layer is self.readers[key][-1]:
                self._drop_finished_rows(key)
        tile = self.writer.compute(layer, operands, rows, range(0), ROWS)
        insort(self.held[layer.result], tile, key=_top)
        self.outputs.get(layer.result, []).append(tile)

    def _rows_of(self, key: Key, rows: range) -> _Tile:
        held = self.held[key]
        meeting = [tile for tile in held if _common(tile.span, rows)]
        whole, first = self.writer.concatenate(key, ROWS, meeting, "joined"), held.index(meeting[0])
        held[first : first + len(meeting)] = [whole]
        return whole if whole.span == rows else self.writer.slice_rows(key, whole, rows, "read")

    def _drop_finished_rows(self, key: Key) -> None:
        """Before the last reader runs, so that its operand dies there and the result may lie on it."""
        spans = [reader.down.span(left) for reader in self.readers[key] if (left := self.left[reader.result])]
        needed = range(min((s.start for s in spans), default=0), max((s.stop for s in spans), default=0))
        held, self.held[key] = self.held[key], []
        for tile in held:
            if (rows := _common(tile.span, needed)) and rows != tile.span:
                tile = self.writer.slice_rows(key, tile, rows, "kept")
                self.writer.kept_rows += [] if key in self.inputs else [tile.tensor]
            self.held[key] += [tile] if rows else []


def _top(tile: _Tile) -> int:
    return tile.span.start


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))
