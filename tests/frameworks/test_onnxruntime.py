"""Every size against a real onnxruntime run. Run by .ci/slow/onnx."""

import json
import random
import re
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from onnxruntime.quantization import QuantFormat, quantize_static

import memplan
import onnx_models
from onnx_rule_cases import BOUNDED, DICT_VECTORIZER, EXACT, case, operators_of, parsed
from onnx_sweeps import SWEEPS, swept_model
from onnx_truth import LIGHT_MODELS, case_model, light_model, mismatch, node_cases, peak_live_bytes, read
from places import FAULTS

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


def case_id(text):
    return "-".join(sorted(op.rpartition(".")[2] for op in operators_of(text))[:3])


@pytest.mark.parametrize("text", EXACT, ids=case_id)
def test_a_rule_of_our_own(text):
    model = parsed(text)
    graph = read(model)
    values = run_with_every_tensor(model, graph)
    assert mismatches(graph, values) == []
    for register in (r for r in graph.registers if r.type == "dense" and not r.external and "/" not in r.id):
        value = values[register.id]
        assert value is not None, register.id
        assert (register.shape, register.dtype) == (value.shape, value.dtype.name), register.id


@pytest.mark.parametrize("text", BOUNDED, ids=case_id)
def test_a_bound_holds_whatever_the_data_selects(text):
    model, rng, ran = parsed(text), np.random.default_rng(0), 0
    graph = read(model)
    fewest = 1 if operators_of(text) & {"Conv", "GRU"} else 0  # onnxruntime crashes on these cases when they are empty
    for count in [*range(fewest, 7)] * 2:
        feeds = {r.id: rng.uniform(1, 9, r.shape).astype(r.dtype) for r in graph.registers if r.id in graph.inputs}
        feeds |= {"keep": np.arange(6) < count} if "keep" in feeds else {}
        try:
            values = run_with_every_tensor(model, graph, feeds)
        except (Fail, InvalidArgument, RuntimeException):  # many kernels reject some counts, such as none
            continue
        ran += 1
        assert mismatches(graph, values) == []
        assert all(r.dtype == values[r.id].dtype.name for r in graph.registers if r.dtype and r.id in values)
    assert ran >= 4


def test_a_dict_vectorizer():
    model = parsed(DICT_VECTORIZER)
    graph = read(model, sizes={"x": 12})
    assert mismatches(graph, run_with_every_tensor(model, graph, {"x": {4: 1.0}})) == []


def test_a_bound_on_a_slice_holds_for_every_length():
    rng = random.Random(0)
    for _ in range(300):
        start, end = (rng.choice(["n", "minus", "rest", *["fixed"] * 2]) for _ in range(2))
        numbers = {"fixed": rng.randint(-8, 8), "other": rng.randint(-8, 8), "step": rng.choice([1, 1, 2, 3, -1, -2])}
        model = parsed(
            case(
                "float[6] x, bool[6] keep",
                "kept = Compress(x, keep) n = Shape(kept) minus = Neg(n) rest = Sub(other, n) "
                f"y = Slice({rng.choice(['x', 'kept'])}, {start}, {end.replace('fixed', 'other')}, axis, step)",
                ", ".join(f"int64[1] {name} = {{{number}}}" for name, number in (numbers | {"axis": 0}).items()),
            )
        )
        most = next(register.bytes for register in read(model).registers if register.id == "y")
        model.graph.output.add(name="y")
        runner = session(model)
        runs = (runner.run(None, {"x": np.ones(6, np.float32), "keep": np.arange(6) < count}) for count in range(7))
        assert max(y.nbytes for (y,) in runs) <= most, onnx.printer.to_text(model)


