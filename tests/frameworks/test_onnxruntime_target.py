"""The order and the peak that the onnxruntime target predicts, against the real ones. Run by .ci/slow/onnx."""

import json
import random

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import memplan
import onnx_models
from memplan.runtimes.onnxruntime.allocation import peak_bytes
from memplan.runtimes.onnxruntime.orders import default_order, priority_order
from memplan.runtimes.onnxruntime.reading import program_of
from onnx_truth import light_model
from onnxruntime_models import CLOSE_KERNELS, EXACT_KERNELS, feeds_for, kernel_model, load_random
from onnxruntime_runs import PLAIN, measuring_process, open_session, run_order

ORDERS = {"DEFAULT": default_order, "PRIORITY_BASED": priority_order}
MINILM = {"shapes": {"input_ids": (1, 128)}}
INTEGER_BUFFERS = 300_000  # what a thread keeps for integer matrix products, at most, on any x86-64 processor


@pytest.fixture(scope="module")
def measure(tmp_path_factory):
    with measuring_process(tmp_path_factory.mktemp("allocations")) as function:
        yield function


def predict(graph, **options):
    return memplan.plan(graph, target="onnxruntime", effort=0, **options)


def saved(folder, made):
    onnx.save(made, folder / "model.onnx")
    return folder / "model.onnx"


def assert_exact(measure, path, graph, feeds=None):
    runtime, real = predict(graph).runtime, measure(path, feeds or feeds_for(graph), PLAIN)
    assert (runtime.resident_bytes, runtime.total_bytes) == (real.weights + real.inputs, real.total)


def session_options(plan):
    return {"intra_op_num_threads": 1, **plan.runtime.details["session_options"]}


@pytest.mark.parametrize(("node", "arguments"), EXACT_KERNELS, ids=[node for node, _ in EXACT_KERNELS])
def test_a_kernel(measure, tmp_path, node, arguments):
    path = saved(tmp_path, kernel_model(node, **arguments))
    assert_exact(measure, path, memplan.load(path))


@pytest.mark.parametrize(("node", "arguments"), CLOSE_KERNELS, ids=[node for node, _ in CLOSE_KERNELS])
def test_a_kernel_with_an_approximate_rule(measure, tmp_path, node, arguments):
    graph = memplan.load(path := saved(tmp_path, kernel_model(node, **arguments)))
    measure(path, feeds_for(graph), PLAIN)  # the thread takes its own buffers
    real, predicted = measure(path, feeds_for(graph), PLAIN).total, predict(graph).runtime.total_bytes
    assert 0.98 * real <= predicted <= (3 if "QLinearConv" in node else 1.02) * real


@pytest.mark.parametrize("seed", range(40))
def test_both_orders_of_a_random_graph(measure, tmp_path, seed):
    path, graph = load_random(tmp_path, seed)
    program, feeds = program_of(graph), feeds_for(graph)
    for name, sort in ORDERS.items():
        order, settings = sort(program, list(program.nodes)), PLAIN | {"execution_order": name}
        assert [program.nodes[index].results[0] for index in order] == run_order(path, feeds, settings)
        for reuses in (True, False):
            real = measure(path, feeds, settings | {"enable_mem_reuse": reuses})
            assert program.resident_bytes + peak_bytes(program, order, reuses=reuses) == real.total


def test_runs_of_casts(measure, tmp_path):
    rng, removed = random.Random(0), 0
    for _ in range(60):
        names, lines = ["x"], []
        for name in "abcde":
            lines.append(f"{name} = Cast<to = {rng.choice([1, 1, 2, 3, 6, 7, 9, 11, 12])}>({rng.choice(names[-2:])})")
            names.append(name)
        lines += [f"y = Size({rng.choice(names[-3:])})", f"z = Size({rng.choice(names)})"]
        made = onnx_models.model(f"g (float[256] x) => (int64 y, int64 z) {{ {' '.join(lines)} }}")
        graph = memplan.load(path := saved(tmp_path, made))
        assert_exact(measure, path, graph)
        removed += len(lines) - len(program_of(graph).nodes)
    assert removed > 30


