"""The persistent buffers that TFLite Micro's kernels allocate in Init and Prepare, which lie in the tail."""

import math
import struct
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

from flatbuffers import flexbuffers

from memplan.formats.flat import FlatFile, FlatTable
from memplan.formats.tflite.decoding import COMPRESSED
from memplan.formats.tflite.model import ALIGNMENT, Key, Model, Operation, Root, Tensor
from memplan.formats.tflite.shapes import RESIZING
from memplan.model.dtypes import tensor_bytes
from memplan.runtimes.tflite_micro.kernels import HOST, Kernels
from memplan.runtimes.tflite_micro.records import kernel_records, records_of
from memplan.util.errors import InputError, located
from memplan.util.units import round_up

INT = 4
_QUANTISED = ("int8", "int16")
_DATA_ONLY_FOR_INT8 = ("ADD_N", "CUMSUM", "LOG_SOFTMAX")
_DATA_IN_PREPARE = (*_DATA_ONLY_FOR_INT8, "EMBEDDING_LOOKUP")
_SOFTMAX_TABLE = 513 * 2
_MATMUL_QUANTISATION = 28
_FFT_FACTORS = 66 * INT  # kissfft's length, direction and factors
_PRUNING = 2  # a kind of DECODE
# With compression, a kernel's record also has the index of a scratch buffer for each operand that it may unpack.
_UNPACKED_OPERANDS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"), 2),
    "ASSIGN_VARIABLE": 1,
    "CONCATENATION": 10,
}


class Buffers(NamedTuple):
    """The bytes of each, in order. The runtime aligns every one to 16."""

    init: tuple[int, ...] = ()
    prepare: tuple[int, ...] = ()


class _UnknownError(Exception):
    """The operator is not one that its kernel would accept."""


class Build:
    """A model on one build of the runtime."""

    def __init__(self, model: Model, kernels: Kernels) -> None:
        self.model, self.records, self.kernel_records = model, records_of(kernels), kernel_records(kernels)
        self.is_cmsis = kernels.library == "cmsis-nn"
        self.has_compression = kernels == HOST or COMPRESSED in model.metadata  # built with USE_TFLM_COMPRESSION
        self._root = FlatFile(model.root.file.data).root()  # a file may be read only so often, so not the model's own
        self._quantisation = {
            Key(index, position): tensor.child(4)
            for index, subgraph in enumerate(self._root.children(Root.SUBGRAPHS))
            for position, tensor in enumerate(subgraph.children(0))
        }

    def channels(self, key: Key | None) -> int:
        """How many scales the runtime sees on a tensor. Without a zero point it sees none."""
        table = self._quantisation.get(key) if key else None
        return len(table.vector(2, 4)) if table and table.vector(3, 8) else 0

    def has_zero_points(self, key: Key) -> bool:
        table = self._quantisation.get(key)
        return table is not None and any(table.file.numbers(at, "q")[0] for at in table.vector(3, 8))

    def operand(self, operation: Operation, position: int) -> Tensor:
        if position >= len(operation.operands) or (key := operation.operands[position]) is None:
            raise _UnknownError
        return self.model.tensors[key]

    def first_byte(self, tensor: Tensor) -> int:
        if not tensor.constant_bytes:
            raise _UnknownError
        return self._root.file.data[self._buffers[tensor.buffer].vector(0).start]

    def compressed_counts(self) -> list[int]:
        """How many constants of each subgraph are compressed by the older scheme."""
        if (buffer := self.model.metadata.get(COMPRESSED)) is None:
            return []
        with located(COMPRESSED):
            if buffer >= len(self._buffers):
                raise InputError(f"it refers to buffer {buffer}, and there are {len(self._buffers):,}")
            if not (place := self._buffers[buffer].vector(0)):
                return []
            metadata = FlatFile(self._root.file.data[place.start : place.stop]).root()
            return [len(subgraph.vector(0, 4)) for subgraph in metadata.children(1)]

    @cached_property
    def _buffers(self) -> list[FlatTable]:
        return self._root.children(Root.BUFFERS)


