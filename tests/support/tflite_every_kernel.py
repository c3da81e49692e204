"""A model for each kernel of TFLite Micro, in each type. It needs the schema that the tflite-micro package holds."""

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

import tflite_models as models
from memplan.formats.tflite.kernels import kernel_types
from tflite_kernels import IMAGE, alone
from tflite_models import Net, serialised


def edited(net, edit):
    """`edit` gets the model and its subgraph, as the schema's objects."""
    model, builder = schema.ModelT.InitFromPackedBuf(serialised(net)), flatbuffers.Builder()
    edit(model, model.subgraphs[0])
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def lone(op, operands, results, **options):
    """Operands are (shape, type) for inputs, with a third item for variables; or arrays for constants; or None."""
    net = Net()
    net.add(op, [_operand(net, operand) for operand in operands], [_tensor(net, *result) for result in results])

    def edit(_, subgraph):
        (operator,) = subgraph.operators
        for index, (_, dtype, *_) in zip(operator.outputs, results, strict=True):
            subgraph.tensors[index].type = getattr(schema.TensorType, dtype.upper())
        for index, operand in zip(operator.inputs, operands, strict=True):
            if isinstance(operand, tuple):
                subgraph.tensors[index].type = getattr(schema.TensorType, operand[1].upper())
        if kind := options.pop("kind", None):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = getattr(schema, kind + "T")()
            vars(operator.builtinOptions).update(options)
        elif options:
            operator.customOptions = list(flexbuffers.Dumps(options))

    return edited(net.returning(*net.operators[0][2]), edit)


def _tensor(net, shape, dtype, variable=False):
    scale = 2**-11 if dtype == "int16" else 0.05
    return net.tensor(shape, dtype if dtype in models.TYPES else "int32", variable=variable, scale=scale)


def _operand(net, operand):
    if operand is None:
        return -1
    if not isinstance(operand, tuple):
        return net.constant(operand, operand.dtype.name, scale=2**-11)
    index = _tensor(net, *operand)
    net.inputs += [index] * (len(operand) == 2)
    return index


def whole(*values):
    return np.array(values, "int32")


def per_channel(net, axis):
    """The first operator's weights get a scale for each channel."""

    def edit(_, subgraph):
        weights = subgraph.tensors[subgraph.operators[0].inputs[1]]
        count, quantisation = weights.shape[axis], weights.quantization
        quantisation.scale, quantisation.zeroPoint, quantisation.quantizedDimension = [0.01] * count, [0] * count, axis

    return edited(net, edit)


def _weighted(dtype):
    x, weights = (IMAGE, dtype), "float32" if dtype == "float32" else "int8"
    bias = {"float32": "float32", "int8": "int32", "int16": "int64"}[dtype]
    operands = [whole(1, 4, 4, 5), np.ones((5, 2, 2, 8), weights), x, np.ones(5, bias)]
    options = {"kind": "TransposeConvOptions", "strideW": 1, "strideH": 1}
    yield "TRANSPOSE_CONV", lone("TRANSPOSE_CONV", operands, [((1, 4, 4, 5), dtype)], **options)
    for left, right in np.ndindex(2, 2):
        options = {"kind": "BatchMatMulOptions", "adjX": left, "adjY": right}
        yield (
            f"BATCH_MATMUL-{left}{right}",
            lone("BATCH_MATMUL", [((2, 7, 7), dtype)] * 2, [((2, 7, 7), dtype)], **options),
        )
    gates = [np.ones((10, depth), weights) for depth in (6, 10) for _ in range(4)]
    states = [((2, 10), dtype, True), ((2, 10), "float32" if dtype == "float32" else "int16", True)]
    operands = [((2, 3, 6), dtype), *gates, *[None] * 3, *[np.zeros(10, bias)] * 4, None, None, *states, *[None] * 4]
    op, options = "UNIDIRECTIONAL_SEQUENCE_LSTM", {"kind": "UnidirectionalSequenceLSTMOptions"}
    yield op, lone(op, operands, [((2, 3, 10), dtype)], fusedActivationFunction=4, **options)
    if dtype != "int16":
        state = "int16" if dtype == "int8" else dtype
        operands = [((1, 6), dtype), np.ones((10, 6), dtype), np.ones((10, 3), state), np.ones(5, bias)]
        operands.append(((1, 30), state, True))
        yield "SVDF", lone("SVDF", operands, [((1, 5), dtype)], kind="SVDFOptions", rank=2)
    if dtype != "float32":
        for op, axis in (("CONV_2D", 0), ("DEPTHWISE_CONV_2D", 3), ("FULLY_CONNECTED", 0)):
            yield f"{op}-per-channel", per_channel(alone(op, dtype), axis)


