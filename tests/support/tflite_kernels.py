"""Random convolutions, poolings and pads, and the order in which the reference kernels touch their elements."""

from itertools import product

import numpy as np

from tflite_models import Net

OPS = ["CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D", "PAD", "PADV2"]
SAME, VALID = 0, 1
IMAGE = (1, 4, 4, 8)


def add_kernel(net, x, op, rng, *, keep_shape=False):
    """The result, and for each of its elements in turn the elements of `x` that are read for it."""
    return _pad(net, x, op, rng) if op.startswith("PAD") else _window(net, x, op, rng, keep_shape)


def lone_kernel(op, dtype, rng):
    net = Net()
    x = net.input([rng.choice([1, 1, 2]), rng.randint(1, 7), rng.randint(1, 7), rng.choice([1, 2, 3, 4, 6])], dtype)
    result, reads = add_kernel(net, x, op, rng)
    return net.returning(result), reads


def _pad(net, x, op, rng):
    shape, dtype = net.tensors[x][:2]
    paddings = [[rng.choice([0, 0, 1, 2]) * (axis > 0 or rng.random() < 0.2) for _ in "ab"] for axis in range(4)]
    sources = np.pad(np.arange(np.prod(shape)).reshape(shape), paddings, constant_values=-1)
    fill = [net.constant([3], dtype)] if op == "PADV2" else []
    result = net.op(op, x, net.constant(paddings, "int32"), *fill, shape=sources.shape)
    return result, ([source] if source >= 0 else [] for source in sources.ravel().tolist())


def _axis(extent, padding, rng, dilates, keep_shape):
    """Taps, stride, dilation, and for each window the positions that it reads."""
    taps, stride = rng.randint(1, 4), 1 if keep_shape else rng.choice([1, 1, 2, 3])
    dilation = rng.choice([1, 1, 1, 2]) if dilates else 1
    if padding == VALID and (taps - 1) * dilation >= extent:
        taps = 1
    reach = (taps - 1) * dilation + 1
    starts = range(0, extent if padding == SAME else extent - reach + 1, stride)
    before = max(starts[-1] + reach - extent, 0) // 2
    windows = [[at for at in range(s - before, s - before + reach, dilation) if 0 <= at < extent] for s in starts]
    return taps, stride, dilation, windows


