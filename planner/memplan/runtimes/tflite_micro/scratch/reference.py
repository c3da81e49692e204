"""The reference kernels, which also run every operator that an optimised library lacks."""

from memplan.runtimes.tflite_micro.scratch.node import Node, Requests, Rule, elements, require

QUANTISED = ("int8", "int16")
_ELEMENT_BYTES = {"int16": 2, "int32": 4, "float32": 4}
_LSTM_OUTPUT_STATE, LSTM_CELL_STATE = 18, 19  # operands
_SIGNAL = (
    "Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot Framer "
    "Irfft OverlapAdd PCAN Stacker Window"
)
CUSTOM_WITHOUT_SCRATCH = frozenset({"CIRCULAR_BUFFER", "TFLM_DECODE", *(f"Signal{name}" for name in _SIGNAL.split())})


def int4_weights(node: Node) -> Requests:
    """They are unpacked to a byte each."""
    weights = node.operand(1)
    return (elements(weights),) if weights.type == "int4" else ()


def transpose_conv(node: Node) -> Requests:
    """An accumulator for each element of the result. A bias of int16 is widened to match."""
    dtype, count = node.operand(2).type, elements(node.result(4))
    if dtype != "int16":
        return (4 * count,) if dtype == "int8" else ()
    has_narrow_bias = node.has_operand(3) and node.operand(3).type == "int16"
    return (8 * count, 8 * elements(node.operand(3))) if has_narrow_bias else (8 * count,)


def svdf(node: Node) -> Requests:
    source, filters, rank = node.operand(0, 2), node.operand(1, 2).shape[0], node.option(0)
    require(rank > 0 and filters % rank == 0 and source.type in ("int8", "float32"))
    features = 4 * source.shape[0] * filters
    return (features, features // rank) if source.type == "int8" else (features,)


def lstm(node: Node) -> Requests:
    """Four buffers, each the size of the cell state."""
    is_time_major, cell_type = bool(node.option(3, "B")), node.operand(LSTM_CELL_STATE).type
    require(cell_type in ("int16", "float32"))
    batch, width = node.operand(0, 3).shape[is_time_major], node.operand(_LSTM_OUTPUT_STATE, 2).shape[1]
    return (batch * width * _ELEMENT_BYTES[cell_type],) * 4


def _reduction(node: Node) -> Requests:
    """An index into the operand, and the axes."""
    return 4 * len(node.operand(0).shape), 4 * elements(node.operand(1))


def _sum(node: Node) -> Requests:
    accumulators = (4 * elements(node.result()),) if node.operand(0).type in QUANTISED else ()
    return accumulators + _reduction(node)


def _mirror_pad(node: Node) -> Requests:
    """The strides of the result, and of the operand."""
    return (4 * len(node.operand(0).shape),) * 2


def _add_n(node: Node) -> Requests:
    return (node.kernels.pointer_bytes * len(node.operation.operands),)


def _rfft(node: Node) -> Requests:
    dtype, length = node.operand(0).type, node.custom_option("fft_length")
    require(dtype in _ELEMENT_BYTES and length > 0)
    return (length * _ELEMENT_BYTES[dtype],)


def _detection_postprocess(node: Node) -> Requests:
    boxes, (_, rows, columns) = node.operand(0, 3).shape[1], node.operand(1, 3).shape
    detections, classes = node.custom_option("max_detections"), node.custom_option("num_classes")
    column = 4 * boxes  # a float or an int for each box
    return (
        boxes,  # which are still candidates
        4 * column,  # their corners
        4 * rows * columns,  # every score
        column,  # the scores of one class
        column,  # those kept
        detections * column,  # the scores after suppression
        detections * column,  # the same, sorted
        column,  # the indices kept
        detections * column,  # the same, sorted
        max(classes, detections) * column,  # the classes, sorted
        min(boxes, detections) * column,  # the selection
    )


def _ethos_u(node: Node) -> Requests:
    """The driver takes the address of each tensor in 64 bits, and its size."""
    tensors = len(node.operation.operands) + len(node.operation.results)
    return 8 * tensors, node.kernels.pointer_bytes * tensors


RULES: dict[str, Rule] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), int4_weights),
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"), _reduction),
    **dict.fromkeys(("MEAN", "SUM"), _sum),
    "TRANSPOSE_CONV": transpose_conv,
    "SVDF": svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm,
    "MIRROR_PAD": _mirror_pad,
    "ADD_N": _add_n,
    "SignalRfft": _rfft,
    "TFLite_Detection_PostProcess": _detection_postprocess,
    "ethos-u": _ethos_u,
}