def persistent_buffers(build: Build, operation: Operation) -> Buffers | None:
    """None if they are not known. A resource variable's buffer belongs to no one operator, and is not among them."""
    if operation.op not in build.kernel_records:
        return None
    try:
        init, prepare = _RULES[operation.op](build, operation) if operation.op in _RULES else Buffers()
        data = _own_record(build, operation)
    except _UnknownError:
        return None
    prepare += _copied_shape(build, operation)
    return Buffers(init, data + prepare) if operation.op in _DATA_IN_PREPARE else Buffers(data + init, prepare)


def _own_record(build: Build, operation: Operation) -> tuple[int, ...]:
    if operation.op in _DATA_ONLY_FOR_INT8 and build.operand(operation, 0).type != "int8":
        return ()
    indices = _UNPACKED_OPERANDS.get(operation.op, 0) if build.has_compression else 0
    return (size,) if (size := build.kernel_records[operation.op].data + INT * indices) else ()


def _copied_shape(build: Build, operation: Operation) -> tuple[int, ...]:
    """The file may lie in flash, so a kernel that rewrites its result's shape copies it first."""
    if operation.op not in RESIZING or not operation.results:
        return ()
    stored = build.model.tensors[operation.results[0]].stored_shape
    return (INT * (1 + len(stored)),) if operation.op != "RESHAPE" or -1 in stored else ()


def _extent(tensor: Tensor, axis: int) -> int:
    if not -len(tensor.shape) <= axis < len(tensor.shape) or min(tensor.shape) <= 0:
        raise _UnknownError
    return tensor.shape[axis]


def _bytes(tensor: Tensor) -> int:
    if tensor.bytes is None:
        raise _UnknownError
    return tensor.bytes


def _element_bytes(tensor: Tensor) -> int:
    if tensor.dtype is None:
        raise _UnknownError
    return tensor_bytes((), tensor.dtype)


def _convolution(build: Build, operation: Operation) -> Buffers:
    """A multiplier and a shift for each output channel, which most kernels allocate even for floats."""
    if build.is_cmsis and operation.op != "TRANSPOSE_CONV" and build.operand(operation, 0).type not in _QUANTISED:
        return Buffers()
    channels = _extent(build.operand(operation, 1), 3 if operation.op == "DEPTHWISE_CONV_2D" else 0)
    return Buffers(prepare=(INT * channels,) * 2)


def _multipliers(build: Build, operation: Operation, weights: slice) -> tuple[int, ...]:
    """A multiplier and a shift for each channel, where weights have a scale for each."""
    if build.operand(operation, 0).type == "float32":
        return ()
    counts = (build.channels(key) for key in operation.operands[weights])
    return tuple(size for count in counts if count > 1 for size in (INT * count,) * 2)


def _fully_connected(build: Build, operation: Operation) -> Buffers:
    return Buffers(prepare=_multipliers(build, operation, slice(1, 2)))


def _lstm(build: Build, operation: Operation) -> Buffers:
    """CMSIS-NN keeps the sums of the rows of all eight matrices, each as wide as a bias."""
    multipliers, activations = _multipliers(build, operation, slice(1, 9)), build.operand(operation, 0).type
    if not build.is_cmsis or activations not in _QUANTISED:
        return Buffers(prepare=multipliers)
    sums = _extent(build.operand(operation, 18), 1) * (4 if activations == "int8" else 8)
    return Buffers(prepare=multipliers + (sums,) * 8)


def _softmax(build: Build, operation: Operation) -> Buffers:
    return Buffers(prepare=(_SOFTMAX_TABLE,) * 2 if build.operand(operation, 0).type == "int16" else ())


def _batch_matmul(build: Build, operation: Operation) -> Buffers:
    """The kernel keeps a whole transposed copy of each operand that does not lie as it wants."""
    left, right, options = build.operand(operation, 0), build.operand(operation, 1), operation.table.child(4)
    adjoint_left, adjoint_right = (bool(options and options.number(slot, "B")) for slot in (0, 1))
    sizes = [_MATMUL_QUANTISATION] if left.type in _QUANTISED else []
    for tensor in [left] * adjoint_left + [right] * (not adjoint_right):
        sizes += [build.records.eval_tensor, INT * (1 + len(tensor.shape)), _bytes(tensor)]
    return Buffers(prepare=tuple(sizes))


