"""What --reorder reaches on real models."""

from dataclasses import replace
from pathlib import Path

import pytest

import memplan
from memplan.lifetimes.guards import without_guards
from memplan.passes.reorder.search import reorder_tasks
from pass_contexts import context_of, peaks
from places import CORPUS, needs_corpus


def largest_peak_after(given):
    return max(peaks(reorder_tasks(without_guards(given), context_of(effort=0.25)).graph, context_of()))


@needs_corpus
@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("paddle/resnet18_train.json.gz", 30_200_000),
        ("paddle/transformer_train.json.gz", 3_310_000),
        ("paddle/mlp_train_adam.json", 1_620_000),
        ("oneflow/lenet_train.plan.pb.gz", 889_000),
        ("oneflow/transformer_train.plan.pb.gz", 20_000_000),
    ],
)
def test_training_steps_of_the_corpus(name, most):
    assert largest_peak_after(memplan.load(CORPUS / name)) <= most


@needs_corpus
def test_paddles_lenet_of_the_corpus():
    """Its `flatten` copies 1,600 bytes that are live at the peak. As a view it would take none."""
    given = memplan.load(CORPUS / "paddle/lenet_train.json")
    [flatten] = (task for task in given.tasks if task.op == "flatten")
    viewing = [
        replace(register, view_of=flatten.reads[0], may_overwrite=()) if register.id in flatten.writes else register
        for register in given.registers
    ]
    as_view = largest_peak_after(replace(given, registers=tuple(viewing)))
    assert as_view <= 229_000
    assert largest_peak_after(given) == as_view + 1_600


def light_model(name):
    onnx = pytest.importorskip("onnx")
    return memplan.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")


def test_shufflenet():
    assert memplan.plan(light_model("shufflenet"), reorder=True).summary.shared_bytes <= 2_885_120


@pytest.mark.parametrize(
    "name",
    ["bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50", "squeezenet", "vgg19", "zfnet512"],
)
def test_models_that_cannot_gain_keep_their_order(name):
    assert reorder_tasks(light_model(name), context_of()) is None
