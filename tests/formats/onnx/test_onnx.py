"""ONNX: files, weights, aliases and names."""

import json
import random
import subprocess
import sys

import onnx
import pytest

import memplan
import onnx_models
from memplan.formats.onnx import FORMAT
from memplan.formats.onnx.lowering import layer_of
from memplan.model.graph import Origin
from memplan.model.source import Bindings
from mutations import mutated_bytes
from onnx_models import SAMPLE, model
from onnx_truth import read
from places import SAMPLES


def registers(graph):
    return {register.id: register for register in graph.registers}


def put_outside(tensor):
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="absent.bin")


def test_only_onnx_is_recognised():
    claimed = [path for path in SAMPLES.rglob("*") if path.is_file() and FORMAT.recognises(path.read_bytes())]
    assert SAMPLE in claimed
    assert {path.suffix for path in claimed} == {".onnx"}
    assert not any(map(FORMAT.recognises, [b"", b"\x08", b"\n\x08\x07\x12", b"id,lower,upper,size"]))


def test_without_the_extra_the_install_command_is_named():
    code = f"import sys; sys.modules['onnx'] = None; from memplan_cli.main import main; main(['plan', {str(SAMPLE)!r}])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 2
    assert 'pip install ".[onnx]"' in result.stderr


def test_a_model_with_a_3_gib_external_weight_is_planned_without_reading_it(cli, tmp_path):
    made = model("g (float[1, 24576] x) => (float[1, 32768] y) { h = MatMul(x, w) y = Softmax(h) }")
    put_outside(made.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[24576, 32768]))
    (path := tmp_path / "large.onnx").write_bytes(made.SerializeToString())
    summary = json.loads(cli("plan", path, "--json").stdout)
    assert (summary["arena_bytes"], summary["external_bytes"]) == (2 * 4 * 32768, 3 << 30)


def test_a_shape_in_external_data_is_not_read_either():
    made = model("g (float[6] x) => (float[2, 3] y) { h = Reshape(x, s) y = Expand(h, s) z = Expand(x, s) }")
    put_outside(made.graph.initializer.add(name="s", data_type=onnx.TensorProto.INT64, dims=[2]))
    with pytest.raises(memplan.InputError, match=r"'z'.*the weight 's'.*--size"):
        read(made)
    found = registers(read(made, sizes={"z": 48}))
    assert (found["h"].view_of, found["y"].shape) == ("x", (2, 3))


def test_an_output_that_is_not_a_tensor_is_planned():
    plan = memplan.plan(read(model(onnx_models.NON_TENSOR_OUTPUTS)))
    found = registers(plan.graph)
    assert [(found[name].type, found[name].bytes) for name in plan.graph.outputs] == [("other", 24), ("other", 72)]
    assert "'parts', 'scores'" in plan.graph.notes[-1]


def test_constants_are_folded_but_random_values_are_not():
    graph = read(
        model("""g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
            v = Neg(w) noise = RandomNormalLike(v) h = Add(x, v) y = Add(h, noise) }""")
    )
    assert {r.id for r in graph.registers if r.external} == {"v"}
    assert [(task.attrs["node"], task.effects) for task in graph.tasks] == [(1, True), (2, False), (3, False)]


def test_views_in_place_results_and_shape_reads():
    graph = read(
        model("""g (float[4, 4] x, float[4] b) => (float[1, 16] y, int64[2] s) {
            h = Add(b, x) half = Cast<to = 10>(h) t = Transpose(h) many = Sum(t, h, t)
            y = Flatten<axis = 0>(many) s = Shape(h) }""")
    )
    found = registers(graph)
    assert {name: r.may_overwrite for name, r in found.items() if r.may_overwrite} == {"h": ("x",)}
    assert {name: r.view_of for name, r in found.items() if r.view_of} == {"y": "many"}
    assert (graph.tasks[-1].reads, graph.tasks[-1].after) == ((), ("Add#0",))


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("/encoder/layer.0/query/Conv_1", "encoder/layer.0/query"),
        ("stem_conv", "stem_conv"),
        ("conv1", "conv1"),
        *((made_up, None) for made_up in ("", "Conv_12", "/Conv", "node_conv2d_3", "n5", "17")),
    ],
)
def test_only_real_names_become_layers(name, layer):
    assert layer_of(onnx.NodeProto(op_type="Conv", name=name)) == layer


def test_nodes_out_of_order_are_sorted():
    graph = read(model("g (float[2] x) => (float[2] y) { y = Neg(h) h = Abs(x) }"))
    assert [task.attrs["node"] for task in graph.tasks] == [1, 0]


FUNCTION = """g (float[8] x) => (float[?] y) { y = mine.Twice(x) }
<domain: "mine", opset_import: ["": 18, "mine": 1]> Twice (a) => (b) { c = Concat<axis = 0>(a, a) b = %s(c) }"""


def read_bytes(data, **bindings):
    return FORMAT.read(Origin("model.onnx", None, data), Bindings(**bindings)).graph()


def test_the_values_inside_a_function_are_planned():
    assert [r.bytes for r in read_bytes(model(FUNCTION % "Relu").SerializeToString()).registers] == [32, 64, 64]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FUNCTION % "mine.Twice", "calls itself"),
        ("g (float[2] x) => (float[2] y) { y = Neg(z) }", "'z', which nothing defines"),
        ("g (float[2] x) => (float[2] y) { y = Neg(x) y = Abs(x) }", "'y' is defined twice"),
        ("g (float[2] x) => (float[2] y) { y = Neg(h) h = Abs(y) }", "cycle"),
        ("g (bool p) => (float[2] y) { y = If(p) }", "must have the subgraphs"),
    ],
    ids=range(5),
)
def test_a_broken_graph_is_refused(text, cause):
    with pytest.raises(memplan.InputError, match=cause):
        read_bytes(model(text).SerializeToString())


@pytest.mark.parametrize("name", ["TWO_IFS", "LOOP", "SCAN", "SEQUENCE_LOOP", "NON_TENSOR_OUTPUTS", "sample"])
def test_a_damaged_file_is_read_or_refused(name):
    is_sample = name == "sample"
    data = SAMPLE.read_bytes() if is_sample else model(getattr(onnx_models, name)).SerializeToString()
    rng, refused = random.Random(name), 0
    for _ in range(300):
        try:
            read_bytes(mutated_bytes(rng, data), dims={"batch": 1, "tokens": 4} if is_sample else {})
        except memplan.InputError:
            refused += 1
    assert 0 < refused < 300
