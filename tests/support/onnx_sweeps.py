"""Single nodes with seeded attributes, for operators whose shapes come from rounding and clamping."""

import numpy as np
import onnx
from onnx import helper

PADS = ["NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


def _window(rng, dilated):
    kernel = rng.randint(1, 4)
    attributes = {"kernel_shape": [kernel, 1], "strides": [rng.randint(1, 4), 1], "auto_pad": rng.choice(PADS)}
    if attributes["auto_pad"] == "NOTSET":
        attributes["pads"] = [rng.randrange(kernel), 0, rng.randrange(kernel), 0]
    return attributes | ({"dilations": [rng.randint(1, 3), 1]} if dilated else {})


def _pool(rng, op, opset):
    dilated = opset >= {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[op]
    rounds = opset >= (18 if op == "LpPool" else 10)
    return [], _window(rng, dilated) | ({"ceil_mode": rng.randint(0, 1)} if rounds else {})


def _conv(rng, op, _):
    attributes = _window(rng, dilated=True)
    if op == "ConvTranspose" and rng.random() < 0.5:
        attributes["output_padding"] = [rng.randrange(attributes["strides"][0]), 0]
    if op == "ConvTranspose" and rng.random() < 0.2:
        attributes["output_shape"] = [rng.randint(1, 30), 1]
    return [np.ones((1, 1, *attributes["kernel_shape"]), np.float32)], attributes


def _resize(rng, _, opset):
    scales = np.array([1, 1, rng.choice([rng.randint(1, 30) / 10, rng.randint(1, 30) / 7, 1 / 3]), 1], np.float32)
    if opset < 11:
        return [scales], {}
    if opset >= 18 and rng.random() < 0.3:
        policy = rng.choice(["not_larger", "not_smaller"])
        sizes = np.array([rng.randint(1, 20), rng.randint(1, 9)])
        return [None, None, sizes], {"axes": [2, 3], "keep_aspect_ratio_policy": policy}
    if rng.random() < 0.3:
        roi = np.array([0, 0, 0.2, 0, 1, 1, rng.choice([0.7, 1.5]), 1], np.float32)
        return [roi, scales], {"coordinate_transformation_mode": "tf_crop_and_resize"}
    return [np.zeros(0, np.float32), scales], {}


def _slice(rng, _, opset):
    start, end = (rng.choice([rng.randint(-25, 25)] * 3 + [2**63 - 1, -(2**63), 2**31 - 1]) for _ in range(2))
    if opset < 10:
        return [], {"starts": [start], "ends": [end], "axes": [2]}
    return [np.array([n]) for n in (start, end, 2, rng.choice([-3, -1, 1, 2]))], {}


def _range(rng, *_):
    dtype = rng.choice([np.float32, np.float64, np.int64])
    unit = 1 if dtype is np.int64 else 0.1
    bounds = (rng.randint(-9, 9), rng.randint(-30, 30), rng.choice([-3, -1, 1, 2, 3]))
    return [np.array(bound * unit, dtype) for bound in bounds], {}


SWEEPS = {
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _pool),
    **dict.fromkeys(("Conv", "ConvTranspose"), _conv),
    "Resize": _resize,
    "Slice": _slice,
    "Range": _range,
}


def swept_model(rng, op):
    opset = rng.choice([11, 13, 18, 19, 22] + [10] * (op != "Range") + [9] * (op not in ("Range", "Resize")))
    weights, attributes = SWEEPS[op](rng, op, opset)
    names = ["" if weight is None else f"w{index}" for index, weight in enumerate(weights)]
    graph = helper.make_graph(
        [helper.make_node(op, names if op == "Range" else ["x", *names], ["y"], **attributes)],
        "sweep",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 1, rng.randint(1, 20), 1])],
        [onnx.ValueInfoProto(name="y")],
        [onnx.numpy_helper.from_array(weight, name) for name, weight in zip(names, weights, strict=True) if name],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
