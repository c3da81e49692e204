"""`memplan pipeline`, and what the other commands make of its plans."""

import json

import pytest

from pipeline_programs import mlp_training
from places import CORPUS, SAMPLES, needs_corpus

LENET = SAMPLES / "paddle" / "lenet_train.json.gz"


@pytest.fixture
def model(tmp_path):
    def write(document=None):
        path = tmp_path / "model.json"
        path.write_text(json.dumps(document or mlp_training(8, 4)))
        return path

    return write


def answer(cli, *arguments, status=0):
    result = cli("pipeline", *arguments, "--json", "--effort", "0.01")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def test_the_saved_plan_works_in_every_command(cli, model, tmp_path):
    plan, other, page = (tmp_path / name for name in ("plan.json", "gpipe.json", "report.html"))
    found = answer(cli, model(), "--microbatches", 6, "-o", plan)
    assert [(stage["stage"], stage["in_flight"]) for stage in found["stages"]] == [(0, 4), (1, 3), (2, 2), (3, 1)]
    assert found["bubble"] == pytest.approx(3 / 9)
    saved = json.loads(plan.read_text())
    assert [memory["bytes"] for memory in saved["memories"].values()] == [s["arena_bytes"] for s in found["stages"]]
    assert {ctrl["reason"] for ctrl in saved["ctrl_registers"]} == {"schedule", "memory"}
    assert "already a pipeline's plan" in cli("pipeline", plan, "--microbatches", 2).stderr
    assert "safe" in cli("verify", plan).stdout
    assert "ran clean" in cli("run", plan, "--scale").stdout
    assert "stage0/forward/kept@" in cli("explain", plan).stdout
    assert cli("report", plan, "-o", page).exit_code == 0
    assert "idle 33.3% of the time" in page.read_text()
    answer(cli, model(), "--microbatches", 6, "--schedule", "gpipe", "-o", other)
    assert "kept@" in cli("diff", plan, other).stdout
    assert cli("check", other, "--baseline", plan).exit_code == 1
    assert cli("check", plan, "--baseline", other).exit_code == 0


def test_the_same_call_writes_the_same_bytes(cli, tmp_path):
    for threads in (1, 2):
        options = ("--schedule", "zb-h1", "--recompute", "--threads", threads)
        answer(cli, LENET, "--stages", 2, "--microbatches", 3, *options, "-o", tmp_path / f"{threads}.json")
    assert (tmp_path / "1.json").read_bytes() == (tmp_path / "2.json").read_bytes()


def test_a_capacity_says_which_schedules_fit(cli, model):
    both = (model(), "--microbatches", 8, "--schedule", "1f1b", "--schedule", "gpipe")
    needed = max(stage["arena_bytes"] for stage in answer(cli, *both)["schedules"][0]["stages"])
    assert [entry["fits"] for entry in answer(cli, *both, "--capacity", needed)["schedules"]] == [True, False]
    tight = answer(cli, *both, "--capacity", needed - 1, status=1)["schedules"][0]
    assert [stage["fits"] for stage in tight["stages"]] == [False, True, True, True]
    assert answer(cli, *both, "--capacity", f"stage:3={needed - 1}")["schedules"][0]["fits"]
    helped = answer(cli, *both, "--capacity", needed - 1, "--recompute")["schedules"][0]
    assert helped["fits"]
    assert helped["extra_cost"] == helped["stages"][0]["extra_cost"] > 0
    assert "optimizer state alone are too large" in cli("pipeline", *both, "--capacity", "1MiB").stdout


def test_a_backward_task_with_no_weight_gradient_is_split_by_assumption(cli, model):
    document = mlp_training(2, 2)
    document["tasks"] = [task for task in document["tasks"] if task["role"] != "optimizer"]
    for register in document["registers"]:
        if register.get("persistable") or register.get("external"):
            register["shape"] = [1]  # so that no result looks like its gradient
    found = answer(cli, model(document), "--microbatches", 4, "--schedule", "zb-h1")
    assert found["bubble"] == pytest.approx(1 / 13)
    assert "found no task that computes weight gradients" in found["notes"][-1]