def _decode(build: Build, operation: Operation) -> Buffers:
    sizes = [build.records.pointer * len(operation.results)]
    for position, result in enumerate(operation.results):
        if (kind := build.first_byte(build.operand(operation, 2 * position + 1))) >= len(build.records.decode_states):
            raise _UnknownError
        sizes.append(build.records.decode_states[kind])
        if kind == _PRUNING and build.channels(result) > 1 and build.has_zero_points(result):
            sizes.append(build.channels(result))
    return Buffers(prepare=tuple(sizes))


def _option(operation: Operation, name: str) -> int:
    """A count among a custom operator's options."""
    place = operation.table.vector(5)
    try:
        value = int(flexbuffers.GetRoot(operation.table.file.data[place.start : place.stop]).AsMap[name].AsInt)
    except (LookupError, TypeError, ValueError, OverflowError, struct.error) as error:
        raise _UnknownError from error
    if value < 0:
        raise _UnknownError
    return value


def _circular_buffer(build: Build, capacity: int) -> int:
    """It holds each of its int16 samples twice."""
    return build.records.circular_buffer + 2 * 2 * capacity


def _row_states(build: Build, rows: int, tables: int, state: int) -> Buffers:
    """Tables of pointers, and then a state for each row."""
    return Buffers(prepare=(*[build.records.pointer * rows] * tables, rows * round_up(state, ALIGNMENT)))


def _delay(build: Build, operation: Operation) -> Buffers:
    samples = build.operand(operation, 0)
    state = _circular_buffer(build, _extent(samples, -1) + _option(operation, "delay_length"))
    return _row_states(build, math.prod(samples.shape[:-1]), 2, state)


def _framer(build: Build, operation: Operation) -> Buffers:
    if not (step := _option(operation, "frame_step")):
        raise _UnknownError
    state = _circular_buffer(build, round_up(_option(operation, "frame_size"), step))
    return _row_states(build, math.prod(build.operand(operation, 0).shape[:-1]), 2, state)


def _overlap_add(build: Build, operation: Operation) -> Buffers:
    frames = build.operand(operation, 0)
    return _row_states(build, math.prod(frames.shape[:-2]), 1, _extent(frames, -1) * _element_bytes(frames))


def _stacker(build: Build, operation: Operation) -> Buffers:
    frames = _option(operation, "stacker_left_context") + 1 + _option(operation, "stacker_right_context")
    return Buffers(init=(_circular_buffer(build, frames * _option(operation, "num_channels")),))


def _fft(build: Build, operation: Operation) -> Buffers:
    """kissfft does a real transform as a complex one of half the length, with two sets of twiddles and a buffer."""
    samples = build.operand(operation, 0)
    half, number = _option(operation, "fft_length") // 2, 2 * _element_bytes(samples)
    words = 5 if (operation.op, samples.type) == ("SignalIrfft", "float32") else 3  # that one keeps the length too
    return Buffers(init=(words * build.records.pointer + _FFT_FACTORS + number * (half + half * 3 // 2),))


def _filter_bank(_: Build, operation: Operation) -> Buffers:
    return Buffers(init=(8 * (_option(operation, "num_channels") + 1),))


def _spectral_subtraction(_: Build, operation: Operation) -> Buffers:
    return Buffers(init=(INT * _option(operation, "num_channels"),))


_RULES: Mapping[str, Callable[[Build, Operation], Buffers]] = {
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _convolution,
    "FULLY_CONNECTED": _fully_connected,
    "SOFTMAX": _softmax,
    "TFLM_DECODE": _decode,
    "TRANSPOSE_CONV": _convolution,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "SignalDelay": _delay,
    "SignalFilterBank": _filter_bank,
    "SignalFilterBankSpectralSubtraction": _spectral_subtraction,
    "SignalFramer": _framer,
    "SignalIrfft": _fft,
    "SignalOverlapAdd": _overlap_add,
    "SignalRfft": _fft,
    "SignalStacker": _stacker,
}
