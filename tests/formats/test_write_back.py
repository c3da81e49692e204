"""ONNX models in a new order, and the passes that a format cannot express."""

from dataclasses import replace

import onnx
import pytest

import memplan
from onnx_models import SAMPLE, TWO_IFS, model
from places import SAMPLES
from random_orders import shuffled

BRANCHES = """g (float[64] x) => (float[?] y) <float[1] w = {2}> {
    k = Constant<value_float = 3.0>()
    folded = Mul(k, w)
    a = Exp(x)
    b = Sin(x)
    c = Mul(a, folded)
    d = Cos(b)
    y = Add(c, d)
}"""
WITH_FUNCTION = """g (float[64] x) => (float[?] y) { a = mine.Twice(x) b = Sin(x) y = Add(a, b) }
<domain: "mine", opset_import: ["": 18]> Twice (x) => (y) { e = Exp(x) y = Add(e, e) }"""


def saved(folder, made):
    (folder / "model.onnx").write_bytes(made.SerializeToString())
    return folder / "model.onnx"


def in_order(graph, *results):
    tasks = {task.writes[0]: task for task in graph.tasks}
    return replace(graph, tasks=tuple(replace(tasks[name], order_in_graph=rank) for rank, name in enumerate(results)))


def results_of(path):
    return [node.output[0] for node in onnx.load(path, load_external_data=False).graph.node]


def with_external_weights():
    made = model(BRANCHES)
    [weight] = made.graph.initializer
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="weights.onnx")
    return made


def test_nodes_move_and_all_else_stays(tmp_path):
    made = model(BRANCHES)
    made.doc_string = "kept"
    graph = in_order(memplan.load(saved(tmp_path, made)), "b", "d", "a", "c", "y")
    memplan.plan(graph).save(tmp_path / "out.onnx")
    assert results_of(tmp_path / "out.onnx") == ["b", "d", "a", "k", "folded", "c", "y"]
    written = onnx.load(tmp_path / "out.onnx")
    written.graph.node.sort(key=lambda node: results_of(tmp_path / "model.onnx").index(node.output[0]))
    assert written == made


def test_a_model_whose_order_stays_keeps_its_bytes(cli, tmp_path):
    result = cli("plan", SAMPLE, "--dim", "batch=1", "--dim", "tokens=2", "-o", tmp_path / "out.onnx")
    assert result.exit_code == 0
    assert (tmp_path / "out.onnx").read_bytes() == SAMPLE.read_bytes()


@pytest.mark.parametrize(
    "text", [BRANCHES, WITH_FUNCTION, TWO_IFS.replace("outer = Neg(x)", "outer = Neg(x) u = Abs(x)")]
)
def test_a_written_model_reads_back_in_the_plans_order(tmp_path, text):
    given = memplan.load(saved(tmp_path, model(text)))
    orders = set()
    for seed in range(6):
        graph = shuffled(given, seed)
        memplan.plan(graph).save(tmp_path / "out.onnx")
        onnx.checker.check_model(tmp_path / "out.onnx")
        order = tuple(task.op for task in memplan.load(tmp_path / "out.onnx").tasks)
        assert order == tuple(task.op for task in graph.tasks)
        orders.add(order)
    assert len(orders) > 1


def test_external_weights_must_be_found_from_the_output(cli, tmp_path):
    path, other = saved(tmp_path, with_external_weights()), tmp_path / "other"
    other.mkdir()
    assert cli("plan", path, "-o", tmp_path / "out.onnx").exit_code == 0
    assert "keeps its weights in this file" in cli("plan", path, "-o", tmp_path / "weights.onnx").stderr
    result = cli("plan", path, "-o", other / "out.onnx")
    assert (result.exit_code, list(other.iterdir())) == (2, [])
    assert "keeps weights in 'weights.onnx'" in result.stderr
    (other / "weights.onnx").write_bytes(bytes(4))
    assert cli("plan", path, "-o", other / "out.onnx").exit_code == 0


@pytest.mark.parametrize("command", [["plan"], ["fit", "--capacity", "1"]], ids=["plan", "fit"])
@pytest.mark.parametrize(
    ("source", "output", "flag"),
    [
        ("oneflow/tiny_mlp_infer.plan.pb.gz", "out.pb", "--fuse"),
        ("oneflow/tiny_mlp_infer.plan.txt.gz", "out.txt", "--recompute"),
        ("tflite/branch_and_loop.tflite", "out.tflite", "--recompute"),
        ("tflite/branch_and_loop.tflite", "out.tflite", "--buffers"),
    ],
)
def test_a_pass_beyond_the_format_is_refused_before_planning(cli, tmp_path, monkeypatch, command, source, output, flag):
    monkeypatch.setattr("memplan.passes.driver.planning.budget_for", None)
    result = cli(*command, SAMPLES / source, flag, "-o", tmp_path / output)
    assert result.exit_code == 2
    assert f"cannot express {flag}: " in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("mark", "flag"), [({"members": ("p", "q")}, "--fuse"), ({"clone_of": "p"}, "--recompute")])
def test_saving_judges_by_what_changed(tmp_path, mark, flag):
    graph = memplan.load(saved(tmp_path, model(BRANCHES)))
    plan = memplan.plan(graph)
    replace(plan, options=plan.options.with_passes({"fuse", "recompute"})).save(tmp_path / "same.onnx")
    changed = replace(plan, graph=replace(graph, tasks=(replace(graph.tasks[0], **mark), *graph.tasks[1:])))
    with pytest.raises(memplan.OutputError, match=f"out.onnx: an ONNX model cannot express {flag}"):
        changed.save(tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()
