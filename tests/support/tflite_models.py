"""Small TFLite models, built from nothing. `python tests/support/tflite_models.py` remakes the samples."""

import struct

import flatbuffers
import numpy as np

from memplan.formats.tflite.kernels import builtin_names
from places import SAMPLES

SAMPLE = SAMPLES / "tflite" / "branch_and_loop.tflite"
TYPES = {
    "float32": 0,
    "int32": 2,
    "uint8": 3,
    "int64": 4,
    "string": 5,
    "bool": 6,
    "int16": 7,
    "int8": 9,
    "resource": 13,
    "int4": 17,
}
TRAILING_START = 1 << 16
CODES = {name: code for code, name in builtin_names().items()}
# The member of the options union, for operators that need one.
OPTIONS = {
    "CONV_2D": 1, "DEPTHWISE_CONV_2D": 2, "AVERAGE_POOL_2D": 5, "MAX_POOL_2D": 5, "FULLY_CONNECTED": 8, "SOFTMAX": 9,
    "CONCATENATION": 10, "ADD": 11, "MUL": 21, "MEAN": 27, "SUB": 28, "DIV": 29, "SQUEEZE": 30, "STRIDED_SLICE": 32,
    "SPLIT": 35, "LEAKY_RELU": 75, "SPLIT_V": 79, "IF": 92, "WHILE": 93, "CALL_ONCE": 103, "VAR_HANDLE": 111,
    "L2_POOL_2D": 5, "L2_NORMALIZATION": 12, "RESIZE_BILINEAR": 15, "SPACE_TO_DEPTH": 19, "GATHER": 23, "SUM": 27,
    "REDUCE_MAX": 27, "REDUCE_MIN": 27, "REDUCE_ALL": 27, "PACK": 59, "UNPACK": 64, "RESIZE_NEAREST_NEIGHBOR": 74,
    "DEPTH_TO_SPACE": 94, "BATCH_MATMUL": 101,
}  # fmt: skip


class Net:
    """One subgraph. Tensors are their indices."""

    def __init__(self):
        self.tensors, self.operators, self.inputs, self.outputs = [], [], [], []

    def tensor(self, shape, dtype="float32", *, name="", data=b"", scale=0.05, zero=0, variable=False):
        quantised = (scale, zero) if dtype in ("int8", "uint8", "int16", "int4") else None
        self.tensors.append((list(shape), dtype, name, data, quantised, variable))
        return len(self.tensors) - 1

    def input(self, *arguments, **keys):
        self.inputs.append(self.tensor(*arguments, **keys))
        return self.inputs[-1]

    def constant(self, values, dtype="float32", **keys):
        array = np.asarray(values, dtype)
        return self.tensor(array.shape, dtype, data=array.tobytes(), **keys)

    def like(self, tensor):
        return self.tensor(*self.tensors[tensor][:2])

    def add(self, op, operands, results, options=()):
        """`options` are the fields of the operator's options, by slot."""
        self.operators.append((op, operands, results, options))
        return results

    def op(self, op, *operands, shape=None, dtype=None, options=(), **keys):
        first = self.tensors[operands[0]]
        result = self.tensor(first[0] if shape is None else shape, dtype or first[1], **keys)
        return self.add(op, operands, [result], options)[0]

    def dense(self, x, width):
        (rows, depth), dtype = self.tensors[x][:2]
        weights = np.random.default_rng(len(self.tensors)).standard_normal((width, depth))
        weights = (
            self.constant(weights / depth**0.5)
            if dtype == "float32"
            else self.constant(weights * 20, "int8", scale=0.01)
        )
        return self.op("FULLY_CONNECTED", x, weights, -1, shape=(rows, width))

    def returning(self, *outputs):
        self.outputs = list(outputs)
        return self


def _table(builder, offsets, numbers=None):
    builder.StartObject(8)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    for slot, number in (numbers or {}).items():
        # Little-endian, so a reader of a narrower field finds the same number.
        (builder.PrependFloat32Slot if isinstance(number, float) else builder.PrependInt32Slot)(slot, number, 0)
    return builder.EndObject()


def _tables(builder, offsets):
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def _numbers(builder, values, dtype="int32"):
    return builder.CreateNumpyVector(np.array(values, dtype))


def _tensor(builder, buffers, shape, dtype, name, data, quantised, variable):
    fields = {0: _numbers(builder, shape), 3: builder.CreateString(name)}
    if quantised:
        scale, zero = _numbers(builder, quantised[:1], "float32"), _numbers(builder, quantised[1:], "int64")
        fields[4] = _table(builder, {2: scale, 3: zero})
    if data:
        builder.Prep(16, len(data))
        buffers.append(_table(builder, {0: builder.CreateByteVector(data)}))
    return _table(builder, fields, {1: TYPES[dtype], 2: len(buffers) - 1 if data else 0, 5: int(variable)})


