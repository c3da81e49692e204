"""Small training steps as people write them: few keys, and each in a style of its own."""

import json
import random

import pytest

from pipeline_programs import mlp_training
from places import CORPUS, needs_corpus

WEIGHT, VALUE = 1000, 100
ROLES = {"f": "forward", "b": "backward", "u": "optimizer", "s": "communication", "r": "communication"}


def task(name, stage, reads="", writes="", updates="", **more):
    """The first letter of its name gives the role. Only forward and backward tasks state a cost."""
    entry = {"id": name, "role": ROLES[name[0]], **({"cost": 1} if name[0] in "fb" else {})}
    operands = {"reads": reads.split(), "writes": writes.split(), "updates": updates.split()}
    return {key: value for key, value in (entry | operands | {"stage": stage} | more).items() if value is not None}


def program(*tasks, **more):
    """What no task writes is an input if it is `x`, and else state."""
    names = dict.fromkeys(name for entry in tasks for key in ("reads", "writes", "updates") for name in entry[key])
    written = {"x", *(name for entry in tasks for name in entry["writes"])}
    registers = [{"id": n, "bytes": WEIGHT if "w" in n else VALUE, "persistable": n not in written} for n in names]
    return {"registers": registers, "tasks": list(tasks), "inputs": ["x"] * ("x" in names), **more}


FORWARD = task("f0", 0, "x w0", "a"), task("f1", 1, "a w1", "y")
BACKWARD = task("b1", 1, "y a w1", "g dw1"), task("b0", 0, "g x", "dw0")
UPDATES = task("u0", 0, "dw0", updates="w0"), task("u1", 1, "dw1", updates="w1")


@pytest.fixture
def pipeline(cli, tmp_path):
    def run(document, *options, grain=None, microbatches=4, status=0):
        path = tmp_path / "step.json"
        if isinstance(document, dict):
            path.write_text(json.dumps(document))
        else:
            path = document
        if grain:
            made = cli("graph", path, "--grain", grain, "--effort", 0.01, "-o", path := tmp_path / "graph.json")
            assert made.exit_code == 0, made.output
        result = cli("pipeline", path, "--microbatches", microbatches, "--effort", 0.01, "--json", *options)
        assert result.exit_code == status, result.output
        return result.stderr if status else json.loads(result.stdout)

    return run


def column(found, key):
    return [stage[key] for stage in found["stages"]]


def assert_textbook(found, stages=2, layers=1):
    batches = found["microbatches"]
    held = [batches if found["schedule"] == "gpipe" else min(batches, stages - i) for i in range(stages)]
    assert column(found, "in_flight") == held
    assert found["bubble"] == pytest.approx((stages - 1) / (batches + stages - 1))
    assert column(found, "weight_bytes") == column(found, "gradient_bytes") == [layers * WEIGHT] * stages


