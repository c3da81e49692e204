"""Where each stage starts and ends, cuts that the user names, and the advice that goes with them."""

import json
import re

import pytest

import memplan
from pipeline_programs import mlp_training
from places import CORPUS, SAMPLES, needs_corpus

LENET = SAMPLES / "paddle" / "lenet_train.json.gz"
ONEFLOW_LENET = SAMPLES / "oneflow" / "lenet_train.plan.pb.gz"
WEIGHT = 256 * 256 * 4


def layered(layers=8):
    """Layer l.N holds the layer l.N.fc, and an activation of its own."""
    document = mlp_training(layers)
    for task in document["tasks"]:
        kind, number = re.fullmatch(r"([a-z]+)\D*(\d+)", task["id"]).groups()
        task["layer"] = f"l.{number}" + ".fc" * (kind != "act")
    return document


def planned(model, **options):
    return memplan.pipeline(model, microbatches=4, effort=0.01, **options)


def spans(result):
    return [stage.spans[0] for stage in result.stages]


@pytest.fixture
def run(cli, tmp_path):
    def call(model, *options, status=0):
        if isinstance(model, dict):
            (tmp_path / "model.json").write_text(json.dumps(model))
            model = tmp_path / "model.json"
        result = cli("pipeline", model, "--microbatches", 4, "--effort", 0.01, *options)
        assert result.exit_code == status, result.output
        return result

    return call


def test_each_stage_holds_the_layers_that_were_named():
    result = planned(layered(), split_at=["l.1", "l.4"])
    assert [(s.starts_at, s.ends_with, s.first_task, s.last_task, s.inside) for s in spans(result)] == [
        ("l.0", "l.0", "fc0", "act0", None),
        ("l.1", "l.3", "fc1", "act3", None),
        ("l.4", "l.7", "fc4", "act7", None),
    ]
    for kind in ("weight_bytes", "gradient_bytes", "optimizer_bytes"):
        assert [getattr(stage, kind) for stage in result.stages] == [WEIGHT, 3 * WEIGHT, 4 * WEIGHT]
    assert [stage.busy for stage in result.stages] == [4 * 3, 4 * 9, 4 * 12]


def test_names_override_the_stages_of_the_file():
    assert [s.first_task for s in spans(planned(mlp_training(8, 2), split_at=["fc1"]))] == ["fc0", "fc1"]


def test_a_cut_at_an_operator_says_which_layer_it_divides(run):
    found = json.loads(run(layered(), "--split-at", "act2", "--json").stdout)["stages"]
    assert found[0]["spans"][0]["ends_with"] == "l.2.fc"
    assert (found[1]["spans"][0]["starts_at"], found[1]["spans"][0]["inside"]) == ("act2", "l.2")
    assert "starts inside l.2" in run(layered(), "--split-at", "act2").stdout


def test_a_task_of_no_layer_does_not_hide_that_a_cut_divides_one():
    document = layered()
    tasks = {task["id"]: task for task in document["tasks"]}
    del tasks["act1"]["layer"]
    tasks["fc2"]["layer"], tasks["act2"]["layer"] = "l.1.out", "l.1"
    assert [spans(planned(document, split_at=[name]))[1].inside for name in ("act1", "fc2")] == ["l.1", "l.1"]


@pytest.mark.parametrize("model", [LENET, ONEFLOW_LENET])
@pytest.mark.parametrize("stages", [2, 3, 4, 7])
def test_the_starts_that_are_shown_give_the_same_stages_again(model, stages):
    chosen = planned(model, stages=stages)
    named = planned(model, split_at=[span.starts_at for span in spans(chosen)[1:]])
    assert [(s.arena_bytes, s.busy) for s in named.stages] == [(s.arena_bytes, s.busy) for s in chosen.stages]


@pytest.mark.parametrize("model", [LENET, ONEFLOW_LENET])
def test_the_cuts_that_are_advised_divide_no_layer(run, model):
    text = run(model, "--stages", 4).stdout
    assert "starts inside" in text
    again = run(model, "--split-at", re.search(r"give --split-at (\S+)", text)[1]).stdout
    assert "With 4 stages" in again
    assert "inside" not in again


def test_interleaved_chunks_go_to_the_stages_in_turn():
    result = planned(layered(), split_at=["l.2", "l.4", "l.6"], schedule="interleaved")
    assert [[span.starts_at for span in stage.spans] for stage in result.stages] == [["l.0", "l.4"], ["l.2", "l.6"]]


