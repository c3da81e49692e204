"""`memplan run`."""

import json
import sys
from types import SimpleNamespace

import onnx
import onnx.parser
import pytest

import arena_plans
import memplan
from arena_plans import arena_of, moved
from memplan.runtimes.onnx_reference.evaluation import compare_runs, model_of
from places import CASES, SAMPLES

pytestmark = pytest.mark.usefixtures("chosen_device")

RESIDUAL = """
<ir_version: 9, opset_import: ["": 18]>
net (float[4, 6] x, bool flag) => (float[6, 4] y) {
    shape = Constant <value_ints = [6, 4]> ()
    a = Tanh (x)
    b = Sigmoid (a)
    c = Softmax (b)
    d = Add (c, a)
    noise = RandomNormalLike (d)
    e = If (flag) <
        then_branch = yes () => (float[4, 6] t) { t = Mul (d, noise) },
        else_branch = no () => (float[4, 6] f) { f = Sub (d, noise) }>
    r = Reshape (e, shape)
    y = Relu (r)
}
"""


@pytest.fixture
def run(cli):
    def call(*arguments):
        result = cli("run", *arguments, "--device", arena_plans.DEVICE, "--json")
        return result.exit_code, json.loads(result.stdout) if result.exit_code < 2 else result.stderr

    return call


@pytest.fixture
def model(tmp_path):
    onnx.save(onnx.parser.parse_model(RESIDUAL), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def edited_plan(folder, sample, edit):
    memplan.plan(memplan.load(SAMPLES / sample)).save(folder / "plan.json")
    document = json.loads((folder / "plan.json").read_text())
    edit(document)
    (folder / "plan.json").write_text(json.dumps(document))
    return folder / "plan.json"


@pytest.mark.parametrize("sample", ["buffers.csv", "pipeline.json", "two_towers.json"])
def test_samples_run_clean(run, sample):
    status, report = run(SAMPLES / sample, "--iterations", 2, "--orders", 1)
    assert (status, report["clean"], report["device"]) == (0, True, arena_plans.DEVICE)
    assert report["run"]["allocated_bytes"] == report["arena_bytes"]
    assert report["run"]["checked_bytes"] > 0


def test_oneflows_own_placement_runs_clean(run):
    assert run(SAMPLES / "oneflow" / "lenet_train.plan.pb.gz", "--as-is")[0] == 0


def test_an_unsafe_plan_runs_only_on_request_and_then_without_the_verifier(run, cli, tmp_path, monkeypatch):
    path = edited_plan(tmp_path, "pipeline.json", lambda plan: plan["ctrl_registers"].pop())
    status, report = run(path)
    assert (status, report["run"]) == (1, None) and report["faults"]
    monkeypatch.setattr("memplan.verifier.read_uses", None)
    status, report = run(path, "--no-verify")
    assert (status, report["faults"]) == (1, [])
    first = report["run"]["corruptions"][0]
    assert f"wrote {first['culprit']!r} there" in cli("run", path, "--no-verify").stdout


def test_a_deadlock_is_reported_and_does_not_hang(run, tmp_path):
    def tie(plan):
        first, last = plan["tasks"][0]["id"], plan["tasks"][-1]["id"]
        plan["ctrl_registers"] += [{"from": a, "to": b, "lag": 0} for a, b in ((first, last), (last, first))]

    status, report = run(edited_plan(tmp_path, "pipeline.json", tie), "--no-verify")
    assert status == 1 and "deadlock" in report["faults"][0]


def test_a_huge_arena_is_refused_unless_it_is_shrunk(run, tmp_path):
    (tmp_path / "huge.csv").write_text(f"id,lower,upper,size\na,0,2,{2**55}\nb,1,3,{2**54}\nc,2,4,{2**55}\n")
    status, message = run(tmp_path / "huge.csv")
    assert status == 2 and "--scale" in message
    status, report = run(tmp_path / "huge.csv", "--scale")
    assert (status, report["arena_bytes"], report["run"]["allocated_bytes"]) == (0, 3 * 2**54, 128)


def test_a_capacity_only_judges(run):
    status, report = run(CASES / "zero_size.csv", "--capacity", "1")
    assert (status, report["clean"], report["fits"]) == (1, True, False)


@pytest.mark.parametrize(
    ("module", "advice"),
    [(None, 'pip install ".[cuda12]"'), (SimpleNamespace(cuda=SimpleNamespace(is_available=bool)), "NVIDIA driver")],
)
def test_cuda_never_falls_back_and_auto_says_what_it_chose(cli, monkeypatch, module, advice):
    monkeypatch.setitem(sys.modules, "cupy", module)
    refused = cli("run", SAMPLES / "pipeline.json", "--device", "cuda")
    assert refused.exit_code == 2 and advice in refused.stderr
    assert cli("run", SAMPLES / "pipeline.json").stdout.splitlines()[1].startswith("Device: cpu (chosen by auto: ")


def test_compare_follows_views_branches_and_random_operators(run, model):
    status, report = run(model, "--compare")
    assert (status, report["comparison"]["differences"], report["comparison"]["tensors"]) == (0, [], 10)


def test_compare_sees_a_lost_activation(model):
    plan = memplan.plan(memplan.load(model))
    arena = arena_of(moved(plan, "c", plan.placements["a"].offset), verify=False)
    assert "other values in 'a'" in compare_runs(model_of(plan.graph), arena).differences[0]


def test_compare_says_what_it_cannot_do(run, model):
    status, message = run(SAMPLES / "pipeline.json", "--compare")
    assert status == 2 and "needs an ONNX model" in message
    text = '<ir_version: 9, opset_import: ["": 18, "own": 1]> g (float[2] x) => (float[2] y) { y = own.Magic (x) }'
    onnx.save(onnx.parser.parse_model(text), model)
    status, message = run(model, "--compare")
    assert status == 2 and "cannot evaluate node 0 ('Magic')" in message


def test_old_operators_keep_their_meaning(model):
    text = """<ir_version: 6, opset_import: ["": 11]> g (uint8[1, 8, 1, 1] x) => (float[1, 8, 1, 1] y) {
        scale = Constant <value = float {0.5}> ()
        real = DequantizeLinear (x, scale)
        y = Softmax (real)
    }"""
    onnx.save(onnx.parser.parse_model(text), model)
    arena = arena_of(memplan.plan(memplan.load(model)))
    assert not compare_runs(model_of(arena.plan.graph), arena).differences
    assert float(arena["y"].sum()) == pytest.approx(1)


def test_a_loop_is_evaluated_whole(run, model):
    text = """<ir_version: 9, opset_import: ["": 18]> g (float[4, 6] x) => (float[4, 6] y, float[3, 4, 6] all) {
        trips = Constant <value = int64 {3}> ()
        go = Constant <value = bool {1}> ()
        outer = Exp (x)
        y, all = Loop (trips, go, x) <
          body = b (int64 i, bool c, float[4, 6] v) => (bool d, float[4, 6] w, float[4, 6] u) {
            d = Identity (c)
            w = Add (v, outer)
            u = Relu (w)
        }>
    }"""
    onnx.save(onnx.parser.parse_model(text), model)
    status, report = run(model, "--compare")
    assert (status, report["comparison"]["tensors"]) == (0, 4) and report["comparison"]["left_out"]