def styled(rng, stages, layers):
    count, has_loss, sums = stages * layers, rng.random() < 0.5, rng.random() < 0.5
    saved, stated = rng.choice(["a{0}", "a{1}", "w{0}", ""]), rng.random() < 0.5
    tasks = [task("feed", None, writes="a0", role="feed", cost=None)]
    tasks += [task(f"f{i}", i // layers, f"a{i} w{i}", f"a{i + 1}") for i in range(count)]
    tasks.append(task("final", stages - 1, f"a{count}", f"g{count}", cost=0))
    for i in reversed(range(count)):
        operands = f"g{i + 1} {saved.format(i, i + 1)}", f"g{i}" + f" dw{i}" * (not sums), f"dw{i}" * sums
        tasks.append(task(f"b{i}", i // layers if stated else None, *operands, cost=2))
    if rng.random() < 0.5:
        tasks += [task(f"u{i}", None, f"dw{i}", updates=f"w{i}") for i in range(count)]
    tasks += [task("fetch", None, f"g{count}", role="fetch", cost=None)] * has_loss
    return program(*tasks)


@pytest.mark.parametrize("seed", range(30))
def test_any_style_gives_the_textbook_figures(pipeline, seed):
    rng = random.Random(seed)
    stages, layers = rng.randint(1, 4), rng.randint(1, 2)
    options = {"grain": rng.choice([None, "fine", "coarse"]), "microbatches": rng.choice([1, 2, 5])}
    found = pipeline(styled(rng, stages, layers), "--schedule", rng.choice(["1f1b", "gpipe"]), **options)
    assert_textbook(found, stages, layers)


@pytest.mark.parametrize("op", [None, "{}", "{}_v2"])
@pytest.mark.parametrize("link", ["data", "after", None])
def test_a_files_own_transfers(pipeline, op, link):
    def pair(value, source, target):
        buffer, after = f"{value}_buffer" * (link == "data"), [f"send_{value}"] * (link == "after")
        yield task(f"send_{value}", source, value, buffer, op=op and op.format("send"))
        yield task(f"recv_{value}", target, buffer, f"{value}_copy", op=op and op.format("recv"), after=after)

    there = task("f1", 1, "a_copy w1", "y"), task("b1", 1, "y a_copy w1", "g dw1")
    document = program(FORWARD[0], *pair("a", 0, 1), *there, *pair("g", 1, 0), task("b0", 0, "g_copy x", "dw0"))
    found = pipeline(document)
    assert_textbook(found)
    assert any("does not link some stages" in note for note in found["notes"]) == (link is None)
    assert column(pipeline(document, "--stages", 1), "weight_bytes") == [2 * WEIGHT]


@pytest.mark.parametrize("grain", [None, "fine", "coarse"])
def test_a_value_that_is_changed_in_a_later_stage_and_sent_back(pipeline, grain):
    change, last = task("fix", 1, updates="a", cost=0), task("b0", 0, "g x a", "dw0")
    document = program(FORWARD[0], change, FORWARD[1], BACKWARD[0], last)
    assert_textbook(pipeline(document, "--schedule", "gpipe", grain=grain))


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
def test_sums_that_the_optimizer_starts_from_zero(pipeline, schedule):
    zeros = task("unset0", 0, writes="dw0"), task("unset1", 1, writes="dw1")
    adding = task("b1", 1, "y a w1", "g", "dw1"), task("b0", 0, "g x", updates="dw0")
    assert_textbook(pipeline(program(*zeros, *FORWARD, *adding, *UPDATES), "--schedule", schedule))


def test_a_wait_for_another_stages_forward_pass_is_kept(pipeline, tmp_path):
    document = program(task("f0", 0, "x", "a"), task("f1", 1, "a", "y"), task("b0", 0, "a", after=["f1"]))
    pipeline(document, "-o", tmp_path / "plan.json")
    tasks = {entry["id"]: entry for entry in json.loads((tmp_path / "plan.json").read_text())["tasks"]}
    assert tasks["stage0/backward@2"]["after"] == ["stage1/forward@2"]


def test_state_that_no_task_uses_takes_room(pipeline):
    document = program(*FORWARD, *BACKWARD, *UPDATES)
    document["registers"].append({"id": "moments", "bytes": 5000, "persistable": True})
    assert column(pipeline(document), "optimizer_bytes") == [5000, 0]


@pytest.mark.parametrize(("position", "busy"), [(0, [16, 8]), (2, [8, 16])])
def test_runs_on_one_task_is_more_work_and_no_micro_batch(pipeline, position, busy):
    document = program(*FORWARD, *BACKWARD, *UPDATES)
    document["tasks"][position] = {**document["tasks"][position], "runs": 3}
    found = pipeline(document)
    assert (column(found, "in_flight"), column(found, "busy")) == ([2, 1], busy)


def test_a_stage_that_only_passes_values_on_is_empty(pipeline):
    relay = task("relay", 1, "a", "c", op="all_gather")
    document = program(FORWARD[0], relay, task("f2", 2, "c", "y"), task("b2", 2, "y", "g"), BACKWARD[1])
    assert "stage 1 is empty" in pipeline(document, status=2)


def test_a_missing_cost_is_estimated_in_the_files_unit(pipeline):
    found = pipeline(program(*FORWARD, task("final", 1, "y", "loss", cost=None), *BACKWARD))
    assert column(found, "busy") == pytest.approx([8, 8 + 4 * VALUE / WEIGHT])
    assert any("no cost for 1 task, so memplan estimated it, on the scale" in note for note in found["notes"])


def test_one_optimizer_task_for_all_stages_is_pointed_out(pipeline):
    notes = pipeline(program(*FORWARD, *BACKWARD, task("u", None, "dw0 dw1", updates="w0 w1")))["notes"]
    assert any("'u' updates 'w1', which only other stages use" in note for note in notes)


def test_a_backward_task_goes_with_its_weight_and_not_with_the_loss(pipeline):
    loss, backward = task("final", 2, "y", "loss"), task("back", None, "loss y w1", "g dw1")
    assert column(pipeline(program(*FORWARD, loss, backward, BACKWARD[1])), "weight_bytes") == [WEIGHT, WEIGHT, 0]


def test_a_staged_graph_cannot_be_cut_anew_and_the_message_says_what_can_be_done(pipeline):
    document = program(*FORWARD, *BACKWARD, *UPDATES)
    assert "already placed" in pipeline(document, "--stages", 1, grain="fine", status=2)
    interleaved = ("--schedule", "interleaved")
    assert "give the single-device program" in pipeline(document, *interleaved, grain="fine", status=2)
    advice = "Or give --stages 2, which makes each of the file's 4 stages one chunk"
    assert advice in pipeline(mlp_training(4, 4), *interleaved, grain="fine", status=2)
    assert pipeline(mlp_training(4, 4), *interleaved, "--stages", 2, grain="fine")["chunks"] == 2


@needs_corpus
def test_oneflows_variables_stay_state_in_a_coarse_graph(pipeline):
    path = CORPUS / "oneflow" / "mlp_train_pipe2.plan.pb.gz"
    direct, coarse = pipeline(path), pipeline(path, grain="coarse")
    for key in ("weight_bytes", "gradient_bytes", "optimizer_bytes"):
        assert column(coarse, key) == pytest.approx(column(direct, key), rel=0.02)