@pytest.mark.parametrize(("past", "total"), [(255, 256), (256, 256), (256, 100)])
def test_a_cache_is_as_long_as_onnxruntime_makes_it(past, total):
    model = onnx.load(FAULTS / "kv_gqa.onnx")
    graph = read(model, dims={"s": 1, "past": past, "total": total})
    feeds = {r.id: np.ones(r.shape, r.dtype) for r in graph.registers if r.id in graph.inputs}
    values = run_with_every_tensor(model, graph, feeds | {"sl": np.int32([total - 1]), "tl": np.array(total, np.int32)})
    assert {r.id: r.bytes for r in graph.registers} == {name: value.nbytes for name, value in values.items()}


@pytest.mark.parametrize(
    ("name", "dims", "indices"),
    [
        ("kv_scatter", {}, {"at": np.int64([99])}),
        ("kv_gqa", {"s": 1, "past": 256, "total": 256}, {"sl": np.int32([99]), "tl": np.array(100, np.int32)}),
    ],
)
def test_onnxruntime_gives_the_same_results_with_a_cache_in_place(name, dims, indices):
    model, rng = onnx.load(FAULTS / f"{name}.onnx"), np.random.default_rng(0)
    graph, runner = read(model, dims=dims), session(model)
    feeds = {r.id: rng.standard_normal(r.shape).astype(r.dtype) for r in graph.registers if r.id in graph.inputs}
    feeds |= indices
    pasts = {register.id: register.may_overwrite[0] for register in graph.registers if register.may_overwrite}
    assert pasts
    for past in pasts.values():
        feeds[past][:, :, 99:] = 0  # rows that hold no token yet are unspecified
    expected = runner.run(None, feeds)
    binding = runner.io_binding()
    buffers = {input_name: onnxruntime.OrtValue.ortvalue_from_numpy(value) for input_name, value in feeds.items()}
    for input_name, buffer in buffers.items():
        binding.bind_ortvalue_input(input_name, buffer)
    for output in graph.outputs:
        if output in pasts:
            binding.bind_ortvalue_output(output, buffers[pasts[output]])
        else:
            binding.bind_output(output)
    runner.run_with_iobinding(binding)
    assert all(map(np.array_equal, binding.copy_outputs_to_cpu(), expected))
    assert all(feeds[past][:, :, 99].all() for past in pasts.values())


@pytest.mark.parametrize("form", [None, QuantFormat.QOperator, QuantFormat.QDQ])
def test_a_network_as_onnxruntime_quantises_and_optimises_it(form, tmp_path):
    model, saved = onnx_models.small_network(), str(tmp_path / "saved.onnx")
    if form is not None:
        samples = [None, {"x": np.random.default_rng(0).standard_normal((1, 16, 12, 12), np.float32)}]
        quantize_static(model, saved, SimpleNamespace(get_next=samples.pop), quant_format=form)
        model = onnx.load(saved)
        del model.graph.value_info[:]
        assert_exact(model)
    session(model, LEVELS.ORT_ENABLE_ALL, optimized_model_filepath=saved)
    model = onnx.load(saved)
    del model.graph.value_info[:]
    assert any(node.domain.startswith("com.microsoft") for node in model.graph.node)
    assert_exact(model)


@pytest.mark.parametrize("shapes_as_weights", [False, True])
def test_node_cases(shapes_as_weights):
    counts, wrong = Counter(), {}
    for node_case in node_cases():
        model, feeds = case_model(node_case, shapes_as_weights=shapes_as_weights)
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
            wrong[node_case.name] = found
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
    graph = read(model)
    for found in range(1, 13):
        feeds = {"x": (np.arange(12) < found).astype(np.float32).reshape(3, 4)}
        assert mismatches(graph, run_with_every_tensor(model, graph, feeds)) == []


def test_a_speech_model_needs_sizes_only_where_data_decides():
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = onnx.load(hf_hub_download("rhasspy/piper-voices", voice))
    with pytest.raises(memplan.InputError, match=re.escape("tensor '/Range_output_0' cannot")):
        read(model, shapes={"input": (1, 20)})
    graph = read(model, shapes={"input": (1, 20)}, sizes={"/Range_output_0": 8 * 100})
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