def test_the_runtime_graph_takes_the_same_names(cli):
    call = ("graph", LENET, "--grain", "fine", "--split-at", "LeNet/Sequential/Conv2D_1")
    found = json.loads(cli(*call, "--json").stdout)
    assert [stage["spans"][0]["first_task"] for stage in found["stages"]] == ["conv2d#2", "conv2d#9"]
    stages = {task["id"]: task["stage"] for task in found["tasks"]}
    assert (stages["pool2d#8"], stages["conv2d#9"]) == (0, 1)
    assert "LeNet/Sequential/MaxPool2D" in cli(*call).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("l.22",), "no layer or task 'l.22'; did you mean 'l.2'?"),
        (("l.2,",), "no layer or task ''"),
        (("fc_grad2",), "the forward pass has no layer"),
        (("l.0",), "stage 0 would be empty"),
        (("l.4,l.2",), "'l.2' does not start after 'l.4'"),
        (("l.2,l.2.fc",), "'l.2.fc' does not start after 'l.2'"),
        (("l.2", "--stages", 3), "makes 2 stages, but --stages is 3"),
        (("l.2,l.4", "--schedule", "interleaved"), "there must be a multiple of 2"),
        (("l.2", "--schedule", "interleaved", "--stages", 2), "there must be 4"),
        (("l.2", "--schedule", "interleaved,1f1b"), "plan those apart"),
    ],
)
def test_unusable_names_are_refused(run, options, message):
    assert message in " ".join(run(layered(), "--split-at", *options, status=2).stderr.split())


def test_the_library_refuses_a_bare_name():
    with pytest.raises(memplan.InputError, match="split_at must be a list of names"):
        planned(layered(), split_at="l.2")


def test_a_weight_that_fits_no_stage_is_named(run):
    needed = 3 * 400 * 120 * 4  # with its gradient and its momentum
    text = run(LENET, "--stages", 2, "--capacity", needed - 1, status=1).stdout
    assert f"No cut can help: the weight 'linear_0.w_0' of LeNet/Sequential_1/Linear takes {needed:,} B" in text
    for capacity in (needed, "stage:1=400K"):
        assert "more --stages" in run(LENET, "--stages", 2, "--capacity", capacity, status=1).stdout


def test_a_stage_names_all_its_memories_in_a_capacity():
    result = planned(ONEFLOW_LENET, stages=2, capacity={"stage:1": 1000})
    assert set(result.plan.options.capacity) == set(result.stages[1].memories) != {"stage:1"}


@pytest.mark.parametrize(("outputs", "warns"), [([], True), (["dw0"], True), (["dw0", "dw1"], False)])
def test_a_weight_with_no_gradient_gets_a_warning(outputs, warns):
    document = mlp_training(2, 2)
    document["tasks"] = [task for task in document["tasks"] if task["role"] != "optimizer"]
    document["outputs"] += outputs
    for register in document["registers"]:
        if register["id"].startswith("dw"):
            register["shape"] = [128, 256]
    result = planned(document)
    notes = [note for note in result.plan.graph.notes if "no gradient was found" in note]
    assert len(notes) == warns
    assert all("'w1'" in note and ("'w0'" in note) == (not outputs) for note in notes)
    assert result.stages[1].gradient_bytes == (0 if warns else WEIGHT // 2)


@pytest.mark.parametrize("model", [LENET, ONEFLOW_LENET])
def test_a_trained_model_gets_no_warning(model):
    assert not any("gradient" in note for note in planned(model, stages=7).plan.graph.notes)


@needs_corpus
def test_a_data_parallel_program_is_called_that(run):
    model = CORPUS / "oneflow" / "mlp_train_dp2.plan.pb.gz"
    calls = [run(model), *(run(model, *cut, status=2) for cut in (("--stages", 4), ("--split-at", "model.2")))]
    for text in (" ".join(call.stderr.split()) for call in calls):
        assert "is data-parallel" in text
        assert "give the single-device program" in text


@needs_corpus
def test_a_cpu_plan_is_not_advised_to_give_a_target(cli, run):
    model = CORPUS / "oneflow" / "mlp_train_pipe2_cpu.plan.pb.gz"
    for text in (run(model).stdout, cli("graph", model, "--effort", 0.01).stdout):
        assert "Give --target" not in text
        assert "`memplan plan --target oneflow-cpu`" in text
        assert "model.stage1" in text
