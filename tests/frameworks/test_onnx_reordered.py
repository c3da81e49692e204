"""Models written back in a new order give the same outputs in onnxruntime. Run by .ci/slow/onnx."""

import numpy as np
import onnx
import onnxruntime
import pytest

import memplan
import onnx_models
from onnx_truth import light_model
from random_orders import shuffled

onnxruntime.set_default_logger_severity(4)
AROUND_A_LOOP = onnx_models.LOOP.replace("outer = Neg(x)", "p = Sin(x) q = Cos(x) r0 = Exp(x) outer = Sum(p, q, r0)")
MODELS = {
    "shufflenet": lambda: with_random_weights(onnx.load(light_model("shufflenet"))),
    "inception_v1": lambda: with_random_weights(onnx.load(light_model("inception_v1"))),
    "attention": onnx_models.tiny_attention,
    "loop": lambda: onnx_models.model(AROUND_A_LOOP),
}


def with_random_weights(model):
    """The light models fill each weight with one value, which would hide a mix-up of channels."""
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    rng = np.random.default_rng(0)
    for node in [node for node in model.graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        weight = rng.uniform(0.5, 1, shape) if len(shape) == 1 else rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), node.output[0]))
        model.graph.node.remove(node)
    model.ir_version = max(model.ir_version, 4)
    return model


def outputs(path, graph):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.intra_op_num_threads = 1
    rng = np.random.default_rng(1)
    feeds = {r.id: rng.normal(size=r.shape).astype(r.dtype) for r in graph.registers if r.id in graph.inputs}
    results = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, feeds)
    assert all(np.isfinite(result).all() and result.std() > 0 for result in results)
    return [result.tobytes() for result in results]


def node_order(path):
    return [node.output[0] for node in onnx.load(path, load_external_data=False).graph.node]


@pytest.mark.parametrize("external", [False, True], ids=["inline", "external data"])
@pytest.mark.parametrize("name", MODELS)
def test_any_order_gives_the_same_outputs(tmp_path, name, external):
    given, written = tmp_path / "given.onnx", tmp_path / "written.onnx"
    onnx.save(MODELS[name](), given, save_as_external_data=external, location="weights.bin")
    graph = memplan.load(given, dims={"batch": 2, "tokens": 3} if name == "attention" else None)
    expected, orders = outputs(given, graph), {tuple(node_order(given))}
    best = memplan.plan(graph, reorder=True, target="custom")
    for plan in (best, *(memplan.plan(shuffled(graph, seed)) for seed in range(2))):
        plan.save(written)
        assert outputs(written, graph) == expected
        orders.add(tuple(node_order(written)))
    assert len(orders) > 1