def _plain(dtype):
    x, split, edges = (IMAGE, dtype), ((4, 2, 2, 8), dtype), whole([0, 0], [0, 0])
    return {
        "BATCH_TO_SPACE_ND": ([split, whole(2, 2), edges], [x]),
        "SPACE_TO_BATCH_ND": ([x, whole(2, 2), edges], [split]),
        "BROADCAST_ARGS": ([whole(1, 2), whole(3, 1)], [((2,), "int32")]),
        "BROADCAST_TO": ([((8,), dtype), whole(*IMAGE)], [x]),
        "CUMSUM": ([x, whole(1)], [x]),
        "DYNAMIC_UPDATE_SLICE": ([x, ((1, 1, 1, 8), dtype), whole(0, 0, 0, 0)], [x]),
        "FILL": ([whole(*IMAGE), ((), dtype)], [x]),
        "MIRROR_PAD": ([x, whole([0, 0], [1, 1], [0, 0], [0, 0])], [((1, 6, 4, 8), dtype)]),
        "PRELU": ([x, np.ones(8, "float32" if dtype == "float32" else "int8")], [x]),
        "RESHAPE": ([x], [((-1, 8), dtype)]),
        "REVERSE_V2": ([x, whole(1)], [x]),
        "SELECT_V2": ([(IMAGE, "bool"), x, x], [x]),
    }


def _custom():
    samples, bins, wide, valid = ((3, 20), "int16"), ((9,), "int16"), ((9,), "uint32"), ((), "bool")
    yield "SignalDelay", [samples], [samples], {"delay_length": 7}
    options = {"frame_size": 25, "frame_step": 10, "prefill": False}
    yield "SignalFramer", [samples], [((3, 2, 25), "int16"), valid], options
    options = {"num_channels": 9, "stacker_left_context": 2, "stacker_right_context": 1, "stacker_step": 1}
    yield "SignalStacker", [bins], [((36,), "int16"), valid], options
    yield "SignalWindow", [samples, np.ones(20, "int16")], [samples], {"shift": 1}
    yield "SignalEnergy", [((18,), "int16")], [wide], {"end_index": 9, "start_index": 0}
    yield "SignalFftAutoScale", [bins], [bins, ((), "int32")], {}
    yield "SignalFilterBank", [wide, *[np.zeros(9, "int16")] * 5], [((8,), "uint64")], {"num_channels": 8}
    yield "SignalFilterBankLog", [wide], [bins], {"input_correction_bits": 1, "output_scale": 1}
    yield "SignalFilterBankSquareRoot", [((9,), "uint64"), whole(1).reshape(())], [wide], {}
    names = "alternate_one_minus_smoothing alternate_smoothing clamping min_signal_remaining one_minus_smoothing"
    options = dict.fromkeys([*names.split(), "smoothing", "smoothing_bits", "spectral_subtraction_bits"], 1)
    yield "SignalFilterBankSpectralSubtraction", [wide], [wide, wide], options | {"num_channels": 9}
    yield "SignalPCAN", [wide, wide, np.ones(125, "int16")], [wide], {"snr_shift": 6}
    for dtype in ("float32", "int16", "int32"):
        options = {"T": models.TYPES[dtype], "fft_length": 64}
        yield "SignalRfft", [((2, 64), dtype)], [((2, 66), dtype)], options
        yield "SignalIrfft", [((2, 66), dtype)], [((2, 64), dtype)], options
        if dtype != "int32":
            yield "SignalOverlapAdd", [((3, 2, 9), dtype)], [((3, 8), dtype)], {"T": options["T"], "frame_step": 4}
    yield "CIRCULAR_BUFFER", [((1, 1, 1, 8), "int8")], [((1, 4, 1, 8), "int8")], {"cycles_max": 1}
    options = dict.fromkeys(("h_scale", "w_scale", "x_scale", "y_scale", "nms_iou_threshold"), 0.5)
    options |= {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2, "nms_score_threshold": 0.0}
    operands = [((1, 6, 4), "float32"), ((1, 6, 3), "float32"), np.ones((6, 4), "float32")]
    results = [(shape, "float32") for shape in ((1, 3, 4), (1, 3), (1, 3), (1,))]
    yield "TFLite_Detection_PostProcess", operands, results, options
    for kind in range(3):
        ancillary = np.array([kind, 1, 0, 0, 1, 2, 4, *[0] * 9, 236, 249, 5, 22], "uint8")
        yield "TFLM_DECODE", [np.zeros(8, "uint8"), ancillary] * 2, [((4, 8), "int8")] * 2, {}