def _window(net, x, op, rng, keep_shape):
    (batch, height, width, depth), dtype = net.tensors[x][:2]
    padding = SAME if keep_shape else rng.choice([SAME, VALID])
    down, across = (_axis(extent, padding, rng, "CONV" in op, keep_shape) for extent in (height, width))
    (tall, wide), strides, dilations = (down[0], across[0]), (across[1], down[1]), (across[2], down[2])
    if op == "CONV_2D":
        groups = rng.choice([1, 1, 1, 2]) if depth % 2 == 0 else 1
        made, used = depth // groups if keep_shape else rng.randint(1, 6), depth // groups
        operands, options = [_weights(net, dtype, rng, made * groups, tall, wide, used)], (0, *dilations)
    elif op == "DEPTHWISE_CONV_2D":
        groups, made, used = depth, 1 if keep_shape or depth > 6 else rng.choice([1, 1, 2, 3]), 1
        operands, options = [_weights(net, dtype, rng, 1, tall, wide, made * depth)], (made, 0, *dilations)
    else:
        groups, made, used, operands, options = depth, 1, 1, [], (wide, tall)
    shape = (batch, len(down[3]), len(across[3]), groups * made)
    result = net.op(op, x, *operands, shape=shape, options=(padding, *strides, *options))
    reads = (
        [((b * height + y) * width + z) * depth + c // made * used + k for y, z, k in product(ys, zs, range(used))]
        for b, ys, zs, c in product(range(batch), down[3], across[3], range(shape[3]))
    )
    return result, reads


def _weights(net, dtype, rng, *shape):
    values = np.random.default_rng(rng.getrandbits(32)).integers(1, 40, shape) * rng.choice([-1, 1])
    values *= np.where(np.arange(values.size).reshape(shape) % 2, -1, 1)
    return net.constant(values / 50) if dtype == "float32" else net.constant(values, "int8", scale=0.01)


def random_cnn(rng, dtype):
    """Kernels with skips, side branches, reshapes and now and then a MEAN, which asks for scratch."""
    net = Net()
    images = [net.input([1, rng.randint(6, 12), rng.randint(6, 12), rng.choice([2, 4, 8])], dtype)]
    for _ in range(rng.randint(3, 9)):
        x = rng.choice([images[-1], images[-1], *images[-3:]])
        match rng.choice([*OPS[:2] * 3, *OPS[2:5], "ADD", "ADD", "RESHAPE", "RELU", "MEAN"]):
            case "ADD":
                images.append(net.op("ADD", x, add_kernel(net, x, "CONV_2D", rng, keep_shape=True)[0]))
            case "MEAN":
                images.append(net.op("MEAN", x, net.constant([0], "int32"), options=(1,)))
            case "RESHAPE" | "RELU" as op:
                images.append(net.op(op, x))
            case op:
                images.append(add_kernel(net, x, op, rng)[0])
    read = {operand for operator in net.operators for operand in operator[1]}
    return net.returning(*(image for image in images if image not in read))


def alone(op, dtype):
    """A model of one operator."""
    net = Net()
    x = net.input(IMAGE, dtype)
    weight_type = "int8" if dtype == "int16" else dtype

    def whole(*values):
        return net.constant(values, "int32")

    def weights(*shape):
        return net.constant(np.ones(shape), weight_type)

    probabilities = {"int8": {"scale": 1 / 256, "zero": -128}, "int16": {"scale": 2**-15}}.get(dtype, {})
    halves = (1, 4, 4, 4)
    match op:
        case "ADD" | "SUB" | "MUL" | "DIV" | "MINIMUM" | "MAXIMUM" | "SQUARED_DIFFERENCE" | "FLOOR_DIV" | "FLOOR_MOD":
            net.op(op, x, net.input(IMAGE, dtype))
        case "ADD_N" | "PRELU" | "LOGICAL_AND" | "LOGICAL_OR":
            net.op(op, x, x)
        case "LESS" | "GREATER" | "LESS_EQUAL" | "GREATER_EQUAL" | "EQUAL" | "NOT_EQUAL":
            net.op(op, x, net.input(IMAGE, dtype), dtype="bool")
        case "CONV_2D":
            net.op(op, x, weights(8, 3, 3, 8), options=(0, 1, 1))
        case "DEPTHWISE_CONV_2D":
            net.op(op, x, weights(1, 3, 3, 8), options=(0, 1, 1, 1))
        case "FULLY_CONNECTED":
            net.op(op, x, weights(16, 128), -1, shape=(1, 16))
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D" | "L2_POOL_2D":
            net.op(op, x, options=(0, 1, 1, 2, 2))
        case "SOFTMAX" | "LOGISTIC":
            net.op(op, x, options=(1.0,), **probabilities)
        case "TANH":
            net.op(op, x, scale=2**-15 if dtype == "int16" else 1 / 128)
        case "CONCATENATION":
            net.op(op, x, x, shape=(2, 4, 4, 8))
        case "STRIDED_SLICE":
            net.op(op, x, whole(0, 0, 0, 0), whole(*halves), whole(1, 1, 1, 1), shape=halves)
        case "SLICE":
            net.op(op, x, whole(0, 0, 0, 0), whole(*halves), shape=halves)
        case "PAD" | "PADV2":
            net.op(op, x, whole([0, 0], [1, 1], [0, 0], [0, 0]), shape=(1, 6, 4, 8))
        case "TRANSPOSE":
            net.op(op, x, whole(0, 2, 1, 3))
        case "SPLIT" | "SPLIT_V":
            operands = [whole(3), x] if op == "SPLIT" else [x, whole(4, 4), whole(3)]
            net.add(op, operands, [net.tensor(halves, dtype), net.tensor(halves, dtype)], (2,))
        case "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL":
            net.op(op, x, whole(0), options=(1,))
        case "GATHER":
            net.op(op, x, whole(3, 0), shape=(1, 4, 2, 8), options=(2,))
        case "GATHER_ND":
            net.op(op, x, whole([0, 1], [0, 3], [0, 0]), shape=(3, 4, 8))
        case "EMBEDDING_LOOKUP":
            net.op(op, whole(0, 0), x, shape=(2, 4, 4, 8), dtype=dtype)
        case "DEPTH_TO_SPACE" | "SPACE_TO_DEPTH":
            net.op(op, x, shape=(1, 8, 8, 2) if op == "DEPTH_TO_SPACE" else (1, 2, 2, 32), options=(2,))
        case "BATCH_MATMUL":
            net.op(op, x, net.input((8, 3), dtype), shape=(1, 4, 4, 3))
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR":
            net.op(op, x, whole(6, 2), shape=(1, 6, 2, 8))
        case "PACK":
            net.op(op, x, x, shape=(2, *IMAGE), options=(2,))
        case "UNPACK":
            net.op(op, x, shape=IMAGE[1:], options=(1,))
        case "ARG_MAX" | "ARG_MIN":
            net.op(op, x, whole(3), shape=IMAGE[:3], dtype="int32")
        case "LOG_SOFTMAX":
            net.op(op, x, scale=1 / 16, zero=127)
        case "L2_NORMALIZATION":
            net.op(op, x, scale=1 / 128)
        case "RESHAPE" | "SQUEEZE":
            net.op(op, x, shape=IMAGE[1:])
        case "EXPAND_DIMS":
            net.op(op, x, whole(0), shape=(1, *IMAGE))
        case "SHAPE":
            net.op(op, x, shape=[4], dtype="int32")
        case "CAST":
            net.op(op, x, dtype="int32")
        case "QUANTIZE":
            net.op(op, x, dtype="int8" if dtype == "float32" else dtype, scale=0.1)
        case "DEQUANTIZE":
            net.op(op, x, dtype="float32")
        case _:
            net.op(op, x, options=(0.25,))
    return net.returning(*net.operators[0][2])


RESIZING_OPS = [
    "GATHER", "GATHER_ND", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "RESHAPE", "EMBEDDING_LOOKUP", "L2_POOL_2D",
    "BATCH_MATMUL",
]  # fmt: skip


def resized_between(op, rng):
    """A model in which the result of `op`, the second operator, has a wrong shape in the file; and the true shape."""
    net, image = Net(), np.zeros((rng.randint(1, 2), 2 * rng.randint(2, 3), 2 * rng.randint(2, 3), 4))
    x = net.op("TANH", net.input(image.shape))
    (batch, height, width, _), operands, options = image.shape, [x], (2,)
    if op == "GATHER":
        axis, indices = rng.randint(-4, 3), np.zeros(rng.choice([(), (3,), (2, 3)]), int)
        shape, operands, options = np.take(image, indices, axis).shape, [x, net.constant(indices, "int32")], (axis,)
    elif op == "GATHER_ND":
        indices = np.zeros((5, rng.randint(1, 3)), int)
        shape, operands = image[tuple(indices.T)].shape, [x, net.constant(indices, "int32")]
    elif op == "EMBEDDING_LOOKUP":
        shape, operands = (3, height, width, 4), [net.constant([0, 0, 0], "int32"), x]
    elif op == "L2_POOL_2D":
        padding, stride = rng.choice([SAME, VALID]), rng.randint(1, 3)
        reach = (1, 1) if padding == SAME else (3, 2)
        shape = (batch, len(range(0, height - reach[0] + 1, 2)), len(range(0, width - reach[1] + 1, stride)), 4)
        options = (padding, stride, 2, 2, 3)
    elif op == "BATCH_MATMUL":
        shape, operands, options = (batch, height, width, 3), [x, net.constant(np.ones((4, 3)))], ()
    elif op == "RESHAPE":
        shape = (batch * height, width, 4)
    elif op == "DEPTH_TO_SPACE":
        shape = (batch, 2 * height, 2 * width, 1)
    else:
        shape = (batch, height // 2, width // 2, 16)
    stored = list(shape)
    stored[rng.randrange(len(shape))] = rng.choice([1, 1, 9, -1])
    y = net.op(
        op,
        *operands,
        shape=rng.choice([stored, stored, shape[::-1]]) if op != "RESHAPE" else stored,
        dtype="float32",
        options=options,
    )
    return net.returning(net.op("NEG", y, shape=shape), net.op("ADD", x, net.op("NEG", x))), shape
