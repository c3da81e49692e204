import re
from dataclasses import replace
from pathlib import Path

import pytest

import memplan
from memplan.model.wording import GRAPH_FILE, INTERVALS, MODEL, ONEFLOW, Names, memory_words, nouns_of

SAMPLES = Path(__file__).parents[2] / "sample_plans"


@pytest.mark.parametrize(
    ("sample", "nouns"),
    [
        ("tflite/small_cnn.tflite", MODEL),
        ("tflite/branch_and_loop.tflite", MODEL),
        ("executorch/methods.pte", MODEL),
        ("paddle/tiny_mlp_infer.json", MODEL),
        ("torch/training_step.json", MODEL),
        ("oneflow/tiny_mlp_infer.plan.pb.gz", ONEFLOW),
        ("buffers.csv", INTERVALS),
        ("two_towers.json", GRAPH_FILE),
    ],
)
def test_an_input_keeps_its_nouns_once_it_is_saved_as_a_graph_file(sample, nouns, tmp_path):
    graph = memplan.load(SAMPLES / sample)
    graph.save(tmp_path / "graph.json")
    assert nouns_of(graph) == nouns_of(memplan.load(tmp_path / "graph.json")) == nouns


@pytest.mark.parametrize(
    ("sample", "register", "shown"),
    [
        ("tflite/small_cnn.tflite", "t0", "image"),
        ("tflite/small_cnn.tflite", "t12", "output of FULLY_CONNECTED#6"),
        ("tflite/small_cnn.tflite", "t11", "weights of FULLY_CONNECTED#6"),
        ("executorch/unet.pte", "v13", "input 0"),
        ("executorch/unet.pte", "v107", "output of view_copy.out#14"),
        ("paddle/lenet_infer_legacy.pdmodel", "relu_0.tmp_0", "relu_0.tmp_0"),
        ("oneflow/lenet_train.plan.pb.gz", "128", "model.7.2-reduce_sum_like-39/y_0"),
        ("two_towers.json", "image", "image"),
        ("two_towers.json", "no such register", "no such register"),
    ],
)
def test_a_register_is_shown_by_a_name_that_a_person_can_find(sample, register, shown):
    assert Names(memplan.load(SAMPLES / sample)).register(register) == shown


@pytest.mark.parametrize(
    ("sample", "task", "shown"),
    [
        ("oneflow/lenet_train.plan.pb.gz", "2199023255578", "model.7.4-matmul-15"),
        ("buffers.csv", "step 4", "time 4"),
        ("tflite/small_cnn.tflite", "CONV_2D#0", "CONV_2D#0"),
    ],
)
def test_a_task_is_shown_by_its_name(sample, task, shown):
    assert Names(memplan.load(SAMPLES / sample)).task(task) == shown


def test_the_default_memory_is_named_only_beside_another():
    assert memory_words("default", ["default"]) == "the arena"
    assert memory_words("default", ["default", "cpu"]) == "memory default"
    assert memory_words("cpu", ["cpu"]) == "memory cpu"


def test_a_stage_is_said_in_words_so_that_only_a_micro_batch_follows_an_at_sign(cli, tmp_path):
    model = SAMPLES / "paddle/lenet_train.json.gz"
    assert cli("graph", model, "--stages", 2, "-o", tmp_path / "graph.json").exit_code == 0
    names = Names(graph := memplan.load(tmp_path / "graph.json"))
    assert names.task("forward@1") == "stage 1 forward"
    assert names.register("forward@1/workspace") == "stage 1 forward/workspace"
    assert names.register("v38@1") == names.register("v38 0>1") == "output of flatten#16"
    assert not any("@" in name for name in (*map(names.task, graph.tasks), *map(names.register, graph.registers)))

    assert cli("pipeline", model, "--stages", 2, "--microbatches", 2, "-o", tmp_path / "plan.json").exit_code == 0
    names = Names(memplan.load(tmp_path / "plan.json"))
    assert names.task("stage1/forward@1") == "stage1/forward@1"
    assert names.register("stage1/forward/recv/kept@0") == "stage1/forward/recv/kept@0: output of flatten#16"


def test_a_tile_is_shown_without_the_id_of_its_tensor():
    names = Names(graph := memplan.load(SAMPLES / "tflite/small_cnn.tflite"))
    tile = replace(graph.registers[0], name="conv0 (t2, rows -1:16, padded)")
    assert names.register(tile) == "conv0 (rows -1:16, padded)"


def test_a_later_call_of_a_subgraph_is_said_in_words():
    names = Names(graph := memplan.load(SAMPLES / "tflite/branch_and_loop.tflite"))
    assert names.task(replace(graph.tasks[0], id="s1.ADD#0@2")) == "s1.ADD#0 (call 2)"


@pytest.mark.parametrize("sample", ["paddle/lenet_train.json.gz", "executorch/unet.pte"])
def test_what_only_a_baseline_has_is_shown_without_ids(sample, cli, tmp_path):
    baseline, other = tmp_path / "old.json", tmp_path / "new.json"
    cli("check", SAMPLES / sample, "--baseline", baseline, "--update")
    cli("check", SAMPLES / "paddle/tiny_mlp_infer.json", "--baseline", other, "--update")
    for new in (SAMPLES / "paddle/tiny_mlp_infer.json", other):
        printed = cli("diff", baseline, new).stdout
        assert "Tensors that changed" in printed and re.search("removed .* output of ", printed)
        assert not re.search(r"\bv\d+\b", printed)