def pruned_with_zero_points():
    """The kernel copies the zero points of a result that has one for each channel."""
    net, ancillary = Net(), [2, 1, 0, 0, 1, *[0] * 11, 1]
    result = net.op(
        "TFLM_DECODE", net.constant([0] * 5, "uint8"), net.constant(ancillary, "uint8"), shape=(40, 1), dtype="int8"
    )

    def edit(_, subgraph):
        quantisation = subgraph.tensors[result].quantization
        quantisation.scale, quantisation.zeroPoint = [0.1] * 40, [3] * 40

    return edited(net.returning(result), edit)


def compressed_by_metadata():
    """The older scheme: COMPRESSION_METADATA says that a layer's weights index a table of 4 by 2 bits each."""

    def edit(model, subgraph):
        builder, weights = flatbuffers.Builder(), subgraph.operators[0].inputs[1]
        builder.StartObject(3)
        for slot, value in enumerate((int(weights), len(model.buffers), 2)):
            builder.PrependInt32Slot(slot, value, 0)
        table = builder.EndObject()
        for slot in (0, 1):  # a subgraph's tensors, then the root's subgraphs
            builder.StartVector(4, 1, 4)
            builder.PrependUOffsetTRelative(table)
            vector = builder.EndVector()
            builder.StartObject(2)
            builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
            table = builder.EndObject()
        builder.Finish(table)
        for data in ([1, 2, 3, 4], list(builder.Output())):
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = data
        model.metadata = [schema.MetadataT()]
        model.metadata[0].name, model.metadata[0].buffer = "COMPRESSION_METADATA", len(model.buffers) - 1

    return edited(models.chain(16, 8, 4, dtype="int8"), edit)


_BUILT_ELSEWHERE = {
    "ASSIGN_VARIABLE", "CALL_ONCE", "IF", "READ_VARIABLE", "VAR_HANDLE", "WHILE", "SVDF", "TRANSPOSE_CONV",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
}  # fmt: skip


def every_kernel():
    """Names, and the models' bytes."""
    for op, types in kernel_types().items():
        usual = sorted(types & {"float32", "int8", "int16"} or types)
        for dtype in usual or (["bool"] if op.startswith("LOGICAL") else ["float32"]):
            if op in (plain := _plain(dtype)):
                yield f"{op}-{dtype}", lone(op, *plain[op])
            elif op not in _BUILT_ELSEWHERE:
                yield f"{op}-{dtype}", serialised(alone(op, dtype))
    for dtype in ("float32", "int8", "int16"):
        yield from ((f"{name}-{dtype}", data) for name, data in _weighted(dtype))
    for index, (op, operands, results, options) in enumerate(_custom()):
        yield f"{op}-{index}", lone(op, operands, results, **options)
    for build in (models.two_ifs, models.loop, models.branch_and_loop, models.accumulator, models.two_variables):
        yield build.__name__, serialised(*build())
    yield "pruned_with_zero_points", pruned_with_zero_points()
    yield "compressed_by_metadata", compressed_by_metadata()