def _operator(builder, ops, op, operands, results, options):
    fields = {1: _numbers(builder, operands), 2: _numbers(builder, results)}
    if op in OPTIONS:
        texts = {slot: builder.CreateString(value) for slot, value in enumerate(options) if isinstance(value, str)}
        fields[4] = _table(builder, texts, {slot: value for slot, value in enumerate(options) if slot not in texts})
    return _table(builder, fields, {0: ops.index(op), 3: OPTIONS.get(op, 0)})


def _operator_code(builder, op):
    code = CODES.get(op, 32)
    return _table(builder, {} if op in CODES else {1: builder.CreateString(op)}, {0: min(code, 127), 2: 1, 3: code})


def serialised(*nets, offsets=None, trailing=b"", metadata=()):
    """`trailing` is a buffer that lies after the FlatBuffer, as in models of over 2 GiB.

    `metadata` names further entries, which have no data. The offsets come after the first of them.
    """
    builder = flatbuffers.Builder()
    ops = sorted({operator[0] for net in nets for operator in net.operators})
    buffers, subgraphs = [_table(builder, {})], []
    metadata = [_table(builder, {0: builder.CreateString(name)}) for name in metadata]
    for net in nets:
        tensors = _tables(builder, [_tensor(builder, buffers, *tensor) for tensor in net.tensors])
        operators = _tables(builder, [_operator(builder, ops, *operator) for operator in net.operators])
        ends = {1: _numbers(builder, net.inputs), 2: _numbers(builder, net.outputs)}
        subgraphs.append(_table(builder, {0: tensors, **ends, 3: operators}))
    if offsets is not None:
        entry = struct.pack(f"<{3 + len(offsets)}i", 1, len(nets), len(offsets), *offsets)
        metadata.insert(1, _table(builder, {0: builder.CreateString("OfflineMemoryAllocation")}, {1: len(buffers)}))
        buffers.append(_table(builder, {0: builder.CreateByteVector(entry)}))
    if trailing:
        builder.StartObject(3)
        builder.PrependUint64Slot(1, TRAILING_START, 0)
        builder.PrependUint64Slot(2, len(trailing), 0)
        buffers.append(builder.EndObject())
    vectors = {1: [_operator_code(builder, op) for op in ops], 2: subgraphs, 4: buffers, 6: metadata}
    builder.Finish(_table(builder, {slot: _tables(builder, v) for slot, v in vectors.items()}, {0: 3}), b"TFL3")
    return bytes(builder.Output()).ljust(TRAILING_START if trailing else 0, b"\0") + trailing


ROW = (1, 16)


def branch(*widths):
    net = Net()
    x = net.input(ROW)
    for width in (*widths, ROW[1]):
        x = net.op("TANH", net.dense(x, width))
    return net.returning(x)


def two_ifs(*, share_branches=False):
    """The first result is needed after the second IF."""
    main = Net()
    x, first_flag, second_flag = main.input(ROW), main.input([1], "bool"), main.input([1], "bool")
    first = main.op("IF", first_flag, x, shape=ROW, dtype="float32", options=(1, 2), name="first")
    called = (2, 1) if share_branches else (3, 4)
    second = main.op("IF", second_flag, main.op("NEG", x), shape=ROW, dtype="float32", options=called, name="second")
    main.returning(main.op("SUB", first, second))
    return [main, branch(32), branch(8, 24), *([] if share_branches else [branch(20), branch()])]


def add_loop(net, x, limit, cond_index):
    """While i < limit: i + 1, and the state through a layer, plus x. The body reads x early and keeps it."""
    start = [net.constant([0], "int32"), limit, net.op("TANH", x), x]
    results = net.add("WHILE", start, [net.like(tensor) for tensor in start], (cond_index, cond_index + 1))
    cond, body = Net(), Net()
    for subgraph in (cond, body):
        subgraph.input([1], "int32"), subgraph.input([1], "int32"), subgraph.input(ROW), subgraph.input(ROW)
    cond.returning(cond.op("LESS", 0, 1, dtype="bool"))
    state = body.dense(body.op("TANH", body.dense(body.op("ADD", 2, 3), 40)), ROW[1])
    body.returning(body.op("ADD", 0, body.constant([1], "int32")), 1, state, 3)
    return results[2], cond, body


def loop():
    main = Net()
    x, limit = main.input(ROW, name="x"), main.input([1], "int32", name="limit")
    kept = main.op("LOGISTIC", x, name="kept")
    state, cond, body = add_loop(main, x, limit, 1)
    return [main.returning(main.op("MUL", state, kept)), cond, body]


