"""The onnx package's light models, whose weights are all one number, with random weights instead."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def with_random_weights(name, folder):
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light" / f"light_{name}.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        # Vectors are positive, since some are variances.
        weight = rng.normal(0, shape[1:].prod() ** -0.5, shape) if len(shape) > 1 else rng.uniform(0.5, 1, shape)
        graph.initializer.append(numpy_helper.from_array(weight.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs
    onnx.save(model, folder / f"{name}.onnx")
    return folder / f"{name}.onnx"
