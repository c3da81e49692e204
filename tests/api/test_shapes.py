import json
from types import SimpleNamespace

import numpy as np
import pytest

import memplan
from memplan import TensorMeta
from places import SAMPLES

STEP = SAMPLES / "training_step.json"


def batch(size, dtype=np.float32):
    return {"x": np.zeros((size, 784), dtype), "labels": np.zeros(size, np.int64)}


def arena_at(size):
    return memplan.plan(memplan.load(STEP, dims={"batch": size})).summary.arena_bytes


def test_tensor_metadata():
    meta = TensorMeta(shape=("batch", 3, 5), dtype="bf16")
    assert (meta.ndim, meta.element_size, meta.T.shape) == (3, 2, (5, 3, "batch"))
    assert (meta.is_integer, meta.is_floating_point, meta.is_complex) == (False, True, False)
    assert (meta.bound({"batch": 2}).size, meta.bound({"batch": 2}).bytes) == (30, 60)
    nibbles = TensorMeta(shape=(3,), dtype="uint4")
    assert (nibbles.element_size, nibbles.bytes, nibbles.is_integer) == (0.5, 2, True)
    assert TensorMeta(shape=(), dtype="complex64").is_complex
    with pytest.raises(memplan.InputError, match="'batch'"):
        _ = meta.bytes


def test_the_guard_compares_by_value_and_on_nothing_else():
    cache = memplan.PlanCache(STEP)
    plan = cache.get(batch(4))
    assert plan.summary.arena_bytes == arena_at(4)
    described = TensorMeta(shape=(4, 784), dtype="fp32", name="other", place="cuda:1", persistable=True)
    assert cache.get({"labels": np.ones(4, np.int64), "x": described}) is plan
    tracked = SimpleNamespace(shape=(4, 784), dtype="torch.float32", requires_grad=True)
    assert cache.get(batch(4) | {"x": tracked}) is not plan
    assert cache.get(batch(5)).summary.arena_bytes == arena_at(5)
    assert (cache.hits, cache.misses, len(cache)) == (1, 3, 3)


def test_buckets_round_up_and_the_least_recent_plan_goes():
    cache = memplan.PlanCache(STEP, buckets={0: [8, 32]}, max_plans=2)
    assert cache.get(batch(3)) is cache.get(batch(8))
    assert [cache.get(batch(size)).graph.dims["batch"] for size in (9, 1, 33, 2)] == [32, 8, 33, 8]
    assert (cache.misses, len(cache)) == (3, 2)


def test_a_function_may_make_the_graph():
    def graph(inputs):
        return memplan.load({"inputs": ["x"], "registers": [{"id": "x", "bytes": inputs["x"].bytes}], "tasks": []})

    cache = memplan.PlanCache(graph, align=8)
    assert [cache.get({"x": np.zeros(3, kind)}).summary.arena_bytes for kind in ("int8", "float64")] == [8, 24]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (batch(2, np.float16), "takes float32"),
        (batch(2) | {"labels": np.zeros(3, np.int64)}, "cannot be"),
        ({"x": np.zeros((2, 100), np.float32)}, "cannot be"),
        ({"y": np.zeros(2)}, "no register 'y'"),
        ({"x": [1, 2]}, "no shape"),
    ],
)
def test_inputs_that_the_model_does_not_take(inputs, message):
    with pytest.raises(memplan.InputError, match=message):
        memplan.PlanCache(STEP).get(inputs)


def test_a_row_for_each_value(cli):
    result = cli("plan", "-", "--dim", "batch=1,8,32", "--json", "--capacity", arena_at(8), stdin=STEP.read_bytes())
    rows = json.loads(result.stdout)["plans"]
    assert [(row["dims"]["batch"], row["status"]) for row in rows] == [(1, "fits"), (8, "fits"), (32, "infeasible")]
    assert result.exit_code == 1
    assert f"{arena_at(32):,}" in cli("plan", STEP, "--dim", "batch=1,32").stdout


def test_the_largest_value_that_fits(cli, tmp_path):
    result = cli("fit", STEP, "--largest", "batch", "--capacity", arena_at(77) + 1, "--json", "-o", tmp_path / "p.json")
    assert json.loads(result.stdout)["largest"] == {"batch": 77}
    assert memplan.load_plan(tmp_path / "p.json").graph.dims == {"batch": 77}
    refused = cli("fit", STEP, "--largest", "batch", "--capacity", "1KiB")
    assert (refused.exit_code, refused.stdout.splitlines()[0]) == (1, "Even batch=1 cannot fit.")
    assert cli("fit", STEP, "--largest", "rows", "--capacity", "1MiB").exit_code == 2
