"""Every size against a real onnxruntime run. Run by .ci/slow/onnx."""

import json
import random
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import memplan
import onnx_models
from onnx_sweeps import SWEEPS, swept_model
from onnx_truth import LIGHT_MODELS, case_model, light_model, mismatch, node_cases, peak_live_bytes, read

onnxruntime.set_default_logger_severity(4)
LEVELS = onnxruntime.GraphOptimizationLevel
MINILM_FILES = ["model.onnx", "model_quantized.onnx"]


def minilm(name):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}")


def session(model, level=LEVELS.ORT_DISABLE_ALL, **settings):
    options = onnxruntime.SessionOptions()
    for name, value in {"graph_optimization_level": level, "intra_op_num_threads": 1, **settings}.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run_with_every_tensor(model, graph, feeds=None):
    if feeds is None:
        feeds = {r.id: np.ones(r.shape, r.dtype) for r in graph.registers if r.id in graph.inputs}
    written = {name for node in model.graph.node for name in node.output}
    names = [register.id for register in graph.registers if register.id in written]
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in graph.outputs)
    return feeds | dict(zip(names, session(exposed).run(names, feeds), strict=True))


def mismatches(graph, values):
    return [found for r in graph.registers if r.id in values and (found := mismatch(r, values[r.id]))]


def assert_exact(model, **bindings):
    graph = read(model, **bindings)
    values = run_with_every_tensor(model, graph)
    placed = [register for register in graph.registers if not register.external]
    assert all(register.id in values and register.shape is not None for register in placed)
    assert all(register.dtype == values[register.id].dtype.name for register in placed)
    assert mismatches(graph, values) == []
    for view in (register for register in placed if register.view_of in values):
        assert values[view.id].tobytes() == values[view.view_of].tobytes()
    print(f"{len(placed)} tensors")


@pytest.mark.parametrize("name", LIGHT_MODELS)
def test_light_model(name):
    assert_exact(onnx.load(light_model(name)))


@pytest.mark.parametrize("name", MINILM_FILES)
@pytest.mark.parametrize(("batch", "tokens"), [(1, 128), (3, 17)])
def test_minilm(name, batch, tokens):
    assert_exact(onnx.load(minilm(name)), dims={"batch_size": batch, "sequence_length": tokens})


@pytest.mark.parametrize("name", MINILM_FILES)
def test_minilm_meets_its_peak_of_live_bytes(name):
    graph = memplan.load(minilm(name), shapes={"input_ids": (1, 128)})
    assert memplan.plan(graph, inplace=False, align=1).summary.shared_bytes == peak_live_bytes(graph) == 2_556_416


@pytest.mark.parametrize("name", MINILM_FILES)
def test_minilm_as_onnxruntime_saves_it(name, tmp_path):
    saved = str(tmp_path / "optimized.onnx")
    session(onnx.load(minilm(name)), LEVELS.ORT_ENABLE_EXTENDED, optimized_model_filepath=saved)
    model = onnx.load(saved)
    assert any(node.domain == "com.microsoft" for node in model.graph.node)
    assert_exact(model, dims={"batch_size": 2, "sequence_length": 9})


_QUANTIZED = "<float s = {0.5}, uint8 z = {3}>"
CONTRIB = {
    **{
        op: f"(float[2, 3, 8] x) => (float y) {{ y = com.microsoft.{op}(x) }}"
        for op in ("Gelu", "FastGelu", "QuickGelu")
    },
    **{
        op: f"(uint8[2, 1, 8] a, uint8[3, 1] b) => (uint8 y) {_QUANTIZED} {{ y = com.microsoft.{op}(a,s,z,b,s,z,s,z) }}"
        for op in ("QLinearAdd", "QLinearMul")
    },
    **{
        op: f"(uint8[2, 8] a) => (uint8 y) {_QUANTIZED} {{ y = com.microsoft.{op}(a, s, z, s, z) }}"
        for op in ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax<opset = 13>")
    },
    **{
        op: f'(float[2, 3, 8] x, float[8] g) => (float y) {{ y, "", "", sum = com.microsoft.{op}(x, x, g) }}'
        for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
    },
    "Simplified": "(float[2, 3, 8] x, float[8] g) => (float y) { y = SimplifiedLayerNormalization(x, g) }",
    "FusedMatMul": "(float[2, 8, 3] a, float[5, 8] b) => (float y) "
    "{ y = com.microsoft.FusedMatMul<transA = 1, transB = 1>(a, b) }",
    "FusedGemm": "(float[3, 8] a, float[5, 8] b) => (float y) "
    '{ y = com.microsoft.FusedGemm<transB = 1, activation = "Relu">(a, b) }',
    "FusedConv": "(float[1, 2, 9, 9] x, float[4, 2, 3, 3] w) => (float y) "
    '{ y = com.microsoft.FusedConv<strides = [2, 2], activation = "Relu">(x, w) }',
    "MatMulNBits": "(float[2, 3, 16] a, uint8[5, 1, 8] b, float[5] s) => (float y) "
    "{ y = com.microsoft.MatMulNBits<K = 16, N = 5, bits = 4, block_size = 16>(a, b, s) }",
    "Attention": "(float[2, 3, 8] x, float[8, 14] w, float[14] b) => (float y) "
    "{ y = com.microsoft.Attention<num_heads = 2, qkv_hidden_sizes = [4, 4, 6]>(x, w, b) }",
    "LSTM": "(float[5, 2, 3] x, uint8[1, 3, 16] w, uint8[1, 4, 16] r, float[1] s, uint8[1] z) => (float y) "
    '{ y, h, c = com.microsoft.DynamicQuantizeLSTM<hidden_size = 4>(x, w, r, "", "", "", "", "", s, z, s, z) }',
    "STFT": "(float[1, 40] x, float[8] w) => (float y) <int64 step = {4}> { y = STFT(x, step, w) }",
    "Rotary": "(float[1, 3, 8] x, int64[1, 3] p, float[4, 2] c) => (float y) "
    "{ y = com.microsoft.RotaryEmbedding(x, p, c, c) }",
}


