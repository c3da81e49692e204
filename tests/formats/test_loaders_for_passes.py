"""What every loader must tell the passes: effects, updates, statistics and kinds."""

import pytest

import memplan
from memplan.formats.operators import KINDS
from onnx_models import model
from onnx_truth import read
from places import CORPUS, SAMPLES, needs_corpus


@pytest.mark.parametrize(
    "name",
    ["oneflow/mlp_train_gradacc.plan.pb.gz", "paddle/lenet_train_legacy.pdmodel.gz", "paddle/control_flow_infer.json"],
)
def test_a_task_that_a_pass_may_touch_has_a_kind(name):
    assert all(task.effects or task.kind in KINDS for task in memplan.load(SAMPLES / name).tasks)


def test_paddles_legacy_optimizers_update_their_state_and_may_move():
    graph = memplan.load(SAMPLES / "paddle/lenet_train_legacy.pdmodel.gz")
    assert [(len(task.updates), task.effects) for task in graph.tasks if task.op == "momentum"] == [(2, False)] * 10
    assert memplan.plan(graph, reorder=True).summary.arena_bytes < memplan.plan(graph).summary.arena_bytes


def test_the_steps_of_a_table_stay_where_they_are():
    assert all(task.effects for task in memplan.load(SAMPLES / "buffers.csv").tasks)


@needs_corpus
@pytest.mark.parametrize(
    ("name", "norms"),
    [
        ("oneflow/resnet18_train.plan.pb.gz", 20),
        ("oneflow/resnet18_infer.plan.pb.gz", 0),
        ("paddle/resnet18_train.json.gz", 20),
        ("paddle/resnet18_infer.json", 0),
        ("paddle/resnet18_infer_legacy.pdmodel", 0),
    ],
)
def test_only_a_training_norm_has_statistics(name, norms):
    marked = [task for task in memplan.load(CORPUS / name).tasks if task.statistics]
    assert len(marked) == norms
    assert all("norm" in task.op and task.statistics == task.updates and len(task.updates) == 2 for task in marked)


def test_statistics_must_be_updated():
    task = {"id": "norm", "reads": ["mean"], "statistics": ["mean"]}
    with pytest.raises(memplan.InputError, match="statistics names 'mean', which it does not update"):
        memplan.load({"registers": [{"id": "mean", "bytes": 4, "persistable": True}], "tasks": [task]})


def test_an_onnx_norm_in_training_is_neither_fused_nor_run_in_place():
    graph = read(
        model("""g (float[4, 3] x, float[3] s) => (float[?, ?] y, float[?] mean, float[?] variance) {
            plain = BatchNormalization(x, s, s, s, s)
            y, mean, variance = BatchNormalization<training_mode = 1>(plain, s, s, s, s)
        }""")
    )
    assert [task.kind for task in graph.tasks] == ["broadcast", "opaque"]
    assert [register.id for register in graph.registers if register.may_overwrite] == ["plain"]


def test_a_torch_maximum_over_a_dimension_is_a_reduction():
    graph = memplan.load(SAMPLES / "torch" / "tiny_views.pt2")
    assert [task.kind for task in graph.tasks if task.op == "max"] == ["reduction"]