def branch_and_loop():
    """A loop inside a branch."""
    main, looping = Net(), Net()
    x, limit = main.input(ROW, name="features"), main.input([1], "int32", name="rounds")
    flag = main.input([1], "bool", name="refine")
    chosen = main.op("IF", flag, x, limit, shape=ROW, dtype="float32", options=(1, 2), name="chosen")
    main.returning(main.op("ADD", chosen, x, name="scores"))
    state, cond, body = add_loop(looping, looping.input(ROW), looping.input([1], "int32"), 3)
    plain = branch(12)
    plain.input([1], "int32")
    return [main, looping.returning(state), plain, cond, body]


def accumulator():
    """A resource variable that CALL_ONCE sets, and that each invoke adds to."""
    main, init = Net(), Net()
    handles = [net.add("VAR_HANDLE", [], [net.tensor([], "resource")], ("", "sum"))[0] for net in (main, init)]
    init.add("ASSIGN_VARIABLE", [handles[1], init.op("NEG", init.constant(np.ones(ROW)))], [])
    main.operators.insert(0, ("CALL_ONCE", [], [], (1,)))
    total = main.op("ADD", main.input(ROW), main.op("READ_VARIABLE", handles[0], shape=ROW, dtype="float32"))
    main.add("ASSIGN_VARIABLE", [handles[0], total], [])
    return [main.returning(main.op("TANH", total)), init]


def two_variables():
    """Each is read before and after it is assigned through another handle."""
    main, init = Net(), Net()
    main.add("CALL_ONCE", [], [], (1,))
    x, outputs = main.input(ROW), []
    for name in ("one", "other"):
        handles = [net.add("VAR_HANDLE", [], [net.tensor([], "resource")], ("", name))[0] for net in (init, main, main)]
        init.add("ASSIGN_VARIABLE", [handles[0], init.op("NEG", init.constant(np.ones(ROW)))], [])
        outputs.append(main.op("READ_VARIABLE", handles[1], shape=ROW, dtype="float32"))
        main.add("ASSIGN_VARIABLE", [handles[2], main.dense(x, ROW[1])], [])
        outputs.append(main.op("READ_VARIABLE", handles[1], shape=ROW, dtype="float32"))
    return [main.returning(*outputs), init]


def chain(*widths, dtype="float32"):
    net = Net()
    x = net.input((1, widths[0]), dtype, name="x")
    for width in widths[1:]:
        x = net.dense(x, width)
    return net.returning(x)


def awkward():
    """Largest-first puts both ends at 0, and then needs a third level for the middle."""
    return chain(64, 32, 32, 48)


def with_mean(net):
    """An int8 MEAN asks for scratch."""
    (last,) = net.outputs
    return net.returning(net.op("MEAN", last, net.constant([0], "int32"), options=(1,)))


def decoded(net, shape, rng):
    """int8 weights that a DECODE looks up, by two bits each, in a table of four."""
    packed = net.constant([rng.randrange(256) for _ in range(np.prod(shape) // 4)], "uint8")
    table = net.constant([0, 1, 0, 0, 1, 2, 4, *[0] * 9, 236, 249, 5, 22], "uint8")
    return net.op("TFLM_DECODE", packed, table, shape=shape, dtype="int8", scale=0.01)


def compressed_tree(rng):
    """Branching layers, each with a DECODE of its weights just before it, and some with an activation after."""
    net = Net()
    rows = [net.input((16, 8), "int8")]
    for _ in range(rng.randint(3, 7)):
        x, width = rng.choice(rows), rng.choice([4, 8, 32, 64])
        weights = decoded(net, (width, net.tensors[x][0][1]), rng)
        y = net.op("FULLY_CONNECTED", x, weights, -1, shape=(16, width))
        rows.append(net.op("RELU", y) if rng.random() < 0.3 else y)
    read = {operand for operator in net.operators for operand in operator[1]}
    return net.returning(*(row for row in rows if row not in read))


def small_cnn():
    """An int8 image classifier, whose peak is a convolution with its input."""
    net, rng = Net(), np.random.default_rng(0)
    x = net.input((1, 48, 48, 1), "int8", name="image")
    for index, (side, stride, depth) in enumerate([(48, 1, 8), (48, 1, 8), (24, 2, 16), (12, 2, 16)]):
        kernel = net.constant(rng.integers(-9, 10, (depth, 3, 3, net.tensors[x][0][3])), "int8", scale=0.02)
        x = net.op("CONV_2D", x, kernel, shape=(1, side, side, depth), name=f"conv{index}", options=(0, stride, stride))
    x = net.op("AVERAGE_POOL_2D", x, shape=(1, 1, 1, 16), name="pool", options=(1, 1, 1, 12, 12))
    return net.returning(net.dense(net.op("RESHAPE", x, shape=(1, 16), name="features"), 4))


if __name__ == "__main__":
    SAMPLE.parent.mkdir(exist_ok=True)
    SAMPLE.write_bytes(serialised(*branch_and_loop()))
    SAMPLE.with_name("small_cnn.tflite").write_bytes(serialised(small_cnn()))