@pytest.mark.parametrize("name", CONTRIB)
def test_operator_of_onnxruntime(name):
    model = onnx_models.model("g " + CONTRIB[name])
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_exact(model)


@pytest.mark.parametrize("shapes_as_weights", [False, True])
def test_node_cases(shapes_as_weights):
    counts, wrong = Counter(), {}
    for case in node_cases():
        model, feeds = case_model(case, shapes_as_weights=shapes_as_weights)
        try:
            graph = read(model)
        except memplan.InputError:
            counts["refused"] += 1
            continue
        try:
            values = run_with_every_tensor(model, graph, feeds)
        except Exception:  # it lacks the operator, the opset or the type; test_onnx_sizes.py has the expected outputs
            counts["not run"] += 1
            continue
        if any(map(is_dilated_and_padded_to_fit, model.graph.node)):
            counts["onnxruntime departs from the standard"] += 1
            assert all(r.bytes >= values[r.id].nbytes for r in graph.registers if r.id in values)
            continue
        counts["compared"] += 1
        if found := mismatches(graph, values):
            wrong[case.name] = found
    print(dict(counts))
    assert wrong == {}
    assert counts["compared"] > len(node_cases()) // 2


def is_dilated_and_padded_to_fit(node):
    """For such a pool onnxruntime pads as if the kernel were not dilated, so its result is below the standard's."""
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    padded = attributes.get("auto_pad", b"").startswith(b"SAME")
    return node.op_type.endswith("Pool") and padded and max(attributes.get("dilations", [1])) > 1


@pytest.mark.parametrize("op", SWEEPS)
def test_rounding_and_clamping(op):
    rng, compared = random.Random(op), 0
    for _ in range(1000):
        model = swept_model(rng, op)
        feeds = {"x": np.ones([d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim], np.float32)}
        try:
            (value,) = session(model).run(None, feeds)
            result = next(register for register in read(model).registers if register.id == "y")
        except Exception as error:
            assert isinstance(error, memplan.InputError) or "ONNXRuntimeError" in str(error)
            continue
        compared += 1
        if is_dilated_and_padded_to_fit(model.graph.node[0]):
            assert result.bytes >= value.nbytes
        elif op.endswith("Pool") and value.size == 0:  # the kernel is wider than the image
            assert result.shape[2] <= 1
        else:
            assert mismatch(result, value) is None, onnx.printer.to_text(model)
    assert compared > 500


def test_bounds_hold_for_every_smaller_result():
    model = onnx_models.model(onnx_models.SHAPES_OF_A_SELECTION)
    graph = read(model, sizes={"where": 2 * 8 * 12})
    for found in range(1, 13):
        feeds = {"x": (np.arange(12) < found).astype(np.float32).reshape(3, 4)}
        assert mismatches(graph, run_with_every_tensor(model, graph, feeds)) == []


def test_a_speech_model_needs_sizes_only_where_data_decides():
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = onnx.load(hf_hub_download("rhasspy/piper-voices", voice))
    sizes = {node.output[0]: 3 * 8 * 20 for node in model.graph.node if node.op_type == "NonZero"}
    with pytest.raises(memplan.InputError, match=re.escape("'/Range_output_0'")):
        read(model, shapes={"input": (1, 20)}, sizes=sizes)
    graph = read(model, shapes={"input": (1, 20)}, sizes=sizes | {"/Range_output_0": 8 * 100})
    feeds = {"input": np.arange(1, 21)[None], "input_lengths": np.array([20]), "scales": np.float32([0, 1, 0])}
    values = run_with_every_tensor(model, graph, feeds)
    assert len(values) > 2000
    assert mismatches(graph, values) == []


@pytest.mark.parametrize("name", ["TWO_IFS", "LOOP", "GROWING_LOOP", "COUNTING_LOOP", "SCAN"])
def test_values_inside_subgraphs(name, tmp_path):
    """They cannot be made outputs, but the profiler gives the size of each node's result."""
    model = onnx_models.model(getattr(onnx_models, name))
    graph = read(model)
    for index, node in enumerate(model.graph.node):
        for attribute in node.attribute:
            for inner in attribute.g.node:
                inner.name = f"{node.op_type}#{index}/{attribute.name}/{inner.output[0]}"
    profiled = session(model, enable_profiling=True, profile_file_prefix=str(tmp_path / "run"))
    for fill in (np.zeros, np.ones):
        feeds = {r.id: fill(r.shape, r.dtype) for r in graph.registers if r.id in graph.inputs}
        profiled.run(None, feeds)
        assert mismatches(graph, run_with_every_tensor(model, graph, feeds)) == []
    largest = defaultdict(int)
    for event in json.loads(Path(profiled.end_profiling()).read_text()):
        if "#" in event["name"] and "output_size" in event["args"]:
            inner = event["name"].removesuffix("_kernel_time")
            largest[inner] = max(largest[inner], int(event["args"]["output_size"]))
    assert len(largest) >= 2
    assert {r.id: r.bytes for r in graph.registers if r.id in largest} == largest