@pytest.mark.parametrize("target", ["onnxruntime", None])
def test_written_random_graphs_need_what_is_said_and_never_more_than_before(measure, cli, tmp_path, target):
    written, changed = tmp_path / "written.onnx", 0
    for seed in range(24):
        path, graph = load_random(tmp_path, seed)
        flags = ["--dim", "rows=8"] * (seed % 2) + ["--target", target] * bool(target)
        answer = json.loads(cli("plan", path, "--reorder", "--effort", "0.05", "-o", written, "--json", *flags).stdout)
        feeds = feeds_for(graph)
        before = measure(path, feeds, PLAIN).total
        if target:
            real = measure(written, feeds, PLAIN | answer["session_options"]).total
            assert (answer["runtime"]["original_total_bytes"], answer["runtime"]["total_bytes"]) == (before, real)
        if written.read_bytes() != path.read_bytes():
            changed += 1
            assert max(measure(written, feeds, PLAIN | {"execution_order": name}).total for name in ORDERS) <= before
            old, new = (open_session(one, PLAIN).run(None, feeds) for one in (path, written))
            assert all(map(np.array_equal, old, new))
    assert changed >= 4


@pytest.mark.parametrize("name", ["bvlc_alexnet", "densenet121", "inception_v1", "shufflenet", "squeezenet"])
def test_light_model(measure, name):
    assert_exact(measure, light_model(name), memplan.load(light_model(name)))


@pytest.mark.parametrize("flags", [[], ["--target", "onnxruntime"], ["--target", "custom"]], ids=str)
def test_only_a_runtime_of_your_own_gets_the_shufflenet_that_is_worse_in_onnxruntime(measure, cli, tmp_path, flags):
    given, written = light_model("shufflenet"), tmp_path / "written.onnx"
    assert cli("plan", given, "--reorder", "--effort", "0", "-o", written, *flags).exit_code == 0
    feeds = feeds_for(memplan.load(given))
    for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC"):
        before, after = (measure(p, feeds, PLAIN | {"graph_optimization_level": level}) for p in (given, written))
        assert (after.total > before.total) == ("custom" in flags)


@pytest.mark.parametrize("name", ["model.onnx", "model_quantized.onnx"])
def test_minilm(measure, name):
    graph = memplan.load(path := hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}"), **MINILM)
    if name == "model.onnx":
        assert_exact(measure, path, graph)
    real = measure(path, feeds_for(graph), PLAIN).total
    assert abs(predict(graph).runtime.total_bytes - real) <= INTEGER_BUFFERS


@pytest.mark.parametrize("name", ["shufflenet", "inception_v2"])
def test_a_model_that_onnxruntime_has_optimized_and_saved(measure, tmp_path, name):
    path = tmp_path / "optimized.onnx"
    settings = {"graph_optimization_level": "ORT_ENABLE_ALL", "optimized_model_filepath": str(path)}
    open_session(light_model(name), PLAIN | settings)
    assert any(node.domain for node in onnx.load(path).graph.node)
    assert_exact(measure, path, memplan.load(path))


def test_a_piper_voice_gets_its_saving_with_the_printed_options(measure, tmp_path):
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    feeds = {"input": np.arange(1, 21)[None], "input_lengths": np.array([20]), "scales": np.float32([0, 1, 0])}
    frames = open_session(path, PLAIN).run(None, feeds)[0].shape[-1] // 256
    graph = memplan.load(path, shapes={"input": (1, 20)}, sizes={"/Range_output_0": 8 * frames})
    plan = predict(graph, reorder=True)
    plan.save(written := tmp_path / "written.onnx")
    before, after = measure(path, feeds, PLAIN), measure(written, feeds, session_options(plan))
    assert (plan.runtime.original_total_bytes, plan.runtime.total_bytes) == (before.total, after.total)
    assert after.run_peak < 0.9 * before.run_peak
    assert measure(written, feeds, PLAIN).total <= before.total
    pasted = {"onnxruntime": onnxruntime}
    exec("\n".join(plan.runtime.settings), pasted)
    assert pasted["options"].execution_order == onnxruntime.ExecutionOrder.PRIORITY_BASED
    assert not pasted["options"].enable_cpu_mem_arena


@pytest.mark.parametrize("name", ["TWO_IFS", "LOOP", "GROWING_LOOP", "COUNTING_LOOP", "SCAN"])
def test_the_estimate_for_bodies_is_enough(measure, tmp_path, name):
    text = getattr(onnx_models, name).replace("64]", "6400]").replace("8]", "800]").replace("4]", "400]")
    graph = memplan.load(path := saved(tmp_path, onnx_models.model(text)))
    real = measure(path, feeds_for(graph), PLAIN).total
    assert real <= predict(graph).runtime.total_bytes <= 2 * real