def staged_as(**stages):
    document = mlp_training(4, 4)
    for task in document["tasks"]:
        task["stage"] = stages.get(task["id"], task["stage"])
    return document


@pytest.mark.parametrize(
    ("document", "options", "message"),
    [
        (staged_as(fc1=0, act1=0), (), "stage 1 is empty"),
        (staged_as(act2=1), (), "runs backwards through the forward pass"),
        (staged_as(act_grad1=3), (), "the backward pass in reverse"),
        (None, ("--schedule", "interleaved", "--chunks", 9), "interleaving needs the model cut into 4 x 9 chunks"),
        (None, ("--schedule", "1f1b,zb"), "'zb' is not one of"),
        (None, ("--schedule", "1f1b,gpipe", "-o", "x.json"), "give --schedule only one name"),
        (None, ("-o", "x.csv"), "only as .json"),
        (None, ("-o", "x.png"), "only as .json, and its schedule as .svg"),
        (None, ("--chunks", 2), "applies only to --schedule interleaved"),
        (None, ("--capacity", "gpu=1GiB"), "there is no memory 'gpu'"),
        (None, ("--microbatches", 10**12), "would make more than"),
    ],
)
def test_unusable_calls_name_the_cause(cli, model, document, options, message):
    result = cli("pipeline", model(document), "--microbatches", 2, *options)
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())


def test_an_inference_program_is_refused(cli):
    result = cli("pipeline", SAMPLES / "paddle" / "tiny_mlp_infer.json", "--microbatches", 2, "--stages", 2)
    assert result.exit_code == 2
    assert "no backward pass" in result.stderr


@needs_corpus
def test_a_oneflow_pipeline_keeps_its_ranks(cli, tmp_path):
    source = CORPUS / "oneflow" / "mlp_train_pipe2.plan.pb.gz"
    stages = answer(cli, source, "--microbatches", 4, "-o", tmp_path / "plan.json")["stages"]
    assert [{name.split("/")[0] for name in stage["memories"]} for stage in stages] == [{"rank0"}, {"rank1"}]
    assert [stage["in_flight"] for stage in stages] == [2, 1]
    for kind in ("weight_bytes", "gradient_bytes", "optimizer_bytes"):  # each with a tick or a counter beside it
        assert 0 <= stages[0][kind] - 4 * (785 * 512 + 513 * 256) <= 512
    assert "ran clean" in cli("run", tmp_path / "plan.json", "--scale").stdout


def test_a_oneflow_plan_for_one_device_can_be_cut(cli):
    stages = answer(cli, SAMPLES / "oneflow" / "lenet_train.plan.pb.gz", "--microbatches", 4, "--stages", 2)["stages"]
    assert [stage["in_flight"] for stage in stages] == [2, 1]
    assert all(stage["weight_bytes"] and stage["gradient_bytes"] for stage in stages)


def test_no_stage_recomputes_for_nothing(cli):
    call = (LENET, "--stages", 2, "--microbatches", 4, "--schedule", "zb-h1")
    plain, smallest = answer(cli, *call)["stages"], answer(cli, *call, "--recompute")["stages"]
    assert smallest[0]["extra_cost"]
    for old, new in zip(plain, smallest, strict=True):
        assert new["arena_bytes"] < old["arena_bytes"] or not new["extra_cost"]


def test_an_input_with_no_stages_gets_a_hint(cli):
    call = ("pipeline", SAMPLES / "training_step.json", "--dim", "batch=4", "--microbatches", 2)
    assert "as in --stages 4" in cli(*call).stderr
    assert "as in --stages 4" in cli(*call, "--json").stderr
    assert [cli(*call, *options).stderr for options in (["--stages", 1], ["--stages", 2], ["-q"])] == [""] * 3
